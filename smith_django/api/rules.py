"""What a client may see and do. Every endpoint asks here, and none asks the host's DRF settings."""

from typing import TYPE_CHECKING, Any

from rest_framework.exceptions import PermissionDenied
from rest_framework.permissions import BasePermission

from smith_django import access
from smith_django.declare.asking import declared_workflows, find_workflow
from smith_django.declare.upgrades import current_name
from smith_django.declare.waits import Delay
from smith_django.declare.workflow import Workflow
from smith_django.models import Run

if TYPE_CHECKING:
    from smith_django.models.run import RunQuerySet


class SignedIn(BasePermission):
    def has_permission(self, request: Any, view: Any) -> bool:
        # Token authentication may give an inactive user, and UNAUTHENTICATED_USER may be None.
        return bool(request.user and request.user.is_authenticated and request.user.is_active)


def permits(user: Any, permission: str) -> bool:
    return access.permits(user, permission, as_owner=True)


def require(user: Any, *any_of: str) -> None:
    if any_of and not any(permits(user, permission) for permission in any_of):
        lacking = access.VIEW if any(map(user.has_perm, any_of)) else " or ".join(any_of)
        raise PermissionDenied(f"This needs the permission {lacking}.")


def own_runs(request: Any) -> RunQuerySet:
    """A child has its parent's owner, but it is part of the workings, like a step."""
    return access.runs(request).filter(owner=request.user.pk, parent=None)


def visible_runs(request: Any) -> RunQuerySet:
    """Any other run is answered exactly as one that does not exist."""
    runs = access.runs(request) if request.user.has_perm(access.VIEW) else own_runs(request)
    return runs.select_related(None)  # a join that the scope hook asked for could bring payloads with it


def owns(user: Any, run: Run) -> bool:
    return run.owner_id is not None and run.owner_id == user.pk and run.parent_id is None


def shows_output(user: Any, run: Run) -> bool:
    return permits(user, access.VIEW_CONTENT) or (owns(user, run) and _has_answered(run))


def _has_answered(run: Run) -> bool:
    """Anywhere else, the latest output may be a draft that a later step was to check."""
    if run.status != Run.Status.WAITING:
        return run.status == Run.Status.SUCCEEDED
    if run.awaiting == Run.Awaiting.TIMER and (workflow := find_workflow(run.workflow)):
        # A retry, a rate limit and a budget park a run on a timer too, in the middle of its work.
        name = current_name(workflow.renamed_transitions, run.next_transition)
        return isinstance(workflow._meta.transitions.get(name), Delay)
    return run.awaiting == Run.Awaiting.SIGNAL


def startable(user: Any) -> dict[str, type[Workflow[Any]]]:
    """By name. `api_input` is not inherited, so that opening a workflow never opens its subclasses."""
    return {
        workflow.name: workflow
        for workflow in declared_workflows()
        if vars(workflow).get("api_input") and (not workflow.api_permission or user.has_perm(workflow.api_permission))
    }


def require_cancel(user: Any, run: Run) -> None:
    """Owners may stop what they may start. What the project started for them may be something they must not stop."""
    if not (owns(user, run) and run.workflow in startable(user)):
        require(user, access.CANCEL)
