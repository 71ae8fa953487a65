"""Claiming runs, renewing leases and ending them. None of these ever waits on a locked row."""

import os
import secrets
import socket
from collections.abc import Callable, Collection
from functools import cache
from typing import Any
from uuid import UUID

from django.db import connections
from django.db.models import F, Q, Value
from django.db.models.functions import Greatest, Least
from django.db.models.sql import UpdateQuery

from smith_django import conf
from smith_django.declare import registry
from smith_django.declare.asking import runnable_names
from smith_django.declare.upgrades import context_version
from smith_django.forks import after_fork
from smith_django.models import Run
from smith_django.models.base import alias
from smith_django.models.clock import Now
from smith_django.store import commit, pool, reads

#: Raised when a release changes what a stored run means. An older worker leaves a newer run alone.
SEMANTICS_VERSION = 1
#: After losing this many workers a step is a suspect, and is tried with no other run beside it.
SUSPECT_AFTER = 2
SWEEP_BATCH = 500

_HINT = ["id", "workflow", "queue", "priority"]
_UNLEASED: dict[str, Any] = {"lease_epoch": F("lease_epoch") + 1, "worker": "", "wake_at": None}


@cache
def worker_name() -> str:
    """Unique to this process: a restart under the same host name and pid is another worker."""
    return f"{socket.gethostname()[:150]}:{os.getpid()}:{secrets.token_hex(3)}"


after_fork(worker_name.cache_clear)


def lease_end() -> Now:
    return Now(conf.settings().LEASE_SECONDS)


def runnable() -> Any:
    """The runs that this process has the code for. During a deploy, the others are left to workers that do."""
    versions = {name: context_version(workflow) for name, workflow in registry.workflows.items()}
    known = Q(workflow__in=runnable_names(), context_version=1)
    for name, version in versions.items():
        if version > 1:
            known |= Q(workflow=name, context_version__lte=version)
    return Run.objects.filter(known, semantics_version__lte=SEMANTICS_VERSION)


def claimer(runs: Any, *, reused: bool = True) -> Callable[[int], list[Run]]:
    """A function that takes for this process up to so many of the queued `runs`, the most urgent first."""
    ready = runs.filter(status=Run.Status.QUEUED).order_by("-priority", "id")
    taken = {"status": Run.Status.RUNNING, "reason": "", "awaiting": "", "lease_epoch": F("lease_epoch") + 1}
    update = _updater(ready, taken | {"worker": worker_name(), "wake_at": lease_end()}, None, reused=reused)
    return lambda limit: sorted(update(limit), key=lambda run: (-run.priority, run.pk))


def claim(runs: Any, limit: int) -> list[Run]:
    return claimer(runs, reused=False)(limit)


def claim_if_due(run: Any) -> list[Run]:
    """Claim the one run of a queryset if it is queued, or would be by the next sweep."""
    wake_due(run)
    take_over_expired(run)
    return claim(run & runnable(), 1)


def renew(ids: Collection[UUID], seconds: float) -> set[UUID]:
    """Extend leases. The `seconds` since the last time count as active, in case no checkpoint comes to say so."""
    renewed = {"wake_at": lease_end(), "active_seconds": F("active_seconds") + seconds}
    return {run.pk for run in _updater(_ours(ids), renewed, ["id"])(len(ids))}


def release(ids: Collection[UUID]) -> list[Run]:
    """Hand runs back to the queue, with no blame."""
    return _requeue(_ours(ids), len(ids))


def wake_due(runs: Any) -> list[Run]:
    """Queue the waiting `runs` whose time has come."""
    return _requeue(_due(runs.exclude(awaiting=Run.Awaiting.HOST), Run.Status.WAITING), SWEEP_BATCH)


def hold_overdue(runs: Any, reason: str) -> list[Run]:
    """Hold the `runs` whose split step is past its deadline."""
    held = _UNLEASED | {"status": Run.Status.HELD, "awaiting": "", "reason": reason}
    return _updater(_due(runs.filter(awaiting=Run.Awaiting.HOST), Run.Status.WAITING), held, None)(SWEEP_BATCH)


def mark_queued(runs: Any, moment: Now | None) -> list[Run]:
    """Note when some of the queued `runs` were seen in their queue, or with None that they are being sent again."""
    return _updater(runs.filter(status=Run.Status.QUEUED), {"wake_at": moment}, _HINT)(SWEEP_BATCH)


def take_over_expired(runs: Any) -> list[Run]:
    """Queue the `runs` whose worker has stopped renewing their lease."""
    # Past SUSPECT_AFTER a step is blamed only when it starts alone, so a bystander is never held.
    blame = Greatest(F("takeovers"), Least(F("takeovers") + 1, Value(SUSPECT_AFTER)))
    return _requeue(_due(runs, Run.Status.RUNNING), SWEEP_BATCH, takeovers=blame)


def _due(runs: Any, status: str) -> Any:
    return runs.filter(status=status, wake_at__lte=Now()).order_by("wake_at")


def _ours(ids: Collection[UUID]) -> Any:
    return Run.objects.filter(pk__in=ids, status=Run.Status.RUNNING, worker=worker_name())


def _requeue(runs: Any, limit: int, **values: Any) -> list[Run]:
    return _updater(runs, values | _UNLEASED | {"status": Run.Status.QUEUED}, _HINT)(limit)


def _updater(
    runs: Any, values: dict[str, Any], returning: list[str] | None, *, reused: bool = False
) -> Callable[[int], list[Run]]:
    """A function that updates up to so many of the `runs` that no transaction holds, in one statement."""
    database = connections[alias()]
    (change := UpdateQuery(Run)).add_update_values(values)
    update, update_params, _ = reads.compile_sql(change, database)
    select, select_params, _ = reads.compile_sql(runs.values("pk").query, database)
    fields = [field for field in Run._meta.concrete_fields if returning is None or field.attname in returning]
    on_sqlite = database.vendor == "sqlite"
    picked = (
        f"IN ({select} LIMIT %s)" if on_sqlite else f"= ANY(ARRAY({select} LIMIT %s FOR NO KEY UPDATE SKIP LOCKED))"
    )
    query = reads.Query(
        f'{update} WHERE "id" {picked} RETURNING ' + ", ".join(f'"{field.column}"' for field in fields),
        (*update_params, *select_params, reads.Argument(0)),
        Run,
        {field.attname: field.get_col(Run._meta.db_table) for field in fields},
        reused,
    )

    def send(limit: int) -> list[Run]:
        with pool.borrowed() as connection:
            if not on_sqlite:
                return query.fetch(connection, limit)
            if not runs.exists():  # an idle worker should not take SQLite's write lock
                return []
            with commit.atomic():
                return query.fetch(connection, limit)

    return send
