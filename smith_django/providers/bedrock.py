"""Amazon Bedrock's Converse API.

boto3 finds the credentials and the endpoint, signs the request and decodes the stream's frames. It does not send: its
client has no deadline for a whole request and no bound on a reply, and so it makes no retry of its own either.
"""

import base64
import os
import re
import struct
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any
from urllib.parse import quote

lazy import boto3
lazy from botocore import UNSIGNED
lazy from botocore.auth import SigV4Auth
lazy from botocore.awsrequest import AWSRequest
lazy from botocore.config import Config
lazy from botocore.eventstream import EventStreamBuffer, ParserError
lazy from botocore.exceptions import BotoCoreError

from smith_django import values
from smith_django.errors import ProviderError
from smith_django.forks import after_fork
from smith_django.providers import anthropic, attachments, faults, history, reading, schemas
from smith_django.providers.attachments import Blob
from smith_django.providers.profiles import Profile
from smith_django.providers.reading import mapping
from smith_django.providers.types import Message, Reply, Request, Stop, Usage
from smith_django.providers.wire import Body, Gathering, WireProvider
from smith_django.values import Json

_STOPS: dict[str, Stop] = anthropic.STOPS | {"guardrail_intervened": "refusal", "content_filtered": "refusal"}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_REGION = re.compile(r"bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.")


@dataclass(frozen=True, kw_only=True)
class Bedrock(WireProvider):
    api = vendor = "bedrock"
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    default_url = ""

    region: str | None = None
    #: A profile of the AWS configuration files.
    aws_profile: str | None = None

    def root(self) -> str:
        return self.base_url or self._aws().endpoint

    def host(self) -> str:
        return ""  # no rule depends on it, and a body can then be built without AWS

    def path(self, request: Request, stream: bool) -> str:
        return f"/model/{quote(request.model, safe='')}/converse{'-stream' if stream else ''}"

    def key_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def credentials(self, request: Request, url: str, content: bytes) -> dict[str, str]:
        if request.api_key is not None or self.configured_key():
            return super().credentials(request, url, content)
        aws = self._aws()
        try:
            with _lock:
                found = aws.session.get_credentials()
            frozen = found and found.get_frozen_credentials()
        except Exception as error:  # each source of credentials has errors of its own, which may quote them
            message = f"The AWS credentials for {self.alias!r} could not be loaded ({type(error).__name__})."
            raise ProviderError(message, kind="auth", unbilled=True, retryable="Connect" in message) from None
        if not frozen:
            raise faults.refused(
                f"The provider {self.alias!r} has no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                f"or AWS_PROFILE, or {self.key_variable}.",
                "auth",
            )
        signed = AWSRequest("POST", url, data=content)
        SigV4Auth(frozen, "bedrock", aws.region).add_auth(signed)
        return {name.lower(): value for name, value in signed.headers.items()}

    def _aws(self) -> _Aws:
        in_url = _REGION.search(self.base_url or "")
        region = self.region or (in_url[1] if in_url else os.environ.get("AWS_REGION"))
        environment = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
        with _lock:
            return _connect(region, self.aws_profile, self.base_url, environment)

    def fitted(self, request: Request, profile: Profile) -> Request:
        # Converse cannot forbid calls. The tools go before the history is tidied, as thinking may be bound to them.
        return super().fitted(replace(request, tools=()) if request.tool_choice == "none" else request, profile)

    def write(self, request: Request, profile: Profile, stream: bool) -> Body:
        # A history of calls is refused without tools.
        messages = request.messages if request.tools else [history.in_words(message) for message in request.messages]
        has_status = "claude" in request.model or "nova" in request.model
        numbers = count(1)
        turns = history.merged(messages, lambda message: _blocks(message, request, has_status, numbers))
        markers = profile.cache_markers if request.cache else "none"
        if markers == "all":
            turns[-1][1].append(_CACHE_POINT)
        body: Body = {
            "messages": [{"role": role, "content": blocks} for role, blocks in turns],
            "inferenceConfig": {"maxTokens": request.max_tokens},
        }
        if request.system:
            body["system"] = [{"text": request.system}, *([] if markers == "none" else [_CACHE_POINT])]
        if request.tools:
            specs = (
                {
                    "name": tool.name,
                    "description": tool.description or tool.name,
                    "inputSchema": {"json": schemas.parameters(tool.parameters)},
                }
                for tool in request.tools
            )
            body["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
        fields, config = _thinking(replace(request, messages=messages), profile)
        if request.output and profile.output == "schema":
            schema = {"name": request.output.name, "schema": values.dumps(schemas.for_anthropic(request.output.schema))}
            config["textFormat"] = {"type": "json_schema", "structure": {"jsonSchema": schema}}
        if request.temperature is not None and not anthropic.is_thinking(fields.get("thinking", {})):
            body["inferenceConfig"]["temperature"] = request.temperature
        optional = {"additionalModelRequestFields": fields, "outputConfig": config}
        return body | {key: value for key, value in optional.items() if value}

    def read(self, body: Json) -> Reply:
        blocks, usage = body["output"]["message"]["content"], mapping(body.get("usage"))
        if not isinstance(blocks, list):
            raise TypeError
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        counts = usage.get("inputTokens"), usage.get("outputTokens")
        read, write = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        stopped_at_the_door = body["stopReason"] == "guardrail_intervened" and counts == (0, 0)
        thought = any("reasoningContent" in block for block in blocks)
        return reading.reply(
            text=[text for block in blocks for text in _texts(block)],
            calls=[(u.get("toolUseId"), u["name"], u.get("input")) for u in uses if u.get("type") != "server_tool_use"],
            stop=_STOPS.get(body["stopReason"], "other"),
            reason=body["stopReason"],
            id=None,
            usage=Usage() if stopped_at_the_door else reading.usage(*counts, read=read, write=write),
            turn=[_returnable(block) for block in blocks if block.get("text", ".").strip()] if thought else None,
        )

    def events(self, chunks: Iterable[bytes]) -> Iterator[Json]:
        frames = EventStreamBuffer()
        for chunk in chunks:
            frames.add_data(chunk)
            try:
                for frame in frames:
                    head, payload = frame.headers, reading.loads(frame.payload or b"{}")
                    if head.get(":message-type", "event") == "event":
                        yield {head[":event-type"]: payload}
                    else:
                        kind = head.get(":exception-type") or head.get(":error-code")
                        yield {"error": {"type": kind, "message": head.get(":error-message")} | payload}
            except (ParserError, struct.error) as error:
                raise ValueError("a broken frame") from error

    def gather(self, events: Iterator[Json]) -> Gathering:
        body: Body = {}
        blocks: defaultdict[int, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for event in events:
            if start := event.get("contentBlockStart"):
                if use := start["start"].get("toolUse"):
                    blocks[start["contentBlockIndex"]]["toolUse"].append(use)
            elif change := event.get("contentBlockDelta"):
                pieces, delta = blocks[change["contentBlockIndex"]], change["delta"]
                if "toolUse" in delta:
                    pieces["input"].append(delta["toolUse"]["input"])
                for key, piece in delta.get("reasoningContent", {}).items():
                    pieces["thought" if key == "text" else key].append(piece)
                if "text" in delta:
                    pieces["text"].append(delta["text"])
                    yield delta["text"]
            elif "messageStop" in event:
                body["stopReason"] = event["messageStop"]["stopReason"]
            elif "metadata" in event:
                body["usage"] = event["metadata"].get("usage")
        if "stopReason" not in body:
            raise reading.cut_short()
        content = [block for pieces in blocks.values() for block in _whole(pieces)]
        return body | {"output": {"message": {"content": content}}}


def _thinking(request: Request, profile: Profile) -> tuple[Body, Body]:
    """Each vendor's own fields, and what goes in `outputConfig`."""
    if request.thinking is None:
        return {}, {}
    if "claude" in request.model or "inference-profile/" in request.model or profile.thinking == "budget":
        thinking, config = anthropic.claude_thinking(request, profile)
        return {"thinking": thinking} if thinking else {}, config
    effort = profile.effort(request.thinking)
    if re.search(r"openai\.gpt-\d|xai\.", request.model):
        return {"reasoning": {"effort": effort}}, {}
    if effort == "none":
        return {}, {}
    if "qwen." in request.model:
        return {"reasoning_config": effort}, {}
    if "nova" in request.model:
        return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}, {}
    return {"reasoning_effort": effort}, {}


def _block(piece: str | Blob, numbers: Iterator[int]) -> Body:
    if isinstance(piece, str):
        return {"text": piece}
    block = {"format": piece.format, "source": {"bytes": piece.base64}}
    # No two documents of a request may share a name, and AWS warns that a model may obey one.
    return {"document": block | {"name": f"document-{next(numbers)}"}} if piece.is_pdf else {"image": block}


def _blocks(message: Message, request: Request, has_status: bool, numbers: Iterator[int]) -> list[Body]:
    if message["role"] == "tool":
        text = message["content"] if message["content"].strip() else "(no output)"
        status = {"status": "error"} if message["is_error"] and has_status else {}
        return [{"toolResult": {"toolUseId": message["tool_call_id"], "content": [{"text": text}], **status}}]
    if "turn" in message:
        return list(message["turn"])
    calls = message.get("tool_calls", ())
    uses = [{"toolUse": {"toolUseId": call["id"], "name": call["name"], "input": call["arguments"]}} for call in calls]
    return [_block(piece, numbers) for piece in attachments.pieces(message, request.files)] + uses


def _texts(block: Body) -> list[str]:
    return [part.get("text", "") for part in (block, *block.get("citationsContent", {}).get("content", ()))]


def _returnable(block: Body) -> Body:
    if use := block.get("toolUse"):
        return {"toolUse": use | {"input": reading.arguments(use.get("input")) or {}}}
    return block


def _whole(pieces: dict[str, list[Any]]) -> Iterator[Body]:
    if "redactedContent" in pieces:
        data = b"".join(map(base64.b64decode, pieces["redactedContent"]))
        yield {"reasoningContent": {"redactedContent": base64.b64encode(data).decode()}}
    elif "thought" in pieces or "signature" in pieces:
        signature = {"signature": "".join(pieces["signature"])} if "signature" in pieces else {}
        yield {"reasoningContent": {"reasoningText": {"text": "".join(pieces.get("thought", ())), **signature}}}
    if "text" in pieces:
        yield {"text": "".join(pieces["text"])}
    if "toolUse" in pieces or "input" in pieces:
        yield {"toolUse": pieces["toolUse"][0] | {"input": "".join(pieces["input"])}}


@dataclass(frozen=True, repr=False)
class _Aws:
    session: Any
    region: str
    endpoint: str


@lru_cache(maxsize=32)
def _connect(region: str | None, profile: str | None, url: str | None, environment: object) -> _Aws:
    """`environment` is here so that a change to it is noticed."""
    try:
        new_session = boto3.Session
    except ImportError:
        raise faults.refused('Bedrock needs boto3. Run: pip install "smith-django[bedrock]"') from None
    try:
        session = new_session(region_name=region, profile_name=profile)
        region = session.region_name or ("us-east-1" if url else None)
        if not region:
            raise faults.refused("Bedrock has no region. Set AWS_REGION, or REGION in the provider's settings.", "auth")
        if not url:  # unsigned, so that finding the endpoint does not look for credentials
            url = session.client("bedrock-runtime", config=Config(signature_version=UNSIGNED)).meta.endpoint_url
    except (BotoCoreError, ValueError) as error:
        raise faults.refused(f"The AWS configuration is wrong: {error}", "auth") from None
    return _Aws(session, region, str(url))


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()
    _connect.cache_clear()  # refreshing credentials keeps connections


#: A boto3 session is not safe to share between threads.
_lock = threading.Lock()
after_fork(_start_afresh)
