"""The checks of `smith_doctor`. Each is a function that yields findings, and may raise whatever it meets."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from smith_django.errors import SmithError
from smith_django.management.doctor import database, project, runs, services, trials
from smith_django.management.doctor.findings import Finding, failed, skipped, without_secrets

__all__ = ["Finding", "examine"]

_STORED = ("settings", "database", "migrations")

#: In order: each check's name, its function, and the checks that it is no use without.
CHECKS: list[tuple[str, Callable[[], Iterable[Finding]], tuple[str, ...]]] = [
    ("settings", project.settings, ()),
    ("system", project.system, ("settings",)),
    ("database", database.connection, ()),
    ("migrations", database.migrations, ("database",)),
    ("fitness", database.fitness, ("database",)),
    ("workflows", project.workflows, ("settings",)),
    ("keys", project.keys, ("settings",)),
    ("prices", project.prices, ("settings",)),
    ("streams", project.streams, ("settings",)),
    ("tracing", project.tracing, ("settings",)),
    ("artifacts", services.artifacts, _STORED),
    ("dispatcher", services.dispatcher, ("settings",)),
    ("workers", runs.workers, _STORED),
    ("batches", runs.batches, _STORED),
    ("held", runs.held, _STORED),
    ("deploy", runs.deploy, _STORED),
    ("ledgers", runs.ledgers, _STORED),
    ("durability", trials.durability, _STORED),
    ("live", trials.live, _STORED),
]


def examine(**asked_for: bool) -> Iterator[Finding]:
    """Run the checks. One that is named in `asked_for` runs only if that is true."""
    broken: set[str] = set()
    for name, check, needs in CHECKS:
        if not asked_for.get(name, True):
            found: Iterable[Finding] = [skipped("It was not asked for.", f"Pass --{name}.")]
        elif missing := [each for each in needs if each in broken]:
            found = [skipped(f"It needs the {missing[0]} check to pass.")]
        else:
            found = _surviving(check)
        for finding in found:
            if finding.status == "fail":
                broken.add(name)
            yield without_secrets(replace(finding, check=name))


def _surviving(check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except Exception as error:
        message = str(error) if isinstance(error, SmithError) else f"{type(error).__name__}: {error}"
        yield failed(message, "Mend that, and run smith_doctor again.")
