"""The limits that a run starts with, and the tool calls that count against them."""

from collections.abc import Sequence
from typing import Any

from smith_django.budgets import waiting
from smith_django.budgets.ledgers import keys_of
from smith_django.declare.budget import Budget
from smith_django.declare.workflow import Workflow
from smith_django.errors import InvalidInput, InvalidOperation
from smith_django.models import Run
from smith_django.store import commit
from smith_django.store.writes import Op, Update, add, room_for


def columns(workflow: type[Workflow[Any]], context: Any, owner: Any, ledgers: Sequence[str] | None) -> dict[str, Any]:
    """The budget columns of a new run. `context` is its `Snapshot`."""
    derived = () if workflow.ledgers is Workflow.ledgers else workflow().ledgers(context.take(), owner)
    if derived is None:  # a forgotten `return` must not lift a tenant's limit
        raise InvalidInput(f"{workflow.__name__}.ledgers returned None. Return its ledgers, or [] for none.")
    keys = keys_of(ledgers, derived)
    return _limits(workflow.budget) | ({"ledger_keys": keys} if keys else {})


def set_budget(run: Run, budget: Budget) -> None:
    if not isinstance(budget, Budget) or not (limits := _limits(budget)):
        raise InvalidInput('set_budget takes a smith.Budget with the new limits, such as smith.Budget(cost="1.00").')
    if not commit.write([Update(Run, run.pk, limits, required=True)], patience=10):
        raise InvalidOperation(f"Run {run.pk} has been deleted.")
    waiting.wake_for_run(run)
    commit.persist(run.refresh_from_db)


def _limits(budget: Budget) -> dict[str, Any]:
    given = {
        "cost_limit": budget.cost,
        "token_limit": budget.tokens,
        "tool_call_limit": budget.tool_calls,
        "time_limit": budget.wall_clock,
    }
    return {name: value for name, value in given.items() if value is not None}


def count_tool_call(run: Run) -> list[Op]:
    """Ops for a tool's start write, which refuse it when the run or an ancestor has no calls left."""
    return [
        Update(Run, pk, {"tool_calls": add(1)}, {"tool_call_limit": room_for(1, "tool_calls")}, required=True)
        for pk in run.lineage
    ]
