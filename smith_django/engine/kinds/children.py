"""`nested`, `child`, `map` and `spawn`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from django.db.models import Q
from pydantic import BaseModel

from smith_django import conf, values
from smith_django.declare.children import Child, Map, Nested, One, Parent, Spawn
from smith_django.declare.context import Snapshot
from smith_django.declare.transitions import read_input
from smith_django.declare.workflow import Workflow
from smith_django.engine import children, creation, nudges, retrying
from smith_django.engine.kinds.waits import start_timer, timed_out
from smith_django.engine.results import StepResult, output_into
from smith_django.errors import ChildFailed, DeclarationError, InvalidInput, InvalidOperation, StepError, TooLarge
from smith_django.journal import Cursor, Held, Lease, Paused
from smith_django.models import Call, Run
from smith_django.store import commit, leases

#: How often a retry looks whether the request that it must not buy again has been answered.
IN_FLIGHT_SECONDS = 5.0


def spawn(transition: Spawn, cursor: Cursor) -> StepResult:
    runs, rows = children.launch(cursor, lambda: [_only_row(transition, cursor)], awaited=False)
    if transition.into is None:
        return StepResult()
    pk = rows[0]["id"] if rows else commit.persist(runs.values_list("pk", flat=True).first)
    return StepResult(context=cursor.snapshot.updated({transition.into: pk and str(pk)}))


def child(transition: Child, cursor: Cursor) -> StepResult:
    runs, _ = children.launch(cursor, lambda: [_only_row(transition, cursor)])
    with cursor.at("outcome").blamed():
        if not _await(transition, cursor, runs):
            return timed_out(transition, "its child run")
        return _result_of(transition, cursor, commit.persist(runs.get))


def nested(transition: Nested, cursor: Cursor) -> StepResult:
    from smith_django.engine.drive import drive  # noqa: PLC0415 (a step that drives a run is recursive by nature)

    def plan() -> list[dict[str, Any]]:
        return [_only_row(transition, cursor) | creation.claimed_columns()]

    # Every attempt goes on with the same child, which so keeps its keys and repeats no step that it finished.
    first = replace(cursor, number=1)
    runs, rows = children.launch(first, plan, on_clock=next(iter(transition.workflows()), None))
    if cursor.number > 1 and cursor.at("revived").position not in cursor.journal.memos:
        commit.transact(lambda: _revive_child(cursor, runs))
    ours = [Run.as_stored(rows[0])] if rows else commit.persist(lambda: leases.claim_if_due(runs))
    leased = [Lease(run, cursor.lease.stopping, cursor.lease.patience, cursor.lease.on_progress) for run in ours]
    for lease in leased:
        drive(lease)
    with cursor.at("outcome").blamed():
        children.wait_for(first, runs)
        run = commit.persist(runs.get)
        if run.status != Run.Status.SUCCEEDED and transition.retry:
            _note_unsafe_calls(cursor, run)
        if run.status == Run.Status.FAILED and run.next_transition and run.error:
            raise run.error.as_error() from (leased[0].error if leased else None)
        return _result_of(transition, cursor, run)


def _revive_child(cursor: Cursor, runs: Any) -> None:
    if any(map(retrying.has_request_in_flight, runs.filter(status=Run.Status.FAILED).without_payloads())):
        raise Paused("Waiting for the answer to a request of the last attempt.", IN_FLIGHT_SECONDS)
    cursor.at("revived").note(None)
    cursor.journal.flush()
    with suppress(InvalidOperation):  # it handled its failure, and that stands
        for run in runs.filter(status=Run.Status.FAILED).only("ancestry"):
            retrying.revive(nudges.locked(run))


def map_items(transition: Map, cursor: Cursor) -> StepResult:
    runs, _ = children.launch(cursor, lambda: _item_rows(transition, cursor), concurrency=transition.concurrency)
    with cursor.at("outcome").blamed():
        if not _await(transition, cursor, runs):
            return timed_out(transition, "its child runs")
        unlucky = runs.exclude(status=Run.Status.SUCCEEDED).order_by("item")
        if transition.on_item_failure == "fail" and (count := commit.persist(unlucky.count)):
            first = commit.persist(lambda: list(unlucky[:20]))
            items = [run.item for run in first]
            message = f"{count} of the items did not succeed, among them {items}. The first: {_why(first[0])}"
            raise ChildFailed(message, details={"count": count, "items": items})
        return output_into(cursor, transition.into, commit.persist(lambda: _collect(transition, runs)))


def _await(transition: Child | Map, cursor: Cursor, runs: Any) -> bool:
    timer = cursor.at("outcome", "timer")
    if transition.timeout is not None:
        start_timer(timer, transition.timeout)
    return children.wait_for(cursor, runs, cursor.journal.seconds_left(timer.position))


# Inputs


def _workflow_of(transition: Parent) -> type[Workflow[Any]]:
    for workflow in transition.workflows():
        return workflow
    raise Held(
        f"No installed app declares {transition.workflow!r}, which {transition.name} starts. Add it, and retry()."
    )


def _accept(workflow: type[Workflow[Any]], given: Any, what: str) -> Snapshot[Any]:
    try:
        return workflow._meta.context.accept(given)[0]
    except InvalidInput as error:
        raise StepError(f"{what} cannot start {workflow.name}. {error}") from None


def _checked_workflow(transition: Parent, cursor: Cursor) -> type[Workflow[Any]]:
    for problem in transition.lost_marks(cursor.snapshot.kind):
        raise DeclarationError(problem)
    return _workflow_of(transition)


def _only_row(transition: Parent, cursor: Cursor) -> dict[str, Any]:
    workflow, context = _checked_workflow(transition, cursor), cursor.context()
    if transition.input is None:
        given = {name: value for name, value in context if name in workflow._meta.context.fields}
    else:
        given = cursor.lease.invoke(read_input, transition.input, context)
    return children.child_row(cursor, workflow, _accept(workflow, given, f"The input of {transition.name}"))


def _item_rows(transition: Map, cursor: Cursor) -> list[dict[str, Any]]:
    def read_items() -> list[Any]:
        given = read_input(transition.items, cursor.context())
        if isinstance(given, str | bytes | Mapping | BaseModel) or not isinstance(given, Iterable):
            raise StepError(f"The items of {transition.name} must be a list, not {type(given).__name__}.")
        return list(islice(given, transition.max_items + 1))

    workflow, items = _checked_workflow(transition, cursor), cursor.lease.invoke(read_items)
    if len(items) > transition.max_items:
        raise TooLarge(
            f"{transition.name} has more than its max_items of {transition.max_items:,}, so none was started."
        )
    rows, size = [], 0
    for index, item in enumerate(items):
        context = _accept(workflow, item, f"Item {index} of {transition.name}")
        size = _within_limit(size + len(context.text), f"The inputs of {transition.name}", "Pass ids, not content.")
        rows.append(children.child_row(cursor, workflow, context))
    return rows


def _within_limit(size: int, what: str, remedy: str) -> int:
    if size > (limit := conf.settings().MAX_CONTEXT_BYTES):
        raise TooLarge(f"{what} come to more than {limit:,} bytes. {remedy}")
    return size


# Results


def _why(run: Run) -> str:
    cause = run.reason if run.status == Run.Status.CANCELLED else run.error or f"It ended in the state {run.state!r}."
    return f"Run {run.pk} of {run.workflow} is {run.status}. {cause}"[:1024]


def _value(run: Run, what: str) -> values.Json:
    if what == "state":
        return run.state
    if run.status != Run.Status.SUCCEEDED:
        return None
    return run.output_data if what == "output" else run.migrated_context_data()


def _result_of(transition: One, cursor: Cursor, run: Run) -> StepResult:
    if run.status != Run.Status.SUCCEEDED:
        raise ChildFailed(_why(run), details={"run": str(run.pk)})
    return output_into(cursor, transition.into, _value(run, transition.collect))


def _collect(transition: Map, runs: Any) -> values.Json:
    if transition.collect == "counts":
        counts = Counter(runs.values_list("status", flat=True))
        return {status: counts[status] for status in ("succeeded", "failed", "cancelled")}
    what, collected, size = transition.collect.removesuffix("s"), [], 0
    rows = Run.objects.all() if what == "context" else Run.objects.only("status", "state", "output_data")
    # In pages, since a server-side cursor would not survive a pooler.
    ids = list(runs.order_by("item").values_list("pk", flat=True))
    for start in range(0, len(ids), 500):
        for run in rows.filter(pk__in=ids[start : start + 500]).order_by("item"):
            collected.append(value := _value(run, what))
            size += len(values.dumps(value))
        _within_limit(size, f"The results of {transition.name}", 'Use collect="counts", and read run.children.')
    return collected


def _note_unsafe_calls(cursor: Cursor, child: Run) -> None:
    """Going on with the child would repeat a call that failed, so `Retry` must not if that call is unsafe."""
    beneath = Q(run=child.pk) | Q(run__in=children.beneath(child))
    unsafe = Call.objects.filter(beneath, replay_safe=False, status=Call.Status.FAILED, current=True).exclude(
        kind=Call.Kind.MODEL
    )
    if call := commit.persist(unsafe.first):
        cursor.journal.unsafe_beneath[cursor.position] = call
