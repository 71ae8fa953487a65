"""Says why a hold does not fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from typing import Any

from django.db.models import Q

from smith_django.budgets.holds import BRIEF_SECONDS
from smith_django.budgets.quotes import Quote
from smith_django.errors import BudgetExceeded
from smith_django.models import Receipt, Run
from smith_django.models.clock import Now
from smith_django.models.fields import EXACT
from smith_django.models.ledger import COUNTERS, Ledger
from smith_django.store import commit


@dataclass(frozen=True)
class Shortfall:
    #: A run, a ledger, or anything else that has their limits and counters.
    account: Any
    #: "cost" or "tokens".
    unit: str
    limit: Any
    spent: Any
    held: Any
    wanted: Any

    @property
    def is_final(self) -> bool:
        """Whether it would not fit even if every open hold came to nothing."""
        return not self.fits_beside(0)

    def fits_beside(self, held: Any) -> bool:
        with localcontext(EXACT):
            return bool(self.spent + held + self.wanted <= self.limit)

    def is_long(self) -> bool:
        """Whether holds that may stay open for hours are enough to keep it out."""
        if isinstance(self.account, Ledger):
            receipts = self.account.receipts_since(self.account.since)
        else:
            root = self.account.lineage[0]
            receipts = Receipt.objects.filter(Q(run=root) | Q(run__root=root))
        spend = commit.persist(receipts.filter(expires_at__gt=Now(BRIEF_SECONDS)).spend)
        return not self.fits_beside(getattr(spend, f"{self.unit}_held"))

    def __str__(self) -> str:
        limit, spent, held, wanted = map(self._amount, (self.limit, self.spent, self.held, self.wanted))
        others = f" and {held} held by others" if self.held else ""
        whose = describe(self.account)
        return f"A hold of {wanted} does not fit {whose}: its limit is {limit}, with {spent} spent{others}."

    def as_error(self) -> BudgetExceeded:
        number = "{:f}".format if self.unit == "cost" else int
        figures = {"limit": self.limit, "spent": self.spent, "held": self.held, "hold": self.wanted}
        details: dict[str, Any] = {name: number(Decimal(amount)) for name, amount in figures.items()}
        details["ledger"] = self.account.key if isinstance(self.account, Ledger) else None
        remedy = "Raise the limit, or lower what is held (max_tokens)." if self.is_final else "Try again when they end."
        return BudgetExceeded(f"{self} {remedy}", kind=self.unit, retryable=not self.is_final, details=details)

    def _amount(self, amount: Any) -> str:
        return f"${Decimal(amount):f}" if self.unit == "cost" else f"{amount:,} tokens"


def describe(account: Any) -> str:
    if isinstance(account, Ledger):
        return f"the ledger {account.key!r}"
    return f"the budget of run {account.pk}" if isinstance(account, Run) else str(account)


def lineage_of(run: Run | None) -> list[Run]:
    """The run and its ancestors as they are now, without their payloads."""
    if run is None:
        return []
    rows = Run.objects.filter(pk__in=run.lineage).only("workflow", "ancestry", "cost_limit", "token_limit", *COUNTERS)
    found = commit.persist(lambda: list(rows.all()))
    if len(found) < len(run.lineage):
        raise BudgetExceeded(f"Run {run.pk}, or one above it, has been deleted, and its budget with it.", kind="no_run")
    return found


def find(quote: Quote, accounts: Sequence[Any]) -> Shortfall | None:
    """The worst of the reasons why the quote does not fit. One that has no bound at all is refused here."""
    found = [shortfall for account in accounts for shortfall in _in_account(quote, account)]
    return max(found, key=lambda shortfall: shortfall.is_final, default=None)


def _in_account(quote: Quote, account: Any) -> Iterator[Shortfall]:
    quote.check_bounded(describe(account), account.cost_limit, account.token_limit)
    for each in (
        Shortfall(account, "cost", account.cost_limit, account.cost, account.cost_held, quote.cost),
        Shortfall(account, "tokens", account.token_limit, account.tokens, account.tokens_held, quote.tokens),
    ):
        if each.limit is not None and not each.fits_beside(each.held):
            yield each
