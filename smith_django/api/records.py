"""The rows that belong to a run: a list of each kind, each row by itself, and what can be done with one."""

from typing import Any, ClassVar

from django.db.models import Q
from django.shortcuts import get_object_or_404
from rest_framework.exceptions import NotFound
from rest_framework.response import Response

from smith_django import access
from smith_django.api import requests, responses
from smith_django.api.endpoint import Endpoint, Operation
from smith_django.api.runs import log
from smith_django.artifacts import downloads
from smith_django.errors import ArtifactUnavailable
from smith_django.models import Run
from smith_django.models.fields import light

WORKINGS = (access.VIEW, access.VIEW_CONTENT)


class Records(Endpoint):
    #: The name of the relation on `Run`, and the permissions of which any one shows its rows.
    relation: ClassVar[str]
    any_of: ClassVar[tuple[str, ...]] = WORKINGS

    def rows(self, run: Run) -> Any:
        return getattr(run, self.relation).all()

    def find(self, *any_of: str) -> Any:
        return get_object_or_404(self.rows(self.find_run(*any_of)), pk=self.kwargs["record_id"])

    def get(self, request: Any, **kwargs: Any) -> Any:
        """A list is oldest first, and leaves out the content that a single row has."""
        if self.operation.paged:
            return self.page(light(self.rows(self.find_run(*self.any_of))))
        return self.answer(self.find(*self.any_of))


def _list(name: str, gives: Any) -> dict[str, Operation]:
    return {"get": Operation(f"list_{name}", requests.Page, gives, paged=True)}


class Steps(Records):
    operations = _list("steps", responses.StepSummary)

    def rows(self, run: Run) -> Any:
        return run.steps.annotate(failed=Q(error_data__isnull=False))


class Step(Steps):
    operations = {"get": Operation("get_step", gives=responses.Step)}


class Calls(Records):
    relation = "calls"
    operations = _list("calls", responses.CallSummary)


class Call(Calls):
    operations = {"get": Operation("get_call", gives=responses.Call)}


class Resolve(Calls):
    http_method_names = ["post"]
    operations = {"post": Operation("resolve_call", requests.Resolution, responses.Call)}

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Supply the result of a call that holds its run, so it is not repeated. Needs `view_run` and `resolve_run`."""
        call, given = self.find(access.RESOLVE), self.given
        with self.checking_context():
            call.resolve(**given)
        log(request, "resolve", call.run)
        return self.answer(call)


class Messages(Endpoint):
    operations = _list("messages", responses.Message)

    def get(self, request: Any, **kwargs: Any) -> Response:
        """This turn of the conversation, oldest first. Needs `view_run_content`."""
        return self.page(self.find_run(access.VIEW_CONTENT).messages.all(), by="number")


class Evaluations(Records):
    relation = "evaluations"
    operations = _list("evaluations", responses.EvaluationSummary)


class Evaluation(Evaluations):
    operations = {"get": Operation("get_evaluation", gives=responses.Evaluation)}


class Receipts(Records):
    relation = "receipts"
    any_of = (access.VIEW,)
    operations = _list("receipts", responses.Receipt)


class Artifacts(Records):
    relation = "artifacts"
    operations = _list("artifacts", responses.Artifact)


class Download(Artifacts):
    operations = {"get": Operation("download_artifact", media_type="*/*")}

    def get(self, request: Any, **kwargs: Any) -> Any:
        """The bytes, as an attachment. Needs `view_run_content`."""
        try:
            return downloads.download(request._request, self.find(access.VIEW_CONTENT))
        except ArtifactUnavailable:
            raise NotFound("The artifact's bytes are no longer in its storage.", "unavailable") from None


class Approvals(Records):
    relation = "all_approvals"
    operations = _list("approvals", responses.ApprovalSummary)


class Approval(Approvals):
    operations = {"get": Operation("get_approval", gives=responses.Approval)}


class Approve(Approvals):
    http_method_names = ["post"]
    operations = {"post": Operation("approve_call", requests.Body, responses.Approval)}

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Let a tool call run. Needs `view_run` and `approve_run`."""
        approval = self.find(access.APPROVE)
        approval.approve(by=request.user, **self.given)
        log(request, "approve", approval.run)
        return self.answer(approval)


class Deny(Approvals):
    http_method_names = ["post"]
    operations = {"post": Operation("deny_call", requests.Reason, responses.Approval)}

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Refuse a tool call. The model is told the reason, and goes on. Needs `view_run` and `approve_run`."""
        approval = self.find(access.APPROVE)
        approval.deny(by=request.user, **self.given)
        log(request, "deny", approval.run)
        return self.answer(approval)
