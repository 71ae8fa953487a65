"""PostgreSQL's NOTIFY, which only shortens a worker's wait for its next poll."""

import time
from contextlib import suppress
from typing import Any

from django.db import Error, connections

from smith_django.models.base import alias
from smith_django.store import commit, pool

CHANNEL = "smith_django"
#: A process notifies at most once in this time. A worker looks again that long after each notice.
COALESCE_SECONDS = 0.01

_sent_at = 0.0


def notify() -> None:
    """Call this after a commit: inside one, NOTIFY makes every commit in the database wait its turn."""
    global _sent_at
    now = time.monotonic()
    if now - _sent_at < COALESCE_SECONDS or connections[alias()].vendor != "postgresql":
        return
    _sent_at = now
    with suppress(Error):
        commit.persist(_send, patience=0)  # which closes a lost connection, so that the caller's next query reopens it


def _send() -> None:
    if not (connection := connections[alias()]).in_atomic_block:
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT set_config('synchronous_commit', 'off', true), pg_notify('{CHANNEL}', '')")


class Listener:
    """A connection of its own that waits for notices. Behind a pooler it closes, and none ever comes."""

    def __init__(self) -> None:
        self._connection: Any = pool.new_connection()
        self._behind_pooler = False

    @staticmethod
    def is_supported() -> bool:
        return connections[alias()].vendor == "postgresql"

    def wait(self, seconds: float) -> bool:
        """Return whether there may be work, which is also so when notices may have been missed."""
        if self._behind_pooler:
            self.close()
            time.sleep(seconds)
            return False
        try:
            if self._connection.connection is None:
                with self._connection.cursor() as cursor, self._connection.wrap_database_errors:
                    # There LISTEN would outlast the statement, and bring notices to the pooler's other clients.
                    self._behind_pooler = pool.is_behind_pooler(self._connection.connection)
                    if not self._behind_pooler:
                        cursor.execute(f"LISTEN {CHANNEL}")
                return True
            with self._connection.wrap_database_errors:
                return bool(list(self._connection.connection.notifies(timeout=seconds, stop_after=1)))
        except Error:
            self.close()
            time.sleep(seconds)
            return False

    def close(self) -> None:
        pool.close(self._connection)
