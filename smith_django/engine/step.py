"""Takes one step: its attempts, and then its checkpoint."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from smith_django import signals
from smith_django.engine import checkpoints, progress
from smith_django.engine.checkpoints import Advance, Visit
from smith_django.engine.kinds import perform
from smith_django.errors import InvalidOperation, TooManySteps
from smith_django.failures import Failure, as_blamed
from smith_django.journal import Cursor, Held, Journal, LeaseLost
from smith_django.journal.cursor import RESTART
from smith_django.models import Approval, Checkpoint
from smith_django.store import commit, hooks, pool
from smith_django.store.writes import Update

logger = logging.getLogger("smith_django")

#: How often a compute is run again, at no cost in attempts, after the database rolled it back.
MAX_RERUNS = 5

type Recorder = Callable[[Visit, Journal, Advance, Failure | None], Advance]


def take_step(visit: Visit, journal: Journal, record: Recorder | None = None) -> Advance:
    """Record the step as succeeded or failed, or raise an `Interrupt`. `record` stands in for `record_step`."""
    record = record or record_step
    lease, transition = visit.lease, visit.transition
    if lease.run.step >= lease.workflow.max_steps:
        error = TooManySteps(f"The run has taken its max_steps of {lease.workflow.max_steps}. Is it in a loop?")
        return record(visit, journal, checkpoints.failed(visit, Failure.of(error), 1, may_route=False), None)
    _check_kind(journal, transition.kind)
    cursor = Cursor(journal, visit.context, (transition.kind,))
    while True:
        failed = cursor.at("failed")
        if failed.position not in journal.memos:
            try:
                return _attempt(visit, cursor, record)
            except Exception as error:
                lease.error = error
                if failure := _note_retry(visit, failed, error):
                    journal.flush()
                    return record(visit, journal, checkpoints.failed(visit, failure, cursor.attempt), failure)
        failed.wait_out(f"Waiting to retry {transition.name}.")
        cursor = replace(cursor, number=cursor.number + 1, generation=journal.memos[failed.position]["generation"])


def _check_kind(journal: Journal, kind: str) -> None:
    for position in (*journal.calls, *journal.memos):
        if (recorded := position.split("/")[1]) != kind:
            name = journal.lease.run.next_transition
            raise Held(f"The step {name} began as {recorded}, and the code now declares it as {kind}. {RESTART}")


def _attempt(visit: Visit, cursor: Cursor, record: Recorder) -> Advance:
    cursor.check_may_go_on()
    if visit.transition.transactional:
        return _attempt_in_transaction(visit, cursor)
    result = perform(visit.transition, cursor)
    return record(visit, cursor.journal, checkpoints.succeeded(visit, result, cursor.attempt), None)


def _attempt_in_transaction(visit: Visit, cursor: Cursor) -> Advance:
    lease = visit.lease
    for reruns in count():
        written = None
        with pool.borrowed() as connection:
            try:
                with commit.atomic(for_user_code=True):
                    advance = checkpoints.succeeded(visit, perform(visit.transition, cursor), cursor.attempt)
                    written = progress.write(lease, advance.run, advance.ops, enclosed=True)
                break
            except LeaseLost:
                lease.confirm()  # the rollback may have undone whatever broke the fence
                raise InvalidOperation(
                    "A compute cannot cancel its own run, or an ancestor, since it could then never commit. "
                    "Do that in an effect, or with transaction.on_commit."
                ) from None
            except Exception as error:
                passing = not connection.in_atomic_block and commit.recover(connection, error)
                # Asking also waits for a lost database, so an outage uses up no reruns.
                if (written or passing) and lease.is_at(lease.run.version + 1):
                    logger.exception("Run %s committed a step, and then this was raised.", lease.run.pk)
                    break
                if not passing or reruns == MAX_RERUNS:
                    raise
    assert written is not None
    return _adopt(visit, advance, written)


def _note_retry(visit: Visit, failed: Cursor, error: Exception) -> Failure | None:
    """Journal that the step will start over; or else return the failure that ends it."""
    whole = failed.position.removesuffix("/failed")
    retry, failure = visit.transition.retry, as_blamed(error, whole)
    if retry is None or failed.number >= retry.attempts or not retry.covers(failure):
        return failure
    unsafe = failed.journal.unsafe_call(f"{failed.number}/")
    if failure.ran and not unsafe:  # an effect's Retry covers what its body raises, and not a body that ended
        unsafe = failed.journal.calls.get(whole)
    if unsafe:
        note = f"The step was not started over: the {unsafe.kind} {unsafe.name!r} had run, and is not replay_safe."
        return replace(failure, message=f"{failure.message} {note}")
    generation = failed.generation + (retry.rotates_keys(failure) or failure.new_idempotency_key)
    failed.note({"error": failure.as_data(), "generation": generation}, due_in=retry.delay(failed.number))
    moot = [Update(Approval, approval.pk, {"current": None}) for approval in failed.journal.approvals.values()]
    failed.journal.write(moot)
    failed.journal.approvals.clear()
    return None


def record_step(visit: Visit, journal: Journal, advance: Advance, failure: Failure | None) -> Advance:
    watcher = journal.watcher
    ops = [*advance.ops, *watcher.last_ops(failure)] if watcher else advance.ops
    _adopt(visit, advance, progress.write(visit.lease, advance.run, ops))
    if watcher:
        hooks.after_commit(watcher.committed)
    return advance


def _adopt(visit: Visit, advance: Advance, written: dict[str, object]) -> Advance:
    progress.adopt(visit.lease, written)
    visit.lease.add_to_history(advance.messages)
    visit.lease.on_progress()
    if signals.step_ended.receivers:
        hooks.emit(signals.step_ended, run=visit.lease.run, checkpoint=Checkpoint.as_stored(advance.checkpoint))
    return advance
