"""`optimize`: a transition in which one agent revises its work until another accepts it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, Unpack

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from smith_django.declare import templates
from smith_django.declare.agent import Agent
from smith_django.declare.context import ContextType
from smith_django.declare.pattern import MAX_ROUNDS, Pattern, PatternOptions, check_limit, output_type
from smith_django.declare.step import InRun
from smith_django.declare.transitions import AgentInput, check_agent_input
from smith_django.values import Json


class Verdict(BaseModel):
    """A judgement of one candidate."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    accept: bool = Field(strict=True)
    feedback: str = Field(default="", description="What must change. Required unless it is accepted.")
    score: float | None = None
    converged: bool = Field(default=False, description="True if another revision would not make it better.")

    @field_validator("feedback", mode="before")
    @classmethod
    def _render(cls, feedback: Any) -> Any:
        return templates.render(feedback)

    @model_validator(mode="after")
    def _rejections_say_why(self) -> Self:
        if not self.accept and not self.feedback.strip():
            raise ValueError("a rejection needs feedback")
        return self


@dataclass(eq=False)
class Round[C: BaseModel](InRun[C]):
    """What `before_eval` and the exit callbacks are handed. Changes to `context` are kept if the step succeeds."""

    #: From 0.
    number: int
    #: The generator's latest output.
    candidate: Any
    #: Copies of this attempt's verdicts so far.
    verdicts: Sequence[Verdict]


type Hook = Callable[[Round[Any]], Any]
type Exit = Literal["raise", "return_last"] | Hook


@dataclass(frozen=True, kw_only=True, eq=False)
class Optimize(Pattern):
    kind = "optimize"

    generator: type[Agent[Any]]
    evaluator: type[Agent[Any]]
    max_rounds: int
    evaluator_context: AgentInput | None
    before_eval: Hook | None
    improvement_threshold: float | None
    on_exhaustion: Exit
    on_converged: Exit
    on_threshold: Exit

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return [self.generator, self.evaluator]

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_limit("max_rounds", self.max_rounds, MAX_ROUNDS)
        yield from check_agent_input(context, "evaluator_context", self.evaluator_context)
        if not (verdict := output_type(self.evaluator, Verdict)):
            yield "the evaluator must be a smith.Agent[smith.Verdict], or answer with a subclass of that."
        if self.before_eval is not None and not callable(self.before_eval):
            yield "before_eval must be a function that takes a smith.Round."
        for option in ("on_exhaustion", "on_converged", "on_threshold"):
            if not callable(mode := getattr(self, option)) and mode not in ("raise", "return_last"):
                yield f'{option} must be "raise", "return_last" or a function that takes a smith.Round; got {mode!r}.'
        if (threshold := self.improvement_threshold) is None:
            if self.on_threshold != "raise":
                yield "on_threshold means something only with improvement_threshold. Set that, or remove it."
        elif not isinstance(threshold, int | float) or not 0 < threshold < math.inf:
            yield f"improvement_threshold must be a number above zero; got {threshold!r}."
        elif verdict and not verdict.model_fields["score"].is_required():
            yield "improvement_threshold needs scores. Give the evaluator a subclass of Verdict with `score: float`."

    def revive(self, output: Json) -> Any:
        return self.generator._meta.revive(output)


def optimize(
    generator: type[Agent[Any]],
    evaluator: type[Agent[Any]],
    *,
    max_rounds: int = 3,
    evaluator_context: AgentInput | None = None,
    before_eval: Hook | None = None,
    improvement_threshold: float | None = None,
    on_exhaustion: Exit = "raise",
    on_converged: Exit = "raise",
    on_threshold: Exit = "raise",
    **options: Unpack[PatternOptions],
) -> Optimize:
    """Generate and evaluate in turn. The output is the candidate that the evaluator accepts.

    The evaluator sees `evaluator_context` and the candidate, and nothing else. `before_eval` may return a
    rejection in its place. The loop also ends when it runs out of rounds, when a verdict says `converged`,
    or when the score moves by less than `improvement_threshold`; each of those fails the step, gives the
    last candidate, or calls a function for the output.
    """
    return Optimize(
        generator=generator,
        evaluator=evaluator,
        max_rounds=max_rounds,
        evaluator_context=evaluator_context,
        before_eval=before_eval,
        improvement_threshold=improvement_threshold,
        on_exhaustion=on_exhaustion,
        on_converged=on_converged,
        on_threshold=on_threshold,
        **options,
    )
