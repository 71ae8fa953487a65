"""Reads a run's history, which begins with that of the turns before it."""

from typing import Any
from uuid import UUID

from django.db import connections
from django.db.models.expressions import RawSQL

from smith_django.models import Message, Run
from smith_django.models.base import alias
from smith_django.models.run import LIVE

_TURNS = f"""
    WITH RECURSIVE turns (id, after_id, age) AS (
        SELECT id, after_id, 0 FROM {Run._meta.db_table} WHERE id = %s
        UNION ALL
        SELECT run.id, run.after_id, age + 1 FROM {Run._meta.db_table} run JOIN turns ON run.id = turns.after_id
    )
"""
_CONVERSATION = f"""{_TURNS}
    SELECT message.id, message.data FROM turns JOIN {Message._meta.db_table} message ON message.run_id = turns.id
    ORDER BY age DESC, message.number
"""
_RECENT = f"""{_TURNS}, places AS (
        SELECT message.id, pinned, ROW_NUMBER() OVER (ORDER BY age, message.number DESC) AS back
        FROM turns JOIN {Message._meta.db_table} message ON message.run_id = turns.id
    )
    SELECT message.id, message.data, back, (SELECT COUNT(*) FROM places) AS total
    FROM places JOIN {Message._meta.db_table} message ON message.id = places.id WHERE places.pinned OR back <= %s
"""
_IN_USE = f"""
    WITH RECURSIVE turns (id) AS (
        SELECT COALESCE(root_id, id) FROM {Run._meta.db_table} WHERE status IN ({", ".join(["%s"] * len(LIVE))})
        UNION
        SELECT after_id FROM {Run._meta.db_table} run JOIN turns ON run.id = turns.id WHERE after_id IS NOT NULL
    )
    SELECT id FROM turns
"""

#: Keeps the place of a message that was not fetched.
UNREAD: dict[str, Any] = {"role": "unread"}


def read(run: Run, last: int | None = None) -> list[dict[str, Any]]:
    """Every message; or the `last` few and the pinned ones, with `UNREAD` for each of the rest."""
    if not run.message_count and run.after_id is None:
        return []
    if last is None:
        return [message.data for message in Message.objects.raw(_CONVERSATION, _params(run.pk), using=alias())]
    found: list[Any] = list(Message.objects.raw(_RECENT, [*_params(run.pk), min(last, 2**31)], using=alias()))
    messages = [UNREAD] * (found[0].total if found else 0)
    for message in found:
        messages[-message.back] = message.data
    return messages


def turn_ids(run_id: UUID) -> RawSQL:
    """A subquery for the ids of a run and of the turns before it."""
    return RawSQL(f"{_TURNS} SELECT id FROM turns", _params(run_id))


def roots_in_use() -> RawSQL:
    """A subquery for the ids of the roots of live runs, and of the turns before those."""
    return RawSQL(_IN_USE, [str(status) for status in LIVE])


def _params(run_id: UUID) -> list[Any]:
    return [Run._meta.pk.get_db_prep_value(run_id, connections[alias()])]
