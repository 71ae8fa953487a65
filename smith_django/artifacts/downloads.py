"""An artifact as an HTTP response."""

from collections.abc import AsyncIterator
from functools import partial
from typing import IO, Any

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from smith_django import values
from smith_django.declare.artifacts import PIECE_BYTES, UNKNOWN_TYPE
from smith_django.models.artifact import Artifact

#: No page can load these as a script or a style. Everything else goes out as plain bytes.
_INERT = {"application/pdf", "image/gif", "image/jpeg", "image/png", "image/webp", "text/csv", "text/plain"}


def download(request: Any, artifact: Artifact) -> StreamingHttpResponse:
    """A streamed response that a browser saves and never shows. The caller decides who may have it.

    Raises `ArtifactUnavailable` if the bytes are gone. Damage found on the way cuts the response short.
    """
    file = artifact.open()
    # Django reads the whole of an iterator into memory if it is not of the server's own kind.
    pieces = _AsyncPieces(file) if hasattr(request, "scope") else _SyncPieces(file)
    headers = {
        "Content-Type": artifact.content_type if artifact.content_type in _INERT else UNKNOWN_TYPE,
        "Content-Length": str(artifact.size),
        "Content-Disposition": content_disposition_header(True, values.one_line(artifact.name) or "file"),
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Cache-Control": "private, no-store",
    }
    return StreamingHttpResponse(pieces, headers=headers)


class _Pieces:
    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.close = partial(file.read, PIECE_BYTES), file.close


class _SyncPieces(_Pieces):
    def __iter__(self) -> Any:
        return iter(self.read, b"")


class _AsyncPieces(_Pieces):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        while piece := await sync_to_async(self.read)():
            yield piece
