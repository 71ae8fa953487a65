"""What the transitions that call several agents have in common."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from smith_django.declare.agent import Agent
from smith_django.declare.context import ContextType
from smith_django.declare.policies import check_count
from smith_django.declare.transitions import AgentInput, Options, Transition, check_agent_input, check_field
from smith_django.errors import DeclarationError

CONCURRENCY = 8
MAX_CONCURRENCY = 1000
MAX_BRANCHES = 10_000
MAX_ROUNDS = 100


class PatternOptions(Options, total=False):
    """`Options`, and those that mean what they do for `execute`."""

    input: AgentInput | None
    into: str | None
    isolated: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Pattern(Transition):
    input: AgentInput | None = None
    into: str | None = None
    isolated: bool = False

    def has_input(self) -> bool:
        return self.input is not None

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_agent_input(context, "input", self.input)
        yield from check_field(context, "into", self.into)
        if self.isolated and not self.has_input():
            yield "an isolated step sees no history, so it needs an input."


def check_limit(option: str, value: object, most: int, least: int = 1) -> Iterator[str]:
    try:
        check_count(value, option, least, most)
    except DeclarationError as error:
        yield str(error)


def check_named_agents(option: str, given: object) -> Iterator[str]:
    """The names become parts of transition names and journal positions."""
    if not isinstance(given, Mapping) or not given:
        yield f'{option} must map at least one name to an agent, such as {{"draft": Writer}}.'
        return
    for name in given:
        if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,64}", name):
            yield f"{option} has the name {name!r}. Use 1 to 64 letters, digits, _ or -."


def output_type(agent: Any, base: type[BaseModel]) -> type[BaseModel] | None:
    """The agent's output model, if it is an agent and that model is a `base`."""
    is_agent = isinstance(agent, type) and issubclass(agent, Agent) and agent is not Agent
    output: type[BaseModel] | None = agent._meta.output_type if is_agent else None
    return output if output and issubclass(output, base) else None
