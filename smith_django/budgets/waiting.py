"""Waits for room: for other holds to close, or for a limit to be raised."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db.models import Q

from smith_django import signals, values
from smith_django.budgets import holds, ledgers, shortfalls
from smith_django.budgets.ledgers import Drawn
from smith_django.budgets.quotes import Quote
from smith_django.budgets.shortfalls import Shortfall
from smith_django.declare.asking import find_workflow
from smith_django.journal import Cursor, Paused
from smith_django.models import Run, clock
from smith_django.models.ledger import Ledger
from smith_django.store import commit, hooks, leases, pool

REASON = "Waiting for budget."
#: How long a thread waits for other holds to close, before its run parks.
TURN_SECONDS = 60.0
#: The least and the most time between one look at the budget and the next, for a thread and for a parked run.
LOOKS = (0.01, 0.5)
PARKED_LOOKS = (5.0, 300.0)


@dataclass
class Queue:
    """One hold's wait. With no cursor there is no way to park, so what would park is refused."""

    quote: Quote
    run: Run | None
    keys: Sequence[str] | None
    cursor: Cursor | None = None
    began: float = field(default_factory=time.monotonic)
    #: Runs are read only after a write was refused, so a request with no ledger costs no query.
    refused: bool = False

    def wait(self) -> Drawn:
        """Return once the hold looks as if it fits. Only the write that places it can tell for certain."""
        while True:
            drawn = ledgers.read(self.keys)
            accounts = [*drawn.ledgers, *(shortfalls.lineage_of(self.run) if self.refused else ())]
            if (shortfall := shortfalls.find(self.quote, accounts)) is None:
                return drawn
            if not self.refused:
                self.refused = True  # a run's own limit may be the worse obstacle
            elif shortfall.is_final:
                self._park(shortfall, any(map(_chooses_to_wait, accounts)))
            else:
                self._wait_a_turn(shortfall)

    def _wait_a_turn(self, shortfall: Shortfall) -> None:
        waited = time.monotonic() - self.began
        if waited > LOOKS[1] or pool.solo():
            if self.cursor:
                self.cursor.lease.confirm()
            if commit.persist(holds.expire):  # there may be no worker to sweep
                return
            if waited > max(TURN_SECONDS, self.cursor.lease.patience if self.cursor else 0):
                self._park(shortfall)
            if pool.solo() or shortfall.is_long():
                self._park(shortfall)
        seconds = _between(waited / 4, *LOOKS) * random.uniform(0.5, 1)
        if self.cursor:
            self.cursor.pause(seconds, f"{REASON} {shortfall}")
        else:
            time.sleep(seconds)

    def _park(self, shortfall: Shortfall, allowed: bool = True) -> None:
        if self.cursor is None or not allowed:
            raise shortfall.as_error()
        # It looks again soon at first, in case the limit is raised before it has parked and so cannot wake it.
        now = clock.timestamp().timestamp()
        since = self.cursor.at("budget").remember(lambda: now)
        seconds = _between(now - since, *PARKED_LOOKS)
        if isinstance(shortfall.account, Ledger) and (resets_at := shortfall.account.resets_at):
            seconds = min(seconds, max(resets_at.timestamp() - now, 1))
        raise Paused(f"{REASON} {shortfall}", seconds)


def _between(seconds: float, least: float, most: float) -> float:
    return min(max(seconds, least), most)


def _chooses_to_wait(account: Run | Ledger) -> bool:
    workflow = find_workflow(account.workflow) if isinstance(account, Run) else None
    return workflow is not None and workflow.wait_for_budget


def wake_for_ledger(key: str) -> None:
    _wake(Q(ledger_keys__contains=values.dumps(key)))


def wake_for_run(run: Run) -> None:
    _wake(Q(pk=run.pk) | Q(root=run.lineage[0]))


def _wake(which: Q) -> None:
    """Runs are locked before ledgers, so this waits for the caller's commit."""
    waiting = Run.objects.filter(which, status=Run.Status.WAITING, reason__startswith=REASON)

    def wake() -> None:
        unlocked = waiting.select_for_update(no_key=True, skip_locked=True).values("pk")
        if commit.transact(lambda: Run.objects.filter(pk__in=unlocked).update(wake_at=clock.Now(-1))):
            hooks.emit(signals.runs_queued, runs=leases.wake_due(waiting))

    hooks.after_commit(wake)
