"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from smith_django.providers import attachments, history, profiles, reading, schemas
from smith_django.providers.attachments import Blob
from smith_django.providers.profiles import Profile
from smith_django.providers.reading import mapping
from smith_django.providers.types import Message, Reply, Request, Stop
from smith_django.providers.wire import Body, Gathering, WireProvider
from smith_django.values import Json

STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
CACHED = {"cache_control": {"type": "ephemeral"}}
#: For each kind of delta, the field that carries it and the field of the block that it extends.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}


class Anthropic(WireProvider):
    api = vendor = "anthropic"
    key_variable = "ANTHROPIC_API_KEY"
    url_variable = "ANTHROPIC_BASE_URL"
    default_url = "https://api.anthropic.com"
    fixed_headers = {"anthropic-version": "2023-06-01"}

    def path(self, request: Request, stream: bool) -> str:
        return "/v1/messages"

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def write(self, request: Request, profile: Profile, stream: bool) -> Body:
        turns = history.merged(request.messages, lambda message: _blocks(message, request))
        markers = profile.cache_markers if request.cache else "none"
        if markers == "all":
            turns[-1][1][-1] |= CACHED
        body: Body = {
            "model": request.model,
            "max_tokens": request.max_tokens,
            "messages": [{"role": role, "content": blocks} for role, blocks in turns],
        }
        if request.system:  # marked too, since other conversations share it
            body["system"] = (
                request.system if markers == "none" else [{"type": "text", "text": request.system} | CACHED]
            )
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": schemas.parameters(tool.parameters),
                }
                for tool in request.tools
            ]
            if request.tool_choice == "none":
                body["tool_choice"] = {"type": "none"}
        thinking, config = claude_thinking(request, profile)
        if request.output:
            config["format"] = {"type": "json_schema", "schema": schemas.for_anthropic(request.output.schema)}
        optional = {"thinking": thinking, "output_config": config, "stream": stream}
        body |= {key: value for key, value in optional.items() if value}
        if request.temperature is not None and not is_thinking(thinking):
            body["temperature"] = request.temperature
        return body

    def read(self, body: Json) -> Reply:
        blocks, usage = body["content"], mapping(body.get("usage"))
        if not isinstance(blocks, list):
            raise TypeError
        plain = all(block["type"] in ("text", "tool_use") for block in blocks)
        return reading.reply(
            text=[block["text"] for block in blocks if block["type"] == "text"],
            calls=[(b.get("id"), b["name"], b.get("input")) for b in blocks if b["type"] == "tool_use"],
            stop=STOPS.get(body["stop_reason"], "other"),
            reason=body["stop_reason"],
            id=body.get("id"),
            usage=reading.usage(
                usage.get("input_tokens"),
                usage.get("output_tokens"),
                read=usage.get("cache_read_input_tokens"),
                write=usage.get("cache_creation_input_tokens"),
                thinking=mapping(usage.get("output_tokens_details")).get("thinking_tokens"),
            ),
            turn=None if plain else [_returnable(b) for b in blocks if b["type"] != "text" or b["text"].strip()],
        )

    def gather(self, events: Iterator[Json]) -> Gathering:
        message: Body = {}
        usage: Body = {}
        blocks: dict[int, Body] = {}
        pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        for event in events:
            match event.get("type"):
                case "message_start":
                    message = event["message"]
                    usage = mapping(message.get("usage")) | {"output_tokens": None}  # only the end knows that
                case "content_block_start":
                    block = blocks[event["index"]] = event["content_block"]
                    if block["type"] == "text":
                        pieces[event["index"], "text"].append(block.setdefault("text", ""))
                        yield block["text"]
                case "content_block_delta" if event["delta"]["type"] in _DELTAS:
                    source, target = _DELTAS[event["delta"]["type"]]
                    pieces[event["index"], target].append(event["delta"][source])
                    if target == "text" and blocks[event["index"]]["type"] == "text":
                        yield event["delta"][source]
                case "message_delta":
                    message |= event["delta"]
                    usage |= {name: count for name, count in mapping(event.get("usage")).items() if count is not None}
                case "message_stop":
                    for (index, target), parts in pieces.items():
                        if (whole := "".join(parts)) or not blocks[index].get(target):
                            blocks[index][target] = whole
                    return message | {"content": list(blocks.values()), "usage": usage}
        raise reading.cut_short()


def claude_thinking(request: Request, profile: Profile) -> tuple[Body, Body]:
    """Claude's `thinking`, and the effort that goes with it in the output's configuration."""
    if request.thinking is None:
        return {}, {}
    if not profile.takes_budget(request.thinking):
        effort = profile.effort(request.thinking)
        if effort == "none":
            return {"type": "disabled"}, {}
        return {"type": "adaptive"}, {"effort": "low" if effort == "minimal" else effort}
    tokens = profiles.budget(request.thinking, request.max_tokens)
    if tokens and not 1024 <= tokens < request.max_tokens:
        raise ValueError(
            f"this model thinks with at least 1,024 tokens and fewer than max_tokens, but thinking is {tokens:,} "
            f"and max_tokens is {request.max_tokens:,}"
        )
    if not tokens or history.loop_is_unsigned(request.messages):  # thinking cannot begin in the middle of a loop
        return {}, {}
    return {"type": "enabled", "budget_tokens": tokens}, {}


def is_thinking(thinking: Body) -> bool:
    return thinking.get("type") in ("enabled", "adaptive")


def _returnable(block: Body) -> Body:
    return block | {"input": reading.arguments(block["input"]) or {}} if "input" in block else block


def _block(piece: str | Blob) -> Body:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    source = {"type": "base64", "media_type": piece.content_type, "data": piece.base64}
    return {"type": "document" if piece.is_pdf else "image", "source": source}


def _blocks(message: Message, request: Request) -> list[Any]:
    if message["role"] == "tool":
        result = {
            "tool_use_id": message["tool_call_id"],
            "content": message["content"],
            "is_error": message["is_error"],
        }
        if message["is_error"] and not message["content"].strip():
            result["content"] = "Failed."
        return [{"type": "tool_result", **result}]
    if "turn" in message:
        return list(message["turn"])
    text = [_block(piece) for piece in attachments.pieces(message, request.files)]
    calls = message.get("tool_calls", ())
    return text + [{"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["arguments"]} for c in calls]
