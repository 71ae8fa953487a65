"""`optimize`: generate and judge, round by round, keeping every verdict."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ValidationError

from smith_django import changes, conf, values
from smith_django.agents import call_agent, check_workflow_input, user_turn
from smith_django.agents.prompt import is_tool_work
from smith_django.artifacts import writing
from smith_django.declare import templates, untrusted
from smith_django.declare.context import Snapshot, describe_problems
from smith_django.declare.optimize import Hook, Optimize, Round, Verdict
from smith_django.declare.wrapping import fence
from smith_django.engine import patterns
from smith_django.engine.results import StepResult
from smith_django.errors import OptimizationFailed, StepError
from smith_django.journal import Cursor
from smith_django.models import Evaluation, clock
from smith_django.providers import Message
from smith_django.store.writes import Insert

MAX_VERDICT_BYTES = conf.MIB

#: For each way of ending with no acceptance: the option that says what to do then, and what to tell the user.
_EXITS = {
    "converged": ("on_converged", "it had converged"),
    "threshold": ("on_threshold", "its score had stopped moving"),
    "exhausted": ("on_exhaustion", "max_rounds allows no more"),
}


def optimize(transition: Optimize, cursor: Cursor) -> StepResult:
    check_workflow_input(cursor)
    asked = turns = patterns.opening(transition, cursor)
    verdicts: list[Verdict] = []
    while True:
        here = cursor.at(len(verdicts))
        answer = call_agent(here.at("generate"), transition.generator, turns, shared=not transition.isolated)
        candidate, opened = answer.data, [*patterns.seed_of(answer), *asked]
        snapshot, verdict = _judge(transition, here, candidate, verdicts)
        cursor = cursor.seeing(snapshot)
        verdicts.append(verdict)
        if verdict.accept:
            return patterns.conclude(transition, cursor, opened, candidate)
        if ending := _ending(transition, verdicts):
            snapshot, output = _exit(transition, cursor, ending, candidate, verdicts)
            return patterns.conclude(transition, cursor.seeing(snapshot), opened, output)
        # A generator that is not shown the tools it has called would call them again.
        tool_work = filter(is_tool_work, answer.messages)
        turns = _revision([*asked, *tool_work], candidate, verdict)


def _revision(asked: Sequence[Message], candidate: values.Json, verdict: Verdict) -> list[Message]:
    said = fence(verdict.feedback) if "feedback" in untrusted.fields_of(type(verdict)).marked else verdict.feedback
    feedback = user_turn(f"That was not accepted. Revise it, and give the whole of it again.\n\n{said}")
    return [*asked, patterns.assistant_turn(candidate), feedback]


def _ending(transition: Optimize, verdicts: Sequence[Verdict]) -> str | None:
    if verdicts[-1].converged:
        return "converged"
    scores = [Decimal(str(each.score)) for each in verdicts[-2:] if each.score is not None]
    # In floats, the step from 0.6 to 0.7 is less than 0.1.
    if len(scores) == 2 and abs(scores[1] - scores[0]) < Decimal(str(transition.improvement_threshold or 0)):
        return "threshold"
    return "exhausted" if len(verdicts) >= transition.max_rounds else None


# Verdicts


def _judge(
    transition: Optimize, cursor: Cursor, candidate: values.Json, verdicts: Sequence[Verdict]
) -> tuple[Snapshot[Any], Verdict]:
    """Return the context as `before_eval` left it, and the round's verdict."""
    number, rejection = len(verdicts), None
    if transition.before_eval:
        state = _state(transition, cursor, number, candidate, verdicts)
        snapshot, rejection = _call(cursor.at("before_eval"), transition.before_eval, state, transition, _as_rejection)
        cursor = cursor.seeing(snapshot)
    if rejection:
        source, data, verdict = Evaluation.Source.BEFORE_EVAL, rejection, Verdict.model_validate(rejection)
    else:
        shown = patterns.passed_on(candidate, by=transition.generator)

        def turns() -> list[Message]:
            return [*patterns.turns_from(transition.evaluator_context, cursor), user_turn(shown)]

        answer = call_agent(cursor.at("evaluate"), transition.evaluator, turns)
        source, data, verdict = Evaluation.Source.EVALUATOR, answer.data, answer.output
    _store(cursor.at("verdict"), number, source, data, verdict)
    return cursor.snapshot, verdict


def _store(cursor: Cursor, number: int, source: str, data: values.Json, verdict: Verdict) -> None:
    if cursor.position in cursor.journal.memos:
        return
    row = {
        "run_id": cursor.run.pk,
        "step": cursor.journal.step,
        "transition": cursor.run.next_transition,
        "attempt": cursor.attempt,
        "round": number,
        "source": str(source),
        "verdict": data,
        "accepted": verdict.accept,
        "score": verdict.score,
        "created_at": clock.timestamp(),
    }
    cursor.note(None)  # it commits with the row, and so tells a replay that the row is there
    cursor.journal.write([Insert(Evaluation, row)])


def _as_rejection(transition: Optimize, returned: object) -> values.Json:
    if returned is None:
        return None
    where = f"The before_eval of {transition.name}"
    if not isinstance(returned, BaseModel | Mapping):
        raise StepError(f"{where} returned a {type(returned).__name__}. Return None, or a smith.Verdict that rejects.")
    what = f"The verdict from the before_eval of {transition.name}"
    try:
        data = values.to_json(templates.render(returned), what, MAX_VERDICT_BYTES)
        verdict = Verdict.model_validate(data)
    except ValidationError as error:
        raise StepError(f"{where} returned a verdict that is not valid: {describe_problems(error)}.") from None
    if verdict.accept:
        return None  # only the evaluator can accept
    if transition.improvement_threshold is not None and verdict.score is None:
        raise StepError(f"{where} gave no score, which improvement_threshold needs.")
    return data


# Exits


def _exit(
    transition: Optimize, cursor: Cursor, ending: str, candidate: values.Json, verdicts: Sequence[Verdict]
) -> tuple[Snapshot[Any], values.Json]:
    option, why = _EXITS[ending]
    if (mode := getattr(transition, option)) == "return_last":
        return cursor.snapshot, candidate
    if callable(mode):
        state = _state(transition, cursor, len(verdicts) - 1, candidate, verdicts)
        return _call(cursor.at("exit"), mode, state, transition, _as_output)
    raise OptimizationFailed(
        f"{transition.name} had no candidate accepted by round {len(verdicts)}, and {why}. "
        f'See run.evaluations for why; to keep the last one, set {option}="return_last".',
        kind=ending,
    )


def _as_output(transition: Optimize, returned: object) -> values.Json:
    expected = transition.generator._meta.output_type or str
    if not isinstance(returned, expected):
        raise StepError(
            f"An exit callback of {transition.name} returned a {type(returned).__name__}. "
            f"Return the step's output, which is a {expected.__name__}."
        )
    return values.to_json(returned, f"The output of {transition.name}", conf.settings().MAX_CONTEXT_BYTES)


# The user's functions


def _state(
    transition: Optimize, cursor: Cursor, number: int, candidate: values.Json, verdicts: Sequence[Verdict]
) -> Round[Any]:
    return Round(
        cursor.context(), cursor, number, cursor.lease.invoke(transition.revive, candidate), deepcopy(verdicts)
    )


def _call(
    cursor: Cursor, hook: Hook, state: Round[Any], transition: Optimize, read: Callable[[Optimize, object], values.Json]
) -> tuple[Snapshot[Any], values.Json]:
    """Call `hook` once. Return the context that it left, and what `read` made of its return value."""
    before = cursor.snapshot

    def call() -> dict[str, Any]:
        returned = cursor.lease.invoke(hook, state)
        value, after = read(transition, returned), before.kind.snapshot(state.context)
        writing.keep(cursor.run, [returned, after.uploads])
        return {"value": value, "changes": changes.diff(before.data, after.data)}

    with cursor.blamed():
        found = cursor.remember(call)
    after = Snapshot(before.kind, changes.apply(before.data, found["changes"])) if found["changes"] else before
    return after, found["value"]
