"""Narrows the list of runs, always in a way that an index can serve."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.utils import timezone

from smith_django import access
from smith_django.api import rules
from smith_django.api.endpoint import parse_key
from smith_django.models import Run
from smith_django.models.base import first_id_at

if TYPE_CHECKING:
    from smith_django.models.run import RunQuerySet

#: A run gets its id and its `created_at` a moment apart.
SLACK = timedelta(seconds=1)
#: No run lies outside these, and no time zone takes them out of a date's range.
EARLIEST, LATEST = datetime(1971, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def narrow(runs: RunQuerySet, given: dict[str, Any], user: Any) -> RunQuerySet:
    if given.keys() & {"owner", "parent", "awaiting"}:
        rules.require(user, access.VIEW)
    runs = runs.filter(**{name: given[name] for name in ("workflow", "after", "parent") if name in given})
    if given.get("status"):
        runs = runs.filter(status__in=set(given["status"]))
    if "awaiting" in given:
        runs = runs.filter(status=Run.Status.WAITING, awaiting=given["awaiting"])
    if "key" in given:
        runs = runs.filter(key=given["key"]).exclude(key="")  # SQLite needs the index's own condition
    if "owner" in given:
        owner = parse_key(get_user_model()._meta.pk, given["owner"], "owner", "Give a user's primary key.")
        runs = runs.filter(owner=owner)
    # `created_at` has no index, but ids sort by time.
    if "created_after" in given:
        since = _bounded(given["created_after"])
        runs = runs.filter(pk__gte=first_id_at(since - SLACK), created_at__gte=since)
    if "created_before" in given:
        until = _bounded(given["created_before"])
        runs = runs.filter(pk__lt=first_id_at(until + SLACK), created_at__lt=until)
    return runs


def _bounded(moment: datetime) -> datetime:
    moment = min(max(moment, EARLIEST), LATEST)
    return moment if settings.USE_TZ else timezone.make_naive(moment)
