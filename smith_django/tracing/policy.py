"""SMITH["TRACING"]: where spans go, and what of them may leave the database."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from django.utils.module_loading import import_string

from smith_django import conf, values
from smith_django.errors import ConfigurationError, suggest
from smith_django.tracing.adapters import Adapter
from smith_django.tracing.span import CONTENT, FIELDS, Span

ADAPTERS = {
    "logging": "smith_django.tracing.adapters.Logging",
    "memory": "smith_django.tracing.adapters.memory",
    "opentelemetry": "smith_django.tracing.opentelemetry.OpenTelemetry",
}
#: Collectors refuse a large span, and with it the others of its batch.
MAX_CHARACTERS = 16_000
REDACTED = "[redacted]"

type Filter = Callable[[Span], Mapping[str, Any]]
_WHERE = 'SMITH["TRACING"]'


@dataclass(frozen=True)
class Policy:
    adapters: tuple[Adapter, ...] = ()
    #: Gives the content that may be sent. None sends none, and reads none.
    content: Filter | None = None
    allowed: Mapping[str, frozenset[str]] | None = None

    def apply(self, span: Span) -> Span:
        # The content is the run's own data, so neither a filter nor an adapter is given the original.
        content = self.content(replace(span, content=deepcopy(span.content))) if self.content and span.content else {}
        fields = span.fields
        if self.allowed and (names := self.allowed.get(span.kind)) is not None:
            fields, content = ({k: v for k, v in each.items() if k in names} for each in (fields, content))
        return replace(span, fields=fields, content={name: _clipped(value) for name, value in content.items()})


def read() -> Policy:
    given = conf.settings().TRACING
    conf.refuse_unknown_keys(given, ["ADAPTERS", "CONTENT", "FIELDS"], _WHERE)
    adapters = tuple(map(_adapter, _names(given.get("ADAPTERS", ()), f'{_WHERE}["ADAPTERS"]')))
    return Policy(adapters, _filter(given.get("CONTENT", False)), _allowed(given.get("FIELDS", {})))


def _adapter(name: str) -> Adapter:
    if name not in ADAPTERS and "." not in name:
        raise ConfigurationError(f"{_WHERE} has no adapter {name!r}. {suggest(name, ADAPTERS)}")
    try:
        found = import_string(ADAPTERS.get(name, name))
        adapter = found() if isinstance(found, type) else found
    except Exception as error:
        remedy = f" Install smith-django[{name}]." if name in ADAPTERS else ""
        raise ConfigurationError(f"{_WHERE} cannot set up the adapter {name!r}: {error}.{remedy}") from error
    if not isinstance(adapter, Adapter):
        raise ConfigurationError(f"{_WHERE} names {name}, which is no smith_django.tracing.Adapter.")
    return adapter


def _filter(given: object) -> Filter | None:
    if isinstance(given, bool):
        return (lambda span: span.content) if given else None
    if given == "redacted":
        return lambda span: _masked(span.content)
    try:
        if isinstance(given, str) and callable(found := import_string(given)):
            return found  # type: ignore[no-any-return]
    except ImportError:
        pass
    raise ConfigurationError(
        f'{_WHERE}["CONTENT"] must be False, True, "redacted" or the dotted path of a function that can be imported.'
    )


def _allowed(given: object) -> dict[str, frozenset[str]]:
    where = f'{_WHERE}["FIELDS"]'
    if not isinstance(given, dict):
        raise ConfigurationError(f'{where} must be a dict of lists, such as {{"model": ["model", "cost"]}}.')
    conf.refuse_unknown_keys(given, list(FIELDS), where)
    for kind, names in given.items():
        here = f"{where}[{kind!r}]"
        conf.refuse_unknown_keys(dict.fromkeys(_names(names, here)), [*FIELDS[kind], *CONTENT[kind]], here)
    return {kind: frozenset(names) for kind, names in given.items()}


def _names(given: object, where: str) -> list[str]:
    if not isinstance(given, list | tuple | set) or not all(isinstance(name, str) for name in given):
        raise ConfigurationError(f"{where} must be a list of names.")
    return list(dict.fromkeys(given))


def _masked(value: values.Json) -> values.Json:
    """The value's shape alone. A number can be as telling as text."""
    if isinstance(value, dict):
        return {key: _masked(each) for key, each in value.items()}
    return [_masked(each) for each in value] if isinstance(value, list) else None if value is None else REDACTED


def _clipped(value: values.Json) -> values.Json:
    text = value if isinstance(value, str) else values.dumps(value)
    over = len(text) - MAX_CHARACTERS
    return f"{text[:MAX_CHARACTERS]}[and {over:,} more characters]" if over > 0 else value
