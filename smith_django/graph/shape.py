"""A workflow's graph, and where a run can get to in it. Every pass is a loop, linear in the graph's size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from smith_django.declare.transitions import Transition
from smith_django.declare.workflow import Workflow


@dataclass(frozen=True)
class State:
    name: str
    initial: bool
    #: Whether no transition is declared from it, so that a run ends there unless one is named.
    end: bool
    failure: bool
    reachable: bool


@dataclass(frozen=True)
class Edge:
    """One transition."""

    name: str
    kind: str
    #: Empty for one that runs only when it is named.
    sources: list[str]
    target: str
    #: By option, such as "routes" or "on_failure", the transitions that it names.
    names: dict[str, list[str]]
    agents: list[str]
    workflows: list[str]
    attempts: int
    reachable: bool


@dataclass(frozen=True)
class Metrics:
    states: int
    transitions: int
    reachable_transitions: int
    end_states: int
    agents: int
    #: Whether what is declared lets a transition run twice. Undeclared routes can add loops.
    has_loops: bool
    #: On the shortest way to an end that is not a failure, or None if there is none.
    fewest_steps: int | None


class Graph:
    """Nodes are numbered: first the transitions, and then hubs, each standing for all that start from one state.

    Through a hub, a transition that routes freely needs one link rather than one to every other.
    """

    def __init__(self, workflow: type[Workflow[Any]]) -> None:
        self.workflow = workflow
        self.transitions = list(workflow._meta.transitions.values())
        first_from = workflow._meta.first_from
        number = {transition.name: index for index, transition in enumerate(self.transitions)}
        self._start = number[first_from[workflow.initial]]
        self._links: list[list[int]] = []
        for transition in self.transitions:
            links = [number[name] for names in _named(transition).values() for name in names]
            if transition.target in first_from and transition.falls_through():
                links.append(number[first_from[transition.target]])
            self._links.append(links)
        self._add_hubs()
        self._ends = [
            index
            for index, transition in enumerate(self.transitions)
            if transition.target not in first_from and transition.on_success is None
        ]

    def _add_hubs(self) -> None:
        hubs: dict[str | None, int] = {}
        for index, transition in enumerate(self.transitions):
            if transition.routes_freely():
                self._links[index] += (
                    hubs.setdefault(state, len(self.transitions) + len(hubs)) for state in (transition.target, None)
                )
        self._links += ([] for _ in hubs)
        for index, transition in enumerate(self.transitions if hubs else ()):
            for state in [None] if transition.source is None else transition.sources:
                if state in hubs:
                    self._links[hubs[state]].append(index)

    @cached_property
    def _steps(self) -> dict[int, int]:
        """For each node that a run can reach, the fewest steps that it takes, its own included."""
        steps, queue, hubs_from = {self._start: 1}, [self._start], len(self.transitions)
        for node in queue:
            for link in self._links[node]:
                if link in steps:
                    continue
                # A hub is no step, so it is passed through at once.
                for each in (link, *self._links[link]) if link >= hubs_from else (link,):
                    if each not in steps:
                        steps[each] = steps[node] + 1
                        queue.append(each)
        return steps

    @cached_property
    def unreachable(self) -> list[Transition]:
        return [transition for index, transition in enumerate(self.transitions) if index not in self._steps]

    @cached_property
    def endless(self) -> list[Transition]:
        """The transitions that a run can reach, and from which it can reach no end."""
        backwards: list[list[int]] = [[] for _ in self._links]
        for node, links in enumerate(self._links):
            for link in links:
                backwards[link].append(node)
        ending = reached(self._ends, backwards.__getitem__)
        return [each for index, each in enumerate(self.transitions) if index in self._steps and index not in ending]

    @cached_property
    def fewest_steps(self) -> int | None:
        failures = self.workflow.failure_states
        good = (end for end in self._ends if end in self._steps and self.transitions[end].target not in failures)
        return min((self._steps[end] for end in good), default=None)

    def _has_loops(self) -> bool:
        nodes = [node for node in self._steps if node < len(self.transitions)]
        incoming = [0] * len(self._links)
        for node in nodes:
            for link in self._links[node]:
                incoming[link] += 1
        peeled = [node for node in nodes if not incoming[node]]
        for node in peeled:
            for link in self._links[node]:
                incoming[link] -= 1
                if not incoming[link] and link < len(self.transitions):
                    peeled.append(link)
        return len(peeled) < len(nodes)

    @cached_property
    def edges(self) -> list[Edge]:
        return [
            Edge(
                name=transition.name,
                kind=transition.kind,
                sources=list(transition.sources),
                target=transition.target,
                names=_named(transition),
                agents=[agent.name for agent in transition.agents()],
                workflows=[workflow.name for workflow in transition.workflows()],
                attempts=transition.retry.attempts if transition.retry else 1,
                reachable=index in self._steps,
            )
            for index, transition in enumerate(self.transitions)
        ]

    @cached_property
    def states(self) -> list[State]:
        """The initial state, and then the others as they are declared."""
        workflow, first_from = self.workflow, self.workflow._meta.first_from
        reachable = {workflow.initial: True}
        for index, transition in enumerate(self.transitions):
            reachable[transition.target] = reachable.get(transition.target, False) or index in self._steps
        return [
            State(name, name == workflow.initial, name not in first_from, name in workflow.failure_states, is_reached)
            for name, is_reached in reachable.items()
        ]

    @cached_property
    def metrics(self) -> Metrics:
        return Metrics(
            states=len(self.states),
            transitions=len(self.transitions),
            reachable_transitions=len(self.transitions) - len(self.unreachable),
            end_states=sum(state.end for state in self.states),
            agents=len({agent for transition in self.transitions for agent in transition.agents()}),
            has_loops=self._has_loops(),
            fewest_steps=self.fewest_steps,
        )


def _named(transition: Transition) -> dict[str, list[str]]:
    options = transition.successors() | transition.alternatives()
    return {option: list(dict.fromkeys(names)) for option, names in options.items() if names}


def reached[Node](starts: Iterable[Node], links: Callable[[Node], Iterable[Node]]) -> set[Node]:
    seen = set(queue := list(starts))
    for node in queue:
        for link in links(node):
            if link not in seen:
                seen.add(link)
                queue.append(link)
    return seen
