"""Turns rows into spans. It reads nothing itself, so a stored trace and a live one are described alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from smith_django.failures import Failure
from smith_django.models import Call, Checkpoint, Memo, Receipt, Run
from smith_django.models.fields import tidy
from smith_django.tracing import sensitive
from smith_django.tracing.span import Span, Trace, row_id, step_id

WITHHELD = "[withheld]"
COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


@dataclass(frozen=True)
class Rows:
    """Describes the rows of one run."""

    run: Run
    with_content: bool

    def of_run(self, parent_retries: int) -> Span:
        run, trace = self.run, Trace.of(self.run)
        fields = {"state": run.state, "steps": run.step, "queue": run.queue}
        fields |= {
            "parent_run": run.parent_id and str(run.parent_id),
            "previous_run": run.after_id and str(run.after_id),
        }
        fields |= {name: getattr(run, name) for name in COUNTS}
        fields["cost"] = None if run.unpriced_calls else f"{tidy(run.cost):f}"
        content = {}
        if self.with_content:
            content = {"key": run.key, "input": run.input, "output": run.output_data, "reason": run.reason}
            content["error"] = self._message(run.error)
        return self._span(
            fields,
            content,
            run.error,
            kind="run",
            name=run.workflow,
            id=row_id(run.pk),
            parent_id=step_id(run.parent_id, run.parent_step or 0, parent_retries)
            if run.parent_id
            else trace.caller_id,
            started_at=run.created_at,
            ended_at=run.ended_at,
            status=str(run.status),
        )

    def of_step(self, step: Checkpoint, retries: int, since: datetime) -> Span:
        """A step's span runs from the end of the one before, so it takes in its waits and its earlier workers."""
        return self._span(
            {"step": step.number, "source": step.source, "target": step.target, "attempts": step.attempts},
            {"output": step.output_data, "error": self._message(step.error)} if self.with_content else {},
            step.error,
            kind="step",
            name=step.transition,
            id=step_id(self.run.pk, step.number, retries),
            parent_id=row_id(self.run.pk),
            started_at=since,
            ended_at=step.ended_at,
            status=step.status,
        )

    def of_unfinished_step(self, since: datetime) -> Span:
        """The step that a live run is at, or that a cancelled one was."""
        run = self.run
        return self._span(
            {"step": run.step + 1, "source": run.state},
            {},
            None,
            kind="step",
            name=run.next_transition,
            id=step_id(run.pk, run.step + 1, run.retries),
            parent_id=row_id(run.pk),
            started_at=since,
            ended_at=run.ended_at,
            status=str(run.status),
        )

    def of_call(
        self, call: Call, retries: int, receipt: Receipt | None, prompt: Memo | None, remedy: Memo | None
    ) -> Span:
        name, status, result, failure = call.name, str(call.status), call.result or {}, call.error
        fields = {
            "step": call.step,
            "position": call.position,
            "attempt": int(call.position.partition("/")[0]) + retries,
        }
        if in_loop := call.in_loop:
            fields["round"] = in_loop[1]
        if call.kind == Call.Kind.MODEL:
            name, fields = (
                call.model,
                fields | _model_fields(call, receipt) | {"remedy": remedy and remedy.value["for"]},
            )
        elif call.kind == Call.Kind.TOOL and result.get("is_error"):
            status, fields["error_type"] = "failed", "ToolError"
            name = name if sensitive.tools_named(name) else "unknown tool"  # that name is text that the model wrote
        return self._span(
            fields,
            _call_content(call, prompt, remedy) if self.with_content else {},
            failure,
            kind=str(call.kind),
            name=name,
            id=row_id(call.pk),
            parent_id=step_id(self.run.pk, call.step, retries),
            started_at=call.started_at,
            ended_at=call.ended_at,
            status=status,
        )

    def _span(self, fields: dict[str, Any], content: dict[str, Any], failure: Failure | None, **rest: Any) -> Span:
        fields = {"run": str(self.run.pk), "workflow": self.run.workflow} | fields
        if failure:
            fields |= {"error_type": failure.type, "error_kind": failure.kind}
        return Span(trace=Trace.of(self.run), fields=_given(fields), content=_given(content), **rest)

    def _message(self, failure: Failure | None) -> str | None:
        if failure is None:
            return None
        return WITHHELD if sensitive.workflow(self.run.workflow) else failure.message


def retries_before(moment: datetime, tries: Sequence[Checkpoint]) -> int:
    """How often an operator had retried a step by then, given the checkpoints that have its number."""
    return sum(step.ended_at <= moment for step in tries if step.error_data)


def has_unfinished_step(run: Run) -> bool:
    return run.is_live or run.status == Run.Status.CANCELLED


def prompt_position(call: Call) -> str | None:
    """Where the prompt of a first round's request is. Later rounds add only what other spans show."""
    in_loop = call.in_loop if call.kind == Call.Kind.MODEL else None
    return f"{in_loop[0]}/prompt" if in_loop and in_loop[1] == 0 else None


def remedy_position(call: Call, rounds_back: int) -> str | None:
    """Where a memo says that a request's reply, or an earlier one, was rejected and how that was to be mended."""
    in_loop = call.in_loop if call.kind == Call.Kind.MODEL else None
    return f"{in_loop[0]}/{in_loop[1] - rounds_back}/remedy" if in_loop and in_loop[1] >= rounds_back else None


def _model_fields(call: Call, receipt: Receipt | None) -> dict[str, Any]:
    provider, _, model = call.model.partition("/")
    fields: dict[str, Any] = {"agent": call.name, "provider": provider, "model": model}
    if reply := call.result:
        fields |= {"stop_reason": reply["stop"], "response_id": reply["id"]}
        if reply["usage"]["reported"]:
            fields |= {name: reply["usage"][name] for name in (*COUNTS, "thinking_tokens")}
    if call.error and isinstance(call.error.details, dict):
        fields["http_status"] = call.error.details.get("status")
    if receipt:
        fields["cost"] = None if receipt.cost is None else f"{receipt.cost:f}"
        fields |= {flag: True for flag in ("estimated", "batch") if getattr(receipt, flag)}
    return fields


def _call_content(call: Call, prompt: Memo | None, remedy: Memo | None) -> dict[str, Any]:
    result, message = call.result or {}, call.error and call.error.message
    if call.kind == Call.Kind.EFFECT:
        return {"error": message}
    if call.kind == Call.Kind.TOOL:
        shown = {"input": call.arguments, "error": message}
        shown["error" if result.get("is_error") else "output"] = result.get("content")
        return dict.fromkeys(_given(shown), WITHHELD) if sensitive.tool(call.name) else shown
    asked = [
        {"id": each["id"], "name": each["name"]}
        | {"arguments": WITHHELD if sensitive.tool(each["name"]) else each["arguments"]}
        for each in result.get("tool_calls", ())
    ]
    content = {"instructions": prompt.value["system"], "input": prompt.value["turns"] or None} if prompt else {}
    # A provider's complaint may quote the request, and a validator's the reply.
    complaints = _given({"error": message, "rejection": remedy and remedy.value["error"]})
    complaints = dict.fromkeys(complaints, WITHHELD) if sensitive.agent(call.name) else complaints
    return content | {"output": result.get("text"), "tool_calls": asked or None} | complaints


def _given(items: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in items.items() if value is not None and value != ""}
