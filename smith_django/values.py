"""Stored values: JSON text that comes back exactly as it went in, NUL and key order included."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python

from smith_django.errors import TooLarge

type Json = Any
MAX_DEPTH = 100

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), check_circular=False).encode
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

loads = json.loads


def dumps(value: Json) -> str:
    text = _encode(value)
    # A lone surrogate has no UTF-8 form, and its backslash form is also its JSON escape.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def to_json(value: object, what: str, max_bytes: int, *, fallback: Callable[[Any], Any] | None = None) -> Json:
    """Return a copy of `value` made of JSON types, as it will read back from the database."""
    try:
        data = to_jsonable_python(value, by_alias=False, round_trip=True, fallback=fallback)
        text = dumps(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} cannot be stored as JSON: {error}.") from error
    check_limits(data, text, what, max_bytes)
    return data


def check_limits(data: Json, text: str, what: str, max_bytes: int) -> None:
    if len(text) * 4 > max_bytes and (size := len(text.encode())) > max_bytes:
        raise TooLarge(f"{what} is {size:,} bytes, and the limit is {max_bytes:,}. Store bulky data by reference.")
    if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(data):
        raise TooLarge(f"{what} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def _too_deep(data: Json) -> bool:
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)


def digest(value: Json) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, allow_nan=False).encode()).hexdigest()


def label(text: str, limit: int) -> str:
    """Fit text to a plain column, which can hold neither NUL nor a lone surrogate."""
    return _UNSTORABLE.sub("\ufffd", text[:limit])


def printable(text: object) -> str:
    """Escape whatever a terminal or a log viewer would act on rather than show."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def one_line(text: object) -> str:
    return printable(text).replace("\n", "\\n")
