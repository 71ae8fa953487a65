"""Spans for OpenTelemetry, named as in its conventions for generative AI.

A run outlives any process, so no span can be kept open for it. Each is made once it has ended, under the id that
the spans inside it have already named as their parent.
"""

from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from opentelemetry import trace as otel
from opentelemetry.context import Context

from smith_django import values
from smith_django.models import clock
from smith_django.tracing.adapters import Adapter
from smith_django.tracing.span import Span, Trace

_OPERATIONS = {"run": "invoke_workflow", "model": "chat", "tool": "execute_tool"}
_PROVIDERS = {"gemini": "gcp.gemini", "bedrock": "aws.bedrock"}
_STOPS = {"end": "stop", "tool_calls": "tool_call", "refusal": "content_filter"}
#: The fields that the conventions have a name for. The others go under "smith.".
_NAMES = {
    "agent": "gen_ai.agent.name",
    "error_type": "error.type",
    "response_id": "gen_ai.response.id",
    "model": "gen_ai.request.model",
}
# Only a request has these: a backend that adds them up would count a run's totals again.
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "thinking_tokens": "gen_ai.usage.reasoning.output_tokens",
}


class OpenTelemetry(Adapter):
    """Uses the process's tracer provider, unless it is given one."""

    def __init__(self, provider: otel.TracerProvider | None = None) -> None:
        self.provider = provider

    @property
    def tracer(self) -> Any:
        return otel.get_tracer("smith_django", tracer_provider=self.provider)

    def traceparent(self) -> str | None:
        caller = otel.get_current_span().get_span_context()
        return f"00-{caller.trace_id:032x}-{caller.span_id:016x}-{caller.trace_flags:02x}" if caller.is_valid else None

    def within(self, trace: Trace, span_id: str) -> AbstractContextManager[object]:
        return otel.use_span(_stand_in(self.tracer, trace, span_id))

    def export(self, span: Span) -> None:
        # The API has no way to choose an id, but the SDK's tracer asks this attribute for each.
        tracer = copy(self.tracer)
        tracer.id_generator = _Ids(int(span.trace.id, 16), int(span.id, 16))
        parent = _stand_in(tracer, span.trace, span.parent_id) if span.parent_id else otel.INVALID_SPAN
        name, attributes = _describe(span)
        made = tracer.start_span(
            name,
            otel.set_span_in_context(parent, Context()),
            otel.SpanKind.CLIENT if span.kind == "model" else otel.SpanKind.INTERNAL,
            attributes,
            start_time=_nanoseconds(span.started_at),
        )
        if span.status in ("failed", "unknown"):
            made.set_status(otel.StatusCode.ERROR, _text(span.content["error"]) if "error" in span.content else None)
        made.end(_nanoseconds(span.ended_at or clock.timestamp()))


@dataclass(frozen=True)
class _Ids:
    trace: int
    span: int

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span

    def is_trace_id_random(self) -> bool:
        return True


def _stand_in(tracer: Any, trace: Trace, span_id: str) -> otel.Span:
    sampled, trace_id = trace.sampled, int(trace.id, 16)
    if sampled is None:  # a sampler decides by the trace's id, so every process comes to the same answer
        sampler = getattr(tracer, "sampler", None)
        sampled = not sampler or sampler.should_sample(Context(), trace_id, "invoke_workflow").decision.is_sampled()
    flags = otel.TraceFlags(otel.TraceFlags.SAMPLED if sampled else otel.TraceFlags.DEFAULT)
    return otel.NonRecordingSpan(otel.SpanContext(trace_id, int(span_id, 16), is_remote=True, trace_flags=flags))


def _describe(span: Span) -> tuple[str, dict[str, Any]]:
    fields, content, name = dict(span.fields), dict(span.content), span.name
    attributes: dict[str, Any] = {"smith.kind": span.kind, "smith.status": span.status}
    if operation := _OPERATIONS.get(span.kind):
        attributes["gen_ai.operation.name"] = operation
    if span.kind == "run":
        attributes["gen_ai.workflow.name"] = attributes["gen_ai.agent.name"] = name
    elif span.kind == "tool":
        attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        names = {"input": "gen_ai.tool.call.arguments", "output": "gen_ai.tool.call.result"}
        attributes |= {theirs: _text(content.pop(ours)) for ours, theirs in names.items() if ours in content}
    elif span.kind == "model":
        name = name.partition("/")[2]
        attributes |= _take_messages(content, fields.get("stop_reason", "error")) | _take_request(fields)
    if "cost" in fields:
        fields["cost"] = float(fields["cost"])
    attributes |= {_NAMES.get(key, f"smith.{key}"): _storable(value) for key, value in fields.items()}
    attributes |= {f"smith.{key}": _text(value) for key, value in content.items()}
    return f"{operation or span.kind} {name}", attributes


def _take_request(fields: dict[str, Any]) -> dict[str, Any]:
    if "input_tokens" in fields:  # theirs includes the cached ones
        fields["input_tokens"] += fields.get("cache_read_tokens", 0) + fields.get("cache_write_tokens", 0)
    attributes = {theirs: fields.pop(ours) for ours, theirs in _USAGE.items() if ours in fields}
    if provider := fields.pop("provider", None):
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider)
    if stop := fields.pop("stop_reason", None):
        attributes["gen_ai.response.finish_reasons"] = [_STOPS.get(stop, stop)]
    return attributes


def _take_messages(content: dict[str, Any], stop: str) -> dict[str, str]:
    """Content that a filter or its length has left in another shape is sent as text."""
    found: dict[str, Any] = {}
    if "instructions" in content:
        found["gen_ai.system_instructions"] = [_part(content.pop("instructions"))]
    if turns := content.pop("input", None):
        turns = turns if _are(turns, "role", "content") else [{"role": "user", "content": turns}]
        found["gen_ai.input.messages"] = [{"role": turn["role"], "parts": [_part(turn["content"])]} for turn in turns]
    parts = [_part(content.pop("output"))] if "output" in content else []
    if calls := content.pop("tool_calls", None):
        parts += [{"type": "tool_call", **call} for call in calls] if _are(calls, "name") else [_part(calls)]
    if parts:
        found["gen_ai.output.messages"] = [
            {"role": "assistant", "parts": parts, "finish_reason": _STOPS.get(stop, stop)}
        ]
    return {name: values.dumps(value) for name, value in found.items()}


def _are(items: object, *keys: str) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and item.keys() >= set(keys) for item in items)


def _part(value: values.Json) -> dict[str, Any]:
    return {"type": "text", "content": _text(value)}


def _text(value: values.Json) -> str:
    text: str = _storable(value) if isinstance(value, str) else values.dumps(value)
    return text


def _storable(value: Any) -> Any:
    """A lone surrogate would make an exporter drop its whole batch."""
    return values.label(value, len(value)) if isinstance(value, str) else value


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1_000_000) * 1000
