"""Files in a user's message: which a model takes, what they can cost, and their pieces for a body."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from smith_django import values
from smith_django.declare.artifacts import signed_as, tag
from smith_django.declare.wrapping import fence
from smith_django.providers import faults, pdfs
from smith_django.providers.profiles import IMAGES, PDF, Profile
from smith_django.providers.types import Message, Request

#: One of a message's "attachments": the fields of an `ArtifactRef`, and perhaps "untrusted".
type Entry = Mapping[str, Any]

#: Covers the tags that a provider puts round an image or a page.
WRAPPING_TOKENS = 100
#: The least that is allowed for a page's text, as a vendor may extract more than we do: Anthropic's dense page.
PAGE_TEXT_TOKENS = 3000
#: The context window of the models that read scans. A request that outgrows it is refused, and not billed.
MAX_SCAN_TOKENS = 2**20
_TEXT_SUFFIXES = ("json", "xml", "yaml", "toml", "/sql", "/javascript")


@dataclass(frozen=True)
class Blob:
    """An image or a PDF, with its signature checked."""

    content_type: str
    data: bytes
    digest: str

    @property
    def is_pdf(self) -> bool:
        return self.content_type == PDF

    @property
    def format(self) -> str:
        return self.content_type.partition("/")[2]

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def url(self) -> str:
        return f"data:{self.content_type};base64,{self.base64}"

    @property
    def filename(self) -> str:
        return f"{self.digest[:8]}.{self.format}"  # the real one is in its label, where it is quoted


def kind_of(content_type: str) -> str | None:
    """How a model is shown a file of this type: as text, an image or a PDF, or not at all."""
    if content_type.startswith("text/") or content_type.endswith(_TEXT_SUFFIXES):
        return "text"
    return "image" if content_type in IMAGES else "pdf" if content_type == PDF else None


def check(request: Request, profile: Profile, alias: str) -> None:
    """Refuse what this model would, with an error that leads to the next model. No file is read."""
    entries = [entry for message in request.messages for entry in message.get("attachments") or ()]
    if entries and (why := next(_objections(entries, profile), None)):
        remedy = "Add a fallback model that can, or if this one can, correct its entry in MODELS."
        raise faults.refused(f"{alias}/{request.model} cannot take {why}. {remedy}", "unsupported")


def _objections(entries: list[Entry], profile: Profile) -> Iterator[str]:
    limits = {"image": (profile.images, profile.image_bytes), "pdf": (profile.pdfs, profile.pdf_bytes)}
    for entry in entries:
        name, kind = entry["name"], kind_of(entry["content_type"])
        if ("text" if kind == "text" else entry["content_type"]) not in profile.attachments or not kind:
            yield f"the attachment {name!r}, which is {entry['content_type']}"
        elif kind in limits and entry["size"] > limits[kind][1]:
            yield f"the attachment {name!r}, which is over {limits[kind][1]:,} bytes"
    for kind, (most, _) in limits.items():
        if sum(kind_of(entry["content_type"]) == kind for entry in entries) > most:
            yield f"more than {most} {kind} attachments in a request, earlier messages included"
    if sum(entry["size"] for entry in entries) > profile.attached_bytes:
        yield f"more than {profile.attached_bytes:,} bytes of attachments in a request, earlier messages included"


def pieces(message: Message, files: Mapping[str, bytes]) -> Iterator[str | Blob]:
    """Each file after its label, and then the message's text. Raises `ValueError` for one that is not what it says."""
    for entry in message.get("attachments", ()):
        label = f"{tag(entry['digest'])} is {values.dumps(entry['name'])}:"
        data, content_type, untrusted = files[entry["digest"]], entry["content_type"], entry.get("untrusted")
        if kind_of(content_type) == "text":
            text = f"{label}\n{_decoded(entry['name'], data)}\n[end of attachment]"
            yield fence(text) if untrusted else text
        elif signed_as(data) == content_type:
            yield f"{fence(label)} So is the file that follows." if untrusted else label
            yield Blob(content_type, data, entry["digest"])
        else:
            raise ValueError(f"the attachment {entry['name']!r} does not begin as {content_type} does")
    if message["content"].strip():
        yield message["content"]


def _decoded(name: str, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"the attachment {name!r} is not UTF-8 text") from None


def most_tokens(message: Message, files: Mapping[str, bytes], profile: Profile) -> int:
    """The most that a message's attachments can be billed as. Raises `ValueError` for one that cannot be measured."""
    tokens, picture = 0, profile.image_tokens + WRAPPING_TOKENS
    for entry in message.get("attachments", ()):
        for piece in pieces({"content": "", "attachments": [entry]}, files):
            if isinstance(piece, str):
                tokens += len(piece.encode(errors="replace"))
            elif piece.is_pdf:  # each page is billed as a picture of it, and again as its text
                pages = pdfs.text_sizes(piece.data, piece.digest, entry["name"])
                tokens += sum(picture + max(page.size, PAGE_TEXT_TOKENS) for page in pages)
                tokens += min(profile.scan_tokens * sum(page.may_be_scanned for page in pages), MAX_SCAN_TOKENS)
            else:
                tokens += picture
    return tokens
