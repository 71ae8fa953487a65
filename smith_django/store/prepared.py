"""Prepared statements on PostgreSQL, where quoting and planning a checkpoint cost more than running it.

They are an optimisation only. Django turns psycopg's own off for the sake of poolers, so these are
used just on a connection that is proven to reach its server directly, and that nobody is watching.
"""

import hashlib
import re
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

from psycopg import capabilities, errors, generators
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus

from smith_django.store import pool

#: A connection that lives for one web request should not pay to prepare.
USES_BEFORE_PREPARING = 3
MAX_STATEMENTS = 200
#: libpq sends what it has as soon as that is this much. The server acts on it, and would keep the locks that it took
#: for as long as the process froze before sending the rest: no timeout covers half a pipeline.
PIPELINE_BYTES = 8192
_SESSION = "_smith_session"


class _Session:
    def __init__(self, raw: Any, direct: bool | None = None) -> None:
        self.direct = direct
        self.uses: Counter[str] = Counter()
        self.names: dict[str, bytes] = {}
        self.transformer = Transformer(raw)

    def encode(self, params: list[Any]) -> Any:
        return self.transformer.dump_sequence(params, [PyFormat.TEXT] * len(params))


def execute(connection: Any, sql: str, params: list[Any], *, last: bool) -> list[Any] | None:
    """Return the statement's rows, or None if it must go through Django's cursor instead.

    `last` says that the caller will commit straight afterwards.
    """
    raw = connection.connection
    if raw is None or _is_watched(connection):
        return None
    # psycopg sends BEGIN with a transaction's first statement. One that is also its last needs none.
    if not (connection.autocommit or last or raw.pgconn.transaction_status == TransactionStatus.INTRANS):
        return None
    connection.validate_no_broken_transaction()
    session = _session(raw)
    with connection.wrap_database_errors:
        if (name := session.names.get(sql) or _prepare(raw, session, sql, USES_BEFORE_PREPARING)) is None:
            return None
        transformer, encoded = session.transformer, session.encode(params)
        with raw.lock:
            if may_block():
                result = _checked(raw.pgconn.exec_prepared(name, encoded))
            else:
                raw.pgconn.send_query_prepared(name, encoded)
                result = _result(raw)
        transformer.set_pgresult(result)
        return list(transformer.load_rows(0, result.ntuples, tuple))


def size_of(params: list[Any]) -> int:
    """No less than the bytes that a prepared statement with these scalar parameters adds to a pipeline."""
    return 70 + 4 * len(params) + len("".join(map(str, params)).encode())


def execute_together(connection: Any, statements: Sequence[tuple[str, list[Any]]]) -> list[bool] | None:
    """Send statements as one transaction in one round trip, and return whether each selected true.

    None means that this connection cannot do that, and nothing was sent.
    """
    raw = connection.connection
    session, pgconn = _session(raw), raw.pgconn
    with connection.wrap_database_errors:
        plain = connection.autocommit and not _is_watched(connection)
        if not (plain and capabilities.has_pipeline() and _is_direct(raw, session)):
            return None
        names = [session.names.get(sql) or _prepare(raw, session, sql, 0) for sql, _ in statements]
        if None in names:
            raise errors.NotSupportedError("This connection has no room to prepare another statement.")
        encoded = [session.encode(params) for _, params in statements]
        try:
            _enqueue(pgconn, names, encoded)
            pgconn.pipeline_sync()
            results = raw.wait(_results_of_pipeline(pgconn))
            pgconn.exit_pipeline_mode()
        except BaseException:
            pool.close(connection)  # its state is unknown
            raise
        return [_checked(result).get_value(0, 0) == b"t" for result in results]


def _enqueue(pgconn: Any, names: list[Any], encoded: list[Any]) -> None:
    pgconn.enter_pipeline_mode()
    for name, values in zip(names, encoded, strict=True):
        pgconn.send_query_prepared(name, values)


def _results_of_pipeline(pgconn: Any) -> Any:
    """One result for each statement, and one more if the commit failed."""
    yield from generators.send(pgconn)
    results: list[Any] = []
    while found := (yield from generators.fetch_many(pgconn)):
        if found[0].status == ExecStatus.PIPELINE_SYNC:
            return results
        results += found
    raise errors.OperationalError("The connection was lost.")


def give_up(raw: Any) -> None:
    """Something discarded the session's statements, and may do so again."""
    vars(raw)[_SESSION] = _Session(raw, direct=False)


def may_block() -> bool:
    """One blocking call gives up the GIL once, not thrice; but it is deaf to signals, and would stall greenlets."""
    return threading.current_thread() is not threading.main_thread() and "gevent" not in sys.modules


def _prepare(raw: Any, session: _Session, sql: str, after_uses: int) -> bytes | None:
    if session.direct is False or len(session.uses) >= MAX_STATEMENTS:
        return None
    session.uses[sql] += 1
    if session.uses[sql] <= after_uses:
        return None
    if not _is_direct(raw, session):
        return None
    name = b"smith_" + hashlib.sha256(sql.encode()).hexdigest()[:24].encode()
    with raw.lock:
        raw.pgconn.send_prepare(name, _numbered(sql))
        _result(raw)
    session.names[sql] = name
    return name


def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub("%s", lambda _: f"${next(numbers)}", sql).encode()


def _result(raw: Any) -> Any:
    return _checked(raw.wait(generators.execute(raw.pgconn))[0])


def _checked(result: Any) -> Any:
    if result.status == ExecStatus.FATAL_ERROR:
        # libpq reports a lost connection as a result with no SQLSTATE.
        error = errors.error_from_result(result)
        raise error if error.sqlstate else errors.OperationalError(str(error))
    return result


def _session(raw: Any) -> _Session:
    session: _Session = vars(raw).get(_SESSION) or vars(raw).setdefault(_SESSION, _Session(raw))
    return session


def _is_watched(connection: Any) -> bool:
    return bool(connection.force_debug_cursor or connection.execute_wrappers)


def _is_direct(raw: Any, session: _Session) -> bool:
    if session.direct is None:
        # Given a threshold, psycopg prepares by itself, and deallocates every statement at each rollback.
        session.direct = raw.prepare_threshold is None and not pool.is_behind_pooler(raw)
    return session.direct
