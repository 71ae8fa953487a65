"""`pipeline`: agents in a row, each of them a step of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from smith_django.declare.agent import Agent
from smith_django.declare.context import ContextType
from smith_django.declare.execute import Execute
from smith_django.declare.pattern import Pattern, PatternOptions, check_named_agents
from smith_django.declare.transitions import MAX_NAME, Transition


@dataclass(frozen=True, kw_only=True, eq=False)
class Handover(Execute):
    """A later stage of an isolated pipeline, whose input is the output of the stage before."""

    previous: type[Agent[Any]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Pipeline(Pattern):
    kind = "pipeline"

    stages: Mapping[str, type[Agent[Any]]]

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return list(self.stages.values()) if isinstance(self.stages, Mapping) else ()

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_named_agents("stages", self.stages)
        if self.agents() and any(len(self._state_after(stage)) > MAX_NAME for stage in self.stages):
            yield f"with the names of its stages, its name is longer than {MAX_NAME} characters. Shorten it."

    def expand(self) -> Sequence[Transition]:
        stages, steps = list(self.stages), list[Transition]()
        for index, stage in enumerate(stages):
            first, last = index == 0, index == len(stages) - 1
            kind: Callable[..., Execute] = Execute
            if self.isolated and not first:
                kind = partial(Handover, previous=self.stages[stages[index - 1]])
            steps.append(
                kind(
                    name=f"{self.name}__{stage}",
                    agent=self.stages[stage],
                    source=self.source if first else steps[-1].target,
                    target=self.target if last else self._state_after(stage),
                    input=self.input if first else None,
                    into=self.into if last else None,
                    isolated=self.isolated,
                    on_success=self.on_success if last else f"{self.name}__{stages[index + 1]}",
                    on_failure=self.on_failure,
                    retry=self.retry,
                )
            )
        return steps

    def _state_after(self, stage: str) -> str:
        return f"{self.name}__after_{stage}"


def pipeline(stages: Mapping[str, type[Agent[Any]]], **options: Unpack[PatternOptions]) -> Pipeline:
    """Call agents in turn, as steps named `<pipeline>__<stage>`. `input` goes to the first and `into` takes the last.

    The stages share the run's history; if the pipeline is `isolated`, each sees only the output of the one before.
    """
    return Pipeline(stages=stages, **options)
