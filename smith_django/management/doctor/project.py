"""The settings and the code. Nothing here opens a connection."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.conf import settings as django_settings
from django.core import checks

from smith_django import conf, graph
from smith_django.agents.streaming import sink_factory
from smith_django.budgets.prices import tariff_for
from smith_django.checks.graphs import check_graphs
from smith_django.declare import registry
from smith_django.declare.agent import Agent, split_model
from smith_django.declare.asking import declared_workflows
from smith_django.declare.workflow import Workflow
from smith_django.errors import ConfigurationError
from smith_django.management.doctor.findings import Finding, failed, listed, passed, skipped, warned
from smith_django.management.wording import counted
from smith_django.models import clock
from smith_django.providers import get_provider
from smith_django.providers.bedrock import Bedrock
from smith_django.tracing import policy


def settings() -> Iterator[Finding]:
    try:
        conf.settings()
    except ConfigurationError as error:
        yield failed(str(error), "Mend SMITH in your settings.")
    else:
        yield passed("SMITH is valid.")


def system() -> Iterator[Finding]:
    """Our system checks, but for those of the graphs, which `workflows` reports."""
    in_graphs = check_graphs()
    found = [each for each in checks.run_checks(tags=["smith"]) if each not in in_graphs]
    heard = [each for each in found if each.level >= checks.WARNING and not each.is_silenced()]
    for each in heard:
        yield (failed if each.is_serious() else warned)(f"{each.msg} ({each.id})", each.hint or "Mend that setting.")
    if not heard:
        yield passed("Django's system checks find nothing wrong with the providers, prices or routers.")


def workflows() -> Iterator[Finding]:
    declared = declared_workflows()
    found = [each for each in graph.diagnose(declared) if each.check_id not in django_settings.SILENCED_SYSTEM_CHECKS]
    for each in found:
        place = ", ".join(filter(None, [each.workflow, each.transition]))
        say = failed if each.severity == "error" else warned
        yield say(f"{place}: {each.message} ({each.check_id})", each.suggestion)
    faulty = {each.workflow for each in found}
    if ready := [workflow.name for workflow in declared if workflow.name not in faulty]:
        yield passed(f"Ready: {listed(ready)}.")
    if not declared:
        yield warned(
            "No installed app declares a workflow.", "Write a workflows.py, or run manage.py smith_install APP."
        )


@dataclass
class Use:
    """How the project's agents use one model."""

    #: Whether some agent tries it first, and whether some agent would send it the configured key.
    first: bool = False
    with_our_key: bool = False


def models_in_use() -> dict[str, Use]:
    """A model that a method chooses is known only at run time."""
    own_keys: dict[type[Agent[Any]], list[bool]] = {}
    for workflow in declared_workflows():
        for agent in (agent for transition in workflow._meta.transitions.values() for agent in transition.agents()):
            own_keys.setdefault(agent, []).append(workflow.credentials is not Workflow.credentials)
    uses: dict[str, Use] = {}
    for agent in registry.agents.values():
        if agent not in own_keys and agent.__subclasses__():
            continue  # a base class
        for model in agent._meta.named_models():
            use = uses.setdefault(model, Use())
            use.first |= model == agent.model
            use.with_our_key |= not all(own_keys.get(agent, [False]))
    return dict(sorted(uses.items()))


def keys() -> Iterator[Finding]:
    by_alias: dict[str, list[Use]] = {}
    for model, use in models_in_use().items():
        by_alias.setdefault(split_model(model)[0], []).append(use)
    for alias, uses in by_alias.items():
        yield _key(alias, uses)
    if not by_alias:
        yield skipped("No agent names a model.")


def _key(alias: str, uses: list[Use]) -> Finding:
    try:
        provider = get_provider(alias)
    except ConfigurationError as error:
        return failed(str(error), 'Mend SMITH["PROVIDERS"].')
    key = provider.configured_key()
    if key is not None:
        return passed(f"{alias!r} has a key." if key else f"{alias!r} is set to need no key.")
    if not any(use.with_our_key for use in uses):
        return skipped(f"{alias!r} is given its keys by Workflow.credentials.")
    if isinstance(provider, Bedrock) and (
        provider.aws_profile or {"AWS_ACCESS_KEY_ID", "AWS_PROFILE"} & set(os.environ)
    ):
        return passed(f"{alias!r} has AWS credentials.")
    if isinstance(provider, Bedrock) or not provider.key_variable:
        return skipped(f"{alias!r} finds its credentials as it sends.", "Pass --live to try them.")
    if any(use.first for use in uses):
        return failed(f"{alias!r} has no key.", provider.how_to_set_key())
    return warned(f"{alias!r} has no key, so falling back to it would fail.", provider.how_to_set_key())


def prices() -> Iterator[Finding]:
    models = list(models_in_use())
    if unpriced := [model for model in models if tariff_for(model, clock.timestamp()) is None]:
        message = f"No price for {listed(unpriced)}. Costs leave such a model out, and any cost limit refuses it."
        yield warned(message, 'Add it to SMITH["PRICES"], or upgrade genai-prices.')
    else:
        yield passed(f"Priced: {listed(models)}.") if models else skipped("No agent names a model.")


def streams() -> Iterator[Finding]:
    names = list(conf.settings().STREAM_SINKS)
    for name in names:
        if not callable(sink_factory(name)):
            raise ConfigurationError(f'SMITH["STREAM_SINKS"][{name!r}] must name a function.')
    yield passed(f"{counted(len(names), 'sink')} can be imported.") if names else skipped("No sink is configured.")


def tracing() -> Iterator[Finding]:
    current = policy.read()
    if not current.adapters:
        yield skipped("No adapter is configured.")
    # The API's own tracer discards every span.
    elif not all(hasattr(each.tracer, "id_generator") for each in current.adapters if hasattr(each, "tracer")):
        message = "OpenTelemetry's SDK is not set up in this process, so spans are lost, or lose their parents."
        yield warned(message, "Set a TracerProvider as Django starts, or run under opentelemetry-instrument.")
    else:
        names = listed([type(adapter).__name__ for adapter in current.adapters])
        yield passed(f"Spans go to {names}, {'with' if current.content else 'without'} content.")
