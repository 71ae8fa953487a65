"""The lists of what runs leave behind: calls, evaluations, receipts and batches."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.http import Http404, HttpRequest
from django.urls import URLPattern
from django.utils.decorators import method_decorator
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from smith_django import access, values
from smith_django.admin import calls, filters
from smith_django.admin.lists import ListAdmin
from smith_django.admin.pages import Crumb, allowed, render, url
from smith_django.models import Batch, Call, Evaluation, Receipt
from smith_django.templatetags import smith_admin as show
from smith_django.tracing.sensitive import tools_named


class RecordAdmin(ListAdmin):
    """Each row has a page of our own. The stock one would show any field, whatever the permissions."""

    @method_decorator(require_safe)
    def change_view(self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (row := self.get_object(request, object_id)) is None:
            raise Http404
        crumb = (self.opts.verbose_name_plural, url(self.admin_site, f"{self.opts.model_name}_changelist"))
        return self.page(request, row, [crumb])

    def page(self, request: HttpRequest, row: Any, crumbs: list[Crumb]) -> Any:
        name = str(self.opts.model_name)
        return render(request, self.admin_site, name, str(self.opts.verbose_name).capitalize(), crumbs, **{name: row})

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        raise Http404  # nothing is ever done to one

    @admin.display(description=_("status"))
    def status_badge(self, row: Any) -> str:
        return show.badge(row.status, row.get_status_display())

    @admin.display(description=_("created"))
    def created(self, row: Any) -> str:
        return show.moment(row.created_at)


class CallAdmin(RecordAdmin):
    list_display = ("called", "what", "status_badge", "run_link", "started", "duration", "used", "spent")
    list_filter = (
        filters.choice("kind", _("kind"), Call.Kind.choices),
        filters.choice("status", _("status"), Call.Status.choices),
        filters.DateFilter,
    )
    search_fields = ("name", "model")

    def as_content(self, term: str) -> Q:
        return Q() if tools_named(term) else Q(kind=Call.Kind.TOOL, name=term)

    def page(self, request: HttpRequest, row: Any, crumbs: list[Crumb]) -> Any:
        return calls.page(request, self.admin_site, row, crumbs)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        super().prepare(request, rows)
        calls.prepare(rows, may_read=allowed(request, access.VIEW_CONTENT))

    @admin.display(description=_("name"))
    def called(self, call: Any) -> str:
        return str(call.name)

    @admin.display(description=_("model or kind"))
    def what(self, call: Call) -> str:
        return call.model or call.get_kind_display()

    @admin.display(description=_("started"))
    def started(self, call: Call) -> str:
        return show.moment(call.started_at)

    @admin.display(description=_("duration"))
    def duration(self, call: Call) -> str | None:
        return show.lasted(call.started_at, call.ended_at) if call.ended_at else None

    @admin.display(description=_("tokens"))
    def used(self, call: Any) -> str | None:
        return call.bill and show.number(call.bill.tokens)

    @admin.display(description=_("cost"))
    def spent(self, call: Any) -> str | None:
        return call.bill and show.charge(call.bill)


class EvaluationAdmin(RecordAdmin):
    list_display = ("transition", "run_link", "step", "attempt", "nth", "source", "result", "score", "created")
    list_filter = (
        filters.flag("accepted", _("accepted")),
        filters.choice("source", _("source"), Evaluation.Source.choices),
        filters.RunDateFilter,
    )
    search_fields = ("transition",)

    @admin.display(description=_("round"))
    def nth(self, evaluation: Evaluation) -> int:
        return evaluation.round + 1

    @admin.display(description=_("verdict"))
    def result(self, evaluation: Evaluation) -> str:
        return show.verdict(evaluation)


class ReceiptAdmin(RecordAdmin):
    list_display = ("payer", "model", "workflow", "run_link", "status_badge", "created", "used", "spent")
    list_filter = (
        filters.ReceiptStatusFilter,
        filters.WorkflowFilter,
        filters.DateFilter,
        filters.flag("estimated", _("estimated")),
        filters.LedgerFilter,
    )
    search_fields = ("agent", "model")

    @admin.display(description=_("agent"))
    def payer(self, receipt: Receipt) -> str:
        return receipt.agent

    @admin.display(description=_("tokens"))
    def used(self, receipt: Receipt) -> str:
        return show.number(receipt.tokens)

    @admin.display(description=_("cost"))
    def spent(self, receipt: Receipt) -> str:
        return show.charge(receipt)


class BatchAdmin(RecordAdmin):
    """A list and no more. A batch mixes the requests of many runs, so it is in no tenant's scope."""

    list_display = ("model", "remote_id", "status_badge", "size", "created", "problem")
    list_display_links = None
    list_filter = (filters.choice("status", _("status"), Batch.Status.choices),)
    search_fields = ("remote_id", "model")
    search_help_text = _("A model, or an id at the vendor.")

    def get_urls(self) -> list[URLPattern]:
        return [each for each in super().get_urls() if each.name == "smith_django_batch_changelist"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return Batch.objects.none() if access.scope_hook() else Batch.objects.all()

    def matching(self, term: str) -> Q:
        return Q(remote_id=term) | Q(model=term)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        if not allowed(request, access.VIEW_CONTENT):
            for batch in rows:
                batch.error = batch.error and _("(hidden)")

    @admin.display(description=_("error"))
    def problem(self, batch: Batch) -> str:
        return values.one_line(str(batch.error))
