"""A run's trace, read from the rows that running it wrote."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from uuid import UUID

from django.db.models import Q

from smith_django.models import Call, Checkpoint, Memo, Receipt, Run
from smith_django.tracing.rows import (
    Rows,
    has_unfinished_step,
    prompt_position,
    remedy_position,
    retries_before,
)
from smith_django.tracing.span import Span


def spans(run: Run, *, content: bool = False) -> list[Span]:
    """The spans of a run and its descendants, each before those inside it, and otherwise as they began."""
    beneath = Q(root=run.lineage[0], ancestry__contains=str(run.pk)) if run.parent_id else Q(root=run.pk)
    tree = Run.objects.filter(Q(pk=run.pk) | beneath)

    def read(rows: Any, *always: str, only_content: tuple[str, ...] = ()) -> Any:
        return rows.defer(*always, *(() if content else only_content))

    # A live run moves on meanwhile. Whatever is read later than its run, and has no parent, is left out.
    runs = read(tree, "snapshot", "outcome_data", only_content=("input", "output_data"))
    of = {each.pk: Rows(each, content) for each in runs}
    steps: dict[UUID, list[Checkpoint]] = defaultdict(list)
    tries: dict[tuple[UUID | None, int | None], list[Checkpoint]] = defaultdict(list)
    family = tree.values("pk")
    for step in read(Checkpoint.objects.filter(run__in=family), "changes", only_content=("output_data",)):
        steps[step.run_id].append(step)
        tries[step.run_id, step.number].append(step)
    if run.parent_id and run.parent_step:
        outer = Checkpoint.objects.filter(run=run.parent_id, number=run.parent_step)
        tries[run.parent_id, run.parent_step] = list(outer.defer("changes", "output_data"))
    receipts = {each.call_id: each for each in Receipt.objects.filter(run__in=family).order_by()}
    wanted = Q(position__endswith="/remedy") | (Q(position__endswith="/prompt") if content else Q())
    memos = Memo.objects.filter(wanted, run__in=family)

    found: list[Span] = []
    for pk, rows in of.items():
        each, since = rows.run, rows.run.created_at
        found.append(rows.of_run(retries_before(since, tries[each.parent_id, each.parent_step])))
        for step in steps[pk]:
            found.append(rows.of_step(step, tries[pk, step.number].index(step), since))
            since = step.ended_at
        if has_unfinished_step(each) and len(tries[pk, each.step + 1]) <= each.retries:
            found.append(rows.of_unfinished_step(since))
    calls = read(Call.objects.filter(run__in=family), only_content=("arguments",))
    for call, prompt, remedy in _with_memos(calls, memos):
        if call.run_id in of:
            retries = retries_before(call.started_at, tries[call.run_id, call.step])
            found.append(of[call.run_id].of_call(call, retries, receipts.get(call.pk), prompt, remedy))
    return _in_order(found, str(run.pk))


def _with_memos(calls: Iterable[Call], memos: Iterable[Memo]) -> Iterator[tuple[Call, Memo | None, Memo | None]]:
    """Each call, with the prompt and the remedy that stood when it was made. A retry may have replaced either since."""
    standing: dict[tuple[UUID, int], dict[str | None, Memo]] = defaultdict(dict)
    entries: list[Call | Memo] = [*calls, *memos]
    for entry in sorted(entries, key=lambda entry: entry.pk):
        noted = standing[entry.run_id, entry.step]
        if isinstance(entry, Memo):
            noted[entry.position] = entry
            continue
        yield entry, noted.get(prompt_position(entry)), noted.get(remedy_position(entry, 1))
        noted.pop(remedy_position(entry, 0), None)  # it was about an earlier reply in this place


def _in_order(found: list[Span], top: str) -> list[Span]:
    inside: dict[str | None, list[Span]] = defaultdict(list)
    for span in sorted(found, key=lambda span: span.started_at):
        inside[span.parent_id].append(span)
    ordered, stack = [], [span for span in found if span.kind == "run" and span.fields["run"] == top]
    while stack:
        ordered.append(span := stack.pop())
        stack += reversed(inside[span.id])
    return ordered
