"""One thread for each process renews the leases that it holds. It starts with the first of them."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from django.db import connections

from smith_django import conf
from smith_django.forks import after_fork
from smith_django.journal import Lease
from smith_django.models.base import alias
from smith_django.store import commit, leases, pool

logger = logging.getLogger("smith_django")


class _Heart:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.leases: set[Lease] = set()
        self.beating = False

    def add(self, lease: Lease) -> None:
        with self.lock:
            self.leases.add(lease)
            if not self.beating:
                threading.Thread(target=self.beat, name="smith-heartbeat", daemon=True).start()
                self.beating = True

    @pool.kept_open()  # so that the next step's branches, or the next `arun`, find their connections warm
    def beat(self) -> None:
        connections[alias()] = pool.new_connection()
        while True:
            interval = conf.settings().LEASE_SECONDS / 3
            time.sleep(min(interval / 4, 0.25))
            now = time.monotonic()
            with self.lock:
                if not self.leases:
                    self.beating = False
                    return
                ages = {lease: now - lease.renewed_at for lease in self.leases}
            if max(ages.values()) >= interval:
                self.renew([lease for lease, age in ages.items() if age >= interval / 2], now)

    def renew(self, due: list[Lease], now: float) -> None:
        # On a connection of its own, so that busy or blocked runs cannot starve it.
        seconds = now - max(lease.renewed_at for lease in due)
        try:
            renewed = commit.persist(lambda: leases.renew([lease.run.pk for lease in due], seconds), patience=0)
        except Exception as error:
            logger.warning("Leases could not be renewed (%s); trying again.", type(error).__name__)
        else:
            for lease in due:
                if lease.run.pk in renewed:
                    lease.renewed_at = now
        finally:
            pool.close(connections[alias()])


_heart = _Heart()


def _start_afresh() -> None:
    global _heart
    _heart = _Heart()


after_fork(_start_afresh)


def keep(lease: Lease) -> None:
    if not pool.solo():
        _heart.add(lease)


def forget(lease: Lease) -> None:
    with _heart.lock:
        _heart.leases.discard(lease)


@contextmanager
def keeping(lease: Lease) -> Iterator[None]:
    keep(lease)
    try:
        yield
    finally:
        forget(lease)


def kept() -> list[UUID]:
    """The runs that this process is advancing."""
    with _heart.lock:
        return [lease.run.pk for lease in _heart.leases]
