"""What an operator can do to a run. Each action is a POST with its own permission, and leaves a log entry.

The log is read by people who may not see content, so nothing that was typed goes into it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django import forms as django_forms
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.db import router, transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext
from django.views.decorators.http import require_POST

from smith_django import access
from smith_django.admin import calls, forms
from smith_django.admin.pages import allowed, get_run, render, run_crumbs, url
from smith_django.declare.asking import find_workflow
from smith_django.declare.waits import Wait
from smith_django.errors import InvalidInput, InvalidOperation
from smith_django.models import Call, Run
lazy from smith_django.engine.answers import WAIT_POSITION

MAX_SELECTED = 500


def log(request: HttpRequest, run: Run, message: str, flag: int = CHANGE) -> None:
    user_id: Any = request.user.pk
    LogEntry.objects.log_actions(user_id, [run], flag, message, single_object=True)


def with_log() -> transaction.Atomic:
    """Where the log shares our database, an action and its entry commit together."""
    return transaction.atomic(router.db_for_write(LogEntry))


@contextmanager
def _acting(request: HttpRequest, run: Run, done: str) -> Iterator[None]:
    with with_log():
        yield
        log(request, run, done)
    messages.success(request, done)


def _back(request: HttpRequest, site: admin.AdminSite, run: Run) -> str:
    return url(site, "inbox_changelist") if "inbox" in request.GET else url(site, "run_change", run.pk)


def _ask(
    request: HttpRequest,
    site: admin.AdminSite,
    run: Run,
    form: django_forms.Form,
    act: Callable[..., None],
    *,
    name: str,
    title: str,
    done: str,
    checks_context: bool = False,
    **context: Any,
) -> HttpResponse:
    """Show the form, or pass its values to `act` and go back. A refusal keeps what was typed."""
    if form.is_valid():
        try:
            with _acting(request, run, done):
                act(**form.cleaned_data)
        except (InvalidInput, InvalidOperation) as error:
            is_plain = not checks_context or isinstance(error, _Refused)
            form.add_error(None, access.refusal(error, may_read=is_plain or allowed(request, access.VIEW_CONTENT)))
        else:
            return redirect(_back(request, site, run))
    context |= {"run": run, "form": form, "back": _back(request, site, run)}
    return render(request, site, f"actions/{name}", title, run_crumbs(site, run), **context)


class _Refused(InvalidOperation):
    """In the admin's own words, which hold no content."""


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


def cancel(request: HttpRequest, site: admin.AdminSite, run_id: UUID) -> HttpResponse:
    run = get_run(request, run_id, access.CANCEL)

    def act(reason: str) -> None:
        if not run.cancel(reason):
            raise _Refused(_("The run has already ended."))

    form = forms.ReasonForm(posted(request))
    return _ask(request, site, run, form, act, name="cancel", title=_("Cancel the run"), done=_("Cancelled the run."))


def retry(request: HttpRequest, site: admin.AdminSite, run_id: UUID) -> HttpResponse:
    run = get_run(request, run_id, access.RETRY)

    def act(version: int, restart: bool) -> None:
        access.retry(run, version, restart=restart)

    form = forms.RetryForm(posted(request), initial={"version": run.version})
    done = _("Began the step again.") if request.POST.get("restart") else _("Retried the run.")
    repeats = run.status == Run.Status.HELD and run.calls.filter(status=Call.Status.UNKNOWN, current=True).exists()
    return _ask(request, site, run, form, act, name="retry", title=_("Retry the run"), done=done, repeats=repeats)


def limits_of(run: Run) -> dict[str, Any]:
    columns = {
        "cost": "cost_limit",
        "tokens": "token_limit",
        "tool_calls": "tool_call_limit",
        "wall_clock": "time_limit",
    }
    return {name: limit for name, column in columns.items() if (limit := getattr(run, column)) is not None}


def budget(request: HttpRequest, site: admin.AdminSite, run_id: UUID) -> HttpResponse:
    run = get_run(request, run_id, access.BUDGET)
    form, act = forms.BudgetForm(posted(request), initial=limits_of(run)), partial(access.set_budget, run)
    title, done = _("Change the run's budget"), _("Changed the run's budget.")
    return _ask(request, site, run, form, act, name="budget", title=title, done=done)


def waits_of(run: Run) -> dict[str, Wait]:
    """By event, the waits that a live run has, starting with the one that it is at."""
    workflow = find_workflow(run.workflow) if run.is_live else None
    waits: dict[str, Wait] = {}
    declared = workflow._meta.transitions.values() if workflow else ()
    for each in sorted(declared, key=lambda transition: transition.name != run.next_transition):
        if isinstance(each, Wait):
            waits.setdefault(each.event, each)
    return waits


def signal(request: HttpRequest, site: admin.AdminSite, run_id: UUID) -> HttpResponse:
    run = get_run(request, run_id, access.SIGNAL)
    if not (waits := waits_of(run)):
        messages.error(request, _("The run has ended, or waits for no signal."))
        return redirect(_back(request, site, run))
    if (wait := waits.get(request.POST.get("event") or request.GET.get("event") or next(iter(waits)))) is None:
        raise Http404
    memos = run.memos.filter(step=run.step + 1, position=WAIT_POSITION, current=True)
    entered = memos.first() if wait.name == run.next_transition else None

    def act(key: str, token: str | None, payload: Any = None) -> None:
        if not (result := run.signal(wait.event, payload, key=key, token=token)):
            raise _Refused(_("The signal was not sent. %s.") % result.label)

    into = run.workflow_class._meta.context.fields[wait.into] if wait.into else None
    initial = {"key": f"admin:{uuid4()}", "token": entered and entered.value["token"]}
    form = forms.SignalForm(into, wait.into or "", posted(request), initial=initial)
    title, done = _("Send the signal “%s”") % wait.event, _("Sent the signal “%s”.") % wait.event
    shown = {"waits": waits, "wait": wait, "entered": entered}
    return _ask(request, site, run, form, act, name="signal", title=title, done=done, checks_context=True, **shown)


@require_POST
def approve(request: HttpRequest, site: admin.AdminSite, run_id: UUID, approval_id: UUID) -> HttpResponse:
    run = get_run(request, run_id, access.APPROVE)
    approval = get_object_or_404(run.all_approvals, pk=approval_id)
    try:
        with _acting(request, run, _("Approved a call of %s.") % approval.tool):
            approval.approve(by=request.user)
    except InvalidOperation as error:
        messages.error(request, str(error))
    return redirect(_back(request, site, run))


def deny(request: HttpRequest, site: admin.AdminSite, run_id: UUID, approval_id: UUID) -> HttpResponse:
    run = get_run(request, run_id, access.APPROVE)
    approval = get_object_or_404(run.all_approvals, pk=approval_id)

    def act(reason: str) -> None:
        approval.deny(by=request.user, reason=reason)

    title, done = _("Deny the call of %s") % approval.tool, _("Denied a call of %s.") % approval.tool
    form = forms.ReasonForm(posted(request))
    return _ask(request, site, run, form, act, name="deny", title=title, done=done, approval=approval)


def resolve(request: HttpRequest, site: admin.AdminSite, run_id: UUID, call_id: UUID) -> HttpResponse:
    run = get_run(request, run_id, access.RESOLVE)
    call = get_object_or_404(run.calls, pk=call_id)
    calls.prepare([call], may_read=allowed(request, access.VIEW_CONTENT))
    form = (forms.EffectResultForm if call.kind == Call.Kind.EFFECT else forms.TextResultForm)(posted(request))
    title, done = _("Resolve the call of %s") % call.name, _("Supplied the result of a call in step %s.") % call.step
    return _ask(
        request, site, run, form, call.resolve, name="resolve", title=title, done=done, checks_context=True, call=call
    )


# On several runs at once


@admin.action(description=gettext_lazy("Cancel the selected runs"), permissions=["cancel"])
def cancel_selected(model_admin: Any, request: HttpRequest, queryset: Any) -> HttpResponse | None:
    def act(run: Run) -> None:
        if not run.cancel():
            raise _Refused

    return _for_each(model_admin, request, queryset.live(), act, _("Cancel these runs"), _("Cancelled the run."))


@admin.action(description=gettext_lazy("Retry the selected failed runs"), permissions=["retry"])
def retry_selected(model_admin: Any, request: HttpRequest, queryset: Any) -> HttpResponse | None:
    # Not held ones: retrying one may repeat a payment, which is for a person to judge run by run.
    failed = queryset.filter(status=Run.Status.FAILED)
    return _for_each(model_admin, request, failed, access.retry, _("Retry these runs"), _("Retried the run."))


def _for_each(
    model_admin: Any, request: HttpRequest, queryset: Any, act: Callable[[Run], None], title: str, done: str
) -> HttpResponse | None:
    site, runs = model_admin.admin_site, list(queryset[:MAX_SELECTED])
    if not runs:
        messages.warning(request, _("That applies to none of the selected runs."))
        return None
    if "confirmed" not in request.POST:
        shown = {"runs": runs, "action": request.POST["action"], "back": request.get_full_path()}
        return render(request, site, "actions/selected", title, run_crumbs(site), **shown)
    changed = 0
    for run in runs:
        with suppress(InvalidOperation), with_log():
            act(run)
            log(request, run, done)
            changed += 1
    told = ngettext("Done for %(changed)s of %(count)s run.", "Done for %(changed)s of %(count)s runs.", len(runs))
    level = messages.SUCCESS if changed == len(runs) else messages.WARNING
    messages.add_message(request, level, told % {"changed": changed, "count": len(runs)})
    return None
