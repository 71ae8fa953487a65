"""Reading what a run's agents said and captured, and adding to its history from outside."""

from collections.abc import Mapping, Sequence
from typing import Any

from smith_django import conf, values
from smith_django.agents import history
from smith_django.agents.messages import accept_messages
from smith_django.declare import templates
from smith_django.declare.step import ToolResult
from smith_django.engine import checkpoints
from smith_django.engine.nudges import locked
from smith_django.errors import InvalidInput, InvalidOperation
from smith_django.models import Call, Memo, Run
from smith_django.store import commit
from smith_django.store import history as stored_history
from smith_django.store.writes import Update

MAX_MESSAGES = 100
MAX_BYTES = conf.MIB


def read(run: Run) -> list[dict[str, Any]]:
    stored = commit.persist(lambda: stored_history.read(run))
    return [history.without(m, "raw", *history.OURS) for m in history.masked(stored, None, True)]


def append(run: Run, given: Sequence[Mapping[str, Any]]) -> str:
    if not isinstance(given, list | tuple) or not 1 <= len(given) <= MAX_MESSAGES:
        raise InvalidInput(f"append_messages takes a list of 1 to {MAX_MESSAGES} messages.")
    messages = accept_messages(templates.render(given), "The messages", MAX_BYTES)
    if any(message["role"] == "system" for message in messages):
        raise InvalidInput("A system message cannot be appended from outside. Use Workflow.inject_state.")

    def attempt() -> None:
        current = locked(run)
        if not current.is_live:
            raise InvalidOperation(f"Run {run.pk} has ended. Start the next turn with after=run.")
        prompts = Memo.objects.filter(run=run.pk, step=current.step + 1, current=True, position__endswith="/prompt")
        if current.status == Run.Status.RUNNING or prompts.exists():
            raise InvalidOperation(f"Run {run.pk} is in the middle of a step. Append when it waits, or is queued.")
        counted = Update(Run, run.pk, {"message_count": current.message_count + len(messages)})
        commit.write([checkpoints.append_messages(current, current.step, messages), counted])

    commit.transact(attempt, repeatable=False)
    commit.persist(run.refresh_from_db)
    return values.digest(messages)


def tool_results(run: Run) -> list[ToolResult]:
    """What tools captured in the steps that have ended, leaving out attempts that were started over."""
    calls = Call.objects.filter(run=run.pk, current=True, step__lte=run.step)
    last_attempt: dict[int, int] = {}
    for step, position in calls.values_list("step", "position"):
        last_attempt[step] = max(last_attempt.get(step, 0), _place(position)[0][0])
    found = calls.filter(kind=Call.Kind.TOOL, status=Call.Status.SUCCEEDED).defer("arguments")
    return [
        ToolResult(call.name, call.step, call.result["captured"])
        for call in sorted(found, key=lambda call: (call.step, _place(call.position)))
        if "captured" in call.result and _place(call.position)[0][0] == last_attempt[call.step]
    ]


def _place(position: str) -> list[tuple[int, str]]:
    """A key that sorts positions as they were asked for, whichever call happened to start first."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in position.split("/")]
