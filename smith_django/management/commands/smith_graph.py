import json
from collections.abc import Callable
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from smith_django import graph, values
from smith_django.declare import asking
from smith_django.errors import ConfigurationError
from smith_django.management.arguments import workflow_named

FORMATS: dict[str, Callable[[graph.Report], str]] = {
    "text": graph.as_text,
    "mermaid": lambda report: graph.as_mermaid(report.graph),
    "json": lambda report: json.dumps(report.as_data(), indent=2),
}


class Command(BaseCommand):
    help = "Print a workflow's graph and whether it is ready, or list every workflow. Nothing is run."
    # A failing check would hide the report that explains it.
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("workflow", nargs="?", help="Its stored name, such as support.Support.")
        parser.add_argument("--format", choices=list(FORMATS), default="text")

    def handle(self, *args: Any, **options: Any) -> None:
        name, format = options["workflow"], options["format"]
        try:
            self.stdout.write(FORMATS[format](graph.inspect(workflow_named(name))) if name else listing(format))
        except ConfigurationError as error:
            raise CommandError(values.printable(error)) from error


def listing(format: str) -> str:
    if format == "mermaid":
        raise CommandError("A Mermaid chart shows one workflow. Name it; with no arguments, smith_graph lists them.")
    reports = [graph.inspect(workflow) for workflow in asking.declared_workflows()]
    if format == "json":
        return json.dumps([report.as_data() for report in reports], indent=2)
    lines = [f"{report.graph.workflow.name}: {report.readiness}" for report in reports]
    return "\n".join(lines) or "No installed app declares a workflow in its workflows.py."
