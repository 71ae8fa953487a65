"""The three parts of a `parallel` or `fan_out`: plan the branches, run one, and reduce their outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from string.templatelib import Template
from typing import Any

from pydantic import BaseModel

from smith_django import conf, values
from smith_django.agents import attachments, call_agent, check_workflow_input, user_turn
from smith_django.agents.guardrails import check_input
from smith_django.agents.history import without
from smith_django.declare import templates, untrusted
from smith_django.declare.agent import Agent
from smith_django.declare.parallel import FanOut, Parallel
from smith_django.declare.transitions import read_input
from smith_django.declare.wrapping import fence, wrap_file
from smith_django.engine import patterns
from smith_django.engine.results import StepResult
from smith_django.errors import StepError, TooLarge
from smith_django.journal import Cursor, Held
from smith_django.journal.cursor import RESTART
from smith_django.providers import Message


@dataclass(frozen=True)
class Branch:
    #: Its name or its index, which is also its place in the journal.
    key: str
    agent: type[Agent[Any]]
    turns: Sequence[Message]


@dataclass(frozen=True)
class Plan:
    branches: Sequence[Branch]
    #: The turns that every branch begins with.
    common: Sequence[Message]
    #: What the history shows the step was asked.
    asked: Sequence[Message]


@dataclass(frozen=True)
class Done:
    """What a branch hands back, all of it JSON."""

    output: values.Json
    seed: Sequence[Message]


def plan(transition: Parallel | FanOut, cursor: Cursor) -> Plan:
    """Check the input and settle the branches, before any of them spends anything."""
    check_workflow_input(cursor)
    for agent in transition.agents():
        check_input(cursor, agent._meta.guardrails.input)
    common, here = patterns.opening(transition, cursor), cursor.at("plan")
    if isinstance(transition, FanOut):
        agents = {name: agent.name for name, agent in transition.branches.items()}
        if here.remember(lambda: agents) != agents:
            raise Held(f"The branches of {transition.name} have changed since the step began. {RESTART}")
        return Plan([Branch(name, agent, common) for name, agent in transition.branches.items()], common, common)
    work = here.remember(lambda: cursor.lease.invoke(_read_work, transition, cursor))
    if isinstance(work, int):
        return Plan([Branch(str(index), transition.agent, common) for index in range(work)], common, common)
    turns = (user_turn(each["item"]) | without(each, "item") for each in work)
    branches = [Branch(str(index), transition.agent, [*common, turn]) for index, turn in enumerate(turns)]
    return Plan(branches, common, [*common, user_turn([each["item"] for each in work])])


def run_branch(transition: Parallel | FanOut, cursor: Cursor, branch: Branch) -> Done:
    answer = call_agent(cursor.at("branch", branch.key), branch.agent, branch.turns, shared=not transition.isolated)
    return Done(answer.data, patterns.seed_of(answer))


def reduce(transition: Parallel | FanOut, cursor: Cursor, planned: Plan, done: Sequence[Done]) -> StepResult:
    named = {branch.key: each.output for branch, each in zip(planned.branches, done, strict=True)}
    output = named if isinstance(transition, FanOut) else list(named.values())
    return patterns.conclude(transition, cursor, [*(done[0].seed if done else ()), *planned.asked], output)


def _read_work(transition: Parallel, cursor: Cursor) -> int | list[dict[str, Any]]:
    """A count; or for each branch its "item", with any "attachments" that the item holds."""
    # A function may cut an untrusted text into pieces, so it sees the plain text, and each piece is wrapped afterwards.
    context, is_field = cursor.context(), isinstance(transition.inputs, str)
    if isinstance(work := _count_or_items(transition, untrusted.wrapped(context) if is_field else context), int):
        return work
    must_wrap = not is_field and untrusted.has_fields(context)
    parts = [attachments.split(_as_template(item) if must_wrap else item) for item in work]
    what = f"The list of inputs of {transition.name}"
    items = values.to_json([said for said, _ in parts], what, conf.settings().MAX_CONTEXT_BYTES)
    planned = []
    for given, item, (_, files) in zip(work, items, parts, strict=True):
        if must_wrap and not templates.is_in(given):
            item, files = fence(user_turn(item)["content"]), [wrap_file(file) for file in files]
        planned.append({"item": item} | ({"attachments": files} if files else {}))
    return attachments.recorded(cursor.run, planned)


def _as_template(item: Any) -> Any:
    """An item that has a template in it becomes one, in which all but the literal text is data."""
    return t"{item}" if templates.is_in(item) else item


def _count_or_items(transition: Parallel, context: Any) -> int | list[Any]:
    given = transition.count if transition.inputs is None else transition.inputs
    value = given if isinstance(given, int | None) else read_input(given, context)
    if transition.inputs is None:
        if isinstance(value, bool) or not isinstance(value, int) or value < 0:
            raise StepError(f"The count of {transition.name} must be a whole number of 0 or more; got {value!r:.100}.")
        _check_size(transition, value)
        return value
    if isinstance(value, str | bytes | Template | Mapping | BaseModel) or not isinstance(value, Iterable):
        raise StepError(f"The inputs of {transition.name} must be a list, not {type(value).__name__}.")
    items = list(islice(value, transition.max_branches + 1))
    _check_size(transition, len(items))
    for index, item in enumerate(items):
        if item is None or (isinstance(item, str) and not item.strip()):
            raise StepError(f"Item {index} of the inputs of {transition.name} is blank. Leave such items out.")
    return items


def _check_size(transition: Parallel, branches: int) -> None:
    if branches > transition.max_branches:
        raise TooLarge(
            f"{transition.name} would have more than its max_branches of {transition.max_branches:,}, "
            "so none was started. Raise that, or give it less to do."
        )
