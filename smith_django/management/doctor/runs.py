"""The stored runs: whether they are moving, whether they fit the code, and whether the money adds up."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import Error
from django.db.models import Count, Min

from smith_django import conf
from smith_django.declare.asking import find_workflow
from smith_django.declare.upgrades import context_version
from smith_django.engine.fitting import Misfit, fit
from smith_django.management.doctor import trials
from smith_django.management.doctor.findings import MAX_LISTED, Finding, failed, listed, passed, warned
from smith_django.management.wording import counted
from smith_django.models import Batch, BatchItem, Ledger, Run, clock
from smith_django.models.clock import Now
from smith_django.store import leases

#: How late a run must be before that means nobody is coming for it.
LATE_SECONDS = 60
#: Queues are watched for three of a worker's polls, and no longer than this.
WATCH_SECONDS = 10
PAGE = 200


def workers() -> Iterator[Finding]:
    found = [*_overdue(), *_unserved()]
    yield from found or [passed("No run is overdue, or left in a queue.")]


def _overdue() -> Iterator[Finding]:
    late = Run.objects.filter(wake_at__lte=Now(-LATE_SECONDS))
    for status, what in [(Run.Status.WAITING, "Past their deadline"), (Run.Status.RUNNING, "Lost by their worker")]:
        if runs := _some(late.filter(status=status)):
            yield failed(f"{what} for over a minute, and not picked up: {runs}.", _start_sweeping())


def _unserved() -> Iterator[Finding]:
    queued = leases.runnable().filter(status=Run.Status.QUEUED)
    queues = {row["queue"]: row for row in queued.values("queue").annotate(count=Count("pk"), oldest=Min("created_at"))}
    # A run does not record when it was queued, so watch whether the next in each queue is taken.
    heads = {
        name: queued.filter(queue=name).order_by("-priority", "id").values("pk", "lease_epoch").first()
        for name in queues
    }
    deadline = time.monotonic() + min(3 * conf.settings().POLL_SECONDS, WATCH_SECONDS)
    while (heads := {name: head for name, head in heads.items() if head and queued.filter(**head).exists()}) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.1)
    busy = Run.objects.filter(status=Run.Status.RUNNING, wake_at__gt=Now())
    for name in sorted(heads):
        runs = counted(queues[name]["count"], "run")
        is_old = queues[name]["oldest"] < clock.timestamp() - timedelta(seconds=LATE_SECONDS)
        if not busy.filter(queue=name).exists():
            start = "manage.py smith_worker" if _dispatcher() == "worker" else "its task worker, and smith_sweep"
            message = f"The queue {name!r} has {runs}, and nothing is taking them."
            yield (failed if is_old else warned)(message, f"Start {start}, and check that it serves this queue.")
        elif is_old:
            yield warned(f"The queue {name!r} has {runs} behind busy workers.", "Add workers, or concurrency.")


def _dispatcher() -> str:
    return conf.settings().DISPATCHER


def _start_sweeping() -> str:
    return "Start manage.py smith_worker." if _dispatcher() == "worker" else "Run manage.py smith_sweep --every 5."


def batches() -> Iterator[Finding]:
    late, found = Now(-LATE_SECONDS), []
    if count := BatchItem.objects.filter(batch=None, due_at__lte=late).count():
        found.append(failed(f"Nothing has put {counted(count, 'waiting request')} in a batch.", _start_sweeping()))
    if ids := _some(Batch.objects.filter(due_at__lte=late)):
        found.append(failed(f"Nothing is looking after these batches: {ids}.", _start_sweeping()))
    for batch in Batch.objects.filter(due_at__isnull=False).exclude(error="").order_by("pk")[:MAX_LISTED]:
        remedy = "It will be tried again. If this lasts, check the provider's key and its limits."
        found.append(warned(f"The {batch} at {batch.model} met an error: {batch.error}", remedy))
    yield from found or [passed("No batch is overdue or in trouble.")]


def held() -> Iterator[Finding]:
    runs, found = Run.objects.filter(status=Run.Status.HELD), []
    groups = runs.values_list("workflow", "reason").annotate(count=Count("pk")).order_by("-count", "workflow", "reason")
    for workflow, reason, _ in (shown := list(groups[:MAX_LISTED])):
        found.append(warned(f"Held in {workflow}: {_some(runs.filter(workflow=workflow, reason=reason))}.", reason))
    if (others := runs.count() - sum(count for *_, count in shown)) > 0:
        found.append(warned(f"Held for other reasons: {counted(others, 'run')}.", "See them in the admin."))
    moving = Run.objects.filter(status__in=[Run.Status.QUEUED, Run.Status.RUNNING])
    if stuck := _some(moving.filter(takeovers__gte=leases.SUSPECT_AFTER)):
        remedy = "Look in the workers' logs for a crash, or for a kill for lack of memory."
        found.append(warned(f"Stuck at a step that keeps losing its worker: {stuck}.", remedy))
    yield from found or [passed("No run is held or stuck.")]


def deploy() -> Iterator[Finding]:
    """Every live run is tried, since a changed type or validator leaves a workflow's digest as it was."""
    live = Run.objects.live().exclude(workflow__startswith=trials.PREFIX).order_by("pk")
    live = live.defer("output_data", "outcome_data", "error_data")
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], list[UUID]] = defaultdict(list)
    total, page = 0, list(live[:PAGE])
    while page:
        for run in page:
            if why := _misfit(run):
                counts[run.workflow, why] += 1
                if len(examples[run.workflow, why]) < MAX_LISTED:
                    examples[run.workflow, why].append(run.pk)
        total, page = total + len(page), list(live.filter(pk__gt=page[-1].pk)[:PAGE])
    for (workflow, why), count in counts.most_common(MAX_LISTED):
        yield failed(f"Runs of {workflow} do not fit this code: {listed(examples[workflow, why], count)}.", why)
    if others := sum(count for _, count in counts.most_common()[MAX_LISTED:]):
        yield failed(f"Unfit for other reasons: {counted(others, 'run')}.", "Mend those above, and look again.")
    if not counts:
        yield passed(f"The code fits the {counted(total, 'live run')}." if total else "There is no live run.")


def _misfit(run: Run) -> str:
    if (workflow := find_workflow(run.workflow)) is None:
        return "No installed app declares that workflow. Put it back, give its old name as `name`, or cancel the runs."
    if run.semantics_version > leases.SEMANTICS_VERSION or run.context_version > context_version(workflow):
        return "Newer code has had them, and this code will leave them alone. Deploy that code."
    try:
        fit(run)
    except Misfit as misfit:
        return str(misfit)
    except Error:
        raise
    except Exception as error:
        return f"Reading their context raised {type(error).__name__}. Mend its validators or context_migrations."
    return ""


def ledgers() -> Iterator[Finding]:
    if keys := list(Ledger.objects.out_of_balance().values_list("key", flat=True)):
        remedy = "Find what changed their rows or their receipts, and then call recount() on each."
        yield failed(f"These ledgers differ from their receipts: {listed(keys)}.", remedy)
    else:
        count = Ledger.objects.count()
        yield passed(f"The receipts add up for {counted(count, 'ledger')}." if count else "There is no ledger.")


def _some(runs: Any) -> str:
    first = list(runs.order_by("pk").values_list("pk", flat=True)[:MAX_LISTED])
    return listed(first, runs.count()) if first else ""
