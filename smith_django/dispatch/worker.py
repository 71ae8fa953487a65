"""The built-in worker: claims queued runs, and advances each on a thread."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.db import Error, reset_queries

from smith_django import conf, signals
from smith_django.dispatch import batches
from smith_django.dispatch.sweep import sweep
from smith_django.engine import heartbeat
from smith_django.engine.drive import drive
from smith_django.journal import Lease
from smith_django.models import Run
from smith_django.store import commit, hooks, leases, notify, pool

logger = logging.getLogger("smith_django")


class Worker:
    def __init__(
        self, *, concurrency: int, queues: Sequence[str] = (), until_idle: bool = False, grace: float = 25
    ) -> None:
        self.concurrency = concurrency
        self.until_idle = until_idle
        self.grace = grace
        self.served = leases.runnable()
        if queues:
            self.served = self.served.filter(queue__in=queues)
        self._claim = leases.claimer(self.served)
        self._stopping = threading.Event()
        # Unlike an Event, a SimpleQueue is safe to use in a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stop_by: float | None = None
        self._handed: queue.SimpleQueue[Lease | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._active: set[Lease] = set()
        # Steps that have lost several workers. Each starts alone, so that a crash blames no other.
        self._suspects: deque[Lease] = deque()
        self._sweep_at = 0.0

    def stop(self) -> None:
        """Start nothing new, and return from `run` within the grace period; or at once, if asked twice."""
        self._stop_by = time.monotonic() + (self.grace if self._stop_by is None else 0)
        self.wake()

    def wake(self, **kwargs: Any) -> None:
        self._wakeups.put(None)

    def run(self) -> None:
        if pool.solo():
            return self._run_in_turn()
        if notify.Listener.is_supported():
            threading.Thread(target=self._listen, name="smith-listener", daemon=True).start()
        signals.runs_queued.connect(self.wake)
        with pool.engine_thread():
            try:
                self._loop()
            finally:
                signals.runs_queued.disconnect(self.wake)
                self._wind_down()

    def _run_in_turn(self) -> None:
        while self._stop_by is None:
            sweep()
            if claimed := self._claim(1):
                drive(Lease(claimed[0], self._stopping))
            elif self.until_idle:
                return
            else:
                self._sleep(conf.settings().POLL_SECONDS)

    def _loop(self) -> None:
        while self._stop_by is None:
            try:
                if commit.persist(self._look, patience=0):
                    return
            except Error as error:
                logger.warning("The worker could not look for runs (%s); trying again.", type(error).__name__)
                self._sweep_at = time.monotonic() + min(conf.settings().POLL_SECONDS, 1)
            self._sleep(self._sweep_at - time.monotonic())

    def _look(self) -> bool:
        """Start what can be started, and return whether the worker is done."""
        if time.monotonic() >= self._sweep_at:
            reset_queries()  # under DEBUG, Django keeps them until a request ends
            self._sweep_at = time.monotonic() + (0 if sweep() else conf.settings().POLL_SECONDS)
        active = list(self._active)
        if any(map(_is_suspect, active)):
            return False
        if not self._suspects and len(active) < self.concurrency:
            claimed = [Lease(run, self._stopping) for run in self._claim(self.concurrency - len(active))]
            for lease in claimed:
                if _is_suspect(lease):
                    heartbeat.keep(lease)
                    self._suspects.append(lease)
                elif self._stop_by is None:
                    self._hand_over(lease)
                else:
                    leases.release([lease.run.pk])
            active += [lease for lease in claimed if not _is_suspect(lease)]
        if self._suspects and not active:
            self._hand_over(self._suspects.popleft())
            return False
        return self.until_idle and not active and not self._suspects and self._all_is_idle()

    def _all_is_idle(self) -> bool:
        # Another worker's run counts: that worker may be dead.
        sweep()
        unfinished = self.served.filter(status__in=[Run.Status.QUEUED, Run.Status.RUNNING])
        return not batches.busy() and not unfinished.exists()

    def _hand_over(self, lease: Lease) -> None:
        self._active.add(lease)
        if len(self._threads) < len(self._active):
            self._threads.append(threading.Thread(target=self._work, name="smith-run", daemon=True))
            self._threads[-1].start()
        self._handed.put(lease)

    def _work(self) -> None:
        with pool.engine_thread():
            while lease := self._handed.get():
                try:
                    drive(lease)
                except BaseException:
                    logger.exception("Run %s stopped its thread, and will be taken over.", lease.run.pk)
                pool.let_go()
                self._active.discard(lease)
                self.wake()

    def _listen(self) -> None:
        listener = notify.Listener()
        while not self._stopping.is_set():
            if listener.wait(0.2):
                self.wake()
                # Senders keep quiet for this long after a notice, so look once more when it has passed.
                while listener.wait(notify.COALESCE_SECONDS * 1.5) and not self._stopping.is_set():
                    self.wake()
                self.wake()
        listener.close()

    def _sleep(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._wakeups.get(timeout=max(seconds, 0))
            while True:
                self._wakeups.get_nowait()

    def _wind_down(self) -> None:
        self._stopping.set()
        if self._stop_by is None:
            self.stop()
        self._release(list(self._suspects))
        while self._active and (left := (self._stop_by or 0) - time.monotonic()) > 0:
            self._sleep(left)
        self._release(unfinished := list(self._active))
        batches.wait((self._stop_by or 0) - time.monotonic())
        for _ in self._threads:
            self._handed.put(None)
        for thread in () if unfinished else self._threads:
            thread.join()

    def _release(self, held: list[Lease]) -> None:
        for lease in held:
            heartbeat.forget(lease)
        if held:
            with suppress(Error):  # the leases then run out by themselves
                runs = commit.persist(lambda: leases.release([lease.run.pk for lease in held]), patience=2)
                hooks.emit(signals.runs_queued, runs=runs)


def _is_suspect(lease: Lease) -> bool:
    return lease.run.takeovers >= leases.SUSPECT_AFTER
