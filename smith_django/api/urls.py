from typing import Any

from django.urls import include, path
from rest_framework.response import Response

from smith_django.api import records, runs
from smith_django.api.endpoint import Endpoint, Operation
lazy from smith_django.api import openapi


class OpenAPI(Endpoint):
    operations = {"get": Operation("get_schema")}

    def get(self, request: Any, **kwargs: Any) -> Response:
        """This API's OpenAPI schema."""
        return Response(openapi.document(urlpatterns, request.build_absolute_uri("../").rstrip("/")))


app_name = "smith_api"

_of_a_run = [
    path("", runs.OneRun.as_view(), name="run"),
    path("stream/", runs.Stream.as_view(), name="stream"),
    path("signal/", runs.SendSignal.as_view(), name="signal"),
    path("cancel/", runs.Cancel.as_view(), name="cancel"),
    path("retry/", runs.Retry.as_view(), name="retry"),
    path("budget/", runs.SetBudget.as_view(), name="budget"),
    path("messages/", records.Messages.as_view(), name="messages"),
    path("steps/", records.Steps.as_view(), name="steps"),
    path("steps/<int:record_id>/", records.Step.as_view(), name="step"),
    path("calls/", records.Calls.as_view(), name="calls"),
    path("calls/<uuid:record_id>/", records.Call.as_view(), name="call"),
    path("calls/<uuid:record_id>/resolve/", records.Resolve.as_view(), name="resolve"),
    path("evaluations/", records.Evaluations.as_view(), name="evaluations"),
    path("evaluations/<int:record_id>/", records.Evaluation.as_view(), name="evaluation"),
    path("receipts/", records.Receipts.as_view(), name="receipts"),
    path("artifacts/", records.Artifacts.as_view(), name="artifacts"),
    path("artifacts/<uuid:record_id>/download/", records.Download.as_view(), name="download"),
    path("approvals/", records.Approvals.as_view(), name="approvals"),
    path("approvals/<uuid:record_id>/", records.Approval.as_view(), name="approval"),
    path("approvals/<uuid:record_id>/approve/", records.Approve.as_view(), name="approve"),
    path("approvals/<uuid:record_id>/deny/", records.Deny.as_view(), name="deny"),
]
urlpatterns = [
    path("schema/", OpenAPI.as_view(), name="schema"),
    path("workflows/", runs.Workflows.as_view(), name="workflows"),
    path("runs/", runs.Runs.as_view(), name="runs"),
    path("runs/<uuid:run_id>/", include(_of_a_run)),
]
