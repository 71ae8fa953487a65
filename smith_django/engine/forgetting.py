"""Sets aside what a retry must not find again in a step's journal. Each function needs the run locked."""

from typing import Any

from django.db.models import Q

from smith_django.agents.batch import IN_DOUBT
from smith_django.failures import Failure
from smith_django.models import Approval, Call, Memo, Run


def everything(run: Run, step: int) -> None:
    for model in (Call, Memo, Approval):
        _entries(model, run, step).update(current=None)


def doubts(run: Run, step: int) -> None:
    """A retry is leave to repeat only what the held run's reason asked about. Any other doubt holds it again."""
    calls = _entries(Call, run, step).filter(status=Call.Status.UNKNOWN)
    asked = [call.pk for call in calls if run.reason.startswith(IN_DOUBT if call.is_batched else call.hold_opening)]
    calls.filter(pk__in=asked).update(current=None)


def failure(run: Run, step: int, failed: Failure) -> None:
    for position, blameless in ({failed.position: failed.is_circumstantial} | failed.other_positions).items():
        part = Q(position=position) | Q(position__startswith=f"{position}/")
        calls, memos, approvals = (_entries(model, run, step).filter(part) for model in (Call, Memo, Approval))
        later = _failed_calls(calls, blameless)
        if memos.filter(position=f"{position}/launch").exists():  # its children stay, and so must their plan
            memos = memos.filter(position__startswith=f"{position}/outcome/")
        if blameless:
            # The prompt is rendered again, since it names the models, and mending those is a common reason to retry.
            memos.filter(position__endswith="/prompt").update(current=None)
            _detours(calls, memos)
        else:
            memos.filter(later).update(current=None)
            approvals.filter(later).update(current=None)


def _entries(model: Any, run: Run, step: int) -> Any:
    return model.objects.filter(run=run.pk, step=step, current=True)


def _failed_calls(calls: Any, blameless: bool) -> Q:
    """A reply goes too if it may be the cause, and led to no tool call. Returns what selects the entries since."""
    failed, model = Q(status=Call.Status.FAILED), Q(kind=Call.Kind.MODEL)
    for call in calls.filter(failed, replay_safe=False).only("error_data"):
        if call.error and call.error.ran:  # only a person can say what its result should have been
            calls.filter(pk=call.pk).update(status=Call.Status.UNKNOWN)
    kept = calls.exclude(failed if blameless else failed | model)
    last_kept = kept.order_by("id").values_list("pk", flat=True).last()
    # A failed request that a kept reply followed stays, as part of the path that the replay must take.
    later = Q(pk__gt=last_kept) if last_kept else Q(pk__isnull=False)
    calls.filter((later & ~Q(status=Call.Status.STARTED)) | (failed & ~model)).update(current=None)
    return later


def _detours(calls: Any, memos: Any) -> None:
    """Make each reply its round's first try, where a replay finds it whatever the models and retries are now."""
    replies = calls.filter(kind=Call.Kind.MODEL, status=Call.Status.SUCCEEDED)
    for reply in replies.exclude(position__endswith="/model/0/0").only("position"):
        tries = "{}/{}/model/".format(*reply.in_loop)
        calls.filter(position__startswith=tries).exclude(pk=reply.pk).update(current=None)
        calls.filter(pk=reply.pk).update(position=f"{tries}0/0")
    memos.filter(position__endswith="/unaffordable").update(current=None)
