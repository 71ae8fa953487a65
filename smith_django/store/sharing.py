"""Lets the writes that the engine's threads make at one moment share a round trip and a commit, on PostgreSQL.

Writes stand in a line, and the first sends those behind it along with its own. Nobody waits for company, so a write
that comes alone goes at once. Each keeps its own conditions; if any raises, none is made and each is sent again alone.
"""

import threading
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db import Error

from smith_django.forks import after_fork
from smith_django.models import Run
from smith_django.store import pool, prepared

#: What is left for the writes, in a pipeline that goes in one piece.
MAX_BYTES = prepared.PIPELINE_BYTES - 200
#: How long a locked row may hold up its line, and how long if the whole line needs rows that other processes want too.
#: Both end a deadlock before PostgreSQL would, which might choose a transaction of the host's to fail.
LOCK_TIMEOUT, CONTENDED_LOCK_TIMEOUT = "20ms", "500ms"
#: A line that has not moved for this long is given up. Its leader's connection may be dead, and not know it for hours.
STALL_SECONDS = 1.0

_SET_TIMEOUT = "SELECT set_config('lock_timeout', %s, true)"
#: Otherwise the first write would hold its ledger while the second waited for a run, whose holder wants that ledger.
_LOCK_RUNS = (
    f'SELECT count(*) FROM (SELECT FROM "{Run._meta.db_table}" WHERE id = ANY(%s::uuid[]) '
    "ORDER BY length(ancestry) NULLS FIRST, id FOR NO KEY UPDATE) AS from_the_root_down"
)


class NotShared(Error):
    """The write must be sent alone. If the connection was lost, it may have been made."""


@dataclass(eq=False, slots=True)
class _Write:
    sql: str
    params: list[Any]
    runs: list[Any]
    size: int
    #: Released when it has been sent, or has come to the head of its line.
    turn: threading.Lock = field(default_factory=threading.Lock)
    #: Whether another write is sending it.
    taken: bool = False
    done: bool | None = None


class _Lines:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.by_rows: dict[Hashable, deque[_Write]] = {}
        self.is_open = True


_lines = _Lines()


def _start_afresh() -> None:
    global _lines
    _lines = _Lines()


after_fork(_start_afresh)


def is_possible() -> bool:
    return _lines.is_open and prepared.may_block()


def send(sql: str, params: list[Any], runs: list[Any], contended: Hashable) -> bool:
    """Return whether the write was made. It joins those that have the same `contended` rows, or likewise none."""
    if list in map(type, params) or (size := prepared.size_of(params + runs)) > MAX_BYTES:
        raise NotShared
    write = _Write(sql, params, runs, size)
    write.turn.acquire()
    with _lines.lock:
        line = _lines.by_rows.setdefault(contended, deque())
        line.append(write)
        leader = line[0]
    while leader is not write and not write.turn.acquire(timeout=STALL_SECONDS):
        with _lines.lock:
            if write.taken:
                continue
            if line[0] is leader:
                line.remove(write)
                _retire(line, contended)
                raise NotShared
            leader = line[0]
    if not write.taken:
        _lead(line, contended)
    if write.done is None:
        raise NotShared
    return write.done


def _lead(line: deque[_Write], contended: Hashable) -> None:
    batch = [line[0]]
    try:
        with pool.borrowed() as connection:
            with _lines.lock:
                batch = _that_fit(line)
                for write in batch[1:]:
                    write.taken = True
            _commit(connection, batch, contended)
    finally:
        with _lines.lock:
            for _ in batch:
                line.popleft()
            if line:
                line[0].turn.release()
            else:
                _retire(line, contended)
        for write in batch[1:]:
            write.turn.release()


def _retire(line: deque[_Write], contended: Hashable) -> None:
    """Have the next write start a new line."""
    if _lines.by_rows.get(contended) is line:
        del _lines.by_rows[contended]


def _that_fit(line: deque[_Write]) -> list[_Write]:
    batch, room = [], MAX_BYTES
    for write in line:
        if (room := room - write.size) < 0:
            break
        batch.append(write)
    return batch


def _commit(connection: Any, batch: Sequence[_Write], contended: Hashable) -> None:
    connection.ensure_connection()
    statements: list[tuple[str, list[Any]]] = [(_SET_TIMEOUT, [CONTENDED_LOCK_TIMEOUT if contended else LOCK_TIMEOUT])]
    if contended and len(batch) > 1:
        statements.append((_LOCK_RUNS, [[run for write in batch for run in write.runs]]))
    statements += [(write.sql, write.params) for write in batch]
    if (answers := prepared.execute_together(connection, statements)) is None:
        _lines.is_open = False
        return
    for write, answer in zip(batch, answers[-len(batch) :], strict=True):
        write.done = answer
