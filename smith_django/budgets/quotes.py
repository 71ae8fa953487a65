"""`Quote`: the most that something can be billed, worked out before it is sent."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from smith_django import values
from smith_django.budgets import parameters, prices
from smith_django.budgets.tariffs import is_credible
from smith_django.errors import ArtifactUnavailable, BudgetExceeded
from smith_django.models import Call, clock
from smith_django.providers import Reply, Request, attachments, get_provider

#: Covers what a provider adds to the prompt, such as its instructions for using tools.
MARGIN_TOKENS = 1000
TYPICAL_BYTES_PER_TOKEN = 4


@dataclass(frozen=True, kw_only=True)
class Quote:
    #: None for a model with no price.
    cost: Decimal | None
    tokens: int = 0
    model: str = ""
    batch: bool = False
    terms: dict[str, str] = field(default_factory=dict)
    #: What makes `cost` and `tokens` no upper bound after all.
    unbounded: tuple[str, ...] = ()
    #: Prices change with the date and the hour, so the bill is worked out for this same moment.
    at: datetime = field(default_factory=clock.timestamp)

    def check_bounded(self, whose: str, cost_limit: Decimal | None, token_limit: int | None) -> None:
        """Refuse a request that could pass a limit unnoticed."""
        if self.cost is None and cost_limit is not None:
            remedy = f" with {self.terms}. Leave that out." if self.terms else '. Add it to SMITH["PRICES"].'
            raise BudgetExceeded(
                f"The cost limit of {whose} cannot be kept, because {self.model} has no price{remedy}", kind="unpriced"
            )
        if self.unbounded and not (cost_limit is None and token_limit is None):
            raise BudgetExceeded(
                f"The limit of {whose} cannot be kept, because {self.unbounded[0]!r:.200} may add any amount to the "
                'bill. Leave it out; or, if it adds nothing, list it in SMITH["FREE_PARAMETERS"].',
                kind="unbounded",
            )


#: A request's `Prompt.mark`, with the "tokens" that the provider counted for it.
type Counted = dict[str, Any]


def counted_in(call: Call) -> Counted | None:
    usage = Reply.from_data(call.result).usage
    if not (is_credible(usage) and usage.total_input_tokens and "digest" in (call.arguments or ())):
        return None
    # Its output counts too, as thinking can be billed again as input with no bytes to show for it.
    mark = {name: call.arguments[name] for name in ("parts", "head", "digest")}
    return mark | {"tokens": usage.total_input_tokens + usage.output_tokens}


@dataclass(frozen=True)
class Prompt:
    """A request's input as bytes: first all that is not a message, and then each message."""

    model: bytes
    parts: list[bytes]
    #: By the index of a part, the most tokens that its attachments can be.
    attached: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, model: str, request: Request) -> Prompt:
        tools = [vars(tool) for tool in request.tools]
        head = [model, request.system, tools, request.output and request.output.schema, repr({**request.extra})]
        parts = [values.dumps(part).encode() for part in (head, *request.messages)]
        return cls(model.encode(), parts, _attached(model, request))

    def mark(self, count: int | None = None) -> dict[str, Any]:
        """What a call keeps of its input, so that a later request can tell whether it begins with the same."""
        parts = self.parts[:count]
        head, digest = (
            hashlib.sha256(b"".join(some)).hexdigest()[:16] for some in (parts[:1], [self.model, *parts[1:]])
        )
        return {"parts": len(parts), "head": head, "digest": digest}

    def most_tokens(self, earlier: Counted | None = None) -> int:
        """No token is shorter than a byte. The part that an `earlier` request shared has the provider's own count."""
        counted, skipped = 0, 0
        if earlier and (same := self.mark(earlier["parts"]))["digest"] == earlier["digest"]:
            # Instructions that have changed, as a date in them would, are counted again on top.
            counted = earlier["tokens"] + (0 if same["head"] == earlier["head"] else len(self.parts[0]))
            skipped = earlier["parts"]
        attached = sum(tokens for index, tokens in self.attached.items() if index >= skipped)
        return counted + sum(map(len, self.parts[skipped:])) + attached + MARGIN_TOKENS

    def likely_tokens(self) -> int:
        return (sum(map(len, self.parts)) + sum(self.attached.values())) // TYPICAL_BYTES_PER_TOKEN


def _attached(model: str, request: Request) -> dict[int, int]:
    """Reads and checks every attachment, which is thus done before any money is held."""
    messages = {index: message for index, message in enumerate(request.messages, 1) if message.get("attachments")}
    if not messages:
        return {}
    profile = get_provider(model.partition("/")[0]).profile(request.model)
    try:
        return {index: attachments.most_tokens(message, request.files, profile) for index, message in messages.items()}
    except ValueError as error:
        raise ArtifactUnavailable(f"Nothing was sent, because {error}. Attach another file.", kind="invalid") from error


def for_request(model: str, request: Request, input_tokens: int, *, batch: bool = False) -> Quote:
    """`input_tokens` is the bound on all of its input, which `Prompt.most_tokens` gives."""
    reading, at = parameters.read(request), clock.timestamp()
    output_tokens = reading.cap * reading.copies
    tariff = prices.tariff_for(model, at, batch=batch, terms=reading.terms)
    return Quote(
        cost=tariff.most(input_tokens, output_tokens) if tariff else None,
        tokens=input_tokens + output_tokens,
        model=model,
        batch=batch,
        terms=reading.terms,
        unbounded=tuple(reading.unbounded),
        at=at,
    )
