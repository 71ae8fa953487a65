"""Finds a model's tariff: in SMITH["PRICES"], or else in the catalogue."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal, localcontext
from typing import Any

from smith_django import conf
from smith_django.budgets import catalogue
from smith_django.budgets.tariffs import KINDS, Tariff, Tier
from smith_django.declare.budget import dollars
from smith_django.declare.policies import check_count
from smith_django.errors import ConfigurationError
from smith_django.models.fields import EXACT


def tariff_for(
    model: str, at: datetime, *, batch: bool = False, terms: Mapping[str, str] | None = None
) -> Tariff | None:
    """None if the model has no price, or none on those `terms`."""
    if model not in conf.settings().PRICES:
        return catalogue.tariff_for(model, at, batch, terms or {})
    # An entry has one set of rates, which is a ceiling for the cheaper flex tier and for nothing dearer.
    return configured(model, batch) if not terms or terms == {"service_tier": "flex"} else None


@conf.cached
def configured(model: str, batch: bool = False) -> Tariff:
    """Read one entry of SMITH["PRICES"], or say what is wrong with it."""
    entry, where = conf.settings().PRICES[model], f'SMITH["PRICES"][{model!r}]'
    conf.refuse_unknown_keys(entry, [*KINDS, "batch_discount", "tiers"], where)
    discount = _discount(entry.get("batch_discount", 0), where)
    tiers = [Tier(-1, _rates(entry, where))]
    given = entry.get("tiers", ())
    if not isinstance(given, list | tuple) or not all(isinstance(tier, dict) for tier in given):
        raise ConfigurationError(f'{where}["tiers"] must be a list of dicts, each with "above", "input" and "output".')
    for index, tier in enumerate(given):
        here = f'{where}["tiers"][{index}]'
        conf.refuse_unknown_keys(tier, [*KINDS, "above"], here)
        check_count(tier.get("above"), f'{here}["above"], since tiers ascend,', least=tiers[-1].above + 1)
        tiers.append(Tier(tier["above"], {**tiers[0].rates, **_rates(tier, here)}))
    if batch:
        with localcontext(EXACT):
            tiers = [Tier(t.above, {kind: rate * (1 - discount) for kind, rate in t.rates.items()}) for t in tiers]
    return Tariff(tuple(tiers))


def _rates(entry: dict[str, Any], where: str) -> dict[str, Decimal]:
    if not {"input", "output"} <= entry.keys():
        raise ConfigurationError(f'{where} needs both "input" and "output", in US dollars for a million tokens.')
    return {kind: dollars(entry[kind], f"{where}[{kind!r}]", ConfigurationError) for kind in KINDS if kind in entry}


def _discount(given: Any, where: str) -> Decimal:
    try:
        if 0 <= (discount := Decimal(str(given))) < 1:
            return discount
    except ArithmeticError:
        pass
    raise ConfigurationError(f'{where}["batch_discount"] must be from 0 to below 1, such as "0.5"; got {given!r}.')
