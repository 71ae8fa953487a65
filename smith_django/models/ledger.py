"""`Ledger`: a limit that many runs share. A `Posting` ties each receipt to each ledger that it drew on."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from smith_django.declare.budget import MAX_DOLLARS, MAX_KEY, check_key, dollars
from smith_django.errors import InvalidInput
from smith_django.models import clock, fields
from smith_django.models.base import Model, QuerySet, new_id
from smith_django.models.receipt import Receipt, ReceiptQuerySet, totals

#: The columns that holds and settlements move. Each is the total of the receipts from `since` on.
COUNTERS = ("cost", "cost_held", "tokens", "tokens_held")
SETTINGS = {"key", "cost_limit", "token_limit", "period"}
EPOCH = date(1970, 1, 1)


class Period(models.TextChoices):
    DAY = "day", _("Day")
    MONTH = "month", _("Month")
    FOREVER = "forever", _("For ever")


def day_of(moment: datetime) -> date:
    """The date in the project's time zone, whichever zone the current request has activated."""
    return moment.astimezone(timezone.get_default_timezone()).date()


class LedgerQuerySet(QuerySet["Ledger"]):
    def update(self, **columns: Any) -> int:
        from smith_django.budgets import waiting

        keys = list(self.values_list("key", flat=True)) if SETTINGS & columns.keys() else []
        changed = super().update(**columns)
        for key in keys:
            waiting.wake_for_ledger(key)
        return changed

    def with_receipt_totals(self) -> LedgerQuerySet:
        """Add what each counter should be, as `receipts_cost`, `receipts_cost_held` and so on."""
        counted = Receipt.objects.filter(postings__ledger=OuterRef("pk"), postings__day__gte=OuterRef("since"))
        grouped = counted.order_by().values("postings__ledger")

        def total(name: str) -> Coalesce:
            summed = Subquery(grouped.annotate(total=totals()[f"total_{name}"]).values("total"))
            return Coalesce(summed, 0, output_field=fields.Money() if "cost" in name else models.BigIntegerField())

        annotated: LedgerQuerySet = self.annotate(**{f"receipts_{name}": total(name) for name in COUNTERS})
        return annotated

    def out_of_balance(self) -> LedgerQuerySet:
        """Those that differ from their receipts. It is one query, so requests in flight raise no false alarm."""
        return self.with_receipt_totals().exclude(**{name: F(f"receipts_{name}") for name in COUNTERS})


class Ledger(Model):
    Period = Period

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    key = models.CharField(_("key"), max_length=MAX_KEY, unique=True)
    cost_limit = fields.Money(
        _("cost limit"), null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(MAX_DOLLARS)]
    )
    token_limit = models.PositiveBigIntegerField(_("token limit"), null=True, blank=True)
    period = models.CharField(_("period"), max_length=10, choices=Period, default=Period.FOREVER)

    #: The first day that the counters cover. The first hold of a new period moves it.
    since = models.DateField(_("since"), default=EPOCH, editable=False)
    cost = fields.Money(_("cost"), default=Decimal(0), editable=False)
    cost_held = fields.Money(_("cost held"), default=Decimal(0), editable=False)
    tokens = models.BigIntegerField(_("tokens"), default=0, editable=False)
    tokens_held = models.BigIntegerField(_("tokens held"), default=0, editable=False)

    objects: ClassVar[Any] = LedgerQuerySet.as_manager()

    class Meta(Model.Meta):
        verbose_name = _("ledger")
        verbose_name_plural = _("ledgers")
        ordering = ("key",)
        default_permissions = ("add", "change", "delete", "view")  # type: ignore[assignment]
        constraints = (models.CheckConstraint(name="smith_ledger_period", condition=Q(period__in=Period.values)),)

    def __str__(self) -> str:
        return self.key

    def save(self, **options: Any) -> None:
        """Save the key, the limits and the period. Never the counters, which workers have moved since it was read."""
        from smith_django.budgets import waiting

        self._clean_settings()
        if self._state.adding:
            self.since = self.period_start(day_of(clock.timestamp()))
            return super().save(**options)
        asked = options.get("update_fields")
        options["update_fields"] = SETTINGS if asked is None else SETTINGS.intersection(asked)
        super().save(**options)
        waiting.wake_for_ledger(self.key)

    def _clean_settings(self) -> None:
        check_key(self.key, InvalidInput)
        self.period = self.period or Period.FOREVER
        expressions = [name for name in SETTINGS if hasattr(getattr(self, name), "resolve_expression")]
        if self.cost_limit is not None and "cost_limit" not in expressions:
            self.cost_limit = fields.tidy(dollars(self.cost_limit, "Ledger.cost_limit", InvalidInput))
        try:
            self.clean_fields(exclude=["cost_limit", *expressions, *COUNTERS])
        except ValidationError as error:
            problems = " ".join(f"Ledger.{name}: {texts[0]}" for name, texts in error.message_dict.items())
            raise InvalidInput(f"{problems} A period is one of {Period.values}, and a limit is zero or more.") from None

    def period_start(self, day: date) -> date:
        return {"day": day, "month": day.replace(day=1)}.get(self.period, EPOCH)

    @property
    def resets_at(self) -> datetime | None:
        """When the next period begins."""
        if self.period == Period.FOREVER:
            return None
        start = self.period_start(day_of(clock.timestamp()))
        following = self.period_start(start + timedelta(days=1 if self.period == Period.DAY else 31))
        return datetime.combine(following, time.min, timezone.get_default_timezone())

    @property
    def receipts(self) -> ReceiptQuerySet:
        """Those of every period."""
        return self.receipts_since(EPOCH)

    def receipts_since(self, day: date) -> ReceiptQuerySet:
        receipts: ReceiptQuerySet = Receipt.objects.filter(postings__ledger=self.pk, postings__day__gte=day)
        return receipts

    @property
    def spent(self) -> Decimal:
        """In the current period."""
        return self._current()[0]

    @property
    def held(self) -> Decimal:
        return self._current()[1]

    @property
    def remaining(self) -> Decimal | None:
        """The largest hold that would fit, or None with no cost limit."""
        return None if self.cost_limit is None else left_of(self.cost_limit, *self._current())

    def _current(self) -> tuple[Decimal, Decimal]:
        if (start := self.period_start(day_of(clock.timestamp()))) == self.since:
            return self.cost, self.cost_held
        spend = self.receipts_since(start).spend()
        return spend.cost, spend.cost_held

    def recount(self) -> None:
        """Set the counters from the receipts."""
        from smith_django.budgets import ledgers

        ledgers.recount(self)
        self.refresh_from_db()


def left_of(limit: Decimal, spent: Decimal, held: Decimal) -> Decimal:
    return fields.tidy(max(fields.EXACT.subtract(limit, fields.EXACT.add(spent, held)), Decimal(0)))


class Posting(Model):
    """It outlives its ledger, so it keeps the key."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    receipt = models.ForeignKey(Receipt, models.CASCADE, related_name="postings")
    ledger = models.ForeignKey(Ledger, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    key = models.CharField(_("key"), max_length=MAX_KEY)
    day = models.DateField(_("day"))

    class Meta(Model.Meta):
        indexes = (
            models.Index(name="smith_posting_period", fields=["ledger", "day"]),
            models.Index(name="smith_posting_key", fields=["key"]),
        )

    def __str__(self) -> str:
        return self.key
