"""Fields whose values come back exactly, on every supported database."""

from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.fields.related_descriptors import ForwardManyToOneDescriptor

from smith_django import values

NANO = Decimal("1e-9")
# The host may have lowered the precision of the thread's own decimal context.
EXACT = Context(prec=60, rounding=ROUND_CEILING)


class JSONText(models.TextField):
    """JSON in a text column, because `jsonb` refuses NUL and reorders keys. None is NULL."""

    def from_db_value(self, value: str | None, expression: Any, connection: BaseDatabaseWrapper) -> Any:
        return None if value is None else values.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else values.dumps(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)  # so that a fixture holds the value, as JSONField's does

    def to_python(self, value: Any) -> Any:
        return value


class Money(models.DecimalField):
    """US dollars: a `Decimal` in Python, and whole nano-dollars in the database, since SQLite adds in floats."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.update(max_digits=18, decimal_places=9)
        super().__init__(*args, **kwargs)

    def get_internal_type(self) -> str:
        return "BigIntegerField"

    def from_db_value(self, value: int | None, expression: Any, connection: BaseDatabaseWrapper) -> Decimal | None:
        return None if value is None else tidy(Decimal(value).scaleb(-9, EXACT))

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> Any:
        if value is None or hasattr(value, "as_sql"):
            return value
        amount = self.to_python(str(value) if isinstance(value, float) else value)
        return int(amount.quantize(NANO, context=EXACT).scaleb(9, EXACT))

    def get_db_prep_save(self, value: Any, connection: BaseDatabaseWrapper) -> Any:
        return self.get_db_prep_value(value, connection)


def tidy(amount: Decimal) -> Decimal:
    """Round up to a nano-dollar, and drop the trailing zeros that lie past the cents."""
    cents = amount.quantize(Decimal("0.01"), context=EXACT)
    return cents if cents == amount else amount.quantize(NANO, context=EXACT).normalize(EXACT)


class _UserDescriptor(ForwardManyToOneDescriptor):  # type: ignore[type-arg]
    def get_queryset(self, **hints: Any) -> Any:
        return get_user_model()._base_manager.all()  # with our row as a hint, Django would look for the user beside it

    def __set__(self, instance: models.Model, value: Any) -> None:
        setattr(instance, self.field.attname, None if value is None else value.pk)
        self.field.set_cached_value(instance, value)


class UserKey(models.ForeignKey):
    """A reference to a user, who may live in another database. `engine.owners` handles deletion."""

    forward_related_accessor_class = _UserDescriptor


def user_key(related_name: str, verbose_name: Any) -> Any:
    return UserKey(
        settings.AUTH_USER_MODEL,
        on_delete=models.DO_NOTHING,
        null=True,
        blank=True,
        db_constraint=False,
        db_index=False,
        related_name=related_name,
        verbose_name=verbose_name,
    )


# The store leaves these out of an insert unless they have a value, so each has its default in the database.


def counter(verbose_name: Any = None) -> models.BigIntegerField[int, int]:
    return models.BigIntegerField(verbose_name, default=0, db_default=0)


def total(verbose_name: Any = None) -> Money:
    return Money(verbose_name, default=Decimal(0), db_default=0)


def flag(verbose_name: Any = None, *, default: bool = False) -> models.BooleanField[bool, bool]:
    return models.BooleanField(verbose_name, default=default, db_default=default)


def text(verbose_name: Any = None, *, max_length: int = 200) -> models.CharField[str, str]:
    return models.CharField(verbose_name, max_length=max_length, blank=True, default="", db_default="")


def payload(verbose_name: Any = None) -> Any:
    return JSONText(verbose_name, null=True, blank=True, editable=False)


def light(rows: Any) -> Any:
    """Leave every `payload` out of a queryset, since any of them can be large."""
    return rows.defer(*(field.name for field in rows.model._meta.fields if isinstance(field, JSONText)))
