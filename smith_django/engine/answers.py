"""What a waiting run is sent: signals, and decisions on approvals. Both join the caller's transaction.

Each is judged with the run locked, and so is its timeout; that is why exactly one of them wins.
"""

from secrets import compare_digest
from string.templatelib import Template
from typing import Any
from uuid import UUID

from django.contrib.auth import get_user_model
from django.core.files import File
from django.db.models import Q

from smith_django import conf, values
from smith_django.artifacts import writing
from smith_django.declare import templates
from smith_django.declare.artifacts import ArtifactRef, uploads_in
from smith_django.declare.context import Snapshot
from smith_django.declare.upgrades import current_name
from smith_django.declare.waits import Wait
from smith_django.engine import nudges
from smith_django.engine.creation import PATIENCE_SECONDS, accept_key
from smith_django.errors import InvalidContext, InvalidInput, InvalidOperation, TooLarge, suggest
from smith_django.models import Approval, Memo, Run, Signal, clock
from smith_django.store import commit, reads
from smith_django.store.writes import Insert

#: Where a wait keeps its token and its deadline.
WAIT_POSITION = "1/wait/open"
MAX_KEPT = 1000


def signal(run: Run, event: str, payload: Any, key: str | UUID | None, token: str | None) -> Signal.Result:
    if not (isinstance(event, str) and isinstance(token, str | None)):
        raise InvalidInput("A signal's event must be a string, and so must its token if it has one.")
    workflow = run.workflow_class
    waits = [each for each in workflow._meta.transitions.values() if isinstance(each, Wait)]
    if not (matching := [wait for wait in waits if wait.event == event]):
        hint = suggest(event, {wait.event for wait in waits})
        raise InvalidInput(f"{run.workflow} never waits for {event[:200]!r}. {hint}")
    key = accept_key(key)
    try:
        payload = ArtifactRef.of(payload) if isinstance(payload, File) else payload
        data = values.to_json(payload, "The signal's payload", conf.settings().MAX_SIGNAL_BYTES)
    except (ValueError, TooLarge) as error:
        raise InvalidInput(str(error)) from None

    def attempt() -> Signal.Result:
        current = nudges.locked(run)
        if key is not None and Signal.objects.filter(run=run.pk, event=event, key=key).exists():
            return Signal.Result.DUPLICATE
        if not current.is_live:
            return Signal.Result.ENDED
        here = [w for w in matching if w.name == current_name(workflow.renamed_transitions, current.next_transition)]
        kept = len(_kept(run.pk, event))
        result = _judge(current, token, answers_now=bool(here) and not kept)
        if not result:
            return result
        if kept >= MAX_KEPT:
            raise InvalidOperation(f"Run {run.pk} already keeps {MAX_KEPT:,} {event!r} signals. Send this later.")
        _check_payload(current, here if result == Signal.Result.DELIVERED else matching, data)
        row = {"run_id": run.pk, "event": event, "payload": data, "key": key or "", "created_at": clock.timestamp()}
        if here or current.awaiting == Run.Awaiting.SIGNAL:  # the code that this process has may be behind
            nudges.nudge(current, Insert(Signal, row))
        else:
            commit.write([Insert(Signal, row)])
        return result

    if uploads := uploads_in(payload):
        return writing.put_with(run, uploads, attempt, PATIENCE_SECONDS, repeatable=key is not None)
    return commit.transact(attempt, repeatable=key is not None)


@reads.compiled
def _kept(run: Any, event: Any) -> Any:
    return Signal.objects.filter(run=run, step=None, event=event).only("pk").order_by()


@reads.compiled
def _open_wait(run: Any, step: Any) -> Any:
    memos = Memo.objects.filter(run=run, step=step, position=WAIT_POSITION, current=True).order_by()
    return memos.annotate(is_due=Q(due_at__lte=clock.Now()))


def _judge(run: Run, token: str | None, *, answers_now: bool) -> Signal.Result:
    entered = next(iter(_open_wait(run.pk, run.step + 1)), None) if answers_now else None
    if token is not None and not (entered and compare_digest(ascii(token), ascii(entered.value["token"]))):
        return Signal.Result.STALE
    if entered and entered.is_due:
        return Signal.Result.LATE
    return Signal.Result.DELIVERED if answers_now else Signal.Result.KEPT


def _check_payload(run: Run, waits: list[Wait], data: values.Json) -> None:
    """It must fit one of the waits that may take it."""
    if any(wait.into is None for wait in waits):
        return
    try:
        context = Snapshot(run.workflow_class._meta.context, run.migrated_context_data())
    except InvalidContext as error:
        raise InvalidOperation(f"Run {run.pk} no longer fits its code, so no payload can be checked. {error}") from None
    for wait in waits:
        try:
            context.updated({str(wait.into): data})
        except (InvalidContext, TooLarge) as error:
            problem = error
        else:
            return
    raise InvalidInput(f"The payload of {wait.event!r} does not fit {wait.into!r}. {problem}")


def decide(approval: Approval, status: str, by: Any, reason: str | Template) -> None:
    if not (isinstance(by, get_user_model()) and by.pk is not None):
        raise InvalidInput(f"`by` must be the saved user who decided, not {by.__class__.__name__}.")
    decision = {
        "status": status,
        "decided_at": clock.timestamp(),
        "decided_by_id": by.pk,
        "decided_by_name": values.label(str(by.get_username()), 255),
        "reason": values.label(templates.as_message(reason), 1000),
    }

    def attempt() -> None:
        run = nudges.locked(approval.run)
        this = Approval.objects.filter(pk=approval.pk)
        if not this.pending().exists():
            was = this.get().status
            why = "its run has moved on, or its time is up" if was == Approval.Status.PENDING else f"it is {was}"
            raise InvalidOperation(f"The call of {approval.tool} can no longer be decided: {why}.")
        this.update(**decision)
        nudges.nudge(run)

    commit.transact(attempt)
    vars(approval).update(decision)
    approval.decided_by = by
