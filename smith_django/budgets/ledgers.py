"""Finds a run's ledgers, creates those that it declares, and turns their periods."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from smith_django import conf
from smith_django.declare.budget import SharedBudget, check_key
from smith_django.errors import BudgetExceeded, InvalidInput
from smith_django.models import clock
from smith_django.models.ledger import COUNTERS, Ledger, day_of
from smith_django.store import commit, reads
from smith_django.store.writes import Update

MAX_LEDGERS = 32


@dataclass(frozen=True)
class Drawn:
    """The ledgers that a hold will draw on, in lock order, and the day that it will count on."""

    ledgers: Sequence[Ledger]
    day: date


def keys_of(*groups: Iterable[str | SharedBudget] | None) -> list[str]:
    """Check what callers and workflows gave, create the declared ledgers that are missing, and return the keys."""
    keys: set[str] = set()
    declared: dict[str, SharedBudget] = {}
    for group in groups:
        if isinstance(group, str) or not isinstance(group, Iterable | None):
            raise InvalidInput(f'ledgers must be a list of keys, such as ["team:4"], not a {type(group).__name__}.')
        for item in group or ():
            if isinstance(item, SharedBudget):
                declared[item.key] = item
            check_key(key := item.key if isinstance(item, SharedBudget) else item, InvalidInput)
            keys.add(key)
            if len(keys) > MAX_LEDGERS:
                raise InvalidInput(f"A run can draw on {MAX_LEDGERS} ledgers at most. Name fewer.")
    if declared:
        commit.persist(lambda: _create_missing(declared), patience=10)
    return sorted(keys)


def _create_missing(declared: dict[str, SharedBudget]) -> None:
    missing = declared.keys() - set(Ledger.objects.filter(key__in=declared).values_list("key", flat=True))
    budgets = (declared[key] for key in sorted(missing))
    rows = [Ledger(key=b.key, cost_limit=b.cost, token_limit=b.tokens, period=b.period) for b in budgets]
    Ledger.objects.bulk_create(rows, ignore_conflicts=True)  # whoever is first sets the limits for all


def read(keys: Sequence[str] | None) -> Drawn:
    """The ledgers as they are now, each in the period that the database's clock says it is."""
    if not keys:
        return Drawn((), day_of(clock.timestamp()))
    while True:
        rows = commit.persist(lambda: _with_time(*keys))
        if missing := set(keys) - {ledger.key for ledger in rows}:
            raise BudgetExceeded(
                f"There is no ledger {min(missing)!r}. Create it with Ledger.objects.create(key=..., cost_limit=...), "
                "or declare it as a SharedBudget in the workflow's ledgers().",
                kind="no_ledger",
            )
        day = day_of(rows[0].now)
        if not (stale := [ledger for ledger in rows if ledger.since != ledger.period_start(day)]):
            return Drawn(sorted(rows, key=lambda ledger: ledger.key), day)
        for ledger in stale:
            recount(ledger)


def recount(ledger: Ledger) -> None:
    """Set the counters to the current period's receipts, which both turns a period and mends a ledger."""

    def attempt() -> None:
        if commit.write([Update(Ledger, ledger.pk, required=True)], idle_timeout=conf.settings().LEASE_SECONDS):
            locked: Any = Ledger.objects.annotate(now=clock.Now()).get(pk=ledger.pk)
            since = locked.period_start(day_of(locked.now))
            spend = locked.receipts_since(since).spend()
            Ledger.objects.filter(pk=ledger.pk).update(since=since, **{name: getattr(spend, name) for name in COUNTERS})

    commit.transact(attempt)


@reads.compiled
def _with_time(*keys: Any) -> Any:
    """Ledgers, each with the database's time as `now`."""
    return Ledger.objects.filter(key__in=keys).annotate(now=clock.Now()).order_by()
