"""Checks the messages that a project writes into a history itself."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from smith_django import values
from smith_django.declare.context import describe_problems
from smith_django.errors import InvalidInput, TooLarge
from smith_django.providers import Message

_EXACT = ConfigDict(extra="forbid", strict=True, defer_build=True)
_Name = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]


@with_config(_EXACT)
class _ToolRequest(TypedDict):
    id: _Name
    name: _Name
    arguments: dict[str, Any]


@with_config(_EXACT)
class _Text(TypedDict):
    role: Literal["system", "user"]
    content: str


@with_config(_EXACT)
class _Reply(TypedDict):
    role: Literal["assistant"]
    content: str
    tool_calls: NotRequired[list[_ToolRequest]]


@with_config(_EXACT)
class _Result(TypedDict):
    role: Literal["tool"]
    content: str
    tool_call_id: _Name
    is_error: NotRequired[bool]


_MESSAGES: TypeAdapter[Any] = TypeAdapter(
    list[Annotated[_Text | _Reply | _Result, Field(discriminator="role")]], config=ConfigDict(defer_build=True)
)


def accept_messages(given: Sequence[Mapping[str, Any]], what: str, max_bytes: int) -> list[Message]:
    """Return a copy that every provider will take, or raise `InvalidInput`."""
    try:
        messages: list[Message] = _MESSAGES.validate_python(values.to_json(given, what, max_bytes))
    except ValidationError as error:
        shape = 'must be a list of dicts such as {"role": "user", "content": "Hi"}'
        raise InvalidInput(f"{what} {shape}: {describe_problems(error)}.") from None
    except (ValueError, TooLarge) as error:
        raise InvalidInput(str(error)) from None
    unanswered: dict[str, str] = {}
    for number, message in enumerate(messages):
        where, calls = f"{what}: the message at index {number}", message.get("tool_calls", ())
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                raise InvalidInput(f"{where} answers no open tool call. Put the call, with that id, just before it.")
            message |= {"name": unanswered.pop(message["tool_call_id"]), "is_error": message.get("is_error", False)}
        elif unanswered:
            break
        elif not calls and not message["content"].strip():
            raise InvalidInput(f"{where} is blank. Leave it out.")
        elif len(unanswered := {call["id"]: call["name"] for call in calls}) < len(calls):
            raise InvalidInput(f"{where} has two tool calls with one id. Give each its own.")
    if unanswered:
        raise InvalidInput(f"{what}: the tool call {min(unanswered)!r} has no result. Put one just after it.")
    return messages
