"""Counts the tool calls of one call of an agent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from smith_django import conf, values
from smith_django.declare.agent import Agent
from smith_django.declare.step import canonical_scope
from smith_django.errors import AgentError, BudgetExceeded
from smith_django.providers import ToolRequest

MAX_CALLS_IN_REPLY = 100
MAX_ARGUMENT_BYTES = conf.MIB


@dataclass(eq=False)
class Allowance:
    """Every request counts, even one for a tool that does not exist."""

    agent: type[Agent[Any]]
    total: int = 0
    by_name: Counter[str] = field(default_factory=Counter)
    identical: Counter[str] = field(default_factory=Counter)

    def check(self, requests: Sequence[ToolRequest]) -> None:
        """Raise unless all of one reply's requests fit."""
        agent = self.agent
        if len(requests) > MAX_CALLS_IN_REPLY:
            raise AgentError(f"{agent.name} asked for {len(requests)} tool calls at once, over {MAX_CALLS_IN_REPLY}.")
        values.to_json([each.arguments for each in requests], "The arguments of the tool calls", MAX_ARGUMENT_BYTES)
        for option, limit in (("max_tool_calls", agent.max_tool_calls), ("budget.tool_calls", agent.budget.tool_calls)):
            if limit is not None and self.total + len(requests) > limit:
                raise BudgetExceeded(f"{agent.name} asked for more than its {option} of {limit}.")
        for name, asked in Counter(request.name for request in requests).items():
            tool = agent._meta.tools.get(name)
            if tool and tool.max_calls is not None and self.by_name[name] + asked > tool.max_calls:
                raise BudgetExceeded(f"{agent.name} asked for {name!r} more than its max_calls of {tool.max_calls}.")

    def count(self, request: ToolRequest) -> int:
        """Count a request, and return how many identical ones came before it."""
        same = values.digest([request.name, canonical_scope(request.arguments)])
        self.total += 1
        self.by_name[request.name] += 1
        self.identical[same] += 1
        return self.identical[same] - 1
