"""What happens once a write has committed."""

from collections.abc import Callable
from typing import Any

from django.db import connections, transaction
from django.dispatch import Signal

from smith_django.models import Run
from smith_django.models.base import alias
from smith_django.store import pool


def after_commit(callback: Callable[[], object]) -> None:
    """Call back when the open transaction commits. A test case's own never does, so it is not waited for."""
    connection = connections[alias()]
    if connection.in_atomic_block and pool.in_transaction(connection):
        transaction.on_commit(callback, using=connection.alias, robust=True)
    else:
        callback()


def emit(signal: Signal, **arguments: Any) -> None:
    if signal.receivers:
        after_commit(lambda: signal.send_robust(Run, **arguments))
