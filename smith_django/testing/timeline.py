"""A clock that a test moves, and the worker that keeps up with it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from django.db.models import DurationField, ExpressionWrapper, F, Q

from smith_django import signals
from smith_django.budgets.waiting import REASON
from smith_django.dispatch.worker import Worker
from smith_django.journal import Cursor
from smith_django.models import Run, clock

#: How the reason of a run begins when it is parked only to try again.
_BACKOFFS = ("Waiting to retry ", "Waiting to send to ", "Waiting for the rate limit ")
#: These look again every few minutes, so stopping at each look would make a month take long.
_POLLING = Q(reason__startswith=REASON)
#: How far past a deadline the clock is put, so that rounding cannot leave it short.
_MARGIN_SECONDS = 0.001


class Timeline:
    def __init__(self) -> None:
        self.offset = 0.0

    @contextmanager
    def installed(self) -> Iterator[None]:
        outer_offset, pause = clock.offset, Cursor.pause

        def skip(cursor: Cursor, seconds: float, reason: str) -> None:
            if seconds > cursor.lease.patience:
                return pause(cursor, seconds, reason)
            self.offset += seconds
            for position in cursor.journal.deadlines:
                cursor.journal.deadlines[position] -= seconds
            return pause(cursor, 0, reason)

        with (
            mock.patch.object(clock, "offset", lambda: outer_offset() + self.offset),
            mock.patch.object(Cursor, "pause", skip),
        ):
            yield

    def work(self, seconds: float, skip_backoffs: bool) -> list[Run]:
        """Work through the next `seconds`, stopping at each deadline in turn. Returns the runs that moved."""
        moved, end = set(), self.offset + seconds

        def note(run: Run, **kwargs: Any) -> None:
            moved.add(run.pk)

        signals.run_stopped.connect(note)
        try:
            while True:
                worker = Worker(concurrency=1, until_idle=True)
                worker.run()
                waiting = worker.served.filter(status=Run.Status.WAITING, wake_at__isnull=False)
                if skip_backoffs and math.isfinite(backoff := _soonest(waiting.filter(_is_backoff()))):
                    end = max(end, self.offset + backoff)
                if self.offset >= end:
                    return list(Run.objects.filter(pk__in=moved).order_by("pk"))
                self.offset = min(self.offset + _soonest(waiting.exclude(_POLLING)), end)
        finally:
            signals.run_stopped.disconnect(note)


def _is_backoff() -> Q:
    return Q(*(("reason__startswith", start) for start in _BACKOFFS), _connector=Q.OR)


def _soonest(waiting: Any) -> float:
    """The seconds until the first of these runs is due."""
    left = ExpressionWrapper(F("wake_at") - clock.Now(), DurationField())
    soonest = waiting.order_by("wake_at").values_list(left, flat=True).first()
    return math.inf if soonest is None else max(float(soonest.total_seconds()), 0) + _MARGIN_SECONDS
