"""The checks that make real runs. Only this process declares their workflows, so no worker takes them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

import smith_django as smith
from smith_django.declare import asking, registry
from smith_django.errors import RunError
from smith_django.management.doctor.findings import Finding, failed, passed, skipped
from smith_django.management.doctor.project import models_in_use
from smith_django.models import Call, Run

PREFIX = "smith_doctor."
#: What a wrong encoding, or a column that normalises its text, would not give back.
AWKWARD = 'é 漢 🙂 \x00 \\u0000 "\r\n'
#: The least that OpenAI's Responses API accepts.
MAX_TOKENS = 16


class Sample(BaseModel):
    text: str = ""
    amount: Decimal = Decimal(0)
    order: dict[str, int] = {}
    answer: str = ""


@contextmanager
def _declaring() -> Iterator[None]:
    try:
        yield
    finally:
        for known in (registry.workflows, registry.agents):
            for name in [name for name in known if name.startswith(PREFIX)]:
                del known[name]


def durability() -> Iterator[Finding]:
    written: dict[str, Any] = {"text": AWKWARD, "amount": Decimal("0.10"), "order": {"b": 2**70, "a": 1}}
    key = uuid4().hex
    with _declaring():

        class RoundTrip(smith.Workflow[Sample]):
            name = f"{PREFIX}durability"
            initial = "new"

            @smith.compute(source="new", target="written")
            def write(self, step: smith.Step[Sample]) -> None:
                vars(step.context).update(written)

            pause = smith.wait("resumed", source="written", target="done", into="answer", timeout=60)

        ours = Run.objects.filter(workflow=RoundTrip.name, key=key)
        try:
            RoundTrip.run({}, key=key).signal("resumed", AWKWARD)
            RoundTrip.run({}, key=key)
            run = ours.get()
            stored, steps = run.context.model_dump_json(), run.steps.count()
        finally:
            ours.delete()
    if (run.status, steps, stored) == (Run.Status.SUCCEEDED, 2, Sample(**written, answer=AWKWARD).model_dump_json()):
        yield passed("A run was stored, signalled, resumed from its rows and deleted.")
    else:
        remedy = "Check that the database's encoding is UTF-8, and that no trigger or proxy alters our tables."
        yield failed(f"A run came back {run.status} after {steps} of 2 steps, with the context {stored}.", remedy)


def live() -> Iterator[Finding]:
    uses = models_in_use()
    for model, use in uses.items():
        yield _ask(model) if use.with_our_key else skipped(f"{model} is given its keys by Workflow.credentials.")
    if not uses:
        yield skipped("No agent names a model.")


def _ask(model_name: str) -> Finding:
    key = uuid4().hex
    with _declaring():

        class Probe(smith.Agent[str]):
            name = f"{PREFIX}live"
            model = model_name
            max_tokens = MAX_TOKENS
            on_truncation = "accept"
            request_retries = output_repairs = 0
            timeout = 60

        workflow = asking.workflow_for(Probe)
        with suppress(RunError):
            workflow.run({"text": "Reply with the word OK."}, key=key)
        run = Run.objects.get(workflow=workflow.name, key=key)
        why = run.error.message if run.error else run.reason
        run.cancel("The doctor does not wait.")
    # A model that thinks may use up so small a cap and say nothing. It has answered all the same.
    if (call := run.calls.filter(status=Call.Status.SUCCEEDED).first()) and call.ended_at:
        seconds, cost = (call.ended_at - call.started_at).total_seconds(), f"${run.cost:f}"
        return passed(
            f"{model_name} answered in {seconds:.1f} s, for {cost if run.usage.complete else 'no known price'}."
        )
    return failed(
        f"{model_name} did not answer: {why}", f"Check its name, key and address. The record is run {run.pk}."
    )
