"""Turns a model's final reply into the agent's output."""

from dataclasses import dataclass
from functools import cache
from itertools import islice
from string.templatelib import Template
from typing import Any

from pydantic import BaseModel, ValidationError

from smith_django import conf
from smith_django.agents.prompt import as_text
from smith_django.declare import templates
from smith_django.declare.agent import Agent
from smith_django.declare.context import ContextType, describe_problems
from smith_django.declare.wrapping import wrap_if_cut
from smith_django.errors import OutputBlank, OutputError, OutputInvalid, OutputRefused, OutputTruncated
from smith_django.journal import Cursor
from smith_django.providers import Reply

MAX_PROBLEMS = 20


@dataclass(frozen=True)
class Accepted:
    #: Text, or the agent's pydantic model.
    output: Any
    #: What the history and the stream keep of it.
    text: str


def check_stop(agent: type[Agent[Any]], reply: Reply, cap: int) -> None:
    """Refuse a reply that did not end normally, before any tool in it runs."""
    if reply.stop == "length" and (reply.tool_calls or agent.on_truncation != "accept"):
        if reply.stop_reason == "model_context_window_exceeded":
            message = f"The reply to {agent.name} was truncated by the model's context window. Send it less."
            raise OutputTruncated(message, kind="context_length")
        raise OutputTruncated(f"The reply to {agent.name} was truncated at {cap} tokens. Raise max_tokens.")
    if reply.stop == "refusal":
        raise OutputRefused(f"The model refused to answer {agent.name}.")
    if reply.stop == "other":
        raise OutputError(f"The reply to {agent.name} ended abnormally, with {reply.stop_reason!r}.", retryable=True)


def read_output(cursor: Cursor, agent: type[Agent[Any]], reply: Reply) -> Accepted:
    instance, text = agent(), reply.text
    # Each hook takes a copy of the context, which is worth avoiding when it is large.
    if agent.after_completion is not Agent.after_completion:
        text = _replacement(cursor.lease.invoke(instance.after_completion, text, cursor.context()), text)
    if not text.strip():
        raise OutputBlank(f"The reply to {agent.name} was blank.")
    output: Any = text
    if (output_type := agent._meta.output_type) is not None:
        text = _unfenced(text)
        try:
            output = cursor.lease.invoke(output_type.model_validate_json, text)
        except ValidationError as error:
            raise _invalid(f"is not a valid {output_type.__name__}", describe_problems(error, MAX_PROBLEMS)) from None
        output = cursor.lease.invoke(_storable(output_type).snapshot, output).take()
    if agent.check_output is not Agent.check_output and (problems := _problems(cursor, instance, output)):
        raise _invalid(f"fails the checks of {agent.name}", problems)
    return Accepted(output, text)


@cache
def _storable(output_type: Any) -> ContextType[Any]:
    """An output is stored and read back as a context is, so the same rules keep it exact."""
    return ContextType(output_type)


def _replacement(given: Any, text: str) -> str:
    if isinstance(given, BaseModel):
        return given.model_dump_json(by_alias=True, round_trip=True)
    return text if given is None else as_text(given, "What after_completion gave", conf.settings().MAX_CONTEXT_BYTES)


def _unfenced(text: str) -> str:
    """Models whose API cannot enforce a schema like to put their JSON in a Markdown code block."""
    bare = text.strip()
    if bare.startswith("```") and bare.endswith("```"):
        return bare[3:-3].removeprefix("json").strip()
    return text


def _problems(cursor: Cursor, instance: Agent[Any], output: Any) -> str:
    def listed(found: Any) -> list[str]:
        if found is None or isinstance(found, bool):
            return ["it was rejected"] if found is False else []
        return [
            _problem(each) for each in islice([found] if isinstance(found, str | Template) else found, MAX_PROBLEMS)
        ]

    try:
        found = cursor.lease.invoke(instance.check_output, output, cursor.context())
        return "; ".join(filter(None, cursor.lease.invoke(listed, found)))  # a generator's body runs only now
    except ValueError as error:
        return _problem(error) or "it was rejected"


def _problem(given: object) -> str:
    return wrap_if_cut(templates.as_message(given)[:1000])


def _invalid(verdict: str, problems: str) -> OutputInvalid:
    problems = problems.rstrip(".")
    return OutputInvalid(f"The reply {verdict}: {problems}.", details={"problems": problems})
