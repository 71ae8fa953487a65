"""What a client may send: bodies, and the queries of lists."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from rest_framework import serializers as s

from smith_django.api.fields import Choice, Time
from smith_django.engine.following import MAX_CURSOR
from smith_django.errors import InvalidInput, suggest
from smith_django.models import Run

PAGE, MAX_PAGE = 50, 200


class Body(s.Serializer[Any]):
    """Refuses a key that it does not know: ignoring `ledgers` or `owner` would let a client think they had worked."""

    def run_validation(self, data: Any = s.empty) -> Any:
        if not isinstance(data, Mapping):
            raise InvalidInput("The body must be a JSON object.")
        for name in data:
            if name not in self.fields:
                raise s.ValidationError({name[:100]: [f"There is no such field. {suggest(name, self.fields)}"]})
        return super().run_validation(data)


def _key(**options: Any) -> s.CharField:
    return s.CharField(max_length=255, trim_whitespace=False, required=False, **options)


class Start(Body):
    workflow = s.CharField(max_length=200, trim_whitespace=False)
    input = s.DictField(required=False, help_text="It must fit the workflow's `input_schema`.")
    key = _key(allow_null=True, help_text="Sending the same key again returns the same run.")
    after = s.UUIDField(required=False, allow_null=True, help_text="Your previous turn of the conversation.")


class Signal(Body):
    event = s.CharField(max_length=200, trim_whitespace=False)
    payload = s.JSONField(required=False, allow_null=True)
    key = _key(allow_null=True, help_text="A signal whose key the run has had is ignored.")
    token = _key(allow_null=True, help_text="Answer only the wait that gave out this token.")


class Reason(Body):
    reason = s.CharField(max_length=1000, required=False, allow_blank=True)


class Retry(Body):
    restart = s.BooleanField(required=False, help_text="Begin the step again, rather than go on from its journal.")
    version = s.IntegerField(required=False, help_text="The run's, as you saw it. A held run and `restart` need it.")


class Resolution(Body):
    result = s.JSONField(
        required=False,
        allow_null=True,
        help_text="What the tool returned, the fields of the context that the effect set, or the model's reply.",
    )


class Limits(Body):
    cost = s.CharField(required=False, allow_null=True, max_length=50, help_text="US dollars.")
    tokens = s.IntegerField(required=False, allow_null=True)
    tool_calls = s.IntegerField(required=False, allow_null=True)
    wall_clock = s.FloatField(required=False, allow_null=True, help_text="Seconds of running time.")


class Page(s.Serializer[Any]):
    cursor = s.CharField(required=False, max_length=36, help_text="From the `next` link of the previous page.")
    limit = s.IntegerField(min_value=1, max_value=MAX_PAGE, default=PAGE)

    def run_validation(self, data: Any = s.empty) -> Any:
        """A misspelt filter would list everything. Other names pass, as the host's authentication may read them."""
        for name in data:
            if name not in self.fields and (near := get_close_matches(name[:100].lower(), self.fields, 1, 0.7)):
                raise s.ValidationError({name[:100]: [f"There is no such parameter. Did you mean {near[0]!r}?"]})
        return super().run_validation(data)


class RunFilters(Page):
    status = s.ListField(child=Choice(Run.Status, "RunStatus"), required=False, max_length=len(Run.Status))
    workflow = s.CharField(required=False, max_length=200, trim_whitespace=False)
    key = _key()
    after = s.UUIDField(required=False, help_text="The turns that follow this run.")
    created_after = Time(required=False, help_text="Inclusive.")
    created_before = Time(required=False, help_text="Exclusive.")
    owner = s.CharField(required=False, max_length=255, help_text="A user's primary key. Needs `view_run`.")
    parent: Any = s.UUIDField(required=False, help_text="The children of this run. Needs `view_run`.")
    awaiting = Choice(Run.Awaiting, "Awaiting", required=False, help_text="Needs `view_run`.")


class Resume(s.Serializer[Any]):
    after = s.IntegerField(
        min_value=0, max_value=MAX_CURSOR, default=0, help_text="The last event's id. `Last-Event-ID` overrides it."
    )
