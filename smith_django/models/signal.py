"""`Signal`: an event that was sent to a run."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from smith_django.models import fields
from smith_django.models.base import Model
from smith_django.models.run import Run


class Signal(Model):
    class Result(models.TextChoices):
        """What `run.signal` did. The first two are true; the others stored nothing, and are false."""

        DELIVERED = "delivered", _("The wait will take it")
        KEPT = "kept", _("Kept for a later wait")
        DUPLICATE = "duplicate", _("Its key was used before")
        STALE = "stale", _("Its token names no open wait")
        LATE = "late", _("The wait has timed out")
        ENDED = "ended", _("The run has ended")

        def __bool__(self) -> bool:
            return self.value in ("delivered", "kept")

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="signals", db_index=False, verbose_name=_("run"))
    event = models.CharField(_("event"), max_length=200)
    payload = fields.payload(_("payload"))
    key = fields.text(_("key"), max_length=255)
    created_at = models.DateTimeField(_("created"))
    #: The step that took it. NULL while it is kept.
    step = models.IntegerField(_("step"), null=True, blank=True)
    #: Why that step passed over it: a kept payload may have stopped fitting the context.
    rejection = fields.text(_("rejection"), max_length=1000)

    class Meta(Model.Meta):
        verbose_name = _("signal")
        verbose_name_plural = _("signals")
        ordering = ("id",)
        indexes = (models.Index(name="smith_signal_run", fields=["run", "step"]),)
        constraints = (
            models.UniqueConstraint(name="smith_signal_key", fields=["run", "event", "key"], condition=~Q(key="")),
        )

    def __str__(self) -> str:
        return self.event
