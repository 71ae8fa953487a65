"""Rate limits, which every worker shares through one `Throttle` row for each provider.

Each limit is a clock that a call moves on by its share of a minute, and a call goes when neither clock is more than
a burst ahead of now. A call whose turn is far off takes a place in a queue and parks until then, so that a backlog
wakes at the limit's own pace. The queue only says when to come back: the clocks alone admit a call.
"""

import random
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.db.models import DurationField, ExpressionWrapper, F, Value

from smith_django import conf, values
from smith_django.budgets.tariffs import is_credible
from smith_django.declare.policies import check_count
from smith_django.errors import ProviderError
from smith_django.forks import after_fork
from smith_django.journal import Cursor
from smith_django.journal.lease import PATIENCE_SECONDS
from smith_django.models import Run
from smith_django.models.clock import Deadline, Now
from smith_django.models.throttle import Throttle
from smith_django.providers import Usage
from smith_django.store import commit, reads
from smith_django.store.writes import Insert, Op, Update, add, advance, at_most, unless_ahead

OPTIONS = ("REQUESTS_PER_MINUTE", "TOKENS_PER_MINUTE")
#: How many seconds' worth may go at once. Providers enforce a limit a minute over shorter spans too.
REQUEST_BURST, TOKEN_BURST = 1.0, 10.0
#: A parked call wakes this much before its turn, because workers look for due runs only so often.
LEAD_SECONDS = 1.0
#: A provider that asks for a longer wait than this is out of service, and not merely busy.
MAX_WAIT_SECONDS = 900.0

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The threads of one process book in turn, so that only processes compete for the row.
_booking: dict[str, threading.Lock] = {}
after_fork(_booking.clear)


@conf.cached
def configured(alias: str) -> tuple[float, float]:
    """The seconds that one request and one token take up. Zero is no limit."""
    entry, where = conf.settings().RATE_LIMITS.get(alias, {}), f'SMITH["RATE_LIMITS"][{alias!r}]'
    conf.refuse_unknown_keys(entry, list(OPTIONS), where)
    for name, limit in entry.items():
        check_count(limit, f"{where}[{name!r}]", most=10**12)
    request, token = (60 / entry[name] if name in entry else 0.0 for name in OPTIONS)
    return request, token


def retry_after(error: Exception) -> float | None:
    """How long the provider asked us to wait, if the error is one of throttling."""
    if isinstance(error, ProviderError) and error.kind == "rate_limit" and error.retryable and error.unbilled:
        seconds = error.retry_after
        return seconds if seconds is not None and 0 <= seconds <= MAX_WAIT_SECONDS else None
    return None


@dataclass(frozen=True)
class Turn:
    """One send's dealings with its provider's throttle."""

    alias: str
    key: str
    per_request: float
    per_token: float
    input_tokens: int
    #: What is booked until the reply tells the true count.
    tokens: int
    #: The longest pause of the provider's that the send will wait out.
    patience: float

    @classmethod
    def of(cls, alias: str, api_key: str | None, input_tokens: int, output_tokens: int, patience: float) -> Turn:
        # A tenant's own key has its own allowance, and must not be able to pause the other tenants.
        key = alias if api_key is None else f"{alias}/{values.digest(api_key)[:16]}"
        return cls(alias, key, *configured(alias), input_tokens, input_tokens + output_tokens, patience)

    @property
    def is_limited(self) -> bool:
        return bool(self.per_request or self.per_token)

    @property
    def reason(self) -> str:
        return f"Waiting for the rate limit of {self.alias!r}."

    def take(self, cursor: Cursor) -> None:
        """Return when the request may be sent."""
        place = cursor.at("turn")
        while self.is_limited:
            if queued := place.position in cursor.journal.memos:
                place.wait_out(self.reason)
            with _booking.setdefault(self.key, threading.Lock()):
                booked, seconds = self._book(queued)
            if booked:
                return cursor.pause(seconds, self.reason) if seconds > 0 else None
            if queued:
                cursor.pause(seconds * random.uniform(1, 1.25), self.reason)
            else:
                place.sleep(seconds, self.reason)

    def _book(self, queued: bool) -> tuple[bool, float]:
        """Book a send that is due within moments, or else a place in the queue. Either way, say how long to wait."""
        # For each clock: how far this send moves it, and how far ahead of the send it may already be.
        clocks = {
            "requests_until": _share(self.per_request, REQUEST_BURST),
            "tokens_until": _share(self.per_token * self.tokens, TOKEN_BURST),
        }
        queue = max(clocks["requests_until"], _share(self.per_token * self.input_tokens, TOKEN_BURST))
        clocks = {name: share for name, share in clocks.items() if share[0]} | (
            {} if queued else {"queue_until": queue}
        )
        while True:
            if (row := self._read()) is None:
                self._create()
                continue
            self._check_pause(row["paused"])
            due = max(row["now"] + row["paused"], *(row[name] - lead for name, (_, lead) in clocks.items()))
            booked = (seconds := due - row["now"]) <= PATIENCE_SECONDS
            moved = {name: share for name, share in clocks.items() if booked or name == "queue_until"}
            moves = {name: advance(due, step) for name, (step, _) in moved.items()}
            # Others may have booked since the read, which matters only if they have left no room at that moment.
            room = {name: at_most(due + lead + 1e-4) for name, (_, lead) in moved.items()}
            if not moves or commit.write([Update(Throttle, self.key, moves, room, required=True)]):
                return booked, seconds if booked else seconds - LEAD_SECONDS

    def gate(self, run: Run) -> Op:
        """Refuses the start write while the provider is paused, which spares each request a query to ask."""
        return Update(Run, run.pk, {}, {"workflow": unless_ahead(Throttle, self.key, "paused_until", Now())}, True)

    def give_back(self, cursor: Cursor) -> None:
        """The start write was refused: free the turn, and wait if that was for a pause."""
        if self.is_limited:
            freed = {"requests_until": add(-self.per_request), "tokens_until": add(-self.per_token * self.tokens)}
            commit.write([Update(Throttle, self.key, freed)])
        if (row := self._read()) and row["paused"] > 0:
            self._check_pause(row["paused"])
            cursor.pause(row["paused"], self.reason)

    def _check_pause(self, seconds: float) -> None:
        if seconds > self.patience:
            message = f"The request was not sent: {self.alias!r} has asked for no more for {seconds:.0f} seconds."
            raise ProviderError(message, kind="rate_limit", retryable=True, unbilled=True, retry_after=seconds)

    def correction(self, usage: Usage | None) -> list[Op]:
        """Ops that book the tokens that were used in place of the guess. No `usage` means that none were."""
        if not self.per_token or (usage and not is_credible(usage)):
            return []
        tokens = usage.total_input_tokens + usage.output_tokens if usage else 0
        return [Update(Throttle, self.key, {"tokens_until": add(self.per_token * (tokens - self.tokens))})]

    def pause_everyone(self, seconds: float) -> None:
        self._create()
        sooner = Throttle.objects.filter(pk=self.key).exclude(paused_until__gt=Now(seconds))
        commit.persist(lambda: sooner.update(paused_until=Now(seconds)))

    def _create(self) -> None:
        commit.write([Insert(Throttle, {"key": self.key}, required=True)])

    def _read(self) -> dict[str, Any] | None:
        """The row, with the time as `now` and the seconds of pause that are left as `paused`."""
        for row in map(vars, commit.persist(lambda: _with_spans(self.key))):
            return row | {name: max(row[name].total_seconds(), 0) if row[name] else 0 for name in ("now", "paused")}
        return None


@reads.compiled
def _with_spans(key: Any) -> Any:
    now, paused = Now() - Value(_EPOCH, Deadline()), F("paused_until") - Now()
    throttles = Throttle.objects.filter(pk=key)
    return throttles.annotate(
        now=ExpressionWrapper(now, DurationField()), paused=ExpressionWrapper(paused, DurationField())
    )


def _share(seconds: float, burst: float) -> tuple[float, float]:
    return seconds, max(burst - seconds, 0)
