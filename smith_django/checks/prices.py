"""SMITH["PRICES"] and SMITH["RATE_LIMITS"]. These checks never load the price catalogue."""

from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage, Error, register

from smith_django import conf
from smith_django.checks.settings import needs_settings
from smith_django.declare.agent import split_model
from smith_django.errors import ConfigurationError, suggest
lazy from smith_django.budgets import prices, rates
lazy from smith_django.providers.aliases import aliases


@register("smith")
@needs_settings
def check_prices_and_rates(**kwargs: Any) -> list[CheckMessage]:
    settings = conf.settings()
    return list(_problems(settings)) if settings.PRICES or settings.RATE_LIMITS else []


def _problems(settings: conf.Settings) -> Iterator[CheckMessage]:
    for model in settings.PRICES:
        try:
            _check_alias(split_model(model)[0])
            prices.configured(model)
        except ConfigurationError as error:
            yield Error(str(error), obj='SMITH["PRICES"]', id="smith.E060")
    for alias in settings.RATE_LIMITS:
        try:
            _check_alias(alias)
            rates.configured(alias)
        except ConfigurationError as error:
            yield Error(str(error), obj='SMITH["RATE_LIMITS"]', id="smith.E061")


def _check_alias(alias: str) -> None:
    if alias not in aliases():
        raise ConfigurationError(f"There is no provider {alias!r}. {suggest(alias, aliases())}")
