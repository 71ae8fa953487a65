"""`parallel` and `fan_out`: transitions that call agents side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from smith_django.declare.agent import Agent
from smith_django.declare.context import ContextType
from smith_django.declare.pattern import (
    CONCURRENCY,
    MAX_BRANCHES,
    MAX_CONCURRENCY,
    Pattern,
    PatternOptions,
    check_limit,
    check_named_agents,
)
from smith_django.declare.transitions import Input, check_input
from smith_django.values import Json


@dataclass(frozen=True, kw_only=True, eq=False)
class Branching(Pattern):
    concurrency: int
    distributed: bool = False

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_limit("concurrency", self.concurrency, MAX_CONCURRENCY)
        if not isinstance(self.distributed, bool):
            yield f"distributed must be True or False; got {self.distributed!r}."
        elif self.distributed and self.retry:
            yield "a distributed step is never started over. Remove retry: its agents retry their own requests."


@dataclass(frozen=True, kw_only=True, eq=False)
class Parallel(Branching):
    kind = "parallel"

    agent: type[Agent[Any]]
    count: int | Input | None
    inputs: Input | None
    max_branches: int

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return [self.agent]

    def has_input(self) -> bool:
        return super().has_input() or self.inputs is not None

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        if (self.count is None) == (self.inputs is None):
            yield "give it either count, to repeat one input, or inputs, for a branch an item."
        yield from check_input(context, "inputs", self.inputs)
        if wrong := list(check_limit("max_branches", self.max_branches, MAX_BRANCHES)):
            yield from wrong
        elif isinstance(self.count, str | None) or callable(self.count):
            yield from check_input(context, "count", self.count)
        else:
            yield from check_limit("count, which max_branches limits,", self.count, self.max_branches)

    def revive(self, output: Json) -> Any:
        return [self.agent._meta.revive(each) for each in output] if isinstance(output, list) else output


@dataclass(frozen=True, kw_only=True, eq=False)
class FanOut(Branching):
    kind = "fan_out"

    branches: Mapping[str, type[Agent[Any]]]

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return list(self.branches.values()) if isinstance(self.branches, Mapping) else ()

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_named_agents("branches", self.branches)
        if len(agents := self.agents()) > MAX_BRANCHES:
            yield f"it has more than {MAX_BRANCHES:,} branches. Split it."
        if len(set(map(id, agents))) < len(agents):
            yield "two branches have one agent, and so one request. Use smith.parallel to repeat an agent."

    def revive(self, output: Json) -> Any:
        if not isinstance(output, dict) or output.keys() != self.branches.keys():
            return output
        return {name: self.branches[name]._meta.revive(each) for name, each in output.items()}


def parallel(
    agent: type[Agent[Any]],
    *,
    count: int | Input | None = None,
    inputs: Input | None = None,
    concurrency: int = CONCURRENCY,
    max_branches: int = 1000,
    distributed: bool = False,
    **options: Unpack[PatternOptions],
) -> Parallel:
    """Call one agent `count` times, or once for each of `inputs`. The output lists their outputs in that order.

    Every branch is sent `input`, and then its own item of `inputs`. A `distributed` branch runs on any worker.
    """
    return Parallel(
        agent=agent,
        count=count,
        inputs=inputs,
        concurrency=concurrency,
        max_branches=max_branches,
        distributed=distributed,
        **options,
    )


def fan_out(
    branches: Mapping[str, type[Agent[Any]]],
    *,
    concurrency: int = CONCURRENCY,
    distributed: bool = False,
    **options: Unpack[PatternOptions],
) -> FanOut:
    """Send one input to several agents. The output is a dict of their outputs, in the order of `branches`."""
    return FanOut(branches=branches, concurrency=concurrency, distributed=distributed, **options)
