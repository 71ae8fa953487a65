"""`orchestrate`: a transition in which one agent hands tasks to another until it can answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, Unpack

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from smith_django import values
from smith_django.declare.agent import Agent
from smith_django.declare.context import ContextType
from smith_django.declare.parallel import Branching
from smith_django.declare.pattern import (
    CONCURRENCY,
    MAX_BRANCHES,
    MAX_ROUNDS,
    PatternOptions,
    check_limit,
    output_type,
)


class Decision[Task, Final](BaseModel):
    """What happens next. Give exactly one of tasks, final and stop, and leave the others null."""

    model_config = ConfigDict(defer_build=True)

    tasks: list[Task] | None = Field(default=None, description="Work to delegate. A worker sees only its own task.")
    final: Final | None = Field(default=None, description="The finished answer.")
    stop: str | None = Field(default=None, description="Why the job cannot be done.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        # A model that must send every key often leaves the unused ones empty rather than null.
        for name in ("tasks", "final", "stop"):
            value = getattr(self, name)
            if (isinstance(value, str) and not value.strip()) or (name == "tasks" and not value):
                vars(self)[name] = None
        if [self.tasks, self.final, self.stop].count(None) != 2:
            raise ValueError("give exactly one of tasks, final and stop")
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class Orchestrate(Branching):
    kind = "orchestrate"

    orchestrator: type[Agent[Any]]
    worker: type[Agent[Any]]
    max_rounds: int
    max_tasks: int

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return [self.orchestrator, self.worker]

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_limit("max_rounds", self.max_rounds, MAX_ROUNDS)
        yield from check_limit("max_tasks", self.max_tasks, MAX_BRANCHES)
        decision = output_type(self.orchestrator, Decision)
        if not decision or decision.__pydantic_generic_metadata__["parameters"]:
            yield "the orchestrator must be a smith.Agent[smith.Decision[Task, Final]], with your own types for both."

    def revive(self, output: values.Json) -> Any:
        return self._final.validate_json(values.dumps(output), by_name=True)

    @cached_property
    def _final(self) -> TypeAdapter[Any]:
        decision: Any = self.orchestrator._meta.output_type
        annotation = decision.model_fields["final"].annotation
        return TypeAdapter(annotation)


def orchestrate(
    orchestrator: type[Agent[Any]],
    worker: type[Agent[Any]],
    *,
    max_rounds: int = 3,
    max_tasks: int = 8,
    concurrency: int = CONCURRENCY,
    **options: Unpack[PatternOptions],
) -> Orchestrate:
    """Let the orchestrator delegate up to `max_tasks` tasks, `max_rounds` times. The output is its `final`."""
    return Orchestrate(
        orchestrator=orchestrator,
        worker=worker,
        max_rounds=max_rounds,
        max_tasks=max_tasks,
        concurrency=concurrency,
        **options,
    )
