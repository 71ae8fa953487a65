"""Runs the parts of one step side by side."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from smith_django.errors import TooLarge
from smith_django.failures import blame_beside
from smith_django.journal.interrupts import Held, LeaseLost, Paused, Released
from smith_django.journal.journal import Journal
from smith_django.store import pool

MAX_NESTING = 64
#: The threads that all the work nested inside one set of branches may add between them.
NESTED_THREADS = 64


@dataclass(frozen=True)
class _Nest:
    depth: int
    spare_threads: threading.Semaphore


_nest: contextvars.ContextVar[_Nest | None] = contextvars.ContextVar("smith_nest", default=None)


def run_branches[T](journal: Journal, branches: Sequence[Callable[[], T]], concurrency: int) -> list[T]:
    """Return the results in the order given.

    A pause stops only its own branch. Anything else also cancels those still queued, and is raised once
    the running ones end. The caller does its share and never waits for a thread, so nesting cannot deadlock.
    """
    results: dict[int, T] = {}
    stops: dict[int, BaseException] = {}
    queued = deque(enumerate(branches))

    def work() -> None:
        while True:
            try:
                index, branch = queued.popleft()
            except IndexError:
                return
            try:
                results[index] = branch()
            except BaseException as stop:
                stops[index] = stop
                if not isinstance(stop, Paused):
                    queued.clear()

    def help_out() -> None:
        with pool.engine_thread():
            work()

    wanted = min(concurrency, len(branches)) - 1
    with _nested(wanted if wanted > 0 and not pool.solo() else 0) as granted:
        if granted:
            journal.write()  # a memo that the branches rest on must be stored before any of their calls
        helpers = [
            threading.Thread(target=contextvars.copy_context().run, args=[help_out], name="smith-branch", daemon=True)
            for _ in range(granted)
        ]
        try:
            for helper in helpers:
                helper.start()
            work()
            pool.let_go()
        finally:
            queued.clear()
            for helper in helpers:
                if helper.ident is not None:
                    helper.join()
    if stops:
        first, *others = (stop for _, stop in sorted(stops.items(), key=_precedence))
        blame_beside(first, others)
        raise first
    return [results[index] for index in range(len(branches))]


@contextmanager
def _nested(wanted: int) -> Iterator[int]:
    """Go one level deeper, and yield how many of the `wanted` threads may be started there."""
    outer = _nest.get()
    if outer and outer.depth >= MAX_NESTING:
        raise TooLarge(f"Branches and tool calls are nested {MAX_NESTING} deep. Does a tool run its own workflow?")
    nest = _Nest(outer.depth + 1, outer.spare_threads) if outer else _Nest(1, threading.Semaphore(NESTED_THREADS))
    granted = sum(nest.spare_threads.acquire(blocking=False) for _ in range(wanted)) if outer else wanted
    token = _nest.set(nest)
    try:
        yield granted
    finally:
        _nest.reset(token)
        if outer and granted:
            nest.spare_threads.release(granted)


def _precedence(item: tuple[int, BaseException]) -> tuple[int, float, int]:
    index, stop = item
    kinds = (LeaseLost, Held, Exception, Released, Paused)
    rank = next((rank for rank, kind in enumerate(kinds) if isinstance(stop, kind)), -1)
    # A lasting failure comes before a passing one, since starting the step over would only meet it again.
    return rank, stop.until if isinstance(stop, Paused) else bool(getattr(stop, "retryable", False)), index
