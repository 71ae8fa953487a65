"""Each workflow's graph, and whether it is ready to run."""

from typing import Any

from django.core.checks import ERROR, WARNING, CheckMessage, Error, register

from smith_django import values
from smith_django.declare import asking, registry
from smith_django.errors import ConfigurationError
lazy from smith_django import graph
lazy from smith_django.graph import diagnostics, readiness


@register("smith")
def check_graphs(**kwargs: Any) -> list[CheckMessage]:
    try:
        found = graph.diagnose(asking.declared_workflows())
    except ConfigurationError:
        return []  # the check on that setting reports it
    return [
        CheckMessage(
            ERROR if each.severity == "error" else WARNING,
            values.one_line(f"{each.transition}: {each.message}" if each.transition else each.message),
            hint=values.one_line(each.suggestion),
            obj=each.workflow,
            id=each.check_id,
        )
        for each in found
    ]


@register("smith")
def check_lone_agents(**kwargs: Any) -> list[CheckMessage]:
    """An agent that is in no graph may still be asked."""
    steps = [step for workflow in asking.declared_workflows() for step in workflow._meta.transitions.values()]
    called = {agent for step in steps for agent in step.agents()}
    return [
        Error(message, hint=hint, obj=agent.name, id=diagnostics.CHECK_IDS[code])
        for agent in registry.agents.values()
        if agent not in called
        for code, message, hint in readiness.of_mode(agent, agent.mode)
    ]
