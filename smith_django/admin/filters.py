"""Filters whose choices cost no query, and whose values are checked before they reach one."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from smith_django import values
from smith_django.admin.lists import BEFORE
from smith_django.declare.asking import declared_workflows
from smith_django.models import Receipt, Run
from smith_django.models.base import first_id_at


def today() -> date:
    return timezone.localdate() if settings.USE_TZ else date.today()


def midnight(day: date) -> datetime:
    return datetime.combine(day, time.min, timezone.get_current_timezone())


class Filter(admin.SimpleListFilter):
    """Keeps the rows whose column of the parameter's name has the value."""

    parameter_name: str

    @classmethod
    def parameters(cls) -> tuple[str, ...]:
        return (cls.parameter_name,)

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if not (value := self.value()):
            return queryset
        try:
            return self.narrow(queryset, values.label(value, 255))
        except (ValidationError, ValueError, OverflowError) as error:
            raise IncorrectLookupParameters(error) from None

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(**{self.parameter_name: value})


def choice(column: str, heading: Any, options: Any) -> type[Filter]:
    class Choice(Filter):
        parameter_name, title = column, heading

        def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
            return options

    return Choice


def flag(column: str, heading: Any) -> type[Filter]:
    return choice(column, heading, [("1", _("Yes")), ("0", _("No"))])


class Linked(Filter):
    """One that other pages link to. It shows only while it applies."""

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [(value, self.describe(values.label(value, 255)))] if (value := self.value()) else []

    def describe(self, value: str) -> str:
        return value


class OwnerFilter(Linked):
    parameter_name, title = "owner", _("owner")

    def describe(self, value: str) -> str:
        # Not the user's name, which would tell one tenant who another's users are.
        return f"{get_user_model()._meta.verbose_name} {value}".capitalize()


class LedgerFilter(Linked):
    parameter_name, title = "ledger", _("ledger")

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.for_ledger(value)


class WorkflowFilter(Filter):
    parameter_name, title = "workflow", _("workflow")

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        names = dict.fromkeys([*(workflow.name for workflow in declared_workflows()), self.value()])
        return [(name, name) for name in names if name]


class AwaitingFilter(Filter):
    parameter_name, title = "awaiting", _("what it waits for")

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return Run.Awaiting.choices

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(status=Run.Status.WAITING, awaiting=value)  # the status has an index


class ReceiptStatusFilter(Filter):
    parameter_name, title = "status", _("status")

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return Receipt.Status.choices

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.held() if value == Receipt.Status.HELD else rows.filter(status=value)  # `held` has an index


class LevelFilter(Filter):
    parameter_name, title = "level", _("level")

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [("top", _("Top-level runs")), ("child", _("Child runs"))]

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(parent__isnull=value == "top")


class DateFilter(Filter):
    """A recent period, or the days from one date to another."""

    parameter_name, title = "within", _("date")
    template = "smith_django/parts/date_filter.html"
    HOURS = {"1": _("Past hour"), "24": _("Past 24 hours"), "168": _("Past 7 days"), "720": _("Past 30 days")}

    @classmethod
    def parameters(cls) -> tuple[str, ...]:
        return ("within", "from", "to")

    def __init__(self, request: HttpRequest, params: Any, model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.days = {name: params.pop(name)[-1] for name in ("from", "to") if name in params}
        self.kept = [pair for pair in request.GET.items() if pair[0] not in (*self.parameters(), BEFORE)]

    def expected_parameters(self) -> list[str | None]:
        return list(self.parameters())

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return self.HOURS.items()

    def choices(self, changelist: Any) -> Iterator[Any]:
        for hours, label in [(None, _("Any date")), *self.HOURS.items()]:
            yield {
                "selected": self.value() == hours and not any(self.days.values()),
                "query_string": changelist.get_query_string({"within": hours, "from": None, "to": None}),
                "display": label,
            }

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        try:
            if first := self.days.get("from"):
                queryset = self.since(queryset, midnight(date.fromisoformat(first)))
            if last := self.days.get("to"):
                queryset = self.until(queryset, midnight(date.fromisoformat(last) + timedelta(days=1)))
        except (ValueError, OverflowError) as error:
            raise IncorrectLookupParameters(error) from None
        return super().queryset(request, queryset)

    def narrow(self, rows: Any, value: str) -> Any:
        return self.since(rows, timezone.now() - timedelta(hours=int(value)))

    def since(self, rows: Any, moment: datetime) -> Any:
        return rows.filter(pk__gte=first_id_at(moment))

    def until(self, rows: Any, moment: datetime) -> Any:
        return rows.filter(pk__lt=first_id_at(moment))


class RunDateFilter(DateFilter):
    """For rows whose own ids are only serial numbers."""

    title = _("date of the run")

    def since(self, rows: Any, moment: datetime) -> Any:
        return rows.filter(run__gte=first_id_at(moment))

    def until(self, rows: Any, moment: datetime) -> Any:
        return rows.filter(run__lt=first_id_at(moment))
