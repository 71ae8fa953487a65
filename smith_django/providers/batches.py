"""`BatchAPI`: what the vendors' batch APIs share. Like a provider it never retries, and knows nothing of runs."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import IO, ClassVar

from smith_django import values
from smith_django.errors import ProviderError
from smith_django.providers import faults, http, reading
from smith_django.providers.types import Request
from smith_django.providers.wire import Body, WireProvider, check_status
from smith_django.values import Json

#: OpenAI takes 50,000 requests or 200 MB, and Anthropic 100,000 or 256 MB.
MAX_REQUESTS, MAX_BYTES = 50_000, 190_000_000
_ID = re.compile(r"[\w.:-]{1,200}", re.ASCII)


@dataclass(frozen=True)
class Refusal:
    """A batch that the vendor would not start, so that none of it was billed."""

    error: ProviderError
    #: By their place in the batch, from 0, the requests that are at fault, where the vendor says.
    culprits: dict[int, ProviderError] = field(default_factory=dict)
    #: Whether it would be taken if it were smaller, or if less were queued before it.
    too_much: bool = False


@dataclass(frozen=True, kw_only=True)
class Remote:
    """A batch as its vendor describes it."""

    id: str
    #: The vendor's own word.
    status: str
    done: bool
    cancelling: bool
    #: Seconds since 1970.
    created: float
    size: int
    #: The `tag` that it was created with, or None if the vendor keeps none.
    tag: str | None = None
    #: The paths of its results.
    files: tuple[str, ...] = ()
    #: Whether it ended with no request answered.
    unbilled: bool = False
    #: How many requests the vendor's own counts give no result for. Every other must be in `files`.
    uncounted: int = 0
    refusal: Refusal | None = None


@dataclass(frozen=True)
class Result:
    id: str
    #: The body of a reply, or why there is none.
    outcome: Body | ProviderError


@dataclass(frozen=True)
class BatchAPI(ABC):
    path: ClassVar[str]
    #: The parameters of a listing's first page, and the name of the one that gives the next.
    first_page: ClassVar[str]
    next_page: ClassVar[str]

    provider: WireProvider
    #: Replaces the provider's configured key.
    key: str | None = field(default=None, repr=False)

    # What each API supplies

    def serving(self, request: Request) -> WireProvider:
        """The provider that writes the request and reads its reply. One batch has one."""
        return self.provider

    @abstractmethod
    def entry(self, id: str, path: str, body: Body) -> Body: ...

    @abstractmethod
    def stage(self, lines: Iterator[bytes], file: IO[bytes], path: str, tag: str) -> None:
        """Write to `file` the body that `create` is to send. Nothing is bought, so this may be done again."""

    @abstractmethod
    def read(self, body: Json) -> Remote: ...

    @abstractmethod
    def read_result(self, line: Json) -> Body | ProviderError: ...

    def refusal(self, error: ProviderError) -> Refusal:
        """What it means that `stage` or `create` was refused."""
        return Refusal(error, too_much=error.status == 413)

    # The operations

    def endpoint(self, request: Request) -> str:
        return self.serving(request).path(request, False)

    def line(self, id: str, request: Request) -> bytes:
        """One request as it is sent. Raises an unbilled `ProviderError` for one that cannot be."""
        entry = self.entry(id, self.endpoint(request), self.serving(request).body(request))
        try:
            line = values.dumps(reading.storable(entry, values.MAX_DEPTH * 2)).encode()
        except reading.MALFORMED as error:
            raise faults.refused(f"The request was not sent: it is not JSON ({error}).") from None
        if len(line) >= MAX_BYTES:
            raise faults.refused(f"The request was not sent: a batch holds {MAX_BYTES:,} bytes. Shorten it.")
        return line

    def create(self, staged: IO[bytes], deadline: float) -> Remote:
        """Buy the batch. Nothing is sent after `deadline`, which is by `time.monotonic`."""
        return self.ask("POST", self.path, self.read, staged, deadline=deadline)

    def poll(self, id: str) -> Remote:
        return self.ask("GET", f"{self.path}/{id}", self.read)

    def cancel(self, id: str) -> Remote:
        return self.ask("POST", f"{self.path}/{id}/cancel", self.read)

    def listing(self, since: float) -> Iterator[Remote]:
        """The account's batches back to the time `since`, newest first."""
        query, seen = self.first_page, set()
        while query not in seen:
            seen.add(query)
            page, more = self.ask(
                "GET", f"{self.path}?{query}", lambda b: ([*map(self.read, b["data"])], b["has_more"])
            )
            yield from (remote for remote in page if remote.created >= since)
            if not more or (page and page[-1].created < since):
                return
            query = f"{self.first_page}&{self.next_page}={page[-1].id}" if page else query
        raise ProviderError("The vendor's list of batches never ends.")

    def results(self, remote: Remote) -> Generator[Result]:
        """In any order, and perhaps with some missing or repeated. A line that cannot be read is left out."""
        for path in remote.files:
            # On disk first, so that the connection does not wait on whoever reads them.
            with TemporaryFile() as file:
                with self._exchange("GET", path) as response:
                    file.writelines(response.chunks)
                file.seek(0)
                while line := file.readline(reading.MAX_BYTES):
                    with suppress(*reading.MALFORMED):
                        data = reading.loads(line)
                        outcome = self.read_result(data)
                        yield Result(str(data["custom_id"]), outcome)

    # Sending

    def ask[T](
        self,
        method: str,
        path: str,
        read: Callable[[Json], T],
        content: bytes | IO[bytes] = b"",
        *,
        headers: dict[str, str] | None = None,
        deadline: float | None = None,
    ) -> T:
        with self._exchange(method, path, content, headers, deadline) as response:
            try:
                return read(reading.loads(b"".join(reading.limited(response.chunks, reading.MAX_BYTES))))
            except reading.MALFORMED as error:
                raise self.provider.unreadable(error) from None

    @contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        content: bytes | IO[bytes] = b"",
        headers: dict[str, str] | None = None,
        deadline: float | None = None,
    ) -> Iterator[http.Response]:
        provider, url = self.provider, self.provider.url(path)
        asker = Request(model="", messages=(), max_tokens=0, api_key=self.key)
        headers = provider.common_headers | (headers or {}) | provider.credentials(asker, url, b"")
        deadline = deadline or time.monotonic() + provider.timeout
        try:
            with http.request(method, url, headers, content, deadline) as response:
                check_status(response)
                yield response
        except ProviderError as error:
            raise self.scrubbed(error) from None

    def scrubbed(self, error: ProviderError) -> ProviderError:
        key = self.key or self.provider.configured_key() or ""
        return faults.scrubbed(error, [key, *self.provider.headers.values()])


def checked_id(id: str) -> str:
    """A vendor's id goes into a path and a column."""
    if not _ID.fullmatch(id):
        raise ValueError("not an id")
    return id


def unanswered(why: str, *, unbilled: bool) -> ProviderError:
    """For a request that the batch gave no reply to, through no fault of its own."""
    return ProviderError(why, kind="timeout", retryable=True, unbilled=unbilled)


def errored(body: Json) -> ProviderError:
    """For a request that the vendor failed with an error, and so did not bill."""
    error = faults.from_reply(body)
    message = f"The request failed in its batch: {str(error).partition(': ')[2]}"
    return ProviderError(message, kind=error.kind, retryable=error.retryable, unbilled=True, status=error.status)
