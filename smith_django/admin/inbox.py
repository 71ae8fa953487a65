"""Whatever is waiting for a person, oldest first."""

from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from smith_django import access
from smith_django.admin.actions import waits_of
from smith_django.admin.lists import attach_owners
from smith_django.admin.pages import SectionAdmin, render, require, route
from smith_django.models import Approval, Run
from smith_django.models.fields import light
lazy from smith_django.budgets import waiting

TITLE = _("Inbox")
SHOWN = 25
MAX_COUNT = 1000


@dataclass(frozen=True)
class Tray:
    rows: list[Any]
    #: Up to `MAX_COUNT`.
    count: int

    @classmethod
    def of(cls, rows: Any) -> Tray:
        first = list(rows[:SHOWN])
        return cls(first, len(first) if len(first) < SHOWN else rows.values("pk")[:MAX_COUNT].count())

    @property
    def has_more(self) -> bool:
        return self.count > len(self.rows)

    @property
    def is_capped(self) -> bool:
        return self.count == MAX_COUNT


class InboxAdmin(SectionAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [route(self.admin_site, "", inbox, "inbox_changelist")]


def inbox(request: HttpRequest, site: admin.AdminSite) -> HttpResponse:
    require(request, access.VIEW)
    runs = light(access.runs(request)).order_by("pk")
    parked = runs.filter(status=Run.Status.WAITING)
    trays = {
        "approvals": Tray.of(access.through_runs(request, Approval.objects.pending()).order_by("due_at")),
        "held": Tray.of(runs.filter(status=Run.Status.HELD)),
        "signals": Tray.of(parked.filter(awaiting=Run.Awaiting.SIGNAL)),
        "budgets": Tray.of(parked.filter(reason__startswith=waiting.REASON)),
    }
    asking = runs.in_bulk({approval.run_id for approval in trays["approvals"].rows})
    for approval in trays["approvals"].rows:
        approval.run = asking[approval.run_id]
    attach_owners([*asking.values(), *(run for name in ("held", "signals", "budgets") for run in trays[name].rows)])
    for run in trays["signals"].rows:
        run.event = next(iter(waits_of(run)), "")
    return render(request, site, "inbox", TITLE, (), is_empty=not any(tray.rows for tray in trays.values()), **trays)
