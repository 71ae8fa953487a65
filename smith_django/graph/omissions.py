"""What an agent declares and a model is not sent. It is no fault: one agent may have models of several families."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from smith_django.declare.agent import Agent, split_model
from smith_django.errors import ConfigurationError, ProviderError
from smith_django.graph.readiness import request_of
from smith_django.graph.shape import Graph
from smith_django.providers import get_provider
lazy from smith_django.providers.wire import WireProvider


def of(graph: Graph) -> Iterator[str]:
    for agent in dict.fromkeys(agent for transition in graph.transitions for agent in transition.agents()):
        for model in agent._meta.named_models():
            if omitted := list(_omitted(agent, model)):
                yield f"{agent.name} is sent to {model!r} without {', '.join(omitted)}."


def _omitted(agent: type[Agent[Any]], model: str) -> Iterator[str]:
    alias, request = split_model(model)[0], request_of(agent, model)
    for option in ("temperature", "thinking"):
        with suppress(ConfigurationError, ProviderError):  # a diagnostic reports either
            if getattr(agent, option) is not None and isinstance(provider := get_provider(alias), WireProvider):
                without: dict[str, Any] = {option: None}
                yield from [option] if provider.body(request) == provider.body(replace(request, **without)) else ()
    for tool in agent._meta.tools.values():
        if tool.providers is not None and alias not in tool.providers:
            yield f"the tool {tool.name}"
