"""The one-step workflow behind each branch of a distributed `parallel` or `fan_out`."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from smith_django.declare import registry
from smith_django.declare.budget import Budget
from smith_django.declare.definition import declared_transitions
from smith_django.declare.parallel import Branching
from smith_django.declare.transitions import Transition
from smith_django.declare.workflow import Workflow

SUFFIX = ".branch"


class Assignment(BaseModel):
    """A branch's own context. What the branches share stays with their parent, so a plan grows linearly."""

    model_config = ConfigDict(defer_build=True)

    key: str
    #: The digest of its agent, as planned.
    agent: str
    #: Where the parent's journal has the input of every branch, and the turns that follow it for this one.
    opening: str
    turns: list[dict[str, Any]]
    #: What the first branch hands back, if it opened the conversation.
    seed: list[dict[str, Any]] = []


@dataclass(frozen=True, kw_only=True, eq=False)
class RunBranch(Transition):
    kind = "branch"


def has_branches(workflow: type[Workflow[Any]]) -> bool:
    """Distributed or not: those that earlier code planned must still be run."""
    return any(isinstance(transition, Branching) for transition in workflow._meta.transitions.values())


def workflow_for(parent: type[Workflow[Any]]) -> type[Workflow[Assignment]]:
    """A subclass, so that a branch has its parent's hooks, guardrails, queue and priority."""
    if (known := registry.workflows.get(parent.name + SUFFIX)) and known.__base__ is parent:
        return known

    class Branch(parent, Workflow[Assignment]):  # type: ignore[valid-type, misc]
        vars().update(dict.fromkeys(declared_transitions(parent)))
        name = parent.name + SUFFIX
        initial = "planned"
        run_branch = RunBranch(source="planned", target="done")
        failure_states = frozenset[str]()
        renamed_states = renamed_transitions = context_migrations = dict[Any, Any]()
        api_input = None
        # As any child does, it has these from its parent's run.
        budget, ledgers, artifact_namespace = Budget(), Workflow.ledgers, Workflow.artifact_namespace

        def scope(self, run: Any) -> AbstractContextManager[Any]:
            return parent.scope(self, run.parent)

        def credentials(self, run: Any, provider: str) -> str:
            return parent.credentials(self, run.parent, provider)

    return Branch
