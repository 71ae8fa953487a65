"""`Lease`: this process's right to advance one run, and what it keeps in memory while it does."""

import inspect
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from asgiref.sync import async_to_sync

from smith_django.declare.workflow import Workflow
from smith_django.journal.interrupts import LeaseLost
from smith_django.models import Run
from smith_django.store import commit, history
from smith_django.store.writes import Op, Update

#: A pause no longer than this is slept through, which is cheaper than parking and replaying.
PATIENCE_SECONDS = 2.0


#: Set while a run's user code is running, so that an `ask` or a `run` in there spends under that run's budget.
calling_lease: ContextVar[Lease | None] = ContextVar("smith_calling_lease", default=None)


@dataclass(eq=False)
class Lease:
    #: The row as this lease last wrote it.
    run: Run
    stopping: threading.Event = field(default_factory=threading.Event)
    patience: float = PATIENCE_SECONDS
    #: Called when a call's outcome or a step has been recorded, which no replay will do again.
    on_progress: Callable[[], None] = lambda: None
    #: Readings of the monotonic clock.
    renewed_at: float = field(default_factory=time.monotonic)
    counted_at: float = field(default_factory=time.monotonic)
    #: When a call last ended, or a sleep was last left out of the active time.
    idle_since: float = 0.0
    #: Whether the row has totals that `run` does not show.
    has_spent: bool = False
    #: The exception behind the latest failure, for a caller who is waiting in this process.
    error: BaseException | None = None
    #: The run whose history its agents see, if that is not their own.
    history_of: Run | None = None
    _history: list[dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        # Kept apart from `run`, which user code could refresh to another holder's epoch, or past a nudge.
        self.epoch, self.nudges = self.run.lease_epoch, self.run.nudges

    @cached_property
    def workflow(self) -> Workflow[Any]:
        if self.run.ancestry:
            commit.persist(lambda: self.run.ancestor_overriding("scope"))  # read now, on a borrowed connection
        return self.run.workflow_class()

    @property
    def active_seconds(self) -> float:
        return self.run.active_seconds + time.monotonic() - self.counted_at

    def discount(self, slept_from: float) -> None:
        """Leave a sleep out of the active time, once however many branches shared it."""
        now = time.monotonic()
        since, self.idle_since = max(slept_from, self.idle_since), now
        self.counted_at += max(now - since, 0)

    def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call user code, which may be async, inside the workflow's scope."""
        outer = calling_lease.set(self)
        try:
            with self.workflow.scope(self.run):
                result = function(*args, **kwargs)
                return async_to_sync(_awaited)(result) if inspect.isawaitable(result) else result
        finally:
            calling_lease.reset(outer)
        raise RuntimeError(f"{self.run.workflow}.scope swallowed an exception. Let it propagate.")

    def history(self, last: int | None = None) -> list[dict[str, Any]]:
        """The history, in which all but the `last` messages and the pinned ones may be `UNREAD`."""
        known = self._history
        if known is None or history.UNREAD in known[-(last or 0) :]:
            known = self._history = commit.persist(lambda: history.read(self.history_of or self.run, last))
        return known

    def add_to_history(self, messages: Sequence[dict[str, Any]]) -> None:
        if self._history is not None:
            self._history.extend(messages)

    def fence(self, values: dict[str, Any] | None = None, **where: Any) -> Update:
        """The op that makes a write conditional on this lease. Whoever takes a run away raises its epoch."""
        where |= {"lease_epoch": self.epoch, "version": self.run.version}
        return Update(Run, self.run.pk, values or {}, where, required=True)

    def write(self, ops: Sequence[Op], landed: Callable[[], bool] | None = None) -> bool:
        """Make a fenced write. False means that a condition of the caller's failed, and not the fence."""

        def landed_and_ours() -> bool:
            self.confirm()  # after an outage, a call must not begin on the strength of a start from before it
            return bool(landed and landed())

        if commit.write([*ops, self.fence()], landed=landed_and_ours):
            return True
        self.confirm()
        return False

    def confirm(self) -> None:
        if not self.is_at(self.run.version):
            raise LeaseLost

    def is_at(self, version: int) -> bool:
        """Whether the row is still this lease's, at that version."""
        return commit.persist(Run.objects.filter(pk=self.run.pk, lease_epoch=self.epoch, version=version).exists)


async def _awaited(awaitable: Any) -> Any:
    return await awaitable
