"""Advances a claimed run until it ends, waits, is held, or is lost."""

import logging
from contextlib import suppress
from typing import Any

from smith_django import conf, signals, values
from smith_django.budgets import holds
from smith_django.declare.context import Snapshot
from smith_django.engine import fitting, heartbeat, progress
from smith_django.engine.checkpoints import Visit, unsnapped_guess
from smith_django.engine.step import take_step
from smith_django.journal import Held, Journal, Lease, LeaseLost, Paused, Released
from smith_django.models import Run
from smith_django.store import commit, hooks, leases, reads
from smith_django.tracing import live

logger = logging.getLogger("smith_django")


_reread = reads.compiled(lambda pk: Run.objects.filter(pk=pk).defer("input"))
_reread_totals = reads.compiled(lambda pk: Run.objects.filter(pk=pk).only(*Run.TOTALS))


def drive(lease: Lease, context: Snapshot[Any] | None = None) -> None:
    """Leave `lease.run` as the database has it. Pass `context` for a run that was created a moment ago."""
    run, lost = lease.run, False
    try:
        with heartbeat.keeping(lease), live.within(run):
            _drive(lease, context)
    except LeaseLost:
        lost = True
        logger.info("Run %s was cancelled or taken over, so this worker has left it.", run.pk)
    except BaseException:
        with suppress(Exception):
            progress.abandon(lease)
        raise
    if (stale := lost or run.status == Run.Status.WAITING) or lease.has_spent:
        for current in commit.persist(lambda: (_reread if stale else _reread_totals)(run.pk)):
            vars(run).update({name: value for name, value in vars(current).items() if name != "_state"})
    if not lost and run.status != Run.Status.QUEUED:
        hooks.emit(signals.run_stopped, run=run)
    if not lost and context is None and run.status in (Run.Status.FAILED, Run.Status.HELD):
        # No caller is there to hear of it. The error's message stays in the database, as it may quote anyone.
        cause = f" with {values.one_line(run.error.type)}" if run.error else ""
        logger.warning("Run %s of %s is %s%s, in the state %r.", run.pk, run.workflow, run.status, cause, run.state)


def _drive(lease: Lease, context: Snapshot[Any] | None) -> None:
    if lease.run.tokens_held:
        holds.charge_lost(lease.run)
    try:
        _count_takeover(lease)
        _take_steps(lease, context or fitting.load_context(lease))
    except Held as held:
        progress.hold(lease, str(held))
    except Paused as pause:  # before any step, so there is no answer to miss
        while not progress.park(lease, pause):
            pass
    except Released:
        progress.release(lease)


def _take_steps(lease: Lease, context: Snapshot[Any]) -> None:
    run = lease.run
    resuming = lease.epoch > 1
    unsnapped = unsnapped_guess(run, context)
    while run.status == Run.Status.RUNNING:
        journal = Journal.read(lease) if resuming else Journal(lease, run.step + 1)
        visit = Visit(lease, lease.workflow._meta.transitions[run.next_transition], context, unsnapped)
        try:
            advance = take_step(visit, journal)
        except Paused as pause:
            journal.flush()
            resuming = not progress.park(lease, pause)
        else:
            context, unsnapped, resuming = advance.context, advance.unsnapped, False


def _count_takeover(lease: Lease) -> None:
    run = lease.run
    if run.takeovers >= conf.settings().MAX_TAKEOVERS:
        raise Held(
            f"The step {run.next_transition} has lost its worker {run.takeovers} times. "
            "It may be crashing the process or exhausting its memory. Mend that, and then call retry()."
        )
    if run.takeovers >= leases.SUSPECT_AFTER:
        progress.adopt(lease, progress.write(lease, {"takeovers": run.takeovers + 1}))
