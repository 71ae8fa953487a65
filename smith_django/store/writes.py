"""A write, described as data. `store.commit.write` sends a list of these, all or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db import models


@dataclass(slots=True)
class Insert:
    """One row of `values`; or, with `each`, one row for each of those dicts, which all share `values`."""

    model: type[models.Model]
    values: dict[str, Any]
    each: Sequence[dict[str, Any]] = ()
    #: Refuse the write, rather than raise, if a unique key is taken. Such an insert is sent alone.
    required: bool = False


@dataclass(slots=True)
class Update:
    """Change one row. If a `required` one is missing or fails `where`, the whole write is refused.

    A condition is a value to equal, None, a tuple of values, or an `Sql` from the functions below.
    """

    model: type[models.Model]
    pk: Any
    values: dict[str, Any] = field(default_factory=dict)
    where: dict[str, Any] = field(default_factory=dict)
    required: bool = False


type Op = Insert | Update


@dataclass(slots=True)
class Sql:
    """A value or a condition. `{}` stands for its column, and each `?` for an operand of that column's type."""

    template: str
    operands: tuple[Any, ...]


def add(amount: Any) -> Sql:
    return Sql("{} + ?", (amount,))


def advance(floor: Any, amount: Any) -> Sql:
    """Add `amount` to the column, or to `floor` if that is greater."""
    return Sql("CASE WHEN {} > ? THEN {} ELSE ? END + ?", (floor, floor, amount))


def room_for(amount: Any, *used: str) -> Sql:
    """A condition on a limit: there is none, or it covers the `used` columns and `amount`."""
    return Sql("({} IS NULL OR {} >= " + "".join(f'"{column}" + ' for column in used) + "?)", (amount,))


def above(value: Any) -> Sql:
    """A condition: the column is greater than `value`, which may be a `Now`."""
    return Sql("{} > ?", (value,))


def at_most(value: Any) -> Sql:
    """A condition: the column is no greater than `value`, which may be a `Now`."""
    return Sql("{} <= ?", (value,))


def unless_ahead(model: type[models.Model], pk: str, column: str, moment: Any) -> Sql:
    """A condition on another table, whose row is not locked: it is missing, or its `column` is not past `moment`.

    Put it on any text column, which lends `pk` its type.
    """
    row = f'SELECT 1 FROM "{model._meta.db_table}" AS other WHERE other."{model._meta.pk.column}" = ?'
    return Sql(f'NOT EXISTS ({row} AND other."{column}" > ?)', (pk, moment))
