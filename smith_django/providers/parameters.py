"""Checks a request's own parameters, and merges its extra ones into a body."""

from collections.abc import Mapping
from typing import Any

from smith_django.providers.base import is_seconds
from smith_django.providers.types import Request

#: The names that servers give the output cap, and the objects that they keep it in.
_CAPS = {"maxtokens", "maxcompletiontokens", "maxoutputtokens", "maxnewtokens", "maxgenlen", "npredict", "numpredict"}
_HOLD_CAPS = {"generationconfig", "inferenceconfig", "additionalmodelrequestfields", "options"}


def check(request: Request) -> None:
    if not isinstance(request.model, str) or not request.model.strip():
        raise ValueError("it names no model")
    if type(request.max_tokens) is not int or request.max_tokens < 1:  # some servers take 0 and -1 for no limit
        raise ValueError("max_tokens must be a positive integer")
    if request.timeout is not None and not is_seconds(request.timeout):
        raise ValueError("timeout must be a positive number of seconds")
    if request.tool_choice not in ("auto", "none"):
        raise ValueError('tool_choice must be "auto" or "none"')
    if isinstance(request.thinking, bool) or (isinstance(request.thinking, int) and request.thinking < 0):
        raise ValueError('thinking must be an effort, such as "low", or a number of tokens')
    if "stream" in request.extra:
        raise ValueError("extra cannot set stream. Pass on_text to stream")
    _check_cap(request.extra, request.max_tokens)


def _check_cap(extra: Mapping[str, Any], cap: int) -> None:
    for key, value in extra.items():
        name = key.replace("_", "").lower()
        if name in _HOLD_CAPS and isinstance(value, Mapping):
            _check_cap(value, cap)
        elif name in _HOLD_CAPS or (name in _CAPS and value != cap):
            raise ValueError(f"{key} in extra would replace the output cap. Set max_tokens instead")


def merge(body: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Objects are merged, lists are extended, and None takes a parameter out."""
    merged = dict(body)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(body.get(key), dict):
            merged[key] = merge(body[key], value)
        elif isinstance(value, list | tuple) and isinstance(body.get(key), list):
            merged[key] = [*body[key], *(item for item in value if item not in body[key])]
        else:
            merged[key] = value
    return merged
