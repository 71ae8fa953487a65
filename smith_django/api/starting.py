"""Turns a client's request into `Workflow.start`, with nothing that the client may not choose."""

from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic import ValidationError as Mismatch
from rest_framework.exceptions import PermissionDenied, ValidationError

from smith_django import access, values
from smith_django.api import rules, wire
from smith_django.declare.workflow import Workflow
from smith_django.errors import KeyConflict, suggest
from smith_django.models import Run


def start(
    request: Any, workflow: str, input: dict[str, Any] | None = None, key: str | None = None, after: UUID | None = None
) -> tuple[Run, bool]:
    """Return the run, and whether it is new."""
    offered = rules.startable(request.user)
    if workflow not in offered:
        raise ValidationError({"workflow": [f"You can start no workflow of that name. {suggest(workflow, offered)}"]})
    context = _context(offered[workflow], input or {}, request)
    own, previous = rules.own_runs(request).order_by(), None
    # A model can be talked into reciting its history, so that of a closed workflow is never inherited.
    if after and not (previous := own.filter(pk=after, workflow__in=offered).without_payloads().first()):
        raise ValidationError({"after": ["This names no run of yours that can be continued."]})
    same_key = {"workflow": workflow, "owner": request.user.pk, "key": key}
    known = key is not None and Run.objects.filter(**same_key).exclude(key="").exists()
    taken = wire.Conflict("You have used this key for another request. Use a new key.", "key_conflict")
    if known and not own.filter(**same_key).exclude(key="").exists():
        raise taken  # by the same user, in another tenant
    try:
        return access.start(request, offered[workflow], context, owner=request.user, key=key, after=previous), not known
    except access.OutOfScope as error:
        raise PermissionDenied(str(error), "out_of_scope") from None
    except KeyConflict:
        raise taken from None


def _context(workflow: type[Workflow[Any]], input: dict[str, Any], request: Any) -> dict[str, Any]:
    model: Any = workflow.api_input
    try:
        # Forbidding overrides the model's own setting, since an extra key could name any field of the context.
        given: BaseModel = model.model_validate_json(values.dumps(input), extra="forbid", context={"request": request})
    except Mismatch as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors(include_input=False, include_url=False)[: wire.MAX_PROBLEMS]:
            where = ".".join(["input", *(str(part)[:100] for part in problem["loc"])])
            problems.setdefault(where, []).append(problem["msg"])
        raise ValidationError(problems) from None
    # A default that the context shares is left to it: it may be the time, and must not make a repeated key conflict.
    shared = {
        name
        for name, field in model.model_fields.items()
        if (twin := workflow._meta.context.fields.get(name))
        and (field.default, field.default_factory) == (twin.default, twin.default_factory)
    }
    return given.model_dump(by_alias=False, round_trip=True, exclude=shared - given.model_fields_set)


def input_schema(workflow: type[Workflow[Any]]) -> dict[str, Any]:
    model: Any = workflow.api_input
    return {**model.model_json_schema(), "additionalProperties": False}
