"""Takes the next piece of work: a batch that is due a look, or a new one made of queued requests."""

from itertools import accumulate
from typing import Any

from django.db.models import BooleanField, DurationField, ExpressionWrapper, F, Q

from smith_django.declare.asking import runnable_names
from smith_django.dispatch.batches.job import Job
from smith_django.models import Batch, BatchItem
from smith_django.models.clock import Now
from smith_django.store import commit, leases
lazy from smith_django.providers import batches

_CHUNK = 5000
#: How many lanes that other workers are gathering one look goes past.
_LANES = 10


def any_due() -> bool:
    return bool(_due_batches().exists() or _queued().filter(due_at__lte=Now()).exists())


def take() -> Job | None:
    return commit.transact(lambda: _claim() or (_claim() if _gather() else None))


def _due_batches() -> Any:
    return Batch.objects.filter(due_at__lte=Now())


def _queued() -> Any:
    # Only a process that has the workflow can ask it for the key.
    return BatchItem.objects.filter(batch=None, receipt__workflow__in=runnable_names())


def _claim() -> Job | None:
    due = _due_batches().select_for_update(no_key=True, skip_locked=True).order_by("due_at")
    batch = due.annotate(
        age=ExpressionWrapper(Now() - F("created_at"), DurationField()),
        should_be_listed=ExpressionWrapper(Q(listed_by__lte=Now()), BooleanField()),
    ).first()
    if batch is None:
        return None
    batch.lease_epoch += 1
    Batch.objects.filter(pk=batch.pk).update(lease_epoch=batch.lease_epoch, due_at=leases.lease_end())
    return Job(batch, batch.age.total_seconds(), bool(batch.should_be_listed))


def _gather() -> bool:
    """Make a batch of the request that has waited longest, and of all that may go with it."""
    due = _queued().filter(due_at__lte=Now()).order_by("due_at")
    for _ in range(_LANES):
        if (head := due.values("pk", "lane", "most", "receipt__model").first()) is None:
            return False
        # Whoever locks the first request gathers its lane, so that two workers do not take half each.
        first = BatchItem.objects.filter(pk=head["pk"], batch=None).select_for_update(skip_locked=True)
        if first.values_list("pk"):
            return _fill(head["lane"], head["receipt__model"], head["most"])
        due = due.exclude(lane=head["lane"])
    return False


def _fill(lane: str, model: str, most: int | None) -> bool:
    waiting = _queued().filter(lane=lane).select_for_update(of=["self"], skip_locked=True).order_by("pk")
    found = list(waiting.values_list("pk", "size")[: min(most or batches.MAX_REQUESTS, batches.MAX_REQUESTS)])
    totals = accumulate(size for _, size in found)
    ids = [pk for (pk, _), total in zip(found, totals, strict=True) if total <= batches.MAX_BYTES]
    if ids:
        new = {"lane": lane, "model": model, "size": len(ids), "created_at": Now(), "due_at": Now(-1)}
        batch = Batch.objects.create(status=Batch.Status.PREPARING, **new)
        for start in range(0, len(ids), _CHUNK):
            BatchItem.objects.filter(pk__in=ids[start : start + _CHUNK]).update(batch=batch)
    return bool(ids)
