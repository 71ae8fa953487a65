"""Works out where a finished step leaves its run, as the one write that records it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from smith_django import changes, values
from smith_django.agents.history import is_pinned
from smith_django.declare.context import Snapshot
from smith_django.declare.definition import Definition
from smith_django.declare.transitions import Move, Transition
from smith_django.declare.upgrades import context_version
from smith_django.engine.results import StepResult
from smith_django.errors import InvalidRoute, suggest
from smith_django.failures import Failure
from smith_django.journal import Lease
from smith_django.models import Checkpoint, Message, Run, clock
from smith_django.store.writes import Insert, Op

#: A context this small is rewritten whenever it changes, so that reading it takes no second query.
SMALL_CONTEXT = 2048


@dataclass(frozen=True, slots=True)
class Visit:
    """One step in progress."""

    lease: Lease
    transition: Transition
    context: Snapshot[Any]
    #: The size of the changes that the run's stored snapshot lacks.
    unsnapped: int
    started_at: datetime = field(default_factory=clock.timestamp)
    started: float = field(default_factory=time.monotonic)


@dataclass(frozen=True, slots=True)
class Advance:
    """A checkpoint that is ready to write."""

    #: The run's new column values.
    run: dict[str, Any]
    checkpoint: dict[str, Any]
    ops: list[Op]
    context: Snapshot[Any]
    unsnapped: int
    messages: Sequence[dict[str, Any]] = ()

    @property
    def ends(self) -> bool:
        return "ended_at" in self.run


def unsnapped_guess(run: Run, context: Snapshot[Any]) -> int:
    """`Visit.unsnapped` for a run that has just been read."""
    return len(context.text) // 2 if run.snapshot_step < run.step else 0


def succeeded(visit: Visit, result: StepResult, attempts: int) -> Advance:
    run, transition, definition = visit.lease.run, visit.transition, visit.lease.workflow._meta
    state = run.state if result.stays else transition.target
    if result.route is not None:
        check_route(definition, transition, result.route, state)
    columns = _move(definition, state, result.route or transition.on_success)
    if columns.get("status") == Run.Status.SUCCEEDED and run.error_data:
        columns["error_data"] = None
    row = _row(visit, state, attempts)
    context, unsnapped = result.context or visit.context, visit.unsnapped
    if run.context_version != (version := context_version(definition.workflow)):
        # A migration is stored only with a step that succeeded under it.
        row["changes"], columns["context_version"] = [["set", [], context.data]], version
        unsnapped = len(context.text)
    elif context.text != visit.context.text:
        row["changes"] = changes.diff(visit.context.data, context.data)
        unsnapped += SMALL_CONTEXT if len(context.text) <= SMALL_CONTEXT else len(values.dumps(row["changes"])) + 200
    # A large context is rewritten only once its changes add up to its size, which keeps the writing linear.
    if unsnapped and (unsnapped >= len(context.text) or "ended_at" in columns):
        columns["snapshot"], unsnapped = context.data, 0
    if not unsnapped:
        columns["snapshot_step"] = row["number"]
    if result.output is not None:
        row["output_data"] = result.output
        columns |= {"output_data": result.output, "output_transition": transition.name}
    if result.outcome is not None:
        columns["outcome_data"] = result.outcome
    ops = [Insert(Checkpoint, row), *result.ops]
    if result.messages:
        ops.append(append_messages(run, row["number"], result.messages))
        columns["message_count"] = run.message_count + len(result.messages)
    return Advance(columns | _next_step(run), row, ops, context, unsnapped, result.messages)


def failed(visit: Visit, failure: Failure, attempts: int, *, may_route: bool = True) -> Advance:
    run, transition, definition = visit.lease.run, visit.transition, visit.lease.workflow._meta
    handler = definition.transitions[transition.on_failure] if transition.on_failure and may_route else None
    if handler is None:
        # `next_transition` stays, which is what marks a failure as unhandled.
        columns = {"status": Run.Status.FAILED, "ended_at": clock.timestamp()}
    elif isinstance(handler, Move) and not handler.on_success:
        columns = _move(definition, handler.target, None)
    else:
        columns = _move(definition, run.state, handler.name)
    row = _row(visit, str(columns.get("state", run.state)), attempts) | {"error_data": failure.as_data()}
    columns |= {"error_data": row["error_data"]} | _next_step(run)
    return Advance(columns, row, [Insert(Checkpoint, row)], visit.context, visit.unsnapped)


def append_messages(run: Run, step: int, messages: Sequence[dict[str, Any]]) -> Insert:
    numbered = enumerate(messages, run.message_count + 1)
    rows = [{"number": number, "pinned": is_pinned(data), "data": data} for number, data in numbered]
    return Insert(Message, {"run_id": run.pk, "step": step}, rows)


def check_route(definition: Definition, transition: Transition, route: str, state: str) -> None:
    if route not in definition.transitions:
        hint = suggest(route, definition.transitions)
        raise InvalidRoute(f"{transition.name} routed to {route[:200]!r}, which is no transition. {hint}")
    if not definition.transitions[route].starts_from(state):
        raise InvalidRoute(f"{transition.name} routed to {route!r}, which cannot start from {state!r}. Fix its source.")


def _move(definition: Definition, state: str, named: str | None) -> dict[str, Any]:
    following = named or definition.first_from.get(state, "")
    columns: dict[str, Any] = {"state": state, "next_transition": following}
    if not following:
        status = Run.Status.FAILED if state in definition.workflow.failure_states else Run.Status.SUCCEEDED
        columns |= {"status": status, "ended_at": clock.timestamp()}
    return columns


def _next_step(run: Run) -> dict[str, Any]:
    return {"step": run.step + 1} | {name: 0 for name in ("retries", "takeovers") if getattr(run, name)}


def _row(visit: Visit, target: str, attempts: int) -> dict[str, Any]:
    run = visit.lease.run
    return {
        "run_id": run.pk,
        "number": run.step + 1,
        "transition": visit.transition.name,
        "source": run.state,
        "target": target,
        "started_at": visit.started_at,
        "seconds": time.monotonic() - visit.started,
    } | ({"attempts": attempts} if attempts > 1 else {})
