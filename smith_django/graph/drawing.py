"""A report as text, and a graph as a Mermaid flowchart."""

import re

from smith_django import values
from smith_django.graph.report import Report
from smith_django.graph.shape import Edge, Graph


def as_text(report: Report) -> str:
    graph, metrics = report.graph, report.graph.metrics
    ends = ", ".join(state.name + (" (a failure)" if state.failure else "") for state in graph.states if state.end)
    lines = [
        f"{graph.workflow.name}: {report.readiness}",
        f"Starts in {graph.workflow.initial}; ends in {ends or 'no state'}.",
        f"States: {metrics.states:,}; transitions: {metrics.transitions:,}; agents: {metrics.agents:,}; "
        f"fewest steps: {metrics.fewest_steps or 'none'}; loops: {'yes' if metrics.has_loops else 'no'}.",
        "",
    ]
    for edge in graph.edges:
        lines.append(f"{edge.name}: {', '.join(edge.sources) or '(any)'} -> {edge.target} [{_body(edge)}]")
        lines += (f"    {option}: {', '.join(names)}" for option, names in edge.names.items())
    for each in report.diagnostics:
        where = ".".join(filter(None, [each.workflow, each.transition]))
        lines += ["", f"{each.severity} {each.check_id}, {where}: {each.message}", f"    {each.suggestion}"]
    if omissions := report.omissions:
        lines += ["", *omissions]
    return "\n".join(map(values.one_line, lines))


def as_mermaid(graph: Graph) -> str:
    """States are round and transitions square. A dotted arrow leads to a transition that another names."""
    states = {state.name: f"s{index}" for index, state in enumerate(graph.states)}
    edges = {edge.name: f"t{index}" for index, edge in enumerate(graph.edges)}
    lines = [f"start(( )) --> {states[graph.workflow.initial]}"]
    for state in graph.states:
        style = ":::unreachable" if not state.reachable else ":::failure" if state.failure else ""
        lines.append(f'{states[state.name]}(["{_escape(state.name)}"]){style}')
    for edge in graph.edges:
        node, style = edges[edge.name], "" if edge.reachable else ":::unreachable"
        lines.append(f'{node}["{_escape(edge.name)}<br>{_escape(_body(edge))}"]{style}')
        lines += (f"{states[source]} --> {node}" for source in edge.sources)
        lines.append(f"{node} --> {states[edge.target]}")
        lines += (f"{node} -. {option} .-> {edges[name]}" for option, names in edge.names.items() for name in names)
    lines += ["classDef failure stroke:#c00", "classDef unreachable stroke-dasharray:4,opacity:0.5"]
    return "\n    ".join(["flowchart TD", *lines])


def _body(edge: Edge) -> str:
    called = [*edge.agents, *edge.workflows]
    if len(called) > 6:
        called[5:] = [f"{len(called) - 5:,} more"]
    return f"{edge.kind} {', '.join(called)}".strip()


def _escape(text: str) -> str:
    """Write as an entity whatever Mermaid could read as syntax, Markdown or HTML."""
    return re.sub(r"[^\w .,]|\b_|_\b", lambda match: f"#{ord(match[0])};", values.one_line(text))
