"""`Artifact`: a file that one run owns."""

from typing import IO, Any, ClassVar

from django.db import models, transaction
from django.db.models import Q
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.utils.translation import gettext_lazy as _

from smith_django.declare.artifacts import MAX_NAME, ArtifactRef
from smith_django.models import fields
from smith_django.models.base import Model, QuerySet, new_id
from smith_django.models.run import Run


class ArtifactQuerySet(QuerySet["Artifact"]):
    def expired(self) -> ArtifactQuerySet:
        """Those past their retention, unless a run of their tree, or of a later turn, is live."""
        from smith_django.artifacts import upkeep

        return upkeep.expired(self)


class Artifact(Model):
    """Deleting one, or its run, removes its bytes too once the transaction commits."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="artifacts", db_index=False, verbose_name=_("run"))
    name = models.CharField(_("name"), max_length=MAX_NAME)
    content_type = models.CharField(_("content type"), max_length=201)
    size = models.BigIntegerField(_("size"))
    digest = models.CharField(_("SHA-256"), max_length=64)
    namespace = fields.text(_("namespace"), max_length=64)
    #: The alias of STORAGES that holds the bytes, and their name there. Both are blank for the database.
    storage = fields.text(_("storage"))
    path = fields.text(_("path"), max_length=255)
    created_at = models.DateTimeField(_("created"))
    expires_at = models.DateTimeField(_("expires"), null=True, blank=True)

    objects: ClassVar[Any] = ArtifactQuerySet.as_manager()

    class Meta(Model.Meta):
        verbose_name = _("artifact")
        verbose_name_plural = _("artifacts")
        ordering = ("id",)
        indexes = (
            models.Index(name="smith_artifact_expiry", fields=["expires_at"], condition=Q(expires_at__isnull=False)),
        )
        constraints = (
            models.UniqueConstraint(name="smith_artifact_content", fields=["run", "digest", "name", "content_type"]),
        )

    def __str__(self) -> str:
        return self.name

    @property
    def ref(self) -> ArtifactRef:
        return ArtifactRef(name=self.name, content_type=self.content_type, size=self.size, digest=self.digest)

    def open(self) -> IO[bytes]:
        """Stream the bytes. If they are gone or fail their digest, `ArtifactUnavailable` comes before their end."""
        from smith_django.artifacts import reading

        return reading.stream(self)


class ArtifactPart(Model):
    """A piece of an artifact that is kept in the database. Pieces keep every query small."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    artifact = models.ForeignKey(Artifact, models.CASCADE, related_name="parts", db_index=False)
    number = models.IntegerField()
    data = models.BinaryField()

    class Meta(Model.Meta):
        default_permissions = ()  # type: ignore[assignment]
        constraints = (models.UniqueConstraint(name="smith_artifact_part", fields=["artifact", "number"]),)

    def __str__(self) -> str:
        return f"part {self.number} of {self.artifact_id}"


@receiver(post_delete, sender=Artifact)
def _remove_bytes(instance: Artifact, using: str, **kwargs: Any) -> None:
    from smith_django.artifacts import storage

    if instance.storage:
        # If the store is away, that is logged, and the bytes are found later as an orphan.
        transaction.on_commit(lambda: storage.discard(instance), using=using, robust=True)
