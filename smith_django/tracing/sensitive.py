"""Where a sensitive tool's data could show. Code that this process does not have is taken to be sensitive."""

from typing import Any

from smith_django.declare import branches, registry
from smith_django.declare.agent import Agent
from smith_django.declare.asking import find_workflow
from smith_django.declare.tools import Tool


def tools_named(name: str) -> list[Tool]:
    return [agent._meta.tools[name] for agent in list(registry.agents.values()) if name in agent._meta.tools]


def tool(name: str) -> bool:
    namesakes = tools_named(name)
    return not namesakes or any(each.sensitive for each in namesakes)


def agent(name: str) -> bool:
    return name not in registry.agents or _has_one(registry.agents[name])


def workflow(name: str) -> bool:
    """Whether it or a workflow beneath it has a sensitive tool, which the message of a failure might quote."""
    if (root := find_workflow(name.removesuffix(branches.SUFFIX))) is None:
        return True
    for each in (family := [root]):
        for transition in each._meta.transitions.values():
            unknown = isinstance(getattr(transition, "workflow", None), str) and not transition.workflows()
            if unknown or any(map(_has_one, transition.agents())):
                return True
            family += [child for child in transition.workflows() if child not in family]
    return False


def _has_one(agent: type[Agent[Any]]) -> bool:
    return any(tool.sensitive for tool in agent.tools)
