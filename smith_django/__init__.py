"""Durable multi-agent LLM workflows for Django."""

from smith_django.declare.agent import Agent
from smith_django.declare.artifacts import ArtifactRef
from smith_django.declare.budget import Budget, SharedBudget
from smith_django.declare.children import child, map, nested, spawn
from smith_django.declare.execute import execute
from smith_django.declare.optimize import Round, Verdict, optimize
from smith_django.declare.orchestrate import Decision, orchestrate
from smith_django.declare.parallel import fan_out, parallel
from smith_django.declare.pipeline import pipeline
from smith_django.declare.policies import Retry
from smith_django.declare.prepared import PreparedStep
from smith_django.declare.route import Classification, route
from smith_django.declare.step import Step, ToolCall
from smith_django.declare.streams import StreamEvent
from smith_django.declare.tools import tool
from smith_django.declare.transitions import compute, effect, move
from smith_django.declare.untrusted import Untrusted
from smith_django.declare.waits import Waiting, delay, wait
from smith_django.declare.workflow import Workflow
from smith_django.declare.wrapping import fence
from smith_django.errors import KeyConflict, RunFailed, SmithError, ToolError

__all__ = [
    "Agent",
    "ArtifactRef",
    "Budget",
    "Classification",
    "Decision",
    "KeyConflict",
    "PreparedStep",
    "Retry",
    "Round",
    "RunFailed",
    "SharedBudget",
    "SmithError",
    "Step",
    "StreamEvent",
    "ToolCall",
    "ToolError",
    "Untrusted",
    "Verdict",
    "Waiting",
    "Workflow",
    "child",
    "compute",
    "delay",
    "effect",
    "execute",
    "fan_out",
    "fence",
    "map",
    "move",
    "nested",
    "optimize",
    "orchestrate",
    "parallel",
    "pipeline",
    "route",
    "spawn",
    "tool",
    "wait",
]
