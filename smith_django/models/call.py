"""A step's journal: each `Call` that it made to the outside, and each `Memo` of what it decided."""

import re
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from smith_django.failures import Failure
from smith_django.models import fields
from smith_django.models.base import Model, new_id
from smith_django.models.clock import Deadline
from smith_django.models.run import Run

_IN_LOOP = re.compile(r"(.*)/(\d+)/(?:model|tool)/")


class Entry(Model):
    """A row that a replay finds by its position in the step alone."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    step = models.IntegerField(_("step"))
    #: The attempt, the kind of transition, and then branch, round and order, joined by slashes.
    position = models.CharField(_("position"), max_length=1000)
    #: NULL once the entry is set aside: it stays as a record, and frees its position.
    current = models.BooleanField(null=True, default=True, db_default=True)
    #: When a pause on this entry ends by itself.
    due_at = Deadline(_("due"), null=True, blank=True)

    class Meta(Model.Meta):
        abstract = True
        ordering = ("id",)
        constraints = (
            models.UniqueConstraint(name="smith_%(class)s_position", fields=["run", "step", "position", "current"]),
        )


class Call(Entry):
    """One model request, tool call, or effect that is not safe to replay."""

    class Kind(models.TextChoices):
        MODEL = "model", _("Model request")
        TOOL = "tool", _("Tool call")
        EFFECT = "effect", _("Effect")

    class Status(models.TextChoices):
        STARTED = "started", _("Started")
        SUCCEEDED = "succeeded", _("Succeeded")
        FAILED = "failed", _("Failed")
        #: It started, and its worker was lost before a result was recorded.
        UNKNOWN = "unknown", _("Outcome unknown")

    run = models.ForeignKey(Run, models.CASCADE, related_name="calls", db_index=False, verbose_name=_("run"))
    kind = models.CharField(_("kind"), max_length=10, choices=Kind)
    #: The agent, the tool or the transition.
    name = models.CharField(_("name"), max_length=200)
    model = fields.text(_("model"))
    status = models.CharField(_("status"), max_length=10, choices=Status)
    replay_safe = fields.flag(_("safe to replay"))
    arguments = fields.payload(_("arguments"))
    result = fields.payload(_("result"))
    error_data = fields.payload(_("error"))
    started_at = models.DateTimeField(_("started"))
    ended_at = models.DateTimeField(_("ended"), null=True, blank=True)

    class Meta(Entry.Meta):
        verbose_name = _("call")
        verbose_name_plural = _("calls")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def hold_opening(self) -> str:
        """How the reason of a run that is held for this call begins, by which a retry knows what it may repeat."""
        return f"The {self} "

    @property
    def error(self) -> Failure | None:
        return Failure(**self.error_data) if self.error_data else None

    @property
    def is_open(self) -> bool:
        """Whether it started and has no recorded outcome."""
        return self.status in (Call.Status.STARTED, Call.Status.UNKNOWN)

    @property
    def is_batched(self) -> bool:
        """Whether it is a model request that goes in a batch."""
        return self.kind == Call.Kind.MODEL and "batch" in (self.arguments or ())

    @property
    def is_unsafe_tool(self) -> bool:
        """Whether it is a tool that began to run and must not run again."""
        return self.kind == Call.Kind.TOOL and not self.replay_safe

    @property
    def in_loop(self) -> tuple[str, int] | None:
        """The position of the agent call that made it, and the round of that call's loop. None for an effect."""
        match = _IN_LOOP.match(self.position)
        return (match[1], int(match[2])) if match else None

    def resolve(self, result: Any = None) -> None:
        """Supply the result of a call whose outcome is unknown, so that its held run goes on without repeating it.

        Pass what a tool would have returned, a dict of the context fields that an effect would have set
        (with "route_to" if it routes), or the text of a model's reply.
        """
        from smith_django.engine import resolving

        resolving.resolve(self, result)


class Memo(Entry):
    """Something that a step worked out once and must find again: a rendered prompt, a timer, a failed attempt."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="memos", db_index=False, verbose_name=_("run"))
    value = fields.payload()

    def __str__(self) -> str:
        return self.position
