"""`WireProvider`: what the built-in APIs share. Each adds how to write, read and gather a body."""

import codecs
import json
import os
import re
import time
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

import httpx
from pydantic import TypeAdapter, ValidationError

from smith_django import conf, values
from smith_django.errors import ConfigurationError, ProviderError
from smith_django.providers import attachments, faults, history, http, parameters, profiles, reading, schemas
from smith_django.providers.base import OnText, Provider
from smith_django.providers.profiles import Profile
from smith_django.providers.types import Reply, Request
from smith_django.values import Json

type Body = dict[str, Any]
#: Yields the answer's text as it comes, and returns the body that the server would have sent without streaming.
type Gathering = Generator[str, None, Body]

_HEADER_NAME, _HEADER_VALUE = re.compile(r"[\w-]+", re.ASCII), re.compile(r"[!-~]([ -~]*[!-~])?")
_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL)
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


@dataclass(frozen=True, kw_only=True)
class WireProvider(Provider):
    api: ClassVar[str]
    #: The alias that exists by default, and the vendor's own address.
    vendor: ClassVar[str]
    default_url: ClassVar[str]
    url_variable: ClassVar[str]
    fixed_headers: ClassVar[dict[str, str]] = {}

    #: Sent with every request, and hidden in errors as a key is.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: Fields of `Profile`, by a pattern of model names such as "llama*".
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_url and not _host(self.base_url):
            raise ConfigurationError(f"BASE_URL in {self.setting} must be an http or https URL with no password in it.")
        if not isinstance(self.headers, Mapping) or not all(map(_is_header, self.headers.items())):
            raise ConfigurationError(f"HEADERS in {self.setting} must map names to lines of ASCII text.")
        _ = self._overrides

    # What each API supplies

    @abstractmethod
    def path(self, request: Request, stream: bool) -> str: ...

    @abstractmethod
    def key_headers(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    def write(self, request: Request, profile: Profile, stream: bool) -> Body:
        """The body for a request that is already tidy and fitted to `profile`."""

    @abstractmethod
    def read(self, body: Json) -> Reply:
        """The reply in a body. It may raise any of `reading.MALFORMED`."""

    @abstractmethod
    def gather(self, events: Iterator[Json]) -> Gathering: ...

    def events(self, chunks: Iterable[bytes]) -> Iterator[Json]:
        return reading.server_sent_events(chunks)

    # A request and its reply, apart from sending

    def body(self, request: Request, *, stream: bool = False) -> Body:
        """What would be sent. Raises an unbilled `ProviderError` for a request that the API cannot serve."""
        try:
            parameters.check(request)
            profile = self.profile(request.model)
            attachments.check(request, profile, self.alias)
            body = self.write(self.fitted(request, profile), profile, stream)
            return parameters.merge(body, request.extra) if request.extra else body
        except reading.MALFORMED as error:
            why = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
            raise faults.refused(f"The request was not sent: {why}.") from None

    def reply(self, body: Json, request: Request) -> Reply:
        """The reply that `body` gives to `request`. Raises `ProviderError` if it is an error, or cannot be read."""
        try:
            faults.check(body)
            reply = self.read(body)
        except reading.MALFORMED as error:
            raise self.unreadable(error) from None
        profile = self.profile(request.model)
        if request.output and not _enforced(request, profile) and (fenced := _FENCED.fullmatch(reply.text.strip())):
            reply = replace(reply, text=fenced[1].strip())
        sent = partial(self.fitted, request, profile) if profile.binds_thinking else None
        return history.address(reply, self._source(request), sent)

    def fitted(self, request: Request, profile: Profile) -> Request:
        """The request without what the model would refuse, and with its history tidied."""
        changes: dict[str, Any] = {}
        if request.temperature is not None and not profile.temperature:
            changes["temperature"] = None
        if request.thinking is not None and profile.thinking == "none":
            changes["thinking"] = None
        if request.output and not _enforced(request, profile):
            ask = "Give your final answer as JSON that fits this schema, with nothing before or after it:"
            changes["system"] = f"{request.system}\n\n{ask}\n{values.dumps(request.output.schema)}".lstrip()
            changes["output"] = (
                request.output if profile.output == "json" and _can_constrain(request, profile) else None
            )
        return history.tidy(replace(request, **changes) if changes else request, profile, self._source(request))

    def profile(self, model: str) -> Profile:
        return profiles.known(self.api, self.host(), model, self._overrides)

    def root(self) -> str:
        if self.base_url or not (url := os.environ.get(self.url_variable)):
            return self.base_url or self.default_url
        if not _host(url):
            raise faults.refused(f"{self.url_variable} must be an http or https URL with no password in it.")
        return url

    def host(self) -> str:
        return _host(self.root())

    def url(self, path: str) -> str:
        root, _, query = self.root().partition("?")  # Azure's has an api-version
        return root.rstrip("/") + path + (f"{'&' if '?' in path else '?'}{query}" if query else "")

    def credentials(self, request: Request, url: str, content: bytes) -> dict[str, str]:
        """The headers that say who is asking."""
        key = self.key_for(request).strip()
        if key and not _HEADER_VALUE.fullmatch(key):
            raise faults.refused(f"The key for {self.alias!r} has a character that no key has. Copy it again.", "auth")
        return self.key_headers(key) if key else {}

    def configured_key(self) -> str | None:
        return self.api_key if self._is_elsewhere() else super().configured_key()

    def how_to_set_key(self) -> str:
        if not self._is_elsewhere():
            return super().how_to_set_key()
        return (
            f'Set API_KEY in {self.setting}, to "" if the server needs none. '
            f"{self.key_variable} is not sent to another server's BASE_URL."
        )

    # Sending

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        # `on_text` is called, and a failure raised, outside the exchange. So the one is not taken for the other, and
        # no frame that holds a key is in the traceback.
        with closing(self._outcomes(request, stream=on_text is not None)) as outcomes:
            while isinstance(outcome := next(outcomes), str):
                if on_text and outcome:
                    on_text(outcome)
        if isinstance(outcome, ProviderError):
            raise outcome
        return outcome

    def _outcomes(self, request: Request, stream: bool) -> Generator[str | Reply | ProviderError]:
        """Text as it comes, and then the reply or the failure."""
        secrets = [*self.headers.values()]
        outcome: Reply | ProviderError
        try:
            outcome = yield from self._exchange(request, stream, secrets)
        except ProviderError as error:
            outcome = faults.scrubbed(error, secrets)
        yield outcome

    def _exchange(self, request: Request, stream: bool, secrets: list[str]) -> Generator[str, None, Reply]:
        began, body = time.monotonic(), self.body(request, stream=stream)
        try:
            content = reading.mend(_encode(body)).encode()
            url = self.url(self.path(request, stream))
        except reading.MALFORMED as error:
            raise faults.refused(f"The request was not sent: it is not JSON ({error}).") from None
        credentials = self.credentials(request, url, content)
        secrets += credentials.values()
        headers = self.common_headers | credentials
        with http.request("POST", url, headers, content, began + (request.timeout or self.timeout)) as response:
            check_status(response)
            try:
                # A server may stream when it was not asked to, or not when it was.
                kind = response.headers.get("content-type", "")
                if "stream" in kind or (stream and "json" not in kind):
                    events = self.events(reading.limited(response.chunks, reading.MAX_STREAM_BYTES))
                    answer, said = yield from _mended(self.gather(_checked(events)))
                else:
                    answer, said = reading.loads(b"".join(reading.limited(response.chunks, reading.MAX_BYTES))), ""
            except reading.MALFORMED as error:
                raise self.unreadable(error) from None
        reply = self.reply(answer, request)
        if stream and reply.text.startswith(said):
            yield reply.text[len(said) :]
        return reply

    def _source(self, request: Request) -> str:
        # One alias can front many vendors' models, and none of them can read another's thinking.
        return f"{self.api}:{self.alias}/{request.model}"

    def _is_elsewhere(self) -> bool:
        """Whether this alias is for some other server, which must not be given the vendor's key."""
        return bool(self.base_url) and self.alias != self.vendor and self.host() != _host(self.default_url)

    def unreadable(self, error: Exception) -> ProviderError:
        what = "is not JSON" if isinstance(error, json.JSONDecodeError) else f"does not fit the {self.api} API"
        return ProviderError(f"The reply from {self.alias!r} {what} ({type(error).__name__}).", retryable=True)

    @cached_property
    def common_headers(self) -> dict[str, str]:
        given = {name.lower(): value for name, value in self.headers.items()}
        return {"content-type": "application/json"} | self.fixed_headers | given

    @cached_property
    def _overrides(self) -> profiles.Overrides:
        where, overrides = f"MODELS in {self.setting}", []
        if not isinstance(self.models, Mapping) or not all(isinstance(m, Mapping) for m in self.models.values()):
            raise ConfigurationError(f'{where} must be a dict of dicts, such as {{"llama*": {{"output": "json"}}}}.')
        for pattern, changes in self.models.items():
            conf.refuse_unknown_keys(dict(changes), [each.name for each in fields(Profile)], where)
            try:
                checked = asdict(TypeAdapter(Profile).validate_python(changes))
            except ValidationError as error:
                problems = " ".join(f"{problem['loc'][0]}: {problem['msg']}." for problem in error.errors())
                raise ConfigurationError(f"{where} is wrong for {pattern!r}. {problems}") from None
            overrides += [(str(pattern), name, checked[name]) for name in changes]
        return tuple(overrides)


def _can_constrain(request: Request, profile: Profile) -> bool:
    if request.output is None or (request.tools and not profile.output_with_tools):
        return False
    schema = schemas.rooted(request.output.schema)
    return schema.get("type") == "object" and (not profile.small_schemas or schemas.is_small(schema))


def _enforced(request: Request, profile: Profile) -> bool:
    return profile.output == "schema" and _can_constrain(request, profile)


def _checked(events: Iterator[Json]) -> Iterator[Json]:
    for event in events:
        faults.check(event)
        yield event


def _mended(gathering: Gathering) -> Generator[str, None, tuple[Body, str]]:
    """Pass text on, holding back half a surrogate pair until its other half comes. Also returns all that was said."""
    decoder, size = codecs.getincrementaldecoder("utf-16-le")("replace"), 0
    said: list[str] = []
    while True:
        try:
            text = next(gathering)
        except StopIteration as end:
            return end.value, "".join(said)
        if (size := size + len(text)) > reading.MAX_BYTES:
            raise reading.too_large(reading.MAX_BYTES)
        said.append(decoder.decode(text.encode("utf-16-le", "surrogatepass")))
        yield said[-1]


def check_status(response: http.Response) -> None:
    if not 200 <= response.status < 300:
        raise faults.from_status(response.status, response.headers, _error_body(response))


def _error_body(response: http.Response) -> Json:
    data = bytearray()
    with suppress(ProviderError):  # the status has already said that nothing was billed
        for chunk in reading.limited(response.chunks, conf.MIB):
            data += chunk
    with suppress(*reading.MALFORMED):
        return reading.loads(data)
    return data.decode(errors="replace")


@lru_cache(maxsize=256)
def _host(text: str) -> str:
    """Empty unless this is a URL that we would send to."""
    try:
        url = httpx.URL(text)
        return url.host if url.scheme in ("http", "https") and not url.userinfo and urlsplit(text).port != 0 else ""
    except httpx.InvalidURL, ValueError:
        return ""


def _is_header(header: tuple[Any, Any]) -> bool:
    name, value = header
    return bool(
        isinstance(name, str)
        and isinstance(value, str)
        and _HEADER_NAME.fullmatch(name)
        and _HEADER_VALUE.fullmatch(value)
    )
