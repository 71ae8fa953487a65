"""One send of one request: found in the journal, or else held for, made, and settled."""

from dataclasses import replace
from typing import Any

from smith_django.agents import batch
from smith_django.budgets import holds, quotes, rates
from smith_django.budgets.admission import admit
from smith_django.budgets.meters import Meter
from smith_django.declare.agent import Agent, split_model
from smith_django.declare.workflow import CONFIGURED_KEY
from smith_django.errors import AgentError, ProviderError
from smith_django.failures import Failure
from smith_django.journal import Cursor, Interrupt, Lease
from smith_django.models import Call, Receipt
from smith_django.providers import Provider, Reply, Request, Usage, get_provider
from smith_django.providers.base import OnText
from smith_django.store import pool

#: How often a throttled request is sent again before that counts as one failure.
MAX_RESENDS = 10
#: How long a hold outlasts its request's timeout.
GRACE_SECONDS = 60


def send(
    cursor: Cursor,
    agent: type[Agent[Any]],
    model: str,
    request: Request,
    on_text: OnText | None,
    patience: float,
    batched: bool,
) -> Reply:
    """Return the reply, or raise the failure, that the journal has or now gets at the cursor.

    A provider that throttles it is waited for, up to `patience` seconds in all. A `batched` one pauses.
    """
    meter, resends, waited = Meter.at(cursor, agent), 0, 0.0
    while True:
        here, receipt = cursor.at("resend", resends) if resends else cursor, None
        batch.await_outcome(here)
        if (call := here.recorded(Call.Kind.MODEL, agent.name)) is None:
            call, receipt = _make(here, meter, model, request, on_text, patience, batched)
        meter.count(call, receipt)
        if not call.error:
            return Reply.from_data(call.result)
        # The wait itself comes with the next start, which the provider's pause refuses until it is over.
        error = call.error.as_error()
        seconds = rates.retry_after(error)
        if seconds is None or resends == MAX_RESENDS or (waited := waited + seconds) > patience:
            raise error
        resends += 1


def _make(
    cursor: Cursor, meter: Meter, model: str, request: Request, on_text: OnText | None, patience: float, batched: bool
) -> tuple[Call, Receipt | None]:
    agent, (alias, _) = meter.agent, split_model(model)
    provider = provider_for(agent, alias)
    if (key := tenant_key(cursor.lease, alias)) is not None:
        request = replace(request, api_key=key)
    prompt = quotes.Prompt.of(model, request)
    quote = quotes.for_request(model, request, prompt.most_tokens(meter.answered), batch=batched)
    meter.check(cursor, quote)
    turn = rates.Turn.of(alias, key, prompt.likely_tokens(), request.max_tokens, patience)
    lasts = (request.timeout or provider.timeout) + GRACE_SECONDS
    noted = prompt.mark() | {"after_seconds": round(meter.seconds, 3)}
    try:
        if batched:
            batch.enqueue(cursor, agent, quote, request, noted)
        call, hold = admit(cursor, agent.name, quote, lasts, turn, replay_safe=not agent.strict, arguments=noted)
    except ProviderError as refused:  # journalled, so that a replay goes on to the same fallback
        unsent = cursor.start(cursor.new_call(Call.Kind.MODEL, agent.name, model=model, replay_safe=True))
        assert unsent is not None, "only an op can refuse a start"
        return cursor.finish(unsent, failure=Failure.of(refused)), None
    pool.let_go()
    result, failure = None, None
    usage: Usage | None
    try:
        reply = provider.complete(request, on_text)
        result, usage = reply.as_data(), reply.usage
    except Interrupt:  # from on_text, with the reply half read
        hold.settle(holds.UNKNOWN)
        raise
    except Exception as error:
        failure = Failure.of(error)
        usage = None if isinstance(error, ProviderError) and error.unbilled else holds.UNKNOWN
        if seconds := rates.retry_after(error):
            turn.pause_everyone(seconds)
    correction = turn.correction(usage)
    return cursor.finish(call, result, failure, lambda ops: hold.settle(usage, [*ops, *correction])), hold.receipt


def provider_for(agent: type[Agent[Any]], alias: str) -> Provider:
    """The provider that an agent's request goes to. The test kit replaces this function."""
    return get_provider(alias)


def tenant_key(lease: Lease, alias: str) -> str | None:
    """The key that the workflow gives for this request, or None for the provider's configured one."""
    key = lease.invoke(lease.workflow.credentials, lease.run, alias)
    if key is CONFIGURED_KEY:
        return None
    if not isinstance(key, str) or not key.strip():
        raise AgentError(
            f"{lease.run.workflow}.credentials gave no key for {alias!r}. Return the tenant's key, "
            "or super().credentials(run, provider) to use the configured one."
        )
    return key
