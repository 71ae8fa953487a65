"""`Journal`: the calls and memos of one step, by position."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

from django.db.models import DurationField, ExpressionWrapper, F

from smith_django.failures import Failure
from smith_django.journal.lease import Lease
from smith_django.models import Approval, Call, Memo
from smith_django.models.clock import Now
from smith_django.store import commit, reads
from smith_django.store.writes import Insert, Op


@cache
def _reader(model: Any) -> Callable[..., list[Any]]:
    current = model.objects.filter(current=True).order_by()
    remaining = ExpressionWrapper(F("due_at") - Now(), DurationField())
    return reads.compiled(lambda run, step: current.filter(run=run, step=step).annotate(remaining=remaining))


class Watcher(Protocol):
    """Something that lasts through a step's attempts, and has a last word in its checkpoint."""

    def last_ops(self, failure: Failure | None) -> Sequence[Op]: ...
    def committed(self) -> None: ...


@dataclass(eq=False)
class Journal:
    lease: Lease
    step: int
    calls: dict[str, Call] = field(default_factory=dict)
    memos: dict[str, Any] = field(default_factory=dict)
    approvals: dict[str, Approval] = field(default_factory=dict)
    #: By position, a call that a child run made there and that must not be repeated.
    unsafe_beneath: dict[str, Call] = field(default_factory=dict)
    #: When each pause ends, by position, on this process's monotonic clock.
    deadlines: dict[str, float] = field(default_factory=dict)
    watcher: Watcher | None = None
    # A memo matters only once something comes of it, so it rides on its thread's next write.
    _unsent: dict[int, list[dict[str, Any]]] = field(default_factory=dict)

    @classmethod
    def read(cls, lease: Lease) -> Journal:
        """What earlier tries at the run's next step recorded."""
        journal = cls(lease, lease.run.step + 1)
        journal.calls = journal._entries(Call)
        journal.memos = {position: memo.value for position, memo in journal._entries(Memo).items()}
        journal.approvals = journal._entries(Approval) if journal.calls else {}
        return journal

    def _entries(self, model: Any) -> dict[str, Any]:
        found = commit.persist(lambda: _reader(model)(self.lease.run.pk, self.step))
        now = time.monotonic()
        self.deadlines |= {entry.position: now + entry.remaining.total_seconds() for entry in found if entry.due_at}
        return {entry.position: entry for entry in found}

    def seconds_left(self, position: str) -> float:
        return self.deadlines.get(position, math.inf) - time.monotonic()

    def add_memo(self, position: str, row: dict[str, Any]) -> None:
        self.memos[position] = row["value"]
        self._unsent.setdefault(threading.get_ident(), []).append(row)

    def write(self, ops: Sequence[Op] = (), landed: Callable[[], bool] | None = None) -> bool:
        """Make a fenced write, along with this thread's unsent memos. See `Lease.write`."""
        unsent = self._unsent.get(threading.get_ident(), [])
        if not unsent and not ops:
            return True

        def memos_landed() -> bool:
            return bool(unsent) and Memo.objects.filter(pk=unsent[0]["id"]).exists()

        if not self.lease.write([*(Insert(Memo, row) for row in unsent), *ops], landed or memos_landed):
            return False
        unsent.clear()
        return True

    def flush(self) -> None:
        """Send the memos of every thread. Call this only while no branch is running."""
        unsent = [row for rows in self._unsent.values() for row in rows]
        for start in range(0, len(unsent), 20):
            self._unsent = {threading.get_ident(): unsent[start : start + 20]}
            self.write()

    def unsafe_call(self, prefix: str) -> Call | None:
        """A call under the position `prefix` that starting the step over would repeat, if there is one."""
        unsafe = {position: call for position, call in self.calls.items() if call.is_unsafe_tool} | self.unsafe_beneath
        return next((call for position, call in unsafe.items() if position.startswith(prefix)), None)
