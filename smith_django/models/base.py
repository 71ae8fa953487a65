"""What all our models share: one database alias, for reads as well as writes, and ids that sort by time."""

from datetime import UTC, datetime
from functools import cache
from typing import Any, Self
from uuid import UUID, uuid7

from django.apps import apps
from django.db import models, router
from django.db.models.base import ModelState

from smith_django.models.clock import Now


def alias() -> str:
    """The database that holds our tables, as the project's routers decide it."""
    return router.db_for_write(apps.get_registered_model("smith_django", "run"))


class QuerySet[M: models.Model](models.QuerySet[M]):
    @property
    def db(self) -> str:
        # A replica may lag, and a stale read of a journal would repeat a call.
        chosen: str | None = vars(self)["_db"]
        return chosen or alias()


class Model(models.Model):
    objects: Any = QuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions = ("view",)

    @classmethod
    def as_stored(cls, row: dict[str, Any]) -> Self:
        """The instance for a row that the store has just inserted, without reading it back."""
        # As unpickling does it: `__init__` works out every default anew, and this is on the path of each call.
        instance = cls.__new__(cls)
        instance._state = ModelState()
        instance._state.adding, instance._state.db = False, alias()
        vars(instance).update(_blank(cls))
        vars(instance).update((name, value) for name, value in row.items() if type(value) is not Now)
        return instance


@cache
def _blank(model: type[models.Model]) -> dict[str, Any]:
    return {field.attname: None if field.primary_key else field.get_default() for field in model._meta.concrete_fields}


#: Ids sort by time, so new rows share index pages and lists need no other order. The migrations use this name.
new_id = uuid7


def first_id_at(moment: datetime) -> UUID:
    """The least id that `new_id` gives from then on, by which a primary key serves as an index of dates."""
    return UUID(int=max(int(moment.timestamp() * 1000), 0) << 80)


def time_of(id: UUID) -> datetime:
    """When `new_id` gave it, to the millisecond."""
    return datetime.fromtimestamp((id.int >> 80) / 1000, UTC)
