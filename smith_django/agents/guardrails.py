"""Runs guardrails. They fail closed: a check passes only by returning None or True."""

from collections.abc import Sequence
from copy import deepcopy
from string.templatelib import Template
from typing import Any

from smith_django.declare.guardrails import Check
from smith_django.declare.templates import as_message
from smith_django.errors import GuardrailFailed, ToolError
from smith_django.journal import Cursor


def check_workflow_input(cursor: Cursor) -> None:
    """Run the workflow's own input guardrails on the context. Call this once, before a step's agents."""
    check_input(cursor, cursor.lease.workflow._meta.guardrails.input)


def check_workflow_output(cursor: Cursor, output: Any) -> None:
    """Run the workflow's own output guardrails on what the step is about to keep."""
    check_output(cursor, cursor.lease.workflow._meta.guardrails.output, output)


def check_input(cursor: Cursor, checks: Sequence[Check]) -> None:
    for check in checks:
        enforce(cursor, "input", check, cursor.context())


def check_output(cursor: Cursor, checks: Sequence[Check], output: Any) -> None:
    for check in checks:
        enforce(cursor, "output", check, deepcopy(output), cursor.context())


def enforce(cursor: Cursor, kind: str, check: Check, *arguments: Any) -> None:
    """Raise `GuardrailFailed` unless the check passes. A tool's check may raise `ToolError` instead."""
    rejected = f"The {kind} guardrail {getattr(check, '__name__', type(check).__name__)} rejected it"
    try:
        verdict = cursor.lease.invoke(check, *arguments)
    except GuardrailFailed:
        raise
    except Exception as error:
        if kind == "tool" and isinstance(error, ToolError):
            raise
        raise GuardrailFailed(f"{rejected}: {as_message(error) or type(error).__name__}", kind=kind) from error
    if verdict is not None and verdict is not True:
        why = f": {as_message(verdict)}" if isinstance(verdict, str | Template) else "."
        raise GuardrailFailed(rejected + why, kind=kind)
