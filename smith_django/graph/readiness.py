"""What would make a workflow's agent calls fail. A model that a method chooses is known only at run time."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, RootModel

from smith_django import conf
from smith_django.budgets import quotes
from smith_django.declare import annotations, registry
from smith_django.declare.agent import Agent, Mode, split_model
from smith_django.declare.budget import Budget
from smith_django.declare.children import Parent
from smith_django.declare.context import ContextType
from smith_django.declare.execute import Execute
from smith_django.declare.transitions import Transition
from smith_django.declare.workflow import Workflow
from smith_django.errors import BudgetExceeded, ConfigurationError, DeclarationError, ProviderError, suggest
from smith_django.graph import reads
from smith_django.graph.diagnostics import Diagnostic
from smith_django.providers import OutputSchema, Request, get_provider
from smith_django.providers.aliases import aliases
lazy from smith_django.providers.batch_apis import batch_api
lazy from smith_django.providers.wire import WireProvider

#: A diagnostic's code, message and suggestion.
type Finding = tuple[str, str, str]


def limits_money(workflow: type[Workflow[Any]]) -> bool:
    return workflow.budget.cost is not None or workflow.ledgers is not Workflow.ledgers


def of_workflow(workflow: type[Workflow[Any]], *, money_is_limited: bool) -> Iterator[Diagnostic]:
    """An agent's faults are told once, at the first transition that calls it."""
    context: Any = workflow._meta.context.model
    if invalid := list(_of_types(workflow)):
        yield from invalid
        return
    for method in ("seed_messages", "inject_state"):
        for code, *texts in _of_prompt(workflow, method, context):
            yield Diagnostic(code, workflow.name, "", *texts)
    modes_seen: dict[type[Agent[Any]], list[Mode]] = {}
    for transition in workflow._meta.transitions.values():
        found = [*_of_names(transition), *_of_output(transition, context)]
        for agent in transition.agents():
            if not (modes := modes_seen.setdefault(agent, [])):
                found += _of_prompt(agent, "instructions", context)
                found += _of_models(agent, [workflow.budget, agent.budget], money_is_limited)
            if (mode := getattr(transition, "mode", None) or agent.mode) not in modes:
                modes.append(mode)
                found += of_mode(agent, mode)
        for code, *texts in found:
            yield Diagnostic(code, workflow.name, transition.name, *texts)


def _of_types(workflow: type[Workflow[Any]]) -> Iterator[Diagnostic]:
    """What could not be refused at import, because a type or a child workflow was defined later."""
    context = workflow._meta.context
    try:
        context.check()
        for transition in workflow._meta.transitions.values():
            for agent in transition.agents():
                if agent._meta.output_type:
                    ContextType(agent._meta.output_type).check()
            for problem in transition.lost_marks(context) if isinstance(transition, Parent) else ():
                raise DeclarationError(problem)
    except DeclarationError as error:
        problem, _, remedy = str(error).partition(". ")
        yield Diagnostic("invalid_type", workflow.name, "", f"{problem}.", remedy)


def of_mode(agent: type[Agent[Any]], mode: Mode) -> Iterator[Finding]:
    if mode == "sync":
        return
    # Where a function chooses, the other models may be meant for the attempts that are not batched.
    models = [model for model in agent._meta.named_models() if mode == "batch" or model == agent.model]
    for alias in dict.fromkeys(split_model(model)[0] for model in models):
        try:
            with suppress(ConfigurationError):  # the check on that setting reports it
                batch_api(alias)
        except ProviderError as error:
            yield "unbatchable", f"{agent.name} is in batch mode, and {alias!r} has no batch API.", str(error)


def _of_names(transition: Transition) -> Iterator[Finding]:
    """The options that name something declared elsewhere, on any kind of transition that has them."""
    if isinstance(name := getattr(transition, "workflow", None), str) and not transition.workflows():
        yield (
            "unknown_workflow",
            f"It starts {name!r}, which no installed app declares.",
            suggest(name, registry.workflows),
        )
    if isinstance(name := getattr(transition, "stream", None), str) and name not in conf.settings().STREAM_SINKS:
        suggestion = f'{suggest(name, conf.settings().STREAM_SINKS)} Or add it to SMITH["STREAM_SINKS"].'
        yield "missing_sink", f"It streams to {name!r}, but there is no such sink.", suggestion


def _of_output(transition: Transition, context: type[BaseModel]) -> Iterator[Finding]:
    """Text where the field wants a model, or the reverse. The step would fail only after its reply was paid for."""
    if not isinstance(transition, Execute) or transition.into is None:
        return
    agent, field = transition.agent, context.model_fields[transition.into]
    output, wanted = agent._meta.output_type, annotations.sole_type(field.annotation).type
    if not ((output is None and _is_object(wanted)) or (wanted is str and _is_object(output))):
        return
    # A validator may turn the one into the other.
    checks = context.__pydantic_decorators__
    if not (
        annotations.resolve(field.rebuild_annotation()).metadata or checks.field_validators or checks.model_validators
    ):
        given, taken = (kind.__name__ for kind in (output or str, wanted or str))
        message = f"{agent.name} answers with a {given}, which does not fit {transition.into!r}, a {taken}."
        yield "unfit_output", message, f"Declare it as smith.Agent[{taken}], or change the field's type."


def _is_object(kind: Any) -> bool:
    """Whether it is a model that is read from a JSON object, and from nothing else."""
    is_model = isinstance(kind, type) and issubclass(kind, BaseModel) and not issubclass(kind, RootModel)
    return is_model and not kind.__pydantic_decorators__.model_validators


def _of_prompt(owner: type, method: str, context: type[BaseModel]) -> Iterator[Finding]:
    for field in sorted(reads.untrusted_fields(getattr(owner, method), context)):
        message = f"{owner.__name__}.{method} reads {field!r}, which is untrusted and so is hidden from it."
        yield "untrusted_input", message, "Pass it as a step's input, where it is wrapped."


def request_of(agent: type[Agent[Any]], model: str) -> Request:
    """The least that the agent could send."""
    schema = agent._meta.output_schema
    return Request(
        model=split_model(model)[1],
        messages=[{"role": "user", "content": "?"}],
        max_tokens=agent.max_tokens,
        output=OutputSchema("output", schema) if schema else None,
        temperature=agent.temperature,
        thinking=agent.thinking,
        extra=agent.extra_params,
    )


def _of_models(agent: type[Agent[Any]], budgets: list[Budget], money_is_limited: bool) -> Iterator[Finding]:
    for model in agent._meta.named_models():
        alias = split_model(model)[0]
        if alias not in aliases():
            message = f"{agent.name} uses {model!r}, but there is no provider {alias!r}."
            yield "unknown_provider", message, f'{suggest(alias, aliases())} Or add it to SMITH["PROVIDERS"].'
            continue
        request = request_of(agent, model)
        with suppress(ConfigurationError):  # the check on that setting reports it
            if request.output or agent.thinking is not None or agent.extra_params:
                yield from _of_request(agent, model, request)
            # Only this loads the price catalogue, which takes a while.
            if money_is_limited or agent.budget.cost is not None:
                yield from _of_price(agent, quotes.for_request(model, request, quotes.MARGIN_TOKENS), budgets)
    tokens = agent.max_tokens + quotes.MARGIN_TOKENS
    if limits := [budget.tokens for budget in budgets if budget.tokens is not None and budget.tokens < tokens]:
        yield _too_dear(agent, f"{tokens:,} tokens", f"{min(limits):,}")


def _of_request(agent: type[Agent[Any]], model: str, request: Request) -> Iterator[Finding]:
    if isinstance(provider := get_provider(split_model(model)[0]), WireProvider):
        try:
            provider.body(request)
        except ProviderError as error:
            yield "unsupported_request", f"{model!r} cannot be sent what {agent.name} asks for.", str(error)


def _of_price(agent: type[Agent[Any]], quote: quotes.Quote, budgets: list[Budget]) -> Iterator[Finding]:
    try:
        quote.check_bounded("its runs", cost_limit=Decimal(0), token_limit=None)
    except BudgetExceeded as error:
        code = "unpriced_model" if error.kind == "unpriced" else "unbounded_request"
        yield code, f"{agent.name} would be refused {quote.model!r} under a cost limit.", str(error)
        return
    assert quote.cost is not None
    if limits := [budget.cost for budget in budgets if budget.cost is not None and budget.cost < quote.cost]:
        yield _too_dear(agent, f"${quote.cost:f} on {quote.model!r}", f"${min(limits):f}")


def _too_dear(agent: type[Agent[Any]], hold: str, limit: str) -> Finding:
    message = f"Each request of {agent.name} holds at least {hold}, and the budget is {limit}, so none can be sent."
    return "hold_over_budget", message, "Lower the agent's max_tokens, or raise the budget."
