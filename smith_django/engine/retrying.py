"""Puts a failed or held run back to work, repeating as little as it can."""

from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.db.models import Q

from smith_django import signals
from smith_django.engine import cancellation, children, forgetting, nudges
from smith_django.errors import InvalidOperation, RunFailed
from smith_django.models import Checkpoint, Receipt, Run, clock
from smith_django.store import commit, hooks

_TIMED_OUT = Q(status=Run.Status.CANCELLED, reason=children.TIMED_OUT)


def retry(run: Run, *, restart: bool) -> None:
    def attempt() -> None:
        current = nudges.locked(run, with_ancestors=True)
        if current.status not in (Run.Status.FAILED, Run.Status.HELD):
            raise InvalidOperation(f"Run {run.pk} is {current.status}. Only a failed or held run can be retried.")
        _check_still_wanted(current)
        if not restart and has_request_in_flight(current):
            raise InvalidOperation(
                f"A request of run {run.pk} is still in flight, and would be bought twice. "
                "Retry once it has been answered, or a minute after its timeout."
            )
        revive(current, restart=restart)

    commit.transact(attempt, repeatable=False)
    commit.persist(run.refresh_from_db)


def has_request_in_flight(run: Run) -> bool:
    """Whether a request may yet be answered that the run, or a child that timed out, sent before it was stopped."""
    if not run.tokens_held:
        return False
    stopped = Q(run=run.pk) | Q(run__in=children.beneath(run).filter(_TIMED_OUT))
    return bool(Receipt.objects.filter(stopped, call__isnull=False, batch=False, expires_at__gt=clock.Now()).exists())


def _check_still_wanted(run: Run) -> None:
    """A parent that has gone on without a child may have made up for it in another way."""
    ancestors = Run.objects.without_payloads().in_bulk(run.lineage[:-1])
    for parent, child in pairwise([*(ancestors[pk] for pk in run.lineage[:-1]), run]):
        if parent.status == Run.Status.CANCELLED:
            raise InvalidOperation(f"Run {run.pk} belongs to a run that was cancelled. Start a new one.")
        if not (_is_awaited(child, parent) if child.launch else _is_called_for(child, parent)):
            remedy = "Retry that run instead." if parent.status == Run.Status.FAILED else "Start a new run."
            raise InvalidOperation(f"Run {parent.pk} has gone on without run {child.pk}. {remedy}")


def _is_awaited(child: Run, parent: Run) -> bool:
    """Whether a child that a transition launched is still wanted."""
    if not child.awaited:
        return True
    number = child.parent_step or 0
    if children.latest_launch(parent, number).get("launch") != str(child.launch):
        return False
    ending = parent.steps.filter(number=number).only("error_data", "output_data").last()
    if ending is None or _may_take_again(parent, ending):
        return True
    # A map that tolerates failed items has an output, as opposed to one that timed out.
    return not ending.error_data and ending.output_data is not None


def _is_called_for(child: Run, parent: Run) -> bool:
    """The same, for one that the parent's own code ran. With no key, that code would make another in its place."""
    if child.status != Run.Status.FAILED or child.ended_at is None:
        return True
    ending = parent.steps.filter(number=_step_at(parent, child.created_at)).defer("changes", "output_data").last()
    if ending is None:
        return bool(child.key)
    unheard = ending.ended_at < child.ended_at  # it was left waiting, and failed on its own time
    return unheard or (bool(child.key) and _may_take_again(parent, ending))


def _may_take_again(run: Run, ending: Checkpoint) -> bool:
    failed_there = run.step == ending.number and run.status == Run.Status.FAILED and bool(ending.error_data)
    return failed_there or run.step < ending.number


def _step_at(run: Run, moment: datetime) -> int:
    steps = run.steps.only("run_id", "number", "started_at", "seconds")
    return next((step.number for step in steps if step.ended_at >= moment), run.step + 1)


def revive(run: Run, *, restart: bool = False) -> None:
    """Queue a locked run that has failed, is held, or was cancelled by its parent's timeout."""
    failure = run.error if run.status == Run.Status.FAILED else None
    columns: dict[str, Any] = _rewind(run) if run.status == Run.Status.FAILED else {"step": run.step, "ended_at": None}
    step = columns["step"] + 1
    if failure and failure.is_a(RunFailed):
        _revive_called(run, step)
    if restart:
        forgetting.everything(run, step)
        launched = run.children.filter(parent_step=step, awaited=True)
        cancellation.cancel_trees(launched.live(), "Its parent began the step again.")
    elif run.status == Run.Status.HELD:
        forgetting.doubts(run, step)
    else:
        if failure:
            forgetting.failure(run, step, failure)
        _revive_launched(run, step)
    queue(run, time_limit=run.time_limit, **columns)


def _revive_called(run: Run, step: int) -> None:
    """The step's code will find by its key the run that failed it, and would otherwise fail by it again."""
    keyed = run.children.filter(launch=None, status=Run.Status.FAILED).exclude(key="")
    child = keyed.without_payloads().order_by("ended_at").last()
    if child and _step_at(run, child.created_at) == step:
        with suppress(InvalidOperation):  # a later turn rests on it
            revive(nudges.locked(child))


def _revive_launched(run: Run, step: int) -> None:
    if not (launch := children.latest_launch(run, step)):
        return
    launched = run.children.filter(launch=launch["launch"], awaited=True)
    timeouts = set(launched.filter(_TIMED_OUT).values_list("ended_at", flat=True))
    for each in launched.filter(Q(status=Run.Status.FAILED) | _TIMED_OUT).only("ancestry").order_by("item"):
        with suppress(InvalidOperation):  # it ended by its own choice, and will fail its parent again
            child = nudges.locked(each)
            if child.time_limit is not None:  # the parent may have been given more
                child.time_limit = max(child.time_limit, children.time_limit(run, launch, child.workflow_class) or 0)
            revive(child)
    if timeouts and run.status == Run.Status.FAILED:
        # What they had spawned was cancelled with them, and no step is left that would start it again.
        spawned = children.beneath(run).filter(_TIMED_OUT, ended_at__in=timeouts, awaited=False, launch__isnull=False)
        for each in spawned.only("ancestry").order_by("id"):
            revive(nudges.locked(each))


def queue(run: Run, **columns: Any) -> None:
    this = Run.objects.filter(pk=run.pk)
    if run.sibling_limit and not run.is_live:
        this.update(
            status=Run.Status.WAITING, in_line=True, reason=children.IN_LINE, **columns, **cancellation.TAKEN_AWAY
        )
        nudges.tend_siblings(run)
    else:
        this.update(status=Run.Status.QUEUED, reason="", **columns, **cancellation.TAKEN_AWAY)
        hooks.emit(signals.runs_queued, runs=[run])


def _rewind(run: Run) -> dict[str, Any]:
    """The columns that put a failed run back before its failed step, which keeps its journal and its keys."""
    steps = run.steps.defer("changes", "output_data")
    last = steps.last()
    if last is None or last.error is None:
        raise InvalidOperation(
            f"Run {run.pk} reached the state {run.state!r} by its own transitions, and retrying could "
            "undo what they did. Start a new run."
        )
    if run.followers.exists():
        raise InvalidOperation(f"The conversation has moved on from run {run.pk}. Start a new turn after the last.")
    # The step may be the handler of an earlier failure, which it will want to read again.
    earlier = steps.filter(number__lt=last.number, error_data__isnull=False)
    handled = earlier.exclude(number__in=steps.filter(error_data__isnull=True).values("number")).last()
    automatic = int(last.error.position.partition("/")[0] or 1)
    return {
        "step": run.step - 1,
        "state": last.source,
        "next_transition": last.transition,
        "retries": last.attempts - automatic + 1,
        "error_data": handled and handled.error_data,
        "ended_at": None,
    }
