"""The database that holds our tables, and the routers that choose it."""

from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error, Warning, register
from django.db import DEFAULT_DB_ALIAS, connections, router

from smith_django.models.base import alias


@register("smith")
def check_database(**kwargs: Any) -> list[CheckMessage]:
    ours, found = alias(), list[CheckMessage]()
    database = connections[ours]
    if database.vendor not in ("postgresql", "sqlite"):
        found.append(Error(f"The database {ours!r} must be PostgreSQL or SQLite.", id="smith.E010"))
    if not database.settings_dict["AUTOCOMMIT"]:
        message = f"The database {ours!r} has AUTOCOMMIT off, so no step or receipt would be committed."
        found.append(Error(message, hint="Turn it on, or route smith_django to an alias that has it.", id="smith.E013"))
    for model in apps.get_app_config("smith_django").get_models():
        if router.db_for_write(model) != ours or not router.allow_migrate_model(ours, model):
            message = f"The routers must write and migrate {model.__name__} on {ours!r}, beside our other tables."
            found.append(Error(message, hint="Route by app_label.", id="smith.E011"))
    if ours != DEFAULT_DB_ALIAS:
        found.append(
            Warning(
                f"Runs are stored on {ours!r}, so start() and compute steps share transactions only with models there.",
                hint="A compute's writes to any other database can repeat after a crash. Silence this if none has any.",
                id="smith.W012",
            )
        )
    return found
