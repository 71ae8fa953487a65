"""Hands runs to a task queue. A message says only "look at this run", so it may be lost, early or repeated.

A lost message is told from a slow one by following it. The sweep notes the runs that it finds queued, and sends one
probe down each queue that has any. By the time the probe comes out, so has every message ahead of it; a noted run that
is still queued has therefore lost its own. However long a backlog is, none of it is sent twice.
"""

import logging
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from typing import Protocol, cast

from django.db.models import Max

from smith_django import conf
from smith_django.engine.drive import drive
from smith_django.journal import Lease
from smith_django.models import Run
from smith_django.models.clock import Now
from smith_django.store import commit, leases, notify

logger = logging.getLogger("smith_django")

#: After this long a task starts no further call, and queues its run again. A queue's worker can then stop promptly.
SLICE_SECONDS = 20.0
#: How long a process leaves the broker alone after it failed, so that an outage slows one caller and not each.
REST_SECONDS = 5.0
#: A task that cannot reach the database gives up after this long, and the sweep makes up for it.
PATIENCE_SECONDS = 10.0

_failed_at = -math.inf


@dataclass(frozen=True)
class Message:
    #: "look" or "probe": the function of this module that receives it.
    task: str
    arguments: Sequence[str | int]
    queue: str
    priority: int


class Dispatcher(Protocol):
    """What each of the modules that DISPATCHER names provides."""

    def send(self, messages: Sequence[Message]) -> None: ...


def uses_a_queue() -> bool:
    return conf.settings().DISPATCHER != "worker"


def announce(runs: Sequence[Run]) -> None:
    """Say that runs are queued. Call this after the commit."""
    if uses_a_queue():
        urgent_first = sorted(runs, key=lambda run: (-run.priority, run.pk))
        _send([Message("look", [str(run.pk)], run.queue, run.priority) for run in urgent_first])
    else:
        notify.notify()


def _send(messages: Sequence[Message]) -> None:
    global _failed_at
    if not messages or time.monotonic() - _failed_at < REST_SECONDS:
        return
    name = conf.settings().DISPATCHER
    try:
        cast(Dispatcher, import_module(f"smith_django.dispatch.{name}")).send(messages)
    except Exception as error:
        _failed_at = time.monotonic()
        # The error's own text may hold the broker's password.
        logger.warning("Messages could not be sent (%s). The sweep will make up for them.", type(error).__name__)


class _Slice:
    """Over once its time is up and it has recorded something. Otherwise each task might do the same work again."""

    def __init__(self) -> None:
        self.over = threading.Event()
        self._late = self._progressed = False

    def time_is_up(self) -> None:
        self._late = True
        if self._progressed:
            self.over.set()

    def progress(self) -> None:
        self._progressed = True
        if self._late:
            self.over.set()


def look(run_id: str) -> None:
    """Advance the run, if it is queued and this process has its code."""
    this = leases.runnable().filter(pk=run_id)
    for run in commit.persist(lambda: leases.claim(this, 1), PATIENCE_SECONDS):
        turn = _Slice()
        timer = threading.Timer(SLICE_SECONDS, turn.time_is_up)
        timer.daemon = True
        timer.start()
        try:
            drive(Lease(run, turn.over, on_progress=turn.progress))
        finally:
            timer.cancel()


def send_probes() -> None:
    if not uses_a_queue():
        return
    while len(leases.mark_queued(Run.objects.filter(wake_at=None), Now())) == leases.SWEEP_BATCH:
        pass
    noted = Run.objects.filter(status=Run.Status.QUEUED, wake_at__isnull=False)
    lanes = noted.values_list("queue", "priority").annotate(latest=Max("wake_at"))
    _send([Message("probe", [*lane, latest.astimezone(UTC).isoformat()], *lane) for *lane, latest in lanes])


def probe(queue: str, priority: int, noted_by: str) -> None:
    """Send again for the runs that this probe has overtaken."""
    lost = leases.runnable().filter(queue=queue, priority=priority, wake_at__lte=datetime.fromisoformat(noted_by))
    announce(commit.persist(lambda: leases.mark_queued(lost.order_by("id"), None), PATIENCE_SECONDS))
