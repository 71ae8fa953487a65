"""Spend, failures and latency over a recent period.

The database does the adding up, over a range of ids. A period with more rows than can be read at once is cut short,
and the page says so and offers the whole.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import Case, Count, Expression, F, IntegerField, Q, Sum, When
from django.db.models.functions import Floor, Greatest, Ln
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.dateformat import format as format_date
from django.utils.translation import gettext_lazy as _

from smith_django import access
from smith_django.admin.figures import charts
from smith_django.admin.filters import midnight, today
from smith_django.admin.pages import SectionAdmin, render, require, route
from smith_django.models import Receipt
from smith_django.models.base import first_id_at, time_of
from smith_django.models.fields import light
from smith_django.templatetags import smith_admin as show

TITLE = _("Dashboard")
PERIODS = {"hour": _("Past hour"), "day": _("24 hours"), "week": _("7 days"), "month": _("30 days")}
MAX_ROWS = 20_000
#: Running times are counted in classes, this many to each factor of e. A percentile is then right to 2.6%.
CLASSES = 20


@dataclass
class Tally:
    """What some runs came to."""

    statuses: Counter[str] = field(default_factory=Counter)
    #: Of those that succeeded, by class of running time.
    times: Counter[int] = field(default_factory=Counter)
    cost: Decimal = Decimal(0)
    tokens: int = 0
    requests: int = 0

    @property
    def runs(self) -> int:
        return self.statuses.total()

    @property
    def failed(self) -> int:
        return self.statuses["failed"]

    @property
    def failure_rate(self) -> float | None:
        ended = self.failed + self.statuses["succeeded"]
        return self.failed / ended if ended else None

    @property
    def median(self) -> float | None:
        return self._percentile(0.5)

    @property
    def p95(self) -> float | None:
        return self._percentile(0.95)

    def _percentile(self, share: float) -> float | None:
        left = share * self.times.total()
        for time_class, count in sorted(self.times.items()):
            if (left := left - count) <= 0:
                return math.exp((time_class + 0.5) / CLASSES)
        return None


class DashboardAdmin(SectionAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [route(self.admin_site, "", dashboard, "dashboard_changelist")]


def dashboard(request: HttpRequest, site: admin.AdminSite) -> HttpResponse:
    require(request, access.VIEW)
    period = name if (name := request.GET.get("period", "")) in PERIODS else "day"
    starts, labels = _buckets(period)
    runs: Any = access.runs(request).order_by()
    receipts: Any = access.through_runs(request, Receipt.objects.order_by())
    since = first_id_at(starts[0])
    cut = None if "whole" in request.GET else _cut(since, runs, receipts)
    runs, receipts = runs.filter(pk__gte=cut or since), receipts.filter(pk__gte=cut or since)

    total, by_time, by_workflow = Tally(), [Tally() for _start in starts], defaultdict[str, Tally](Tally)
    bucket = _bucket_of(starts)
    timed = Case(When(status="succeeded", then=Floor(Ln(Greatest("active_seconds", 1e-4)) * CLASSES)))
    for row in runs.values("workflow", "status", bucket=bucket, time=timed).annotate(count=Count("*")):
        for tally in (total, by_time[row["bucket"]], by_workflow[row["workflow"]]):
            tally.statuses[row["status"]] += row["count"]
            if row["time"] is not None:
                tally.times[int(row["time"])] += row["count"]

    by_model, unpriced = defaultdict[str, Tally](Tally), 0
    sums = {"spent": Sum("cost", default=0), "used": Sum("tokens"), "count": Count("*"), "priced_count": Count("cost")}
    for row in receipts.filter(status="settled").values("workflow", "model", bucket=bucket).annotate(**sums):
        unpriced += row["count"] - row["priced_count"]
        for tally in (total, by_time[row["bucket"]], by_workflow[row["workflow"]], by_model[row["model"]]):
            tally.cost += row["spent"]
            tally.tokens += row["used"]
            tally.requests += row["count"]

    return render(
        request,
        site,
        "dashboard",
        TITLE,
        periods=PERIODS,
        period=period,
        cut_at=cut and time_of(cut),
        total=total,
        unpriced=unpriced,
        charts=_charts(labels, by_time),
        workflows=sorted(by_workflow.items(), key=lambda pair: (-pair[1].cost, -pair[1].runs)),
        models=sorted(by_model.items(), key=lambda pair: -pair[1].cost),
        costliest=light(runs).filter(parent=None, cost__gt=0).order_by(F("cost").desc())[:5],
        failures=light(runs).filter(status="failed").order_by("-pk")[:5],
    )


def _buckets(period: str) -> tuple[list[datetime], list[str]]:
    """When each bar begins, and its label, in the viewer's time zone."""
    if period in ("week", "month"):
        starts = [midnight(today() - timedelta(days=ago)) for ago in reversed(range(7 if period == "week" else 30))]
        return starts, [format_date(start, "M j") for start in starts]
    zone, (count, minutes) = timezone.get_current_timezone(), (12, 5) if period == "hour" else (24, 60)
    now = datetime.now(zone).replace(second=0, microsecond=0)
    last = now.astimezone(UTC) - timedelta(minutes=now.minute % minutes)
    starts = [last - timedelta(minutes=minutes * ago) for ago in reversed(range(count))]
    return starts, [format_date(start.astimezone(zone), "H:i") for start in starts]


def _cut(since: UUID, *tables: Any) -> UUID | None:
    """The id from which no table has more than `MAX_ROWS`, if any has more in the period."""
    newest = (rows.filter(pk__gte=since).order_by("-pk").values_list("pk", flat=True) for rows in tables)
    ends = [pair[0] for ids in newest if len(pair := list(ids[MAX_ROWS - 1 : MAX_ROWS + 1])) == 2]
    return max(ends, default=None)


def _bucket_of(starts: list[datetime]) -> Expression:
    latest_first = reversed(list(enumerate(starts)))
    whens = (When(Q(pk__gte=first_id_at(start)), then=index) for index, start in latest_first)
    return Case(*whens, output_field=IntegerField())


def _charts(labels: list[str], tallies: list[Tally]) -> list[charts.Chart]:
    def series(name: Any, style: str, value: Any) -> charts.Series:
        return charts.Series(name, style, [value(tally) for tally in tallies])

    outcomes = [
        series(_("Failed"), "failed", lambda tally: tally.failed),
        series(_("Succeeded"), "succeeded", lambda tally: tally.statuses["succeeded"]),
        series(_("Other"), "other", lambda tally: tally.runs - tally.failed - tally.statuses["succeeded"]),
    ]
    times = [series(_("95th percentile"), "slow", lambda t: t.p95), series(_("Median"), "model", lambda t: t.median)]
    return [
        charts.bars(_("Spend"), labels, [series(_("Spend"), "model", lambda t: float(t.cost))], show.money),
        charts.bars(_("Runs and failures"), labels, outcomes, show.number, least_step=1),
        charts.bars(_("Running time"), labels, times, show.duration, stacked=False),
    ]
