"""`Job`: this process's lease on one batch. Whatever it decides about the batch's requests is fenced by that."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any
from uuid import UUID

from django.db import Error

from smith_django import conf
from smith_django.journal import LeaseLost
from smith_django.models import Batch, BatchItem, clock
from smith_django.store import commit, leases, pool
from smith_django.store.writes import Update, add

#: How many requests, and how many bytes of them, are in memory at once.
PAGE, PAGE_BYTES = 200, 8 * conf.MIB


@dataclass(eq=False)
class Job:
    batch: Batch
    #: Seconds since the batch was gathered, and whether its `listed_by` had passed, when it was claimed.
    age: float
    should_be_listed: bool

    @property
    def items(self) -> Any:
        return BatchItem.objects.filter(batch=self.batch.pk)

    def among(self, ids: Collection[UUID]) -> dict[UUID, int]:
        """The size of each of these requests that is in the batch."""
        # Not filtered by batch: its rows are newer than the planner's statistics, and it would read them all each time.
        rows = _read(BatchItem.objects.filter(pk__in=ids).values_list("pk", "size", "batch"))
        return {pk: size for pk, size, batch in rows if batch == self.batch.pk}

    def pages(self, rows: Any, ids: Collection[UUID] | None = None) -> Iterator[list[BatchItem]]:
        """The batch's requests, or those with `ids`, from the queryset `rows`, in the order in which they are sent."""
        sizes = deque(sorted(_read(self.items.values_list("pk", "size")) if ids is None else self.among(ids).items()))
        while sizes:
            fitting = sum(total <= PAGE_BYTES for total in accumulate(size for _, size in islice(sizes, PAGE)))
            yield _read(rows.filter(pk__in=[sizes.popleft()[0] for _ in range(fitting or 1)]).order_by("pk"))

    def write(self, **columns: Any) -> None:
        if not commit.write([self._fence(columns)]):
            raise LeaseLost
        vars(self.batch).update({name: value for name, value in columns.items() if not isinstance(value, clock.Now)})

    def transact[T](self, action: Callable[[], T]) -> T:
        def fenced() -> T:
            if not commit.write([self._fence({})], idle_timeout=conf.settings().LEASE_SECONDS):
                raise LeaseLost
            return action()

        return commit.transact(fenced, commit.PATIENCE_SECONDS)

    def look_again(self, error: str = "", at_least: float = 0) -> None:
        """Let go of the batch for a while, which grows with each look."""
        seconds = conf.settings().BATCH_SECONDS * min(1.5 ** min(self.batch.looks, 6), 10)
        self._let_go(due_at=clock.Now(max(seconds, at_least)), looks=add(1), error=error)

    def end(self, error: str = "") -> None:
        self._let_go(status=Batch.Status.ENDED, due_at=None, ended_at=clock.timestamp(), error=error)

    def _let_go(self, **columns: Any) -> None:
        commit.write([self._fence(columns | {"lease_epoch": add(1)})])

    def _fence(self, columns: dict[str, Any]) -> Update:
        return Update(Batch, self.batch.pk, columns, {"lease_epoch": self.batch.lease_epoch}, required=True)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the lease for as long as the block lasts, since one call of a vendor may outlast it."""
        over = threading.Event()

        def renew() -> None:
            with pool.engine_thread():
                while not over.wait(conf.settings().LEASE_SECONDS / 3):
                    with suppress(Error):
                        commit.write([self._fence({"due_at": leases.lease_end()})], patience=0)

        (thread := threading.Thread(target=renew, name="smith-batch-lease", daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def _read(rows: Any) -> list[Any]:
    return commit.persist(lambda: list(rows.all()))
