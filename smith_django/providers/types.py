"""A request and its reply, in the same terms for every provider."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

#: {"role": "system" | "user", "content": text}; a user's may have "attachments", the fields of `ArtifactRef`s
#: {"role": "assistant", "content": text}, with "tool_calls" and "raw" where `Reply.as_message` adds them
#: {"role": "tool", "tool_call_id": ..., "name": ..., "content": text, "is_error": bool}
type Message = dict[str, Any]
type Stop = Literal["end", "tool_calls", "length", "refusal", "other"]


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    #: A JSON Schema, as pydantic writes it. Each provider adapts it to what its API accepts.
    parameters: dict[str, Any]


@dataclass(frozen=True)
class OutputSchema:
    name: str
    schema: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str
    messages: Sequence[Message]
    max_tokens: int
    system: str = ""
    #: The bytes of the messages' attachments, by digest.
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)
    tools: Sequence[ToolSpec] = ()
    #: "none" keeps the tools in the request, as a history that holds calls needs, and forbids calling them.
    tool_choice: Literal["auto", "none"] = "auto"
    output: OutputSchema | None = None
    temperature: float | None = None
    #: An effort such as "low" or "high", or a number of tokens.
    thinking: str | int | None = None
    #: Whether to ask for prompt caching, where the API must be asked.
    cache: bool = False
    #: Merged into the body as it stands.
    extra: Mapping[str, Any] = field(default_factory=dict)
    #: Seconds for the whole request. None means the provider's configured timeout.
    timeout: float | None = None
    #: Replaces the provider's configured key.
    api_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ToolRequest:
    id: str
    name: str
    #: None where the model did not write a JSON object.
    arguments: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Usage:
    #: Neither read from a cache nor written to one.
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    #: Thinking included.
    output_tokens: int = 0
    thinking_tokens: int = 0
    #: False when the provider sent no counts, so that the zeros mean unknown.
    reported: bool = True

    @property
    def total_input_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str = ""
    tool_calls: Sequence[ToolRequest] = ()
    stop: Stop = "end"
    usage: Usage = Usage(reported=False)
    #: The provider's own word for why it stopped, and its id for the reply.
    stop_reason: str = ""
    id: str = ""
    #: What must go back unchanged to the same provider, such as signed thinking. None if there is nothing.
    raw: dict[str, Any] | None = field(default=None, repr=False)

    def as_message(self) -> Message:
        """The assistant's turn, to append to the messages of the next request."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.tool_calls:
            message["tool_calls"] = [dict(vars(call)) for call in self.tool_calls]
        if self.raw:
            message["raw"] = self.raw
        return message

    def as_data(self) -> dict[str, Any]:
        """The form in which the journal stores it."""
        calls = [dict(vars(call)) for call in self.tool_calls]
        return vars(self) | {"tool_calls": calls, "usage": dict(vars(self.usage))}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Reply:
        calls = [ToolRequest(**call) for call in data["tool_calls"]]
        fields: dict[str, Any] = {**data, "tool_calls": calls, "usage": Usage(**data["usage"])}
        return cls(**fields)
