"""Says what a provider's error means. Statuses mislead, so the body's own words come first."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from smith_django import values
from smith_django.errors import ProviderError
from smith_django.providers.reading import MALFORMED, mapping
from smith_django.values import Json

MAX_RETRY_AFTER = 3600
MAX_MESSAGE = 2000

_PAYMENT = re.compile(
    r"insufficient[_ ](quota|balance|credits|funds)|credit[_ ]balance|billing_(error|hard_limit|not_active)"
    r"|(spend|usage)_limit_(exceeded|reached)|reached your [\w ]{0,30}usage limits|spend(ing)? (limit|cap)"
    r"|credits are depleted|blocked_api_access|quotaid=\w{0,80}perday"
)
_CONTEXT = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input) is too long|input tokens? (count.{0,20})?exceed"
    r"|too many input tokens|maximum (prompt|model) length|reduce the length of the messages"
)
_BAD_KEY = re.compile(r"api_key_invalid|invalid_api_key|api key (not valid|expired)|incorrect api key")
_NO_MODEL = re.compile(
    r"model_(not_found|decommissioned)|invalid_model|model identifier is invalid|not a valid model|model not exist"
)
_OVERLOADED = re.compile(r"overloaded|high demand|over capacity|slow_down")
#: The status that an error inside a reply would have had on its own.
_STATUSES = {
    429: re.compile(r"rate_?limit|throttling|resource_exhausted|too_many_requests"),
    401: re.compile(r"authentication|unauthenticated"),
    403: re.compile(r"permission|accessdenied"),
    404: re.compile(r"not_?found"),
    408: re.compile(r"timeout"),
    400: re.compile(r"invalid|validation|bad_?request|request_too_large|context_length"),
}
_KINDS = {401: "auth", 403: "auth", 404: "not_found", 408: "timeout", 409: "server", 410: "not_found"}


def refused(message: str, kind: str = "bad_request") -> ProviderError:
    """For a request that we will not send."""
    return ProviderError(message, kind=kind, unbilled=True)


def from_status(status: int, headers: Mapping[str, str], body: Json) -> ProviderError:
    """For an error status. `body` is its JSON, or else its text."""
    if 300 <= status < 400:
        message = f"HTTP {status}: the server redirects, and a key is never sent on. Correct BASE_URL."
        return ProviderError(message, kind="not_found", unbilled=True, status=status)
    if status == 404 and isinstance(body, str):  # the APIs themselves answer in JSON
        body = f"Nothing is at that path. Check BASE_URL, which for OpenAI's APIs ends in /v1. {body}".strip()
    return _error(body, status, headers)


def from_reply(body: Json) -> ProviderError:
    """For an error inside a reply or a stream, which may have been billed."""
    return _error(body, None, {})


def check(body: Json) -> None:
    if isinstance(body, dict) and (body.get("error") or "error" in (body.get("type"), body.get("object"))):
        raise from_reply(body)


def _error(body: Json, status: int | None, headers: Mapping[str, str]) -> ProviderError:
    body = body[0] if isinstance(body, list) and body else body
    inner = mapping(body).get("error") or body
    error = mapping(body) | mapping(inner)
    found = (error.get("message"), error.get("Message"), error.get("detail"), inner)
    message = next((text for text in found if isinstance(text, str) and text), None) or _quoted(inner)
    if isinstance(upstream := mapping(error.get("metadata")).get("raw"), str):  # OpenRouter
        message += f": {upstream}"
    labels = " ".join([*_labels(error), headers.get("x-amzn-errortype", "")]).lower()
    words = f"{labels} {message[:MAX_MESSAGE].lower()}"
    meant = status or _status_meant(error, labels)

    kind = _kind(meant, words)
    retryable = kind in ("rate_limit", "overloaded", "timeout", "server") and "request too large" not in words
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    if payment := meant == 402 or bool(_PAYMENT.search(words)):
        kind, retryable = "rate_limit" if meant == 429 or "quota" in labels else "auth", False
    return ProviderError(
        f"HTTP {status}: {message}" if status else f"The reply broke off with an error: {message}",
        kind=kind,
        retryable=retryable,
        unbilled=status is not None,
        status=402 if payment else status,
        retry_after=_retry_after(headers, error),
    )


def _quoted(body: Json) -> str:
    with suppress(*MALFORMED):
        return values.dumps(body) if body else "(no message)"
    return "(unreadable)"


def _details(error: dict[str, Json], key: str = "details") -> list[dict[str, Json]]:
    details = error.get(key)
    return [mapping(detail) for detail in (details if isinstance(details, list) else [details])]


def _labels(error: dict[str, Json]) -> Iterator[str]:
    for part in (error, *_details(error)):
        labels = map(part.get, ("type", "code", "status", "reason", "error_code"))
        yield from (label[:200] for label in labels if isinstance(label, str))
        quotas = (violation.get("quotaId") for violation in _details(part, "violations"))
        yield from (f"quotaid={quota[:200]}" for quota in quotas if isinstance(quota, str))


def _status_meant(error: dict[str, Json], labels: str) -> int:
    for number in map(error.get, ("status_code", "code", "status")):
        if isinstance(number, int) and 400 <= number < 600:
            return number
    return next((status for status, pattern in _STATUSES.items() if pattern.search(labels)), 500)


def _kind(status: int, words: str) -> str:
    if status == 429 or (status == 413 and "rate_limit" in words):
        return "rate_limit"
    if status in _KINDS:
        return _KINDS[status]
    if status in (498, 529) or (status >= 500 and _OVERLOADED.search(words)):
        return "overloaded"
    if status >= 500 or status == 424:  # Bedrock's word for a model that failed
        return "server"
    meanings = {"auth": _BAD_KEY, "not_found": _NO_MODEL, "context_length": _CONTEXT}
    return next((kind for kind, pattern in meanings.items() if pattern.search(words)), "bad_request")


def _retry_after(headers: Mapping[str, str], error: dict[str, Json]) -> float | None:
    waits = []
    with suppress(*MALFORMED):
        waits.append(float(headers["retry-after-ms"]) / 1000)
    with suppress(*MALFORMED):
        waits.append(float(headers["retry-after"]))
    with suppress(*MALFORMED):
        waits.append(max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0))
    for detail in _details(error):
        with suppress(*MALFORMED):
            waits.append(float(detail["retryDelay"].removesuffix("s")))
    waits = [min(wait, MAX_RETRY_AFTER) for wait in waits if 0 <= wait < math.inf]
    return next(filter(None, waits), 0.0) if waits else None  # Azure says both 0 ms and 1 s


def scrubbed(error: ProviderError, secrets: Iterable[str]) -> ProviderError:
    """A copy that is fit to store and to show: short, printable, with no secret, and with no cause or frames."""
    message = str(error)
    words = {word for secret in secrets for word in (secret, *secret.split()[-1:])}  # "Bearer key", and the key alone
    for secret in sorted(filter(None, words), key=len, reverse=True):
        # A placeholder such as "x" is hidden only where it is a word.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        message = re.sub(pattern, "[key]", message)
    return ProviderError(
        values.one_line(message[:MAX_MESSAGE]),
        kind=error.kind,
        retryable=error.retryable,
        unbilled=error.unbilled,
        status=error.status,
        retry_after=error.retry_after,
    )
