"""`orchestrate`: decide, delegate, and decide again."""

from functools import partial
from itertools import count

from smith_django import values
from smith_django.agents import Answer, call_agent, check_workflow_input, user_turn
from smith_django.declare.orchestrate import Orchestrate
from smith_django.engine import patterns
from smith_django.engine.results import StepResult
from smith_django.errors import OrchestrationFailed
from smith_django.journal import Cursor
from smith_django.journal.branches import run_branches


def orchestrate(transition: Orchestrate, cursor: Cursor) -> StepResult:
    check_workflow_input(cursor)
    asked = patterns.opening(transition, cursor)
    limits = f"Most tasks in a round of delegation: {transition.max_tasks}. Most rounds: {transition.max_rounds}."
    turns = patterns.briefed(cursor, asked, limits)
    for number in count():
        deciding = cursor.at(number, "decide")
        answer = call_agent(deciding, transition.orchestrator, turns, shared=not transition.isolated)
        if answer.output.final is not None:
            break
        with deciding.blamed():  # so that an operator's retry asks for this decision again, and for nothing before it
            tasks = cursor.at(number, "tasks").remember(partial(_tasks, transition, number, answer))
        work = [partial(_work, transition, cursor.at(number, "task", index), task) for index, task in enumerate(tasks)]
        results = run_branches(cursor.journal, work, transition.concurrency)
        delegated = patterns.assistant_turn(answer.data | {"tasks": tasks})
        left = transition.max_rounds - number - 1
        status = f"Rounds of delegation left: {left}." if left else "No rounds are left. Give the final answer."
        turns += [delegated, user_turn({"results": results}), user_turn(status)]
    return patterns.conclude(transition, cursor, [*patterns.seed_of(answer), *asked], answer.data["final"])


def _tasks(transition: Orchestrate, number: int, answer: Answer) -> values.Json:
    who, decision = transition.orchestrator.name, answer.output
    if decision.stop is not None:
        raise OrchestrationFailed(f"{who} stopped: {decision.stop}", kind="stopped")
    if number >= transition.max_rounds:
        message = f"{who} had no final answer after the max_rounds of {transition.max_rounds}. Allow it more."
        raise OrchestrationFailed(message, kind="exhausted")
    if len(decision.tasks) > transition.max_tasks:
        message = (
            f"{who} asked for {len(decision.tasks)} tasks, and max_tasks is {transition.max_tasks}. Allow it more."
        )
        raise OrchestrationFailed(message, kind="too_many_tasks")
    return answer.data["tasks"]


def _work(transition: Orchestrate, cursor: Cursor, task: values.Json) -> values.Json:
    # Another attempt may put a different task in this place, and its tools must then get other idempotency keys.
    here = cursor.at(values.digest(task)[:16])
    task = patterns.passed_on(task, by=transition.orchestrator)
    answer = call_agent(here, transition.worker, [user_turn(task)])
    return {"task": task, "output": patterns.passed_on(answer.data, by=transition.worker)}
