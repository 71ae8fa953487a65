"""A workflow for each thing that a release stores. What the model says to them is in `tests/upgrade/vendor.py`."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from django.conf import settings
from pydantic import BaseModel

import smith_django as smith

from .models import Entry
from .outside import IS_FIRST_RELEASE, Log, deeds, phone_the_bank, stall

A_WEEK = timedelta(days=7)
A_WHILE = timedelta(seconds=settings.A_WHILE)
ONLY_STEP = {"source": "new", "target": "done"}
#: A prompt is rendered once, so a request that is sent again must still name the first day.
DAY = "It is Monday." if IS_FIRST_RELEASE else "It is Tuesday."

#: The token of each wait, by its run's key, as if it had been sent to the customer.
tokens = Log("tokens.log")


class Job(BaseModel):
    text: str = ""
    items: list[str] = []
    result: Any = None


class Shop(smith.Workflow[Job]):
    abstract = True
    initial = "new"


# Tools and agents


def do(call):
    deeds.add(f"{call.name} {call.arguments['order']}", call.idempotency_key())


def after_a_stall(call):
    stall("authorize")
    return True


@smith.tool(capture=True)
def pack(call: smith.ToolCall[Job], order: int) -> str:
    """Pack an order."""
    do(call)
    return f"Packed {order}."


@smith.tool(authorize=after_a_stall)
def ship(call: smith.ToolCall[Job], order: int) -> str:
    """Ship an order."""
    do(call)
    return f"Shipped {order}."


@smith.tool(replay_safe=True)
def track(call: smith.ToolCall[Job], order: int) -> str:
    """Find an order."""
    do(call)
    stall("safe tool")
    return f"Tracked {order}."


@smith.tool
def refund(call: smith.ToolCall[Job], order: int) -> str:
    """Refund an order."""
    do(call)
    stall("unsafe tool")
    return f"Refunded {order}."


@smith.tool(replay_safe=True)
def invoice(call: smith.ToolCall[Job], order: int) -> str:
    """Ask for payment."""
    do(call)
    phone_the_bank()
    return f"Invoiced {order}."


@smith.tool(approval=True)
def discount(call: smith.ToolCall[Job], order: int, percent: int = 10) -> str:
    """Lower an order's price."""
    do(call)
    return f"Took {percent}% off {order}."


@smith.tool(replay_safe=True)
def consult(call: smith.ToolCall[Job], question: str) -> str:
    """Ask a colleague."""
    answer = Writer.ask(question, key=call.idempotency_key())
    stall("tool that asks")
    return answer


class Writer(smith.Agent[str]):
    model = "chat/m"
    max_tokens = 100

    def instructions(self, context):
        return f"Write plainly. {DAY}"


class Clerk(Writer):
    model = "messages/m"
    tools = [pack, ship, track, refund, invoice, discount, consult]


class Strict(Writer):
    strict = True


class Proofreader(Writer):
    def after_completion(self, text, context):
        stall("last reply")
        return text


class Quote(BaseModel):
    price: Decimal


class Estimator(smith.Agent[Quote]):
    model = "chat/m"
    fallback_models = ["messages/m"]

    def check_output(self, output, context):
        if IS_FIRST_RELEASE and not output.price:  # a repair that has begun goes on, whatever the check says now
            yield "Nothing is free."


class Sorter(smith.Agent[smith.Classification[Literal["sales", "repairs"]]]):
    model = "chat/m"

    def after_completion(self, text, context):
        stall("route")
        return text


class Editor(smith.Agent[smith.Verdict]):
    model = "chat/m"


class Task(BaseModel):
    task: str


class Lead(smith.Agent[smith.Decision[Task, Quote]]):
    model = "messages/m"


# One agent


def answered_by(agent, **options):
    return smith.execute(agent, **ONLY_STEP, input="text", into="result", **options)


class Write(Shop):
    write = answered_by(Writer)


class Serve(Shop):
    serve = answered_by(Clerk)


class WriteOnce(Shop):
    write = answered_by(Strict)


class Stream(Shop):
    write = answered_by(Proofreader, stream=True)


class Estimate(Shop):
    estimate = answered_by(Estimator)


class AnthropicBatch(Shop):
    serve = answered_by(Clerk, mode="batch")


class OpenAIBatch(Shop):
    write = answered_by(Writer, mode="batch")


class Thrifty(Write):
    budget = smith.Budget(cost="0.000001")
    wait_for_budget = True


class Turn(BaseModel):
    text: smith.Untrusted[str]


class Chat(smith.Workflow[Turn]):
    initial = "new"
    answer = smith.execute(Clerk, **ONLY_STEP, input="text", stream=True)

    def seed_messages(self, context):
        return [{"role": "user", "content": "Who are you?"}, {"role": "assistant", "content": "The clerk."}]


# The shop's own code


class Charge(Shop):
    @smith.effect(**ONLY_STEP)
    def charge(self, step):
        deeds.add(f"charge {step.context.text}", step.idempotency_key())
        stall(f"charge {step.context.text}")


class Label(Shop):
    @smith.effect(**ONLY_STEP, replay_safe=True)
    def print_label(self, step):
        deeds.add("print a label", step.idempotency_key({"to": "Zoë", "kilos": 2.0}))
        step.context.result = step.put_artifact("To Zoë", "label.txt").name
        stall("safe effect")


class Pay(Shop):
    @smith.effect(**ONLY_STEP, retry=smith.Retry(attempts=2, on=ConnectionError, backoff=A_WHILE))
    def pay(self, step):
        deeds.add("pay", step.idempotency_key())
        phone_the_bank()
        step.context.result = f"Paid at attempt {step.attempt}."


class Book(Shop):
    @smith.compute(source="new", target="debited")
    def debit(self, step):
        Entry.objects.create(run_id=step.run.pk, text="debit")

    @smith.compute(source="debited", target="done")
    def credit(self, step):
        Entry.objects.create(run_id=step.run.pk, text="credit")
        stall("compute")


class Oddities(BaseModel):
    anything: dict[str, Any]
    money: Decimal
    moment: datetime
    by_number: dict[int, tuple[str, float]] = {}
    log: list[str] = []


class Keep(smith.Workflow[Oddities]):
    """Its steps change the context in each way that a checkpoint records, on both sides of a wait."""

    initial = "new"

    @smith.compute(source="new", target="grown")
    def grow(self, step):
        step.context.log = ["long " * 20_000]
        step.context.by_number = {2: ("b", 0.1), 1: ("a", 1e300)}

    @smith.compute(source="grown", target="changed")
    def change(self, step):
        step.context.log.append("\0")
        step.context.anything["added"] = step.context.anything.pop("moved")
        step.add_message("user", "A NUL: \0")
        step.write_outcome("kept", step.context.anything)

    pause = smith.delay(A_WHILE, source="changed", target="rested")

    @smith.compute(source="rested", target="done")
    def finish(self, step):
        step.context.log.append("The end.")


class Claim(BaseModel):
    letter: smith.ArtifactRef
    scan: smith.ArtifactRef
    result: str = ""


class Assess(smith.Workflow[Claim]):
    initial = "new"
    read = smith.execute(Writer, **ONLY_STEP, input=lambda claim: ["Read this.", claim.letter], into="result")


# Waiting


def send_link(wait):
    deeds.add(f"send a link for {wait.run.key}", f"{wait.idempotency_key()} {wait.token}")
    tokens.add(wait.run.key, wait.token)
    if wait.context.text == "stall":
        stall("on_enter")


class Survey(Shop):
    rating = smith.wait("rated", **ONLY_STEP, into="result", timeout=A_WEEK, on_enter=send_link)


class LateSurvey(Shop):
    pause = smith.delay(A_WHILE, source="new", target="rested")
    rating = smith.wait("rated", source="rested", target="done", into="result", timeout=A_WEEK)


class BriefSurvey(Shop):
    rating = smith.wait("rated", **ONLY_STEP, timeout=A_WHILE, on_timeout="give_up")

    @smith.compute(**ONLY_STEP)
    def give_up(self, step):
        step.context.result = "No answer."


class Hibernate(Shop):
    pause = smith.delay(A_WEEK, **ONLY_STEP)


# Patterns and children. Branches go one at a time, so that a kill finds one done, one under way and one to come.

IN_TURN = {**ONLY_STEP, "into": "result", "concurrency": 1}


class Parallel(Shop):
    write = smith.parallel(Writer, **IN_TURN, inputs="items", input=lambda job: DAY)


class DistributedParallel(Shop):
    write = smith.parallel(Clerk, **IN_TURN, inputs="items", input=lambda job: DAY, distributed=True)


class FanOut(Shop):
    review = smith.fan_out({"writer": Writer, "clerk": Clerk}, **IN_TURN, input="text")


class DistributedFanOut(Shop):
    review = smith.fan_out({"writer": Writer, "estimator": Estimator}, **IN_TURN, input="text", distributed=True)


def check_length(round):
    deeds.add(f"check {round.candidate}", None)


class Optimize(Shop):
    polish = smith.optimize(Writer, Editor, **ONLY_STEP, input="text", into="result", before_eval=check_length)


class Orchestrate(Shop):
    plan = smith.orchestrate(Lead, Writer, **IN_TURN, input="text")


class Route(Shop):
    sort = smith.route(
        Sorter,
        source="new",
        target="sorted",
        input="text",
        into="result",
        routes=["sales", "repairs"],
        fallback="sales",
    )
    sales = smith.move(source="sorted", target="with_sales")
    repairs = smith.move(source="sorted", target="with_repairs")


class Pipeline(Shop):
    write = smith.pipeline({"outline": Writer, "draft": Clerk}, **ONLY_STEP, input="text", into="result", isolated=True)


class Nested(Shop):
    delegate = smith.nested(Write, **ONLY_STEP, into="result")


class Child(Shop):
    delegate = smith.child(Write, **ONLY_STEP, into="result", timeout=A_WEEK)


class Map(Shop):
    delegate = smith.map(Write, **IN_TURN, items=lambda job: [{"text": item} for item in job.items], timeout=A_WEEK)
