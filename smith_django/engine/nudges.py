"""Tells runs that something they may be waiting for has happened. Each function needs an open transaction."""

from collections.abc import Collection
from typing import Any, cast
from uuid import UUID

from smith_django import signals
from smith_django.engine import turns
from smith_django.errors import InvalidOperation
from smith_django.models import Run
from smith_django.store import commit, hooks, reads
from smith_django.store.writes import Op, Update, add

_QUEUED: dict[str, Any] = {"status": Run.Status.QUEUED, "reason": "", "awaiting": "", "wake_at": None, "in_line": False}
#: What a dispatcher needs to know of a run.
_HINT = ("workflow", "queue", "priority")


def locked(run: Run, *, with_ancestors: bool = False) -> Run:
    """The run as it is now, locked until the transaction ends."""
    for pk in run.lineage[:-1] if with_ancestors else ():
        _lock_only(pk)
    for current in _lock(run.pk):
        return cast("Run", current)
    raise InvalidOperation(f"Run {run.pk} has been deleted.")


_lock = reads.compiled(lambda pk: Run.objects.select_for_update(no_key=True).filter(pk=pk))
_lock_only = reads.compiled(lambda pk: Run.objects.select_for_update(no_key=True).filter(pk=pk).only("pk"))


def nudge(run: Run, *ops: Op) -> None:
    """Have a locked run look at its journal again: now if it is waiting, and otherwise before it parks.

    `ops` are written with it.
    """
    wakes = run.status == Run.Status.WAITING and not run.in_line and run.awaiting != Run.Awaiting.HOST
    commit.write([Update(Run, run.pk, {"nudges": add(1)} | (_QUEUED if wakes else {})), *ops])
    if wakes:
        hooks.emit(signals.runs_queued, runs=[run])


def wake_followers(ended: Collection[UUID]) -> None:
    """Queue the next turns of conversations."""
    if cleared := turns.cleared_by(ended):
        _let_in(Run.objects.filter(after__in=cleared))


def pass_on_place(child: Run) -> None:
    """After a child has ended by itself: let the next in line start, or wake the parent if none is left.

    The parent must be locked, which makes this one child at a time.
    """
    for following in _next_in_line(child.parent_id, child.launch) if child.sibling_limit else ():
        commit.write([Update(Run, following.pk, _QUEUED)])
        return hooks.emit(signals.runs_queued, runs=[following])
    if not _any_live(child.parent_id, child.launch):
        _nudge_parent(child)


@reads.compiled
def _next_in_line(parent: Any, launch: Any) -> Any:
    in_line = Run.objects.filter(parent=parent, launch=launch, status=Run.Status.WAITING, in_line=True)
    return in_line.select_for_update(no_key=True).only(*_HINT).order_by("id")[:1]


@reads.compiled
def _any_live(parent: Any, launch: Any) -> Any:
    return Run.objects.filter(parent=parent, launch=launch).live().only("pk")[:1]


def _nudge_parent(child: Run) -> None:
    for parent in Run.objects.only("status", "in_line", "awaiting", *_HINT).filter(pk=child.lineage[-2]):
        nudge(parent)


def tend_siblings(child: Run) -> None:
    """The same, for a child that has been cancelled or has rejoined the line, and so may have had no place."""
    if not child.awaited:
        return
    siblings = Run.objects.filter(parent=child.lineage[-2], launch=child.launch).live()
    busy = siblings.filter(in_line=False).values("pk")[: child.sibling_limit or 1].count()
    if child.sibling_limit and busy < child.sibling_limit:
        busy += _let_in(siblings, child.sibling_limit - busy)
    if not busy:
        _nudge_parent(child)


def _let_in(runs: Any, limit: int | None = None) -> int:
    in_line = runs.filter(in_line=True, status=Run.Status.WAITING).select_for_update(no_key=True)
    if first := list(in_line.only(*_HINT).order_by("id")[:limit]):
        Run.objects.filter(pk__in=[run.pk for run in first]).update(**_QUEUED)
        hooks.emit(signals.runs_queued, runs=first)
    return len(first)
