"""Stops a test from reaching a real model, in a way that the code under test cannot hide."""

import ipaddress
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn
from unittest import mock
from urllib.parse import urlsplit

lazy from smith_django.providers import http

_lifted = False


class ScriptError(BaseException):
    """A script is at fault. It is no `Exception`, so no retry, fallback or `on_failure` can handle it."""


class RequestRefused(ScriptError):
    """A test made a request that nothing scripted or allowed."""


class Alarm:
    """Raises a `ScriptError`. If that is on a thread which the test may not hear, it also fails on exit."""

    def __enter__(self) -> Alarm:
        self._thread = threading.current_thread()
        self._unheard: list[ScriptError] = []
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._unheard and not isinstance(error, ScriptError):
            # An ordinary error: any other kind would make pytest skip the rest of its teardown, rollback included.
            raise AssertionError(f"On another thread: {self._unheard[0]}") from self._unheard[0]

    def sound(self, error: ScriptError, cause: Exception | None = None) -> NoReturn:
        if threading.current_thread() is not self._thread:
            self._unheard.append(error)
        raise error from cause


@contextmanager
def refusing_remote_requests() -> Iterator[None]:
    """The guard for a whole suite. It lets loopback through, since that is where a test's own servers are."""
    request = http.request

    def guarded(method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        host = urlsplit(url).hostname or ""
        if not (_lifted or _is_loopback(host)):
            remedy = "Script the agent with smith_django.testing.Kit, or call its allow_real_requests()."
            alarm.sound(RequestRefused(f"A test tried to send a real request to {host}. {remedy}"))
        return request(method, url, *args, **kwargs)

    with Alarm() as alarm, mock.patch.object(http, "request", guarded):
        yield


def lifted() -> AbstractContextManager[Any]:
    return mock.patch(f"{__name__}._lifted", True)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
