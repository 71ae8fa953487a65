"""`Provider`: what a wire API implements."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from smith_django.errors import ConfigurationError, ProviderError
from smith_django.providers.profiles import Profile
from smith_django.providers.types import Reply, Request

type OnText = Callable[[str], object]


@dataclass(frozen=True, kw_only=True)
class Provider(ABC):
    """One alias of SMITH["PROVIDERS"]. Its fields are that entry's keys, in lower case."""

    key_variable: ClassVar[str] = ""

    alias: str
    base_url: str | None = field(default=None, repr=False)
    #: None reads `key_variable` from the environment; "" sends no key.
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 600

    def __post_init__(self) -> None:
        if not is_seconds(self.timeout):
            raise ConfigurationError(f"TIMEOUT in {self.setting} must be a positive number of seconds.")
        for name in ("base_url", "api_key"):
            if not isinstance(getattr(self, name), str | None):
                raise ConfigurationError(f"{name.upper()} in {self.setting} must be a string.")

    @abstractmethod
    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Send one request, and return its reply or raise `ProviderError`."""

    def profile(self, model: str) -> Profile:
        """What a model accepts. Override this to be sent attachments, which would otherwise be dropped unseen."""
        return Profile(attachments=())

    @property
    def setting(self) -> str:
        return f'SMITH["PROVIDERS"][{self.alias!r}]'

    def key_for(self, request: Request) -> str:
        key = request.api_key if request.api_key is not None else self.configured_key()
        if key is None:
            raise ProviderError(
                f"The provider {self.alias!r} has no key. {self.how_to_set_key()}", kind="auth", unbilled=True
            )
        return key

    def configured_key(self) -> str | None:
        return self.api_key if self.api_key is not None else self.environment_key()

    def environment_key(self) -> str | None:
        return os.environ.get(self.key_variable) or None

    def how_to_set_key(self) -> str:
        return f"Set {f'{self.key_variable}, or ' if self.key_variable else ''}API_KEY in {self.setting}."


def is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf
