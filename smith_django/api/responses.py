"""What a client is told. A list's serializer names no payload; the one for a single row adds them."""

from typing import Any

from rest_framework import serializers as s

from smith_django import access, models
from smith_django.api import rules
from smith_django.api.fields import Choice, Dollars, Time


class Shown(s.Serializer[Any]):
    """Leaves out each field whose permission the user lacks, so that it is not even read."""

    def permits(self, permission: str) -> bool:
        return rules.permits(self.context["user"], permission)

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        if "user" not in self.context:
            return fields  # the schema describes them all
        return {name: f for name, f in fields.items() if "needs" not in f.style or self.permits(f.style["needs"])}


def _needs(permission: str) -> dict[str, Any]:
    return {"required": False, "style": {"needs": permission}, "help_text": f"Needs `{permission}`."}


VIEW, CONTENT = _needs(access.VIEW), _needs(access.VIEW_CONTENT)


class Error(s.Serializer[Any]):
    code = s.CharField()
    detail = s.CharField()
    fields: Any = s.DictField(child=s.ListField(child=s.CharField()), required=False)


class Workflow(s.Serializer[Any]):
    name = s.CharField()
    input_schema = s.DictField(help_text="The JSON Schema of `input`.")


class Workflows(s.Serializer[Any]):
    results = Workflow(many=True)


class Failure(s.Serializer[Any]):
    type = s.CharField()
    message = s.CharField(allow_blank=True)
    kind = s.CharField(allow_blank=True)
    retryable = s.BooleanField()
    details = s.JSONField(allow_null=True)


class Tokens(s.Serializer[Any]):
    tokens = s.IntegerField()
    input_tokens = s.IntegerField()
    cache_read_tokens = s.IntegerField()
    cache_write_tokens = s.IntegerField()
    output_tokens = s.IntegerField()


class Usage(Tokens):
    cost = Dollars(help_text="US dollars.")
    complete = s.BooleanField(help_text="False when a request had no price, so that `cost` leaves it out.")
    tool_calls = s.IntegerField()


class Budget(s.Serializer[Any]):
    cost = Dollars(source="cost_limit", allow_null=True, help_text="US dollars.")
    tokens = s.IntegerField(source="token_limit", allow_null=True)
    tool_calls = s.IntegerField(source="tool_call_limit", allow_null=True)
    wall_clock = s.FloatField(source="time_limit", allow_null=True, help_text="Seconds of running time.")


class RunSummary(Shown):
    id = s.UUIDField()
    workflow = s.CharField()
    status = Choice(models.Run.Status, "RunStatus")
    after = s.UUIDField(source="after_id", allow_null=True)
    created_at = Time()
    ended_at = Time(allow_null=True)
    key = s.CharField(allow_blank=True, **VIEW)
    owner = s.CharField(source="owner_id", allow_null=True, **VIEW)
    parent: Any = s.UUIDField(source="parent_id", allow_null=True, **VIEW)
    state = s.CharField(**VIEW)
    next_transition = s.CharField(allow_blank=True, **VIEW)
    step = s.IntegerField(**VIEW)
    version = s.IntegerField(**VIEW)
    awaiting = s.CharField(allow_blank=True, **VIEW)
    usage = Usage(**VIEW)
    budget = Budget(source="*", **VIEW)
    reason = s.CharField(allow_blank=True, **CONTENT)


class Run(RunSummary):
    output = s.JSONField(
        source="output_data",
        allow_null=True,
        required=False,
        help_text=f"Needs `{access.VIEW_CONTENT}`, or to own a run that has succeeded or is at a `wait` or a `delay`.",
    )
    input = s.DictField(**CONTENT)
    context: Any = s.DictField(source="context_data", **CONTENT)
    outcome = s.JSONField(source="outcome_data", allow_null=True, **CONTENT)
    error = Failure(allow_null=True, **CONTENT)

    def to_representation(self, run: models.Run) -> Any:
        shown = super().to_representation(run)
        if not rules.shows_output(self.context["user"], run):
            del shown["output"]
        return shown


class Signalled(s.Serializer[Any]):
    result = Choice(models.Signal.Result, "SignalResult")


class StepSummary(Shown):
    id = s.IntegerField()
    number = s.IntegerField()
    transition = s.CharField()
    source: Any = s.CharField(allow_blank=True)
    target = s.CharField(allow_blank=True)
    failed = s.BooleanField()
    attempts = s.IntegerField()
    started_at = Time()
    seconds = s.FloatField()


class Step(StepSummary):
    changes = s.JSONField(allow_null=True, **CONTENT)
    output = s.JSONField(source="output_data", allow_null=True, **CONTENT)
    error = Failure(allow_null=True, **CONTENT)


class Message(s.Serializer[Any]):
    number = s.IntegerField()
    step = s.IntegerField()
    role = s.CharField()
    content = s.JSONField()
    tool_calls = s.JSONField(
        source="data.tool_calls", required=False, help_text="The calls that an assistant asked for."
    )
    tool_call_id = s.CharField(source="data.tool_call_id", required=False, help_text="The call that a tool answers.")


class CallSummary(Shown):
    id = s.UUIDField()
    step = s.IntegerField()
    position = s.CharField()
    kind = Choice(models.Call.Kind, "CallKind")
    name = s.CharField()
    model = s.CharField(allow_blank=True)
    status = Choice(models.Call.Status, "CallStatus")
    started_at = Time()
    ended_at = Time(allow_null=True)

    def to_representation(self, call: models.Call) -> Any:
        name = access.call_name(call, may_read=self.permits(access.VIEW_CONTENT))
        return super().to_representation(call) | {"name": name}


class Call(CallSummary):
    arguments = s.JSONField(allow_null=True, **CONTENT)
    result = s.JSONField(allow_null=True, **CONTENT)
    error = Failure(allow_null=True, **CONTENT)


class EvaluationSummary(Shown):
    id = s.IntegerField()
    step = s.IntegerField()
    transition = s.CharField()
    attempt = s.IntegerField()
    round = s.IntegerField()
    source: Any = Choice(models.Evaluation.Source, "EvaluationSource")
    accepted = s.BooleanField()
    score = s.FloatField(allow_null=True)
    created_at = Time()


class Evaluation(EvaluationSummary):
    verdict = s.JSONField(allow_null=True, **CONTENT)


class Receipt(Tokens):
    id = s.UUIDField()
    call = s.UUIDField(source="call_id", allow_null=True)
    agent = s.CharField(allow_blank=True)
    model = s.CharField(allow_blank=True)
    batch = s.BooleanField()
    status = Choice(models.Receipt.Status, "ReceiptStatus")
    cost = Dollars(allow_null=True, help_text="US dollars. Null while it is held, and for a model with no price.")
    cost_held = Dollars()
    estimated = s.BooleanField()
    created_at = Time()


class ApprovalSummary(Shown):
    id = s.UUIDField()
    step = s.IntegerField()
    tool = s.CharField()
    status = Choice(models.Approval.Status, "ApprovalStatus")
    created_at = Time()
    due_at = Time(allow_null=True)
    decided_at = Time(allow_null=True)
    decided_by = s.CharField(source="decided_by_name", allow_blank=True, **VIEW)


class Approval(ApprovalSummary):
    arguments = s.JSONField(allow_null=True, **CONTENT)
    reason = s.CharField(allow_blank=True, **CONTENT)


class Artifact(Shown):
    id = s.UUIDField()
    content_type = s.CharField()
    size = s.IntegerField()
    created_at = Time()
    expires_at = Time(allow_null=True)
    name = s.CharField(allow_blank=True, **CONTENT)
    digest = s.CharField(**CONTENT)
