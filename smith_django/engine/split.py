"""One step, taken by the host in phases, so that its own rows commit along with the first and the last.

The fence is a random token in the run's `worker` column, which each phase extends on condition that it is there.
It is written in the host's transaction and savepoint, and so exists exactly if those commit. Whoever takes the run
away clears the column.
"""

import copy
import secrets
import threading
from dataclasses import replace
from datetime import timedelta
from typing import Any, NoReturn

from django.db import OperationalError, connections

from smith_django import signals, values
from smith_django.budgets import holds
from smith_django.declare.policies import seconds
from smith_django.declare.prepared import PreparedStep
from smith_django.declare.transitions import Transition
from smith_django.declare.waits import Delay, Timed
from smith_django.engine import fitting, nudges, progress
from smith_django.engine.checkpoints import Advance, Visit, unsnapped_guess
from smith_django.engine.creation import PATIENCE_SECONDS
from smith_django.engine.operations import ASK_PATIENCE_SECONDS
from smith_django.engine.step import record_step, take_step
from smith_django.errors import DeclarationError, InvalidInput, InvalidOperation, RunUnfinished
from smith_django.failures import Failure
from smith_django.journal import Held, Journal, Lease, LeaseLost, Paused
from smith_django.models import Run, clock
from smith_django.models.base import alias
from smith_django.store import commit, hooks, leases, pool
from smith_django.store.writes import Update, above

OVERDUE = (
    "A split step was not committed by its deadline. Bring your own records up to date, and then call retry(): "
    "the step goes on from its journal."
)
_BEGUN = "/begun"
_REASONS = {
    "prepared": "A split step is prepared, and is waiting to be claimed.",
    "claimed": "A split step is claimed, and is waiting to be executed.",
    "begun": "A split step has begun, and is waiting to be committed.",
}


def prepare(run: Run, timeout: timedelta | float) -> PreparedStep:
    try:
        deadline = clock.Now(seconds(timeout, "timeout"))
    except DeclarationError as error:
        raise InvalidInput(str(error)) from None

    def attempt() -> PreparedStep:
        lease = Lease(current := nudges.locked(run))
        _check_splittable(lease)
        prepared = PreparedStep(
            run_id=run.pk,
            step=current.step + 1,
            transition=current.next_transition,
            definition=current.definition_digest,
            token=secrets.token_hex(16),
        )
        waiting = {"status": Run.Status.WAITING, "awaiting": Run.Awaiting.HOST, "wake_at": deadline}
        mark = {"worker": _mark(prepared), "reason": _REASONS["prepared"], "lease_epoch": lease.epoch + 1}
        progress.write(lease, waiting | mark)
        return prepared

    prepared = commit.transact(attempt, PATIENCE_SECONDS, repeatable=False)
    commit.persist(run.refresh_from_db, PATIENCE_SECONDS)
    return prepared


def _check_splittable(lease: Lease) -> None:
    run = lease.run
    if run.status != Run.Status.QUEUED:
        raise InvalidOperation(
            f"Run {run.pk} is {run.status}, and only a queued run's step can be prepared. {run.reason} "
            "To be ahead of the workers, prepare it in the transaction that starts, retries or commits it."
        )
    if not leases.runnable().filter(pk=run.pk).exists():
        raise InvalidOperation(f"This process lacks the code for run {run.pk}. Prepare it in one that is up to date.")
    try:
        fitting.load_context(lease)
    except (Held, Paused) as misfit:
        raise InvalidOperation(f"The step cannot be prepared. {misfit}") from None
    transition = _next_transition(lease)
    step = f"The {transition.kind} {transition.name} cannot be split"
    if isinstance(transition, Timed | Delay) or getattr(transition, "distributed", False):
        raise InvalidOperation(f"{step}, as it waits for a signal, a timer or other runs. Leave it to a worker.")
    if any((getattr(transition, "mode", None) or agent.mode) != "sync" for agent in transition.agents()):
        raise InvalidOperation(f'{step}, as it may wait for a batch. Leave it to a worker, or use mode="sync".')
    if transition.transactional and transition.retry:
        raise InvalidOperation(f"{step}, as its retry policy would wait inside your transaction. Remove the policy.")


def _next_transition(lease: Lease) -> Transition:
    return lease.workflow._meta.transitions[lease.run.next_transition]


def execute(prepared: PreparedStep) -> ExecutedStep:
    _refuse_transaction()  # before claiming, so that the mistake costs nothing
    return claim(prepared).execute()


def _mark(prepared: PreparedStep) -> str:
    return f"split/{prepared.token}"


def claim(prepared: PreparedStep, *, from_another: bool = False) -> ClaimedStep:
    run = _read(prepared)
    if run.worker.endswith(_BEGUN):
        raise InvalidOperation(
            f"The step {prepared.transition} has begun, so it cannot be claimed again. Commit its result; "
            "if that is lost, the run is held at its deadline, and retry() goes on from the journal."
        )
    if run.worker != _mark(prepared) and not from_another:
        raise InvalidOperation(
            f"The step {prepared.transition} has been claimed already. If its claimant is gone, call recover()."
        )
    mark = f"{_mark(prepared)}/{secrets.token_hex(16)}"
    _move(run, mark, "claimed")
    return ClaimedStep(prepared, mark)


def _read(prepared: PreparedStep) -> Run:
    """The run, if this step is still prepared in it and this process has the code that it was prepared under."""
    this = Run.objects.filter(pk=prepared.run_id, step=prepared.step - 1, worker__startswith=_mark(prepared))
    run: Run | None = commit.persist(this.first, PATIENCE_SECONDS)
    if run is None or (run.next_transition, run.definition_digest) != (prepared.transition, prepared.definition):
        raise InvalidOperation(
            f"Run {prepared.run_id} has no such prepared step. Its transaction has not committed or was rolled back; "
            "or the step has since been committed, cancelled or held. Look at the run, and prepare again."
        )
    if run.workflow_class._meta.digest != prepared.definition or run.semantics_version > leases.SEMANTICS_VERSION:
        raise InvalidOperation(
            f"{run.workflow} is not declared here as it was when the step was prepared. Use a process with "
            "that code; or let the run be held at its deadline, and retry() it."
        )
    return run


def _move(run: Run, mark: str, phase: str) -> None:
    """Replace the mark that `run` was read with. The new one is unique, which settles a lost acknowledgement."""
    change = {"worker": mark, "reason": _REASONS[phase]}
    op = Update(Run, run.pk, change, {"worker": run.worker, "wake_at": above(clock.Now())}, required=True)
    if not commit.write([op], landed=Run.objects.filter(pk=run.pk, worker=mark).exists, patience=PATIENCE_SECONDS):
        raise InvalidOperation(
            f"The step {run.next_transition} was taken by someone else, or is past its deadline. Look at the run."
        )
    vars(run).update(change)


class _Local:
    """Something that means nothing outside the process, and the object, that it was made in."""

    def __init__(self, prepared: PreparedStep) -> None:
        self.prepared = prepared
        self._process = leases.worker_name()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} cannot be copied or pickled. Pass on its `prepared` instead.")

    def _check_process(self) -> None:
        if self._process != leases.worker_name():
            raise InvalidOperation(f"A {type(self).__name__} does not pass to a forked process. Use it in its own.")


class ClaimedStep(_Local):
    """The authority to execute a prepared step, once."""

    def __init__(self, prepared: PreparedStep, mark: str) -> None:
        super().__init__(prepared)
        self._mark = mark
        self._unused = threading.Lock()

    def execute(self) -> ExecutedStep:
        """Do the step's work, in no transaction. Its calls and receipts commit as they are made.

        A step that must wait, as for an approval, raises `RunUnfinished` and is left prepared, to be executed again.
        """
        self._check_process()
        _refuse_transaction()
        if not self._unused.acquire(blocking=False):
            raise InvalidOperation("This claim has been used. A claim executes its step once.")
        run = _read(self.prepared)
        if run.worker != self._mark:
            raise InvalidOperation("This claim is void: it was rolled back, or someone has recovered the step.")
        _move(run, self._mark + _BEGUN, "begun")
        lease = Lease(run, patience=ASK_PATIENCE_SECONDS)
        try:
            return self._execute(lease)
        except LeaseLost:
            raise _unfinished(run, "was cancelled, or held at its deadline") from None

    def _execute(self, lease: Lease) -> ExecutedStep:
        run = lease.run
        if run.tokens_held:
            holds.charge_lost(run)
        journal = Journal.read(lease)
        try:
            context = fitting.load_context(lease)
            visit = Visit(lease, _next_transition(lease), context, unsnapped_guess(run, context))
            return ExecutedStep(self.prepared, visit, journal)
        except Paused as pause:
            journal.flush()
            again = {"worker": _mark(self.prepared), "reason": values.label(f"A split step: {pause.reason}", 1000)}
            lease.write([Update(Run, run.pk, again | {"active_seconds": lease.active_seconds}, {"worker": run.worker})])
            raise _unfinished(run, "must wait; execute its prepared step again later") from None
        except Held as held:
            _leave(lease, status=Run.Status.HELD, reason=values.label(str(held), 1000))
            raise _unfinished(run, "is held") from None


class ExecutedStep(_Local):
    """A step whose work is done, and whose checkpoint is still to be written."""

    def __init__(self, prepared: PreparedStep, visit: Visit, journal: Journal) -> None:
        super().__init__(prepared)
        self._visit, self._journal = visit, journal
        self._advance = None if visit.transition.transactional else take_step(visit, journal, _keep_back)
        visit.lease.run.active_seconds = visit.lease.active_seconds  # the time until the commit is the host's

    @property
    def error(self) -> Failure | None:
        """Why the work failed, wherever `on_failure` routes the run."""
        data = self._checkpoint().get("error_data")
        return Failure(**data) if data else None

    @property
    def failed(self) -> bool:
        return self.error is not None

    @property
    def output(self) -> Any:
        data = self._checkpoint().get("output_data")
        return None if data is None else self._visit.transition.revive(copy.deepcopy(data))

    def _checkpoint(self) -> dict[str, Any]:
        if self._advance is None:
            raise InvalidOperation("A compute runs in commit(), so its result is not known yet. Commit it first.")
        return self._advance.checkpoint

    def commit(self) -> Run:
        """Write the checkpoint in the caller's transaction, and return the run. After a rollback, call it again.

        A run with more to do is left queued: for the workers, or for `prepare_step` in this same transaction.
        """
        self._check_process()
        # A lease keeps what it writes, and the host may yet roll that back.
        lease = Lease(copy.copy(self._visit.lease.run))
        try:
            with commit.atomic():
                lease.confirm()
                self._record(replace(self._visit, lease=lease))
                _leave(lease, status=Run.Status.QUEUED if lease.run.is_live else lease.run.status, reason="")
        except LeaseLost:
            raise InvalidOperation(
                f"The step {self.prepared.transition} has been committed already, or its run was cancelled or held. "
                "Let your transaction roll back, and look at the run."
            ) from None
        except Held as held:
            raise InvalidOperation(f"The step {self.prepared.transition} cannot be committed. {held}") from None
        run: Run = commit.persist(Run.objects.filter(pk=lease.run.pk).get, PATIENCE_SECONDS)
        return run

    def _record(self, visit: Visit) -> None:
        if not visit.transition.transactional:
            assert self._advance is not None
            record_step(visit, self._journal, self._advance, self.error)
            return
        advance = take_step(visit, replace(self._journal, lease=visit.lease))
        if isinstance(visit.lease.error, OperationalError):
            raise visit.lease.error  # a deadlock is the transaction's failure, and not the step's
        self._advance = advance


def _keep_back(visit: Visit, journal: Journal, advance: Advance, failure: Failure | None) -> Advance:
    return advance


def _leave(lease: Lease, **columns: Any) -> None:
    """End the host's hold on the run, and tell whoever is next."""
    run = lease.run
    progress.adopt(lease, progress.write(lease, columns | {"awaiting": ""}))
    if run.status == Run.Status.QUEUED:
        hooks.emit(signals.runs_queued, runs=[run])
    elif signals.run_stopped.receivers:
        hooks.emit(signals.run_stopped, run=commit.persist(Run.objects.filter(pk=run.pk).get))


def _unfinished(run: Run, what: str) -> RunUnfinished:
    current = commit.persist(Run.objects.filter(pk=run.pk).first) or run
    return RunUnfinished(f"Run {run.pk} {what}. {current.reason}".strip(), current)


def _refuse_transaction() -> None:
    if pool.in_transaction(connections[alias()]):
        raise InvalidOperation(
            "A prepared step cannot execute inside a transaction, because a rollback would erase the record of money "
            "spent. Execute it after the commit, as with transaction.on_commit(), or mark the view non_atomic_requests."
        )


def hold_overdue() -> list[Run]:
    held = leases.hold_overdue(Run.objects.all(), OVERDUE)
    for run in held:
        hooks.emit(signals.run_stopped, run=run)
    return held
