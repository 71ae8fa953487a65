"""A run's stream as server-sent events, under WSGI and ASGI."""

import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db import connections
from django.http import HttpRequest, StreamingHttpResponse

from smith_django.declare.streams import StreamEvent
from smith_django.engine.following import Following
from smith_django.errors import InvalidOperation
from smith_django.models import Run
from smith_django.store import pool

#: Proxies drop a silent connection, and a WSGI server learns that a client has gone only by writing to it.
KEEP_ALIVE_SECONDS = 10.0
#: Then the connection is closed with no `end`, and the client is authenticated again as it resumes.
LIFETIME_SECONDS = 300.0
OPENING, KEEP_ALIVE = "retry: 1000\n\n", ": keep-alive\n\n"
HEADERS = {
    "Cache-Control": "no-transform",
    "Content-Encoding": "identity",  # or GZipMiddleware would hold the text back
    "X-Accel-Buffering": "no",  # and so would nginx
}


def respond(request: HttpRequest, run: Run, after: int) -> StreamingHttpResponse:
    # Django reads an iterator of the wrong kind to its end before sending any of it.
    frames = (_async_frames if isinstance(request, ASGIRequest) else _frames)(_Connection(run, after))
    return StreamingHttpResponse(frames, content_type="text/event-stream", headers=HEADERS)


class _Connection:
    """Follows the run in stretches, each of which ends when it has been quiet for long enough to need a keep-alive."""

    def __init__(self, run: Run, after: int) -> None:
        self.run, self.cursor = run, after
        self.opened_at = self.followed_at = time.monotonic()
        self.ended = False

    @property
    def is_open(self) -> bool:
        return not self.ended and time.monotonic() - self.opened_at < LIFETIME_SECONDS

    def follow(self) -> Following:
        self.followed_at = time.monotonic()
        return self.run.stream(self.cursor, timeout=KEEP_ALIVE_SECONDS)

    def frame(self, event: StreamEvent) -> str:
        self.cursor = event.cursor
        if event.kind == "end":
            # It may only have timed out. If the run has really stopped, the next stretch ends at once.
            if time.monotonic() - self.followed_at >= KEEP_ALIVE_SECONDS:
                return KEEP_ALIVE
            self.ended = True
        # As ASCII JSON, no text can hold anything that a client would take for the end of a line.
        return f"id: {event.cursor}\nevent: {event.kind}\ndata: {json.dumps(asdict(event))}\n\n"


def _share_connections() -> ExitStack:
    """Give up this thread's database connections, and borrow one for each poll until the stack is closed."""
    stack = ExitStack()
    if not pool.solo():
        connections.close_all()
        stack.enter_context(pool.engine_thread())
    return stack


def _frames(connection: _Connection) -> Iterator[str]:
    with _share_connections(), suppress(InvalidOperation):  # the run was deleted, and resuming will say so
        yield OPENING
        while connection.is_open:
            for event in connection.follow():
                yield connection.frame(event)
                if not connection.is_open:
                    break


async def _async_frames(connection: _Connection) -> AsyncIterator[str]:
    # Django gives each request one thread for all of its synchronous calls, the polls included.
    sharing = await sync_to_async(_share_connections)()
    try:
        yield OPENING
        while connection.is_open:
            async for event in connection.follow():
                yield connection.frame(event)
                if not connection.is_open:
                    break
    except InvalidOperation:
        pass
    finally:
        await sync_to_async(sharing.close)()
