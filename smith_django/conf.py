"""The SMITH setting: validated on first use, and again when a test overrides it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, cast

from django.conf import settings as django_settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import Field, TypeAdapter, ValidationError

from smith_django.errors import ConfigurationError, suggest

MIB = 1024 * 1024

type Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
type Count = Annotated[int, Field(gt=0)]

_caches: list[Any] = []


@dataclass(frozen=True)
class Settings:
    """Every key of SMITH, with its default. The packages that read the nested ones check them."""

    PROVIDERS: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    PRICES: dict[str, dict[str, Any]] = field(default_factory=dict)
    RATE_LIMITS: dict[str, dict[str, Any]] = field(default_factory=dict)
    FREE_PARAMETERS: frozenset[str] = frozenset()
    STREAM_SINKS: dict[str, str] = field(default_factory=dict)
    TRACING: dict[str, Any] = field(default_factory=dict)
    SCOPE_RUNS: str | None = None
    DISPATCHER: Literal["worker", "celery", "tasks"] = "worker"
    LEASE_SECONDS: Seconds = 30
    POLL_SECONDS: Seconds = 1
    BATCH_SECONDS: Seconds = 30
    MAX_TAKEOVERS: Count = 4
    CONNECTIONS: Count = 8
    MAX_CONTEXT_BYTES: Count = 16 * MIB
    MAX_SIGNAL_BYTES: Count = MIB
    MAX_REQUEST_BYTES: Count = MIB
    MAX_TOOL_RESULT_BYTES: Count = MIB
    MAX_ARTIFACT_BYTES: Count = 1024 * MIB
    ARTIFACT_STORAGE: str | None = None
    ARTIFACT_RETENTION: Annotated[timedelta, Field(gt=timedelta(0), strict=True)] | None = None


def cached[F: Callable[..., Any]](function: F) -> F:
    """Cache a function of SMITH, until a test overrides that."""
    _caches.append(remembering := lru_cache(maxsize=1024)(function))
    return cast(F, remembering)


@cached
def settings() -> Settings:
    given = unchecked()
    if not isinstance(given, dict):
        raise ConfigurationError(f"SMITH must be a dict, not {type(given).__name__}.")
    refuse_unknown_keys(given, [key.name for key in fields(Settings)], "SMITH")
    try:
        return TypeAdapter(Settings).validate_python(given)
    except ValidationError as error:
        # pydantic's own message quotes the value, which may be a key.
        problems = ("SMITH" + "".join(f"[{part!r}]" for part in e["loc"]) + f": {e['msg']}." for e in error.errors())
        raise ConfigurationError(" ".join(problems)) from None


def unchecked() -> Any:
    """SMITH as the project wrote it, but with a dict in the place of each other mapping, such as a frozendict."""

    def as_dicts(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: as_dicts(each) for key, each in value.items()}
        return type(value)(map(as_dicts, value)) if type(value) in (list, tuple) else value

    return as_dicts(getattr(django_settings, "SMITH", {}))


def refuse_unknown_keys(given: dict[str, Any], known: list[str], where: str) -> None:
    if problems := [f"{where} has no key {key!r}. {suggest(key, known)}" for key in given if key not in known]:
        raise ConfigurationError(" ".join(problems))


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting == "SMITH":
        for each in _caches:
            each.cache_clear()
