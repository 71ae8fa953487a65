"""JSON in and out, within limits, and one shape for every error."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404
from pydantic_core import from_json
from rest_framework import exceptions
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response

from smith_django import conf, values
from smith_django.errors import InvalidInput, InvalidOperation, TooLarge

MAX_PROBLEMS = 20


class Conflict(exceptions.APIException):
    status_code = 409
    default_code = "conflict"


class BodyTooLarge(exceptions.APIException):
    status_code = 413
    default_code = "too_large"


class Parser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> Any:
        limit = conf.settings().MAX_REQUEST_BYTES
        # DRF calls no parser unless this header is a number.
        if int(stream.META.get("CONTENT_LENGTH") or 0) > limit or len(body := stream.read(limit + 1)) > limit:
            raise BodyTooLarge(f"The body is over {limit:,} bytes. Send bulky data by reference.")
        try:
            data = from_json(body, allow_inf_nan=False)
            # Writing it out again refuses 1e999 too, which is read as infinity.
            return values.to_json(data, "The body", conf.settings().MAX_CONTEXT_BYTES)
        except (ValueError, TooLarge) as error:
            raise exceptions.ParseError(f"The body is not JSON that can be accepted: {error}") from None


class Renderer(JSONRenderer):
    ensure_ascii = True  # a stored lone surrogate has no UTF-8 form


class AlwaysJSON(DefaultContentNegotiation):
    """A stream or a download has a type of its own, and its errors are JSON whatever was asked for."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


def error_response(error: Exception, context: Any) -> Response | None:
    refusal = _as_refusal(error)
    if not isinstance(refusal, exceptions.APIException):
        return None
    detail: Any = refusal.detail
    if isinstance(refusal, exceptions.ValidationError) and isinstance(detail, dict):
        fields = {name: _messages(problems) for name, problems in detail.items()}
        summary = " ".join(f"{name}: {_sentence(problems[0])}" for name, problems in fields.items())
        body = {"code": "invalid", "detail": summary, "fields": fields}
    else:
        body = {"code": getattr(detail, "code", None) or refusal.default_code, "detail": str(detail)}
    headers = {"WWW-Authenticate": getattr(refusal, "auth_header", None), "Retry-After": getattr(refusal, "wait", None)}
    return Response(body, refusal.status_code, headers={name: str(value) for name, value in headers.items() if value})


def _sentence(problem: str) -> str:
    """pydantic's have no full stop, and would run into the next."""
    return problem if problem.endswith((".", "?")) else f"{problem}."


def _messages(problems: Any) -> list[str]:
    """DRF reports on a list or a dict item by item."""
    if isinstance(problems, dict):
        return [message for item in problems.values() for message in _messages(item)][:MAX_PROBLEMS]
    return list(problems)


def _as_refusal(error: Exception) -> Exception:
    match error:
        case Http404():
            return exceptions.NotFound()
        case PermissionDenied():
            return exceptions.PermissionDenied()
        case exceptions.UnsupportedMediaType():
            return exceptions.UnsupportedMediaType("", "Send the body as JSON, with Content-Type: application/json.")
        case InvalidInput():
            return exceptions.ParseError(str(error), "invalid")
        case InvalidOperation():
            return Conflict(str(error))
    return error
