"""`Diagnostic`, and those that a graph's shape gives. What cannot run at all has already been refused at import."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from smith_django.graph.shape import Graph

#: By code, the id of its system check. An error will fail a run that meets it; a warning may be meant.
CHECK_IDS = {
    "unreachable": "smith.W040",
    "endless": "smith.W041",
    "too_long": "smith.W042",
    "nesting_cycle": "smith.W043",
    "unknown_provider": "smith.E003",
    "unpriced_model": "smith.E044",
    "unbounded_request": "smith.E045",
    "hold_over_budget": "smith.W046",
    "unsupported_request": "smith.E047",
    "missing_sink": "smith.E048",
    "untrusted_input": "smith.E049",
    "unknown_workflow": "smith.E050",
    "unfit_output": "smith.W051",
    "invalid_type": "smith.E052",
    "unbatchable": "smith.E090",
}


@dataclass(frozen=True)
class Diagnostic:
    code: str
    workflow: str
    #: Blank when it concerns the whole workflow.
    transition: str
    message: str
    suggestion: str

    @property
    def check_id(self) -> str:
        return CHECK_IDS[self.code]

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "error" if self.check_id.startswith("smith.E") else "warning"


def of_shape(graph: Graph) -> Iterator[Diagnostic]:
    workflow = graph.workflow
    for transition in graph.unreachable:
        if transition.sources and (first := workflow._meta.first_from[transition.sources[0]]) != transition.name:
            why = f"from {transition.sources[0]!r}, {first} is declared first"
        else:
            why = "nothing that runs leads to it"
        suggestion = "Name it in another transition's on_success, on_failure or routes, or remove it."
        yield Diagnostic("unreachable", workflow.name, transition.name, f"It can never run: {why}.", suggestion)
    if endless := graph.endless:
        others = f", nor from {len(endless) - 1:,} other transitions" if len(endless) > 1 else ""
        message = f"No end can be reached from it{others}, so a run that gets here can only fail."
        suggestion = "Add a route to a state that no transition starts from."
        yield Diagnostic("endless", workflow.name, endless[0].name, message, suggestion)
    if (fewest := graph.fewest_steps or 0) > workflow.max_steps:
        message = f"The shortest way to succeed takes {fewest:,} steps, and max_steps is {workflow.max_steps:,}."
        yield Diagnostic("too_long", workflow.name, "", message, "Raise max_steps.")
