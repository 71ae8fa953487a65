"""Launches child runs, once, and finds them again on replay."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from smith_django import signals
from smith_django.artifacts import writing
from smith_django.budgets import limits
from smith_django.declare.context import Snapshot
from smith_django.declare.workflow import Workflow
from smith_django.engine import cancellation, creation
from smith_django.errors import ChildFailed
from smith_django.journal import Cursor, Paused
from smith_django.models import Run
from smith_django.models.base import new_id
from smith_django.store import commit, hooks
from smith_django.store.writes import Insert

TIMED_OUT = "Its parent stopped waiting for it."
IN_LINE = "Waiting for a sibling to end."
#: A parent is woken by its last child. It also looks this often, in case someone has deleted that child.
LOOK_AGAIN_SECONDS = 3600.0


def child_row(cursor: Cursor, workflow: type[Workflow[Any]], context: Snapshot[Any]) -> dict[str, Any]:
    """The columns of one child: it acts for its parent's owner, and draws on its parent's ledgers."""
    parent = cursor.run
    for upload in context.uploads:  # the parent keeps them, once however many children read them
        writing.put(parent, upload)
    owner = commit.persist(lambda: parent.owner) if workflow.ledgers is not Workflow.ledgers else None
    with cursor.lease.workflow.scope(parent):
        return creation.new_row(workflow, context) | limits.columns(workflow, context, owner, parent.ledger_keys)


def launch(
    cursor: Cursor,
    plan: Callable[[], Sequence[dict[str, Any]]],
    *,
    awaited: bool = True,
    concurrency: int | None = None,
    on_clock: type[Workflow[Any]] | None = None,
) -> tuple[Any, Sequence[dict[str, Any]]]:
    """Return the children launched at the cursor, as a queryset, and their rows if `plan` made them just now.

    One fenced write stores them with the memo that names them, so a crash or a cancellation launches all or none.
    `on_clock` is their workflow, if they are to have no more time than their parent has left.
    """
    parent, here = cursor.run, cursor.at("launch")
    rows: Sequence[dict[str, Any]] = ()
    if here.position not in cursor.journal.memos:
        cursor.check_may_go_on()
        name = new_id()
        family = creation.family_columns(parent) | {
            "parent_step": cursor.journal.step,
            "launch": name,
            "awaited": awaited,
            "sibling_limit": concurrency,
        }
        noted: dict[str, Any] = {"launch": str(name)}
        if on_clock:
            noted["after_seconds"] = cursor.lease.active_seconds
            family["time_limit"] = time_limit(parent, noted, on_clock)
        rows = [row | family | _place(cursor, item, concurrency, row) for item, row in enumerate(plan())]
        here.note(noted | {"count": len(rows)})
        cursor.journal.write([_insert(rows)] if rows else [])
        for row in rows if signals.run_started.receivers else ():
            hooks.emit(signals.run_started, run=Run.as_stored(row))
        if queued := [Run.as_stored(row) for row in rows if row["status"] == Run.Status.QUEUED]:
            hooks.emit(signals.runs_queued, runs=queued)
    cursor.lease.has_spent = True
    return Run.objects.filter(parent=parent.pk, launch=cursor.journal.memos[here.position]["launch"]), rows


def latest_launch(parent: Run, step: int) -> dict[str, Any]:
    """What the journal says of the children that a step last launched, if any."""
    memos = parent.memos.filter(step=step, current=True, position__endswith="/launch")
    return memos.values_list("value", flat=True).last() or {}


def time_limit(parent: Run, noted: dict[str, Any], workflow: type[Workflow[Any]]) -> float | None:
    """The lesser of a child's own limit and, if it is on its parent's clock, what that had left at the launch."""
    own = workflow.budget.wall_clock
    if parent.time_limit is None or "after_seconds" not in noted:
        return own
    left: float = parent.time_limit - noted["after_seconds"]
    return left if own is None else min(own, left)


def beneath(run: Run) -> Any:
    """The descendants of a run, which need not be a root."""
    return Run.objects.filter(root=run.lineage[0], ancestry__contains=str(run.pk))


def _place(cursor: Cursor, item: int, concurrency: int | None, row: dict[str, Any]) -> dict[str, Any]:
    in_line = concurrency is not None and item >= concurrency
    return {
        "item": item,
        "key": f"{cursor.journal.step}/{cursor.position[:200]}/{item}",
        "in_line": in_line,
        "status": Run.Status.WAITING if in_line else row["status"],
        "reason": IN_LINE if in_line else "",
    }


def _insert(rows: Sequence[dict[str, Any]]) -> Insert:
    names = list(dict.fromkeys(name for row in rows for name in row))
    varying = [name for name in names if any(row.get(name) is not rows[0].get(name) for row in rows)]
    shared = {name: rows[0][name] for name in names if name not in varying}
    return Insert(Run, shared, [{name: row.get(name) for name in varying} for row in rows])


def wait_for(cursor: Cursor, children: Any, seconds_left: float = math.inf) -> bool:
    """Pause until the children have ended, and return True; or cancel them when time is up, and return False."""
    if commit.persist(children.live().exists):
        if seconds_left > 0:
            reason = f"Waiting for the child runs of {cursor.run.next_transition}."
            raise Paused(reason, min(seconds_left, LOOK_AGAIN_SECONDS), Run.Awaiting.CHILDREN)
        return not commit.transact(lambda: _time_out(cursor, children))
    if cursor.at("outcome", "timed out").position in cursor.journal.memos:
        return False
    if missing := cursor.journal.memos[cursor.at("launch").position]["count"] - commit.persist(children.count):
        raise ChildFailed(f"{missing} of the child runs have been deleted. Begin again with retry(restart=True).")
    return True


def _time_out(cursor: Cursor, children: Any) -> bool:
    cursor.lease.write([])  # locks the parent, which every child needs in order to end
    if not cancellation.cancel_trees(children.live(), TIMED_OUT):
        return False
    cursor.at("outcome", "timed out").note(None)
    cursor.journal.flush()
    return True
