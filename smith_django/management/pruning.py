"""Deletes ended runs, a whole tree at a time. Receipts and postings stay, so no total of spend moves."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connections, models
from django.db.models import Count, Exists, OuterRef, Q

from smith_django.management.references import keepers, referring
from smith_django.models import Batch, BatchItem, Receipt, Run, clock
from smith_django.models.base import alias
from smith_django.models.run import LIVE
from smith_django.store import commit

BATCH_SIZE = 500

# Why an old tree stays.
UNFINISHED = "a run beneath it is live, or ended too recently"
CONTINUED = "a later turn of its conversation is kept"
UNSETTLED = "money is still held for one of its requests"
BUSY = "another transaction is using it"
REFERENCED = "a row of {} refers to it"


class _Member(NamedTuple):
    pk: UUID
    root: UUID | None
    after: UUID | None
    status: str
    ended_at: datetime | None


@dataclass
class Pruning:
    """One pass over the runs, newest first, so that a conversation's later turns are judged before its earlier."""

    before: datetime
    workflows: Sequence[str] = ()
    statuses: Sequence[str] = ()
    batch_size: int = BATCH_SIZE
    #: Whether the project's own rows may go with a run, where their `on_delete` is CASCADE.
    cascade: bool = False
    dry_run: bool = False

    deleted: int = field(default=0, init=False)
    #: By reason, how many trees were old enough and stay.
    spared: Counter[str] = field(default_factory=Counter, init=False)
    #: The turns that a dry run has passed off as deleted, until it reaches the turns that they follow.
    _pretended: set[UUID] = field(default_factory=set, init=False)
    _rested_at: float = field(default_factory=time.monotonic, init=False)

    def batches(self) -> Iterator[None]:
        """Prune, and yield after each transaction."""
        for page in self._pages(self._old_roots()):
            for roots in self._grouped(page):
                work = partial(self._prune, roots)
                deleted, spared = work() if self.dry_run else commit.transact(work)
                self.deleted += deleted
                self.spared.update(spared)
                yield
                self._let_others_write()

    def _let_others_write(self) -> None:
        """SQLite has no queue for its lock: a writer that waits looks again every 100 ms, and would keep missing it."""
        if connections[alias()].vendor == "sqlite" and not self.dry_run and time.monotonic() - self._rested_at > 0.5:
            time.sleep(0.12)
            self._rested_at = time.monotonic()

    def _old_roots(self) -> Any:
        roots = Run.objects.filter(parent=None, ended_at__lt=self.before).exclude(status__in=LIVE)
        # Written so that no index serves them: sorting all its matches for every page would be quadratic.
        if self.workflows:
            roots = roots.filter(models.Case(models.When(workflow__in=self.workflows, then=True), default=False))
        return roots.exclude(status__in=set(Run.Status.values) - set(self.statuses)) if self.statuses else roots

    def _grouped(self, roots: list[UUID]) -> Iterator[list[UUID]]:
        """Whole trees, of up to `batch_size` runs in all. A larger tree goes alone."""
        beneath = dict(Run.objects.filter(root__in=roots).values_list("root").annotate(Count("pk")))
        group: list[UUID] = []
        size = 0
        for root in roots:
            if group and size + 1 + beneath.get(root, 0) > self.batch_size:
                yield group
                group, size = [], 0
            group.append(root)
            size += 1 + beneath.get(root, 0)
        yield group

    def _prune(self, roots: list[UUID]) -> tuple[int, list[str]]:
        tree = Run.objects.filter(Q(pk__in=roots) | Q(root__in=roots))
        # Whoever revives a run, or adds a turn after it, holds its lock. What is read after ours is therefore final.
        locked = None if self.dry_run else set(tree.select_for_update(skip_locked=True).values_list("pk", flat=True))
        members = [_Member(*row) for row in tree.values_list(*_Member._fields)]
        root_of = {member.pk: member.root or member.pk for member in members}
        spared: dict[UUID, str] = {}
        for member in members:
            if locked is not None and member.pk not in locked:
                spared[root_of[member.pk]] = BUSY
            elif member.status in LIVE or member.ended_at is None or member.ended_at >= self.before:
                spared[root_of[member.pk]] = UNFINISHED
        for pk, reason in self._needed(list(root_of)):
            spared.setdefault(root_of[pk], reason)
        self._spare_earlier_turns(root_of, spared)
        doomed = [member for member in members if root_of[member.pk] not in spared]
        if self.dry_run:
            self._pretended |= {member.pk for member in doomed if member.after and member.after not in root_of}
        else:
            Run.objects.filter(pk__in={root_of[member.pk] for member in doomed}).only("pk").delete()
        return len(doomed), list(spared.values())

    def _needed(self, runs: list[UUID]) -> Iterator[tuple[UUID, str]]:
        for pk, _ in referring(Receipt.objects.held(), "run", runs):
            yield pk, UNSETTLED
        for pk, keeper in keepers(Run, runs, cascade=self.cascade, lock=not self.dry_run).items():
            yield pk, REFERENCED.format(keeper)

    def _spare_earlier_turns(self, root_of: dict[UUID, UUID], spared: dict[UUID, str]) -> None:
        # Any run of a tree may be a turn. None stands for all the trees that are not being judged now.
        rests_on: dict[UUID | None, set[UUID]] = defaultdict(set)
        for earlier, follower in referring(Run.objects.all(), "after", list(root_of)):
            if follower in self._pretended:
                self._pretended.remove(follower)
            else:
                rests_on[root_of.get(follower)].add(root_of[earlier])
        kept = [None, *spared]
        while kept:
            for root in rests_on.pop(kept.pop(), ()):
                spared.setdefault(root, CONTINUED)
                kept.append(root)

    def unreferenced(self, rows: Any) -> Iterator[list[Any]]:
        """A page at a time, the ids of those rows that no row of the project's keeps."""
        for page in self._pages(rows):
            kept = keepers(rows.model, page, cascade=self.cascade)
            yield [pk for pk in page if pk not in kept]

    def _pages(self, rows: Any) -> Iterator[list[Any]]:
        ids = rows.order_by("-pk").values_list("pk", flat=True)
        page = list(ids[: self.batch_size])
        while page:
            yield page
            page = list(ids.filter(pk__lt=page[-1])[: self.batch_size])


def ended_batches(before: datetime) -> Any:
    """A submission in doubt is told from other batches at its vendor by their records, so those stay meanwhile."""
    in_doubt = Batch.objects.filter(lane=OuterRef("lane"), status=Batch.Status.SUBMITTING)
    old = Batch.objects.filter(due_at=None, ended_at__lt=min(before, clock.timestamp() - timedelta(days=1)))
    return old.filter(~Exists(in_doubt), ~Exists(BatchItem.objects.filter(batch=OuterRef("pk"))))
