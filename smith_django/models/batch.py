"""`Batch`: requests that go to a vendor together. A `BatchItem` is one of them, until it has its outcome."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from smith_django.models import fields
from smith_django.models.base import Model, new_id
from smith_django.models.clock import Deadline
from smith_django.models.receipt import Receipt


class Status(models.TextChoices):
    #: The vendor certainly does not have it.
    PREPARING = "preparing", _("Preparing")
    #: The vendor may have it, so it is looked for and never simply sent again.
    SUBMITTING = "submitting", _("Submitting")
    SUBMITTED = "submitted", _("Submitted")
    ENDED = "ended", _("Ended")


class Batch(Model):
    Status = Status

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    status = models.CharField(_("status"), max_length=10, choices=Status)
    #: The provider's alias, a slash and the model.
    model = models.CharField(_("model"), max_length=200)
    #: What its requests have in common: provider, endpoint, model and key, as a digest.
    lane = models.CharField(max_length=64, editable=False)
    #: A digest of the address and the key that it was sent with.
    account = fields.text(max_length=64)
    #: Whether that key came from `Workflow.credentials`.
    tenant = fields.flag()
    size = fields.counter(_("requests"))
    #: The vendor's own id for it.
    remote_id = fields.text(_("id at the vendor"))
    #: What went wrong at the latest look, if anything.
    error = fields.text(_("error"), max_length=1000)
    created_at = Deadline(_("created"))
    sent_at = Deadline(_("sent"), null=True, blank=True)
    #: After this, a submission that the vendor does not list is taken never to have arrived.
    listed_by = Deadline(null=True, blank=True)
    ended_at = models.DateTimeField(_("ended"), null=True, blank=True)

    #: The next look, or the end of the lease of whoever is looking. NULL once it has ended.
    due_at = Deadline(_("due"), null=True, blank=True)
    lease_epoch = fields.counter()
    #: How often it has been looked at in its present status.
    looks = fields.counter()

    class Meta(Model.Meta):
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
        ordering = ("id",)
        indexes = (
            models.Index(name="smith_batch_due", fields=["due_at"], condition=Q(due_at__isnull=False)),
            models.Index(name="smith_batch_remote", fields=["remote_id"]),
        )

    def __str__(self) -> str:
        return f"batch {self.remote_id or self.pk}"

    @property
    def provider(self) -> str:
        return self.model.partition("/")[0]


class BatchItem(Model):
    """It hangs on its receipt, so it outlives a deleted run for as long as there may be a bill."""

    receipt = models.OneToOneField(Receipt, models.CASCADE, primary_key=True, related_name="batch_item")
    #: NULL while it waits to be gathered.
    batch = models.ForeignKey(Batch, models.PROTECT, null=True, blank=True, related_name="items", db_index=False)
    lane = models.CharField(max_length=64, editable=False)
    #: With no key in it.
    request = fields.payload()
    #: The bytes that it takes in a batch.
    size = fields.counter()
    #: When it has waited long enough for others to join it.
    due_at = Deadline(_("due"))
    #: How many batches it has been in that came to nothing.
    tries = fields.counter()
    #: The most requests that its next batch may have, if the vendor has refused a larger one.
    most = models.IntegerField(null=True, blank=True)

    class Meta(Model.Meta):
        verbose_name = _("batch item")
        verbose_name_plural = _("batch items")
        indexes = (
            models.Index(name="smith_batchitem_due", fields=["due_at"], condition=Q(batch=None)),
            models.Index(name="smith_batchitem_lane", fields=["lane", "receipt"], condition=Q(batch=None)),
            models.Index(name="smith_batchitem_batch", fields=["batch", "receipt"], condition=Q(batch__isnull=False)),
        )

    def __str__(self) -> str:
        return str(self.pk.hex)
