"""A program that was written for the first release. It must keep working unchanged, so never edit it."""

# ruff: noqa: I001
# fmt: off
from datetime import timedelta
from typing import Annotated
from pydantic import BaseModel, Field
import smith_django as smith
from shop import payments
from shop.models import Note, Order

class Ticket(BaseModel):                      # the run's context: typed, validated, stored
    order_id: int
    message: str
    reply: str = ""
    stars: int | None = None

def owns_order(call: smith.ToolCall[Ticket]) -> bool:
    return Order.objects.filter(pk=call.context.order_id, customer=call.owner).exists()

@smith.tool(authorize=owns_order, replay_safe=True)
def order_status(call: smith.ToolCall[Ticket]) -> str:
    """Say where the customer's order is."""
    return Order.objects.get(pk=call.context.order_id).status

@smith.tool(authorize=owns_order, approval=True)      # the run waits for a person before this is called
def refund(call: smith.ToolCall[Ticket], cents: Annotated[int, Field(gt=0, le=10_000)]) -> str:
    """Refund part of the order."""
    return payments.refund(call.context.order_id, cents, key=call.idempotency_key())

class Writer(smith.Agent[str]):               # Agent[SomePydanticModel] gives structured output
    model = "anthropic/claude-sonnet-4-6"     # provider alias, slash, the provider's own model id
    fallback_models = ["openai/gpt-5-mini"]
    instructions = "Answer the customer briefly."     # or a method of the context
    tools = [order_status, refund]
    max_tokens = 1000

class Support(smith.Workflow[Ticket]):        # stored as "support.Support" unless `name` is set
    initial = "new"
    budget = smith.Budget(cost="0.25")        # also tokens=, tool_calls=, wall_clock=

    draft = smith.execute(Writer, source="new", target="drafted", input="message", into="reply")

    @smith.compute(source="drafted", target="answered")       # commits with the checkpoint: exactly once
    def post(self, step: smith.Step[Ticket]) -> None:
        Note.objects.create(order_id=step.context.order_id, text=step.context.reply)

    rating = smith.wait("rated", source="answered", target="done", into="stars",
                        timeout=timedelta(days=7), on_timeout="close")
    close = smith.move(source="answered", target="done")
