"""A workflow's states and transitions as a drawing, with the path that a run took through them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

from django.db.models import Q
from django.utils.text import Truncator

from smith_django.admin.figures.layout import Point, lay_out
from smith_django.declare.upgrades import current_name
from smith_django.declare.workflow import Workflow
from smith_django.models import Run
lazy from smith_django.graph import Graph

if TYPE_CHECKING:
    from smith_django.graph import Edge

#: "state" or "transition", and its name.
type Key = tuple[str, str]
type Link = tuple[Key, Key]

#: Of a larger graph, only this many nodes are drawn: those nearest to where the run is.
MAX_NODES = 80
MAX_LINKS = 300
MAX_LETTERS = 26
#: The options by which a transition gives way to another without reaching its own target.
DETOURS = ("on_failure", "on_timeout")


@dataclass(frozen=True)
class Node:
    key: Key
    label: str
    note: str
    #: Its classes in the style sheet.
    styles: str
    #: The latest step that it was, and how many it has been.
    step: int | None
    visits: int
    x: float
    y: float
    width: float
    height: float

    @property
    def middle(self) -> float:
        return self.width / 2


@dataclass(frozen=True)
class Arrow:
    path: str
    option: str
    taken: bool


@dataclass(frozen=True)
class Diagram:
    width: int
    height: int
    nodes: list[Node]
    arrows: list[Arrow]
    is_partial: bool


@dataclass
class Trail:
    """Where a run has been."""

    visits: Counter[Key] = field(default_factory=Counter)
    links: dict[Link, None] = field(default_factory=dict)
    steps: dict[Key, int] = field(default_factory=dict)
    #: A status, for the nodes that it is at or failed at.
    marks: dict[Key, str] = field(default_factory=dict)
    end: Key | None = None


def of(workflow: type[Workflow[Any]], run: Run | None = None) -> Diagram:
    graph = Graph(workflow)
    edges = {edge.name: edge for edge in graph.edges}
    states = {state.name: state for state in graph.states}
    links = dict(_links(workflow, edges))
    trail = _trail(workflow, edges, links, run) if run else Trail()
    everything = [*(("state", name) for name in states), *(("transition", name) for name in edges)]
    known = set(everything)
    links = {link: links.get(link, "") for link in (*links, *trail.links) if known.issuperset(link)}
    focus = trail.end if trail.end in known else everything[0]
    near = _nearest(focus, links) if len(everything) > MAX_NODES else known
    among = [link for link in links if near.issuperset(link)]
    drawn = dict.fromkeys(sorted(among, key=lambda link: link not in trail.links)[:MAX_LINKS])

    texts = {
        key: _texts(key[1], edges[key[1]] if key[0] == "transition" else None) for key in everything if key in near
    }
    sizes = {
        key: (max(len(label) * 7.4, len(note) * 5.9, 30) + 24, 38 if note else 24)
        for key, (label, note) in texts.items()
    }
    layout = lay_out(dict(sizes.items()), [link for link in among if link in drawn])
    nodes = []
    for key, (label, note) in texts.items():
        (x, y), (width, height) = layout.centres[key], sizes[key]
        declared: Any = edges[key[1]] if key[0] == "transition" else states[key[1]]
        flags = {
            "taken": key in trail.visits,
            "untaken": run and key not in trail.visits,
            "unreachable": not declared.reachable,
            "here": run and key == focus,
            "end": getattr(declared, "end", False),
            "failure": getattr(declared, "failure", False),
        }
        styles = " ".join([key[0], trail.marks.get(key, ""), *(name for name, applies in flags.items() if applies)])
        box = (round(each, 1) for each in (x - width / 2, y - height / 2, width, height))
        nodes.append(Node(key, label, note, styles, trail.steps.get(key), trail.visits[key], *box))
    arrows = [Arrow(_curve(layout.routes[link]), links[link], link in trail.links) for link in reversed(drawn)]
    return Diagram(layout.width, layout.height, nodes, arrows, near is not known or len(drawn) < len(links))


def _links(workflow: type[Workflow[Any]], edges: dict[str, Edge]) -> Iterator[tuple[Link, str]]:
    """Each link, with the option that names it unless the states already show it."""
    first_from = workflow._meta.first_from
    named = [(option, name) for edge in edges.values() for option, names in edge.names.items() for name in names]
    only_detours = {name for option, name in named if option in DETOURS}
    only_detours -= {name for option, name in named if option not in DETOURS}
    for edge in edges.values():
        here, target = ("transition", edge.name), ("state", edge.target)
        for source in edge.sources:
            if first_from[source] == edge.name or edge.name not in only_detours:
                yield (("state", source), here), ""
        yield (here, target), ""
        for option, names in edge.names.items():
            for name in names:
                if option in DETOURS and name != edge.name:
                    yield (here, ("transition", name)), option
                elif option not in DETOURS and edge.target not in edges[name].sources:
                    yield (target, ("transition", name)), ""


def _trail(workflow: type[Workflow[Any]], edges: dict[str, Edge], links: dict[Link, str], run: Run) -> Trail:
    trail = Trail()
    at: Key = ("state", workflow.initial)
    trail.visits[at] = 1

    def go(to: Key, instead_from: Key | None = None) -> None:
        nonlocal at
        trail.links[(at if instead_from is None or (at, to) in links else instead_from, to)] = None
        trail.visits[to] += 1
        at = to

    def state(name: str) -> Key:
        return "state", current_name(workflow.renamed_states, name)

    def enter(name: str, source: str, number: int) -> Edge | None:
        name = current_name(workflow.renamed_transitions, name)
        go(("transition", name), state(source))
        trail.steps[at] = number
        trail.marks.pop(at, None)
        return edges.get(name)

    steps = run.steps.annotate(failed=Q(error_data__isnull=False))
    for number, name, source, target, failed in steps.values_list("number", "transition", "source", "target", "failed"):
        edge = enter(name, source, number)
        if failed:
            trail.marks[at] = "failed"
            if edge and target != source:  # a handler that only moves takes no step of its own
                for handler in edge.names.get("on_failure", ()):
                    go(("transition", handler))
                    go(state(target))
        elif edge and state(target)[1] == edge.target:
            go(state(target))
    if run.status not in (Run.Status.SUCCEEDED, Run.Status.FAILED):
        enter(run.next_transition, run.state, run.step + 1)
    trail.marks[at], trail.end = run.status, at
    return trail


def _nearest(focus: Key, links: dict[Link, str]) -> set[Key]:
    neighbours = defaultdict(list)
    for (tail, head), option in links.items():
        neighbours[tail].append(head)
        if not option:  # or a handler that all share would bring in the far end of the graph
            neighbours[head].append(tail)
    found, queue = {focus: None}, [focus]
    for key in islice(queue, MAX_NODES):
        queue += (each for each in neighbours[key] if each not in found)
        found |= dict.fromkeys(neighbours[key])
    return set(islice(found, MAX_NODES))


def _texts(name: str, edge: Edge | None) -> tuple[str, str]:
    called = [each.rpartition(".")[2] for each in (*edge.agents, *edge.workflows)] if edge else []
    note = " · ".join(filter(None, [edge.kind, ", ".join(called)])) if edge else ""
    return Truncator(name).chars(MAX_LETTERS), Truncator(note).chars(MAX_LETTERS)


def _curve(points: list[Point]) -> str:
    path = "M{:.1f} {:.1f}".format(*points[0])
    for (x1, y1), (x2, y2) in pairwise(points):
        path += f"C{x1:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {y2:.1f}"
    return path
