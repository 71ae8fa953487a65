"""What each step appends: its `Checkpoint`, and any `Message` of the history."""

from datetime import datetime, timedelta
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from smith_django.failures import Failure
from smith_django.models import fields
from smith_django.models.base import Model
from smith_django.models.run import Run


class Checkpoint(Model):
    """One step that ended. A step that an operator retried has a row for each time."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="steps", db_index=False, verbose_name=_("run"))
    number = models.IntegerField(_("number"))
    transition = models.CharField(_("transition"), max_length=200)
    source = models.CharField(_("source"), max_length=200)
    #: The state that it left the run in.
    target = models.CharField(_("target"), max_length=200)
    attempts = models.IntegerField(_("attempts"), default=1, db_default=1)
    started_at = models.DateTimeField(_("started"))
    seconds = models.FloatField(_("seconds"))
    #: What it changed in the context, in the form of `smith_django.changes`.
    changes = fields.payload(_("changes"))
    output_data = fields.payload(_("output"))
    error_data = fields.payload(_("error"))

    class Meta(Model.Meta):
        verbose_name = _("step")
        verbose_name_plural = _("steps")
        ordering = ("number", "id")
        indexes = (models.Index(name="smith_checkpoint_run", fields=["run", "number"]),)

    def __str__(self) -> str:
        return f"{self.number}. {self.transition}"

    @property
    def status(self) -> str:
        return "failed" if self.error_data else "succeeded"

    @property
    def ended_at(self) -> datetime:
        return self.started_at + timedelta(seconds=self.seconds)

    @property
    def error(self) -> Failure | None:
        return Failure(**self.error_data) if self.error_data else None

    @property
    def context(self) -> dict[str, Any]:
        """The context as this step left it, as JSON."""
        return self.run.context_data(self.number - 1 if self.error_data else self.number)


class Message(Model):
    """One turn of a run's history, in the form that providers take."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="messages", db_index=False, verbose_name=_("run"))
    number = models.IntegerField(_("number"))
    #: The step that added it.
    step = models.IntegerField(_("step"))
    #: Whether it is a system message or part of the seed, which are read however far outside a window they lie.
    pinned = fields.flag()
    data = fields.payload()

    class Meta(Model.Meta):
        verbose_name = _("message")
        verbose_name_plural = _("messages")
        ordering = ("number",)
        constraints = (models.UniqueConstraint(name="smith_message_number", fields=["run", "number"]),)

    def __str__(self) -> str:
        return f"{self.number}. {self.role}"

    @property
    def role(self) -> str:
        return str(self.data["role"])

    @property
    def content(self) -> Any:
        return self.data["content"]
