"""One look at one batch: whatever its status calls for."""

import logging
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING
from uuid import UUID

from smith_django import values
from smith_django.agents import batch as queue
from smith_django.dispatch.batches import keys, outcomes, submission
from smith_django.dispatch.batches.job import Job
from smith_django.errors import ProviderError, SmithError
from smith_django.journal import LeaseLost
from smith_django.models import Batch, BatchItem
from smith_django.models.run import LIVE
from smith_django.providers import Request
from smith_django.store import commit
lazy from smith_django.providers.batches import unanswered

if TYPE_CHECKING:
    from smith_django.providers.batches import BatchAPI, Remote

logger = logging.getLogger("smith_django")

#: When a batch's runs are held, however passing its troubles look; and when the vendors drop its results.
OVERDUE_SECONDS, FORGOTTEN_SECONDS = queue.HOLD_SECONDS, 30 * queue.DAY


def tend(job: Job) -> None:
    with suppress(LeaseLost):
        try:
            _look(job)
        except Exception as error:
            _put_off(job, error)


def _look(job: Job) -> None:
    if job.batch.status == Batch.Status.PREPARING:
        submission.submit(job)
    elif not commit.persist(job.items.exists):
        job.end()
    elif (api := keys.api_for(job)) is None:
        _abandon(job, "Its runs have been deleted, and with them the only way to its key.")
    elif job.batch.status == Batch.Status.SUBMITTING:
        submission.find(job, api)
    else:
        _poll(job, api)


def _put_off(job: Job, error: Exception) -> None:
    batch, vendors = job.batch, error if isinstance(error, ProviderError) else None
    why = values.one_line(str(error))[:600] if isinstance(error, SmithError) else f"{type(error).__name__} was raised."
    logger.warning("The %s will be looked at again: %s", batch, why, exc_info=not isinstance(error, SmithError))
    if batch.status != Batch.Status.PREPARING:
        lasting = vendors is not None and not vendors.retryable and batch.error == why  # and not for the first time
        if lasting or job.age > OVERDUE_SECONDS:
            outcomes.doubt(job, f"The {batch} at {batch.provider!r}: {why}")
        if job.age > FORGOTTEN_SECONDS:
            return _abandon(job, why)
    job.look_again(why, (vendors and vendors.retry_after) or 0)


def _abandon(job: Job, why: str) -> None:
    outcomes.deliver_rest(job, outcomes.ABANDONED)
    job.end(why)


def _poll(job: Job, api: BatchAPI) -> None:
    remote = api.poll(job.batch.remote_id)
    if (account := keys.account_of(api)) != job.batch.account:
        job.write(account=account)  # a new key that opens the same account
    if remote.refusal:
        return submission.refused(job, remote.refusal)
    if remote.done:
        _collect(job, api, remote)
        return job.end()
    if job.age > OVERDUE_SECONDS:
        raise ProviderError("The vendor has not ended it, long after its time.")
    if not remote.cancelling and not commit.persist(job.items.filter(receipt__run__status__in=LIVE).exists):
        api.cancel(remote.id)
    job.look_again()


def _collect(job: Job, api: BatchAPI, remote: Remote) -> None:
    # Failures wait for the end, since a request that is also there as a reply was bought.
    failures: dict[UUID, outcomes.Outcome] = {}
    alike: dict[str, outcomes.Outcome] = {}
    results = api.results(remote)
    while chunk := list(islice(results, outcomes.CHUNK)):
        bodies: dict[UUID, values.Json] = {}
        for result in chunk:
            if (pk := submission.item_id(result.id)) and isinstance(error := result.outcome, ProviderError):
                if (said := f"{error.kind} {error.unbilled} {error}") not in alike:
                    alike[said] = outcomes.failed(api.scrubbed(error))
                failures.setdefault(pk, alike[said])
            elif pk:
                bodies.setdefault(pk, result.outcome)
        for page in job.pages(BatchItem.objects, bodies):
            outcomes.deliver(job, {item.pk: _read(api, queue.request_of(item), bodies[item.pk]) for item in page})
    absent = len(set(outcomes.ids_of(job.items)) - failures.keys())
    if absent > remote.uncounted and not remote.unbilled:
        raise ProviderError(f"Its results lack {absent - remote.uncounted:,} of those that the vendor counts.")
    outcomes.deliver(job, failures)
    missing = unanswered(
        f"The batch ended as {remote.status!r:.40} with no result for this request.", unbilled=remote.unbilled
    )
    outcomes.deliver_rest(job, outcomes.failed(missing))


def _read(api: BatchAPI, request: Request, body: values.Json) -> outcomes.Outcome:
    try:
        return outcomes.replied(api.serving(request).reply(body, request))
    except ProviderError as error:
        return outcomes.failed(api.scrubbed(error))
