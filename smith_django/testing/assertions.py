"""Assertions on a run. Each reloads it first, and tells the run's whole story when it fails."""

from decimal import Decimal

from smith_django import values
from smith_django.declare.tools import Tool
from smith_django.declare.waits import Wait
from smith_django.errors import suggest
from smith_django.models import Call, Run

# unittest and pytest leave this module's frames out of a failure's traceback.
__unittest = __tracebackhide__ = True


def assert_status(run: Run, status: str, *, state: str | None = None) -> None:
    if status not in Run.Status.values:
        raise ValueError(f"There is no status {status!r}. {suggest(status, Run.Status.values)}")
    run.refresh_from_db()
    _compare(run, status=(status, run.status), state=(state, run.state))


def assert_steps(run: Run, *transitions: str) -> None:
    """Exactly these transitions have succeeded, in this order."""
    if not all(isinstance(name, str) for name in transitions):
        raise TypeError('assert_steps takes each name by itself, such as assert_steps(run, "draft", "post").')
    run.refresh_from_db()
    succeeded = [step.transition for step in run.steps.all() if not step.error]
    _compare(run, steps=(list(transitions), succeeded))


def assert_waiting(
    run: Run, *, at: str | None = None, signal: str | None = None, approval: Tool | str | None = None
) -> None:
    """The run is waiting: `at` that transition, for that `signal`, or for `approval` to call that tool."""
    run.refresh_from_db()
    transition = run.workflow_class._meta.transitions.get(run.next_transition)
    tool = approval.name if isinstance(approval, Tool) else approval
    tools = [pending.tool for pending in run.approvals]
    _compare(
        run,
        status=("waiting", run.status),
        transition=(at, run.next_transition),
        signal=(signal, transition.event if isinstance(transition, Wait) else "none"),
        approval=(tool, tool if tool in tools else tools or "none"),
    )


def assert_usage(
    run: Run,
    *,
    cost: Decimal | str | int | None = None,
    tokens: int | None = None,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    tool_calls: int | None = None,
    requests: int | None = None,
) -> None:
    """The run and its descendants have used exactly these amounts. `requests` counts failed ones too."""
    if all(amount is None for amount in (cost, tokens, input_tokens, output_tokens, tool_calls, requests)):
        raise TypeError("assert_usage needs something to check, such as tokens=120.")
    run.refresh_from_db()
    usage = run.usage
    _compare(
        run,
        cost=(None if cost is None else Decimal(str(cost)), usage.cost if usage.complete else "unknown (no price)"),
        tokens=(tokens, usage.tokens),
        input_tokens=(input_tokens, usage.input_tokens),
        output_tokens=(output_tokens, usage.output_tokens),
        tool_calls=(tool_calls, usage.tool_calls),
        requests=(requests, _count_requests(run)),
    )


def _count_requests(run: Run) -> int:
    relatives = Run.objects.filter(root=run.lineage[0]).without_payloads()
    family = [run.pk, *(each.pk for each in relatives if run.pk in each.lineage)]
    return int(Call.objects.filter(run__in=family, kind=Call.Kind.MODEL).count())


def _compare(run: Run, **pairs: tuple[object, object]) -> None:
    """Each pair is what was expected, or None for anything, and what was found."""
    wrong = [
        f"Expected {name} {expected}, but found {found}."
        for name, (expected, found) in pairs.items()
        if expected is not None and expected != found
    ]
    if wrong:
        story = [f"{run.workflow} is {run.status} in the state {run.state!r}. {run.reason}".rstrip()]
        story += [f"  {step}: {step.error or step.status}" for step in run.steps.all()]
        if run.status == Run.Status.QUEUED:
            story.append("A queued run does not move until you call kit.drain().")
        raise AssertionError("\n".join(map(values.one_line, wrong + story)))
