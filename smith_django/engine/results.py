"""What a kind of transition hands back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from smith_django import values
from smith_django.declare.context import Snapshot
from smith_django.journal import Cursor
from smith_django.store.writes import Op


@dataclass(frozen=True, kw_only=True, slots=True)
class StepResult:
    """What a step changes. All of it commits with the checkpoint."""

    #: None leaves the context as it was.
    context: Snapshot[Any] | None = None
    route: str | None = None
    #: True for a step that leaves the state alone, because `route` runs in its place.
    stays: bool = False
    output: values.Json = None
    outcome: dict[str, Any] | None = None
    messages: Sequence[dict[str, Any]] = ()
    ops: Sequence[Op] = ()


def output_into(cursor: Cursor, field: str | None, output: values.Json, **more: Any) -> StepResult:
    """The result of a step whose output may also go into a field of the context."""
    return StepResult(context=cursor.snapshot.updated({field: output}) if field else None, output=output, **more)
