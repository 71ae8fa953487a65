"""`Retry`, and the checks on the counts and durations that declarations take."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from smith_django.errors import DeclarationError
from smith_django.failures import Failure

type Duration = timedelta | float
MAX_ATTEMPTS = 100
MAX_SECONDS = 100 * 365 * 86_400


def seconds(duration: Duration, what: str) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_SECONDS:
        raise DeclarationError(f"{what} must be a timedelta or seconds, from zero to a century; got {duration!r}.")
    return float(value)


def check_count(value: object, what: str, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        bounds = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise DeclarationError(f"{what} must be a whole number {bounds}; got {value!r}.")


@dataclass(frozen=True)
class Retry:
    """Start a failed step over, up to `attempts` times in all.

    The delay starts at `backoff`, doubles, gains up to `jitter`, and never passes `max_delay`.
    With no `on`, only errors marked retryable are retried.
    """

    attempts: int = 3
    on: type[Exception] | Sequence[type[Exception]] = ()
    backoff: Duration = 0
    jitter: Duration = 0
    max_delay: Duration = timedelta(days=1)
    new_idempotency_key_on: type[Exception] | Sequence[type[Exception]] = ()

    def __post_init__(self) -> None:
        check_count(self.attempts, "Retry.attempts", most=MAX_ATTEMPTS)
        for name in ("backoff", "jitter", "max_delay"):
            seconds(getattr(self, name), f"Retry.{name}")
        for cls in (*_classes(self.on), *_classes(self.new_idempotency_key_on)):
            if not (isinstance(cls, type) and issubclass(cls, Exception)):
                raise DeclarationError(f"Retry takes exception classes, such as on=[TimeoutError]; got {cls!r}.")

    def covers(self, failure: Failure) -> bool:
        return failure.is_a(*_classes(self.on)) if self.on else failure.retryable

    def rotates_keys(self, failure: Failure) -> bool:
        return failure.is_a(*_classes(self.new_idempotency_key_on))

    def delay(self, failed_attempt: int) -> float:
        doubled = seconds(self.backoff, "backoff") * 2.0 ** (failed_attempt - 1)
        return min(doubled + random.uniform(0, seconds(self.jitter, "jitter")), seconds(self.max_delay, "max_delay"))


def _classes(given: type[Exception] | Sequence[type[Exception]]) -> Sequence[type[Exception]]:
    return given if isinstance(given, Sequence) else [given]
