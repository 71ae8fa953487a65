"""What deleting a user does to their runs."""

from typing import Any

from django.db import transaction

from smith_django.models import Approval, Run
from smith_django.models.base import alias


def disown(instance: Any, using: str, **kwargs: Any) -> None:
    """Cancel the live runs, which must not go on with `owner=None`, and keep every record and receipt."""
    runs = Run.objects.filter(owner=instance.pk)

    def release() -> None:
        runs.live().order_by("id").cancel("Its owner was deleted.")
        Approval.objects.filter(decided_by=instance.pk).update(decided_by=None)
        # The key goes too, or a new user with the same primary key would be handed this run.
        runs.update(owner=None, identity=None)

    if using == alias():
        release()
    else:
        transaction.on_commit(release, using=using)
