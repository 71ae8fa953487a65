"""`Chunk`: one stored event of a run's stream."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from smith_django.models import fields
from smith_django.models.base import Model, new_id
from smith_django.models.run import Run


class Chunk(Model):
    """Read these through `run.stream()`."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="chunks", db_index=False, verbose_name=_("run"))
    #: Counts from 1 within the run, and is the cursor that a follower resumes from.
    number = models.IntegerField(_("number"))
    step = models.IntegerField(_("step"))
    kind = models.CharField(_("kind"), max_length=10)
    text = fields.payload(_("text"))
    reason = fields.text(_("reason"))

    class Meta(Model.Meta):
        verbose_name = _("chunk")
        verbose_name_plural = _("chunks")
        ordering = ("number",)
        constraints = (models.UniqueConstraint(name="smith_chunk_number", fields=["run", "number"]),)

    def __str__(self) -> str:
        return f"{self.number}. {self.kind}"
