"""`Budget` and `SharedBudget`: the ceilings that a workflow or an agent declares."""

from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Literal

from smith_django import values
from smith_django.declare import annotations
from smith_django.declare.policies import Duration, check_count, seconds
from smith_django.errors import DeclarationError, SmithError, suggest

type Dollars = Decimal | str | float
type Period = Literal["day", "month", "forever"]

PERIODS = annotations.choices(Period)
MAX_DOLLARS = 10**9
MAX_KEY = 200


def dollars(amount: Dollars, what: str, error: type[SmithError] = DeclarationError) -> Decimal:
    try:
        if 0 <= (value := Decimal(str(amount))) <= MAX_DOLLARS:
            return value
    except InvalidOperation:
        pass
    raise error(f'{what} must be US dollars from zero to a billion, such as "0.25"; got {amount!r}.')


def check_key(key: object, error: type[SmithError] = DeclarationError) -> None:
    if not (isinstance(key, str) and key.strip() and key == values.label(key, MAX_KEY)):
        got = f"{key!r:.80}" if isinstance(key, str) else type(key).__name__
        raise error(f'The key of a ledger is 1 to {MAX_KEY} characters with no NUL, such as "team:4"; got {got}.')


@dataclass(frozen=True, init=False)
class Budget:
    """A ceiling on a run and its descendants, or on one call of an agent. `None` is no limit."""

    cost: Decimal | None
    tokens: int | None
    tool_calls: int | None
    wall_clock: float | None

    def __init__(
        self,
        cost: Dollars | None = None,
        tokens: int | None = None,
        tool_calls: int | None = None,
        wall_clock: Duration | None = None,
    ) -> None:
        for name, count in (("tokens", tokens), ("tool_calls", tool_calls)):
            if count is not None:
                check_count(count, f"Budget.{name}", least=0, most=2**62)
        vars(self).update(
            cost=None if cost is None else dollars(cost, "Budget.cost"),
            tokens=tokens,
            tool_calls=tool_calls,
            wall_clock=None if wall_clock is None else seconds(wall_clock, "Budget.wall_clock"),
        )


@dataclass(frozen=True, init=False)
class SharedBudget:
    """A ledger's key, with the limits to create it with. A ledger that exists keeps its own."""

    key: str
    cost: Decimal | None
    tokens: int | None
    period: Period

    def __init__(
        self, key: str, cost: Dollars | None = None, tokens: int | None = None, period: Period = "forever"
    ) -> None:
        check_key(key)
        if period not in PERIODS:
            raise DeclarationError(f"{period!r} is not a ledger's period. {suggest(period, PERIODS)}")
        limits = Budget(cost, tokens)
        vars(self).update(key=key, cost=limits.cost, tokens=limits.tokens, period=period)
