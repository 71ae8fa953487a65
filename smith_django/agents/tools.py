"""Answers the tool calls of one reply. All are admitted before any runs, so a refusal leaves nothing half done."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from string.templatelib import Template
from typing import Any

from pydantic import ValidationError

from smith_django import conf, values
from smith_django.agents.allowance import Allowance
from smith_django.agents.approval import approved
from smith_django.agents.guardrails import enforce
from smith_django.agents.prompt import as_text
from smith_django.artifacts import writing
from smith_django.budgets import limits
from smith_django.declare import templates, untrusted
from smith_django.declare.agent import Agent
from smith_django.declare.artifacts import ArtifactRef
from smith_django.declare.context import describe_problems
from smith_django.declare.step import ToolCall
from smith_django.declare.tools import Tool
from smith_django.declare.wrapping import fence, unwrap
from smith_django.errors import BudgetExceeded, StepError, TooLarge, ToolDenied, ToolError, ToolFailed, suggest
from smith_django.failures import after_running
from smith_django.journal import Cursor, Held
from smith_django.journal.branches import run_branches
from smith_django.models import Call
from smith_django.providers import Message, ToolRequest

logger = logging.getLogger("smith_django")


@dataclass(frozen=True)
class _Asked:
    """One request of a reply."""

    #: The agent call's cursor, which idempotency keys derive from, and the request's own.
    caller: Cursor
    cursor: Cursor
    request: ToolRequest
    repeat: int
    index: int
    batch_size: int

    @property
    def name(self) -> str:
        return values.label(self.request.name, 200)

    def for_user_code(self, arguments: Mapping[str, Any]) -> ToolCall[Any]:
        """A copy of everything, so that no check can alter what the next one, or the tool, is given."""
        place = (self.request.id, self.repeat, self.index, self.batch_size, self.request.arguments)
        return ToolCall(self.cursor.context(), self.caller, self.name, deepcopy(arguments), *place)


def answer_calls(
    cursor: Cursor, round: int, offered: Mapping[str, Tool], requests: Sequence[ToolRequest], allowance: Allowance
) -> list[Message]:
    """Return one result for each request."""
    agent = allowance.agent
    batch = [
        _Asked(cursor, cursor.at(round, "tool", index), request, allowance.count(request), index, len(requests))
        for index, request in enumerate(requests)
    ]
    calls = _recorded(batch)
    branches = {asked.index: _admit(agent, offered, asked) for asked in batch if asked.index not in calls}
    if agent.tool_concurrency == 1:  # in order, so a call that waits for approval holds back those after it
        calls |= {index: branch() for index, branch in branches.items()}
    else:
        made = run_branches(cursor.journal, list(branches.values()), agent.tool_concurrency)
        calls |= zip(branches, made, strict=True)
    return [result_message(asked.request, calls[asked.index].result) for asked in batch]


def result_data(value: object, *, is_error: bool = False, wrap: bool = False) -> dict[str, Any]:
    """What the journal keeps of a tool's return value: the text that the model is shown."""
    text = as_text(value, "The tool's result", conf.settings().MAX_TOOL_RESULT_BYTES)
    return {"content": fence(unwrap(text)) if wrap else text, "is_error": is_error}


def must_wrap(value: object, tools: Sequence[Tool]) -> bool:
    """Whether a result of one of these tools is untrusted as a whole. A template wraps its own values."""
    is_declared = any(tool.returns_untrusted for tool in tools)
    return not isinstance(value, Template) and (is_declared or untrusted.is_in_value(value))


def result_message(request: ToolRequest, result: Mapping[str, Any]) -> Message:
    shown = {"content": result["content"], "is_error": result["is_error"]}
    return {"role": "tool", "tool_call_id": request.id, "name": request.name, **shown}


def _recorded(batch: Sequence[_Asked]) -> dict[int, Call]:
    """By index, the calls that have a result. Every call in doubt is marked before the run is held for one."""
    calls, held = {}, None
    for asked in batch:
        cursor = asked.cursor
        if (begun := cursor.journal.calls.get(cursor.position)) and begun.is_open and begun.replay_safe:
            cursor.at("counted").remember(lambda: True)
        try:
            if call := cursor.recorded(Call.Kind.TOOL, asked.name):
                calls[asked.index] = call
        except Held as stop:
            held = held or stop
    if held:
        raise held
    for call in calls.values():
        if call.error:
            raise call.error.as_error()
    return calls


def _admit(agent: type[Agent[Any]], offered: Mapping[str, Tool], asked: _Asked) -> Callable[[], Call]:
    """Check a request, and return the branch that answers it. A model's mistake is answered by telling it."""
    cursor, tool = asked.cursor, offered.get(asked.request.name)
    try:
        if tool is None:
            raise ToolError(f"There is no tool named {asked.name!r}. {suggest(asked.name, offered)}")
        arguments = _validate(cursor, tool, asked.request)
        for authorize in agent._meta.authorizers(tool):
            _authorize(cursor, authorize, asked.for_user_code(arguments))
        for guardrails in (cursor.lease.workflow._meta.guardrails, agent._meta.guardrails):
            for check in guardrails.for_tool(tool.name):
                enforce(cursor, "tool", check, asked.for_user_code(arguments))
    except ToolError as mistake:
        return partial(_tell, asked, mistake)
    return partial(_call, asked, tool, arguments)


def _call(asked: _Asked, tool: Tool, arguments: dict[str, Any]) -> Call:
    try:
        arguments = approved(asked.cursor, tool, arguments)
    except ToolError as refusal:
        return _tell(asked, refusal)
    return _make(asked, partial(_perform, asked, tool, arguments), replay_safe=tool.replay_safe)


def _tell(asked: _Asked, why_not: ToolError) -> Call:
    return _make(asked, partial(result_data, templates.as_message(why_not), is_error=True), replay_safe=True)


def _validate(cursor: Cursor, tool: Tool, request: ToolRequest) -> dict[str, Any]:
    if request.arguments is None:
        raise ToolError("The arguments must be a JSON object.")
    try:
        arguments: dict[str, Any] = cursor.lease.invoke(tool.read_arguments, request.arguments)
    except ValidationError as error:
        raise ToolError(f"The arguments are not valid: {describe_problems(error)}.") from None
    return arguments


def _authorize(cursor: Cursor, authorize: Callable[..., Any], call: ToolCall[Any]) -> None:
    refused = f"The call of the tool {call.name!r} was refused by {getattr(authorize, '__qualname__', 'authorize')}"
    try:
        verdict = cursor.lease.invoke(authorize, call)
    except ToolError, ToolDenied:
        raise
    except Exception as error:
        raise ToolDenied(f"{refused}, which raised {type(error).__name__}: {error}") from error
    if verdict is None or verdict is False:
        raise ToolDenied(f"{refused}.")
    if verdict is not True:  # a reason for refusing, or a method left uncalled, would be truthy
        raise ToolDenied(f"{refused}, which returned a {type(verdict).__name__}. Return True to allow a call.")


def _make(asked: _Asked, do: Callable[[], dict[str, Any]], *, replay_safe: bool) -> Call:
    cursor = asked.cursor
    row = cursor.new_call(Call.Kind.TOOL, asked.name, arguments=asked.request.arguments, replay_safe=replay_safe)
    # A call that a crash cut short has been counted already.
    counted = cursor.at("counted").position in cursor.journal.memos
    if (call := cursor.start(row, () if counted else limits.count_tool_call(cursor.run))) is None:
        raise BudgetExceeded("The run has used all the tool_calls of its budget.")
    return cursor.complete(call, do)


def _perform(asked: _Asked, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    given = deepcopy(arguments) | ({tool.call_parameter: asked.for_user_code(arguments)} if tool.call_parameter else {})
    try:
        value = asked.cursor.lease.invoke(tool.function, **given)
    except ToolError as error:
        return result_data(templates.as_message(error), is_error=True)
    except StepError:
        raise
    except Exception as error:
        raised = f"The tool {tool.name!r} raised {type(error).__name__}"
        if tool.sensitive:
            raise ToolFailed(f"{raised}.") from None
        raise ToolFailed(f"{raised}: {error}") from error
    with after_running():
        wrap = must_wrap(value, [tool])
        if templates.is_in(value):
            value = asked.cursor.lease.invoke(templates.render, value)
        writing.keep(asked.cursor.run, value)
        return _result(asked, tool, value, wrap=wrap) | _captured(asked, tool, arguments, value)


def _result(asked: _Asked, tool: Tool, value: Any, *, wrap: bool) -> dict[str, Any]:
    """A result that no model should be sent fails the step. The tool has run, so what it gave is kept."""
    try:
        return result_data(value, wrap=wrap)
    except TooLarge as error:
        advice = "Return less, or a reference from call.put_artifact()."
        if not tool.sensitive:
            with suppress(TooLarge):
                text = as_text(value, "The tool's result", conf.settings().MAX_ARTIFACT_BYTES)
                kept = writing.put(asked.cursor.run, ArtifactRef.of(text, f"{tool.name}-result.txt"))
                advice += f" This one is kept as the artifact {kept.name!r}."
        raise TooLarge(f"{error} {advice}") from None
    except ValueError as error:
        why = "" if tool.sensitive else f" {error}"
        raise ToolFailed(f"The tool {tool.name!r} ran, and must return text or what JSON can hold.{why}") from None


def _captured(asked: _Asked, tool: Tool, arguments: dict[str, Any], value: Any) -> dict[str, Any]:
    if not tool.capture:
        return {}
    try:
        if callable(tool.capture):
            value = asked.cursor.lease.invoke(tool.capture, asked.for_user_code(arguments), value)
        data = values.to_json(value, "The captured result", conf.settings().MAX_TOOL_RESULT_BYTES)
    except Exception:  # the tool has run, and its result must be recorded whatever becomes of this
        logger.exception("Run %s could not capture a result of the tool %s.", asked.cursor.run.pk, tool.name)
        return {}
    return {} if data is None else {"captured": data}
