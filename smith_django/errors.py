"""Every error that smith_django raises, arranged by what callers catch.

SmithError
    ConfigurationError          the SMITH setting or the database is wrong
        DeclarationError        a workflow, agent or tool is declared wrongly
    InvalidInput                the caller's data was refused, and nothing was stored
        KeyConflict
    InvalidOperation            the run's status, or the caller's transaction, forbids this
    RunError                    carries the run, as `.run`
        RunFailed
        RunUnfinished
    StepError                   fails a step; stored as the run's `error`
        InvalidRoute
            UnroutedStep
        BudgetExceeded
            DeadlineExceeded
        AgentError              an agent could not produce its output
            ProviderError
            OutputError         OutputBlank, OutputInvalid, OutputRefused and OutputTruncated
        ...                     and the rest of this module, each directly beneath it
    ToolError                   raised by a tool, and shown to the model
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

if TYPE_CHECKING:
    from smith_django.models import Run


def suggest(word: object, choices: Iterable[str]) -> str:
    """End an error message with the nearest valid choice, or else the first few."""
    options = sorted(choices)
    by_case = {option.lower(): option for option in options}
    if nearest := get_close_matches(str(word)[:200].lower(), by_case, n=1):
        return f"Did you mean {by_case[nearest[0]]!r}?"
    if not options:
        return "There are none to choose from."
    return f"Choose from {', '.join(map(repr, options[:12]))}{', ...' if len(options) > 12 else '.'}"


class SmithError(Exception):
    """The root of the tree."""


class ConfigurationError(SmithError, ImproperlyConfigured):
    """The SMITH setting or the database is wrong."""


class DeclarationError(ConfigurationError):
    """A workflow, agent or tool is declared wrongly."""


class InvalidInput(SmithError, ValueError):
    """The caller's data was refused, and nothing was stored."""


class KeyConflict(InvalidInput):
    """The key already names a run that was started with different input."""


class InvalidOperation(SmithError):
    """The run's status, or the caller's transaction, forbids this."""


class RunError(SmithError):
    """A run that the caller was waiting for gave no result."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message, run)
        self.run = run

    def __str__(self) -> str:
        return str(self.args[0])


class RunFailed(RunError):
    """A step failed, and no transition handled the failure."""


class RunUnfinished(RunError):
    """The run was deleted; or `Agent.ask` has no output, because its run is waiting, held or cancelled."""


class ToolError(SmithError):
    """Raise this in a tool to show the message to the model and let it go on."""


class StepError(SmithError):
    """Fails a step. A `Retry` that names no errors retries those that are `retryable`."""

    retryable = False

    def __init__(self, message: str, *, retryable: bool | None = None, kind: str = "", details: Any = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.details = details
        if retryable is not None:
            self.retryable = retryable


class StepFailed(StepError):
    """The step's own code called `step.fail`."""

    new_idempotency_key = False


class InvalidContext(StepError):
    """The step left a context that does not validate, or cannot be stored exactly."""


class InvalidRoute(StepError):
    """The step routed to a transition that cannot follow it."""


class UnroutedStep(InvalidRoute):
    """The step declares `routes` and took none of them."""


class TooManySteps(StepError):
    """The run reached its workflow's `max_steps`."""


class TooLarge(StepError):
    """A value is past its limit of size or nesting."""


class ArtifactUnavailable(StepError):
    """A file cannot be read or attached. `kind` is not_found, missing, damaged or invalid."""


class BudgetExceeded(StepError):
    """A call does not fit what is left of a budget, so it was not made."""


class DeadlineExceeded(BudgetExceeded):
    """The budget's `wall_clock` has run out."""


class GuardrailFailed(StepError):
    """A guardrail rejected an input, an output or a tool call."""


class ToolDenied(StepError):
    """A tool's `authorize` function refused the call."""


class ToolFailed(StepError):
    """A tool raised an error other than `ToolError`."""


class WaitTimedOut(StepError):
    """A wait with no `on_timeout` reached its deadline."""


class ChildFailed(StepError):
    """A child run failed, or was cancelled."""


class OptimizationFailed(StepError):
    """`optimize` ended with no candidate accepted. `kind` is exhausted, converged or threshold."""


class OrchestrationFailed(StepError):
    """`orchestrate` ended with no final answer. `kind` is stopped, exhausted or too_many_tasks."""


class AgentError(StepError):
    """An agent could not produce its output."""


class ProviderError(AgentError):
    """One request to a model provider failed.

    `kind` is rate_limit, overloaded, auth, bad_request, context_length, not_found, server,
    connection, timeout or unsupported. `unbilled` is true only when the request is known to have cost nothing.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: str = "server",
        retryable: bool = False,
        unbilled: bool = False,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        details = {"unbilled": unbilled, "status": status, "retry_after": retry_after}
        super().__init__(message, retryable=retryable, kind=kind, details=details)
        self.unbilled = unbilled
        self.status = status
        self.retry_after = retry_after


class OutputError(AgentError):
    """The model replied, but not with something usable."""


class OutputBlank(OutputError):
    """The reply held no text."""

    retryable = True


class OutputInvalid(OutputError):
    """The reply does not fit the agent's output type."""


class OutputRefused(OutputError):
    """The model, or the provider's filter, refused to answer."""


class OutputTruncated(OutputError):
    """The reply was cut off at the output cap."""
