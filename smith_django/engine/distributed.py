"""Runs the branches of a `parallel` or `fan_out` as child runs, each on any worker."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

from smith_django import values
from smith_django.declare import branches
from smith_django.declare.agent import Agent
from smith_django.declare.context import Snapshot
from smith_django.declare.definition import describe
from smith_django.declare.parallel import FanOut, Parallel
from smith_django.engine import children, fitting
from smith_django.engine.branching import Branch, Done, Plan, run_branch
from smith_django.engine.results import StepResult
from smith_django.errors import ChildFailed, StepError
from smith_django.journal import Cursor, Held
from smith_django.journal.cursor import RESTART
from smith_django.models import Run, clock
from smith_django.store import commit


def applies(transition: Parallel | FanOut, cursor: Cursor) -> bool:
    """A step goes on as it began, whatever a deploy has changed, or its branches would all be run again."""
    if cursor.at("launch").position in cursor.journal.memos:
        return True
    in_process = f"{cursor.at('branch').position}/"
    return transition.distributed and not any(position.startswith(in_process) for position in cursor.journal.memos)


def gather(transition: Parallel | FanOut, cursor: Cursor, planned: Plan) -> Sequence[Done]:
    """Launch the branches, pause until every one has ended, and return what they gave in the order declared."""
    digests = {agent: _digest(cursor, agent) for agent in transition.agents()}
    agents = sorted(digests.values())
    noted = cursor.at("agents").remember(lambda: {"agents": agents, "at": clock.timestamp().timestamp()})
    if noted["agents"] != agents:
        changed = f"An agent of {transition.name} has changed since its branches were planned."
        fitting.leave_to_newer_code(cursor.run, noted["at"], changed)
        raise Held(f"{changed} {RESTART}")

    workflow = branches.workflow_for(type(cursor.lease.workflow))

    def rows() -> list[dict[str, Any]]:
        shared = {"opening": cursor.at("input").position}
        given = (
            shared | {"key": branch.key, "agent": digests[branch.agent], "turns": branch.turns[len(planned.common) :]}
            for branch in planned.branches
        )
        return [children.child_row(cursor, workflow, workflow._meta.context.accept(each)[0]) for each in given]

    runs, _ = children.launch(cursor, rows, concurrency=transition.concurrency, on_clock=workflow)
    runs = runs.order_by("item")
    with cursor.at("outcome").blamed():
        children.wait_for(cursor, runs)
        # The first in the order declared, and so the same whichever failed first.
        if failed := commit.persist(runs.exclude(status=Run.Status.SUCCEEDED).first):
            if failed.status == Run.Status.FAILED:
                raise failed.error.as_error()
            message = f"The branch {failed.input['key']} of {transition.name} was cancelled. {failed.reason}"
            raise ChildFailed(message.strip(), details={"run": str(failed.pk)})
    outputs = commit.persist(lambda: list(runs.values_list("output_data", flat=True)))
    seed = commit.persist(lambda: runs.first().context_data()["seed"]) if outputs else []
    return [Done(output, seed) for output in outputs]


def run_assigned(cursor: Cursor) -> StepResult:
    """The step of a branch's own run. Its agent sees the parent's context and history."""
    run, lease, assignment = cursor.run, cursor.lease, cursor.context()
    parent = run.parent = commit.persist(Run.objects.without_payloads().filter(pk=run.lineage[-2]).get)
    if parent.step + 1 != run.parent_step:
        raise StepError(f"The step of run {parent.pk} that planned this branch has ended. Retry that run instead.")
    try:
        name, context = _shared(parent.pk, run.launch, cursor.snapshot.kind)
        transition, agent = _as_planned(cursor, parent.workflow_class._meta.transitions[name], assignment)
    except fitting.Misfit as misfit:
        fitting.leave_to_newer_code(parent, run.created_at.timestamp(), str(misfit))
        raise Held(
            f"{misfit} Deploy the code that it was planned under and call retry(); "
            "or cancel the parent's live children, and then call retry(restart=True) on the parent."
        ) from None
    if not transition.isolated:
        lease.history_of, run.message_count = parent, parent.message_count
    opening = parent.memos.filter(step=run.parent_step, position=assignment.opening, current=True)
    turns = [*(commit.persist(opening.values_list("value", flat=True).first) or ()), *assignment.turns]
    done = run_branch(transition, cursor.seeing(context), Branch(assignment.key, agent, turns))
    seeded = cursor.snapshot.updated({"seed": done.seed}) if done.seed and run.item == 0 else None
    return StepResult(context=seeded, output=done.output)


@lru_cache(maxsize=4)
def _shared(parent: UUID, launch: UUID, loaded: object) -> tuple[str, Snapshot[Any]]:
    """The parent's transition and context, which under one launch change only if the code is `loaded` anew."""
    return fitting.fit(commit.persist(Run.objects.filter(pk=parent).get))[1:]


def _as_planned(cursor: Cursor, transition: Any, assignment: Any) -> tuple[Parallel | FanOut, type[Agent[Any]]]:
    if isinstance(transition, Parallel | FanOut):
        agent = transition.agent if isinstance(transition, Parallel) else transition.branches.get(assignment.key)
        if agent and _digest(cursor, agent) == assignment.agent:
            return transition, agent
    raise fitting.Misfit(f"The agent of the branch {assignment.key} has changed since the branch was planned.")


def _digest(cursor: Cursor, agent: type[Agent[Any]]) -> str:
    """The workflow's `version` stands for the code of the agent's methods and tools."""
    return values.digest(describe([agent, cursor.lease.workflow.version]))
