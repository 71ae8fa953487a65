"""Reserving and settling by hand, for tools and effects that cost money."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from django.db import connections

from smith_django import values
from smith_django.budgets import holds, shortfalls
from smith_django.budgets.holds import Hold
from smith_django.budgets.ledgers import keys_of, read
from smith_django.budgets.quotes import Quote
from smith_django.budgets.waiting import Queue
from smith_django.declare.budget import Dollars, dollars
from smith_django.declare.policies import Duration, seconds
from smith_django.declare.step import InRun, place_of
from smith_django.errors import InvalidInput, InvalidOperation
from smith_django.journal import Cursor
from smith_django.models import Receipt, Run
from smith_django.models.base import alias
from smith_django.models.fields import EXACT, NANO, tidy
from smith_django.models.ledger import left_of
from smith_django.store import commit, pool


def reserve(
    cost: Dollars,
    *,
    name: str,
    within: InRun[Any] | None = None,
    ledgers: Sequence[str] = (),
    expires: Duration = timedelta(minutes=30),
) -> Receipt:
    """Hold `cost` against the run of the step or tool call `within`, with its ledgers, and against `ledgers`.

    Raises `BudgetExceeded` if it does not fit. A hold that is still open when it `expires` is charged in full.
    """
    quote, lasts = Quote(cost=_amount(cost)), seconds(expires, "expires")
    if not (isinstance(name, str) and name.strip() and name == values.label(name, 200)):
        raise InvalidInput("name says what the money is for, in 1 to 200 characters with no NUL.")
    if pool.in_transaction(connections[alias()]):
        raise InvalidOperation(
            "Money cannot be reserved inside a transaction, because a rollback would erase the record of it. "
            "Reserve in a tool or an effect, or outside atomic()."
        )
    run, keys = _accounts(within, ledgers)
    write = commit.write
    if within and isinstance(cursor := place_of(within), Cursor):
        cursor.lease.has_spent, write = True, cursor.lease.write  # type: ignore[assignment]
    queue = Queue(quote, run, keys)
    while True:
        hold, ops = holds.prepare(quote, run, queue.wait(), lasts, name=name)
        stored = Receipt.objects.filter(pk=hold.receipt.pk)
        if write(ops, landed=stored.exists):
            receipt: Receipt = commit.persist(stored.get)
            return receipt
        queue.refused = True


def remaining(*, within: InRun[Any] | None = None, ledgers: Sequence[str] = ()) -> Decimal | None:
    """The most that `reserve` could hold now, or None if no cost limit applies."""
    run, keys = _accounts(within, ledgers)
    accounts: list[Any] = [*shortfalls.lineage_of(run), *read(keys).ledgers]
    return min((left_of(a.cost_limit, a.cost, a.cost_held) for a in accounts if a.cost_limit is not None), default=None)


def settle(receipt: Receipt, cost: Dollars) -> None:
    amount, hold = _amount(cost), _stored(receipt)
    _close(receipt, hold, hold.bill(amount, hold.receipt.tokens))


def release(receipt: Receipt) -> None:
    hold = _stored(receipt)
    _close(receipt, hold, hold.no_bill())


def charge_if_open(receipt: Receipt) -> None:
    if receipt.status == Receipt.Status.HELD:
        _stored(receipt).settle(holds.UNKNOWN)
        commit.persist(receipt.refresh_from_db)


def _amount(cost: Dollars) -> Decimal:
    # Rounded down to a nano-dollar, so that equal shares of what remains always fit.
    return tidy(dollars(cost, "The cost", InvalidInput).quantize(NANO, ROUND_FLOOR, EXACT))


def _accounts(within: InRun[Any] | None, ledgers: Sequence[str]) -> tuple[Run | None, list[str]]:
    if not isinstance(within, InRun | None):
        raise InvalidInput(f"within must be a Step or a ToolCall, not {type(within).__name__}.")
    run = within.run if within else None
    if not (keys := keys_of(ledgers, run.ledger_keys if run else ())) and run is None:
        raise InvalidInput("Say whose money it is: pass within=, the step or tool call; or ledgers=, a list of keys.")
    return run, keys


def _stored(receipt: Receipt) -> Hold:
    """Only the database says what was held, and against whom."""
    stored = commit.persist(Receipt.objects.filter(pk=receipt.pk).first)
    if stored is None:
        raise InvalidOperation("There is no such receipt. Settle the one that reserve() returned.")
    if stored.model and stored.status == Receipt.Status.HELD:
        raise InvalidOperation(f"Receipt {stored.pk} is for a model request, which settles itself.")
    return Hold.of(stored)


def _close(receipt: Receipt, hold: Hold, bill: dict[str, Any]) -> None:
    closed = hold.close(bill)
    commit.persist(receipt.refresh_from_db)
    if not closed:
        raise InvalidOperation(f"Receipt {receipt.pk} is already {receipt.status}. Only an estimate can be replaced.")
