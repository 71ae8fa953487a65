"""A workflow class read into a checked graph, which the engine finds at `Workflow._meta`."""

import time
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, fields, is_dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from string.templatelib import Template
from typing import TYPE_CHECKING, Any

from smith_django import values
from smith_django.declare import upgrades
from smith_django.declare.agent import Agent
from smith_django.declare.budget import Budget
from smith_django.declare.context import ContextType
from smith_django.declare.guardrails import Guardrails
from smith_django.declare.policies import check_count
from smith_django.declare.transitions import MAX_NAME, Decorator, Move, Transition
from smith_django.errors import DeclarationError, suggest

if TYPE_CHECKING:
    from smith_django.declare.workflow import Workflow

FAIL = "fail"


@dataclass(frozen=True)
class Definition:
    workflow: type[Workflow[Any]]
    context: ContextType[Any]
    transitions: dict[str, Transition]
    loaded_at: float = field(default_factory=time.time)

    @cached_property
    def states(self) -> frozenset[str]:
        return frozenset([self.workflow.initial, *(t.target for t in self.transitions.values())])

    @cached_property
    def first_from(self) -> dict[str, str]:
        """By state, the transition that runs when no other is named. A state with none is an end."""
        return {source: t.name for t in reversed(self.transitions.values()) for source in t.sources}

    @cached_property
    def guardrails(self) -> Guardrails:
        return Guardrails.of(self.workflow)

    @cached_property
    def digest(self) -> str:
        """Identifies the graph and its agents. Bodies are known by name alone: `version` stands for their code."""
        workflow = self.workflow
        declared = [workflow.initial, workflow.failure_states, workflow.version, list(self.context.fields)]
        declared.append(upgrades.context_version(workflow))
        return values.digest(describe([*declared, *self.transitions.values()]))


def describe(thing: Any) -> values.Json:
    """A declaration as JSON that is the same in every process."""
    if isinstance(thing, type) and issubclass(thing, Agent):
        return describe(thing._meta.identity())
    if is_dataclass(thing) and not isinstance(thing, type):
        return [type(thing).__name__, describe({f.name: getattr(thing, f.name) for f in fields(thing)})]
    if isinstance(thing, Mapping):
        return {str(key): describe(value) for key, value in thing.items()}
    if isinstance(thing, Template):
        return [part if isinstance(part, str) else [describe(part.value), part.format_spec] for part in thing]
    if isinstance(thing, Set):
        return sorted(map(describe, thing), key=values.dumps)
    if isinstance(thing, list | tuple):
        return [describe(item) for item in thing]
    if callable(thing):
        return getattr(thing, "__qualname__", type(thing).__qualname__)
    # Any other object's text may hold its address.
    return str(thing) if isinstance(thing, str | int | float | Decimal | timedelta) else type(thing).__name__


def declared_transitions(workflow: type) -> dict[str, Transition]:
    """In the order declared, bases first. A subclass replaces one by its name, or removes it with None."""
    attributes = {name: value for cls in reversed(workflow.__mro__) for name, value in vars(cls).items()}
    for name, value in attributes.items():
        if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], Transition):
            raise DeclarationError(f"{workflow.__name__}.{name} is a tuple, so it would never run. Remove the comma.")
        if isinstance(value, Decorator):
            raise DeclarationError(f"{workflow.__name__}.{name} has no body. Decorate a method with it, or use move.")
    return {name: value for name, value in attributes.items() if isinstance(value, Transition)}


def define(workflow: type[Workflow[Any]], context: ContextType[Any]) -> Definition:
    transitions: dict[str, Transition] = {}
    for name, declared in declared_transitions(workflow).items():
        named = replace(declared, name=name)
        _refuse(workflow, (f"{name}: {problem}" for problem in named.problems(context)))
        for transition in named.expand():
            if transitions.setdefault(transition.name, transition) is not transition:
                raise DeclarationError(
                    f"{workflow.__name__} has two transitions named {transition.name!r}. Rename one."
                )
    _check_options(workflow)
    named_anywhere = (
        name for t in transitions.values() for names in (t.successors() | t.alternatives()).values() for name in names
    )
    if FAIL not in transitions and workflow.failure_states and any(name == FAIL for name in named_anywhere):
        target = "failed" if "failed" in workflow.failure_states else min(workflow.failure_states)
        transitions[FAIL] = Move(name=FAIL, source=None, target=target)
    definition = Definition(workflow, context, transitions)
    _refuse(workflow, _graph_problems(definition))
    _refuse(workflow, upgrades.problems(definition))
    return definition


def _refuse(workflow: type, problems: Iterator[str]) -> None:
    if found := [f"{workflow.__name__}.{problem}" for _, problem in zip(range(20), problems, strict=False)]:
        raise DeclarationError("\n".join(found))


def _check_options(workflow: type[Workflow[Any]]) -> None:
    where = workflow.__name__
    if not isinstance(getattr(workflow, "initial", None), str):
        raise DeclarationError(f'{where} needs its first state, such as initial = "new"; or set abstract = True.')
    if isinstance(workflow.failure_states, str):
        raise DeclarationError(f"{where}.failure_states must be a set, such as {{{workflow.failure_states!r}}}.")
    if not isinstance(workflow.budget, Budget):
        raise DeclarationError(f'{where}.budget must be a smith.Budget, such as smith.Budget(cost="0.25").')
    if not isinstance(workflow.queue, str) or not 0 < len(workflow.queue) <= 100:
        raise DeclarationError(f"{where}.queue must be a name of 1 to 100 characters.")
    check_count(workflow.max_steps, f"{where}.max_steps")
    if workflow.history_window is not None:
        check_count(workflow.history_window, f"{where}.history_window")
    Guardrails.of(workflow)
    check_count(workflow.priority, f"{where}.priority", least=-100, most=100)


def _graph_problems(definition: Definition) -> Iterator[str]:
    initial, transitions = definition.workflow.initial, definition.transitions
    if initial not in definition.first_from:
        yield f"initial: no transition has source={initial!r}. {suggest(initial, definition.first_from)}"
        return
    for name, transition in transitions.items():
        if len(name) > MAX_NAME:
            yield f"{name}: the name is longer than {MAX_NAME} characters. Shorten it."
        for source in transition.sources:
            if source not in definition.states:
                yield f"{name}: no transition leads to its source {source!r}. {suggest(source, definition.states)}"
        for named, states in (
            (transition.successors(), [transition.target]),
            (transition.alternatives(), transition.sources),
        ):
            for option, others in named.items():
                for other in others:
                    if not isinstance(other, str) or other not in transitions:
                        yield f"{name}: {option} names {other!r}, which is no transition. {suggest(other, transitions)}"
                    elif stranded := [state for state in states if not transitions[other].starts_from(state)]:
                        yield (
                            f"{name}: {option} names {other!r}, which cannot start from {stranded[0]!r}. "
                            f"Add that state to the source of {other!r}, or give it source=None."
                        )
