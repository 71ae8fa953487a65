"""`wait` and `delay`: transitions during which a run is only a row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from pydantic import BaseModel

from smith_django.declare.context import ContextType
from smith_django.declare.policies import Duration, seconds
from smith_django.declare.step import InRun
from smith_django.declare.transitions import MAX_NAME, Edges, Transition, check_field
from smith_django.errors import DeclarationError

#: A timedelta, seconds, or a function of the context that returns either.
type Period = Duration | Callable[[Any], Duration]


def check_period(option: str, period: Period) -> Iterator[str]:
    try:
        if not callable(period) and seconds(period, option) == 0:
            yield f"{option} must be longer than zero."
    except DeclarationError as error:
        yield str(error)


@dataclass(frozen=True, kw_only=True, eq=False)
class Timed(Transition):
    """A transition that gives up waiting after `timeout`."""

    timeout: Period | None = None
    on_timeout: str | None = None

    def alternatives(self) -> dict[str, Sequence[str]]:
        return super().alternatives() | {"on_timeout": [self.on_timeout] if self.on_timeout is not None else []}

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        if self.timeout is not None:
            yield from check_period("timeout", self.timeout)
        elif self.on_timeout is not None:
            yield "on_timeout needs a timeout."
        if self.retry is not None:
            yield f"a {self.kind} cannot be started over, so it takes no retry."


@dataclass(eq=False)
class Waiting[C: BaseModel](InRun[C]):
    """What a wait's `on_enter` hook is handed."""

    event: str
    #: Names this one wait. Give it to whoever will answer, to pass to `run.signal`.
    token: str

    def idempotency_key(self) -> str:
        """A key for whatever the hook sends, which is the same if the hook is called again."""
        return self._place.key()

    def resolve(self, payload: Any = None) -> None:
        """Answer the wait at once."""
        self.run.signal(self.event, payload, token=self.token)


@dataclass(frozen=True, kw_only=True, eq=False)
class Wait(Timed):
    kind = "wait"

    event: str
    into: str | None = None
    on_enter: Callable[[Waiting[Any]], Any] | None = None

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_field(context, "into", self.into)
        if not isinstance(self.event, str) or not 0 < len(self.event) <= MAX_NAME or not self.event.isprintable():
            yield f"the event must be a name of 1 to {MAX_NAME} characters."
        if self.timeout is None:
            yield "a wait needs a timeout, such as timeout=timedelta(days=7), so that no run waits for ever."


def wait(
    event: str,
    *,
    timeout: Period,
    into: str | None = None,
    on_timeout: str | None = None,
    on_enter: Callable[[Waiting[Any]], Any] | None = None,
    **options: Unpack[Edges],
) -> Wait:
    """Wait for `run.signal(event, payload)`, and put the payload `into` a field of the context.

    At the timeout, `on_timeout` runs from the same state; without one, the step fails.
    """
    return Wait(event=event, timeout=timeout, into=into, on_timeout=on_timeout, on_enter=on_enter, **options)


@dataclass(frozen=True, kw_only=True, eq=False)
class Delay(Transition):
    kind = "delay"

    period: Period

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_period("the delay", self.period)


def delay(period: Period, **options: Unpack[Edges]) -> Delay:
    """Go on once `period` has passed."""
    return Delay(period=period, **options)
