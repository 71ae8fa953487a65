"""Shared budgets: the one thing that the admin edits."""

from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from smith_django.admin.pages import ModelAdmin
from smith_django.declare.budget import check_key
from smith_django.errors import InvalidInput
from smith_django.models import Ledger, Receipt, clock
from smith_django.models.ledger import COUNTERS, day_of
from smith_django.models.receipt import totals
from smith_django.templatetags import smith_admin as show


def _bring_up_to_date(ledgers: list[Ledger]) -> None:
    """In memory, and in one query: the counters of a ledger that has not been used this period cover an older one."""
    today = day_of(clock.timestamp())
    stale = {ledger.pk: ledger for ledger in ledgers if ledger.since != ledger.period_start(today)}
    current = Q(pk__in=[])
    for ledger in stale.values():
        ledger.since = ledger.period_start(today)
        vars(ledger).update(cost=Decimal(0), cost_held=Decimal(0), tokens=0, tokens_held=0)
        current |= Q(postings__ledger=ledger.pk, postings__day__gte=ledger.since)
    receipts: Any = Receipt.objects.filter(current).order_by()
    for row in receipts.values("postings__ledger").annotate(**totals()):
        vars(stale[row["postings__ledger"]]).update({name: row[f"total_{name}"] for name in COUNTERS})


class LedgerList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        _bring_up_to_date(list(self.result_list))


class LedgerForm(forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        help_texts = {
            "key": _("What runs name in order to draw on it."),
            "cost_limit": _("In US dollars, for each period. Blank is no limit."),
            "token_limit": _("For each period. Blank is no limit."),
        }

    def clean_key(self) -> str:
        key: str = self.cleaned_data["key"]
        try:
            check_key(key, InvalidInput)
        except InvalidInput as error:
            raise forms.ValidationError(str(error)) from None
        return key


class LedgerAdmin(ModelAdmin):
    form = LedgerForm
    change_list_template = "smith_django/ledger_list.html"
    change_form_template = "smith_django/ledger_form.html"
    list_display = ("key", "period", "meter", "spent", "held", "limit", "used", "resets")
    list_filter = ("period",)
    search_fields = ("key",)
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return LedgerList

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        if ledger := super().get_object(request, object_id, from_field):
            _bring_up_to_date([ledger])
        return ledger

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        settings = (None, {"fields": ("key", "cost_limit", "token_limit", "period")})
        return (
            [settings, (_("This period"), {"fields": self.get_readonly_fields(request, obj)[1:]})]
            if obj
            else [settings]
        )

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # Runs know a ledger by its key, and renaming it would free them of its limit.
        return ("key", "meter", "spent", "held", "used", "resets", "receipts") if obj else ()

    @admin.display(description=_("used"))
    def meter(self, ledger: Ledger) -> str:
        counted = (
            (ledger.spent + ledger.held, ledger.cost_limit),
            (ledger.tokens + ledger.tokens_held, ledger.token_limit),
        )
        shares = [float(used / limit) if limit else 1.0 for used, limit in counted if limit is not None]
        return show.meter(max(shares)) if shares else "-"

    @admin.display(description=_("spent"))
    def spent(self, ledger: Ledger) -> str:
        return show.money(ledger.spent)

    @admin.display(description=_("held"))
    def held(self, ledger: Ledger) -> str:
        return show.money(ledger.held)

    @admin.display(description=_("cost limit"), ordering="cost_limit")
    def limit(self, ledger: Ledger) -> str | None:
        return None if ledger.cost_limit is None else show.money(ledger.cost_limit)

    @admin.display(description=_("tokens"))
    def used(self, ledger: Ledger) -> str:
        return " / ".join(show.number(count) for count in (ledger.tokens, ledger.token_limit) if count is not None)

    @admin.display(description=_("resets"))
    def resets(self, ledger: Ledger) -> str:
        return show.moment(ledger.resets_at) if ledger.resets_at else "-"

    @admin.display(description=_("receipts"))
    def receipts(self, ledger: Ledger) -> str:
        address = reverse("admin:smith_django_receipt_changelist", current_app=self.admin_site.name)
        return format_html('<a href="{}?{}">{}</a>', address, urlencode({"ledger": ledger.key}), _("View all"))
