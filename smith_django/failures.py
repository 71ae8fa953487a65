"""An exception as stored data. Nothing stored is ever imported or instantiated by name."""

import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from smith_django import errors, values

MAX_TEXT = 64 * 1024


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a step or a call failed: what `run.error` returns."""

    type: str
    message: str
    kind: str = ""
    retryable: bool = False
    details: Any = None
    #: The dotted names of the error's class and its bases, which is what `Retry(on=...)` matches.
    classes: list[str] = field(default_factory=list, repr=False)
    traceback: str = field(default="", repr=False)
    #: The part of the step's journal that it came from.
    position: str = field(default="", repr=False)
    #: Where other branches failed beside it, and whether each failure `is_circumstantial`.
    other_positions: dict[str, bool] = field(default_factory=dict, repr=False)
    #: Whether the user's code ran to its end, and it is only what that left that could not be used.
    ran: bool = field(default=False, repr=False)
    new_idempotency_key: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message.strip() else self.type

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(recorded := getattr(error, "_smith_failure", None), Failure):
            return recorded
        own = error if isinstance(error, errors.StepError) else errors.StepError("")
        message, details = "", None
        with suppress(Exception):  # a broken __str__ must not hide the failure
            message = str(error)[:MAX_TEXT]
        with suppress(ValueError, errors.TooLarge):
            details = values.to_json(own.details, "details", MAX_TEXT)
        # A retry policy names what the tool raised, not the wrapper.
        wrapped = error.__cause__ if isinstance(error, errors.ToolFailed) else None
        classes = [type(error), type(wrapped)] if wrapped else [type(error)]
        return cls(
            type=type(error).__name__,
            message=message,
            kind=str(own.kind)[:200],
            retryable=bool(own.retryable),
            details=details,
            classes=[dotted(base) for each in classes for base in each.__mro__[:-2]],
            traceback="".join(traceback.format_exception(error))[-MAX_TEXT:],
            ran="_smith_ran" in vars(error),
            new_idempotency_key=isinstance(error, errors.StepFailed) and error.new_idempotency_key,
        )

    def is_a(self, *classes: Any) -> bool:
        return any(dotted(cls) in self.classes for cls in classes)

    @property
    def is_circumstantial(self) -> bool:
        """Whether nothing that the step recorded is at fault, so that a retry can keep all that succeeded."""
        return self.is_a(errors.ProviderError, errors.BudgetExceeded, errors.ToolFailed, errors.ToolDenied)

    def as_error(self) -> errors.StepError:
        """An exception that stands for this failure, so that a replay fails as the first run did."""
        known = (getattr(errors, name.rpartition(".")[2], None) for name in self.classes if name.startswith(_OURS))
        cls = next((c for c in known if isinstance(c, type) and issubclass(c, errors.StepError)), errors.StepError)
        error = cls(self.message, retryable=self.retryable, kind=self.kind)
        error.details = self.details
        if isinstance(error, errors.ProviderError) and self.details:
            vars(error).update(self.details)
        vars(error)["_smith_failure"] = self
        return error

    def as_data(self) -> dict[str, Any]:
        return dict(vars(self))


_OURS = f"{errors.__name__}."


class after_running:
    """Marks what the block raises as `Failure.ran`. It is a class because every step enters it, and that is quicker."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            vars(error)["_smith_ran"] = True


def blame(error: BaseException, position: str) -> None:
    """Note the part of a journal that an error came from. The innermost part is the first to do so, and stands."""
    vars(error).setdefault("_smith_position", position)


def blame_beside(error: BaseException, others: Iterable[BaseException]) -> None:
    """Note where other branches failed too, so that one retry by an operator redoes them all."""
    blamed = [other for other in others if "_smith_position" in vars(other)]
    if positions := {vars(other)["_smith_position"]: Failure.of(other).is_circumstantial for other in blamed}:
        vars(error)["_smith_other_positions"] = positions


def as_blamed(error: BaseException, whole: str) -> Failure:
    """The failure of a step, placed where it was blamed, or else on the `whole` attempt."""
    notes = vars(error)
    position, others = notes.get("_smith_position", whole), notes.get("_smith_other_positions", {})
    return replace(Failure.of(error), position=position, other_positions=others)


def dotted(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__qualname__}"
