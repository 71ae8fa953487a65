"""Gets one reply: sends again after a passing failure, and then moves to the next model."""

import random
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from smith_django.agents import batch
from smith_django.agents.send import send
from smith_django.agents.streaming import Display
from smith_django.budgets import rates
from smith_django.declare.agent import Agent, split_model
from smith_django.errors import BudgetExceeded, ProviderError
from smith_django.journal import Cursor
from smith_django.providers import Reply, Request

#: The longest `retry-after`, in seconds, that is waited out when there is another model to try, and when there is none.
WAIT_BEFORE_FALLBACK, WAIT_AT_MOST = 60, 3600


def get_reply(
    cursor: Cursor,
    agent: type[Agent[Any]],
    models: Sequence[str],
    retries: int,
    request_for: Callable[[str], Request],
    display: Display,
) -> tuple[Reply, Sequence[str]]:
    """Return a reply, and the models still worth asking, of which the first gave it."""
    passed_over: list[str] = []
    batched = batch.is_chosen(cursor, agent)
    for index in count():
        model, *others = models
        patience = WAIT_BEFORE_FALLBACK if others else WAIT_AT_MOST
        unaffordable = cursor.at(index, "unaffordable")
        if others and unaffordable.position in cursor.journal.memos:
            models = others
            continue
        try:
            request = request_for(model)
            return _from_model(cursor.at(index), agent, model, request, retries, patience, display, batched), models
        except BudgetExceeded as error:
            # Requests that broke are charged in full, and may leave room only for a cheaper model.
            if not (first := cursor.journal.calls.get(cursor.at(index, 0).position)) or not first.error:
                raise
            passed_over.append(f"{model} failed with: {first.error.message[:500]}")
            if not others:
                error.args = (f"{error} (That was after {'; '.join(passed_over)})",)
                raise
            unaffordable.note(None)
            models = others
            display.void("fallback")
        except ProviderError as error:
            models = _fallbacks(error, model, others)
            if not models:
                if passed_over:
                    raise _with_note(error, f"That was {model}, after {'; '.join(passed_over)}") from error
                raise
            passed_over.append(f"{model} failed with: {str(error)[:500]}")
            display.void("fallback")
    raise AssertionError


def _fallbacks(error: ProviderError, model: str, others: Sequence[str]) -> Sequence[str]:
    if error.status in (401, 402) or (error.kind == "auth" and error.status is None):
        return [other for other in others if split_model(other)[0] != split_model(model)[0]]  # they share the key
    return () if error.kind in ("bad_request", "context_length") else others


def _with_note(error: ProviderError, note: str) -> ProviderError:
    return ProviderError(f"{error} ({note})", kind=error.kind, retryable=error.retryable, **(error.details or {}))


def _from_model(
    cursor: Cursor,
    agent: type[Agent[Any]],
    model: str,
    request: Request,
    retries: int,
    patience: int,
    display: Display,
    batched: bool,
) -> Reply:
    for number in count():
        try:
            with display.listening() as on_text:
                return send(cursor.at(number), agent, model, request, on_text, patience, batched)
        except ProviderError as error:
            asked = error.retry_after or 0
            throttled = rates.retry_after(error) is not None  # `send` has waited that out for as long as it may
            if not error.retryable or throttled or number >= retries or asked > patience:
                raise
            backoff = min(2**number, 16) * random.uniform(0.375, 0.5)
            delay = backoff if error.retry_after is None else max(asked, 0)
        display.void("retry")
        if not batched:  # the next batch is a while away as it is
            cursor.at(number, "backoff").sleep(delay, f"Waiting to send to {model} again.")
    raise AssertionError
