"""What a script can answer with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from smith_django import values
from smith_django.declare import annotations
from smith_django.declare.tools import Tool
from smith_django.errors import ProviderError, suggest
from smith_django.providers.types import Reply, Request, Stop, ToolRequest, Usage

#: The status that each kind of failure comes with. A timeout has none, and may have been billed.
_STATUSES = {
    "rate_limit": 429,
    "overloaded": 529,
    "server": 500,
    "connection": None,
    "timeout": None,
    "auth": 401,
    "bad_request": 400,
    "context_length": 400,
    "not_found": 404,
}
_LASTING = ("auth", "bad_request", "context_length", "not_found")

STOPS = annotations.choices(Stop)


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Say:
    """One reply in full. A script may give its `output`, or one `call_tool(...)`, in its place."""

    #: Text; or a pydantic model, a dict or a list, which is sent as JSON.
    output: str | BaseModel | Mapping[str, Any] | list[Any] = ""
    _: KW_ONLY
    calls: Sequence[ToolUse] = ()
    stop: Stop = "end"
    #: None counts a token for every four characters.
    usage: Usage | None = None
    #: How many characters each piece of a streamed reply has.
    chunk_size: int = 16
    #: Raised after the text has been streamed, as when a reply breaks off.
    error: Exception | None = None

    def __post_init__(self) -> None:
        if self.stop not in STOPS:
            raise ValueError(f"There is no stop {self.stop!r}. {suggest(self.stop, STOPS)}")
        if not isinstance(self.chunk_size, int) or self.chunk_size < 1:
            raise ValueError(f"chunk_size must be 1 or more, not {self.chunk_size!r}.")
        if not isinstance(self.calls, Sequence) or not all(isinstance(call, ToolUse) for call in self.calls):
            raise TypeError("calls must be a list of call_tool(...).")
        if not isinstance(self.usage, Usage | None):
            raise TypeError("usage must be a smith_django.providers.Usage.")

    @classmethod
    def of(cls, answer: object) -> Say:
        match answer:
            case Say():
                return answer
            case ToolUse():
                return cls(calls=[answer])
            case Exception():
                return cls(error=answer)
            case str() | BaseModel() | Mapping():
                return cls(answer)
        raise TypeError(
            f"{answer!r} is not a reply. Give text, a dict, a pydantic model, call_tool(...), an error or Say(...)."
        )

    def reply_to(self, request: Request, call_ids: Iterator[str]) -> Reply:
        text = self.output if isinstance(self.output, str) else _json(self.output)
        calls = [ToolRequest(next(call_ids), call.name, values.loads(_json(call.arguments))) for call in self.calls]
        stop: Stop = "tool_calls" if calls and self.stop == "end" else self.stop
        usage = self.usage or Usage(
            input_tokens=_tokens(request.system + values.dumps(list(request.messages))),
            output_tokens=min(_tokens(text + "".join(_json(call) for call in self.calls)), request.max_tokens),
        )
        return Reply(text=text, tool_calls=calls, stop=stop, stop_reason=stop, usage=usage)


def call_tool(tool: Tool | str, /, **arguments: Any) -> ToolUse:
    """A reply that calls one tool. For several at once, list them in `Say(calls=...)`."""
    if not isinstance(tool, Tool | str):
        raise TypeError(f"call_tool takes a @smith.tool or its name, not {tool!r}.")
    return ToolUse(tool if isinstance(tool, str) else tool.name, arguments)


def provider_error(kind: str, *, retry_after: float | None = None) -> ProviderError:
    """A failed request, retried and billed as a real one of that kind would be."""
    if kind not in _STATUSES:
        raise ValueError(f"There is no kind of provider error named {kind!r}. {suggest(kind, _STATUSES)}")
    return ProviderError(
        f"The script failed this request with {kind}.",
        kind=kind,
        retryable=kind not in _LASTING,
        unbilled=kind != "timeout",
        status=_STATUSES[kind],
        retry_after=retry_after,
    )


def _json(value: object) -> str:
    return to_json(value, by_alias=True, round_trip=True).decode()


def _tokens(text: str) -> int:
    return len(text) // 4 + 1
