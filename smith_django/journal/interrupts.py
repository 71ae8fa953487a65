"""The ways in which a step stops without failing. None is an `Exception`, so user code cannot swallow one."""

import math
import time


class Interrupt(BaseException):
    """The step stops here, and will replay from its journal."""


class Paused(Interrupt):
    """Nothing more can be done until a nudge arrives or `seconds` pass. The run parks."""

    def __init__(self, reason: str, seconds: float = math.inf, awaiting: str = "timer") -> None:
        super().__init__(reason)
        self.reason = reason
        self.awaiting = awaiting
        self.until = time.monotonic() + seconds


class Held(Interrupt):
    """Only an operator can say how to go on. The message tells them how."""


class Released(Interrupt):
    """The worker is shutting down, and another must go on."""


class LeaseLost(Interrupt):
    """The run was taken over, cancelled or deleted."""
