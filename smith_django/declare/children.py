"""`nested`, `child`, `map` and `spawn`: transitions that start other workflows as child runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from smith_django.declare import annotations, registry, untrusted
from smith_django.declare.context import ContextType
from smith_django.declare.transitions import Edges, Input, Options, Transition, check_field, check_input
from smith_django.declare.waits import Period, Timed
from smith_django.declare.workflow import Workflow

#: A workflow, or the stored name of one that is declared later.
type Target = type[Workflow[Any]] | str
type Result = Literal["output", "context", "state"]
type Results = Literal["outputs", "contexts", "states", "counts"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Parent(Transition):
    """What the four kinds share."""

    workflow: Target
    input: Input | None = None
    into: str | None = None

    def workflows(self) -> Sequence[type[Workflow[Any]]]:
        found = registry.workflows.get(self.workflow) if isinstance(self.workflow, str) else self.workflow
        return [found] if found else []

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_input(context, "input", self.input)
        yield from check_field(context, "into", self.into)
        target: Any = self.workflow
        if isinstance(target, str):
            return
        if not (isinstance(target, type) and issubclass(target, Workflow)) or target is Workflow or target.abstract:
            yield f"{target!r} is not a workflow that can run. Pass a subclass of smith.Workflow, or its name."
            return
        if self.given is None:
            needed = [name for name, field in target._meta.context.fields.items() if field.is_required()]
            if missing := [name for name in needed if name not in context.fields]:
                yield f"{target.__name__} needs {missing[0]!r}, which {context.model.__name__} lacks. Give it an input."
        with suppress(annotations.UndefinedName):  # it is checked again by the system checks, and by the step
            yield from self.lost_marks(context)

    @property
    def given(self) -> Input | None:
        """Where a child's input comes from."""
        return self.input

    def lost_marks(self, context: ContextType[Any]) -> Iterator[str]:
        """The untrusted fields that the child run would take, and then trust. A function's result cannot be known."""
        for child in self.workflows():
            models: list[Any] = [context.model, child._meta.context.model]
            if self.given is None:
                yield from untrusted.lost_marks(*models)
            elif isinstance(self.given, str) and self.given in context.fields:
                yield from untrusted.lost_marks_of(models[0], self.given, models[1])


def _check_choice(option: str, given: object, choices: Sequence[str]) -> Iterator[str]:
    if given not in choices:
        yield f"{option} must be one of {', '.join(repr(choice) for choice in choices)}; got {given!r}."


@dataclass(frozen=True, kw_only=True, eq=False)
class One(Parent):
    """Starts one run, and takes its result."""

    collect: Result = "output"

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from _check_choice("collect", self.collect, annotations.choices(Result))


@dataclass(frozen=True, kw_only=True, eq=False)
class Nested(One):
    kind = "nested"


@dataclass(frozen=True, kw_only=True, eq=False)
class Child(One, Timed):
    kind = "child"


@dataclass(frozen=True, kw_only=True, eq=False)
class Spawn(Parent):
    kind = "spawn"


@dataclass(frozen=True, kw_only=True, eq=False)
class Map(Parent, Timed):
    kind = "map"

    items: Input
    max_items: int
    concurrency: int | None
    collect: Results
    on_item_failure: Literal["fail", "continue"]

    @property
    def given(self) -> Input:
        return self.items

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_input(context, "items", self.items)
        yield from _check_choice("collect", self.collect, annotations.choices(Results))
        yield from _check_choice("on_item_failure", self.on_item_failure, ("fail", "continue"))
        for option, count in (("max_items", self.max_items), ("concurrency", self.concurrency)):
            if (type(count) is not int or count < 1) and (option, count) != ("concurrency", None):
                yield f"{option} must be a whole number of 1 or more; got {count!r}."


def nested(
    workflow: Target,
    *,
    input: Input | None = None,
    into: str | None = None,
    collect: Result = "output",
    **options: Unpack[Options],
) -> Nested:
    """Run another workflow as one step, at once and on the same worker.

    With no `input` it gets a copy of the context's fields that it declares too. Its unhandled failure is this step's.
    """
    return Nested(workflow=workflow, input=input, into=into, collect=collect, **options)


def child(
    workflow: Target,
    *,
    input: Input | None = None,
    into: str | None = None,
    collect: Result = "output",
    timeout: Period | None = None,
    on_timeout: str | None = None,
    **options: Unpack[Edges],
) -> Child:
    """Queue another workflow for any worker, and wait for it. At the timeout it is cancelled."""
    return Child(
        workflow=workflow, input=input, into=into, collect=collect, timeout=timeout, on_timeout=on_timeout, **options
    )


def map(
    workflow: Target,
    *,
    items: Input,
    into: str | None = None,
    collect: Results = "outputs",
    max_items: int = 10_000,
    concurrency: int | None = None,
    on_item_failure: Literal["fail", "continue"] = "fail",
    timeout: Period | None = None,
    on_timeout: str | None = None,
    **options: Unpack[Edges],
) -> Map:
    """Queue a run for each of `items`, which are its inputs, and wait for them all. Results keep the items' order."""
    return Map(
        workflow=workflow,
        items=items,
        into=into,
        collect=collect,
        max_items=max_items,
        concurrency=concurrency,
        on_item_failure=on_item_failure,
        timeout=timeout,
        on_timeout=on_timeout,
        **options,
    )


def spawn(workflow: Target, *, input: Input | None = None, into: str | None = None, **options: Unpack[Edges]) -> Spawn:
    """Queue another workflow, and go on without it. `into` takes the id of its run."""
    return Spawn(workflow=workflow, input=input, into=into, **options)
