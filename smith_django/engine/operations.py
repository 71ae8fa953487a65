"""Starting runs: what stands behind `start`, `run`, `ask` and their async forms."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from string.templatelib import Template
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from django.db import connections

from smith_django import conf, signals
from smith_django.declare import asking
from smith_django.declare.agent import Agent, AskOptions
from smith_django.declare.workflow import StartOptions, Workflow
from smith_django.engine import creation
from smith_django.engine.drive import drive
from smith_django.errors import InvalidOperation, RunFailed, RunUnfinished
from smith_django.journal import Lease
from smith_django.journal.lease import PATIENCE_SECONDS, calling_lease
from smith_django.models import Run
from smith_django.models.base import alias
from smith_django.store import commit, hooks, leases, pool

#: `ask` has nothing to return from a parked run, so it sleeps through an ordinary rate limit.
ASK_PATIENCE_SECONDS = 65.0


def start(workflow: type[Workflow[Any]], input: Any, **options: Unpack[StartOptions]) -> Run:
    run, context = creation.create(workflow, input, claimed=False, **options)
    if context and run.status == Run.Status.QUEUED:
        hooks.emit(signals.runs_queued, runs=[run])
    return run


def run(workflow: type[Workflow[Any]], input: Any, **options: Unpack[StartOptions]) -> Run:
    return _run(workflow, input, PATIENCE_SECONDS, options)


def ask[T](agent: type[Agent[T]], text: str | Template, **options: Unpack[AskOptions]) -> T:
    run = _run(asking.workflow_for(agent), asking.input_for(text), ASK_PATIENCE_SECONDS, options)
    if run.status != Run.Status.SUCCEEDED:
        raise RunUnfinished(f"{agent.name} has not answered: run {run.pk} is {run.status}. {run.reason}", run)
    output: T = agent._meta.revive(run.output_data)
    return output


def _run(workflow: type[Workflow[Any]], input: Any, patience: float, options: Mapping[str, Any]) -> Run:
    refuse_transaction(f"{workflow.__name__} cannot run")
    if within := calling_lease.get():
        within.has_spent = True
    run, context = creation.create(workflow, input, claimed=True, within=within, **options)
    lease = Lease(run, patience=patience)
    if context and run.status == Run.Status.RUNNING:
        drive(lease, context)
    if not context or run.status in (Run.Status.QUEUED, Run.Status.RUNNING):
        lease = _see_through(run, patience)
    if lease.run.status == Run.Status.FAILED and lease.run.next_transition:
        message = f"{run.workflow} failed at {lease.run.next_transition}: {lease.run.error}"
        raise RunFailed(message, lease.run) from lease.error
    return lease.run


def refuse_transaction(what: str) -> None:
    if pool.in_transaction(connections[alias()]):
        raise InvalidOperation(
            f"{what} inside a transaction, because a rollback would erase the record of money spent. "
            "Use start(), which joins the transaction; under ATOMIC_REQUESTS, mark the view non_atomic_requests."
        )


def _see_through(run: Run, patience: float) -> Lease:
    """Advance a run that was started before, or wait while another process does."""
    this, delay = Run.objects.filter(pk=run.pk), 0.02

    lease = Lease(run)
    while run.is_live:
        if claimed := commit.persist(lambda: leases.claim_if_due(this)):
            drive(lease := Lease(run := claimed[0], patience=patience))
        elif current := commit.persist(this.first):
            lease = Lease(run := current)
        else:
            raise RunUnfinished(f"Run {run.pk} was deleted before it ended.", run)
        if run.status not in (Run.Status.QUEUED, Run.Status.RUNNING) or pool.solo():
            break
        time.sleep(delay)
        delay = min(delay * 2, conf.settings().POLL_SECONDS)
    return lease


async def briefly[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call on the thread that has the caller's connection, as the ORM's async methods do."""
    return await sync_to_async(function)(*args, **kwargs)


async def at_length[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call on a new thread, so that waiting on a model blocks neither the event loop nor the ORM's one thread."""
    if await briefly(pool.solo):
        return await briefly(function, *args, **kwargs)

    def call() -> T:
        with pool.engine_thread():
            return function(*args, **kwargs)

    executor = ThreadPoolExecutor(1, "smith-run")
    try:
        return await sync_to_async(call, thread_sensitive=False, executor=executor)()
    finally:
        executor.shutdown(wait=False)
