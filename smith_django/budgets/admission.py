"""Starts a call once both its money and its turn have come."""

from collections.abc import Callable, Sequence
from typing import Any

from smith_django.budgets import holds
from smith_django.budgets.holds import Hold
from smith_django.budgets.quotes import Quote
from smith_django.budgets.rates import Turn
from smith_django.budgets.waiting import Queue
from smith_django.journal import Cursor
from smith_django.models import Call
from smith_django.store.writes import Op


def admit(
    cursor: Cursor,
    name: str,
    quote: Quote,
    seconds: float,
    turn: Turn | None = None,
    also: Callable[[Hold], Sequence[Op]] | None = None,
    **columns: Any,
) -> tuple[Call, Hold]:
    """Start a model call, in one write with a hold that lasts `seconds`.

    A batch request has no `turn` to wait for, and `also` gives the ops that queue it.
    """
    run = cursor.run
    queue = Queue(quote, run, run.ledger_keys, cursor)
    while True:
        cursor.check_may_go_on()
        drawn = queue.wait()
        if turn:
            turn.take(cursor)
        row = cursor.new_call(Call.Kind.MODEL, name, model=quote.model, **columns)
        hold, ops = holds.prepare(quote, run, drawn, seconds, name=name, call_id=row["id"])
        ops += also(hold) if also else ()
        if call := cursor.start(row, [*ops, turn.gate(run)] if turn else ops):
            return call, hold
        queue.refused = True
        if turn:
            turn.give_back(cursor)
