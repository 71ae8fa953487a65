"""Reads what a server sent, trusting none of it: bytes into JSON, and JSON into a reply that can be stored."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from uuid import uuid4

from smith_django.conf import MIB
from smith_django.errors import ProviderError
from smith_django.providers.types import Reply, Stop, ToolRequest, Usage
from smith_django.values import Json

#: For a whole reply, or one event of a stream.
MAX_BYTES = 16 * MIB
#: A stream spends a few hundred bytes on each token.
MAX_STREAM_BYTES = 128 * MIB
MAX_DEPTH = 64
MAX_COUNT = 100_000_000
#: What Python raises where JSON has a shape that the code did not expect.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
DONE = "[DONE]"
UNREPORTED = Usage(reported=False)


def limited(chunks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise too_large(limit)
        yield chunk


def too_large(limit: int) -> ProviderError:
    return ProviderError(f"The reply is larger than the limit of {limit // MIB} MiB.")


def cut_short() -> ProviderError:
    return ProviderError("The stream ended before the reply was complete.", kind="connection", retryable=True)


def loads(data: bytes | bytearray) -> Json:
    return json.loads(data.decode("utf-8-sig", "replace"))


def server_sent_events(chunks: Iterable[bytes]) -> Iterator[Json]:
    """The JSON of each event, or `DONE`."""
    data, stray, name = bytearray(), bytearray(), b""
    for line in _lines(chunks):
        field, _, value = line.partition(b":")
        if field == b"data":
            data += value + b"\n"
        elif field == b"event":
            name = value.strip()
        elif not line:
            if name == b"error" and not data.lstrip().startswith(b"{"):
                yield {"error": data.decode(errors="replace").strip() or "The stream reported an error."}
            elif text := data.strip():
                event = DONE if text == b"[DONE]" else loads(text)
                yield {"error": event} if name == b"error" and not event.get("error") else event  # type: ignore[union-attr]
            data, name = bytearray(), b""
        elif field == b"error":  # llama.cpp
            yield {"error": loads(value)}
        elif field not in (b"", b"id", b"retry"):
            stray += line
        if len(data) + len(stray) > MAX_BYTES:
            raise too_large(MAX_BYTES)
    if stray:  # Gemini breaks off a stream with an error in bare JSON
        yield loads(stray)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest, after_cr, first = bytearray(), False, True
    for chunk in filter(None, chunks):
        if after_cr:
            chunk = chunk.removeprefix(b"\n")
        after_cr = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):  # bytes split at CR and LF alone, unlike str
            rest += piece
            if piece[-1] in b"\r\n":
                line, rest = bytes(rest.rstrip(b"\r\n")), bytearray()
                yield line.removeprefix(b"\xef\xbb\xbf") if first else line
                first = False
        if len(rest) > MAX_BYTES:
            raise too_large(MAX_BYTES)
    yield from (bytes(rest), b"")


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace any that is alone."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def storable(value: Json, depth: int = MAX_DEPTH) -> Json:
    """A copy that is strict JSON, or ValueError."""
    if isinstance(value, str):
        return mend(value)
    if not depth or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("not strict JSON")
    if isinstance(value, dict):
        return {mend(key): storable(item, depth - 1) for key, item in value.items()}
    return [storable(item, depth - 1) for item in value] if isinstance(value, list) else value


def arguments(given: Json) -> dict[str, Any] | None:
    """A call's arguments, from an object or its text. None if they are not an object that can be stored."""
    try:
        value = json.loads(given.strip() or "{}") if isinstance(given, str) else given
        return {} if value is None else storable(value) if isinstance(value, dict) else None
    except ValueError, RecursionError:
        return None


def usage(
    input: Json, output: Json, *, read: Json = 0, write: Json = 0, thinking: Json = 0, inclusive: bool = False
) -> Usage:
    """Counts as a server gave them. `inclusive` says that `input` includes what was cached."""
    counts = [input, output, *(0 if count is None else count for count in (read, write, thinking))]
    if not all(map(is_count, counts)):
        return UNREPORTED
    input, output, read, write, thinking = map(int, counts)
    input -= read + write if inclusive else 0
    if input < 0 or not any(counts):  # servers that do not count send zeros
        return UNREPORTED
    return Usage(
        input_tokens=input,
        cache_read_tokens=read,
        cache_write_tokens=write,
        output_tokens=output,
        thinking_tokens=thinking,
    )


def is_count(value: Json) -> bool:
    return type(value) in (int, float) and 0 <= value <= MAX_COUNT and value == int(value)


def mapping(value: Json) -> dict[str, Any]:
    """For a part that may be missing or null."""
    return value if isinstance(value, dict) else {}


def reply(
    *,
    text: Iterable[str],
    calls: Iterable[tuple[Json, Json, Json]],
    stop: Stop,
    reason: Json,
    usage: Usage,
    id: Json,
    turn: Json = None,
) -> Reply:
    """`calls` are (id, name, arguments). `turn` is what must go back to this provider, if anything must."""
    requests: dict[str, ToolRequest] = {}
    for call_id, name, given in calls:
        if not isinstance(call_id, str) or not call_id or mend(call_id) in requests:
            call_id = uuid4().hex[:9]
        # At a cut, nothing yet does not mean no arguments.
        found = None if given == "" and stop == "length" else arguments(given)
        requests[mend(call_id)] = ToolRequest(mend(call_id), mend(name), found)
    said = mend("".join(text))
    if not usage.output_tokens and (requests or said):  # no model writes for nothing
        usage = UNREPORTED
    raw = None
    with suppress(ValueError):
        raw = {"turn": storable(turn, MAX_DEPTH + 8)} if turn else None
    return Reply(
        text=said,
        tool_calls=list(requests.values()),
        stop="tool_calls" if requests and stop == "end" else stop,
        stop_reason=mend(reason[:200]) if isinstance(reason, str) else "",
        usage=usage,
        id=mend(id[:200]) if isinstance(id, str) else "",
        raw=raw,
    )
