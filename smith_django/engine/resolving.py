"""An operator supplies the result of a call whose outcome is unknown."""

from collections.abc import Mapping
from typing import Any

from smith_django import conf, values
from smith_django.agents.batch import IN_DOUBT
from smith_django.agents.tools import must_wrap, result_data
from smith_django.artifacts import writing
from smith_django.declare import templates
from smith_django.declare.context import Snapshot
from smith_django.declare.transitions import Effect
from smith_django.declare.upgrades import current_name
from smith_django.engine import nudges, retrying
from smith_django.engine.kinds.methods import check_route_taken, effect_record
from smith_django.engine.results import StepResult
from smith_django.errors import InvalidInput, InvalidOperation, StepError
from smith_django.models import Call, Run, clock
from smith_django.providers import Reply
from smith_django.store import commit

_ADVICE = "Find out what happened; then supply the result with resolve(), or run it again with retry()."


def call_in_doubt(run: Run) -> Call:
    calls: list[Call] = commit.persist(lambda: list(run.calls.filter(status=Call.Status.UNKNOWN, current=True)))
    if len(calls) != 1:
        raise InvalidOperation(
            f"Run {run.pk} has {len(calls)} calls whose outcome is unknown. "
            + ('Resolve each of run.calls.filter(status="unknown").' if calls else f"It is {run.status}.")
        )
    return calls[0]


def resolve(call: Call, result: Any) -> None:
    def attempt() -> None:
        run = nudges.locked(call.run)
        in_doubt = run.calls.filter(status=Call.Status.UNKNOWN, current=True)
        if run.status != Run.Status.HELD or not in_doubt.filter(pk=call.pk).exists():
            raise InvalidOperation(f"The {call} is not holding its run, so there is nothing to resolve.")
        try:
            data = _as_recorded(run, call, result)
        except (StepError, ValueError) as error:
            raise InvalidInput(str(error)) from None
        writing.keep(run, result)
        in_doubt.filter(pk=call.pk).update(
            status=Call.Status.SUCCEEDED, result=data, error_data=None, ended_at=clock.timestamp()
        )
        if left := in_doubt.first():
            reason = f"{IN_DOUBT}." if left.is_batched else f"The {left} is still unknown."
            Run.objects.filter(pk=run.pk).update(reason=f"{reason} {_ADVICE}")
        else:
            retrying.queue(run)

    commit.transact(attempt)
    commit.persist(call.refresh_from_db)


def _as_recorded(run: Run, call: Call, result: Any) -> values.Json:
    if call.kind == Call.Kind.TOOL:
        agents = [agent for each in run.workflow_class._meta.transitions.values() for agent in each.agents()]
        tools = [tool for agent in agents for tool in agent.tools if tool.name == call.name]
        return result_data(templates.render(result), wrap=must_wrap(result, tools))
    data = values.to_json(result, "The result", conf.settings().MAX_CONTEXT_BYTES)
    if call.kind == Call.Kind.MODEL:
        if data is None or not str(data).strip():
            raise InvalidInput("A model request is resolved with the text of the reply. To ask again, call retry().")
        return Reply(text=data if isinstance(data, str) else values.dumps(data)).as_data()
    if not isinstance(data, Mapping | None):
        raise InvalidInput("An effect's result is a dict of the context fields that it set, or None.")
    updates, definition = dict(data or {}), run.workflow_class._meta
    transition = definition.transitions.get(current_name(run.workflow_class.renamed_transitions, run.next_transition))
    if not isinstance(transition, Effect):
        raise InvalidOperation(f"{run.workflow} no longer has the effect {call.name!r}. Add it to renamed_transitions.")
    check_route_taken(transition, route := updates.pop("route_to", None), definition)
    before = Snapshot(definition.context, run.migrated_context_data())
    return effect_record(before, StepResult(context=before.updated(updates), route=route))
