"""Measures a PDF. Its size in bytes bounds nothing, since pages and text are both compressed."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

lazy from pypdf import PdfReader

from smith_django.conf import MIB

MAX_PAGES = 1000
#: Drawing instructions once unpacked. Those of one page or form cost memory, and all of them time.
MAX_STREAM_BYTES, MAX_DRAWING_BYTES = 4 * MIB, 64 * MIB
MAX_OPERATIONS = 5_000_000
_KEPT = 256
_PLACING = {b"Do", b"INLINE IMAGE"}


class PageText(NamedTuple):
    size: int
    #: Whether there may be more that only OCR can read: the page places a picture or a form, or has no text.
    may_be_scanned: bool


#: By digest. Every request of a conversation sends its PDFs again.
_measured: dict[str, tuple[PageText, ...]] = {}


class _TooMuch(BaseException):
    """pypdf passes over an `Exception` in a page's forms."""


def text_sizes(data: bytes, digest: str, name: str) -> tuple[PageText, ...]:
    """The bytes of text on each page. Raises `ValueError` for a PDF that cannot be read, or is too much to."""
    with suppress(KeyError):
        return _measured[digest]
    try:
        sizes = _measure(data)
    except _TooMuch as excess:
        raise ValueError(f"the PDF {name!r} has {excess}") from None
    except Exception as error:  # a broken file can raise nearly anything
        raise ValueError(f"the PDF {name!r} is damaged or locked ({type(error).__name__})") from error
    if not sizes:
        raise ValueError(f"the PDF {name!r} has no pages")
    if len(_measured) >= _KEPT:
        _measured.clear()
    _measured[digest] = sizes
    return sizes


def _measure(data: bytes) -> tuple[PageText, ...]:
    pages, drawing, operations = PdfReader(io.BytesIO(data)).pages, 0, 0
    seen: set[int] = set()
    if len(pages) > MAX_PAGES:
        raise _TooMuch(f"more than {MAX_PAGES:,} pages")
    for stream in (stream for page in pages for stream in (page.get_contents(), *_forms(page, seen))):
        drawing += (size := 0 if stream is None else len(stream.get_data()))
        if size > MAX_STREAM_BYTES or drawing > MAX_DRAWING_BYTES:
            raise _TooMuch("too much content to measure once unpacked")

    def count(operator: bytes, *operands: Any) -> None:
        nonlocal operations
        operators.add(operator)
        if (operations := operations + 1) > MAX_OPERATIONS:
            raise _TooMuch(f"more than {MAX_OPERATIONS:,} drawing operations")

    measured = []
    for page in pages:
        operators: set[bytes] = set()
        text = page.extract_text(visitor_operand_before=count).encode(errors="replace")
        measured.append(PageText(len(text), not text.strip() or bool(operators & _PLACING)))
    return tuple(measured)


def _forms(holder: Any, seen: set[int]) -> Iterator[Any]:
    """The reusable drawings that a page has, and that they have, each once."""
    for key in ("/Resources", "/XObject"):
        holder = holder[key] if isinstance(holder, dict) and key in holder else None
    for name in holder if isinstance(holder, dict) else ():
        form = holder[name]
        if isinstance(form, dict) and form.get("/Subtype") == "/Form" and id(form) not in seen:
            seen.add(id(form))
            yield form
            yield from _forms(form, seen)
