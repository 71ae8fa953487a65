"""Turns the ops of a write into SQL. The text depends only on their shape, so it is built once."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper

from smith_django import values
from smith_django.models.clock import Now
from smith_django.models.fields import JSONText
from smith_django.store.writes import Insert, Op, Sql, Update

#: Rows are locked in this order of tables, and within a table in the order given: runs from the root down.
LOCK_ORDER = {"run": 0, "ledger": 1}

#: Up to this many rows are inserted one by one, since quoting text for an array costs more than that.
FEW_ROWS = 4

_SPECIAL = frozenset({Sql, Now, tuple, type(None)})

type Adapter = Callable[[Any, BaseDatabaseWrapper], Any]
#: For each column: its name, a template as in `Sql`, and for each operand whether it is a `Now`.
type Terms = tuple[tuple[str, str, tuple[bool, ...]], ...]


class Shape(NamedTuple):
    model: type[models.Model]
    values: Terms
    #: None for an insert.
    where: Terms | None
    required: bool = False
    #: The columns that differ among the rows of a bulk insert.
    arrays: tuple[str, ...] = ()


@dataclass(frozen=True)
class Statement:
    sql: str
    #: For each placeholder: which operand of the write fills it, and how that is adapted, if at all.
    slots: tuple[tuple[int, Adapter | None], ...]
    required: bool = False

    def params(self, operands: list[Any], connection: BaseDatabaseWrapper) -> list[Any]:
        return [adapt(operands[i], connection) if adapt else operands[i] for i, adapt in self.slots]


def read_ops(ops: Sequence[Op], vendor: str) -> tuple[tuple[Shape, ...], list[Any]]:
    """Split ops into their shape and their operands, with updates first and in lock order."""
    updates: dict[Hashable, Update] = {}
    for op in ops:
        if isinstance(op, Update):
            # One statement cannot change a row twice.
            if other := updates.get(key := (op.model, op.pk)):
                values, where = other.values | op.values, other.where | op.where
                if len(values) < len(other.values) + len(op.values):
                    raise ValueError(f"Two updates in one write set the same column of a {op.model.__name__}.")
                updates[key] = Update(op.model, op.pk, values, where, op.required or other.required)
            else:
                updates[key] = op
    operands: list[Any] = []
    shapes = [
        Shape(
            op.model,
            _terms(op.values, operands, "?"),
            _terms({"pk": op.pk, **op.where}, operands, "{} = ?"),
            op.required,
        )
        for op in sorted(updates.values(), key=lambda op: LOCK_ORDER.get(op.model._meta.model_name or "", 2))
    ]
    for op in ops:
        if not isinstance(op, Insert):
            continue
        if len(op.each) > FEW_ROWS and vendor == "postgresql":
            shapes.append(Shape(op.model, _terms(op.values, operands, "?"), None, arrays=tuple(op.each[0])))
            operands.extend([row[name] for row in op.each] for name in op.each[0])
        else:
            rows = op.each or [{}]
            shapes.extend(Shape(op.model, _terms(op.values | row, operands, "?"), None, op.required) for row in rows)
    return tuple(shapes), operands


def locked_rows(ops: Sequence[Op]) -> tuple[list[Any], frozenset[Any]]:
    """The keys of a write's runs; and of its rows that other runs write too: ancestors, ledgers and throttles."""
    updates = [op for op in ops if type(op) is Update]
    runs = list(dict.fromkeys(op.pk for op in updates if op.model._meta.model_name == "run"))
    shared = [op.pk for op in updates if op.model._meta.model_name in ("ledger", "throttle")]
    return runs, frozenset([*runs[:-1], *shared])


def _terms(given: dict[str, Any], operands: list[Any], plain: str) -> Terms:
    if _SPECIAL.isdisjoint(map(type, given.values())):
        operands += given.values()
        return _plain_terms(tuple(given), plain)
    terms = []
    for name, value in given.items():
        if type(value) is Sql:
            terms.append((name, value.template, tuple(type(operand) is Now for operand in value.operands)))
            operands.extend(value.operands)
        elif plain == "?" or not (value is None or type(value) is tuple):
            terms.append((name, plain, (type(value) is Now,)))
            operands.append(value)
        elif value is None:
            terms.append((name, "{} IS NULL", ()))
        else:
            terms.append((name, "{} IN (" + ", ".join("?" * len(value)) + ")", (False,) * len(value)))
            operands.extend(value)
    return tuple(terms)


@lru_cache(maxsize=512)
def _plain_terms(names: tuple[str, ...], plain: str) -> Terms:
    return tuple((name, plain, (False,)) for name in names)


@lru_cache(maxsize=512)
def one_statement(shapes: tuple[Shape, ...], alias: str, idle_timeout_ms: int = 0) -> Statement:
    """PostgreSQL: lock rows in order up to the last required one, and write only if all of those matched."""
    rendered = _render_all(shapes, alias)
    last = max((index for index, shape in enumerate(shapes) if shape.required and shape.where), default=-1)
    steps: list[_Text] = []
    # Reading the previous step's rows is what makes the steps run in order.
    after, guard = "", ""

    def append(text: _Text, required: bool) -> None:
        nonlocal after, guard
        name = f"s{len(steps)}"
        steps.append(_join("", [f"{name} AS (", text, ")"]))
        guard += f" AND EXISTS (SELECT FROM {name})" if required else ""
        after = "" if required else f" AND (SELECT count(*) FROM {name}) >= 0"

    for index, op in enumerate(rendered[: last + 1]):
        take = op.update if index == last and op.shape.values else op.lock
        append(take(guard + after), op.shape.required)
    for index, op in enumerate(rendered):
        if op.shape.where is None:
            append(op.insert(guard), op.shape.required)
        elif op.shape.values and index != last:
            append(op.update(guard + after), required=False)
    timeout = f", set_config('idle_in_transaction_session_timeout', '{idle_timeout_ms}', true)"
    text = _join("", ["WITH ", _join(", ", steps), f" SELECT true{guard}", timeout if idle_timeout_ms else ""])
    return Statement(text.sql, text.slots)


def each_statement(shapes: tuple[Shape, ...], alias: str) -> Iterator[Statement]:
    """SQLite: one statement for each op, to be sent in one transaction."""
    first = 0
    for shape in shapes:
        statement = _plain_statement(shape, alias)
        yield replace(statement, slots=tuple((first + index, adapt) for index, adapt in statement.slots))
        first += len(statement.slots)


@lru_cache(maxsize=512)
def _plain_statement(shape: Shape, alias: str) -> Statement:
    (op,) = _render_all((shape,), alias)
    text = op.insert("") if shape.where is None else op.update("")
    return Statement(text.sql.removesuffix(" RETURNING 1"), text.slots, shape.required)


class _Text(NamedTuple):
    sql: str
    slots: tuple[tuple[int, Adapter | None], ...] = ()


def _join(separator: str, parts: Sequence[_Text | str]) -> _Text:
    texts = [_Text(part) if isinstance(part, str) else part for part in parts]
    return _Text(separator.join(text.sql for text in texts), tuple(slot for text in texts for slot in text.slots))


@dataclass(frozen=True)
class _Rendered:
    shape: Shape
    table: str
    values: dict[str, _Text]
    where: _Text

    def lock(self, guard: str) -> _Text:
        return _join("", [f"SELECT FROM {self.table} WHERE ", self.where, guard, " FOR NO KEY UPDATE"])

    def update(self, guard: str) -> _Text:
        changes = [_join(" = ", [column, value]) for column, value in self.values.items()] or [_Text("id = id")]
        return _join(
            "", [f"UPDATE {self.table} SET ", _join(", ", changes), " WHERE ", self.where, guard, " RETURNING 1"]
        )

    def insert(self, guard: str) -> _Text:
        head = f"INSERT INTO {self.table} ({', '.join(self.values)}) SELECT "
        tail = " ON CONFLICT DO NOTHING RETURNING 1" if self.shape.required else ""
        return _join("", [head, _join(", ", list(self.values.values())), f" WHERE true{guard}{tail}"])


def _render_all(shapes: tuple[Shape, ...], alias: str) -> list[_Rendered]:
    connection = connections[alias]
    quote = connection.ops.quote_name
    indexes = iter(range(2**31))

    def placeholder(field: Any, is_now: bool = False, array: bool = False) -> _Text:
        if is_now:
            return _Text(Now.sql(connection.vendor), ((next(indexes), lambda now, c: now.param(c.vendor)),))
        adapt = _adapter(field, connection.vendor)
        if connection.vendor != "postgresql":
            return _Text("%s", ((next(indexes), adapt),))
        # A cast to varchar(n) would cut a long value short, where the column refuses it.
        cast = re.sub(r"\(\d+\)", "", field.cast_db_type(connection))
        if not array:
            return _Text(f"%s::{cast}", ((next(indexes), adapt),))
        each = adapt and (lambda items, c: [adapt(item, c) for item in items])
        return _Text(f"unnest(%s::{cast}[])", ((next(indexes), each),))

    def render(model: Any, terms: Terms) -> Iterator[tuple[str, _Text]]:
        for name, template, nows in terms:
            field = model._meta.pk if name == "pk" else model._meta.get_field(name)
            first, *rest = template.replace("{}", quote(field.column)).split("?")
            pieces = [piece for text, now in zip(rest, nows, strict=True) for piece in (placeholder(field, now), text)]
            yield quote(field.column), _join("", [first, *pieces])

    rendered = []
    for shape in shapes:
        values = dict(render(shape.model, shape.values))
        where = _join(" AND ", [text for _, text in render(shape.model, shape.where or ())])
        for name in shape.arrays:
            field: Any = shape.model._meta.get_field(name)
            values[quote(field.column)] = placeholder(field, array=True)
        rendered.append(_Rendered(shape, quote(shape.model._meta.db_table), values, where))
    return rendered


_AS_IS = (models.CharField, models.IntegerField, models.BigIntegerField, models.FloatField, models.BooleanField)


def _adapter(field: Any, vendor: str) -> Adapter | None:
    kind = type(field.target_field if field.is_relation else field)
    if kind in _AS_IS or (vendor == "postgresql" and kind in (models.UUIDField, models.DateTimeField)):
        return None
    if kind is JSONText:
        return lambda value, connection: None if value is None else values.dumps(value)
    adapt: Adapter = field.get_db_prep_save
    return adapt
