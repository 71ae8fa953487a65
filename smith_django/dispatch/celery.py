"""DISPATCHER = "celery". Importing this module registers its tasks with the project's Celery app."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from billiard.pool import SIG_SOFT_TIMEOUT, soft_timeout_sighandler  # type: ignore[import-untyped]
from celery import current_app, shared_task
from kombu.pools import producers

from smith_django.declare import registry
lazy from smith_django.dispatch import messages
lazy from smith_django.dispatch.sweep import sweep_once

if TYPE_CHECKING:
    from smith_django.dispatch.messages import Message

#: How long the broker has to answer, on each of a message's few tries.
TIMEOUT_SECONDS = 1.0
# Whatever the project's defaults are: the database has the result, and the lease sees to a lost worker.
_OPTIONS = {"ignore_result": True, "acks_late": False}


@contextmanager
def _no_soft_limit() -> Iterator[None]:
    """Its exception would be recorded as the failure of whatever call it landed in, which may yet have taken effect."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not (on_main_thread and SIG_SOFT_TIMEOUT and signal.getsignal(SIG_SOFT_TIMEOUT) is soft_timeout_sighandler):
        yield
        return
    signal.signal(SIG_SOFT_TIMEOUT, lambda *_: None)  # a tool's subprocess would inherit SIG_IGN
    try:
        yield
    finally:
        signal.signal(SIG_SOFT_TIMEOUT, soft_timeout_sighandler)


def _receiver(name: str) -> Any:
    def receive(*arguments: Any) -> None:
        with _no_soft_limit():
            getattr(messages, name)(*arguments)

    return shared_task(name=f"smith_django.{name}", **_OPTIONS)(receive)


def _sweep() -> None:
    sweep_once()


TASKS = {name: _receiver(name) for name in ("look", "probe")}
sweep = shared_task(name="smith_django.sweep", **_OPTIONS)(_sweep)


def send(messages: Sequence[Message]) -> None:
    # Celery's own connections try again and again, and on Redis wait without limit.
    timeouts = ("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout")
    connection = current_app.connection_for_write(
        connect_timeout=TIMEOUT_SECONDS, transport_options={"max_retries": 0} | dict.fromkeys(timeouts, TIMEOUT_SECONDS)
    )
    declared = {0, *(workflow.priority for workflow in registry.workflows.values())}
    with producers[connection].acquire(block=True, timeout=TIMEOUT_SECONDS) as producer:
        for message in messages:
            TASKS[message.task].apply_async(
                message.arguments,
                producer=producer,
                queue=None if message.queue == "default" else message.queue,
                priority=_level(message.priority, declared, connection.transport.driver_type),
                # Once more at once, for a pooled connection that the broker has dropped.
                retry=True,
                retry_policy={"max_retries": 1, "interval_start": 0, "interval_step": 0},
            )


def _level(priority: int, declared: set[int], driver: str) -> int:
    """Rank a priority among those declared. With only one, that is 0, which the project's own tasks have too."""
    if driver == "redis":  # four levels, and the lowest number goes first
        return 3 * min(sum(other > priority for other in declared), 3)
    return min(sum(other < priority for other in declared), 9)
