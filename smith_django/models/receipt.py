"""`Receipt`: money held before a request is sent, and then settled or released once."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar, Self

from django.db import models
from django.db.models import Count, F, Q, Sum
from django.utils.translation import gettext_lazy as _

from smith_django.declare.budget import Dollars
from smith_django.errors import InvalidInput, InvalidOperation, suggest
from smith_django.models import fields
from smith_django.models.base import Model, QuerySet, new_id
from smith_django.models.call import Call
from smith_django.models.clock import Deadline
from smith_django.models.run import Run

GROUPS = ("workflow", "agent", "model", "ledger", "day")


class Status(models.TextChoices):
    HELD = "held", _("Held")
    SETTLED = "settled", _("Settled")
    RELEASED = "released", _("Released")


@dataclass(frozen=True, kw_only=True)
class Spend:
    """The totals of some receipts."""

    cost: Decimal
    #: False when a request had no price, so that `cost` leaves it out.
    complete: bool
    #: The part of `cost` that is whole holds, charged because their outcome is unknown.
    estimated: Decimal
    tokens: int
    #: How many were settled.
    receipts: int
    #: What open holds may yet add to `cost` and `tokens`.
    cost_held: Decimal
    tokens_held: int


def totals() -> dict[str, Any]:
    """Aggregates for the fields of `Spend`, under names that no column has."""
    held, settled = Q(status=Status.HELD), Q(status=Status.SETTLED)
    return {
        "total_cost": Sum("cost", default=0),
        "total_estimated": Sum("cost", filter=Q(estimated=True), default=0),
        "total_tokens": Sum("tokens", default=0),
        "total_receipts": Count("pk", filter=settled),
        "total_cost_held": Sum("cost_held", filter=held, default=0),
        "total_tokens_held": Sum("tokens_held", filter=held, default=0),
        "unpriced": Count("pk", filter=settled & Q(cost=None)),
    }


def _spend(row: dict[str, Any]) -> Spend:
    sums = {name.removeprefix("total_"): value for name, value in row.items() if name.startswith("total_")}
    return Spend(complete=not row["unpriced"], **sums)


class ReceiptQuerySet(QuerySet["Receipt"]):
    def held(self) -> ReceiptQuerySet:
        return self.filter(expires_at__isnull=False)

    def for_ledger(self, key: str) -> ReceiptQuerySet:
        """Those drawn on a ledger with this key, even one that has since been deleted."""
        return self.filter(postings__key=key)

    def spend(self) -> Spend:
        return _spend(self.aggregate(**totals()))

    def spend_by(self, group: str, *more: str) -> dict[Any, Spend]:
        """Totals by any of workflow, agent, model, ledger and day, in order. Several groups give tuples as keys."""
        groups = (group, *more)
        for name in groups:
            if name not in GROUPS:
                raise InvalidInput(f"Spend cannot be grouped by {name!r}. {suggest(name, GROUPS)}")
        receipts = self.annotate(ledger=F("postings__key")) if "ledger" in groups else self
        rows = receipts.values(*groups).annotate(**totals()).order_by(*groups)
        return {tuple(row[name] for name in groups) if more else row[group]: _spend(row) for row in rows}


class Receipt(Model):
    """It outlives its run and its call, so it names what it paid for by itself."""

    Status = Status

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="receipts", verbose_name=_("run"))
    call = models.OneToOneField(Call, models.SET_NULL, null=True, blank=True, related_name="receipt")
    #: The run's ancestors, which it also counts against.
    ancestry = fields.payload()
    workflow = fields.text(_("workflow"))
    #: The agent, or the name given to `reserve`.
    agent = fields.text(_("agent"))
    #: Blank for money that was reserved directly.
    model = fields.text(_("model"))
    batch = fields.flag(_("batch"))
    #: What else chose the price, such as a service tier.
    terms = fields.payload(_("terms"))
    status = models.CharField(_("status"), max_length=10, choices=Status)
    created_at = models.DateTimeField(_("created"))
    #: The date of the hold in the project's time zone, which decides the period that it counts in.
    day = models.DateField(_("day"))
    #: When an open hold is taken to have lost its worker. NULL once it is closed.
    expires_at = Deadline(_("expires"), null=True, blank=True)

    cost_held = fields.total(_("cost held"))
    tokens_held = fields.counter(_("tokens held"))
    #: NULL while it is held, and for a model with no price.
    cost = fields.Money(_("cost"), null=True, blank=True)
    priced = fields.flag(_("priced"), default=True)
    #: True when the outcome is unknown, so that the whole hold was charged.
    estimated = fields.flag(_("estimated"))
    #: True when the bill was larger than the hold.
    overrun = fields.flag(_("overrun"))
    tokens = fields.counter(_("tokens"))
    input_tokens = fields.counter(_("input tokens"))
    cache_read_tokens = fields.counter(_("cache read tokens"))
    cache_write_tokens = fields.counter(_("cache write tokens"))
    output_tokens = fields.counter(_("output tokens"))

    objects: ClassVar[Any] = ReceiptQuerySet.as_manager()

    class Meta(Model.Meta):
        verbose_name = _("receipt")
        verbose_name_plural = _("receipts")
        ordering = ("id",)
        indexes = (
            models.Index(name="smith_receipt_open", fields=["expires_at"], condition=Q(expires_at__isnull=False)),
            models.Index(name="smith_receipt_day", fields=["day"]),
        )

    def __str__(self) -> str:
        return f"{self.model or self.agent} {self.status}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        raise InvalidOperation("A receipt cannot be saved, as its totals would not follow. Use reserve and settle.")

    def settle(self, cost: Dollars) -> None:
        """Record what a reservation really cost, or replace an estimate with the true figure."""
        from smith_django.budgets import direct

        direct.settle(self, cost)

    def release(self) -> None:
        """Record that it cost nothing."""
        from smith_django.budgets import direct

        direct.release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """A block that leaves its hold open may have spent it, so it is charged in full."""
        from smith_django.budgets import direct

        direct.charge_if_open(self)
