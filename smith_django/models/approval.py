"""`Approval`: a tool call that waits for a person."""

from string.templatelib import Template
from typing import Any, ClassVar

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Length
from django.utils.translation import gettext_lazy as _

from smith_django.models import fields
from smith_django.models.base import QuerySet
from smith_django.models.call import Entry
from smith_django.models.clock import Now
from smith_django.models.run import LIVE, Run


class ApprovalQuerySet(QuerySet["Approval"]):
    def pending(self) -> ApprovalQuerySet:
        """Those that can still be decided."""
        in_progress = Q(current=True, run__status__in=LIVE, step=F("run__step") + 1)
        return self.filter(in_progress, status=Approval.Status.PENDING, due_at__gt=Now())

    def as_asked(self) -> ApprovalQuerySet:
        """In the order in which the model asked, whichever thread stored its request first."""
        return self.order_by("step", Length("position"), "position")


class Approval(Entry):
    class Status(models.TextChoices):
        PENDING = "pending", _("Pending")
        APPROVED = "approved", _("Approved")
        DENIED = "denied", _("Denied")
        EXPIRED = "expired", _("Expired")

    run = models.ForeignKey(Run, models.CASCADE, related_name="all_approvals", db_index=False, verbose_name=_("run"))
    tool = models.CharField(_("tool"), max_length=200)
    #: Validated, and with defaults filled in: exactly what the tool will be given.
    arguments = fields.payload(_("arguments"))
    status = models.CharField(_("status"), max_length=10, choices=Status)
    created_at = models.DateTimeField(_("created"))
    decided_at = models.DateTimeField(_("decided"), null=True, blank=True)
    decided_by = fields.user_key("+", _("decided by"))
    #: Outlives the user's account.
    decided_by_name = fields.text(_("decided by"), max_length=255)
    reason = fields.text(_("reason"), max_length=1000)

    objects: ClassVar[Any] = ApprovalQuerySet.as_manager()

    class Meta(Entry.Meta):
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        indexes = (models.Index(name="smith_approval_pending", fields=["due_at"], condition=Q(status="pending")),)

    def __str__(self) -> str:
        return f"{self.tool} ({self.status})"

    def approve(self, *, by: Any) -> None:
        """Let the call run. Raises `InvalidOperation` if it has been decided, or can no longer be."""
        from smith_django.engine import answers

        answers.decide(self, Approval.Status.APPROVED, by, "")

    def deny(self, *, by: Any, reason: str | Template = "") -> None:
        """Refuse the call. The model is told so, with the reason, and goes on."""
        from smith_django.engine import answers

        answers.decide(self, Approval.Status.DENIED, by, reason)
