"""`wait` and `delay`."""

import secrets
from collections.abc import Callable
from typing import Any

from smith_django import values
from smith_django.declare.policies import seconds
from smith_django.declare.waits import Delay, Period, Timed, Wait, Waiting
from smith_django.engine.results import StepResult
from smith_django.errors import InvalidContext, TooLarge, WaitTimedOut
from smith_django.journal import Cursor, Paused
from smith_django.models import Run, Signal
from smith_django.store import commit, reads
from smith_django.store.writes import Update


def start_timer(cursor: Cursor, period: Period, value: Callable[[], values.Json] = lambda: None) -> Any:
    """Start a timer at the cursor, unless the step has done so before. Returns the value noted with it."""
    if cursor.position not in cursor.journal.memos:
        duration = cursor.lease.invoke(period, cursor.context()) if callable(period) else period
        cursor.note(value(), due_in=seconds(duration, f"The period of {cursor.run.next_transition}"))
    return cursor.journal.memos[cursor.position]


def timed_out(transition: Timed, what: str) -> StepResult:
    if transition.on_timeout is None:
        raise WaitTimedOut(f"{transition.name} timed out waiting for {what}. Declare on_timeout to handle that.")
    return StepResult(route=transition.on_timeout, stays=True)


def delay(transition: Delay, cursor: Cursor) -> StepResult:
    start_timer(cursor, transition.period)
    cursor.wait_out(f"Waiting out the delay {transition.name}.")
    return StepResult()


def wait(transition: Wait, cursor: Cursor) -> StepResult:
    assert transition.timeout is not None
    opened, journal = cursor.at("open"), cursor.journal
    # Only a deadline that was read back is known to have passed on the database's clock.
    is_due = journal.seconds_left(opened.position) <= 0
    token = start_timer(opened, transition.timeout, lambda: {"token": secrets.token_urlsafe(24)})["token"]
    if hook := transition.on_enter:

        def enter() -> None:
            journal.flush()  # an answer may come before the hook returns
            cursor.lease.invoke(hook, Waiting(cursor.context(), cursor, transition.event, token))

        cursor.at("entered").remember(enter)
    if is_due:
        cursor.lease.write([])  # waits for any sender that was judged in time and has yet to commit
    if result := _take_signal(transition, cursor):
        return result
    if is_due:
        return timed_out(transition, f"the signal {transition.event!r}")
    left = max(journal.seconds_left(opened.position), 0)
    raise Paused(f"Waiting for the signal {transition.event!r}.", left, Run.Awaiting.SIGNAL)


@reads.compiled
def _first_kept(run: Any, event: Any) -> Any:
    return Signal.objects.filter(run=run, step=None, event=event).only("payload").order_by("id")[:1]


def _take_signal(transition: Wait, cursor: Cursor) -> StepResult | None:
    while found := commit.persist(lambda: _first_kept(cursor.run.pk, transition.event)):
        pk, payload = found[0].pk, found[0].payload
        try:
            context = cursor.snapshot.updated({transition.into: payload}) if transition.into else None
        except (InvalidContext, TooLarge) as error:
            rejected = {"step": cursor.journal.step, "rejection": values.label(str(error), 1000)}
            cursor.journal.write([Update(Signal, pk, rejected)])
        else:
            return StepResult(context=context, ops=[Update(Signal, pk, {"step": cursor.journal.step})])
    return None
