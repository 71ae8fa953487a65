"""The files in an agent's input. Prompts and histories keep references, and bytes are read only to be sent."""

from collections.abc import Iterator, Mapping, Sequence
from string.templatelib import Template
from typing import Any

from django.core.files import File

from smith_django.agents.history import without
from smith_django.artifacts import reading, writing
from smith_django.conf import MIB
from smith_django.declare import templates
from smith_django.declare.artifacts import ArtifactRef, content_of, refs_in, tag
from smith_django.declare.wrapping import unwrap_file, wrap_file
from smith_django.errors import ArtifactUnavailable
from smith_django.models import Run
from smith_django.providers import Message
from smith_django.providers.attachments import Entry, kind_of

MAX_PER_MESSAGE = 100
MAX_BYTES = {"image": 5 * MIB, "pdf": 24 * MIB, "text": 24 * MIB}


def split(value: object) -> tuple[object, list[ArtifactRef]]:
    """What an input says, and the files that it holds. A list of text, templates and files reads as prose."""
    if isinstance(value, templates.Rendered):
        return value.text, list(dict.fromkeys(map(wrap_file, value.files)))
    inserted: list[ArtifactRef] = []
    parts: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, File | ArtifactRef | Template) for part in parts):
        parts = [ArtifactRef.of(part) if isinstance(part, File) else part for part in parts if part is not None]
        value = parts = templates.render(parts, inserted)
        if all(isinstance(part, str | ArtifactRef) for part in parts):
            value = "\n\n".join(part if isinstance(part, str) else tag(part.digest) for part in parts)
    else:
        value = templates.render(value, inserted)
    return value, list(dict.fromkeys([*map(wrap_file, inserted), *refs_in(parts)]))


def recorded(run: Run, turns: Sequence[Message]) -> list[Message]:
    """New turns as they are journalled. A file that came with its content becomes an artifact of the run."""
    return [turn | {"attachments": _entries(run, turn)} if "attachments" in turn else turn for turn in turns]


def _entries(run: Run, turn: Message) -> list[Entry]:
    if len(given := turn["attachments"]) > MAX_PER_MESSAGE:
        message = f"An input holds {len(given):,} files, and the limit is {MAX_PER_MESSAGE}. Use parallel or map."
        raise ArtifactUnavailable(message, kind="invalid")
    return [_entry(run, each) if isinstance(each, ArtifactRef) else each for each in given]


def _entry(run: Run, given: ArtifactRef) -> Entry:
    ref = unwrap_file(given)
    if (kind := kind_of(ref.content_type)) is None:
        raise ArtifactUnavailable(
            f"{ref.name!r} is {ref.content_type}, and only text, PDF, PNG, JPEG, GIF and WebP can be attached. "
            "Convert it; or, to tell the model of it without sending it, pass ref.model_dump().",
            kind="invalid",
        )
    if ref.size > MAX_BYTES[kind]:
        limit = f"the limit for an attachment of its type is {MAX_BYTES[kind]:,}"
        raise ArtifactUnavailable(
            f"{ref.name!r} is {ref.size:,} bytes, and {limit}. Shrink or split it.", kind="invalid"
        )
    if content_of(ref):
        writing.put(run, ref)
    return vars(ref) | ({} if ref is given else {"untrusted": True})


def to_send(run: Run, earlier: Sequence[Message], new: Sequence[Message]) -> list[Message]:
    """The messages with each file once. One that an earlier message had, and that has since been deleted, is noted."""
    sent, seen = [], set()
    for index, message in enumerate([*earlier, *new]):
        if "attachments" in message:
            kept, gone = [], []
            for entry in message["attachments"]:
                if entry["digest"] in seen:
                    continue
                if index < len(earlier) and not reading.look_up(run, _ref(entry)):
                    gone.append(f"{tag(entry['digest'])} is no longer available.")
                else:
                    seen.add(entry["digest"])
                    kept.append(entry)
            message = without(message, "attachments") | {"content": "\n\n".join([message["content"], *gone])}
            message |= {"attachments": kept} if kept else {}
        sent.append(message)
    return sent


def _ref(entry: Entry) -> ArtifactRef:
    return ArtifactRef(**{name: entry[name] for name in ArtifactRef.model_fields})


class Files(Mapping[str, bytes]):
    """The bytes of messages' attachments, by digest. A replay that finds its replies in the journal reads none."""

    def __init__(self, run: Run, messages: Sequence[Message]) -> None:
        self._run = run
        self._entries = {entry["digest"]: entry for message in messages for entry in message.get("attachments", ())}
        self._read: dict[str, bytes] = {}

    def __getitem__(self, digest: str) -> bytes:
        if digest not in self._read:
            with reading.find(self._run, _ref(self._entries[digest])).open() as file:
                self._read[digest] = file.read()
        return self._read[digest]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __deepcopy__(self, memo: Any) -> dict[str, bytes]:
        return dict(self)
