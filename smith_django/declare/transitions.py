"""What every transition has, and the kinds that call no agent.

A kind is a frozen dataclass here, with the function that performs it in `engine.kinds`.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from string.templatelib import Template
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict, Unpack

from smith_django.declare import annotations
from smith_django.declare.agent import Agent, check_agent
from smith_django.declare.policies import Retry
from smith_django.errors import DeclarationError, suggest
from smith_django.values import Json

if TYPE_CHECKING:
    from smith_django.declare.context import ContextType
    from smith_django.declare.workflow import Workflow

#: The name of a context field, or a function of the context.
type Input = str | Callable[[Any], Any]
#: What an agent is sent: an `Input`, or a template string that is the same for every run.
type AgentInput = Input | Template
type Body = Callable[[Any, Any], Any]


class _Ends(TypedDict):
    source: str | Sequence[str] | None
    target: str


class Edges(_Ends, total=False):
    """The options that every kind of transition takes."""

    on_success: str | None
    on_failure: str | None


class Options(Edges, total=False):
    """`Edges`, for the kinds that can be started over."""

    retry: Retry | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Transition:
    """An edge of the state machine. With `source=None` it runs only when another transition names it."""

    kind: ClassVar[str]
    #: Whether the body runs inside the checkpoint's transaction.
    transactional: ClassVar[bool] = False

    name: str = ""
    source: str | Sequence[str] | None
    target: str
    on_success: str | None = None
    on_failure: str | None = None
    retry: Retry | None = None

    @property
    def sources(self) -> Sequence[str]:
        return [self.source] if isinstance(self.source, str) else self.source or ()

    def starts_from(self, state: str) -> bool:
        return self.source is None or state in self.sources

    def expand(self) -> Sequence[Transition]:
        """The transitions that this declaration stands for, once it has its name."""
        return [self]

    def successors(self) -> dict[str, Sequence[str]]:
        """By option, the transitions that it can choose after it reaches `target`."""
        return {"on_success": [self.on_success] if self.on_success is not None else []}

    def alternatives(self) -> dict[str, Sequence[str]]:
        """By option, the transitions that can run in its place, from its own source."""
        return {"on_failure": [self.on_failure] if self.on_failure is not None else []}

    def falls_through(self) -> bool:
        """Whether the first transition declared from `target` can follow it."""
        return self.on_success is None

    def routes_freely(self) -> bool:
        """Whether it can also choose any transition that starts from `target`, without declaring which."""
        return False

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return ()

    def workflows(self) -> Sequence[type[Workflow[Any]]]:
        """The workflows that it starts as child runs."""
        return ()

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        """What is wrong with the declaration, each with its fix."""
        ends = [self.target, *self.sources] if isinstance(self.source, Sequence | None) else [self.source]
        if not all(isinstance(state, str) and state.strip() and len(state) <= MAX_NAME for state in ends):
            yield f"source and target must be names of states, of 1 to {MAX_NAME} characters."
        if not isinstance(self.retry, Retry | None):
            yield "retry must be a smith.Retry, such as smith.Retry(attempts=3)."
        for agent in self.agents():
            yield from check_agent(agent)

    def revive(self, output: Json) -> Any:
        """Turn this transition's stored output back into its Python type."""
        return output


MAX_NAME = 200


def check_field(context: ContextType[Any], option: str, name: object) -> Iterator[str]:
    if name is not None and (not isinstance(name, str) or name not in context.fields):
        yield f"{option}={name!r} is not a field of {context.model.__name__}. {suggest(name, context.fields)}"


def check_input(context: ContextType[Any], option: str, given: Input | None) -> Iterator[str]:
    if not callable(given):
        yield from check_field(context, option, given)


def check_agent_input(context: ContextType[Any], option: str, given: AgentInput | None) -> Iterator[str]:
    if not isinstance(given, Template):
        yield from check_input(context, option, given)


def read_input(given: AgentInput, context: Any) -> Any:
    if isinstance(given, Template):
        return given
    return getattr(context, given) if isinstance(given, str) else given(context)


@dataclass(frozen=True, kw_only=True, eq=False)
class Move(Transition):
    kind = "move"


def move(**options: Unpack[Edges]) -> Move:
    """Change state, and do nothing else."""
    return Move(**options)


@dataclass(frozen=True, kw_only=True, eq=False)
class Method(Transition):
    """A transition whose body is a method of the workflow."""

    body: Body = field(repr=False)
    routes: Sequence[str] | None = None
    fallthrough: bool = False

    def successors(self) -> dict[str, Sequence[str]]:
        return super().successors() | {"routes": self.routes or ()}

    def falls_through(self) -> bool:
        return super().falls_through() and (not self.routes or self.fallthrough)

    def routes_freely(self) -> bool:
        return not self.routes

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        if isinstance(self.routes, str) or (self.routes is not None and not self.routes):
            yield 'routes must list at least one transition, such as routes=["escalate"].'
        if self.fallthrough and not self.routes:
            yield "fallthrough=True means something only with routes. Remove it, or declare routes."
        if isinstance(self.body, Transition):
            yield "it has two bodies. Give each method one decorator."
        elif inspect.isgeneratorfunction(self.body) or inspect.isasyncgenfunction(self.body):
            yield "its body is a generator, which would never run. Remove the yield."
        elif not annotations.accepts(self.body, ["self", "step"]):
            yield "its body must be a method that takes (self, step)."


@dataclass(frozen=True, kw_only=True, eq=False)
class Compute(Method):
    kind = "compute"
    transactional = True

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        if inspect.iscoroutinefunction(self.body):
            yield "a compute runs in a transaction, so it cannot be async. Use def, or @smith.effect."


@dataclass(frozen=True, kw_only=True, eq=False)
class Effect(Method):
    kind = "effect"

    replay_safe: bool = False


@dataclass(frozen=True)
class Decorator[M: "Method"]:
    """A `compute` or an `effect` that has yet to be given its body."""

    kind: Callable[..., M]
    options: dict[str, Any]

    def __call__(self, body: Body) -> M:
        return self.kind(body=body, **self.options)


def compute(
    *, routes: Sequence[str] | None = None, fallthrough: bool = False, **options: Unpack[Options]
) -> Decorator[Compute]:
    """Run logic and ORM writes in the checkpoint's transaction, so that they commit exactly once."""
    return Decorator(Compute, dict(routes=routes, fallthrough=fallthrough, **options))


def effect(
    *,
    replay_safe: bool = False,
    routes: Sequence[str] | None = None,
    fallthrough: bool = False,
    **options: Unpack[Options],
) -> Decorator[Effect]:
    """Touch the outside world, in no transaction. After a crash it runs again only if it is `replay_safe`."""
    if not isinstance(replay_safe, bool):
        raise DeclarationError(f"replay_safe must be True or False; got {replay_safe!r}.")
    return Decorator(Effect, dict(replay_safe=replay_safe, routes=routes, fallthrough=fallthrough, **options))
