"""What each workflow offers to the REST API."""

from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage, Error, register
from pydantic import BaseModel, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema

from smith_django.declare import asking
from smith_django.declare.artifacts import ArtifactRef
from smith_django.declare.workflow import Workflow
from smith_django.errors import suggest


@register("smith")
def check_api_inputs(**kwargs: Any) -> list[CheckMessage]:
    return [
        Error(message, hint=hint, obj=workflow.name, id=check_id)
        for workflow in asking.declared_workflows()
        if vars(workflow).get("api_input") is not None
        for check_id, message, hint in _problems(workflow)
    ]


def _problems(workflow: type[Workflow[Any]]) -> Iterator[tuple[str, str, str]]:
    offered: Any = workflow.api_input
    context, permission = workflow._meta.context, workflow.api_permission
    if not (permission is None or (isinstance(permission, str) and "." in permission)):
        yield "smith.E134", "api_permission is not the name of a permission.", 'Write it as "app_label.codename".'
    if not (isinstance(offered, type) and issubclass(offered, BaseModel)):
        yield "smith.E130", "api_input is not a pydantic model.", "Give it a model of the fields that a client may set."
        return
    if context.model.model_config.get("extra") != "allow":
        for name in sorted(offered.model_fields.keys() - context.fields.keys()):
            yield "smith.E131", f"api_input has {name!r}, which the context lacks.", suggest(name, context.fields)
    for name, field in context.fields.items():
        if field.is_required() and name not in offered.model_fields:
            yield (
                "smith.E132",
                f"The context requires {name!r}, which api_input lacks.",
                "Add it there, or give it a default.",
            )
    try:
        offered.model_json_schema(schema_generator=_WithoutFiles)
    except _TakesFile:
        yield (
            "smith.E135",
            "api_input has an ArtifactRef, and the REST API takes no uploads.",
            "Take the file in a view of your own, and pass it to start(). Or accept an id, and fetch it in a step.",
        )
    except PydanticUserError as error:
        yield "smith.E133", f"api_input has no JSON Schema: {error.message}", "Use only types that JSON can carry."


class _TakesFile(Exception):
    pass


class _WithoutFiles(GenerateJsonSchema):
    """It visits every model that a client could send, however deeply nested."""

    def model_schema(self, schema: Any) -> Any:
        if issubclass(schema["cls"], ArtifactRef):
            raise _TakesFile
        return super().model_schema(schema)
