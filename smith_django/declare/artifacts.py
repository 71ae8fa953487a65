"""`ArtifactRef`: how a context, an input or a tool's result speaks of a file."""

import hashlib
import mimetypes
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import partial
from io import IOBase
from os import PathLike
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Self
from weakref import WeakSet

from django.core.files import File
from django.db.models.fields.files import FieldFile
from pydantic import BaseModel, ConfigDict, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from smith_django import conf, values
from smith_django.errors import InvalidInput, TooLarge

#: Text, bytes, a file of any kind, or pieces of text or bytes.
type Content = str | bytes | IO[Any] | File[Any] | Iterable[bytes] | Iterable[str]

PIECE_BYTES = conf.MIB
MAX_NAME = 255
UNKNOWN_TYPE = "application/octet-stream"
_CONTENT_TYPE = r"^[a-z0-9][a-z0-9.+_-]{0,99}/[a-z0-9][a-z0-9.+_-]{0,99}$"
_SIGNATURES = {
    "application/pdf": rb"%PDF-",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
#: The content that references in this process carry. There is usually none, and then no value need be searched.
_carried: WeakSet[IO[bytes]] = WeakSet()


class ArtifactRef(BaseModel):
    """A reference to a stored file. It names the content, and gives no right to read it."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: str = Field(min_length=1, max_length=MAX_NAME)
    content_type: str = Field(pattern=_CONTENT_TYPE)
    size: int = Field(ge=0)
    #: SHA-256. There is no id, so the same file makes the same input, key and prompt every time.
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")

    #: Our own copy of content that no run has stored yet.
    _unstored: IO[bytes] | None = PrivateAttr(None)

    @classmethod
    def of(cls, content: Content, name: str = "", *, content_type: str = "") -> Self:
        """A reference that carries its content, which the run stores when it is given the reference."""
        name = _file_name(name or str(getattr(content, "name", None) or ""))
        copy, digest = _spool(content, name)
        size = copy.tell()
        copy.seek(0)
        # A browser's word for an upload's type is never taken.
        content_type = content_type.partition(";")[0].strip().lower() or signed_as(copy.read(16)) or _guess(name)
        if content_type == UNKNOWN_TYPE and isinstance(content, str):
            content_type = "text/plain"
        if not re.fullmatch(_CONTENT_TYPE, content_type):
            raise InvalidInput(f"content_type must be like 'text/csv', not {content_type!r:.200}.")
        ref = cls(name=name, content_type=content_type, size=size, digest=digest)
        ref._unstored = copy
        _carried.add(copy)
        return ref

    @model_validator(mode="wrap")
    @classmethod
    def _take_file(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(given, str | bytes | PathLike | IOBase):
            raise ValueError("pass an upload, a Django File or smith.ArtifactRef.of(content, name)")
        if not isinstance(given, File):
            return validate(given)
        try:
            return cls.of(given)
        except TooLarge as error:
            raise ValueError(str(error).removesuffix(".")) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArtifactRef) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __deepcopy__(self, memo: Any = None) -> Self:
        return self  # it is frozen, and an open file cannot be copied


def content_of(ref: ArtifactRef) -> IO[bytes] | None:
    """The content that a reference carries, if it was made from that in this process."""
    return ref._unstored


def tag(digest: str) -> str:
    """What a message's text calls a file."""
    return f"[attachment {digest[:8]}]"


def refs_in(value: Any) -> Iterator[ArtifactRef]:
    """The references that a value holds, in order. Plain data that looks like one is not one."""
    return instances_in(value, ArtifactRef)


def instances_in[T](value: Any, kind: type[T]) -> Iterator[T]:
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if isinstance(value, kind):
            yield value
        elif not isinstance(value, str | int | float | None) and id(value) not in seen:
            seen.add(id(value))
            pending += reversed(_members(value))


def uploads_in(value: Any, text: str | None = None) -> list[ArtifactRef]:
    """Those that carry their content, which JSON drops. `text`, the value as JSON, spares most values the walk."""
    if not _carried or (text is not None and '"digest":' not in text):
        return []
    return [ref for ref in refs_in(value) if content_of(ref)]


def _members(value: Any) -> list[Any]:
    if isinstance(value, BaseModel):
        return [member for _, member in value]
    if is_dataclass(value):
        return [getattr(value, name, None) for name in value.__dataclass_fields__]
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | set | frozenset | deque) else []


def signed_as(data: bytes) -> str | None:
    """The type that a file's first bytes declare, among those that models can be shown."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None)


def _guess(name: str) -> str:
    if name.lower().endswith((".log", ".md", ".toml", ".yaml", ".yml")):  # whether these are known varies by machine
        return "text/plain"
    kind, compression = mimetypes.guess_type(name.lower())
    return kind.lower() if kind and not compression else UNKNOWN_TYPE


def _file_name(given: str) -> str:
    """The last part of a path, with nothing that would act on a terminal, and with its extension kept."""
    name = values.one_line(re.split(r"[/\\]", given)[-1]).replace("\\", "_").replace("\t", " ").strip()
    if len(name) > MAX_NAME:
        name = name[: MAX_NAME - 20] + name[-20:]
    return name if name.strip(".") else "file"


class _Spool(SpooledTemporaryFile[bytes]):
    def __del__(self) -> None:
        self.close()  # it lasts as long as its reference, which has no other end


def _spool(content: Content, name: str) -> tuple[IO[bytes], str]:
    """Copy content, to disk once it is large, so that it is read once and cannot change after it is hashed."""
    limit, digest, copy = conf.settings().MAX_ARTIFACT_BYTES, hashlib.sha256(), _Spool(PIECE_BYTES)
    for piece in _pieces(content):
        if not isinstance(piece, str | bytes | bytearray | memoryview):
            raise InvalidInput(f"An artifact's pieces must be text or bytes, not {type(piece).__name__}.")
        data = piece.encode(errors="replace") if isinstance(piece, str) else piece
        if copy.tell() + len(data) > limit:
            raise TooLarge(
                f'The file {name!r} is over {limit:,} bytes. Split it, or raise SMITH["MAX_ARTIFACT_BYTES"].'
            )
        digest.update(data)
        copy.write(data)
    return copy, digest.hexdigest()


def _pieces(content: Any) -> Iterator[Any]:
    if isinstance(content, str | bytes | bytearray | memoryview):
        yield from (content[start : start + PIECE_BYTES] for start in range(0, len(content), PIECE_BYTES))
    elif isinstance(content, FieldFile) and not content:
        raise InvalidInput(f"The field {content.field.name!r} holds no file.")
    elif isinstance(content, FieldFile) and content.closed:
        with content.storage.open(str(content.name)) as file:
            yield from file.chunks(PIECE_BYTES)
    elif hasattr(content, "read"):
        if hasattr(content, "seekable") and content.seekable():  # a form may have read it, or the caller written it
            content.seek(0)
        yield from iter(partial(_next_piece, content), None)
    elif isinstance(content, Iterable) and not isinstance(content, Mapping | BaseModel):
        yield from content
    else:
        raise InvalidInput(f"An artifact is text, bytes, a file or an iterable of them, not {type(content).__name__}.")


def _next_piece(file: IO[Any]) -> Any:
    return file.read(PIECE_BYTES) or None
