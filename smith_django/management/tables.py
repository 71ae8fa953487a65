"""What a command says before `migrate` has been run."""

from django.core.management import CommandError
from django.db import connections

from smith_django.models import Run
from smith_django.models.base import alias


def migrate_command() -> str:
    return "manage.py migrate" + ("" if alias() == "default" else f" --database {alias()}")


def require_tables() -> None:
    if Run._meta.db_table not in connections[alias()].introspection.table_names():
        raise CommandError(f"The smith_django tables do not exist. Run `{migrate_command()}` first.")
