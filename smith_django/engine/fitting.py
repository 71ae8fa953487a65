"""Checks that a stored run still fits the code, before any of that code runs."""

from typing import Any

from smith_django.declare.context import Snapshot
from smith_django.declare.upgrades import current_name
from smith_django.engine import progress
from smith_django.errors import InvalidContext
from smith_django.journal import Held, Lease, Paused
from smith_django.models import Call, Run, clock
from smith_django.store import commit
from smith_django.store.writes import Update

#: How long after newer code last had a run the older code leaves it alone, rather than hold it.
DEPLOY_SECONDS = 900.0
LOOK_AGAIN_SECONDS = 2.0


class Misfit(Exception):
    """Says why a stored run does not fit its workflow as that is declared now."""


def fit(run: Run) -> tuple[str, str, Snapshot[Any]]:
    """The run's state, next transition and context in today's terms. Nothing is written."""
    workflow = run.workflow_class
    state = current_name(workflow.renamed_states, run.state)
    if state not in workflow._meta.states:
        raise Misfit(f"{run.workflow} no longer has the state {state!r}. Add it to renamed_states.")
    transition = workflow._meta.transitions.get(current_name(workflow.renamed_transitions, run.next_transition))
    if transition is None or not transition.starts_from(state):
        name = run.next_transition
        raise Misfit(f"{run.workflow} no longer has {name!r} from the state {state!r}. Add it to renamed_transitions.")
    try:
        return state, transition.name, Snapshot(workflow._meta.context, commit.persist(run.migrated_context_data))
    except InvalidContext as error:
        raise Misfit(f"The stored context no longer fits. {error} Add to context_migrations.") from None


def load_context(lease: Lease) -> Snapshot[Any]:
    run, definition = lease.run, lease.workflow._meta
    try:
        state, name, context = fit(run)
    except Misfit as misfit:
        if run.definition_digest != definition.digest:
            leave_to_newer_code(run, (run.redefined_at or run.created_at).timestamp(), str(misfit))
        raise Held(f"{misfit} The run's data is untouched: deploy code that fits, and then call retry().") from None
    if (run.definition_digest, run.state, run.next_transition) != (definition.digest, state, name):
        effects = run.calls.filter(step=run.step + 1, kind=Call.Kind.EFFECT).values_list("pk", flat=True)
        renamed = commit.persist(lambda: list(effects.all())) if name != run.next_transition else []
        columns = {"state": state, "next_transition": name, "definition_digest": definition.digest}
        ops = [Update(Call, pk, {"name": name}) for pk in renamed]
        progress.adopt(lease, progress.write(lease, columns | {"redefined_at": clock.timestamp()}, ops))
    return context


def leave_to_newer_code(run: Run, stamped: float, misfit: str) -> None:
    """Pause if the other code had the run, at `stamped`, after this code was loaded, as in a rolling deploy."""
    recent = clock.timestamp().timestamp() - stamped < DEPLOY_SECONDS
    if recent and stamped > run.workflow_class._meta.loaded_at:
        raise Paused(f"Waiting for a worker with other code. {misfit}", LOOK_AGAIN_SECONDS) from None
