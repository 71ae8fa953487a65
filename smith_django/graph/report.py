"""Puts a workflow's graph and its diagnostics together, those of the workflows that it starts included."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from smith_django.declare.workflow import Workflow
from smith_django.graph import omissions, readiness
from smith_django.graph.diagnostics import Diagnostic, of_shape
from smith_django.graph.shape import Graph, reached

type AnyWorkflow = type[Workflow[Any]]
#: By workflow, those that it starts, each with the first transition that does so.
type Family = dict[AnyWorkflow, dict[AnyWorkflow, str]]


@dataclass(frozen=True)
class Report:
    graph: Graph
    #: Errors first.
    diagnostics: list[Diagnostic]

    @property
    def readiness(self) -> Literal["ready", "warning", "not_ready"]:
        if not self.diagnostics:
            return "ready"
        return "not_ready" if self.diagnostics[0].severity == "error" else "warning"

    @property
    def omissions(self) -> list[str]:
        """The options and tools of its own agents that some model is not sent."""
        return list(omissions.of(self.graph))

    def as_data(self) -> dict[str, Any]:
        """The whole report as JSON."""
        return {
            "workflow": self.graph.workflow.name,
            "readiness": self.readiness,
            "metrics": dict(vars(self.graph.metrics)),
            "states": [dict(vars(state)) for state in self.graph.states],
            "transitions": [dict(vars(edge)) for edge in self.graph.edges],
            "diagnostics": [
                {"severity": each.severity, "id": each.check_id, **vars(each)} for each in self.diagnostics
            ],
            "omissions": self.omissions,
        }


def inspect(workflow: AnyWorkflow) -> Report:
    """Describe a workflow, and say whether it is ready to run under the current settings."""
    graph = Graph(workflow)
    return Report(graph, _diagnose([graph]))


def diagnose(workflows: Iterable[AnyWorkflow]) -> list[Diagnostic]:
    """What is wrong with these workflows and all that they start. Each thing is said once, errors first."""
    return _diagnose([Graph(workflow) for workflow in workflows])


def _diagnose(graphs: list[Graph]) -> list[Diagnostic]:
    known = {graph.workflow: graph for graph in graphs}
    family = _family(known)
    # A child's spend counts against its ancestors, so their limits need its prices too.
    limited = reached(filter(readiness.limits_money, family), family.__getitem__)
    found = list(_cycles(family))
    for workflow in family:
        found += of_shape(known.get(workflow) or Graph(workflow))
        found += readiness.of_workflow(workflow, money_is_limited=workflow in limited)
    return sorted(found, key=lambda diagnostic: diagnostic.severity != "error")


def _family(roots: Iterable[AnyWorkflow]) -> Family:
    family: Family = {}
    for workflow in (queue := list(roots)):
        if workflow not in family:
            children = family[workflow] = {}
            for transition in workflow._meta.transitions.values():
                for child in transition.workflows():
                    children.setdefault(child, transition.name)
            queue += children
    return family


def _cycles(family: Family) -> Iterator[Diagnostic]:
    """Search depth first, on a stack of our own: a child that is already on the path closes a cycle."""
    seen: set[AnyWorkflow] = set()
    for root in family:
        path = {} if root in seen else {root: iter(family[root])}
        while path:
            parent = next(reversed(path))
            seen.add(parent)
            if (child := next(path[parent], None)) is None:
                path.popitem()
            elif child in path:
                how = "itself" if child is parent else f"{child.name}, which leads back to {parent.name}"
                suggestion = "Make sure that the recursion ends, and silence this check; or repeat with a route back."
                yield Diagnostic("nesting_cycle", parent.name, family[parent][child], f"It starts {how}.", suggestion)
            elif child not in seen:
                path[child] = iter(family[child])
