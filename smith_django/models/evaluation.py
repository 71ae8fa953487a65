"""`Evaluation`: one verdict that an `optimize` step was given."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from smith_django.models import fields
from smith_django.models.base import Model
from smith_django.models.run import Run


class Evaluation(Model):
    """It is stored as soon as it is given, so it stays when its step fails or starts over."""

    class Source(models.TextChoices):
        EVALUATOR = "evaluator", _("Evaluator")
        BEFORE_EVAL = "before_eval", _("Check before evaluation")

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="evaluations", verbose_name=_("run"))
    step = models.IntegerField(_("step"))
    transition = models.CharField(_("transition"), max_length=200)
    #: From 1.
    attempt = models.IntegerField(_("attempt"))
    #: From 0.
    round = models.IntegerField(_("round"))
    source = models.CharField(_("source"), max_length=20, choices=Source)
    #: Every field of the verdict, as JSON. The two that reports need are also columns.
    verdict = fields.payload(_("verdict"))
    accepted = models.BooleanField(_("accepted"))
    score = models.FloatField(_("score"), null=True, blank=True)
    created_at = models.DateTimeField(_("created"))

    class Meta(Model.Meta):
        verbose_name = _("evaluation")
        verbose_name_plural = _("evaluations")
        ordering = ("id",)

    def __str__(self) -> str:
        return f"{self.transition}, round {self.round}: {'accepted' if self.accepted else 'rejected'}"
