"""What a follower or a sink is told about a run's streamed text."""

from dataclasses import dataclass
from typing import Literal

type Kind = Literal["delta", "reset", "finish", "fail", "end"]


@dataclass(frozen=True, kw_only=True)
class StreamEvent:
    """A step's text is its deltas since its last `reset`, and is provisional until its `finish`."""

    kind: Kind
    #: Pass it as `run.stream(after=...)` to go on from here.
    cursor: int
    step: int
    text: str = ""
    #: Why the text was reset, the type of a step's error, or at the `end` the run's status.
    reason: str = ""
    #: At the `end`: the last text was delivered, and no `finish` confirmed it.
    partial: bool = False
