"""What becomes of a batch's requests. An outcome closes the hold, ends the call and wakes the run in one commit."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import F

from smith_django import signals
from smith_django.agents.batch import IN_DOUBT
from smith_django.budgets import holds
from smith_django.budgets.holds import Hold
from smith_django.dispatch.batches.job import Job
from smith_django.engine import nudges, retrying
from smith_django.errors import ProviderError
from smith_django.failures import Failure
from smith_django.journal.cursor import OPEN
from smith_django.models import BatchItem, Call, Ledger, Receipt, Run, clock
from smith_django.providers import Reply, Usage
from smith_django.store import commit, hooks
from smith_django.store.writes import Update

#: How many outcomes share a commit. Their runs and ledgers are locked for its length.
CHUNK = 50


@dataclass(frozen=True)
class Outcome:
    #: What to bill. None releases the hold.
    usage: Usage | None
    #: The call's columns once it has ended, or nothing to leave it in doubt.
    call: Mapping[str, Any]


def replied(reply: Reply) -> Outcome:
    return Outcome(reply.usage, {"status": Call.Status.SUCCEEDED, "result": reply.as_data()})


def failed(error: Exception) -> Outcome:
    unbilled = isinstance(error, ProviderError) and error.unbilled
    return Outcome(None if unbilled else holds.UNKNOWN, unsent(error).call)


def unsent(error: Exception) -> Outcome:
    return Outcome(None, {"status": Call.Status.FAILED, "error_data": Failure.of(error).as_data()})


def withdrawn(why: str) -> Outcome:
    """The call is also set aside, so that a run which comes back to it makes a new request."""
    return Outcome(None, {**unsent(ProviderError(why, unbilled=True)).call, "current": None})


ABANDONED = Outcome(holds.UNKNOWN, {})


def deliver(job: Job, outcomes: Mapping[UUID, Outcome]) -> None:
    """An outcome for a request that has had one, or is not in this batch, is ignored."""
    ids = iter(outcomes)
    while chunk := list(islice(ids, CHUNK)):
        job.transact(lambda: _deliver(job, chunk, outcomes))


def deliver_rest(job: Job, outcome: Outcome) -> None:
    deliver(job, dict.fromkeys(ids_of(job.items), outcome))


def ids_of(items: Any) -> list[UUID]:
    return commit.persist(lambda: list(items.order_by("pk").values_list("pk", flat=True)))


def put_back(job: Job, items: Any, seconds: float = 0, **columns: Any) -> None:
    """Return to the queue requests that the vendor certainly does not have. Their holds stay."""
    job.transact(lambda: items.update(batch=None, due_at=clock.Now(seconds), **columns))


def _deliver(job: Job, ids: list[UUID], outcomes: Mapping[UUID, Outcome]) -> None:
    ours = job.among(ids)
    receipts = Receipt.objects.filter(pk__in=ours).prefetch_related("postings")
    held = [Hold.of(receipt) for receipt in receipts]
    runs = _lock(pk for hold in held for pk in hold.runs)
    if ledgers := {pk for hold in held for pk in hold.ledgers}:
        list(Ledger.objects.filter(pk__in=ledgers).select_for_update(no_key=True).order_by("key").values_list("pk"))
    calls = [hold.receipt.call_id for hold in held if hold.receipt.call_id]
    ending = set(Call.objects.filter(pk__in=calls, status__in=OPEN).values_list("pk", flat=True))
    for hold in held:
        outcome, call = outcomes[hold.receipt.pk], hold.receipt.call_id
        columns = {**outcome.call, "ended_at": clock.timestamp()}
        hold.settle(outcome.usage, [Update(Call, call, columns)] if call in ending and outcome.call else [])
    BatchItem.objects.filter(pk__in=ours).delete()
    if signals.call_ended.receivers:
        for ended in Call.objects.filter(pk__in=ending).exclude(status__in=OPEN).select_related("run"):
            hooks.emit(signals.call_ended, run=ended.run, call=ended)
    # A run with many branches in the batch replays once, after the last of them.
    answered = {hold.receipt.run_id for hold in held if hold.receipt.call_id in ending}
    _wake(job, [runs[pk] for pk in answered if pk in runs])


def _lock(ids: Iterable[UUID]) -> dict[UUID, Run]:
    """Ids sort by time, so this is from the roots down."""
    runs = Run.objects.filter(pk__in=set(ids)).select_for_update(no_key=True).order_by("id")
    return {
        run.pk: run for run in runs.only("status", "reason", "in_line", "awaiting", "workflow", "queue", "priority")
    }


def _wake(job: Job, runs: Collection[Run]) -> None:
    awaited = Receipt.objects.filter(run__in=runs, call__status__in=OPEN, call__current=True)
    theirs = awaited.order_by().values_list("run", "batch_item__batch")
    unfinished = {run for run, batch in theirs if batch == job.batch.pk}
    for run in runs:
        if run.pk in unfinished:
            continue
        if run.status == Run.Status.HELD and run.reason.startswith(IN_DOUBT):
            retrying.queue(run)
        else:
            nudges.nudge(run)


def doubt(job: Job, why: str) -> None:
    """Hold the runs for an operator. Their requests stay in the batch, in case it can be followed again."""
    waiting = job.items.filter(receipt__call__status=Call.Status.STARTED)

    def mark(ids: list[UUID]) -> None:
        calls = list(Call.objects.filter(receipt__in=ids))
        runs = _lock(call.run_id for call in calls)
        for call in calls:
            changes = {"status": Call.Status.UNKNOWN, "arguments": call.arguments | {"doubt": why}}
            commit.write([Update(Call, call.pk, changes, {"status": Call.Status.STARTED})])
        for run in runs.values():
            nudges.nudge(run)

    ids = iter(ids_of(waiting))
    while chunk := list(islice(ids, CHUNK)):
        job.transact(lambda: mark(chunk))


def try_again(job: Job, error: ProviderError, most_tries: int = 3) -> None:
    """Give what is left of a batch that came to nothing another one; but not for ever."""
    deliver(job, dict.fromkeys(ids_of(job.items.filter(tries__gte=most_tries - 1)), unsent(error)))
    put_back(job, job.items, tries=F("tries") + 1)
