"""Serializer fields that read the same under any of the host's DRF settings."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django.db import models
from rest_framework import ISO_8601, serializers


class Time(serializers.DateTimeField):
    """ISO 8601. It is written in UTC, and read as UTC unless it has an offset."""

    def __init__(self, **options: Any) -> None:
        super().__init__(format=ISO_8601, input_formats=[ISO_8601], default_timezone=UTC, **options)

    def to_representation(self, value: datetime) -> str:
        # With USE_TZ off it is naive, and Python takes that to mean TIME_ZONE, as Django does.
        return super().to_representation(value.astimezone(UTC))


class Dollars(serializers.CharField):
    """A string, since a client would read a number as a float."""

    def to_representation(self, value: Any) -> str:
        return f"{Decimal(value):f}"


class Choice(serializers.ChoiceField):
    def __init__(self, choices: type[models.TextChoices], name: str, **options: Any) -> None:
        super().__init__(choices.values, **options)
        #: What the OpenAPI schema calls the set of values.
        self.name = name
