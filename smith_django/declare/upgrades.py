"""How a workflow reads the runs that its earlier versions stored: renamed states and migrated contexts."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from smith_django import values
from smith_django.errors import InvalidContext, suggest

if TYPE_CHECKING:
    from smith_django.declare.definition import Definition
    from smith_django.declare.workflow import Workflow


def current_name(renames: Mapping[str, str], name: str) -> str:
    for _ in renames:  # renames may chain, and no chain is longer than this
        name = renames.get(name, name)
    return name


def context_version(workflow: type[Workflow[Any]]) -> int:
    return len(workflow.context_migrations) + 1


def migrate(workflow: type[Workflow[Any]], data: dict[str, Any], version: int) -> dict[str, Any]:
    """Bring a context that was stored under `version` up to the workflow's own."""
    if version > context_version(workflow):
        raise InvalidContext(f"The context has version {version}, and this code knows {context_version(workflow)}.")
    for number in range(version, context_version(workflow)):
        try:
            migrated = workflow.context_migrations[number](values.loads(values.dumps(data)))
            if not isinstance(migrated, dict | frozendict):
                raise TypeError("it must return the new dict")
            data = values.to_json(migrated, "The context", 2**62)
        except Exception as error:
            raise InvalidContext(
                f"The migration from version {number} raised {type(error).__name__}: {error}."
            ) from error
    return data


def problems(definition: Definition) -> Iterator[str]:
    workflow = definition.workflow
    migrations = workflow.context_migrations
    if set(migrations) != set(range(1, len(migrations) + 1)) or not all(map(callable, migrations.values())):
        yield "context_migrations must give a function for each old version from 1, with no gap: {1: f, 2: g}."
    yield from _rename_problems("renamed_states", workflow.renamed_states, definition.states)
    yield from _rename_problems("renamed_transitions", workflow.renamed_transitions, definition.transitions)
    if len(set(workflow.renamed_transitions.values())) < len(workflow.renamed_transitions):
        yield "renamed_transitions gives two transitions one name, whose journals could not be told apart."


def _rename_problems(option: str, renames: Mapping[str, str], names: Collection[str]) -> Iterator[str]:
    for old in renames:
        if old in names:
            yield f"{option}: {old!r} is still in use, so a run stored there is ambiguous. Choose a new name."
        elif (new := current_name(renames, old)) not in names:
            yield f"{option}: {old!r} leads to {new!r}, which does not exist. {suggest(new, names)}"
