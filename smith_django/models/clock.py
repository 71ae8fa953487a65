"""The database's clock, which alone judges leases and deadlines."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils import timezone


def offset() -> float:
    """Seconds to add to every reading. Tests replace this function to move time."""
    return 0.0


def timestamp() -> datetime:
    """The time to put on a record. It informs people, and decides nothing."""
    return timezone.now() + timedelta(seconds=offset())


class Deadline(models.DateTimeField):
    """A time to compare with `Now`. It is stored in UTC even with USE_TZ off, so a clock change cannot move it."""

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> Any:
        if isinstance(value, datetime) and connection.vendor == "sqlite":
            return _as_sqlite(value if timezone.is_aware(value) else timezone.make_aware(value))
        return super().get_db_prep_value(value, connection, prepared)

    def from_db_value(self, value: Any, expression: Any, connection: BaseDatabaseWrapper) -> Any:
        if value is not None and connection.vendor == "sqlite" and not settings.USE_TZ:
            return timezone.make_naive(value.replace(tzinfo=UTC))
        if value is not None and connection.vendor == "sqlite":
            return value.replace(tzinfo=UTC)
        return value


class Now(models.Expression):
    """The database's time, plus some seconds. It serves in the ORM and in the store's writes alike."""

    output_field = Deadline()

    def __init__(self, seconds: float = 0) -> None:
        super().__init__()
        self.seconds = seconds

    @staticmethod
    def sql(vendor: str) -> str:
        return "%s" if vendor == "sqlite" else "(statement_timestamp() + %s::float8 * interval '1 second')"

    def param(self, vendor: str) -> str | float:
        ahead = self.seconds + offset()
        # SQLite has no server: its clock is this machine's.
        return _as_sqlite(datetime.now(UTC) + timedelta(seconds=ahead)) if vendor == "sqlite" else ahead

    def as_sql(self, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        deferred = getattr(compiler, "defers_clock", False)  # for a query that is compiled once and sent often
        return self.sql(connection.vendor), (self if deferred else self.param(connection.vendor),)


def _as_sqlite(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
