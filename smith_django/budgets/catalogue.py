"""Tariffs from the data that is bundled with genai-prices. It is slow to load, so that waits for the first use."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

lazy from genai_prices.data import providers

from smith_django import conf
from smith_django.budgets.tariffs import KINDS, Tariff, Tier
from smith_django.models.fields import EXACT

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

#: The catalogue's ids for our default aliases and APIs, where they differ.
VENDORS = {"gemini": "google", "bedrock": "aws", "openai-chat": "openai", "openai-responses": "openai"}
#: A reply does not say how many of these it holds, so a model that bills them apart has no price that we can apply.
UNCOUNTED = ("output_reasoning_mtok", "output_citation_mtok", "output_image_mtok")


def tariff_for(model: str, at: datetime, batch: bool, terms: Mapping[str, str]) -> Tariff | None:
    alias, _, name = model.partition("/")
    options = conf.settings().PROVIDERS.get(alias, {})
    if (entry := _find(alias, str(options.get("API", "")), options.get("BASE_URL"), name)) is None:
        return None
    context = {key: value for key, value in terms.items() if key != "cache_ttl"}
    offered = {choice for variant in entry.price_variants or () for choice in variant.when.items()}
    if set(context.items()) - offered - {("service_tier", "flex")}:
        return None  # the catalogue would quietly answer with the standard rates
    price = entry.get_prices(at.astimezone(UTC), context | ({"processing": "batch"} if batch else {}))
    rates: dict[str, Any] = {kind: getattr(price, f"{kind}_mtok") for kind in KINDS}
    if "cache_ttl" in terms:
        rates["cache_write"] = price.cache_write_1h_mtok
    needed = ("input", "output", "cache_write") if "cache_ttl" in terms else ("input", "output")
    if any(rates[kind] is None for kind in needed) or any(getattr(price, key) for key in UNCOUNTED):
        return None
    starts = sorted({-1, *(tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ()))})
    tiers = (Tier(start, {k: _above(start, rate) for k, rate in rates.items() if rate is not None}) for start in starts)
    return Tariff(tuple(tiers), EXACT.divide(_above(2**62, price.requests_kcount or Decimal(0)), 1000))


def _above(start: int, rate: Any) -> Decimal:
    if isinstance(rate, Decimal):
        return rate
    steps: list[Decimal] = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)]
    return steps[-1]


@lru_cache(maxsize=1024)
def _find(alias: str, api: str, base_url: str | None, name: str) -> ModelInfo | None:
    """The vendor is known by its address; with none, by its API; and behind a gateway, by the alias."""
    ids = [VENDORS.get(word, word) for word in ([alias] if base_url else [api, alias])]
    vendors = [vendor for vendor in providers if base_url and re.match(vendor.api_pattern, base_url)]
    vendors += [vendor for id in ids for vendor in providers if vendor.id == id]
    return vendors[0].find_model(name, all_providers=providers) if vendors else None
