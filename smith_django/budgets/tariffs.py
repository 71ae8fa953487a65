"""`Tariff`: one model's rates, and the arithmetic on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, localcontext

from smith_django.models.fields import EXACT, tidy
from smith_django.providers import Usage

KINDS = ("input", "cache_read", "cache_write", "output")
MILLION = 1_000_000


def counts_of(usage: Usage) -> dict[str, int]:
    return {f"{kind}_tokens": getattr(usage, f"{kind}_tokens") for kind in KINDS}


def is_credible(usage: Usage) -> bool:
    """Whether it can be billed. Counts that no real reply has would credit a ledger, or overflow it."""
    return usage.reported and all(type(count) is int and 0 <= count < 2**31 for count in counts_of(usage).values())


@dataclass(frozen=True)
class Tier:
    #: It applies to the whole of a response whose total input is more than this.
    above: int
    #: Dollars for a million tokens, by kind. A cache rate that is left out is the input rate.
    rates: Mapping[str, Decimal]

    def rate(self, kind: str) -> Decimal:
        return self.rates.get(kind, self.rates["input"])


@dataclass(frozen=True)
class Tariff:
    #: In ascending order. The first is above -1, so that one always applies.
    tiers: tuple[Tier, ...]
    per_request: Decimal = Decimal(0)

    def cost(self, usage: Usage) -> Decimal:
        """The price of one response."""
        tier = self._reached(usage.total_input_tokens)[-1]
        with localcontext(EXACT):
            millionths = sum((tier.rate(kind) * getattr(usage, f"{kind}_tokens") for kind in KINDS), Decimal(0))
            return tidy(millionths / MILLION + self.per_request)

    def most(self, input_tokens: int, output_tokens: int) -> Decimal:
        """The most that so many tokens, or fewer, can cost. Some providers write to a cache unasked."""
        with localcontext(EXACT):
            millionths = max(
                max(map(tier.rate, KINDS[:3])) * input_tokens + tier.rate("output") * output_tokens
                for tier in self._reached(input_tokens)
            )
            return tidy(millionths / MILLION + self.per_request)

    def _reached(self, input_tokens: int) -> list[Tier]:
        return [tier for tier in self.tiers if tier.above < max(input_tokens, 0)]
