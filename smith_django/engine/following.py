"""Follows a run's stream from any process, by polling its stored chunks."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db import connections

from smith_django.declare.asking import find_workflow
from smith_django.declare.policies import Duration, seconds
from smith_django.declare.streams import StreamEvent
from smith_django.errors import DeclarationError, InvalidInput, InvalidOperation
from smith_django.models import Chunk, Run
from smith_django.models.base import alias
from smith_django.store import commit, pool

PAGE = 500
#: A follower looks this often while text is coming, and slows to the second figure while none is.
POLL_SECONDS, IDLE_POLL_SECONDS = 0.05, 0.25
MAX_CURSOR = 2**31 - 1


@dataclass(frozen=True)
class Following:
    """Iterate with `for` or `async for`. The last event is always an `end`."""

    run_id: UUID
    after: int
    timeout: float

    def __iter__(self) -> Iterator[StreamEvent]:
        reader = _Reader(self)
        while not reader.ended:
            time.sleep(reader.delay)
            yield from reader.read()

    async def __aiter__(self) -> AsyncIterator[StreamEvent]:
        reader = _Reader(self)
        while not reader.ended:
            await asyncio.sleep(reader.delay)
            for event in await sync_to_async(reader.read)():
                yield event


def follow(run: Run, after: int, timeout: Duration) -> Following:
    if isinstance(after, bool) or not isinstance(after, int) or not 0 <= after <= MAX_CURSOR:
        raise InvalidInput("after must be 0, or the cursor of an event of this stream, as an int.")
    try:
        return Following(run.pk, after, seconds(timeout, "timeout"))
    except DeclarationError as error:
        raise InvalidInput(str(error)) from None


class _Reader:
    def __init__(self, following: Following) -> None:
        self.run_id, self.cursor, self.timeout = following.run_id, following.after, following.timeout
        self.heard_at = time.monotonic()
        self.delay = 0.0
        self.ended = False

    def read(self) -> list[StreamEvent]:
        return commit.persist(self._read, patience=10)

    def _read(self) -> list[StreamEvent]:
        # The run comes first: once it has stopped, the chunks that are read after it are all there are.
        fields = ("workflow", "status", "step", "next_transition", "in_line")
        if (run := Run.objects.filter(pk=self.run_id).only(*fields).first()) is None:
            raise InvalidOperation(f"Run {self.run_id} has been deleted.")
        chunks: Any = Chunk.objects.filter(run=self.run_id)
        rows = chunks.filter(number__gt=self.cursor).values_list("kind", "number", "step", "text", "reason")[:PAGE]
        events = [StreamEvent(kind=k, cursor=n, step=s, text=text or "", reason=why) for k, n, s, text, why in rows]
        if events:
            self.cursor, self.heard_at = events[-1].cursor, time.monotonic()
        quiet = time.monotonic() - self.heard_at
        self.delay = 0 if len(events) == PAGE else min(max(quiet / 8, POLL_SECONDS), IDLE_POLL_SECONDS)
        if len(events) < PAGE and (quiet >= self.timeout or not _more_may_come(run)):
            told = chunks.filter(number__lte=self.cursor).exclude(kind="fail")
            partial = told.values_list("kind", flat=True).last() == "delta"
            events.append(
                StreamEvent(kind="end", cursor=self.cursor, step=run.step, reason=run.status, partial=partial)
            )
            self.ended = True
        return events


def _more_may_come(run: Run) -> bool:
    """Whether text may follow with no person's help."""
    if pool.solo() and not pool.in_transaction(connections[alias()]):
        return False  # in a test case, nothing can advance the run while its one thread is here
    if run.status != Run.Status.WAITING:
        return run.status in (Run.Status.QUEUED, Run.Status.RUNNING)
    workflow = find_workflow(run.workflow)
    transition = workflow._meta.transitions.get(run.next_transition) if workflow else None
    return run.in_line or bool(getattr(transition, "stream", False))
