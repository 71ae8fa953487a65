"""Sends writes to the database, and sees them through lost connections and busy files."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from django.db import Error, IntegrityError, InterfaceError, OperationalError, connections, transaction

from smith_django import conf
from smith_django.forks import after_fork
from smith_django.models import Run
from smith_django.models.base import alias
from smith_django.store import pool, sql
from smith_django.store.writes import Op
lazy from smith_django.store import prepared, sharing  # these need psycopg, which SQLite's users lack

logger = logging.getLogger("smith_django")

#: How long a write that holds a paid result keeps trying while the database is away.
PATIENCE_SECONDS = 600.0
_ROLLED_BACK = {"40001", "40P01", "55P03"}  # a serialisation failure, a deadlock, a lock timeout
_NO_SUCH_STATEMENT = "26000"

# Threads that queue here are served at once, where SQLite's own handler would sleep and poll.
_sqlite_turn = threading.RLock()


def _start_afresh() -> None:
    global _sqlite_turn
    _sqlite_turn = threading.RLock()


after_fork(_start_afresh)


class _Refused(Exception):
    """Rolls back a write whose required row did not match."""


def write(
    ops: Sequence[Op],
    *,
    landed: Callable[[], bool] | None = None,
    patience: float = PATIENCE_SECONDS,
    idle_timeout: float = 0,
    last: bool = False,
) -> bool:
    """Make all of the changes, or return False and make none because a required row did not match.

    A connection can be lost after the commit and before its acknowledgement. So a write either has a
    condition that its own success makes false, or inserts a fixed key; and `landed` says whether it is there.
    `idle_timeout` bounds how long an enclosing transaction may go on to hold the rows in silence,
    and `last` says that it will commit with no further statement.
    """
    tries = 0

    def attempt(connection: Any) -> bool:
        nonlocal tries
        tries += 1
        try:
            done = _send(connection, ops, idle_timeout, last)
        except IntegrityError:
            if tries > 1 and landed and landed():
                return True
            raise
        return done or (tries > 1 and landed is not None and landed())

    if _may_share(own := connections[alias()]):
        with suppress(Error):
            return attempt(own)
    return _persist(attempt, patience)


def persist[T](action: Callable[[], T], patience: float = PATIENCE_SECONDS) -> T:
    """Do some database work on a borrowed connection, and again for as long as its failure is a passing one."""
    return _persist(lambda connection: action(), patience)


def _persist[T](action: Callable[[Any], T], patience: float) -> T:
    deadline, delay = time.monotonic() + patience, 0.0
    while True:
        with pool.borrowed() as connection:
            try:
                return action(connection)
            except Error as error:
                enclosed = connection.in_atomic_block or pool.in_transaction(connection)
                if enclosed or not recover(connection, error) or time.monotonic() >= deadline:
                    raise
                if delay == 0.05:
                    logger.warning("The database is unavailable (%s); trying again.", type(error).__name__)
        time.sleep(delay)
        delay = min(delay * 2 or 0.05, 1.0)


def recover(connection: Any, error: BaseException) -> bool:
    """Return whether the same work may succeed if it is tried again, and ready the connection for that."""
    state = getattr(error.__cause__, "sqlstate", None)
    if state == _NO_SUCH_STATEMENT:
        prepared.give_up(connection.connection)
        return True
    if not isinstance(error, Error):
        return False
    if connection.vendor == "sqlite":
        return isinstance(error, OperationalError) and "locked" in str(error)
    if state in _ROLLED_BACK:
        return True
    # After a failed rollback Django has already closed the connection, and may have opened another.
    gone = state.startswith(("08", "57P", "25P03")) if state else isinstance(error, OperationalError | InterfaceError)
    if gone or connection.connection is None or not connection.is_usable():
        pool.drop_broken(connection)
        return True
    return False


@contextmanager
def atomic(*, for_user_code: bool = False) -> Iterator[None]:
    """A transaction on our database, or a savepoint in the caller's."""
    with pool.borrowed() as connection:
        on_sqlite, outermost = connection.vendor == "sqlite", not connection.in_atomic_block
        turn = _take_turn() if on_sqlite and outermost else nullcontext()
        with turn, transaction.atomic(using=connection.alias):
            if on_sqlite:
                # A transaction that reads first cannot wait for the write lock: it fails at once.
                with connection.cursor() as cursor:
                    cursor.execute(f'UPDATE "{Run._meta.db_table}" SET "version" = 0 WHERE 0')
            elif outermost and not for_user_code and pool.is_borrowing():
                # A worker that froze in here would keep its rows from every other.
                milliseconds = round(conf.settings().LEASE_SECONDS * 1000)
                with connection.cursor() as cursor:
                    cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds}")
            yield


@contextmanager
def _take_turn() -> Iterator[None]:
    turn = _sqlite_turn
    taken = turn.acquire(timeout=5)  # it is only a shortcut: the file's own lock is what protects the data
    try:
        yield
    finally:
        if taken:
            turn.release()


def transact[T](action: Callable[[], T], patience: float = 30, *, repeatable: bool = True) -> T:
    """Run `action` in `atomic()`, and again after a passing failure.

    A connection that is lost in COMMIT may have committed. Then an action that is not `repeatable` is not run again.
    """
    in_doubt: list[Error] = []

    def attempt(connection: Any) -> T:
        done = False
        try:
            with atomic():
                result, done = action(), True
        except Error as error:
            if repeatable or not done or connection.vendor == "sqlite":
                raise
            in_doubt.append(error)
        return result

    result = _persist(attempt, patience)
    if in_doubt:
        raise in_doubt[0]
    return result


def _may_share(connection: Any) -> bool:
    return connection.vendor == "postgresql" and pool.would_borrow(connection) and sharing.is_possible()


def select(connection: Any, text: str, params: list[Any], *, prepare: bool = True, last: bool = False) -> list[Any]:
    """The rows of one statement, which is prepared where that is safe."""
    rows = None
    if prepare and connection.vendor == "postgresql":
        rows = prepared.execute(connection, text, params, last=last)
    if rows is None:
        with connection.cursor() as cursor:
            cursor.execute(text, params)
            rows = cursor.fetchall()
    return list(rows)


def _send(connection: Any, ops: Sequence[Op], idle_timeout: float, last: bool) -> bool:
    shapes, operands = sql.read_ops(ops, connection.vendor)
    if connection.vendor == "postgresql":
        statement = sql.one_statement(shapes, connection.alias, round(idle_timeout * 1000))
        params = statement.params(operands, connection)
        if pool.would_borrow(connection):
            return bool(sharing.send(statement.sql, params, *sql.locked_rows(ops)))
        return bool(select(connection, statement.sql, params, last=last)[0][0])
    try:
        with atomic(), connection.cursor() as cursor:
            for statement in sql.each_statement(shapes, connection.alias):
                cursor.execute(statement.sql, statement.params(operands, connection))
                if statement.required and not cursor.rowcount:
                    raise _Refused
    except _Refused:
        return False
    return True
