"""Threads, locks and connections do not survive a fork, so each module that has some starts afresh in the child."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=reset)
