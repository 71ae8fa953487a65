"""`Hold`: money set aside in a call's start write, and settled in the write that records its outcome.

A run, its ancestors and its ledgers each carry the totals of their receipts. Whatever changes a receipt moves
those totals in the same write, on condition that the receipt is still as it was read.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q

from smith_django.budgets import prices
from smith_django.budgets.ledgers import Drawn
from smith_django.budgets.quotes import Quote
from smith_django.budgets.tariffs import counts_of, is_credible
from smith_django.models import Receipt, Run
from smith_django.models.base import new_id
from smith_django.models.clock import Now
from smith_django.models.fields import EXACT
from smith_django.models.ledger import COUNTERS, Ledger, Posting
from smith_django.providers import Usage
from smith_django.store import commit
from smith_django.store.writes import Insert, Op, Update, add, at_most, room_for

logger = logging.getLogger("smith_django")

#: A hold with longer than this to go, such as a batch's, is not worth keeping a thread waiting for.
BRIEF_SECONDS = 3600
EXPIRY_BATCH = 100
UNKNOWN = Usage(reported=False)
_COUNTS = tuple(counts_of(UNKNOWN))


@dataclass(frozen=True)
class Hold:
    receipt: Receipt
    #: The rows that carry its totals, in lock order.
    runs: Sequence[UUID]
    ledgers: Sequence[UUID]

    @classmethod
    def of(cls, receipt: Receipt) -> Hold:
        """The hold behind a receipt that was read from the database, in any process."""
        postings = sorted(commit.persist(lambda: list(receipt.postings.all())), key=lambda posting: posting.key)
        runs = [*map(UUID, receipt.ancestry or ()), *([receipt.run_id] if receipt.run_id else ())]
        return cls(receipt, runs, [posting.ledger_id for posting in postings])

    def settle(self, usage: Usage | None, ops: Sequence[Op] = ()) -> None:
        """Close a request's hold, in one write with `ops`. No `usage` releases it; unreported usage charges it all."""
        if not self.close(self._bill(usage), ops) and ops:
            commit.write(ops)

    def close(self, bill: dict[str, Any], ops: Sequence[Op] = ()) -> bool:
        """Put `bill` in place of the hold, or of an estimate. False means that a true figure is already there."""
        receipt = self.receipt
        stored = partial(Receipt.objects.filter, pk=receipt.pk)
        # A sweep writes the same estimate that we would, and none of `ops`.
        landed = None if bill["estimated"] else lambda: stored(**bill).exists()
        while receipt.status == Receipt.Status.HELD or (receipt.estimated and not bill["estimated"]):
            as_read = {"status": receipt.status, "estimated": receipt.estimated}
            closing = Update(Receipt, receipt.pk, bill, as_read, required=True)
            if commit.write([*self._moves(bill), *ops, closing], landed=landed):
                vars(receipt).update(bill)
                if receipt.overrun:
                    logger.warning("Receipt %s was billed more than its hold.", receipt.pk)
                return True
            if (fresh := commit.persist(stored().values(*bill).first)) is None:
                break
            vars(receipt).update(fresh)
        return False

    def bill(self, cost: Decimal | None, tokens: int = 0, *, estimated: bool = False) -> dict[str, Any]:
        """The columns of the receipt once it is settled."""
        overrun = (cost or 0) > self.receipt.cost_held or tokens > self.receipt.tokens_held
        closed = {"status": Receipt.Status.SETTLED, "expires_at": None, "estimated": estimated, "overrun": overrun}
        return closed | {"cost": cost, "tokens": tokens} | dict.fromkeys(_COUNTS, 0)

    def no_bill(self) -> dict[str, Any]:
        return self.bill(Decimal(0)) | {"status": Receipt.Status.RELEASED}

    def _bill(self, usage: Usage | None) -> dict[str, Any]:
        receipt = self.receipt
        if usage is None:
            return self.no_bill()
        if is_credible(usage):
            counts = counts_of(usage)
            tariff = prices.tariff_for(receipt.model, receipt.created_at, batch=receipt.batch, terms=receipt.terms)
            if tariff or not receipt.priced:
                return self.bill(tariff.cost(usage) if tariff else None, sum(counts.values())) | counts
        return self.bill(receipt.cost_held if receipt.priced else None, receipt.tokens_held, estimated=True)

    def _moves(self, bill: dict[str, Any]) -> list[Op]:
        before, after = _share(vars(self.receipt)), _share(vars(self.receipt) | bill)
        moves = {
            name: add(EXACT.subtract(after[name], was) if "cost" in name else after[name] - was)
            for name, was in before.items()
        }
        counters = {name: moves[name] for name in COUNTERS}
        # A ledger whose period has turned no longer counts this receipt.
        in_period = {"since": at_most(self.receipt.day)}
        return [
            *(Update(Run, pk, moves) for pk in self.runs),
            *(Update(Ledger, pk, counters, in_period) for pk in self.ledgers),
        ]


def _share(receipt: dict[str, Any]) -> dict[str, Any]:
    """What a receipt with these columns adds to each total."""
    is_held = receipt["status"] == Receipt.Status.HELD
    return {
        "cost": receipt["cost"] or 0,
        "cost_held": receipt["cost_held"] if is_held else 0,
        "tokens_held": receipt["tokens_held"] if is_held else 0,
        "unpriced_calls": int(not is_held and receipt["cost"] is None),
    } | {name: receipt[name] for name in ("tokens", *_COUNTS)}


def prepare(
    quote: Quote, run: Run | None, drawn: Drawn, seconds: float, *, name: str, call_id: UUID | None = None
) -> tuple[Hold, list[Op]]:
    """A hold that lasts `seconds`, and the ops that place it. They refuse their write unless it fits every limit."""
    cost, tokens = quote.cost or Decimal(0), quote.tokens
    receipt = {
        "id": new_id(),
        "run_id": run and run.pk,
        "call_id": call_id,
        "ancestry": run and run.ancestry,
        "workflow": run.workflow if run else "",
        "agent": name,
        "model": quote.model,
        "batch": quote.batch,
        "terms": quote.terms or None,
        "status": Receipt.Status.HELD,
        "created_at": quote.at,
        "day": drawn.day,
        "expires_at": Now(seconds),
        "cost_held": cost,
        "tokens_held": tokens,
        "priced": quote.cost is not None,
    }
    held = {"cost_held": add(cost), "tokens_held": add(tokens)}
    fits = {  # None admits only a row that has no such limit
        "cost_limit": None if quote.cost is None or quote.unbounded else room_for(cost, "cost", "cost_held"),
        "token_limit": None if quote.unbounded else room_for(tokens, "tokens", "tokens_held"),
    }
    hold = Hold(Receipt.as_stored(receipt), run.lineage if run else (), [ledger.pk for ledger in drawn.ledgers])
    ops: list[Op] = [Update(Run, pk, held, fits, required=True) for pk in hold.runs]
    ops += [Update(Ledger, pk, held, fits | {"since": at_most(drawn.day)}, required=True) for pk in hold.ledgers]
    ops.append(Insert(Receipt, receipt))
    if postings := [{"id": new_id(), "ledger_id": ledger.pk, "key": ledger.key} for ledger in drawn.ledgers]:
        ops.append(Insert(Posting, {"receipt_id": receipt["id"], "day": drawn.day}, postings))
    return hold, ops


# A request lives no longer than its worker's lease; a batch or a direct reservation may.
_IN_FLIGHT = Q(call__isnull=False, batch=False)


def charge_lost(run: Run) -> None:
    """Charge in full the requests that the run's previous worker left in flight."""
    for receipt in commit.persist(lambda: list(run.receipts.held().filter(_IN_FLIGHT))):
        Hold.of(receipt).settle(UNKNOWN)


def expire() -> int:
    """Charge in full the holds whose time is up or whose worker is lost, and return how many."""
    lost = Q(expires_at__lte=Now()) | (_IN_FLIGHT & Q(run__status=Run.Status.QUEUED))
    due = Receipt.objects.filter(lost, expires_at__lte=Now(BRIEF_SECONDS)).order_by("expires_at")
    return sum(_charge_unless_locked(Hold.of(receipt)) for receipt in due[:EXPIRY_BATCH])


def _charge_unless_locked(hold: Hold) -> bool:
    """A sweep must not wait on one run's transaction, so it leaves such a hold to the next."""
    runs = Run.objects.filter(pk__in=hold.runs).values_list("pk")
    with commit.atomic():
        if len(runs.select_for_update(no_key=True, skip_locked=True)) < runs.count():
            return False
        hold.settle(UNKNOWN)
        return True
