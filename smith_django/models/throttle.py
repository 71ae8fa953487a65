"""`Throttle`: how far ahead one provider's rate limit is booked."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from smith_django.models.base import Model
from smith_django.models.clock import Deadline


def _moment() -> models.FloatField[float, float]:
    """Seconds since the epoch, by the database's clock."""
    return models.FloatField(default=0, db_default=0)


class Throttle(Model):
    #: The provider's alias, and for a tenant's own key a fingerprint of it.
    key = models.CharField(_("key"), max_length=255, primary_key=True)
    #: The end of the provider's latest retry-after.
    paused_until = Deadline(_("paused until"), null=True, blank=True)
    #: When the requests and the tokens sent so far would have been used up at the limit's even pace.
    requests_until = _moment()
    tokens_until = _moment()
    #: When the last call in the queue will have had its turn.
    queue_until = _moment()

    class Meta(Model.Meta):
        verbose_name = _("throttle")
        verbose_name_plural = _("throttles")

    def __str__(self) -> str:
        return self.key
