"""The one-step workflow behind `Agent.ask`, and finding any workflow by its stored name."""

from string.templatelib import Template
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from smith_django.declare import branches, registry, templates
from smith_django.declare.agent import Agent, check_agent
from smith_django.declare.artifacts import ArtifactRef
from smith_django.declare.execute import Execute, execute
from smith_django.declare.workflow import Workflow
from smith_django.errors import InvalidInput, TooLarge

SUFFIX = ".ask"


class Question(BaseModel):
    """The context that an agent's methods and tools see during `Agent.ask`."""

    model_config = ConfigDict(defer_build=True)

    text: str
    #: Those that a template inserted.
    files: list[ArtifactRef] = Field(default_factory=list, exclude_if=lambda files: not files)


def input_for(question: str | Template) -> dict[str, Any]:
    """A run stores its input, so a template is rendered before the run starts."""
    files: list[ArtifactRef] = []
    try:
        text = templates.render(question, files)
    except (ValueError, TooLarge) as error:
        raise InvalidInput(str(error)) from None
    return {"text": text, "files": files} if files else {"text": text}


def _as_sent(question: Question) -> templates.Rendered:
    return templates.Rendered(question.text, question.files)


def workflow_for(agent: type[Agent[Any]]) -> type[Workflow[Question]]:
    known = registry.workflows.get(agent.name + SUFFIX)
    if known and isinstance(step := known._meta.transitions.get("ask"), Execute) and step.agent is agent:
        return known

    class Ask(Workflow[Question]):
        name = agent.name + SUFFIX
        initial = "asked"
        ask = execute(agent, source="asked", target="answered", input=_as_sent, isolated=True)

    return Ask


def find_workflow(name: str) -> type[Workflow[Any]] | None:
    if name.endswith(branches.SUFFIX) and (parent := registry.workflows.get(name.removesuffix(branches.SUFFIX))):
        return branches.workflow_for(parent)
    agent = registry.agents.get(name.removesuffix(SUFFIX)) if name.endswith(SUFFIX) else None
    return workflow_for(agent) if agent and not any(check_agent(agent)) else registry.workflows.get(name)


def runnable_names() -> list[str]:
    """The workflows that a worker in this process can advance."""
    branched = [
        name + branches.SUFFIX for name, each in list(registry.workflows.items()) if branches.has_branches(each)
    ]
    return sorted({*registry.workflows, *branched, *(name + SUFFIX for name in registry.agents)})


def declared_workflows() -> list[type[Workflow[Any]]]:
    """The workflows that the project wrote, by name."""
    ours = (__name__, branches.__name__)
    return [workflow for _, workflow in sorted(registry.workflows.items()) if workflow.__module__ not in ours]
