"""Cancels a run and everything beneath it."""

from typing import Any

from django.db.models import F

from smith_django import signals, values
from smith_django.engine import nudges
from smith_django.models import Run, clock
from smith_django.store import commit, hooks

#: Whoever takes a run from its worker sets these, and the worker's next fenced write is refused.
TAKEN_AWAY = {"version": F("version") + 1, "lease_epoch": F("lease_epoch") + 1, "worker": "", "wake_at": None}
_CHUNK = 5000


def cancel(run: Run, reason: str) -> bool:
    def attempt() -> bool:
        current = nudges.locked(run, with_ancestors=True)
        cancelled = cancel_trees(Run.objects.filter(pk=run.pk), reason)
        if current.is_live:
            nudges.tend_siblings(current)
        return cancelled > 0

    cancelled = commit.transact(attempt)
    commit.persist(run.refresh_from_db)
    return cancelled


def cancel_trees(roots: Any, reason: str) -> int:
    """In a transaction that holds their parents: cancel the live runs at and under `roots`, and count them."""
    ended = {"status": Run.Status.CANCELLED, "reason": values.label(reason, 1000), "ended_at": clock.timestamp()}
    levels, count = [roots], 0
    # A level is read only once the one above is locked, so a child that was being launched is seen.
    while levels:
        ids = list(levels.pop(0).select_for_update(no_key=True).order_by("id").values_list("pk", flat=True))
        for chunk in (ids[start : start + _CHUNK] for start in range(0, len(ids), _CHUNK)):
            live = list(Run.objects.filter(pk__in=chunk).live().values_list("pk", flat=True))
            count += Run.objects.filter(pk__in=live).update(**ended, **TAKEN_AWAY, awaiting="", in_line=False)
            nudges.wake_followers(live)
            for run in Run.objects.filter(pk__in=live if signals.run_stopped.receivers else ()):
                hooks.emit(signals.run_stopped, run=run)
            levels.append(Run.objects.filter(parent__in=chunk))
    return count
