"""Whether the database answers, has our tables, and is set up for several processes that must lose nothing."""

from collections.abc import Iterator
from typing import Any

from django.db import Error, connections
from django.db.migrations.executor import MigrationExecutor

from smith_django.management.doctor.findings import Finding, failed, listed, passed, warned
from smith_django.management.tables import migrate_command
from smith_django.models import Run
from smith_django.models.base import alias

CONNECT_SECONDS = 10


def connection() -> Iterator[Finding]:
    database: Any = connections[alias()]
    if database.vendor == "postgresql":  # psycopg would wait for over two minutes
        database.settings_dict["OPTIONS"].setdefault("connect_timeout", CONNECT_SECONDS)
    try:
        _value(database, "SELECT 1")
    except Error as error:
        yield failed(
            f"{database.alias!r} cannot be reached: {error}", f"Start it, or mend DATABASES[{database.alias!r}]."
        )
    else:
        version = ".".join(map(str, database.get_database_version()))
        yield passed(f"{database.alias!r} is {database.display_name} {version}.")


def migrations() -> Iterator[Finding]:
    database = connections[alias()]
    executor = MigrationExecutor(database)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes(Run._meta.app_label))
    if plan:
        yield failed(f"Not applied: {listed([migration for migration, _ in plan])}.", f"Run {migrate_command()}.")
        return
    ours = {model._meta.db_table for model in Run._meta.app_config.get_models()}
    if missing := sorted(ours - set(database.introspection.table_names())):
        remedy = "Restore them from a backup. If the migration was faked, unapply it with --fake and apply it again."
        yield failed(f"The migrations are recorded, but tables are missing: {listed(missing)}.", remedy)
    else:
        yield passed("All are applied.")


def fitness() -> Iterator[Finding]:
    database = connections[alias()]
    found = list(_of_sqlite(database) if database.vendor == "sqlite" else _of_postgresql(database))
    yield from found or [passed("It suits several processes at once, and keeps what it has committed.")]


def missing_sqlite_options(database: Any) -> dict[str, Any]:
    """The OPTIONS that a file still needs if the web process and workers are to share it."""
    options, missing = database.settings_dict["OPTIONS"], dict[str, Any]()
    if str(options.get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        missing["transaction_mode"] = "IMMEDIATE"
    if options.get("timeout", 5) < 5:
        missing["timeout"] = 20
    if "journal_mode=wal" not in (given := options.get("init_command", "")).lower().replace(" ", ""):
        missing["init_command"] = ";".join(filter(None, [given.rstrip("; "), "PRAGMA journal_mode=WAL"]))
    return missing


def _of_sqlite(database: Any) -> Iterator[Finding]:
    where = f"DATABASES[{database.alias!r}]"
    if database.is_in_memory_db():
        yield failed("It is in memory, so no run outlives this process.", f"Give {where} a file as its NAME.")
        return
    missing = missing_sqlite_options(database)
    if _value(database, "PRAGMA journal_mode") == "wal":  # the file remembers it
        missing.pop("init_command", None)
    harms = {
        "transaction_mode": "Your own transactions fail at once with 'database is locked' while a worker writes.",
        "timeout": "Your own queries give up on a locked file after less than 5 seconds.",
        "init_command": "Without write-ahead logging, readers and the writer block each other.",
    }
    for option, value in missing.items():
        yield warned(harms[option], f'Set "{option}": {value!r} in {where}["OPTIONS"].')
    if database.settings_dict["ATOMIC_REQUESTS"]:
        yield warned("With ATOMIC_REQUESTS, every request keeps the workers from writing.", f"Turn it off in {where}.")
    if not _value(database, "PRAGMA synchronous"):
        yield warned("With synchronous off, a power cut can corrupt the file.", "Remove that PRAGMA.")


def _of_postgresql(database: Any) -> Iterator[Finding]:
    if _value(database, "SHOW transaction_read_only") == "on":
        yield failed("It is read-only.", "Point this alias at the primary, as a user who may write.")
    # A pooler greets its client with a process id of its own making.
    if _value(database, "SELECT pg_backend_pid()") != database.connection.info.backend_pid:
        yield warned(
            "It is behind a pooler. That is safe, but nothing is prepared, and workers may find runs only by polling.",
            "For the most speed, connect the workers directly.",
        )
    for name in ("fsync", "synchronous_commit"):
        if _value(database, f"SHOW {name}") == "off":
            message = f"With {name} off, a crash of the server can forget a paid reply, or that a tool has run."
            yield warned(message, f"Turn {name} on.")
    level = _value(database, "SHOW default_transaction_isolation")
    if (chosen := database.settings_dict["OPTIONS"].get("isolation_level")) is not None:
        level = type(database.isolation_level)(chosen).name.lower().replace("_", " ")
    if level not in ("read committed", "read uncommitted"):
        message = f"Transactions are {level}, so workers that share a ledger or a parent run keep aborting each other."
        yield warned(message, "Use read committed, the default.")


def _value(database: Any, query: str) -> Any:
    with database.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0]
