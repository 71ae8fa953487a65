"""A request in batch mode: one journalled call that is left in the queue, and pauses until it has an outcome."""

from typing import TYPE_CHECKING, Any, NoReturn

from smith_django import conf, values
from smith_django.budgets.admission import admit
from smith_django.budgets.holds import Hold
from smith_django.budgets.quotes import Quote
from smith_django.declare.agent import MODES, Agent, Mode, split_model
from smith_django.errors import AgentError
from smith_django.journal import Cursor, Held, Paused
from smith_django.models import BatchItem, Call, Run, clock
from smith_django.providers import OutputSchema, Request, ToolSpec
from smith_django.store.writes import Insert, Op
lazy from smith_django.providers.batch_apis import batch_api

if TYPE_CHECKING:
    from smith_django.providers.batches import BatchAPI

DAY = 24 * 3600
#: A day in which to send a request, the vendor's day to answer it, and one to spare.
SEND_SECONDS, HOLD_SECONDS = DAY, 3 * DAY
IN_DOUBT = "The batch with this run's request cannot be followed"


def choose(cursor: Cursor, mode: Mode) -> bool:
    """Return whether the agent call at the cursor is batched. The first choice that is made there stands."""

    def work_out() -> str:
        chosen = cursor.lease.invoke(mode, cursor.context(), cursor.attempt) if callable(mode) else mode
        if chosen not in MODES:
            raise AgentError(f'The function for mode must return "sync" or "batch", and returned {chosen!r:.200}.')
        return str(chosen)

    return bool(cursor.at("mode").remember(work_out) == "batch")


def is_chosen(cursor: Cursor, agent: type[Agent[Any]]) -> bool:
    """The same, from the cursor of one of its rounds' requests: `<the agent call>/<round>/model`."""
    call = Cursor(cursor.journal, cursor.snapshot, cursor.path[:-2], cursor.number, cursor.generation)
    if agent.mode == "sync" and f"{call.position}/mode" not in cursor.journal.memos:
        return False
    return choose(call, agent().mode)


def enqueue(cursor: Cursor, agent: type[Agent[Any]], quote: Quote, request: Request, noted: dict[str, Any]) -> NoReturn:
    """Start the call, in one write with its hold and its place in the queue."""
    api = batch_api(split_model(quote.model)[0], request.api_key)
    size = len(api.line("0" * 32, request)) + 1
    item = {"lane": lane(api, request), "request": _as_data(request), "size": size}

    def queued(hold: Hold) -> list[Op]:
        return [Insert(BatchItem, item | {"receipt_id": hold.receipt.pk, "due_at": clock.Now(window())})]

    call, _ = admit(cursor, agent.name, quote, HOLD_SECONDS, also=queued, arguments=noted | {"batch": True})
    raise _waiting(call)


def await_outcome(cursor: Cursor) -> None:
    """Stop here if the journal has a batch request with no outcome. Unlike any other, it outlives its worker."""
    call = cursor.journal.calls.get(cursor.position)
    if call is None or not call.is_open or not call.is_batched:
        return
    if call.status == Call.Status.STARTED:
        raise _waiting(call)
    why = (call.arguments or {}).get("doubt", "")
    raise Held(
        f"{IN_DOUBT}, and may have been bought. {why} The run goes on by itself if the result is found. "
        "Or else supply the reply with resolve(), or pay for it again with retry()."
    )


def _waiting(call: Call) -> Paused:
    return Paused(f"Waiting for a batch at {call.model}.", awaiting=Run.Awaiting.BATCH)


def window() -> float:
    """How long a request waits for others to join it. The test kit replaces this function."""
    return conf.settings().BATCH_SECONDS


def lane(api: BatchAPI, request: Request) -> str:
    """Requests share a batch only if they share this."""
    return values.digest([api.provider.alias, api.endpoint(request), request.model, api.key])


def _as_data(request: Request) -> dict[str, Any]:
    return vars(request) | {
        "messages": list(request.messages),
        "tools": [vars(tool) for tool in request.tools],
        "output": request.output and vars(request.output),
        "extra": dict(request.extra),
        "files": {},  # the messages refer to them
        "api_key": None,
    }


def request_of(item: BatchItem) -> Request:
    """The request that was queued, without its key and the bytes of its files."""
    data = item.request
    tools, output = [ToolSpec(**tool) for tool in data["tools"]], data["output"] and OutputSchema(**data["output"])
    return Request(**data | {"tools": tools, "output": output})
