"""Sends each span to the adapters as it ends. With no adapter, nothing here is connected to any signal."""

import logging
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import datetime
from functools import cache
from typing import Any
from uuid import UUID

from django.core.signals import setting_changed
from django.dispatch import receiver

from smith_django import conf, signals
from smith_django.errors import ConfigurationError
from smith_django.models import Call, Checkpoint, Memo, Receipt, Run
from smith_django.store import commit
from smith_django.tracing import policy
from smith_django.tracing.rows import (
    Rows,
    has_unfinished_step,
    prompt_position,
    remedy_position,
    retries_before,
)
from smith_django.tracing.span import Span, Trace, row_id

logger = logging.getLogger("smith_django")
_TRACEPARENT = re.compile("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


def connect() -> None:
    """Listen to the signals if the settings ask for tracing. The adapters are loaded on first use."""
    _policy.cache_clear()
    given = conf.unchecked()
    wanted = isinstance(given, dict) and isinstance(given.get("TRACING"), dict) and given["TRACING"].get("ADAPTERS")
    listener: Any
    for signal, listener in [(signals.call_ended, _call), (signals.step_ended, _step), (signals.run_stopped, _run)]:
        (signal.connect if wanted else signal.disconnect)(listener)


@receiver(setting_changed)
def _reconnect(setting: str, **kwargs: Any) -> None:
    if setting == "SMITH":
        connect()


@cache
def _policy() -> policy.Policy:
    try:
        return policy.read()
    except ConfigurationError as error:
        logger.error("Tracing is off. %s", error)
        return policy.Policy()


def traceparent() -> str | None:
    """The span that a run which is started now belongs in."""
    for adapter in _policy().adapters:
        with _harmless(type(adapter).__name__):
            if (found := adapter.traceparent()) and _TRACEPARENT.fullmatch(found):
                return found
    return None


def within(run: Run) -> AbstractContextManager[object]:
    """Have whatever the run's own code traces fall inside the run's span."""
    return _within(run) if _policy().adapters else nullcontext()


@contextmanager
def _within(run: Run) -> Iterator[None]:
    entered = ExitStack()
    for adapter in _policy().adapters:
        with _harmless(type(adapter).__name__):
            entered.enter_context(adapter.within(Trace.of(run), row_id(run.pk)))
    try:
        yield
    finally:
        with _harmless("an adapter"):
            entered.close()  # it is not shown the run's exception, which it could record or swallow


def _call(run: Run, call: Call, **kwargs: Any) -> None:
    def noted(position: str | None) -> Any:
        memos = Memo.objects.filter(run=run.pk, step=call.step, position=position, current=True)
        return _read(memos.first) if position else None

    def describe(rows: Rows) -> list[Span]:
        receipt = None
        if call.kind == Call.Kind.MODEL:
            receipt = _read(Receipt.objects.filter(call=call.pk).only("cost", "estimated", "batch").first)
        prompt = noted(prompt_position(call)) if rows.with_content else None
        return [rows.of_call(call, run.retries, receipt, prompt, noted(remedy_position(call, 1)))]

    _send(run, describe)


def _step(run: Run, checkpoint: Checkpoint, **kwargs: Any) -> None:
    def describe(rows: Rows) -> list[Span]:
        number = checkpoint.number
        if run.lease_epoch == 1:  # it has never been put down, so there is nothing to look up
            return [rows.of_step(checkpoint, 0, run.created_at if number == 1 else checkpoint.started_at)]
        before = [step for step in _steps(run.pk, number - 1, number) if step.started_at != checkpoint.started_at]
        return [rows.of_step(checkpoint, sum(step.number == number for step in before), _since(run, before))]

    _send(run, describe)


def _run(run: Run, **kwargs: Any) -> None:
    def describe(rows: Rows) -> list[Span]:
        tries = _steps(run.parent_id, run.parent_step) if run.parent_id and run.parent_step else []
        ended = [rows.of_run(retries_before(run.created_at, tries))]
        if has_unfinished_step(run):
            ended.insert(0, rows.of_unfinished_step(_since(run, _steps(run.pk, run.step, run.step + 1))))
        return ended

    if not run.is_live:
        _send(run, describe)


def _steps(run: UUID, *numbers: int) -> list[Checkpoint]:
    found = Checkpoint.objects.filter(run=run, number__in=numbers).defer("changes", "output_data")
    steps: list[Checkpoint] = _read(lambda: list(found))
    return steps


def _since(run: Run, before: list[Checkpoint]) -> datetime:
    return before[-1].ended_at if before else run.created_at


def _read(query: Callable[[], Any]) -> Any:
    return commit.persist(query, patience=0)  # a span is not worth keeping a run waiting for


def _send(run: Run, describe: Callable[[Rows], list[Span]]) -> None:
    current, spans = _policy(), []
    with _harmless("describing or filtering a span"):
        if current.adapters:
            spans = [current.apply(span) for span in describe(Rows(run, current.content is not None))]
    for span in spans:
        for adapter in current.adapters:
            with _harmless(type(adapter).__name__):
                adapter.export(span)


@contextmanager
def _harmless(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The message is left out, since it may quote the very content that was to be kept in.
        where = "".join(traceback.format_tb(error.__traceback__))
        logger.error("Tracing failed in %s, with %s:\n%s", culprit, type(error).__name__, where)
