"""`parallel` and `fan_out`, whose branches are threads of this worker or else runs of their own."""

from functools import partial

from smith_django.declare.branches import RunBranch
from smith_django.declare.parallel import FanOut, Parallel
from smith_django.engine import distributed
from smith_django.engine.branching import plan, reduce, run_branch
from smith_django.engine.results import StepResult
from smith_django.journal import Cursor
from smith_django.journal.branches import run_branches


def branch_out(transition: Parallel | FanOut, cursor: Cursor) -> StepResult:
    planned = plan(transition, cursor)
    if distributed.applies(transition, cursor):
        return reduce(transition, cursor, planned, distributed.gather(transition, cursor, planned))
    work = [partial(run_branch, transition, cursor, branch) for branch in planned.branches]
    return reduce(transition, cursor, planned, run_branches(cursor.journal, work, transition.concurrency))


def one_branch(transition: RunBranch, cursor: Cursor) -> StepResult:
    return distributed.run_assigned(cursor)
