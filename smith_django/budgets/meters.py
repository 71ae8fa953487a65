"""`Meter`: what one call of an agent has used. A replay passes every send again, which rebuilds it."""

import time
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from weakref import WeakKeyDictionary

from django.db.models import Q

from smith_django.budgets import shortfalls
from smith_django.budgets.quotes import Counted, Quote, counted_in
from smith_django.declare.agent import Agent
from smith_django.errors import DeadlineExceeded
from smith_django.journal import Cursor, Journal
from smith_django.models import Call, Receipt
from smith_django.models.fields import EXACT
from smith_django.store import commit

_meters: WeakKeyDictionary[Journal, dict[str, Meter]] = WeakKeyDictionary()


@dataclass(eq=False)
class Meter:
    """It has a run's limits and counters, so that the same code judges both. Its sends come one at a time."""

    agent: type[Agent[Any]]
    position: str
    #: Whether an earlier try may have left receipts that are not yet counted.
    behind: bool
    cost_limit: Decimal | None
    token_limit: int | None
    cost: Decimal = Decimal(0)
    tokens: int = 0
    cost_held: int = field(default=0, init=False)
    tokens_held: int = field(default=0, init=False)
    #: Seconds in requests and in the tools between them, and in no kind of waiting.
    seconds: float = 0
    #: The latest request that was answered, in this call or earlier in the conversation.
    answered: Counted | None = None
    _answered_at: float | None = None

    @classmethod
    def at(cls, cursor: Cursor, agent: type[Agent[Any]]) -> Meter:
        """A send is at `<the agent call>/<round>/model/...`."""
        position = f"{cursor.position}/".rpartition("/model/")[0].rpartition("/")[0] or cursor.position
        meters = _meters.setdefault(cursor.journal, {})
        if position not in meters:
            resumed = cursor.run.lease_epoch > 1
            meters[position] = cls(agent, position, resumed, agent.budget.cost, agent.budget.tokens)
        return meters[position]

    def __str__(self) -> str:
        return f"the budget of {self.agent.name}"

    def check(self, cursor: Cursor, quote: Quote) -> None:
        """Refuse a send that the agent's own budget has no room for."""
        if self._answered_at is not None:
            self.seconds, self._answered_at = self.seconds + time.monotonic() - self._answered_at, None
        if (limit := self.agent.budget.wall_clock) is not None and self.seconds >= limit:
            raise DeadlineExceeded(f"{self.agent.name} has used its wall_clock budget of {limit:g} seconds.")
        if self.cost_limit is None and self.token_limit is None:
            return
        if self.behind:
            self._catch_up(cursor)
        if shortfall := shortfalls.find(quote, [self]):
            raise shortfall.as_error()

    def count(self, call: Call, receipt: Receipt | None) -> None:
        """Add a send that has ended. One that the journal already had comes with no receipt."""
        if receipt is None:
            self.behind = True
        else:
            self.cost, self.tokens = EXACT.add(self.cost, receipt.cost or 0), self.tokens + receipt.tokens
        self.seconds = (call.arguments or {}).get("after_seconds", self.seconds)
        # A batch's answer, or an operator's to a held call, may have come days later.
        timed = not call.is_batched and (call.replay_safe or call.error_data or call.result["usage"]["reported"])
        if call.ended_at and timed:
            self.seconds += (call.ended_at - call.started_at).total_seconds()
        self._answered_at = None
        if not call.error_data:
            self.answered, self._answered_at = counted_in(call), time.monotonic()

    def _catch_up(self, cursor: Cursor) -> None:
        """A request that was lost with its worker has left the journal, and still counts."""
        receipts = cursor.run.receipts.filter(
            Q(call__current=True) | Q(call__status=Call.Status.UNKNOWN),
            call__step=cursor.journal.step,
            call__position__startswith=f"{self.position}/",
        )
        spend = commit.persist(receipts.spend)
        self.cost, self.tokens, self.behind = spend.cost, spend.tokens, False
