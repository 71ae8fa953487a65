"""`execute`: a transition that calls one agent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from smith_django.declare.agent import Agent, Mode, check_agent, check_mode
from smith_django.declare.context import ContextType
from smith_django.declare.transitions import AgentInput, Options, Transition, check_agent_input, check_field
from smith_django.errors import suggest
from smith_django.values import Json


@dataclass(frozen=True, kw_only=True, eq=False)
class Execute(Transition):
    kind = "execute"

    agent: type[Agent[Any]]
    input: AgentInput | None = None
    into: str | None = None
    isolated: bool = False
    stream: bool | str = False
    stream_field: str | None = None
    mode: Mode | None = None

    def agents(self) -> Sequence[type[Agent[Any]]]:
        return [self.agent]

    def problems(self, context: ContextType[Any]) -> Iterator[str]:
        yield from super().problems(context)
        yield from check_agent_input(context, "input", self.input)
        yield from check_field(context, "into", self.into)
        if self.isolated and self.input is None:
            yield "an isolated step sees no history, so it needs an input."
        if not isinstance(self.stream, bool | str):
            yield 'stream must be True, or the name of a sink in SMITH["STREAM_SINKS"].'
        if self.mode is not None:
            yield from check_mode(self.mode)
        if self.stream and (self.mode or getattr(self.agent, "mode", "sync")) != "sync":
            yield 'a batch cannot be streamed. Leave out stream, or pass mode="sync".'
        if self.stream_field is not None and not any(check_agent(self.agent)):
            texts = _text_fields(self.agent._meta.output_schema or {})
            if not self.stream:
                yield "stream_field means something only with stream=True. Add that."
            elif self.stream_field not in texts:
                hint = suggest(self.stream_field, texts)
                yield f"stream_field={self.stream_field!r} is not a string field of the agent's output. {hint}"

    def revive(self, output: Json) -> Any:
        return self.agent._meta.revive(output)


def _text_fields(schema: dict[str, Any]) -> list[str]:
    def type_of(field: dict[str, Any]) -> Any:
        # A `type` alias has a definition of its own.
        return type_of(schema["$defs"][field["$ref"].rpartition("/")[2]]) if "$ref" in field else field.get("type")

    return [name for name, field in schema.get("properties", {}).items() if type_of(field) == "string"]


def execute(
    agent: type[Agent[Any]],
    *,
    input: AgentInput | None = None,
    into: str | None = None,
    isolated: bool = False,
    stream: bool | str = False,
    stream_field: str | None = None,
    mode: Mode | None = None,
    **options: Unpack[Options],
) -> Execute:
    """Send the run's history and then `input` to an agent, and append the exchange to the history.

    `into` names a context field for the output. An `isolated` step neither reads nor adds to the history.
    `stream` stores the reply as it comes, for `run.stream()`; a name also sends it to that sink.
    `stream_field` streams one string field of a structured output, in place of its JSON.
    `mode` replaces the agent's: "sync", "batch", or a function of the context and the attempt that returns either.
    """
    return Execute(
        agent=agent,
        input=input,
        into=into,
        isolated=isolated,
        stream=stream,
        stream_field=stream_field,
        mode=mode,
        **options,
    )
