"""OpenAI's Responses API, used without its server-side state."""

from collections.abc import Iterator
from dataclasses import replace

from smith_django import values
from smith_django.providers import attachments, faults, openai, reading, schemas
from smith_django.providers.attachments import Blob
from smith_django.providers.profiles import Profile
from smith_django.providers.reading import mapping
from smith_django.providers.types import Message, Reply, Request, Stop
from smith_django.providers.wire import Body, Gathering
from smith_django.values import Json

_STOPS: dict[str, Stop] = {"completed": "end", "max_output_tokens": "length", "content_filter": "refusal"}
_TEXT = {"output_text": "text", "refusal": "refusal"}


class OpenAIResponses(openai.OpenAI):
    api = "openai-responses"

    def path(self, request: Request, stream: bool) -> str:
        return "/responses"

    def write(self, request: Request, profile: Profile, stream: bool) -> Body:
        body: Body = {
            "model": request.model,
            "max_output_tokens": request.max_tokens,
            "input": [item for message in request.messages for item in _items(message, request)],
            "store": False,
        }
        if profile.thinking != "none":
            body["include"] = ["reasoning.encrypted_content"]
        if request.system:
            body["instructions"] = request.system
        if request.tools:
            body["tools"] = [
                {"type": "function", **vars(tool), "parameters": schemas.parameters(tool.parameters), "strict": False}
                for tool in request.tools
            ]
            if request.tool_choice == "none":
                body["tool_choice"] = "none"
        if request.output and profile.output == "schema":
            body["text"] = {"format": {"type": "json_schema", **openai.json_schema(request.output)}}
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.thinking is not None:
            body["reasoning"] = {"effort": profile.effort(request.thinking)}
        return body | {"stream": True} if stream else body

    def read(self, body: Json) -> Reply:
        if body.get("status") == "failed":
            raise faults.from_reply("the response failed, and gave no reason.")
        items = body["output"]
        if not isinstance(items, list):
            raise TypeError
        parts = [part for item in items if item["type"] == "message" for part in item["content"] or ()]
        reason = mapping(body.get("incomplete_details")).get("reason") or body.get("status", "completed")
        plain = all(item["type"] in ("message", "function_call") and not item.get("phase") for item in items)
        return reading.reply(
            text=[part[_TEXT[part["type"]]] for part in parts if part["type"] in _TEXT],
            calls=[(i.get("call_id"), i["name"], i.get("arguments")) for i in items if i["type"] == "function_call"],
            stop="refusal" if any(part["type"] == "refusal" for part in parts) else _STOPS.get(reason, "other"),
            reason=reason,
            id=body.get("id"),
            usage=openai.usage(mapping(body.get("usage")), "input_tokens", "output_tokens"),
            turn=None if plain else _returnable(items),
        )

    def reply(self, body: Json, request: Request) -> Reply:
        reply = super().reply(body, request)
        # llama.cpp calls every response complete, and has no field in which to say otherwise.
        if "incomplete_details" not in body and reply.usage.output_tokens == request.max_tokens:
            return replace(reply, stop="length")
        return reply

    def gather(self, events: Iterator[Json]) -> Gathering:
        items = []
        for event in events:
            match event.get("type"):
                case "response.output_text.delta" | "response.refusal.delta":
                    yield event["delta"]
                case "response.output_item.done":
                    items.append(event["item"])
                case "response.completed" | "response.incomplete" | "response.failed":
                    response: Body = {"status": event["type"].removeprefix("response.")} | event["response"]
                    final = response.get("output") or []
                    return response | {"output": items if len(items) >= len(final) else final}
        raise reading.cut_short()


def _returnable(items: list[Body]) -> list[Body]:
    """Reasoning is refused without the item that followed it, or with only an id that the server did not store."""
    kept = [i for i in items if i["type"] != "reasoning" or i.get("encrypted_content") or i.get("content")]
    if len(kept) < len(items):  # and so is an item whose id says that it had reasoning
        return []
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    return kept


def _part(piece: str | Blob) -> Body:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    if piece.is_pdf:
        return {"type": "input_file", "filename": piece.filename, "file_data": piece.url}
    return {"type": "input_image", "image_url": piece.url, "detail": openai.DETAIL}


def _items(message: Message, request: Request) -> list[Body]:
    if "attachments" in message:
        return [
            {"type": "message", "role": "user", "content": [*map(_part, attachments.pieces(message, request.files))]}
        ]
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    if "turn" in message:
        return list(message["turn"])
    text = [{"type": "message", "role": message["role"], "content": message["content"]}] if message["content"] else []
    return text + [
        {"type": "function_call", "call_id": c["id"], "name": c["name"], "arguments": values.dumps(c["arguments"])}
        for c in message.get("tool_calls", ())
    ]
