"""ORM queries that are compiled once, for the few reads that every claim or wake-up makes.

Building and compiling a queryset costs several times what the database takes to answer it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from typing import Any
from uuid import UUID

from django.db import connections, models

from smith_django.models.base import alias
from smith_django.models.clock import Now
from smith_django.store import commit


class Argument(models.Expression):
    """Stands in a query for the argument, a UUID or a plain value, that each call will pass."""

    output_field = models.Field()

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "%s", (self,)


@dataclass(frozen=True)
class Query:
    sql: str
    #: Values, among which an `Argument` or a `Now` is filled in for each call.
    params: Sequence[Any]
    model: type[models.Model]
    #: The selected expressions by attribute: the model's fields in their order, and then annotations.
    columns: dict[str, Any]
    #: Whether it will be sent often enough to be worth preparing.
    reused: bool = True

    def fetch(self, connection: Any, *arguments: Any) -> list[Any]:
        def fill(param: Any) -> Any:
            if type(param) is Now:
                return param.param(connection.vendor)
            value = arguments[param.index] if type(param) is Argument else param
            return value.hex if type(value) is UUID else value  # SQLite stores hex, which PostgreSQL reads too

        rows = commit.select(connection, self.sql, [fill(param) for param in self.params], prepare=self.reused)
        return [self._instance(list(row), connection) for row in rows]

    def _instance(self, row: list[Any], connection: Any) -> Any:
        conversions, fields, annotations = self._plan
        for index, convert, expression in conversions:
            row[index] = convert(row[index], expression, connection)
        instance = self.model.from_db(connection.alias, fields, row[: len(fields)])
        vars(instance).update(zip(annotations, row[len(fields) :], strict=True))
        return instance

    @cached_property
    def _plan(self) -> tuple[list[Any], list[str], list[str]]:
        connection = connections[alias()]
        conversions = [
            (index, convert, expression)
            for index, expression in enumerate(self.columns.values())
            for convert in (*connection.ops.get_db_converters(expression), *expression.get_db_converters(connection))
        ]
        fields = [field.attname for field in self.model._meta.concrete_fields if field.attname in self.columns]
        return conversions, fields, list(self.columns)[len(fields) :]


def compile_sql(query: Any, connection: Any) -> tuple[str, Sequence[Any], Any]:
    """The SQL of an ORM query, its parameters with the clock left unread, and its compiler."""
    compiler = query.get_compiler(connection=connection)
    compiler.defers_clock = True
    sql, params = compiler.as_sql()
    return sql, params, compiler


def compiled(build: Callable[..., Any]) -> Callable[..., list[Any]]:
    """Turn a function that builds a queryset into one that returns its rows, and compiles it only once.

    Use it inside `commit.persist` or a transaction. The arguments may serve only as values to compare with.
    """

    @cache
    def query_for(database: str, vendor: str, arguments: int) -> Query:
        queryset = build(*map(Argument, range(arguments)))
        sql, params, compiler = compile_sql(queryset.query, connections[database])
        columns = {name or expression.target.attname: expression for expression, _, name in compiler.select}
        return Query(sql, params, queryset.model, columns)

    @wraps(build)
    def read(*arguments: Any) -> list[Any]:
        connection = connections[alias()]
        return query_for(connection.alias, connection.vendor, len(arguments)).fetch(connection, *arguments)

    return read
