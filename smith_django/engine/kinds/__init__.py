"""`perform` does a step's work, with one function for each kind of transition."""

from collections.abc import Callable, Mapping
from typing import Any

from smith_django.declare.branches import RunBranch
from smith_django.declare.children import Child, Map, Nested, Spawn
from smith_django.declare.execute import Execute
from smith_django.declare.optimize import Optimize
from smith_django.declare.orchestrate import Orchestrate
from smith_django.declare.parallel import FanOut, Parallel
from smith_django.declare.pipeline import Handover
from smith_django.declare.route import Route
from smith_django.declare.transitions import Compute, Effect, Move, Transition
from smith_django.declare.waits import Delay, Wait
from smith_django.engine.kinds import children, execute, methods, optimize, orchestrate, parallel, route, waits
from smith_django.engine.results import StepResult
from smith_django.journal import Cursor

_KINDS: Mapping[type[Transition], Callable[[Any, Cursor], StepResult]] = frozendict(
    {
        Move: methods.move,
        Compute: methods.compute,
        Effect: methods.effect,
        Execute: execute.execute,
        Handover: execute.handover,
        Route: route.route,
        Parallel: parallel.branch_out,
        FanOut: parallel.branch_out,
        RunBranch: parallel.one_branch,
        Optimize: optimize.optimize,
        Orchestrate: orchestrate.orchestrate,
        Wait: waits.wait,
        Delay: waits.delay,
        Nested: children.nested,
        Child: children.child,
        Map: children.map_items,
        Spawn: children.spawn,
    }
)


def perform(transition: Transition, cursor: Cursor) -> StepResult:
    """Do a step's work, replaying what the journal has."""
    return _KINDS[type(transition)](transition, cursor)
