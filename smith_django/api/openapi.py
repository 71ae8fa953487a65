"""Describes the endpoints to drf-spectacular, for our own schema and for a host's that includes them."""

from functools import cache
from typing import Any

from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, inline_serializer
from rest_framework import serializers

from smith_django.api import fields, requests, responses

#: Before the name of each component, so that none collides with a host's.
PREFIX = "Smith"
ERRORS = {
    400: "The request is not valid.",
    401: "You are not signed in.",
    403: "You are not signed in, or lack the permission.",
    404: "There is no such thing among those that you can see.",
    429: "The project's throttle refused it.",
}
POST_ERRORS = {
    409: "The run's status forbids this, or the key was used for another request.",
    413: "The body is too large.",
    415: "The body is not application/json.",
}


class Schema(AutoSchema):
    view: Any

    @classmethod
    def of(cls, view: Any) -> Schema:
        schema = cls()
        schema.view = view
        return schema

    @property
    def operation(self) -> Any:
        return self.view.operations[self.method.lower()]

    def get_operation_id(self) -> str:
        return f"smith_{self.operation.name}"

    def get_tags(self) -> list[str]:
        return ["workflows"]

    def get_serializer_name(self, serializer: Any, direction: Any) -> str:
        return PREFIX + type(serializer).__name__

    def get_override_parameters(self) -> list[Any]:
        if self.method != "GET" or not self.operation.takes._declared_fields:
            return []
        resumes = self.operation.takes is requests.Resume
        last_id = OpenApiParameter("Last-Event-ID", int, OpenApiParameter.HEADER, description="Resume after this.")
        return [self.operation.takes, *([last_id] if resumes else [])]

    def get_request_serializer(self) -> Any:
        return self.operation.takes if self.operation.takes._declared_fields else None

    def get_response_serializers(self) -> Any:
        operation = self.operation
        gives = _page_of(operation.gives) if operation.paged else operation.gives
        if operation.media_type:
            answers = {(200, operation.media_type): OpenApiTypes.BINARY}
        else:
            answers = dict.fromkeys(operation.statuses, OpenApiTypes.OBJECT if not gives._declared_fields else gives)
        errors = ERRORS | (POST_ERRORS if self.method == "POST" else {})
        return answers | {status: OpenApiResponse(responses.Error, why) for status, why in errors.items()}

    def _is_list_view(self, serializer: Any = None) -> bool:
        return False  # it would guess from the URL, and a page is an object


@cache
def _page_of(row: Any) -> Any:
    parts = {"next": serializers.URLField(allow_null=True), "results": row(many=True)}
    return type(inline_serializer(f"{row.__name__}Page", parts))


class NamedChoice(OpenApiSerializerFieldExtension):  # type: ignore[no-untyped-call]
    """Left to itself, drf-spectacular names each set after its field, and warns of the many called `status`."""

    target_class = fields.Choice

    def get_name(self) -> str:
        return f"{PREFIX}{self.target.name}"

    def map_serializer_field(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.target.choices)}


def document(patterns: Any, mounted_at: str) -> dict[str, Any]:
    schema: dict[str, Any] = SchemaGenerator(patterns=patterns).get_schema(public=True)  # type: ignore[no-untyped-call]
    return schema | {"info": {"title": "Workflows", "version": "1"}, "servers": [{"url": mounted_at}]}
