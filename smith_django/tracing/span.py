"""`Span`, and its ids. Each id derives from a row, so every process arrives at the same one without being told."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from smith_django.models import Run

type Kind = Literal["run", "step", "model", "tool", "effect"]

_ANY = ("run", "workflow", "error_type", "error_kind")
_CALL = (*_ANY, "step", "position", "attempt")
_USAGE = ("cost", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_REQUEST = ("agent", "provider", "model", "round", "remedy", "batch")
_REPLY = ("thinking_tokens", "stop_reason", "response_id", "http_status", "estimated")

#: By kind, the names that `Span.fields` and `Span.content` may have.
FIELDS: dict[str, tuple[str, ...]] = {
    "run": (*_ANY, *_USAGE, "state", "steps", "queue", "parent_run", "previous_run"),
    "step": (*_ANY, "step", "source", "target", "attempts"),
    "model": (*_CALL, *_USAGE, *_REQUEST, *_REPLY),
    "tool": (*_CALL, "round"),
    "effect": _CALL,
}
CONTENT: dict[str, tuple[str, ...]] = {
    "run": ("key", "input", "output", "reason", "error"),
    "step": ("output", "error"),
    "model": ("instructions", "input", "rejection", "output", "tool_calls", "error"),
    "tool": ("input", "output", "error"),
    "effect": ("error",),
}


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The trace that a run belongs to."""

    id: str
    #: The span that the tree of runs was started in, and whether that was sampled. None if there was none.
    caller_id: str | None = None
    sampled: bool | None = None

    @classmethod
    def of(cls, run: Run) -> Trace:
        if not run.traceparent:
            return cls(id=_hex(32, "trace", run.root_id or run.pk))
        _, trace_id, span_id, flags = run.traceparent.split("-")
        return cls(id=trace_id, caller_id=span_id, sampled=bool(int(flags, 16) & 1))


@dataclass(frozen=True, kw_only=True)
class Span:
    kind: Kind
    #: The workflow, the transition, the model or the tool.
    name: str
    trace: Trace
    id: str
    parent_id: str | None
    started_at: datetime
    #: None while it goes on, and for a call whose outcome is unknown.
    ended_at: datetime | None
    status: str
    #: Names, ids and counts.
    fields: dict[str, Any]
    #: What a person, a model or a tool wrote, error messages included.
    content: dict[str, Any] = field(default_factory=dict)

    @property
    def seconds(self) -> float | None:
        return None if self.ended_at is None else self.ended_at.timestamp() - self.started_at.timestamp()

    def as_data(self) -> dict[str, Any]:
        """The span as JSON."""
        ids = {"trace_id": self.trace.id, "id": self.id, "parent_id": self.parent_id}
        times = {"started_at": self.started_at.isoformat(), "seconds": self.seconds}
        what = {"kind": self.kind, "name": self.name, "status": self.status}
        return what | ids | times | {"fields": self.fields, "content": self.content}


def row_id(pk: UUID) -> str:
    """The id of a run's span, or of a call's."""
    return _hex(16, pk)


def step_id(run: UUID, number: int, retries: int) -> str:
    return _hex(16, run, number, retries)


def _hex(digits: int, *parts: object) -> str:
    # A UUID has fixed bits where a sampler expects random ones.
    return hashlib.sha256("/".join(map(str, parts)).encode()).hexdigest()[:digits]
