"""Pauses one tool call until a person has decided on it."""

import time
from contextlib import suppress
from copy import copy
from typing import Any

from pydantic import ValidationError

from smith_django import conf, signals, values
from smith_django.declare.tools import Tool
from smith_django.declare.wrapping import wrap_if_cut
from smith_django.errors import ToolError
from smith_django.journal import Cursor, Held, Paused
from smith_django.journal.cursor import RESTART
from smith_django.models import Approval, Run, clock
from smith_django.store import commit, hooks
from smith_django.store.writes import Insert, Update


def approved(cursor: Cursor, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments once the call may run, or raise the `ToolError` that tells the model why it may not."""
    # One that was asked for still binds if the tool has since stopped needing it.
    approval = cursor.journal.approvals.get(cursor.position)
    if approval is None and tool.approval_seconds is None:
        return arguments
    if approval is None:
        approval = _ask(cursor, tool, arguments)
    _await_decision(cursor, approval)
    if approval.status == Approval.Status.EXPIRED:
        raise ToolError("Nobody approved this call in time, so it was not made.")
    if approval.status == Approval.Status.DENIED:
        raise ToolError(f"A person denied this call, so it was not made. {wrap_if_cut(approval.reason)}".strip())
    if _shown(arguments) == approval.arguments:
        return arguments
    with suppress(ValidationError):  # a default may be new, or be the time
        reread: dict[str, Any] = cursor.lease.invoke(tool.read_arguments, approval.arguments)
        if _shown(reread) == approval.arguments:
            return reread
    raise Held(f"The code can no longer call {tool.name} with just the arguments that were approved. {RESTART}")


def _shown(arguments: dict[str, Any]) -> values.Json:
    return values.to_json(arguments, "The tool's arguments", conf.settings().MAX_CONTEXT_BYTES)


def _await_decision(cursor: Cursor, approval: Approval) -> None:
    if approval.status == Approval.Status.PENDING:
        if (left := cursor.journal.seconds_left(cursor.position)) > 0:
            raise Paused(f"Waiting for approval to call {approval.tool}.", left, Run.Awaiting.APPROVAL)
        # Either this or a decision finds it pending, and never both.
        expiry = {"status": Approval.Status.EXPIRED}
        cursor.journal.write([Update(Approval, approval.pk, expiry, {"status": Approval.Status.PENDING})])
        commit.persist(approval.refresh_from_db)


def _ask(cursor: Cursor, tool: Tool, arguments: dict[str, Any]) -> Approval:
    seconds = tool.approval_seconds or 0
    row = cursor.new_entry(
        tool=tool.name,
        arguments=_shown(arguments),
        status=Approval.Status.PENDING,
        created_at=clock.timestamp(),
        due_at=clock.Now(seconds),
    )
    cursor.journal.write([Insert(Approval, row)], lambda: Approval.objects.filter(pk=row["id"]).exists())
    cursor.journal.approvals[cursor.position] = approval = Approval.as_stored(row)
    cursor.journal.deadlines[cursor.position] = time.monotonic() + seconds
    hooks.emit(signals.approval_requested, run=cursor.run, approval=copy(approval))
    return approval
