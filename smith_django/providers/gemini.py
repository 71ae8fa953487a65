"""Google's Gemini API: generateContent."""

import os
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import quote

from smith_django.providers import attachments, history, profiles, reading, schemas
from smith_django.providers.attachments import Blob
from smith_django.providers.profiles import Profile
from smith_django.providers.reading import mapping
from smith_django.providers.types import Message, Reply, Request, Stop, Usage
from smith_django.providers.wire import Body, Gathering, WireProvider
from smith_django.values import Json

_REFUSALS = ("SAFETY", "RECITATION", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII", "MODEL_ARMOR")
_STOPS: dict[str, Stop] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    **{prefix + reason: "refusal" for reason in _REFUSALS for prefix in ("", "IMAGE_")},
}
#: Google's stand-in for the signature of a call that Gemini did not make.
_UNSIGNED = "skip_thought_signature_validator"
#: The least budget of a model that cannot stop thinking, and the most that every model takes.
_MIN_BUDGET, _MAX_BUDGET = 128, 24576


class Gemini(WireProvider):
    api = vendor = "gemini"
    key_variable = "GEMINI_API_KEY"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    default_url = "https://generativelanguage.googleapis.com"

    def environment_key(self) -> str | None:
        return os.environ.get("GOOGLE_API_KEY") or super().environment_key()  # in the order of Google's SDK

    def path(self, request: Request, stream: bool) -> str:
        kind, _, name = request.model.partition("/")
        kind, name = (kind, name) if kind in ("models", "tunedModels") else ("models", request.model)
        return (
            f"/v1beta/{kind}/{quote(name, safe='')}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
        )

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def write(self, request: Request, profile: Profile, stream: bool) -> Body:
        config: Body = {"maxOutputTokens": request.max_tokens}
        body: Body = {"contents": _contents(request, profile), "generationConfig": config}
        if request.system:
            body["systemInstruction"] = {"parts": [{"text": request.system}]}
        if request.tools:
            functions = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "parametersJsonSchema": schemas.for_gemini(schemas.parameters(tool.parameters)),
                }
                for tool in request.tools
            ]
            body["tools"] = [{"functionDeclarations": functions}]
            if request.tool_choice == "none":
                body["toolConfig"] = {"functionCallingConfig": {"mode": "NONE"}}
        if request.output:
            config["responseMimeType"] = "application/json"
            if profile.output == "schema":
                config["responseJsonSchema"] = schemas.for_gemini(request.output.schema)
        if request.temperature is not None:
            config["temperature"] = request.temperature
        if request.thinking is not None:
            config["thinkingConfig"] = _thinking(request.thinking, request.max_tokens, profile)
        return body

    def read(self, body: Json) -> Reply:
        blocked = _block_reason(body) if not body.get("candidates") else None
        candidate = {"finishReason": blocked} if blocked else body["candidates"][0]
        parts, reason = _parts(candidate), candidate["finishReason"]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        signed = any("thoughtSignature" in part for part in parts) or any("id" in call for call in calls)
        return reading.reply(
            text=_texts(parts),
            calls=[(call.get("id"), call["name"], call.get("args")) for call in calls],
            stop="refusal" if blocked else _STOPS.get(reason, "other"),
            reason=reason,
            id=body.get("responseId"),
            usage=_usage(mapping(body.get("usageMetadata"))),
            turn=[part for part in parts if part != {"text": ""}] if signed else None,
        )

    def gather(self, events: Iterator[Json]) -> Gathering:
        body: Body = {}
        parts: list[Body] = []
        reason = None
        for event in events:
            candidates = [each for each in event.get("candidates") or () if not each.get("index")]
            if "promptTokenCount" in mapping(event.get("usageMetadata")):
                body["usageMetadata"] = event["usageMetadata"]
            body |= {key: event[key] for key in ("responseId", "promptFeedback") if key in event}
            for candidate in candidates:
                parts += _parts(candidate)
                reason = candidate.get("finishReason") or reason
                yield "".join(_texts(_parts(candidate)))
        if reason:
            return body | {"candidates": [{"content": {"parts": _joined(parts)}, "finishReason": reason}]}
        if _block_reason(body):
            return body
        raise reading.cut_short()


def _thinking(thinking: str | int, max_tokens: int, profile: Profile) -> Body:
    if not profile.takes_budget(thinking) and (effort := profile.effort(thinking)) != "none":
        return {"thinkingLevel": effort.upper()}
    budget = profiles.budget(thinking, max_tokens)
    if isinstance(thinking, str):
        budget = min(budget, _MAX_BUDGET)
    return {"thinkingBudget": budget if "none" in profile.efforts else max(budget, _MIN_BUDGET)}


def _block_reason(body: Body) -> Json:
    return mapping(body.get("promptFeedback")).get("blockReason")


def _parts(candidate: Body) -> list[Body]:
    return list((candidate.get("content") or {}).get("parts") or ())


def _texts(parts: list[Body]) -> list[str]:
    return [part.get("text", "") for part in parts if not part.get("thought")]


def _joined(parts: list[Body]) -> list[Body]:
    """Join the pieces of streamed text. A part with a signature stays as it is."""
    joined: list[Body] = []
    for plain, run in groupby(parts, lambda part: part.keys() == {"text"}):
        pieces = list(run)
        joined += [{"text": "".join(_texts(pieces))}] if plain else pieces
    return joined


def _usage(given: Body) -> Usage:
    names = ("promptTokenCount", "toolUsePromptTokenCount", "candidatesTokenCount", "thoughtsTokenCount")
    prompt, tools, answer, thoughts = counts = [given.get(name) or 0 for name in names]  # zeros are left out
    if not prompt or not all(map(reading.is_count, counts)):
        return reading.UNREPORTED
    cached = given.get("cachedContentTokenCount")
    return reading.usage(prompt + tools, answer + thoughts, read=cached, thinking=thoughts, inclusive=True)


def _part(piece: str | Blob) -> Body:
    if isinstance(piece, str):
        return {"text": piece}
    return {"inlineData": {"mimeType": piece.content_type, "data": piece.base64}}


def _contents(request: Request, profile: Profile) -> list[Body]:
    own_ids: set[str] = set()

    def parts(message: Message) -> list[Body]:
        if message["role"] == "tool":
            id = {"id": message["tool_call_id"]} if message["tool_call_id"] in own_ids else {}
            response = {"error" if message["is_error"] else "output": message["content"]}
            return [{"functionResponse": {**id, "name": message["name"], "response": response}}]
        if "turn" in message:
            own_ids.update(part["functionCall"].get("id") for part in message["turn"] if "functionCall" in part)
            return list(message["turn"])
        calls: list[Body] = [
            {"functionCall": {"name": call["name"], "args": call["arguments"]}}
            for call in message.get("tool_calls", ())
        ]
        if calls and profile.thinking in ("effort", "either"):
            calls[0]["thoughtSignature"] = _UNSIGNED
        return [*map(_part, attachments.pieces(message, request.files)), *calls]

    contents = []
    for role, merged in history.merged(request.messages, parts):
        # Results are a turn of their own, with one part for each call and no more.
        for _, run in groupby(merged, lambda part: "functionResponse" in part):
            contents.append({"role": "model" if role == "assistant" else "user", "parts": list(run)})
    return contents
