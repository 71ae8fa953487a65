"""Argument handling that several commands share."""

import math
from argparse import ArgumentTypeError
from typing import Any

from django.core.management import CommandError

from smith_django.declare import asking
from smith_django.declare.workflow import Workflow
from smith_django.errors import suggest


def workflow_named(name: str) -> type[Workflow[Any]]:
    if workflow := asking.find_workflow(name):
        return workflow
    known = [workflow.name for workflow in asking.declared_workflows()]
    raise CommandError(f"There is no workflow named {name!r}. {suggest(name, known)}")


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    if not 0 <= (value := float(text)) < math.inf:
        raise ArgumentTypeError(f"must be zero or more seconds, not {text!r}")
    return value
