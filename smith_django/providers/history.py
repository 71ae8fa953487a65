"""Turns any history into one that every API accepts. The caller's messages are never changed."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from smith_django import values
from smith_django.providers.profiles import Profile
from smith_django.providers.types import Message, Reply, Request

_BEGIN: Message = {"role": "user", "content": "Begin."}
CONTINUE: Message = {"role": "user", "content": "Continue from the conversation above."}
_UNANSWERED = {"content": "This call has no recorded result.", "is_error": True}
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")


def tidy(request: Request, profile: Profile, source: str) -> Request:
    """Return the request with one system prompt, no blank turn, and each call followed at once by its result.

    An assistant's message gains "turn", which is what `source` asked to have back, only if `source` wrote it.
    """
    system = [request.system, *(m["content"] for m in request.messages if m["role"] == "system")]
    request = replace(request, system="\n\n".join(text for text in system if text and text.strip()))
    prefix = _Prefix(request) if profile.binds_thinking else None
    messages: list[Message] = []
    used: set[str] = set()
    for message, results in _paired(request.messages):
        added = [message]
        if message["role"] == "assistant":
            turn = _turn_for(message, source, prefix)
            added = _exchange(message, results, turn, profile, used)
        if message["content"].strip() or message.get("tool_calls") or message.get("attachments"):
            if not messages and profile.alternating and message["role"] == "assistant":
                added.insert(0, _BEGIN)
            messages += added
            if prefix:
                prefix.add(added)
    if not messages and not request.system:
        raise ValueError("it has no message that is not blank")
    if not messages or messages[-1]["role"] == "assistant":  # that would be a prefill, which newer models refuse
        messages.append(CONTINUE if messages else _BEGIN)
    return replace(request, messages=messages)


def address(reply: Reply, source: str, sent: Callable[[], Request] | None) -> Reply:
    """Say in `raw` whom it may go back to, and with what. `sent` gives the tidied request that it is bound to."""
    if not reply.raw:
        return reply
    raw = reply.raw | {"source": source, "says": _says(reply.as_message())}
    if sent:
        prefix = _Prefix(request := sent())
        prefix.add(request.messages)
        raw["prefix"] = prefix.hash.hexdigest()
    return replace(reply, raw=raw)


def merged(messages: Sequence[Message], parts: Callable[[Message], list[Any]]) -> list[tuple[str, list[Any]]]:
    """(role, parts) for APIs where the sides take turns and a tool's result is the user's."""
    turns: list[tuple[str, list[Any]]] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if not turns or turns[-1][0] != role:
            turns.append((role, []))
        turns[-1][1].extend(parts(message))
    return turns


def in_words(message: Message) -> Message:
    """A call or a result as plain text, for a request that cannot carry it as what it is."""
    if message["role"] == "tool":
        what = "error" if message.get("is_error") else "result"
        quoted = values.dumps(message["content"])
        return {"role": "user", "content": f"[{what} of the tool {message.get('name', '')}: {quoted}]"}
    if not (calls := message.get("tool_calls")):
        return message
    lines = [f"[called the tool {call['name']} with {values.dumps(call['arguments'])}]" for call in calls]
    return {"role": "assistant", "content": "\n".join(filter(None, [message["content"], *lines]))}


def loop_is_unsigned(messages: Sequence[Message]) -> bool:
    """Whether the model is in a tool loop that did not begin with its own thinking."""
    opening = None
    for message in reversed(messages):
        if message["role"] == "user":
            break
        if message["role"] == "assistant":
            opening = message
    return opening is not None and "turn" not in opening


class _Prefix:
    """A running digest of all that comes before a turn."""

    def __init__(self, request: Request) -> None:
        opening = [request.system, [vars(tool) for tool in request.tools]]
        self.hash = hashlib.sha256(values.dumps(opening).encode())

    def add(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self.hash.update(values.dumps(message).encode())


def _says(message: Message) -> str:
    return values.digest(
        [message["content"], [[c["id"], c["name"], c["arguments"]] for c in message.get("tool_calls") or ()]]
    )


def _turn_for(message: Message, source: str, prefix: _Prefix | None) -> Any:
    raw = message.get("raw")
    if not isinstance(raw, dict) or raw.get("source") != source:
        return None
    # A message that was masked or edited must not go out as it first was.
    if raw.get("says") != _says(message) or (prefix and raw.get("prefix") != prefix.hash.hexdigest()):
        return None
    return raw["turn"]


def _paired(messages: Sequence[Message]) -> list[tuple[Message, dict[int, Message]]]:
    """Each turn, with the results of its calls by position. A result with no call becomes the user's words."""
    turns: list[tuple[Message, dict[int, Message]]] = []
    waiting: dict[str, list[tuple[dict[int, Message], int]]] = {}
    for message in messages:
        role = message["role"]
        if message.get("content") is None:
            message = message | {"content": ""}
        if not isinstance(message["content"], str):
            raise ValueError(f"a message's content must be text, not {type(message['content']).__name__}")
        attached = {"attachments": message["attachments"]} if message.get("attachments") else {}
        if attached and role != "user":
            raise ValueError("only a user's message can have attachments")
        if role == "assistant":
            results: dict[int, Message] = {}
            turns.append((message, results))
            for index, call in reversed(list(enumerate(message.get("tool_calls") or ()))):
                waiting.setdefault(call["id"], []).append((results, index))
        elif role == "tool" and (calls := waiting.get(message["tool_call_id"])):
            results, index = calls.pop()
            results[index] = message
        elif role == "tool":
            turns.append((in_words(message), {}))
        elif role == "user":
            turns.append(({"role": role, "content": message["content"], **attached}, {}))
        elif role != "system":
            raise ValueError(f"a message's role must be system, user, assistant or tool, not {role!r}")
    return turns


def _exchange(
    message: Message, results: dict[int, Message], turn: Any, profile: Profile, used: set[str]
) -> list[Message]:
    calls, answers = [], []
    if not profile.unique_call_ids:
        used.clear()
    for index, call in enumerate(message.get("tool_calls") or ()):
        id, name = call["id"], call["name"]
        if not turn:  # in a turn that goes back as it came, these are the provider's own
            name = _NOT_IN_NAMES.sub("_", name)[:64] or "_"
            if id in used or not profile.call_id.fullmatch(id):
                id = values.digest([id, len(used)])[:9]  # the same each time, so that caches still match
        used.add(id)
        calls.append({"id": id, "name": name, "arguments": call["arguments"] or {}})
        result = results.get(index, _UNANSWERED)
        answer = {"role": "tool", "tool_call_id": id, "name": name, "content": result["content"]}
        answers.append(answer | {"is_error": bool(result.get("is_error"))})
    said = {
        "role": "assistant",
        "content": message["content"] if message["content"].strip() else "",
        "tool_calls": calls,
    }
    return [said | {"turn": turn} if turn else said, *answers]
