"""A run's steps, branches, calls and child runs on one axis of time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from django.db.models import Q, Sum
from django.utils.translation import gettext as _

from smith_django.admin import calls
from smith_django.admin.pages import short_name
from smith_django.models import Call, Run, clock
from smith_django.models.fields import light

#: Of calls, and of child runs. A step's own page has all of its calls.
MAX_ROWS = 500
#: A time when nothing ran is drawn no wider than this share of the time when something did.
IDLE_SHARE = 0.15
_FLAGS = dict(Call.Status.choices + Run.Status.choices) | {"succeeded": None}


@dataclass
class Row:
    #: "step", "branch", "child", or a call's kind.
    kind: str
    label: str
    status: str
    start: float
    end: float
    #: The number of the step, or the id of the call or the child.
    key: Any = None
    note: str = ""
    depth: int = 0
    tokens: int = 0
    cost: Decimal | None = None
    is_set_aside: bool = False
    is_rejected: bool = False
    #: For a step: how long the run stood still before it could go on.
    waited: float = 0
    #: Percentages of the axis. A step's wait runs from `lead` to `x`.
    x: float = 0
    width: float = 0
    lead: float = 0

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def flag(self) -> Any:
        """Its status in words, unless all went well."""
        return _FLAGS.get(self.status)


@dataclass
class Waterfall:
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0
    #: The left edge and the width of each idle time that is drawn shorter than it was.
    breaks: list[tuple[float, float]] = field(default_factory=list)
    is_cut: bool = False


def of(run: Run, first: int, last: int, children: Any, *, may_read: bool) -> Waterfall:
    """Draw the steps numbered `first` to `last`."""
    now = (run.ended_at or clock.timestamp()).timestamp()
    made = list(light(run.calls.filter(step__range=(first, last))).order_by("step", "pk")[: MAX_ROWS + 1])
    launched = list(children.filter(parent_step__range=(first, last)).order_by("pk")[: MAX_ROWS + 1])
    calls.prepare(made, may_read=may_read)
    rejected, beneath = calls.remedies(made), defaultdict(list)
    for number, branches in _by_branch(made[:MAX_ROWS]).items():
        beneath[number] = [row for label, group in branches.items() for row in _branch(label, group, now)]
        for row in beneath[number]:
            row.is_rejected = row.key in rejected
    for child in launched[:MAX_ROWS]:
        beneath[child.parent_step].append(_child(child, now))

    totals, rows, busy = _totals(run, first, last, children), [], []
    steps = list(_steps(run, first, last, now))
    ended = run.created_at.timestamp() if first == 1 else None
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        # A step that was retried has several rows, and its calls go under the last.
        inner = []
        if not following or following.key != step.key:
            inner, (step.tokens, step.cost) = beneath[step.key], totals[step.key]
        # When a step that is still running last woke is not recorded, so its calls speak for it.
        working = inner if inner and step.status == Run.Status.RUNNING else [step, *inner]
        busy += [(row.start, row.end) for row in working if row.kind not in ("branch", "child")]
        step.start = min(row.start for row in (step, *inner))
        step.waited = 0 if ended is None else max(step.start - ended, 0)
        ended = step.end
        rows += [step, *inner]
    busy += [(row.start, row.end) for row in rows if row.kind == "child" and row.status not in ("waiting", "held")]
    waterfall = Waterfall(rows, is_cut=len(made) > MAX_ROWS or len(launched) > MAX_ROWS)
    if rows:
        _place(waterfall, busy)
    return waterfall


def _steps(run: Run, first: int, last: int, now: float) -> Iterator[Row]:
    ended = run.created_at.timestamp()
    for step in light(run.steps.filter(number__range=(first, last))).annotate(failed=Q(error_data__isnull=False)):
        start, status = step.started_at.timestamp(), "failed" if step.failed else "succeeded"
        ended = start + step.seconds
        yield Row("step", step.transition, status, start, ended, step.number, "" if step.failed else f"→ {step.target}")
    if last > run.step:
        start = min(ended, now) if run.status == Run.Status.RUNNING and (first <= run.step or first == 1) else now
        yield Row("step", run.next_transition, run.status, start, now, run.step + 1)


def _by_branch(made: Sequence[Any]) -> dict[int, dict[str, list[Call]]]:
    steps: dict[int, dict[str, list[Call]]] = defaultdict(lambda: defaultdict(list))
    for call in made:
        steps[call.step][call.place.label].append(call)
    return steps


def _branch(label: str, made: Sequence[Any], now: float) -> list[Row]:
    rows = []
    for call in made:
        start = call.started_at.timestamp()
        end = call.ended_at.timestamp() if call.ended_at else now if call.status == Call.Status.STARTED else start
        row = Row(call.kind, call.name, call.status, start, max(start, end), call.pk, call.model, 1)
        row.is_set_aside = not call.current
        if call.bill:
            row.tokens, row.cost = call.bill.tokens, call.bill.cost
        rows.append(row)
    if not label:
        return rows
    if len(rows) == 1:  # a heading over one row would only say the same again
        rows[0].note = label
        return rows
    heading = Row("branch", label, "", min(row.start for row in rows), max(row.end for row in rows), depth=1)
    heading.tokens, heading.cost = (
        sum(row.tokens for row in rows),
        sum((row.cost for row in rows if row.cost), Decimal(0)),
    )
    for row in rows:
        row.depth = 2
    return [heading, *rows]


def _child(child: Run, now: float) -> Row:
    start, end = child.created_at.timestamp(), child.ended_at.timestamp() if child.ended_at else now
    note = _("child run")
    return Row(
        "child", short_name(child), child.status, start, max(start, end), child.pk, note, 1, child.tokens, child.cost
    )


def _totals(run: Any, first: int, last: int, children: Any) -> dict[int, tuple[int, Decimal]]:
    """By step. The database adds them up, as not every call may have a row here."""
    totals: dict[int, tuple[int, Decimal]] = defaultdict(lambda: (0, Decimal(0)))
    for rows, step in ((run.receipts, "call__step"), (children, "parent_step")):
        grouped = rows.filter(**{f"{step}__range": (first, last)}).order_by().values_list(step)
        for number, tokens, cost in grouped.annotate(Sum("tokens"), spent=Sum("cost", default=0)):
            totals[number] = (totals[number][0] + tokens, totals[number][1] + cost)
    return totals


def _place(waterfall: Waterfall, busy: list[tuple[float, float]]) -> None:
    """Map times to percentages, shortening idle times so that a wait of days leaves the seconds around it visible."""
    rows = waterfall.rows
    begin, end = min(row.start - row.waited for row in rows), max(row.end for row in rows)
    idle, reached = [], begin
    for start, stop in sorted([*busy, (end, end)]):
        if start > reached:
            idle.append((reached, start))
        reached = max(reached, stop)
    widest = max((end - begin - sum(stop - start for start, stop in idle)) * IDLE_SHARE, 0.01)
    shortened = [(start, stop) for start, stop in idle if stop - start > max(widest, 1)]
    times, places = [begin], [0.0]
    for start, stop in shortened:
        left = places[-1] + start - times[-1]
        times += [start, stop]
        places += [left, left + widest]
    length = places[-1] + end - times[-1] or 1

    def percent(time: float) -> float:
        index = max(bisect_right(times, time) - 1, 0)
        rate = widest / (times[index + 1] - times[index]) if index % 2 else 1
        return round((places[index] + (time - times[index]) * rate) / length * 99.4, 2)

    for row in rows:
        row.lead, row.x = percent(row.start - row.waited), percent(row.start)
        row.width = max(round(percent(row.end) - row.x, 2), 0.6)
    waterfall.seconds = end - begin
    waterfall.breaks = [(percent(start), round(percent(stop) - percent(start), 2)) for start, stop in shortened]
