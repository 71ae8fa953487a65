"""Finds the artifact that a run may read for a reference, and streams it with its digest checked."""

import hashlib
import io
from collections.abc import Generator
from typing import IO, Any

from smith_django.artifacts import storage
from smith_django.declare.artifacts import ArtifactRef
from smith_django.errors import ArtifactUnavailable
from smith_django.models import Run
from smith_django.models.artifact import Artifact
from smith_django.store import commit, history


def look_up(run: Run, ref: ArtifactRef) -> Artifact | None:
    """Only what the run, its ancestors and their earlier turns own is looked at, whoever wrote the reference."""
    if not isinstance(ref, ArtifactRef):
        raise TypeError(f"An artifact is opened by its smith.ArtifactRef, not by a {type(ref).__name__}.")
    same = Artifact.objects.filter(digest=ref.digest, size=ref.size)
    found: Artifact | None = commit.persist(
        lambda: same.filter(run__in=run.lineage).last() or same.filter(run__in=history.turn_ids(run.lineage[0])).last()
    )
    return found


def find(run: Run, ref: ArtifactRef) -> Artifact:
    if artifact := look_up(run, ref):
        return artifact
    raise ArtifactUnavailable(
        f"This run has no artifact {ref.name!r}. It can read what it, its ancestors and earlier turns have stored "
        "and not deleted. Pass the file itself to start(), or to put_artifact().",
        kind="not_found",
    )


def stream(artifact: Artifact) -> IO[bytes]:
    file = io.BufferedReader(_Reader(_checked(artifact)))
    file.peek()  # so that bytes which are gone are noticed now
    return file


def _checked(artifact: Artifact) -> Generator[bytes]:
    """The last piece waits for the digest, so nobody gets the whole of a damaged file."""
    digest, size, last = hashlib.sha256(), 0, b""
    try:
        for piece in storage.pieces(artifact):
            if (size := size + len(piece)) > artifact.size:
                break
            yield last
            digest.update(last := piece)
    except FileNotFoundError:
        message = f"The bytes of {artifact.name!r} are not in the storage {artifact.storage!r}. Restore them."
        raise ArtifactUnavailable(message, kind="missing") from None
    if (size, digest.hexdigest()) != (artifact.size, artifact.digest):
        message = f"The stored bytes of {artifact.name!r} do not match their digest. Restore them from a backup."
        raise ArtifactUnavailable(message, kind="damaged")
    yield last


class _Reader(io.RawIOBase):
    def __init__(self, pieces: Generator[bytes]) -> None:
        self._pieces, self._left = pieces, memoryview(b"")
        self._error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._left and (piece := self._next()) is not None:
            self._left = memoryview(piece)
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count

    def _next(self) -> bytes | None:
        if self._error:  # a generator that has raised looks like one that has ended
            raise self._error
        try:
            return next(self._pieces, None)
        except Exception as error:
            self._error = error
            raise

    def close(self) -> None:
        self._pieces.close()
        super().close()
