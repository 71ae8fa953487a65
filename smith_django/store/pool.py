"""Connections for the engine's own threads, which borrow one for each write.

A thousand runs that wait on a model therefore hold a thousand threads and no connection.
A caller's own thread keeps using its own connection, and with it its transaction.
"""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import Error, connections

from smith_django import conf
from smith_django.forks import after_fork
from smith_django.models.base import alias

#: When no connection has come back for this long, their holders are blocked, and another is opened.
STALL_SECONDS = 0.25


class _Thread(threading.local):
    pooled = False
    borrowing = False


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        # A queue written in C, since this is on the path of every write.
        self.idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.size = 0
        self.keepers = 0
        self.moved_at = 0.0

    def take(self) -> Any:
        with suppress(queue.Empty):
            return self.idle.get_nowait()
        while not self._may_grow():
            with suppress(queue.Empty):
                return self.idle.get(timeout=STALL_SECONDS)
        connection = new_connection()
        connection.inc_thread_sharing()
        return connection

    def _may_grow(self) -> bool:
        with self.lock:
            now = time.monotonic()
            if self.size >= conf.settings().CONNECTIONS and now - self.moved_at < STALL_SECONDS:
                return False
            self.size, self.moved_at = self.size + 1, now
            return True

    def give(self, connection: Any) -> None:
        self.moved_at = time.monotonic()
        if self.size > conf.settings().CONNECTIONS and not self.idle.empty():
            self.discard(connection)
        else:
            self.idle.put(connection)

    def discard(self, connection: Any) -> None:
        with self.lock:
            self.size -= 1
        close(connection)

    def close_idle(self) -> None:
        with suppress(queue.Empty):
            while True:
                self.discard(self.idle.get_nowait())


_thread = _Thread()
_pool = _Pool()
# Closing an inherited connection, even by dropping it, would end it for the parent too.
_inherited: list[_Pool] = []


def _start_afresh() -> None:
    global _pool
    _inherited.append(_pool)
    _pool = _Pool()


after_fork(_start_afresh)


@contextmanager
def kept_open() -> Iterator[None]:
    """The pool closes when the last of these blocks ends."""
    pool = _pool
    with pool.lock:
        pool.keepers += 1
    try:
        yield
    finally:
        with pool.lock:
            pool.keepers -= 1
            last = pool.keepers == 0
        if last:
            pool.close_idle()


@contextmanager
def engine_thread() -> Iterator[None]:
    """Mark the current thread as one of ours."""
    with kept_open():
        _thread.pooled = True
        try:
            yield
        finally:
            let_go()
            _thread.pooled = False


@contextmanager
def borrowed() -> Iterator[Any]:
    """Make a connection this thread's own for the block, so that the ORM uses it too."""
    name = alias()
    own = connections[name]
    if not would_borrow(own):
        yield own
        return
    pool = _pool
    connections[name] = connection = pool.take()
    _thread.borrowing = True
    try:
        yield connection
    finally:
        _thread.borrowing = False
        connections[name] = own
        pool.give(connection)


def new_connection() -> Any:
    """One that is no part of Django's own pool, which we would drain by keeping its connections between writes."""
    connection = connections.create_connection(alias())
    if (options := connection.settings_dict["OPTIONS"]).get("pool"):
        connection.settings_dict = connection.settings_dict | {"OPTIONS": options | {"pool": False}}
    return connection


def would_borrow(own: Any) -> bool:
    return _thread.pooled and not _thread.borrowing and not own.in_atomic_block


def is_borrowing() -> bool:
    return _thread.borrowing


def let_go() -> None:
    """Close what user code opened on one of our threads, before that thread waits."""
    if _thread.pooled and not _thread.borrowing:
        for connection in connections.all(initialized_only=True):
            if connection.connection is not None and not connection.in_atomic_block:
                close(connection)


def close(connection: Any) -> None:
    with suppress(Error):
        connection.close()


def drop_broken(connection: Any) -> None:
    """Forget a lost connection, and the idle ones, which were most likely lost with it."""
    close(connection)
    _pool.close_idle()


def is_behind_pooler(raw: Any) -> bool:
    """Of a psycopg connection. A pooler greets its client with a process id of its own making."""
    return bool(raw.execute("SELECT pg_backend_pid()").fetchone()[0] != raw.info.backend_pid)


def solo() -> bool:
    """Whether only the caller's connection can see its rows, as in a test case, so that no thread may help."""
    connection: Any = connections[alias()]
    return bool(connection.in_atomic_block or (connection.vendor == "sqlite" and connection.is_in_memory_db()))


def in_transaction(connection: Any) -> bool:
    """Whether the connection is in a transaction of the program's, as opposed to a test case's."""
    if connection.in_atomic_block:
        return not all(block._from_testcase for block in connection.atomic_blocks)
    return not (connection.settings_dict["AUTOCOMMIT"] if connection.connection is None else connection.autocommit)
