"""`Kit`: stands in for the models, the worker and the clock for the length of one test."""

from contextlib import ExitStack
from datetime import datetime
from functools import partial
from itertools import count
from typing import Any, NoReturn, Self
from unittest import mock

from smith_django.agents import send
from smith_django.declare.agent import Agent
from smith_django.declare.policies import Duration, seconds
from smith_django.errors import InvalidOperation
from smith_django.models import Run, clock
from smith_django.providers import Provider, get_provider
from smith_django.store import pool
from smith_django.testing import batches, guard
from smith_django.testing.scripts import Script, ScriptedProvider, SentRequest
from smith_django.testing.timeline import Timeline


class Kit:
    """Use it as a context manager, through `self.enterContext(Kit())`, or as pytest's `smith_kit` fixture."""

    def __init__(self) -> None:
        #: Every request that a script answered, in order.
        self.requests: list[SentRequest] = []
        self._scripts: dict[type, Script] = {}
        self._allowed: set[str] | None = set()  # None allows every provider
        self._call_ids = map("call_{}".format, count(1))
        self._timeline = Timeline()
        self._stack: ExitStack | None = None

    def __enter__(self) -> Self:
        if self._stack is not None:
            raise InvalidOperation("This Kit is already in use. Make one for each test.")

        # `complete` is caught as it is looked up, which covers a project's own providers whenever they are imported.
        def attribute(provider: Provider, name: str) -> Any:
            if name == "complete" and not isinstance(provider, ScriptedProvider) and not self._allows(provider.alias):
                return partial(self._refuse, f"A test called complete() on the provider {provider.alias!r}.")
            return object.__getattribute__(provider, name)

        with ExitStack() as stack:
            self._alarm = stack.enter_context(guard.Alarm())
            stack.enter_context(mock.patch.object(send, "provider_for", self._provider_for))
            stack.enter_context(mock.patch.object(Provider, "__getattribute__", attribute))
            stack.enter_context(batches.answered_by(self._provider_for))
            # Branches take turns, so that a script is read in one order in every kind of test.
            stack.enter_context(mock.patch.object(pool, "solo", lambda: True))
            stack.enter_context(self._timeline.installed())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        stack, self._stack = self._entered(), None
        stack.__exit__(*exception)

    def script(self, agent: type[Agent[Any]], *replies: object) -> list[SentRequest]:
        """Answer `agent` and its subclasses with `replies`, in order, repeating the last.

        A reply may be a function of the request. Returns a list that gains each request this script answers.
        """
        self._entered()
        if not (isinstance(agent, type) and issubclass(agent, Agent)):
            raise TypeError(f"script takes an agent's class first, or smith.Agent for every agent; got {agent!r}.")
        listed = replies[0] if len(replies) == 1 and isinstance(replies[0], list | tuple) else replies
        self._scripts[agent] = script = Script(listed)
        return script.requests

    def allow_real_requests(self, *providers: str) -> None:
        """Let what has no script reach the providers with these aliases, or any provider if none is named."""
        for alias in providers:
            get_provider(alias)
        self._entered().enter_context(guard.lifted())
        self._allowed = self._allowed | set(providers) if providers and self._allowed is not None else None

    def drain(self, *, skip_backoffs: bool = True) -> list[Run]:
        """Be the worker until every run has ended, is held or waits. Returns those that moved, oldest first."""
        self._entered()
        return self._timeline.work(0, skip_backoffs)

    def advance(self, duration: Duration) -> list[Run]:
        """Let time pass with a worker running, so that deadlines fall in order. Returns the runs that moved."""
        self._entered()
        return self._timeline.work(seconds(duration, "The time to advance"), skip_backoffs=False)

    @property
    def now(self) -> datetime:
        """The time as runs see it. `timezone.now()` does not move."""
        return clock.timestamp()

    def _provider_for(self, agent: type[Agent[Any]], alias: str) -> Provider:
        real = get_provider(alias)  # a wrong alias fails as it would in production
        if script := next((self._scripts[cls] for cls in agent.__mro__ if cls in self._scripts), None):
            return ScriptedProvider(
                alias=alias,
                timeout=real.timeout,
                agent=agent,
                script=script,
                record=self.requests.append,
                call_ids=self._call_ids,
                alarm=self._alarm,
            )
        if not self._allows(alias):
            self._refuse(f"{agent.name} has no script. Give it one with kit.script({agent.__name__}, ...).")
        return real

    def _allows(self, alias: str) -> bool:
        return self._allowed is None or alias in self._allowed

    def _refuse(self, why: str, /, *args: Any, **kwargs: Any) -> NoReturn:
        self._alarm.sound(guard.RequestRefused(f"{why} To send a real request, call kit.allow_real_requests()."))

    def _entered(self) -> ExitStack:
        if self._stack is None:
            raise InvalidOperation("This Kit is not in use. Write `with Kit() as kit:` or self.enterContext(Kit()).")
        return self._stack
