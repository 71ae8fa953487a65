"""How a step that calls several agents begins and ends."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from smith_django import conf, values
from smith_django.agents import Answer, check_workflow_output, user_turn
from smith_django.agents.attachments import recorded
from smith_django.agents.history import SEED
from smith_django.declare import templates, untrusted
from smith_django.declare.agent import Agent
from smith_django.declare.pattern import Pattern
from smith_django.declare.transitions import AgentInput, read_input
from smith_django.declare.wrapping import fence, unwrap, wrap_if_cut
from smith_django.engine.results import StepResult, output_into
from smith_django.journal import Cursor
from smith_django.providers import Message


def turns_from(given: AgentInput | None, cursor: Cursor) -> list[Message]:
    """The user turn for an option such as `input`. This runs user code."""
    if given is None:
        return []
    value = _read(given, cursor)
    turn = user_turn("" if value is None else value)
    return [turn | {"content": wrap_if_cut(turn["content"])} if callable(given) else turn]


def _read(given: AgentInput, cursor: Cursor) -> Any:
    """A template wraps what it inserts, so a function that returns one may see untrusted text as it is."""
    model: Any = cursor.snapshot.kind.model
    if not (callable(given) and untrusted.is_in_model(model)):
        return read_input(given, untrusted.wrapped(cursor.context()))
    # Only its result shows which kind of function it is. A wrong guess costs a second call, and is still safe.
    from_plain = cache(lambda: given(cursor.context()))
    from_wrapped = cache(lambda: given(untrusted.wrapped(cursor.context())))
    if (templates.is_written_in(given) or templates.is_all(from_wrapped())) and templates.is_all(from_plain()):
        return from_plain()
    return from_wrapped()


def opening(transition: Pattern, cursor: Cursor) -> list[Message]:
    """The step's input, read once so that every round and every replay sees the same."""
    if transition.input is None:
        return []
    read: list[Message] = cursor.at("input").remember(
        lambda: recorded(cursor.run, cursor.lease.invoke(turns_from, transition.input, cursor))
    )
    return read


def briefed(cursor: Cursor, asked: Sequence[Message], brief: str) -> list[Message]:
    """Add words of our own to the system prompt; but not where they would let a blank input pass for one."""
    if asked and not _said(asked) and not cursor.run.message_count:
        return list(asked)
    return [{"role": "system", "content": brief}, *asked]


def _said(turns: Sequence[Message]) -> list[Message]:
    return [turn for turn in turns if turn["content"].strip()]


def seed_of(answer: Answer) -> list[Message]:
    """The seed messages, if that call opened the conversation. The step must then store them."""
    return [message for message in answer.messages if SEED in message]


def passed_on(output: values.Json, *, by: type[Agent[Any]]) -> values.Json:
    """An agent's output as another agent's input. It is wrapped if the output's model has an untrusted field."""
    model = by._meta.output_type
    return fence(unwrap(user_turn(output)["content"])) if model and untrusted.is_in_model(model) else output


def assistant_turn(value: object) -> Message:
    return {"role": "assistant", "content": user_turn(value)["content"]}


def conclude(transition: Pattern, cursor: Cursor, asked: Sequence[Message], data: values.Json) -> StepResult:
    """Check and keep the output. The history gains what was asked and what came of it, not the work between."""
    text = values.dumps(data)
    values.check_limits(data, text, f"The output of {transition.name}", conf.settings().MAX_CONTEXT_BYTES)
    check_workflow_output(cursor, cursor.lease.invoke(transition.revive, data))
    messages = () if transition.isolated else [*_said(asked), assistant_turn(data)]
    # A field that cannot take the output is no fault of the agents', so a retry keeps their work.
    with cursor.at("into").blamed():
        result = output_into(cursor, transition.into, data, messages=messages)
    return result if result.context else replace(result, context=cursor.snapshot)
