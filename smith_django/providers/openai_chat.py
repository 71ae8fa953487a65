"""OpenAI's Chat Completions API, which most other servers also speak."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import cached_property
from typing import Any

from smith_django import values
from smith_django.providers import attachments, faults, openai, profiles, reading, schemas
from smith_django.providers.anthropic import CACHED
from smith_django.providers.attachments import Blob
from smith_django.providers.base import OnText
from smith_django.providers.openai_responses import OpenAIResponses
from smith_django.providers.profiles import Profile
from smith_django.providers.reading import mapping
from smith_django.providers.types import Message, Reply, Request, Stop
from smith_django.providers.wire import Body, Gathering, WireProvider
from smith_django.values import Json

_STOPS: dict[str | None, Stop] = {
    **dict.fromkeys((None, "", "stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn"), "end"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "length"),
    "content_filter": "refusal",
}
#: Where servers put thinking, the fullest first. It goes back under the name that it came with.
_REASONING = ("reasoning_details", "reasoning_content", "reasoning")


class OpenAIChat(openai.OpenAI):
    api = "openai-chat"

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        provider = self.serving(request)
        return super().complete(request, on_text) if provider is self else provider.complete(request, on_text)

    def serving(self, request: Request) -> WireProvider:
        """This provider, or its twin on the Responses API for a model that takes tools only there."""
        return self._twin if request.tools and self.profile(request.model).tools_need_responses else self

    @cached_property
    def _twin(self) -> OpenAIResponses:
        return OpenAIResponses(**{field.name: getattr(self, field.name) for field in fields(OpenAIResponses)})

    def path(self, request: Request, stream: bool) -> str:
        return "/chat/completions"

    def write(self, request: Request, profile: Profile, stream: bool) -> Body:
        turns = [_turn(message, request, profile) for message in request.messages]
        system: list[Body] = [{"role": "system", "content": request.system}] if request.system else []
        turns = _alternating(turns) if profile.alternating else turns
        if request.cache and profile.cache_markers != "none":
            for turn in system + (turns[-1:] if profile.cache_markers == "all" and turns[-1]["content"] else []):
                *earlier, last = _parts(turn["content"])
                turn["content"] = [*earlier, last | CACHED]
        body: Body = {"model": request.model, profile.cap: request.max_tokens, "messages": system + turns}
        if request.tools:
            functions = (vars(tool) | {"parameters": schemas.parameters(tool.parameters)} for tool in request.tools)
            body["tools"] = [{"type": "function", "function": function} for function in functions]
            if request.tool_choice == "none":
                body["tool_choice"] = "none"
        if request.output and profile.output == "json":
            body["response_format"] = {"type": "json_object"}
        elif request.output:
            body["response_format"] = {"type": "json_schema", "json_schema": openai.json_schema(request.output)}
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.thinking is not None:
            body |= self._thinking(request.thinking, request.max_tokens, profile)
        if stream:
            body |= {"stream": True} | ({"stream_options": {"include_usage": True}} if profile.stream_options else {})
        return body

    def _thinking(self, thinking: str | int, max_tokens: int, profile: Profile) -> Body:
        effort = profile.effort(thinking)
        if self.host().endswith("openrouter.ai"):
            by_budget = effort != "none" and profile.takes_budget(thinking)
            return {
                "reasoning": {"max_tokens": profiles.budget(thinking, max_tokens)} if by_budget else {"effort": effort}
            }
        if effort == "none" and profile.needs_reasoning:  # DeepSeek has a switch in place of that effort
            return {"thinking": {"type": "disabled"}}
        return {"reasoning_effort": effort}

    def read(self, body: Json) -> Reply:
        choice = body["choices"][0]
        faults.check(choice)
        message, reason = choice["message"], choice.get("finish_reason")
        if reason == "error":
            raise faults.from_reply("the model failed while it was answering.")
        calls, content = message.get("tool_calls") or (), message.get("content")
        stop = "refusal" if message.get("refusal") else _STOPS.get(reason, "other")
        if _STOPS.get(str(choice.get("native_finish_reason")).lower()) == "length":  # OpenRouter hides a cut call
            stop = "length"
        turn = next(({name: message[name]} for name in _REASONING if message.get(name)), {})
        if thoughts := _thoughts(content):
            turn["thoughts"] = thoughts
        if any(call.get("extra_content") for call in calls):  # Gemini's signatures
            turn["signatures"] = [call.get("extra_content") for call in calls]
        return reading.reply(
            text=[*_texts(content), message.get("refusal") or ""],
            calls=[(call.get("id"), call["function"]["name"], call["function"].get("arguments")) for call in calls],
            stop=stop,
            reason=reason,
            id=body.get("id"),
            usage=openai.usage(_usage(body), "prompt_tokens", "completion_tokens"),
            turn=turn,
        )

    def gather(self, events: Iterator[Json]) -> Gathering:
        body: Body = {}
        ending: Body = {}
        pieces: defaultdict[str, list[Any]] = defaultdict(list)
        for event in events:
            if event == reading.DONE:
                if not ending and not any(pieces.values()):
                    break
                return body | {"choices": [ending | {"message": _message(pieces)}]}
            body |= {key: value for key, value in (("id", event.get("id")), ("usage", _usage(event))) if value}
            for choice in event.get("choices") or ():
                if choice.get("index"):
                    continue
                faults.check(choice)
                ending |= {key: choice[key] for key in ("finish_reason", "native_finish_reason") if choice.get(key)}
                delta = choice.get("delta") or {}
                for key in (*_REASONING, "tool_calls", "refusal"):
                    if delta.get(key):
                        pieces[key].append(delta[key])
                pieces["thoughts"] += _thoughts(delta.get("content"))
                pieces["text"] += (texts := _texts(delta.get("content")))
                yield "".join([*texts, delta.get("refusal") or ""])
        raise reading.cut_short()


def _part(piece: str | Blob) -> Body:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    if piece.is_pdf:
        return {"type": "file", "file": {"filename": piece.filename, "file_data": piece.url}}
    return {"type": "image_url", "image_url": {"url": piece.url, "detail": openai.DETAIL}}


def _parts(content: str | list[Body]) -> list[Body]:
    return [_part(content)] if isinstance(content, str) else content


def _content(parts: list[Body]) -> str | list[Body]:
    """A string where that will do, as some servers take nothing else."""
    if any(part["type"] in ("file", "image_url") for part in parts):
        return parts
    return "\n\n".join(filter(None, _texts(parts)))


def _turn(message: Message, request: Request, profile: Profile) -> Body:
    if "attachments" in message:
        return {"role": "user", "content": _content([*map(_part, attachments.pieces(message, request.files))])}
    turn = {"role": message["role"], "content": message["content"]}
    if message["role"] == "tool":
        return turn | {"tool_call_id": message["tool_call_id"]}
    own = dict(message.get("turn", {}))
    signatures = iter(own.pop("signatures", ()))
    for call in message.get("tool_calls", ()):
        function = {"name": call["name"], "arguments": values.dumps(call["arguments"])}
        signed = {"extra_content": signature} if (signature := next(signatures, None)) else {}
        turn.setdefault("tool_calls", []).append({"id": call["id"], "type": "function", "function": function, **signed})
    if thoughts := own.pop("thoughts", None):
        turn["content"] = thoughts + ([{"type": "text", "text": turn["content"]}] if turn["content"] else [])
    if profile.needs_reasoning and message["role"] == "assistant":
        turn["reasoning_content"] = ""
    return turn | own


def _alternating(turns: list[Body]) -> list[Body]:
    """For chat templates that refuse two turns of one role together, or the user straight after a tool."""
    result: list[Body] = []
    for turn in turns:
        last = result[-1]["role"] if result else None
        if last == turn["role"] != "tool":
            turn = turn | {"content": _content([*_parts(result.pop()["content"]), *_parts(turn["content"])])}
        elif (last, turn["role"]) == ("tool", "user"):
            result.append({"role": "assistant", "content": "Noted."})
        result.append(turn)
    return result


def _usage(body: Body) -> Body:
    return mapping(body.get("usage") or mapping(body.get("x_groq")).get("usage"))


def _texts(content: Json) -> list[str]:
    if isinstance(content, list):  # Mistral
        return [part["text"] for part in content if part["type"] == "text"]
    return [] if content is None else [content]


def _thoughts(content: Json) -> list[Body]:
    return [part for part in content if part["type"] == "thinking"] if isinstance(content, list) else []


def _message(pieces: defaultdict[str, list[Any]]) -> Body:
    content: list[Body] = [{"type": "text", "text": "".join(pieces["text"])}]
    if thoughts := pieces["thoughts"]:
        text = "".join(text for thought in thoughts for text in _texts(thought["thinking"]))
        whole = {key: value for thought in thoughts for key, value in thought.items()}
        content.insert(0, whole | {"thinking": [{"type": "text", "text": text}]})
    return {
        "content": content,
        **{key: "".join(pieces[key]) for key in ("reasoning_content", "reasoning", "refusal")},
        "reasoning_details": _details(detail for details in pieces["reasoning_details"] for detail in details),
        "tool_calls": _calls(call for calls in pieces["tool_calls"] for call in calls),
    }


def _calls(fragments: Iterable[Body]) -> list[Body]:
    calls: list[Body] = []
    latest: dict[int | None, Body] = {}
    for fragment in fragments:
        index, id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        call = latest.get(index)
        # Some servers give every call the same index, or none, and only the id says that another has begun.
        if call is None or (id and call["id"] and id != call["id"] and function.get("name")):
            call = latest[index] = {"id": id, "name": None, "pieces": []}
            calls.append(call)
        call["id"], call["name"] = call["id"] or id, call["name"] or function.get("name")
        call["extra_content"] = call.get("extra_content") or fragment.get("extra_content")
        piece = function.get("arguments") or ""
        call["pieces"].append(piece if isinstance(piece, str) else values.dumps(piece))
    return [call | {"function": {"name": call["name"], "arguments": "".join(call["pieces"])}} for call in calls]


def _details(fragments: Iterable[Body]) -> list[Body]:
    """OpenRouter streams one block of thinking as many, with its signature in the last."""
    groups: list[list[Body]] = []
    for fragment in fragments:
        last = groups[-1][-1] if groups else {}
        same = all(fragment.get(key) == last.get(key) for key in ("type", "index"))
        if same and fragment.get("type") in ("reasoning.text", "reasoning.summary") and not last.get("signature"):
            groups[-1].append(fragment)
        else:
            groups.append([fragment])
    details = []
    for group in groups:
        detail = group[0] | {key: value for fragment in group for key, value in fragment.items() if value}
        texts = {key: "".join(part.get(key) or "" for part in group) for key in ("text", "summary") if key in detail}
        details.append(detail | texts)
    return details
