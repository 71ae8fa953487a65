"""The writes by which a lease's holder changes its run. Each raises the version, so each lands once."""

import math
import time
from collections.abc import Sequence
from typing import Any

from smith_django import conf, signals, values
from smith_django.engine import nudges
from smith_django.journal import Lease, LeaseLost, Paused
from smith_django.models import Run, clock
from smith_django.store import commit, hooks, leases
from smith_django.store.writes import Op, Update

_UNLEASED = {"worker": "", "wake_at": None}


def write(lease: Lease, columns: dict[str, Any], ops: Sequence[Op] = (), *, enclosed: bool = False) -> dict[str, Any]:
    """Write under the fence, and return the columns for `adopt`. `enclosed` says that it ends a transaction."""
    run, lease_seconds = lease.run, conf.settings().LEASE_SECONDS
    columns = columns | {"version": run.version + 1, "active_seconds": lease.active_seconds}
    if "status" in columns:
        columns = _UNLEASED | columns
    elif time.monotonic() - lease.renewed_at > lease_seconds / 2:
        columns["wake_at"] = leases.lease_end()  # the heartbeat is late, as it is behind a long compute on SQLite

    def send(more: Sequence[Op] = (), *, in_transaction: bool = False, **where: Any) -> bool:
        return commit.write(
            [*more, lease.fence(columns, **where), *ops],
            landed=lambda: lease.is_at(run.version + 1),
            # A frozen worker's open transaction would otherwise keep the run from every other.
            idle_timeout=lease_seconds if in_transaction or enclosed else 0,
            last=enclosed and not in_transaction,
        )

    def end_and_tell_watchers() -> None:
        lock_parent = [Update(Run, run.parent_id)] if run.awaited else []
        if not (run.awaited and send(lock_parent, in_transaction=True, watched=False)):
            if not send(lock_parent, in_transaction=True):
                raise LeaseLost
            nudges.wake_followers([run.pk])
        if run.awaited:
            nudges.pass_on_place(run)

    if "ended_at" not in columns:
        if not send():
            raise LeaseLost
    elif run.awaited or not send(watched=False):
        commit.transact(end_and_tell_watchers, commit.PATIENCE_SECONDS)
    return columns


def adopt(lease: Lease, columns: dict[str, Any]) -> None:
    """Bring the lease's copy of the run up to a write that has committed."""
    now = time.monotonic()
    lease.counted_at = now
    if isinstance(columns.get("wake_at"), clock.Now):
        lease.renewed_at = now
        columns = columns | {"wake_at": None}
    vars(lease.run).update(columns)


def park(lease: Lease, pause: Paused) -> bool:
    """Leave the run waiting; or return False if an answer has come since its journal was read."""
    run, seconds = lease.run, pause.until - time.monotonic()
    columns = _UNLEASED | {
        "status": Run.Status.WAITING,
        "reason": values.label(pause.reason, 1000),
        "awaiting": pause.awaiting,
        "wake_at": clock.Now(seconds) if math.isfinite(seconds) else None,
        "takeovers": 0,
        "version": run.version + 1,
        "active_seconds": lease.active_seconds,
    }
    if commit.write([lease.fence(columns, nudges=lease.nudges)], landed=lambda: lease.is_at(run.version + 1)):
        adopt(lease, columns)
        return True
    lease.confirm()
    lease.nudges = commit.persist(Run.objects.filter(pk=run.pk).values_list("nudges", flat=True).first) or 0
    return False


def hold(lease: Lease, reason: str) -> None:
    adopt(lease, write(lease, {"status": Run.Status.HELD, "reason": values.label(reason, 1000), "takeovers": 0}))


def release(lease: Lease) -> None:
    adopt(lease, write(lease, {"status": Run.Status.QUEUED, "takeovers": 0}))
    hooks.emit(signals.runs_queued, runs=[lease.run])


def abandon(lease: Lease) -> None:
    """End the lease now, as if this worker had died, so that the takeover counts against the step."""
    commit.write([lease.fence({"wake_at": clock.Now(), "worker": ""}, status=Run.Status.RUNNING)], patience=0)
