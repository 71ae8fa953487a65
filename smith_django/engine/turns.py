"""The order of a conversation's turns. One that is cancelled in the queue lets none past the turn it waited for."""

from collections.abc import Collection
from uuid import UUID

from smith_django.models import Run
from smith_django.models.run import LIVE


def watch_turn_ahead(after: UUID) -> bool:
    """Return whether a new turn must wait; and if so, lock the turn ahead and have it wake its followers."""
    ahead = _turn_ahead(after)
    while ahead and ahead.is_live:
        if Run.objects.filter(pk=ahead.pk, status__in=LIVE).update(watched=True):
            return True
        ahead = _turn_ahead(after)
    return False


def _turn_ahead(run_id: UUID) -> Run | None:
    """The run itself, or if that was cancelled before it began, the nearest earlier turn that was not."""
    turns = Run.objects.only("status", "step", "after_id")
    run: Run | None = turns.filter(pk=run_id).first()
    while run and run.after_id and run.status == Run.Status.CANCELLED and not run.step:
        run = turns.filter(pk=run.after_id).first()
    return run


def cleared_by(ended: Collection[UUID]) -> list[UUID]:
    """The turns whose followers now have nothing ahead of them. Call this in the transaction that ended the runs."""
    followed = set(Run.objects.filter(after__in=ended).values_list("after_id", flat=True))
    latest = [pk for pk in followed if not ((ahead := _turn_ahead(pk)) and ahead.is_live)]
    cleared = []
    while latest:
        cleared += latest
        # Locked, so that of this and the cancelling of one of them, whichever is second sees the first.
        followers = Run.objects.filter(after__in=latest).only("status", "step").select_for_update(no_key=True)
        latest = [run.pk for run in followers if run.status == Run.Status.CANCELLED and not run.step]
    return cleared
