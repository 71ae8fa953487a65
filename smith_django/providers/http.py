"""One HTTP request, with a deadline on the whole of it.

This uses httpcore, the layer under httpx, because there each read and write of a socket can be given the time that is
left. httpx starts its timeout again at every byte, so a reply that trickles would outlast its hold.
"""

import os
import ssl
import threading
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import httpcore
import httpx

from smith_django.errors import ProviderError
from smith_django.forks import after_fork

CONNECT_SECONDS = 15
#: Less than the five seconds after which many servers hang up, so that we do not send into a closing socket.
KEEP_ALIVE_SECONDS = 4
MAX_IDLE = 64

_UNSENT = (httpcore.ConnectError, httpcore.ConnectTimeout, httpcore.ProxyError)
_FAILURES = (httpcore.TimeoutException, httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError)


class _Line(httpcore.SyncBackend):
    """A connection to one origin, which one request has to itself. A pool that threads share stalls on its lock."""

    def __init__(self, url: httpcore.URL) -> None:
        self.deadline = 0.0
        self.sent = False
        with _lock:  # or a burst of first requests would each load the certificates
            tls = _tls() if url.scheme == b"https" else None
        self.pool = httpcore.ConnectionPool(
            ssl_context=tls, proxy=_proxy(url), keepalive_expiry=KEEP_ALIVE_SECONDS, network_backend=self
        )

    def left(self, error: type[Exception], most: float = 1e6) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise error
        return min(seconds, most)

    def connect_tcp(self, host: str, port: int, *args: Any, **kwargs: Any) -> httpcore.NetworkStream:
        try:
            return _Socket(super().connect_tcp(host, port, self.left(httpcore.ConnectTimeout, CONNECT_SECONDS)), self)
        except UnicodeError:
            raise httpcore.ConnectError(f"{host!r} is not a host's name.") from None


@dataclass(frozen=True)
class _Socket(httpcore.NetworkStream):
    stream: httpcore.NetworkStream
    line: _Line

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self.stream.read(max_bytes, self.line.left(httpcore.ReadTimeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), 16384):
            seconds = self.line.left(httpcore.WriteTimeout)
            self.line.sent = True
            self.stream.write(buffer[start : start + 16384], seconds)

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        seconds = self.line.left(httpcore.ConnectTimeout, CONNECT_SECONDS)
        return _Socket(self.stream.start_tls(ssl_context, server_hostname, seconds), self.line)

    def close(self) -> None:
        self.stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self.stream.get_extra_info(info)


@dataclass(frozen=True, repr=False)
class Response:
    status: int
    headers: dict[str, str]
    chunks: Iterator[bytes]


@contextmanager
def request(
    method: str, url: str, headers: dict[str, str], content: bytes | IO[bytes], deadline: float
) -> Iterator[Response]:
    """Send, and give the response once its head is here. `deadline` is by `time.monotonic`."""
    target, host = _parse(url)
    idle = _idle[target.scheme, host]
    try:
        line = idle.pop()
    except IndexError:
        line = _Line(target)
    line.deadline, line.sent = deadline, False
    fields = {"host": host, "user-agent": "smith-django", "accept-encoding": "identity", **headers}
    try:
        with _translated(line):
            response = line.pool.handle_request(_request(method, target, fields, content))
        try:
            head = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
            yield Response(response.status, head, _chunks(response, line))
        finally:
            # A stream that was left at its last event loses its socket here, as it should: llama.cpp hangs up after
            # each stream without saying so, and a request sent into that would be charged as one of unknown outcome.
            response.close()
    finally:
        idle.append(line)
        with suppress(IndexError):
            while len(idle) > MAX_IDLE:
                idle.popleft().pool.close()


def _request(method: str, url: httpcore.URL, headers: dict[str, str], content: bytes | IO[bytes]) -> httpcore.Request:
    body: bytes | Iterator[bytes]
    if isinstance(content, bytes):
        length, body = len(content), content
    else:
        length, body = content.seek(0, os.SEEK_END), iter(partial(content.read, 65536), b"")
        content.seek(0)
    sized = [] if method == "GET" else [("content-length", str(length))]
    return httpcore.Request(method, url, headers=[*headers.items(), *sized], content=body)


def _chunks(response: httpcore.Response, line: _Line) -> Iterator[bytes]:
    with _translated(line):
        yield from response.iter_stream()


@contextmanager
def _translated(line: _Line) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        unsent, late = isinstance(error, _UNSENT) or not line.sent, isinstance(error, httpcore.TimeoutException)
        if late:
            message = "Connecting timed out." if unsent else "The request timed out before its reply was complete."
        else:
            message = f"{'Could not connect' if unsent else 'The connection broke'}: {error or type(error).__name__}"
        retryable = "CERTIFICATE_VERIFY_FAILED" not in message
        raise ProviderError(
            message, kind="timeout" if late else "connection", retryable=retryable, unbilled=unsent
        ) from None


@lru_cache(maxsize=256)
def _parse(url: str) -> tuple[httpcore.URL, str]:
    parts = httpx.URL(url)
    target = httpcore.URL(scheme=parts.raw_scheme, host=parts.raw_host, port=parts.port, target=parts.raw_path)
    return target, parts.netloc.decode()


def _proxy(url: httpcore.URL) -> httpcore.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme.decode()) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(f"{url.host.decode()}:{url.origin.port}"):
        return None
    parts = urlsplit(address if "://" in address else f"http://{address}")
    if parts.scheme not in ("http", "https"):
        message = "The environment names a proxy that is not HTTP. Set HTTPS_PROXY to one that is, or set NO_PROXY."
        raise ProviderError(message, kind="connection", unbilled=True)
    auth = (unquote(parts.username).encode(), unquote(parts.password or "").encode()) if parts.username else None
    return httpcore.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth=auth)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def close_idle_connections() -> None:
    global _lock
    _lock = threading.Lock()
    while _idle:
        for line in _idle.popitem()[1]:
            line.pool.close()  # this closes the child's descriptor only, and sends nothing


_lock = threading.Lock()
_idle: defaultdict[tuple[bytes, str], deque[_Line]] = defaultdict(deque)
after_fork(close_idle_connections)
