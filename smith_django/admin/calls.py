"""One call: where in its step it was made, what it was sent, and what came back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from smith_django import access
from smith_django.admin.pages import Crumb, allowed, get_run, render, run_crumbs
from smith_django.models import Call, Memo, Receipt
from smith_django.models.fields import light
from smith_django.tracing.rows import remedy_position

if TYPE_CHECKING:
    from smith_django.providers import Message


@dataclass(frozen=True)
class Place:
    """A call's position, taken apart."""

    #: What all the calls of one agent's tool loop share.
    scope: str
    round: int

    @classmethod
    def of(cls, call: Call) -> Place:
        return cls(*(call.in_loop or (call.position, 0)))

    @property
    def label(self) -> str:
        """Such as "round 2 · task 3". People count from one."""
        attempt, _kind, *parts = self.scope.split("/")
        words = [_("attempt %s") % attempt] if attempt != "1" else []
        for before, part in zip([None, *parts], parts, strict=False):
            if not part.isdecimal():
                words.append(part)
            elif before is None:
                words.append(_("round %s") % (int(part) + 1))
            else:
                words[-1] += f" {int(part) + 1}"
        return " · ".join(word for word in words if word != "branch")


def prepare(calls: Sequence[Any], *, may_read: bool) -> None:
    """Give each call its `bill` and its `place`, and hide the name of a tool that only the model has heard of."""
    bills = {each.call_id: each for each in light(Receipt.objects.filter(call__in=[call.pk for call in calls]))}
    for call in calls:
        call.bill, call.place = bills.get(call.pk), Place.of(call)
        call.name = access.call_name(call, may_read=may_read)


def of_run(request: HttpRequest, site: admin.AdminSite, run_id: UUID, call_id: UUID) -> HttpResponse:
    run = get_run(request, run_id)
    return page(request, site, get_object_or_404(light(run.calls.all()), pk=call_id), run_crumbs(site, run))


def page(request: HttpRequest, site: admin.AdminSite, call: Call, crumbs: list[Crumb]) -> HttpResponse:
    may_read = allowed(request, access.VIEW_CONTENT)
    prepare([call], may_read=may_read)
    exchange = _exchange(call) if may_read and call.kind == Call.Kind.MODEL else {}
    return render(request, site, "call", call.name, crumbs, call=call, remedy=remedies([call]).get(call.pk), **exchange)


def remedies(calls: Sequence[Call]) -> dict[UUID, dict[str, Any]]:
    """For calls of one run: by each whose reply was rejected, what was wrong and how it was to be mended."""
    replies = [call for call in calls if call.current and call.status == Call.Status.SUCCEEDED]
    places = {(call.step, position): call.pk for call in replies if (position := remedy_position(call, 0))}
    if not places:
        return {}
    memos = Memo.objects.filter(run=calls[0].run_id, step__in={step for step, _position in places}, current=True)
    found = memos.filter(position__endswith="/remedy").values_list("step", "position", "value")
    return {places[step, position]: value for step, position, value in found if (step, position) in places}


def _exchange(call: Call) -> dict[str, Any]:
    """A request is not stored whole. It is the journalled prompt, and then the earlier rounds of the tool loop."""
    place, earlier = Place.of(call), Q(run=call.run_id, step=call.step, pk__lt=call.pk)
    memo = Memo.objects.filter(earlier, position=f"{place.scope}/prompt").last()
    if memo is None:
        return {"reply": _as_message(call)}
    rounds = Call.objects.filter(earlier, pk__gt=memo.pk, position__startswith=f"{place.scope}/")
    rounds = rounds.filter(Q(current=True) | Q(current=call.current), status=Call.Status.SUCCEEDED)
    return {"earlier": memo.value.get("history"), "sent": list(_sent(memo.value, rounds)), "reply": _as_message(call)}


def _sent(prompt: dict[str, Any], rounds: Any) -> Iterator[Message | None]:
    if prompt["system"]:
        yield {"role": "system", "content": prompt["system"]}
    yield from (*prompt.get("seed", ()), *prompt["turns"])
    yield from map(_as_message, rounds)


def _as_message(call: Call) -> Message | None:
    if call.result is None:
        return None
    if call.kind == Call.Kind.MODEL:
        return {"role": "assistant", "content": call.result["text"], "tool_calls": call.result["tool_calls"]}
    return {"role": "tool", "name": call.name, **call.result}
