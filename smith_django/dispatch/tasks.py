"""DISPATCHER = "tasks": Django's tasks framework."""

import logging
from collections.abc import Sequence

from django.tasks import Task, task

from smith_django.dispatch import messages
from smith_django.store import pool
lazy from smith_django.dispatch.sweep import sweep_once

logger = logging.getLogger("smith_django")


# A backend finds a task again by the name of its function.
@task
def look(run_id: str) -> None:
    messages.look(run_id)


@task
def probe(queue: str, priority: int, noted_by: str) -> None:
    messages.probe(queue, priority, noted_by)


@task
def sweep() -> None:
    """For a scheduler to enqueue."""
    sweep_once()


_TASKS: dict[str, Task[..., None]] = {"look": look, "probe": probe}


def send(batch: Sequence[messages.Message]) -> None:
    backend = look.get_backend()
    for message in batch:
        if backend.queues and message.queue not in backend.queues:
            # Raising would keep back the messages of every other queue.
            logger.error("The queue %r is not among the QUEUES of TASKS, so its runs cannot start.", message.queue)
            continue
        priority = message.priority if backend.supports_priority else 0
        chosen = _TASKS[message.task].using(queue_name=message.queue, priority=priority)
        with pool.borrowed():  # the backend may be our database
            chosen.enqueue(*message.arguments)
