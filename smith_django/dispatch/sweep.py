"""The periodic look at everything that time alone makes due."""

from smith_django import signals
from smith_django.budgets import holds
from smith_django.dispatch import batches, messages
from smith_django.engine import heartbeat, split
from smith_django.models import Run
from smith_django.store import hooks, leases


def sweep() -> bool:
    """Queue runs whose timer or lease has ended, and charge expired holds. Returns whether more are left."""
    woken = leases.wake_due(Run.objects.all())
    # After an outage this process's own leases have lapsed too, and its heartbeat is about to renew them.
    lapsed = leases.take_over_expired(Run.objects.exclude(pk__in=heartbeat.kept()))
    overdue = split.hold_overdue()
    expired = holds.expire()
    batches.stir()
    if woken or lapsed:
        hooks.emit(signals.runs_queued, runs=woken + lapsed)
    return leases.SWEEP_BATCH in (len(woken), len(lapsed), len(overdue)) or expired == holds.EXPIRY_BATCH


def sweep_all() -> None:
    """Sweep until nothing is left, and then look for messages that a task queue has lost."""
    while sweep():
        pass
    messages.send_probes()


def sweep_once() -> None:
    """The same, for a process that may exit next: it sees through the work on batches that it starts."""
    watched = batches.busy()  # by an earlier sweep, on another thread
    sweep_all()
    if not watched:
        batches.wait()
