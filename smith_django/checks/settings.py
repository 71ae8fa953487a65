"""The SMITH setting."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from django.core.checks import CheckMessage, Error, register
from django.core.exceptions import ImproperlyConfigured

from smith_django import access, conf
from smith_django.errors import ConfigurationError
from smith_django.tracing import policy
lazy from smith_django.artifacts import storage
lazy from smith_django.providers import get_provider


@register("smith")
def check_settings(**kwargs: Any) -> list[CheckMessage]:
    try:
        conf.settings()
    except ConfigurationError as error:
        return [Error(str(error), id="smith.E001")]
    return list(_check_providers())


def needs_settings(check: Callable[..., list[CheckMessage]]) -> Callable[..., list[CheckMessage]]:
    """Skip a check while SMITH itself is wrong, so that `check_settings` alone says so."""

    @wraps(check)
    def guarded(**kwargs: Any) -> list[CheckMessage]:
        try:
            conf.settings()
        except ConfigurationError:
            return []
        return check(**kwargs)

    return guarded


@register("smith")
@needs_settings
def check_named_parts(**kwargs: Any) -> list[CheckMessage]:
    """Load what SCOPE_RUNS, ARTIFACT_STORAGE and TRACING name."""
    found: list[CheckMessage] = []
    for check_id, load in [
        ("smith.E030", access.scope_hook),
        ("smith.E080", storage.configured),
        ("smith.E100", policy.read),
    ]:
        try:
            load()
        except ImproperlyConfigured as error:
            found.append(Error(str(error), id=check_id))
    return found


def _check_providers() -> Iterator[CheckMessage]:
    for name in conf.settings().PROVIDERS:
        try:
            get_provider(name)
        except ConfigurationError as error:
            yield Error(str(error), id="smith.E002")
