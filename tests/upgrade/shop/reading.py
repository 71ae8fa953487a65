"""Reads back all that is stored. Both releases run this same code, and the test compares what they saw."""

import pickle
from hashlib import sha256
from pathlib import Path

from django.apps import apps
from pydantic import BaseModel

from smith_django.models import Ledger, Run

ERROR = "type message kind details traceback"


def read():
    """Write plain values by section, row and name. They are pickled, since JSON would blur their types."""
    tables = [model for app in ("smith_django", "shop") for model in apps.get_app_config(app).get_models()]
    reading = {table.__name__: {row.pk: columns_of(row) for row in table.objects.all()} for table in tables}
    reading["runs"] = {run.key or run.pk: read_run(run) for run in Run.objects.all()}
    reading["ledgers"] = {ledger.key: read_ledger(ledger) for ledger in Ledger.objects.all()}
    Path("reading.pickle").write_bytes(pickle.dumps(reading))


def columns_of(row):
    return {field.attname: plain(getattr(row, field.attname)) for field in row._meta.concrete_fields}


def read_run(run):
    return pick(run, "workflow status reason awaiting state next_transition context output history") | {
        "parent": run.parent_id,
        "owner": run.owner.username,
        "output type": type(run.output).__name__,
        "outcome": pick(run.outcome, "kind payload"),
        "error": pick(run.error, ERROR),
        "usage": pick(run.usage, "cost complete tokens input_tokens output_tokens tool_calls"),
        "contexts": [run.context_data(step=number) for number in range(run.step + 1)],
        "steps": [(pick(step, "transition status context"), pick(step.error, ERROR)) for step in run.steps.all()],
        "calls": [(pick(call, "kind name model status result"), pick(call.error, ERROR)) for call in run.calls.all()],
        "messages": [pick(message, "role content") for message in run.messages.all()],
        "receipts": [pick(receipt, "status cost cost_held estimated batch") for receipt in run.receipts.all()],
        "evaluations": [pick(evaluation, "round source accepted verdict") for evaluation in run.evaluations.all()],
        "approvals": [pick(approval, "tool arguments") for approval in run.approvals],
        "tool results": [result.value for result in run.tool_results],
        "artifacts": {artifact.name: digest_of(artifact) for artifact in run.artifacts.all()},
        "stream": [pick(event, "kind cursor step text reason partial") for event in run.stream(timeout=0.001)],
    }


def read_ledger(ledger):
    return pick(ledger, "spent held remaining") | {
        "receipts": pick(ledger.receipts.spend(), "cost estimated tokens receipts cost_held tokens_held"),
        "balanced": ledger not in Ledger.objects.out_of_balance(),
    }


def digest_of(artifact):
    with artifact.open() as file:
        return plain(file.read())


def pick(thing, names):
    """Attributes are named, so that a later release may add others."""
    return thing and {name: plain(getattr(thing, name)) for name in names.split()}


def plain(value):
    match value:
        case bytes() | memoryview():
            return sha256(value).hexdigest()
        case BaseModel():
            return value.model_dump()
        case dict():
            return {key: plain(each) for key, each in value.items()}
    return value
