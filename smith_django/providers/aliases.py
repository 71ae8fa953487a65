"""Finds the provider behind an alias."""

from dataclasses import fields
from typing import Any

from django.utils.module_loading import import_string

from smith_django import conf
from smith_django.errors import ConfigurationError, suggest
from smith_django.providers.base import Provider

APIS = {
    "anthropic": "smith_django.providers.anthropic.Anthropic",
    "openai-chat": "smith_django.providers.openai_chat.OpenAIChat",
    "openai-responses": "smith_django.providers.openai_responses.OpenAIResponses",
    "gemini": "smith_django.providers.gemini.Gemini",
    "bedrock": "smith_django.providers.bedrock.Bedrock",
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "anthropic": {"API": "anthropic"},
    "openai": {"API": "openai-chat"},
    "gemini": {"API": "gemini"},
    "bedrock": {"API": "bedrock"},
}


def aliases() -> list[str]:
    return sorted({*DEFAULTS, *conf.settings().PROVIDERS})


@conf.cached
def get_provider(alias: str) -> Provider:
    if alias not in aliases():
        raise ConfigurationError(f'SMITH["PROVIDERS"] has no provider {alias!r}. {suggest(alias, aliases())}')
    options = DEFAULTS.get(alias, {}) | conf.settings().PROVIDERS.get(alias, {})
    where, api = f'SMITH["PROVIDERS"][{alias!r}]', str(options.pop("API", ""))
    if api not in APIS and "." not in api:
        raise ConfigurationError(f"{where} needs an API, or the dotted path of a Provider. {suggest(api, APIS)}")
    try:
        cls = import_string(APIS.get(api, api))
    except ImportError as error:
        raise ConfigurationError(f"{where} names an API that cannot be imported: {error}") from error
    if not (isinstance(cls, type) and issubclass(cls, Provider)):
        raise ConfigurationError(f"{where} names {api}, which is not a subclass of smith_django.providers.Provider.")
    conf.refuse_unknown_keys(options, [field.name.upper() for field in fields(cls) if field.name != "alias"], where)
    try:
        return cls(alias=alias, **{key.lower(): value for key, value in options.items()})
    except TypeError as error:
        raise ConfigurationError(f"{where} cannot be set up: {error}.") from error
