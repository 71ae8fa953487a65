"""`Cursor`: one position in a step. Whatever is done through it is done once, and found again on replay."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from smith_django import signals, values
from smith_django.declare.context import Snapshot
from smith_django.errors import DeadlineExceeded
from smith_django.failures import Failure, blame
from smith_django.journal.interrupts import Held, Paused, Released
from smith_django.journal.journal import Journal
from smith_django.journal.lease import Lease
from smith_django.models import Call, Run, clock
from smith_django.models.base import new_id
from smith_django.store import commit, hooks, pool
from smith_django.store.writes import Insert, Op, Update

OPEN = (Call.Status.STARTED, Call.Status.UNKNOWN)
RESTART = "Deploy code that fits and call retry(), or begin the step again with retry(restart=True)."


@dataclass(frozen=True, slots=True)
class Cursor:
    journal: Journal
    #: The context that the step began with.
    snapshot: Snapshot[Any]
    #: The kind of transition, and then branch, round and order.
    path: tuple[str, ...]
    #: Which of the retry policy's attempts this is.
    number: int = 1
    #: How often idempotency keys have been renewed.
    generation: int = 0

    @property
    def lease(self) -> Lease:
        return self.journal.lease

    @property
    def run(self) -> Run:
        return self.journal.lease.run

    @property
    def attempt(self) -> int:
        return self.number + self.run.retries

    @property
    def position(self) -> str:
        return f"{self.number}/{'/'.join(self.path)}"

    def at(self, *parts: str | int) -> Cursor:
        return Cursor(self.journal, self.snapshot, (*self.path, *map(str, parts)), self.number, self.generation)

    def seeing(self, snapshot: Snapshot[Any]) -> Cursor:
        """The same position, with a context that the step has changed so far."""
        return replace(self, snapshot=snapshot)

    def context(self) -> Any:
        """A copy of the context, for user code to do with as it likes."""
        return self.snapshot.take()

    def history(self, last: int | None = None) -> list[dict[str, Any]]:
        return self.lease.history(last)

    def key(self, *parts: values.Json) -> str:
        """An idempotency key. The attempt is no part of it, and nor is anything random."""
        return values.digest([self.run.pk.hex, self.journal.step, self.generation, self.path, parts])

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Mark an error as coming from here, so that an operator's retry redoes this part alone."""
        try:
            yield
        except Exception as error:
            blame(error, self.position)
            raise

    # Memos

    def remember(self, work_out: Callable[[], values.Json]) -> Any:
        """Return what `work_out` returned when the step first came here."""
        if self.position not in self.journal.memos:
            self.note(work_out())
        return self.journal.memos[self.position]

    def note(self, value: values.Json, due_in: float | None = None) -> None:
        """Add a memo here. It is stored with the next write, and before any pause."""
        row = self.new_entry(value=value)
        if due_in is not None:
            row["due_at"] = clock.Now(due_in)
            self.journal.deadlines[self.position] = time.monotonic() + due_in
        self.journal.add_memo(self.position, row)

    def sleep(self, seconds: float, reason: str) -> None:
        """Go on once `seconds` have passed since the step first came here."""
        if self.position not in self.journal.memos:
            self.note(None, due_in=seconds)
        self.wait_out(reason)

    def wait_out(self, reason: str) -> None:
        """Go on once the entry here is due."""
        if (left := self.journal.seconds_left(self.position)) > 0:
            self.pause(left, reason)

    def pause(self, seconds: float, reason: str) -> None:
        """Sleep if that is brief, and otherwise park the run. Nothing is recorded, so a replay asks afresh."""
        if seconds > self.lease.patience:
            raise Paused(reason, seconds)
        pool.let_go()
        began = time.monotonic()
        stopping = self.lease.stopping.wait(seconds)
        if not any(call.is_open for call in list(self.journal.calls.values())):
            self.lease.discount(began)
        if stopping:
            raise Released

    # Calls

    def recorded(self, kind: str, name: str) -> Call | None:
        """The call that was made here, or None if it is still to be made."""
        call = self.journal.calls.get(self.position)
        if call is None:
            return None
        if (call.kind, call.name) != (kind, name):
            raise Held(f"The journal has the {call} where the code now has the {kind} {name}. {RESTART}")
        if not call.is_open:
            return call
        changes = {"status": Call.Status.UNKNOWN, "current": None if call.replay_safe else True}
        if not self.journal.write([Update(Call, call.pk, changes, {"status": OPEN}, required=True)]):
            commit.persist(call.refresh_from_db)  # its worker was only frozen, and has just recorded the result
            return call
        if call.status == Call.Status.STARTED:
            vars(call).update(changes)
            hooks.emit(signals.call_ended, run=self.run, call=call)
        if not call.replay_safe:
            lost = "started, and its worker was lost before the outcome was recorded."
            what = f"ran, and its result could not be used: {call.error.message[:500]}" if call.error else lost
            raise Held(
                f"{call.hold_opening}{what} "
                "Find out what happened; then supply the result with resolve(), or run it again with retry()."
            )
        del self.journal.calls[self.position]
        return None

    def check_may_go_on(self) -> None:
        if self.lease.stopping.is_set():
            raise Released
        if self.run.time_limit is not None and self.lease.active_seconds >= self.run.time_limit:
            raise DeadlineExceeded(f"The run has used its wall_clock budget of {self.run.time_limit:g} seconds.")

    def new_call(self, kind: str, name: str, **fields: Any) -> dict[str, Any]:
        """The row for `start`. Its "id" is known now, so that other rows in the same write can refer to it."""
        return self.new_entry(kind=kind, name=name, status=Call.Status.STARTED, started_at=clock.timestamp(), **fields)

    def start(self, row: dict[str, Any], ops: Sequence[Op] = ()) -> Call | None:
        """Commit the mark that a call is about to be made. None means that one of `ops` refused it."""
        self.check_may_go_on()
        self.lease.has_spent = self.lease.has_spent or bool(ops)
        if not self.journal.write([Insert(Call, row), *ops], lambda: Call.objects.filter(pk=row["id"]).exists()):
            return None
        self.journal.calls[self.position] = call = Call.as_stored(row)
        return call

    def finish(
        self,
        call: Call,
        result: values.Json = None,
        failure: Failure | None = None,
        send: Callable[[list[Op]], object] = commit.write,
    ) -> Call:
        """Record a call's outcome. This is not fenced: what happened is true, whoever has the run now.

        `send` may add ops of its own to the write.
        """
        outcome = {
            "status": Call.Status.FAILED if failure else Call.Status.SUCCEEDED,
            "result": result,
            "error_data": failure and failure.as_data(),
            "ended_at": clock.timestamp(),
        }
        send([Update(Call, call.pk, outcome, {"status": OPEN})])
        self.lease.idle_since = time.monotonic()
        self.lease.on_progress()
        vars(call).update(outcome)
        hooks.emit(signals.call_ended, run=self.run, call=call)
        return call

    def once(self, row: dict[str, Any], do: Callable[[], values.Json]) -> Call:
        """Make a call that needs nothing held."""
        call = self.start(row)
        assert call is not None, "only an op can refuse a start"
        return self.complete(call, do)

    def complete(self, call: Call, do: Callable[[], values.Json]) -> Call:
        """Do the work of a started call, and record what it returns or raises."""
        try:
            result = do()
        except Exception as error:
            self.finish(call, failure=Failure.of(error))
            raise
        return self.finish(call, result)

    def new_entry(self, **fields: Any) -> dict[str, Any]:
        """A row of the journal, at this position."""
        return {"id": new_id(), "run_id": self.run.pk, "step": self.journal.step, "position": self.position, **fields}
