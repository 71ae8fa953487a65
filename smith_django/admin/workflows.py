"""The declared workflows: their graphs, whether they are ready, and the form that starts one."""

from typing import TYPE_CHECKING, Any
from uuid import uuid4

from django.contrib import admin, messages
from django.contrib.admin.models import ADDITION
from django.contrib.auth import get_permission_codename, get_user_model
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from smith_django import access
from smith_django.admin import actions
from smith_django.admin.figures import diagram
from smith_django.admin.forms import StartForm
from smith_django.admin.pages import SectionAdmin, allowed, page_of, render, require, route, url
from smith_django.declare.asking import declared_workflows, find_workflow
from smith_django.declare.workflow import Workflow
from smith_django.errors import InvalidInput, InvalidOperation
from smith_django.models import Run
from smith_django.models.base import alias
from smith_django.models.fields import light
lazy from smith_django import graph

if TYPE_CHECKING:
    from smith_django.graph import Report

TITLE = _("Workflows")


class WorkflowAdmin(SectionAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            route(self.admin_site, "", index, "workflow_changelist"),
            route(self.admin_site, "<path:name>/start/", start, "workflow_start"),
            route(self.admin_site, "<path:name>/graph/", detail, "workflow_graph"),
        ]


def index(request: HttpRequest, site: admin.AdminSite) -> HttpResponse:
    require(request, access.VIEW)
    workflows = [(_about(workflow), _inspect(workflow)) for workflow in declared_workflows()]
    return render(request, site, "workflows", TITLE, workflows=workflows)


def detail(request: HttpRequest, site: admin.AdminSite, name: str) -> HttpResponse:
    report = _inspect(_find(request, name))
    return render(
        request,
        site,
        "workflow",
        name,
        [(TITLE, url(site, "workflow_changelist"))],
        report=report,
        about=_about(report.graph.workflow) | {"internal": not _is_startable(report.graph.workflow)},
        diagram=diagram.of(report.graph.workflow),
        page=page_of(request, report.graph.edges, 100),
        latest=light(access.runs(request)).filter(workflow=name).order_by("-pk")[:5],
    )


def start(request: HttpRequest, site: admin.AdminSite, name: str) -> HttpResponse:
    workflow = _find(request, name, access.START)
    if not _is_startable(workflow):
        raise Http404
    initial = {"key": f"admin:{uuid4()}", "owner": request.user.get_username()}
    model, offered = workflow._meta.context.model, _options_for(request)
    form = StartForm(model, offered, actions.posted(request), request.FILES or None, initial=initial)
    if form.is_valid():
        try:
            run = _start(request, workflow, *form.arguments())
        except (InvalidInput, InvalidOperation) as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, _("Started the run."))
            return redirect(url(site, "run_change", run.pk))
    back = url(site, "workflow_graph", name)
    crumbs = [(TITLE, url(site, "workflow_changelist")), (name, back)]
    return render(request, site, "actions/start", _("Start %s") % name, crumbs, form=form, back=back)


def _find(request: HttpRequest, name: str, *permissions: str) -> type[Workflow[Any]]:
    require(request, access.VIEW, *permissions)
    if (workflow := find_workflow(name)) is None:
        raise Http404
    return workflow


def _is_startable(workflow: type[Workflow[Any]]) -> bool:
    """One that we made, behind `ask` or a branch, would run an agent outside the limits of its workflows."""
    return workflow in declared_workflows()


def _inspect(workflow: type[Workflow[Any]]) -> Report:
    return graph.inspect(workflow)


def _about(workflow: type[Workflow[Any]]) -> dict[str, Any]:
    """For templates, which would call the class itself."""
    summary = (workflow.__doc__ or "").strip().partition("\n\n")[0]
    return {"summary": summary} | {name: getattr(workflow, name) for name in ("name", "budget", "max_steps", "queue")}


def _options_for(request: HttpRequest) -> set[str]:
    """A run acts as its owner and spends from its ledgers, so only those who control these may choose them."""
    users = get_user_model()._meta
    needs = {
        "owner": f"{users.app_label}.{get_permission_codename('change', users)}",
        "ledgers": access.BUDGET,
    }
    return {"key", *(option for option, permission in needs.items() if allowed(request, permission))}


def _start(request: HttpRequest, workflow: type[Workflow[Any]], input: dict[str, Any], options: Any) -> Run:
    with actions.with_log(), transaction.atomic(alias()):
        run = access.start(request, workflow, input, **{"owner": request.user, **options})
        actions.log(request, run, str(_("Started the run.")), ADDITION)
    return run
