"""Creates a run, or finds the one that its key already names."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib.auth import get_user_model

from smith_django import signals, values
from smith_django.artifacts import writing
from smith_django.budgets import limits
from smith_django.declare.context import Snapshot
from smith_django.declare.upgrades import context_version
from smith_django.declare.workflow import StartOptions, Workflow
from smith_django.engine import turns
from smith_django.errors import DeclarationError, InvalidContext, InvalidInput, KeyConflict, TooLarge, suggest
from smith_django.journal import Lease
from smith_django.models import Run, clock
from smith_django.models.base import new_id
from smith_django.store import commit, hooks, leases
from smith_django.store.writes import Insert
from smith_django.tracing import live

#: A caller such as a web request should hear of a lost database soon.
PATIENCE_SECONDS = 10
MAX_DEPTH = 32


def new_row(workflow: type[Workflow[Any]], context: Snapshot[Any]) -> dict[str, Any]:
    """The columns that every queued run starts with."""
    definition = workflow._meta
    return {
        "id": new_id(),
        "workflow": workflow.name,
        "input": context.data,
        "created_at": clock.timestamp(),
        "status": Run.Status.QUEUED,
        "state": workflow.initial,
        "next_transition": definition.first_from[workflow.initial],
        "definition_digest": definition.digest,
        "context_version": context_version(workflow),
        "semantics_version": leases.SEMANTICS_VERSION,
        "queue": workflow.queue,
        "priority": workflow.priority,
    }


def family_columns(parent: Run) -> dict[str, Any]:
    """What makes a new run a child: it acts for its parent's owner, and spends under its ancestors' limits."""
    if len(lineage := parent.lineage) > MAX_DEPTH:
        raise TooLarge(f"Child runs are nested {MAX_DEPTH} deep. Does {parent.workflow} start itself without end?")
    family = {"parent_id": parent.pk, "root_id": lineage[0], "ancestry": [str(pk) for pk in lineage]}
    return family | {"owner_id": parent.owner_id, "traceparent": parent.traceparent}


def claimed_columns() -> dict[str, Any]:
    """What makes a new run this process's own from its first write."""
    return {
        "status": Run.Status.RUNNING,
        "lease_epoch": 1,
        "worker": leases.worker_name(),
        "wake_at": leases.lease_end(),
    }


def create(
    workflow: type[Workflow[Any]],
    input: Any,
    *,
    claimed: bool,
    owner: Any = None,
    key: str | UUID | None = None,
    ledgers: Sequence[str] = (),
    after: Run | None = None,
    within: Lease | None = None,
    **unknown: Any,
) -> tuple[Run, Snapshot[Any] | None]:
    """Return the run, with its context if it is new. `within` is the run whose own code is the caller, if any."""
    for name in unknown:
        raise InvalidInput(f"There is no option {name!r}. {suggest(name, StartOptions.__optional_keys__)}")
    if workflow.abstract or workflow is Workflow:
        raise DeclarationError(
            f"{workflow.__name__} is abstract. Give it `initial` and transitions, or run a subclass."
        )
    if within and owner is None:
        owner = commit.persist(lambda: within.run.owner)
    _check_options(owner, after)
    key = accept_key(key)
    if inherited := [name for run in (after, within and within.run) if run for name in run.ledger_keys or ()]:
        ledgers = [*inherited, *([ledgers] if isinstance(ledgers, str) else ledgers or ())]
    context, input_digest = workflow._meta.context.accept(input)
    row = new_row(workflow, context) | limits.columns(workflow, context, owner, ledgers)
    if within:
        row |= family_columns(within.run)
    if owner is not None:
        row["owner_id"] = owner.pk
    if key is not None:
        identity = values.digest([workflow.name, owner and str(owner._meta.pk.to_python(owner.pk)), key])
        row |= {"key": key, "identity": identity, "input_digest": input_digest}
    if traceparent := live.traceparent():
        row["traceparent"] = traceparent
    if claimed:
        row |= claimed_columns()
    stored = row

    def insert() -> bool:
        nonlocal stored
        if within:
            within.write([])  # the fence, so that a cancellation either sees this child or prevents it
        stored, inserted = _insert_after(row, after) if after else (row, _insert(row))
        return inserted

    if context.uploads:
        inserted = writing.put_with(Run.as_stored(row), context.uploads, insert, PATIENCE_SECONDS)
    else:
        inserted = commit.transact(insert, PATIENCE_SECONDS) if after or within else insert()
    if not inserted:
        return _existing(row, context), None
    run = Run.as_stored(stored)
    run.owner = owner
    hooks.emit(signals.run_started, run=run)
    return run, context


def _insert(row: dict[str, Any]) -> bool:
    def landed() -> bool:
        return bool(Run.objects.filter(pk=row["id"]).exists())

    return commit.write([Insert(Run, row, required=True)], landed=landed, patience=PATIENCE_SECONDS)


def _insert_after(row: dict[str, Any], after: Run) -> tuple[dict[str, Any], bool]:
    row = row | {"after_id": after.pk}
    if turns.watch_turn_ahead(after.pk):
        row = {name: value for name, value in row.items() if name not in claimed_columns()}
        row |= {"status": Run.Status.WAITING, "in_line": True, "reason": "Waiting for the previous turn to end."}
    # The lock keeps pruning away until the caller's transaction ends.
    elif not Run.objects.filter(pk=after.pk).select_for_update(no_key=True).values_list("pk"):
        raise InvalidInput("The run given as `after` has been deleted. Start a new conversation.")
    return row, _insert(row)


def _existing(row: dict[str, Any], context: Snapshot[Any]) -> Run:
    found = Run.objects.filter(identity=row["identity"]) if "identity" in row else Run.objects.filter(pk=row["id"])
    run: Run = commit.persist(found.get, PATIENCE_SECONDS)
    same = run.input_digest == row.get("input_digest", "") or run.input == context.data
    with suppress(InvalidContext):
        same = same or Snapshot(context.kind, run.input).take() == context.take()
    if not same or run.after_id != row.get("after_id"):
        raise KeyConflict(f"The key {run.key!r} already names run {run.pk}, which had different input. Use a new key.")
    return run


def _check_options(owner: Any, after: Run | None) -> None:
    if owner is not None and not (isinstance(owner, get_user_model()) and owner.pk is not None):
        raise InvalidInput(f"owner must be a saved user or None, not {owner.__class__.__name__}.")
    if after is not None and not isinstance(after, Run):
        raise InvalidInput(f"after must be a Run, not {type(after).__name__}.")
    if after is not None and after.owner_id != (owner and owner._meta.pk.to_python(owner.pk)):
        raise InvalidInput("The run given as `after` has a different owner. Pass the same owner for each turn.")


def accept_key(key: str | UUID | None) -> str | None:
    """A UUID is the same key as its text."""
    if isinstance(key, UUID):
        return str(key)
    if key is not None and not (isinstance(key, str) and key.strip() and key == values.label(key, 255)):
        raise InvalidInput("key must be None, a UUID, or a string of 1 to 255 characters with no NUL.")
    return key
