"""The list of runs, and the addresses of everything beneath it."""

from contextlib import suppress
from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import Http404, HttpRequest
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from smith_django import access
from smith_django.admin import actions, artifacts, calls, filters, run_page
from smith_django.admin.lists import ListAdmin, as_uuid, attach_owners, ids_named
from smith_django.admin.pages import allowed, route
from smith_django.declare.asking import runnable_names
from smith_django.models import Run
from smith_django.models.fields import light
from smith_django.templatetags import smith_admin as show


class RunAdmin(ListAdmin):
    change_list_template = "smith_django/run_list.html"
    list_display = ("run", "status_badge", "state", "owner_link", "created", "duration", "used", "spent")
    list_filter = (
        filters.choice("status", _("status"), Run.Status.choices),
        filters.WorkflowFilter,
        filters.DateFilter,
        filters.AwaitingFilter,
        filters.LevelFilter,
        filters.OwnerFilter,
    )
    search_fields = ("key",)
    search_help_text = _("An id, a key, a username, or part of the name of a workflow.")
    actions = (actions.cancel_selected, actions.retry_selected)

    def get_urls(self) -> list[URLPattern]:
        views: list[tuple[str, Any, str]] = [
            ("pulse/", run_page.pulse, "pulse"),
            ("steps/<int:number>/", run_page.step, "step"),
            ("calls/<uuid:call_id>/", calls.of_run, "call"),
            ("calls/<uuid:call_id>/resolve/", actions.resolve, "resolve"),
            ("approvals/<uuid:approval_id>/approve/", actions.approve, "approve"),
            ("approvals/<uuid:approval_id>/deny/", actions.deny, "deny"),
            ("artifacts/<uuid:artifact_id>/", artifacts.download, "download"),
            ("signal/", actions.signal, "signal"),
            ("cancel/", actions.cancel, "cancel"),
            ("retry/", actions.retry, "retry"),
            ("budget/", actions.budget, "budget"),
        ]
        ours = [route(self.admin_site, f"<uuid:run_id>/{tail}", view, f"run_{name}") for tail, view, name in views]
        return ours + super().get_urls()

    def change_view(self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None) -> Any:
        if (run_id := as_uuid(object_id)) is None:
            raise Http404
        return run_page.run(request, self.admin_site, run_id)

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return allowed(request, access.CANCEL)

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return allowed(request, access.RETRY)

    def get_queryset(self, request: HttpRequest) -> Any:
        return light(access.runs(request))

    def matching(self, term: str) -> Q:
        found = Q(key=term) & ~Q(key="")  # the second half lets SQLite use the partial index
        found |= Q(pk__in=ids_named(term))
        users = get_user_model()
        with suppress(ValidationError, ValueError):  # a username need not be text
            for owner in users._base_manager.filter(**{users.USERNAME_FIELD: term}).values_list("pk", flat=True)[:1]:
                found |= Q(owner=owner)
        return found | Q(workflow__in=[name for name in runnable_names() if term.lower() in name.lower()])

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        attach_owners(rows)

    @admin.display(description=_("run"))
    def run(self, run: Run) -> str:
        name = run.key if run.key and not run.parent_id else show.short_id(run.pk)  # a child's key is only its position
        return format_html('{0}{1} <code title="{2}">{2}</code>', "↳ " if run.parent_id else "", run.workflow, name)

    @admin.display(description=_("status"))
    def status_badge(self, run: Run) -> str:
        return show.badge(run.status, run.get_status_display())

    @admin.display(description=_("owner"))
    def owner_link(self, run: Run) -> str | None:
        return run.owner and format_html('<a href="?{}">{}</a>', urlencode({"owner": str(run.owner_id)}), run.owner)

    @admin.display(description=_("created"))
    def created(self, run: Run) -> str:
        return show.moment(run.created_at)

    @admin.display(description=_("duration"))
    def duration(self, run: Run) -> str:
        return show.lasted(run.created_at, run.ended_at)

    @admin.display(description=_("tokens"))
    def used(self, run: Run) -> str:
        return show.number(run.tokens)

    @admin.display(description=_("cost"))
    def spent(self, run: Run) -> str:
        return show.cost_of(run)
