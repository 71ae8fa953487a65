"""`move`, `compute` and `effect`: the kinds whose body, if any, is a method of the workflow."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from smith_django import changes
from smith_django.artifacts import writing
from smith_django.declare.context import Snapshot
from smith_django.declare.definition import Definition
from smith_django.declare.step import Step
from smith_django.declare.transitions import Compute, Effect, Method, Move
from smith_django.engine.checkpoints import check_route
from smith_django.engine.results import StepResult
from smith_django.errors import InvalidContext, InvalidRoute, UnroutedStep
from smith_django.failures import after_running
from smith_django.journal import Cursor
from smith_django.models import Call


def move(transition: Move, cursor: Cursor) -> StepResult:
    return StepResult()


def compute(transition: Compute, cursor: Cursor) -> StepResult:
    return _run_body(transition, cursor)


def effect(transition: Effect, cursor: Cursor) -> StepResult:
    # Looked for even if it is safe now: the code that started it may not have been.
    call = cursor.recorded(Call.Kind.EFFECT, transition.name)
    if call is None and transition.replay_safe:
        return _run_body(transition, cursor)
    if call is None:
        row = cursor.new_call(Call.Kind.EFFECT, transition.name)
        call = cursor.once(row, lambda: effect_record(cursor.snapshot, _run_body(transition, cursor)))
    if call.error:
        raise call.error.as_error()
    recorded = dict(call.result)
    data = changes.apply(cursor.snapshot.data, recorded.pop("changes"))
    return StepResult(context=Snapshot(cursor.snapshot.kind, data), **recorded)


def effect_record(before: Snapshot[Any], result: StepResult) -> dict[str, Any]:
    """What the journal keeps of an effect, so that its checkpoint can be written without running it again."""
    changed = changes.diff(before.data, (result.context or before).data)
    return {"changes": changed, "route": result.route, "outcome": result.outcome, "messages": list(result.messages)}


def _run_body(transition: Method, cursor: Cursor) -> StepResult:
    step = Step(cursor.context(), cursor)
    returned = cursor.lease.invoke(transition.body, cursor.lease.workflow, step)
    with after_running():
        if returned is not None:
            _refuse_returned_changes(transition, returned, step.context)
        check_route_taken(transition, step.route, cursor.lease.workflow._meta)
        context = cursor.snapshot.kind.snapshot(step.context)
        for upload in context.uploads:
            writing.put(cursor.run, upload)
    outcome = vars(step.outcome) if step.outcome else None
    return StepResult(context=context, route=step.route, outcome=outcome, messages=step.added_messages)


def _refuse_returned_changes(transition: Method, returned: object, context: Any) -> None:
    """Other libraries take a step's changes from what it returns. Here they would be lost in silence."""
    if isinstance(returned, type(context) | Mapping) and isinstance(context, BaseModel):
        given, kept = dict(returned), dict(context)
        if given.keys() <= kept.keys() and any(kept[name] != value for name, value in given.items()):
            raise InvalidContext(f"{transition.name} returned changes, which are not kept. Set them on step.context.")


def check_route_taken(transition: Method, route: str | None, definition: Definition) -> None:
    if route is not None and route not in (transition.routes or ()):
        check_route(definition, transition, str(route), transition.target)
    if not transition.routes:
        return
    routes = list(transition.routes)
    if route is not None and route not in routes:
        raise InvalidRoute(f"{transition.name} routed to {route!r}, which is not among its routes {routes}. Add it.")
    may_go_on = transition.on_success or transition.fallthrough or transition.target not in definition.first_from
    if route is None and not may_go_on:
        raise UnroutedStep(
            f"{transition.name} took none of its routes {routes}. "
            "Call step.route_to, or declare on_success or fallthrough=True."
        )
