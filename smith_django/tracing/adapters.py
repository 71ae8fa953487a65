"""`Adapter`, and the two that need no library."""

import logging
import threading
from abc import ABC, abstractmethod
from collections import deque
from contextlib import AbstractContextManager, nullcontext

from smith_django import values
from smith_django.tracing.span import Span, Trace

logger = logging.getLogger("smith_django.trace")


class Adapter(ABC):
    """Somewhere to send spans. One instance serves all the threads of a process."""

    @abstractmethod
    def export(self, span: Span) -> None:
        """Take a span that has ended. The run waits meanwhile, so hand slow work to another thread."""

    def traceparent(self) -> str | None:
        """The W3C `traceparent` of the caller's span, which a run that is being started then joins."""
        return None

    def within(self, trace: Trace, span_id: str) -> AbstractContextManager[object]:
        """Make a run's span the current one while a worker advances the run."""
        return nullcontext()


class Logging(Adapter):
    def export(self, span: Span) -> None:
        level = logging.WARNING if span.status in ("failed", "unknown") else logging.INFO
        if logger.isEnabledFor(level):
            took = "" if span.seconds is None else f" in {span.seconds:.3f} s"
            details = " ".join(f"{name}={values.dumps(value)}" for name, value in (span.fields | span.content).items())
            line = values.one_line(f"{span.kind} {span.name} {span.status}{took} {details}")
            logger.log(level, "%s", line, extra={"span": span.as_data()})


class Memory(Adapter):
    """Keeps this process's latest spans, and counts those that it let go."""

    def __init__(self, size: int = 10_000) -> None:
        self._spans: deque[Span] = deque(maxlen=size)
        self._lock = threading.Lock()
        self.dropped = 0

    def export(self, span: Span) -> None:
        with self._lock:
            self.dropped += len(self._spans) == self._spans.maxlen
            self._spans.append(span)

    @property
    def spans(self) -> list[Span]:
        with self._lock:
            return list(self._spans)

    def clear(self) -> None:
        with self._lock:
            self._spans.clear()
            self.dropped = 0


memory = Memory()
