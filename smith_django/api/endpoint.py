"""The base of every view. Of the host's DRF defaults it keeps authentication and throttling, and no other."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import DataError, transaction
from django.shortcuts import get_object_or_404
from django.utils.cache import patch_cache_control
from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.schemas.inspectors import ViewInspector
from rest_framework.serializers import Serializer
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from smith_django import access
from smith_django.api import rules, wire
from smith_django.errors import InvalidInput, InvalidOperation
from smith_django.models import Run
lazy from smith_django.api.openapi import Schema


@dataclass(frozen=True)
class Operation:
    """What one method of one URL takes and gives. The view and the OpenAPI schema both go by it."""

    name: str
    #: The body of a POST, or the query of a GET.
    takes: type[Serializer[Any]] = Serializer
    gives: type[Serializer[Any]] = Serializer
    paged: bool = False
    statuses: tuple[int, ...] = (200,)
    #: For an answer that is not JSON.
    media_type: str | None = None


class _LazySchema(ViewInspector):
    """drf-spectacular is slow to import, and only a request for the schema needs it."""

    def __get__(self, view: Any, owner: Any) -> Any:
        return Schema.of(view)


class Endpoint(APIView):
    permission_classes = (rules.SignedIn,)
    parser_classes = (wire.Parser,)
    renderer_classes = (wire.Renderer,)
    content_negotiation_class: Any = wire.AlwaysJSON
    metadata_class = None
    versioning_class = None
    http_method_names = ["get", "head", "post"]
    schema = _LazySchema()

    #: By method.
    operations: ClassVar[Mapping[str, Operation]]

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        # Each verb is atomic by itself. Within ATOMIC_REQUESTS it could not try again after a deadlock,
        # and on SQLite it would fail at once beside a worker, as the request has read before it writes.
        view = super().as_view(**initkwargs)
        for alias in settings.DATABASES:
            view = transaction.non_atomic_requests(alias)(view)
        return view

    def get_exception_handler(self) -> Any:
        return wire.error_response

    def perform_authentication(self, request: Any) -> None:
        try:
            super().perform_authentication(request)
        except DataError:  # PostgreSQL refuses to look for a name with a NUL in it
            raise exceptions.AuthenticationFailed from None

    def finalize_response(self, request: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        patch_cache_control(response, private=True, no_store=True)
        response["X-Content-Type-Options"] = "nosniff"
        return super().finalize_response(request, response, *args, **kwargs)

    @property
    def operation(self) -> Operation:
        return self.operations["post" if self.request.method == "POST" else "get"]

    @cached_property
    def given(self) -> dict[str, Any]:
        """The body of a POST, or else the query, validated."""
        return self.validated(self.request.data if self.request.method == "POST" else self.request.query_params)

    def validated(self, data: Any) -> dict[str, Any]:
        serializer = self.operation.takes(data=data)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)

    def find_run(self, *any_of: str, payloads: bool = False) -> Run:
        """The run in the URL, if the user sees it and has one of the permissions."""
        runs = rules.visible_runs(self.request)
        # A scope hook's join may give the same run twice.
        found = (runs if payloads else runs.without_payloads()).filter(pk=self.kwargs["run_id"])[:1]
        run: Run = get_object_or_404(found)
        rules.require(self.request.user, *any_of)
        return run

    @contextmanager
    def checking_context(self) -> Iterator[None]:
        """Around a verb that puts a value into the context, whose refusal may be content."""
        try:
            yield
        except (InvalidInput, InvalidOperation) as error:
            why = access.refusal(error, may_read=rules.permits(self.request.user, access.VIEW_CONTENT))
            raise (InvalidInput if isinstance(error, InvalidInput) else InvalidOperation)(why) from None

    def answer(self, thing: Any, status: int = 200) -> Response:
        return Response(self._shown(thing), status)

    def page(self, rows: Any, by: str = "id", *, newest_first: bool = False) -> Response:
        """Page by a unique column, with no count and no offset, so that every page costs the same."""
        limit = self.given["limit"]
        if "cursor" in self.given:
            column = rows.model._meta.get_field(by)
            cursor = parse_key(column, self.given["cursor"], "cursor", "Follow the `next` link of a page.")
            rows = rows.filter(**{f"{by}__{'lt' if newest_first else 'gt'}": cursor})
        found = list(rows.order_by(f"-{by}" if newest_first else by)[: limit + 1])
        link = None
        if len(found) > limit:
            link = replace_query_param(self.request.build_absolute_uri(), "cursor", str(getattr(found[limit - 1], by)))
        return Response({"next": link, "results": self._shown(found[:limit], many=True)})

    def _shown(self, thing: Any, *, many: bool = False) -> Any:
        return self.operation.gives(thing, many=many, context={"user": self.request.user}).data


def parse_key(column: Any, text: str, name: str, remedy: str) -> Any:
    try:
        return column.to_python(text)
    except ValidationError:
        raise exceptions.ValidationError({name: [f"This is not valid. {remedy}"]}) from None
