"""The guardrails of a workflow or an agent. A class's own add to those of its bases, and never replace them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from smith_django.declare import annotations
from smith_django.declare.tools import Tool
from smith_django.errors import DeclarationError

type Check = Callable[..., Any]
#: Checks for every tool, or for particular ones.
type ToolChecks = Sequence[Check] | Mapping[Tool, Sequence[Check]]


@dataclass(frozen=True)
class Guardrails:
    input: Sequence[Check]
    output: Sequence[Check]
    #: Each with the name of its tool, or None for every tool.
    tools: Sequence[tuple[str | None, Check]]

    @classmethod
    def of(cls, owner: type) -> Guardrails:
        def declared(name: str, *parameters: str) -> list[Check]:
            found = (check for where, given in _declared(owner, name) for check in _checked(where, given, parameters))
            return list(dict.fromkeys(found))

        tools = dict.fromkeys(pair for each in _declared(owner, "tool_guardrails") for pair in _by_tool(*each))
        return cls(
            declared("input_guardrails", "context"), declared("output_guardrails", "output", "context"), list(tools)
        )

    def for_tool(self, name: str) -> list[Check]:
        return [check for tool, check in self.tools if tool in (None, name)]


def inherited(owner: type, name: str) -> list[Any]:
    """Every value that a class or one of its bases gives to an attribute, bases first."""
    return [vars(cls)[name] for cls in reversed(owner.__mro__) if name in vars(cls)]


def _declared(owner: type, name: str) -> Iterator[tuple[str, Any]]:
    return ((f"{owner.__name__}.{name}", given) for given in inherited(owner, name))


def _by_tool(where: str, given: Any) -> Iterator[tuple[str | None, Check]]:
    for tool, checks in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if isinstance(given, Mapping) and not isinstance(tool, Tool):
            raise DeclarationError(f"{where} has the key {tool!r}. Use the tool itself: {{refund: [check]}}.")
        yield from ((tool and tool.name, check) for check in _checked(where, checks, ["call"]))


def _checked(where: str, checks: Any, parameters: Sequence[str]) -> Sequence[Check]:
    if not isinstance(checks, list | tuple):
        raise DeclarationError(f"{where} must be a list of functions of ({', '.join(parameters)}).")
    for check in checks:
        if not annotations.accepts(check, parameters):
            raise DeclarationError(f"{where}: {check!r} must be a function of ({', '.join(parameters)}).")
    return checks
