"""Sends a batch once. It is marked before it is sent, and one that bears the mark is looked for, not sent again."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING
from uuid import UUID

from django.db.models import BooleanField, ExpressionWrapper, Q

from smith_django import conf, values
from smith_django.agents import batch as queue
from smith_django.agents.attachments import Files
from smith_django.agents.send import tenant_key
from smith_django.declare.asking import find_workflow
from smith_django.dispatch.batches import keys, outcomes
from smith_django.dispatch.batches.job import Job
from smith_django.errors import ProviderError, SmithError
from smith_django.journal import Lease
from smith_django.models import Batch, BatchItem, Memo
from smith_django.models.clock import Now
from smith_django.providers import Request
from smith_django.store import commit, pool
from smith_django.store.writes import Update, add
lazy from smith_django.providers.batch_apis import batch_api

if TYPE_CHECKING:
    from smith_django.providers.batches import BatchAPI, Refusal, Remote

logger = logging.getLogger("smith_django")

#: How long a vendor may take to list a batch that it has received in full.
LISTING_SECONDS = 300
#: How far the vendor's clock may be from the database's.
SKEW_SECONDS = 2 * 3600
#: How often a vendor that cannot be reached is tried, before the runs are told.
MAX_LOOKS = 10


def submit(job: Job) -> None:
    batch, sendable = job.batch, screened(job)
    if (first := next(sendable, None)) is None:
        job.write(size=0)
        return job.end(batch.error)
    api = batch_api(batch.provider, first[1].api_key)
    lines = (api.line(item.pk.hex, request) for item, request in chain([first], sendable))
    with TemporaryFile() as staged:
        try:
            api.stage(lines, staged, api.endpoint(first[1]), batch.pk.hex)
        except ProviderError as error:
            return _not_taken(job, api, error)
        _create(job, api, staged)


def screened(job: Job) -> Iterator[tuple[BatchItem, Request]]:
    """The requests that are still wanted and still belong together, with their key. The others leave the batch."""
    batch = job.batch
    fresh = Q(receipt__expires_at__gt=Now(queue.HOLD_SECONDS - queue.SEND_SECONDS))
    items = BatchItem.objects.select_related("receipt__run", "receipt__call")
    items = items.defer(*(f"receipt__run__{name}" for name in ("input", "snapshot", "output_data")))
    for page in job.pages(items.annotate(fresh=ExpressionWrapper(fresh, BooleanField()))):
        kept, ended, moved, wanted = [], {}, dict[str, list[UUID]](), _wanted(page)
        put_off: dict[UUID, str] = {}
        for item in page:
            run = item.receipt.run
            if run is None or item.pk not in wanted:
                ended[item.pk] = outcomes.withdrawn("The request was not sent: its run no longer waited for it.")
            elif not vars(item)["fresh"]:
                late = f"The request could not be sent within a day. {batch.error}".strip()
                ended[item.pk] = outcomes.unsent(ProviderError(late, kind="timeout", retryable=True, unbilled=True))
            elif find_workflow(run.workflow) is None:  # left to a worker that has it
                moved.setdefault(item.lane, []).append(item.pk)
            else:
                try:
                    request = queue.request_of(item)
                    key, files = tenant_key(Lease(run), batch.provider), dict(Files(run, request.messages))
                    request = replace(request, api_key=key, files=files)
                    lane = queue.lane(batch_api(batch.provider, request.api_key), request)
                except Exception as error:
                    if isinstance(error, SmithError) and not getattr(error, "retryable", False):
                        ended[item.pk] = outcomes.unsent(error)
                    else:  # a vault or a storage may be away for a moment
                        put_off[item.pk] = type(error).__name__
                    continue
                if lane == batch.lane:
                    kept.append((item, request))
                else:
                    moved.setdefault(lane, []).append(item.pk)
        pool.let_go()
        outcomes.deliver(job, ended)
        for lane, ids in moved.items():
            outcomes.put_back(job, BatchItem.objects.filter(pk__in=ids), queue.window(), lane=lane)
        if put_off:
            _put_off(job, put_off)
        yield from kept


def _put_off(job: Job, raised: dict[UUID, str]) -> None:
    """Only the errors' types are kept, as their text may hold a key."""
    why = f"Reading a request's key or files raised {', '.join(sorted(set(raised.values())))}."
    logger.warning("%d requests of the %s will go in a later one. %s", len(raised), job.batch, why)
    job.write(error=values.label(why, 1000))
    outcomes.put_back(job, BatchItem.objects.filter(pk__in=raised), 10 * conf.settings().BATCH_SECONDS)


def _wanted(page: list[BatchItem]) -> set[UUID]:
    """Those whose run is still in the step, and the attempt at it, that made them."""
    calls = {
        item.pk: call
        for item in page
        if (run := item.receipt.run) and (call := item.receipt.call)
        if run.is_live and call.current and call.is_open and call.step == run.step + 1
    }
    failures = Memo.objects.filter(
        run__in={c.run_id for c in calls.values()}, position__endswith="/failed", current=True
    )
    over = commit.persist(lambda: set(failures.values_list("run", "step", "position")))
    return {
        pk
        for pk, call in calls.items()
        if (call.run_id, call.step, "/".join([*call.position.split("/")[:2], "failed"])) not in over
    }


def _create(job: Job, api: BatchAPI, staged: IO[bytes]) -> None:
    # The deadline is set before the mark, so that a worker which freezes here cannot send after `listed_by`.
    deadline = time.monotonic() + api.provider.timeout
    job.write(
        status=Batch.Status.SUBMITTING,
        size=commit.persist(job.items.count),
        account=keys.account_of(api),
        tenant=api.key is not None,
        sent_at=Now(),
        listed_by=Now(api.provider.timeout + LISTING_SECONDS),
    )
    try:
        remote = api.create(staged, deadline)
    except ProviderError as error:
        # A gateway's error says nothing of what became of the request behind it.
        if error.unbilled and (error.status or 0) < 500 and error.status not in (408, 409):
            job.write(status=Batch.Status.PREPARING)
            return _not_taken(job, api, error)
        job.write(listed_by=Now(LISTING_SECONDS), looks=0)
        raise
    _adopt(job, remote)


def _adopt(job: Job, remote: Remote) -> None:
    """This is not fenced: the vendor has the batch, whoever holds the lease by now. It ends that lease."""
    known = {"status": Batch.Status.SUBMITTED, "remote_id": remote.id, "error": "", "looks": 1, "lease_epoch": add(1)}
    known["due_at"] = Now(0 if remote.done else conf.settings().BATCH_SECONDS)
    commit.write([Update(Batch, job.batch.pk, known, {"status": Batch.Status.SUBMITTING})])


def _not_taken(job: Job, api: BatchAPI, error: ProviderError) -> None:
    if error.retryable and (error.kind == "rate_limit" or job.batch.looks < MAX_LOOKS):
        raise error
    refused(job, api.refusal(error))


def refused(job: Job, refusal: Refusal) -> None:
    """Fail the requests that are at fault, and give the others another batch."""
    batch, error = job.batch, refusal.error
    ids = outcomes.ids_of(job.items)
    others = Batch.objects.filter(lane=batch.lane, status=Batch.Status.SUBMITTED, due_at__isnull=False)
    if refusal.too_much and (error.status != 413 or len(ids) > 1):
        # Behind others it may only have to wait. Alone, it is too large.
        behind = error.status != 413 and commit.persist(others.exclude(pk=batch.pk).exists)
        smaller = {} if behind else {"most": max(len(ids) // 2, 1)}
        outcomes.put_back(job, job.items, 10 * conf.settings().BATCH_SECONDS, **smaller)
    elif refusal.culprits:
        # Places mean nothing once some have left the batch, as they have if this is done again after a crash.
        culprits = refusal.culprits if len(ids) == batch.size else {}
        outcomes.deliver(job, {ids[n]: outcomes.unsent(why) for n, why in culprits.items() if 0 <= n < len(ids)})
        why = "The request was not run: the vendor refused each batch that it was in, for faults in other requests."
        outcomes.try_again(job, ProviderError(why, retryable=True, unbilled=True))
    else:
        outcomes.deliver_rest(job, outcomes.unsent(_unbilled(error)))
    job.end(values.label(str(error), 1000))


def _unbilled(error: ProviderError) -> ProviderError:
    message = f"The batch was not taken. {error}"
    return ProviderError(message, kind=error.kind, retryable=error.retryable, unbilled=True, status=error.status)


def find(job: Job, api: BatchAPI) -> None:
    """Look in the vendor's list for a batch whose submission was never acknowledged."""
    batch, undecided = job.batch, False
    assert batch.sent_at and batch.listed_by
    for remote in api.listing(batch.sent_at.timestamp() - SKEW_SECONDS):
        if remote.created <= batch.listed_by.timestamp() + SKEW_SECONDS:
            if ours := _is_ours(job, api, remote):
                return _adopt(job, remote)
            undecided |= ours is None
    if undecided or not job.should_be_listed:
        return job.look_again()
    if keys.account_of(api) != batch.account:
        raise ProviderError("It is not listed, but the provider's key or address has changed since it was sent.")
    lost = "The vendor never received the batch."
    outcomes.try_again(job, ProviderError(lost, kind="connection", retryable=True, unbilled=True))
    job.end(lost)


def _is_ours(job: Job, api: BatchAPI, remote: Remote) -> bool | None:
    """None if that cannot be told yet: where a batch has no tag, only the ids in its results give it away."""
    if remote.tag is not None:
        return remote.tag == job.batch.pk.hex
    if remote.size != job.batch.size or commit.persist(Batch.objects.filter(remote_id=remote.id).exists):
        return False
    if not remote.done:
        return None
    with closing(api.results(remote)) as results:
        if (result := next(results, None)) is None:
            raise ProviderError(f"The results of {remote.id}, which may be this batch, cannot be read.")
    return (pk := item_id(result.id)) is not None and commit.persist(job.items.filter(pk=pk).exists)


def item_id(custom_id: str) -> UUID | None:
    try:
        return UUID(hex=custom_id)
    except ValueError:
        return None
