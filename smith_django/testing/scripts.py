"""The provider that answers from a script."""

import threading
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from smith_django.declare.agent import Agent
from smith_django.declare.tools import Tool
from smith_django.errors import ProviderError
from smith_django.providers.base import OnText, Provider
from smith_django.providers.types import Reply, Request
from smith_django.testing.guard import Alarm, ScriptError
from smith_django.testing.replies import Say


@dataclass(frozen=True, kw_only=True)
class SentRequest(Request):
    """A request as the provider would have had it, with who sent it."""

    agent: type[Agent[Any]]
    #: The provider's alias.
    provider: str
    #: Whether it went in a batch.
    batch: bool = False

    @property
    def last(self) -> Any:
        """The content of the latest message: the step's input, or a tool's result."""
        return self.messages[-1]["content"]

    @property
    def follows_tool(self) -> bool:
        return bool(self.messages[-1]["role"] == "tool")


class Script:
    """Replies in order. The last one repeats."""

    def __init__(self, replies: Sequence[object]) -> None:
        if not replies:
            raise ValueError("A script needs at least one reply.")
        self.requests: list[SentRequest] = []
        self._replies = [reply if _is_function(reply) else Say.of(reply) for reply in replies]
        self._lock = threading.Lock()

    def answer(self, request: SentRequest) -> Say:
        with self._lock:
            reply = self._replies[min(len(self.requests), len(self._replies) - 1)]
            self.requests.append(request)
        return Say.of(reply(request) if callable(reply) else reply)


@dataclass(frozen=True, kw_only=True)
class ScriptedProvider(Provider):
    agent: type[Agent[Any]]
    script: Script
    record: Callable[[SentRequest], None]
    call_ids: Iterator[str]
    alarm: Alarm
    batch: bool = False

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        sent = SentRequest(**deepcopy(vars(request)), agent=self.agent, provider=self.alias, batch=self.batch)
        self.record(sent)
        try:
            say = self.script.answer(sent)
            reply = say.reply_to(request, self.call_ids)
        except ProviderError:
            raise
        except Exception as error:
            # A failed assert in a script's function must fail the test, and not merely the step.
            self.alarm.sound(ScriptError(f"The script of {self.agent.name} raised {error!r}."), error)
        if on_text:
            for start in range(0, len(reply.text), say.chunk_size):
                on_text(reply.text[start : start + say.chunk_size])
        if say.error:
            raise say.error.with_traceback(None)
        return reply


def _is_function(reply: object) -> bool:
    return callable(reply) and not isinstance(reply, type | Tool)
