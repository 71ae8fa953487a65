"""A run's page, the page of one of its steps, and the pulse by which a browser follows it."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby, islice
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import BadRequest
from django.db.models import Count, Max, Min, Q
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from smith_django import access, values
from smith_django.admin import calls
from smith_django.admin.actions import limits_of, waits_of
from smith_django.admin.figures import diagram, waterfall
from smith_django.admin.lists import attach_owners
from smith_django.admin.pages import allowed, get_run, page_of, render, run_crumbs, short_name
from smith_django.declare.asking import find_workflow
from smith_django.errors import InvalidInput
from smith_django.models import Call, Run
from smith_django.models.fields import light

PAGE = 50
STEPS_A_PAGE = 100
MAX_TREE = 500
MAX_EVENTS = 2000


@require_safe
def run(request: HttpRequest, site: admin.AdminSite, run_id: UUID) -> HttpResponse:
    run = get_run(request, run_id)
    pulse, may_read = _pulse(run), allowed(request, access.VIEW_CONTENT)
    attach_owners([run])
    tabs = {name: (title, count(run)) for name, (title, count, _view) in TABS.items()}
    tabs = {name: tab for name, tab in tabs.items() if tab[1] != 0 and (may_read or name not in CONTENT_TABS)}
    tab = name if (name := request.GET.get("tab", "")) in tabs else "timeline"
    in_doubt = list(run.calls.filter(status=Call.Status.UNKNOWN, current=True)) if run.status == "held" else []
    calls.prepare(in_doubt, may_read=may_read)
    related = light(access.runs(request))
    return render(
        request,
        site,
        "run",
        short_name(run),
        run_crumbs(site),
        run=run,
        pulse=pulse,
        is_declared=find_workflow(run.workflow) is not None,
        is_limited=(run.is_live or run.status == Run.Status.FAILED) and bool(limits_of(run)),
        waits=waits_of(run),
        approvals=run.approvals[:PAGE] if run.is_live else (),
        in_doubt=in_doubt,
        parent=related.filter(pk=run.parent_id).first() if run.parent_id else None,
        previous_turn=related.filter(pk=run.after_id).first() if run.after_id else None,
        next_turns=related.filter(after=run.pk).order_by("pk")[:5],
        stream=_stream_so_far(run) if may_read else None,
        tabs=tabs,
        tab=tab,
        tab_template=f"smith_django/tabs/{tab}.html",
        **TABS[tab][2](request, run),
    )


def step(request: HttpRequest, site: admin.AdminSite, run_id: UUID, number: int) -> HttpResponse:
    run, may_read = get_run(request, run_id), allowed(request, access.VIEW_CONTENT)
    # A retried run may have gone back one step, and so have a record of the step that it is now on.
    if not 1 <= number <= run.step + 1:
        raise Http404
    records = list(run.steps.filter(number=number))
    made = page_of(request, light(run.calls.filter(step=number)), PAGE)
    calls.prepare(list(made), may_read=may_read)
    name = records[-1].transition if records else run.next_transition
    if not name:
        raise Http404
    context = run.context_data(number) if may_read and number <= run.step else None
    title = _("Step %(number)s: %(name)s") % {"number": number, "name": name}
    return render(
        request, site, "step", title, run_crumbs(site, run), run=run, records=records, page=made, data=context
    )


def pulse(request: HttpRequest, site: admin.AdminSite, run_id: UUID) -> HttpResponse:
    """A value that changes when the page would, and the streamed text that follows a cursor."""
    run = get_run(request, run_id)
    try:
        after = int(request.GET.get("after", 0))
        events = _events(run, after) if allowed(request, access.VIEW_CONTENT) else []
    except (ValueError, InvalidInput) as error:
        raise BadRequest("after must be a cursor.") from error
    told = [{"kind": each.kind, "cursor": each.cursor, "step": each.step, "text": each.text} for each in events]
    return JsonResponse({"pulse": _pulse(run), "events": told})


def _pulse(run: Run) -> str:
    now = run.calls.filter(step=run.step + 1).aggregate(begun=Count("pk"), ended=Count("ended_at"))
    children = run.children.aggregate(begun=Count("pk"), ended=Count("ended_at"))
    return values.digest([run.status, run.version, run.nudges, run.tokens, now, children])[:16]


def _events(run: Run, after: int) -> list[Any]:
    return [event for event in islice(run.stream(after, timeout=0), MAX_EVENTS) if event.kind != "end"]


def _stream_so_far(run: Run) -> dict[str, Any]:
    """The text of a reply that is still coming, or that was cut short."""
    last = run.chunks.defer("text").last()
    if last is None or last.kind == "finish":
        return {"cursor": last.number if last else 0}
    of_step = run.chunks.filter(step=last.step)
    bounds = of_step.aggregate(first=Min("number"), reset=Max("number", filter=Q(kind="reset")))
    events = _events(run, bounds["reset"] or bounds["first"] - 1)
    text = "".join(event.text for event in events if event.step == last.step)
    return {"cursor": events[-1].cursor if events else last.number, "step": last.step, "text": text}


# The tabs


def _timeline(request: HttpRequest, run: Run) -> dict[str, Any]:
    numbers = range(1, run.step + 1 + (run.status not in ("succeeded", "failed")))
    page = page_of(request, numbers, STEPS_A_PAGE)
    if "page" not in request.GET and run.status != Run.Status.SUCCEEDED:
        page = page.paginator.page(page.paginator.num_pages)  # that is where it is, or where it went wrong
    children = light(access.runs(request)).filter(parent=run.pk)
    may_read = allowed(request, access.VIEW_CONTENT)
    workflow = find_workflow(run.workflow)
    return {
        "page": page,
        "waterfall": waterfall.of(run, page.start_index(), page.end_index(), children, may_read=may_read),
        "diagram": diagram.of(workflow, run) if workflow else None,
    }


def _context(request: HttpRequest, run: Run) -> dict[str, Any]:
    changed = run.steps.filter(changes__isnull=False).defer("output_data", "error_data")
    return {"data": run.context_data(), "page": page_of(request, changed, PAGE)}


def _evaluations(request: HttpRequest, run: Run) -> dict[str, Any]:
    page = page_of(request, run.evaluations.all(), PAGE)
    loops = groupby(page, lambda each: (each.step, each.attempt))
    return {"page": page, "loops": [list(rounds) for _key, rounds in loops]}


def _children(request: HttpRequest, run: Run) -> dict[str, Any]:
    """A page of its children, each followed by as many of its descendants as there is room for."""
    visible = light(access.runs(request)).order_by("pk")
    page = page_of(request, visible.filter(parent=run.pk), PAGE)
    level, below, room = list(page), defaultdict(list), MAX_TREE
    while level and room:
        level = list(visible.filter(parent__in=[each.pk for each in level])[:room])
        room -= len(level)
        for each in level:
            below[each.parent_id].append(each)
    tree, stack = [], [(each, 0) for each in reversed(page)]
    while stack:
        each, depth = stack.pop()
        tree.append((each, range(depth)))
        stack += ((child, depth + 1) for child in reversed(below[each.pk]))
    return {"page": page, "tree": tree, "is_cut": not room}


def _activity(request: HttpRequest, run: Run) -> dict[str, Any]:
    log = LogEntry.objects.filter(content_type=ContentType.objects.get_for_model(Run), object_id=str(run.pk))
    return {
        "signals": run.signals.reverse()[:PAGE],
        "decisions": run.all_approvals.exclude(status="pending").reverse()[:PAGE],
        "log": log.select_related("user").order_by("-pk")[:PAGE],
        "limit": PAGE,
    }


def _paged(related: str) -> Callable[[HttpRequest, Run], dict[str, Any]]:
    return lambda request, run: {"page": page_of(request, getattr(run, related).all(), PAGE)}


#: By name: its title, how much it has (a tab with nothing is left out), and what its template needs.
TABS: dict[str, tuple[Any, Callable[[Run], int | None], Callable[[HttpRequest, Run], dict[str, Any]]]] = {
    "timeline": (_("Timeline"), lambda run: None, _timeline),
    "conversation": (_("Conversation"), lambda run: run.message_count, _paged("messages")),
    "context": (_("Context"), lambda run: None, _context),
    "evaluations": (_("Evaluations"), lambda run: run.evaluations.count(), _evaluations),
    "children": (_("Children"), lambda run: run.children.count(), _children),
    "receipts": (_("Receipts"), lambda run: run.receipts.count(), _paged("receipts")),
    "artifacts": (_("Artifacts"), lambda run: run.artifacts.count(), _paged("artifacts")),
    "activity": (_("Activity"), lambda run: None, _activity),
}
CONTENT_TABS = {"conversation", "context"}
