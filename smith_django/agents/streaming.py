"""Stores a step's reply as it comes, in coalesced chunks, and passes each on to the step's sink."""

import contextvars
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django.utils.module_loading import import_string
from pydantic_core import from_json

from smith_django import conf
from smith_django.declare.streams import Kind, StreamEvent
from smith_django.errors import ConfigurationError, GuardrailFailed, suggest
from smith_django.failures import Failure
from smith_django.journal import Cursor, LeaseLost
from smith_django.models import Chunk
from smith_django.models.base import new_id
from smith_django.providers.base import OnText
from smith_django.store import commit, pool
from smith_django.store.writes import Insert, Op

logger = logging.getLogger("smith_django")

#: The least time between two writes of one stream.
COALESCE_SECONDS = 0.05


class Display:
    """Where the tool loop shows replies as they come. This one shows nothing."""

    @contextmanager
    def listening(self) -> Iterator[OnText | None]:
        """Give the callback for the text of one request."""
        yield None

    def void(self, reason: str) -> None:
        """Say that the text so far is not the output."""


class Stream(Display):
    """One step's stream, through all its attempts. Its last events go into the step's checkpoint."""

    def __init__(self, cursor: Cursor, field: str | None) -> None:
        self.lease, self.step, self.field = cursor.lease, cursor.journal.step, field
        self.sink: Callable[[StreamEvent], Any] | None = None
        last = commit.persist(Chunk.objects.filter(run=cursor.run.pk).defer("text").last)
        self.number: int = last.number if last else 0
        #: The deltas that followers have of the present reply.
        self.shown: list[str] = []
        #: Why followers must drop what they have, before they are given more.
        self.stale = "resume" if last and last.step == self.step and last.kind != "reset" else ""
        #: The reply that the step accepted.
        self.accepted = ""
        self._received: list[str] = []
        self._closing: list[StreamEvent] = []

    @classmethod
    def of(cls, cursor: Cursor, sink: bool | str, field: str | None) -> Stream:
        stream = cursor.journal.watcher
        if isinstance(stream, Stream):
            stream.void("retry")
        else:
            stream = cursor.journal.watcher = cls(cursor, field)
        if isinstance(sink, str) and stream.sink is None:
            stream.sink = cursor.lease.invoke(sink_factory(sink), cursor.run)
        return stream

    @contextmanager
    def listening(self) -> Iterator[OnText]:
        self._received = []
        with _coalescing(self._show) as on_text:
            yield on_text

    def void(self, reason: str) -> None:
        if self.shown:
            self.shown, self.stale = [], reason

    def last_ops(self, failure: Failure | None) -> Sequence[Op]:
        changes: list[tuple[Kind, str]]
        if failure:
            rejected = failure.is_a(GuardrailFailed) and (self.shown or self.stale)
            changes = [("reset", "rejected")] if rejected else []
            changes.append(("fail", failure.type[:200]))
        else:
            changes = [*self._changes_to(self._visible(self.accepted)), ("finish", "")]
        self._closing = self._numbered(changes)
        return [self._insert(self._closing)]

    def committed(self) -> None:
        self._tell_sink(self._closing)

    def _show(self, text: str) -> bool:
        """Store more of the reply. False means that the run has been cancelled or taken over."""
        if self.field:
            self._received.append(text)
            text = self._visible("".join(self._received))[sum(map(len, self.shown)) :]
        if not text:
            return True
        events = self._numbered([("reset", self.stale), ("delta", text)] if self.stale else [("delta", text)])
        insert = self._insert(events)
        try:
            self.lease.write([insert], lambda: Chunk.objects.filter(pk=insert.each[0]["id"]).exists())
        except LeaseLost:
            return False  # the request goes on, so that its result and its true cost are recorded
        self.number, self.stale = events[-1].cursor, ""
        self.shown.append(text)
        self._tell_sink(events)
        return True

    def _visible(self, reply: str) -> str:
        if not self.field:
            return reply
        with suppress(ValueError):
            found = from_json(reply[reply.index("{") :], allow_partial="trailing-strings").get(self.field)
            return found if isinstance(found, str) else ""
        return ""

    def _changes_to(self, text: str) -> Iterator[tuple[Kind, str]]:
        """What brings followers to the accepted text, which a hook may have replaced or a replay not have streamed."""
        shown = "".join(self.shown)
        if self.stale or not text.startswith(shown):
            yield "reset", self.stale or "replaced"
            shown = ""
        if text != shown:
            yield "delta", text[len(shown) :]

    def _numbered(self, changes: Sequence[tuple[Kind, str]]) -> list[StreamEvent]:
        return [
            StreamEvent(kind=kind, cursor=number, step=self.step, text=said)
            if kind == "delta"
            else StreamEvent(kind=kind, cursor=number, step=self.step, reason=said)
            for number, (kind, said) in enumerate(changes, self.number + 1)
        ]

    def _insert(self, events: Sequence[StreamEvent]) -> Insert:
        rows = [
            {"id": new_id(), "number": e.cursor, "kind": e.kind, "text": e.text, "reason": e.reason} for e in events
        ]
        return Insert(Chunk, {"run_id": self.lease.run.pk, "step": self.step}, rows)

    def _tell_sink(self, events: Sequence[StreamEvent]) -> None:
        if self.sink is None:
            return
        for event in events:
            try:
                self.lease.invoke(self.sink, event)
            except Exception:
                logger.exception("The stream sink of run %s raised an error.", self.lease.run.pk)


def sink_factory(name: str) -> Callable[..., Any]:
    sinks = conf.settings().STREAM_SINKS
    if name not in sinks:
        raise ConfigurationError(f'SMITH["STREAM_SINKS"] has no sink {name!r}. {suggest(name, sinks)}')
    try:
        factory: Callable[..., Any] = import_string(sinks[name])
    except ImportError as error:
        raise ConfigurationError(f'SMITH["STREAM_SINKS"][{name!r}] cannot be imported: {error}') from error
    return factory


@contextmanager
def _coalescing(show: Callable[[str], bool]) -> Iterator[OnText]:
    """Give a callback whose text reaches `show` in batches, until that returns False.

    A thread does the showing, so a slow database never stalls the reply, and a stalled reply holds no text back.
    """
    pending: deque[str] = deque()
    arrived, done = threading.Event(), threading.Event()
    raised: list[BaseException] = []
    solo, wanted, due = pool.solo(), True, 0.0

    def flush() -> None:
        nonlocal wanted, due
        text = "".join(pending.popleft() for _ in range(len(pending)))
        if text and wanted:
            wanted, due = show(text), time.monotonic() + COALESCE_SECONDS

    def keep_flushing() -> None:
        with pool.engine_thread():
            try:
                while arrived.wait() and not done.is_set():
                    arrived.clear()
                    flush()
                    if done.wait(COALESCE_SECONDS):
                        break
            except BaseException as error:
                raised.append(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[keep_flushing], daemon=True)

    def on_text(text: str) -> None:
        pending.append(text)
        arrived.set()
        if not solo and thread.ident is None:
            thread.start()
        elif solo and time.monotonic() >= due:
            flush()

    try:
        yield on_text
    finally:
        done.set()
        arrived.set()
        if thread.ident is not None:
            thread.join()
        if raised:
            raise raised[0]
        flush()
