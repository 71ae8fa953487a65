"""`route`: a transition that lets an agent choose the next one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from pydantic import BaseModel, ConfigDict, Field

from smith_django.declare import annotations
from smith_django.declare.agent import Agent
from smith_django.declare.context import ContextType
from smith_django.declare.pattern import Pattern, PatternOptions, output_type


class Classification[Label: str](BaseModel):
    """The route that fits best, and how sure that is."""

    model_config = ConfigDict(defer_build=True)

    route: Label
    confidence: float = Field(ge=0, le=1, description="From 0, a guess, to 1, certain.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Route(Pattern):
    kind = "route"

    classifier: type[Agent[Any]]
    #: By the classifier's label, the transition that it stands for.
    routes: Mapping[str, str]
    fallback: str
    confidence_threshold: float

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return [self.classifier]

    def successors(self) -> dict[str, Sequence[str]]:
        return {"routes": list(self.routes.values()), "fallback": [self.fallback]}

    def falls_through(self) -> bool:
        return False

    def labels(self) -> Sequence[str]:
        """What the classifier's schema lets it answer; nothing, if that is any string."""
        if (model := output_type(self.classifier, Classification)) is None:
            return ()
        label = annotations.fields_of(model)["route"]
        return annotations.choices(label.type)

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        if not output_type(self.classifier, Classification):
            yield "the classifier must be a smith.Agent[smith.Classification[str]], or answer with a subclass of that."
        if self.on_success is not None:
            yield "a route chooses what runs next, so it takes no on_success. Use routes and fallback."
        if not isinstance(self.confidence_threshold, int | float) or not 0 <= self.confidence_threshold <= 1:
            yield f"confidence_threshold must be a number from 0 to 1; got {self.confidence_threshold!r}."
        if not isinstance(self.routes, Mapping) or not self.routes or not all(isinstance(k, str) for k in self.routes):
            yield 'routes must list transitions, or map labels to them, such as {"billing": "refund"}.'
        elif (labels := self.labels()) and (odd := sorted(set(labels) ^ set(self.routes), key=str)):
            yield f"routes and the classifier's labels differ in {odd}. They must be the same."


def route(
    classifier: type[Agent[Any]],
    *,
    routes: Mapping[str, str] | Sequence[str],
    fallback: str,
    confidence_threshold: float = 0.7,
    **options: Unpack[PatternOptions],
) -> Route:
    """Run next the transition that the classifier names, or `fallback` if its confidence is below the threshold.

    `routes` lists transitions, or maps the classifier's labels to them. The step has no output and adds
    nothing to the history; `into` names a context field for the classification.
    """
    table: Any = {str(name): name for name in routes} if isinstance(routes, list | tuple) else routes
    return Route(
        classifier=classifier, routes=table, fallback=fallback, confidence_threshold=confidence_threshold, **options
    )
