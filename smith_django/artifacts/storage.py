"""Where artifacts' bytes are: in rows of the database, or in one of Django's storages."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

from django.conf import settings as django_settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.db import connections
from django.utils.crypto import salted_hmac

from smith_django import conf, values
from smith_django.declare.artifacts import PIECE_BYTES
from smith_django.errors import ConfigurationError, suggest
from smith_django.models.artifact import Artifact, ArtifactPart
from smith_django.models.base import alias as models_alias
from smith_django.store import commit

#: Bytes are at `ROOT/namespace/run/mark-digest`.
ROOT = "smith-artifacts"
#: Stands for a blank namespace, and cannot be mistaken for one that is not.
NO_NAMESPACE = "=none"
#: A download should hear of a lost database soon.
PATIENCE_SECONDS = 30


def configured() -> str:
    """The alias that new artifacts go to, or "" for the database. One that the public can read is refused."""
    if not (alias := conf.settings().ARTIFACT_STORAGE):
        return ""
    if why := _why_public(backend(alias)):
        raise ConfigurationError(
            f'SMITH["ARTIFACT_STORAGE"] is {alias!r}, where anyone could read them: {why}. '
            "Give artifacts a private alias of their own in STORAGES."
        )
    return alias


def backend(alias: str) -> Storage:
    if alias not in django_settings.STORAGES:
        raise ConfigurationError(
            f"Artifacts are kept in {alias!r}, which is not in STORAGES. {suggest(alias, django_settings.STORAGES)}"
        )
    return _spilling(storages[alias])


@lru_cache(maxsize=16)
def _spilling(storage: Storage) -> Storage:
    """django-storages reads a whole object into memory, unless it is told when to move to a temporary file."""
    if getattr(storage, "max_memory_size", None) == 0:
        storage = copy.copy(storage)
        vars(storage)["max_memory_size"] = PIECE_BYTES
    return storage


def _why_public(storage: Storage) -> str:
    if isinstance(storage, FileSystemStorage):
        served = {name: getattr(django_settings, name) for name in ("MEDIA_ROOT", "STATIC_ROOT")}
        for name, root in served.items():
            if root and Path(storage.location, ROOT).resolve().is_relative_to(Path(root).resolve()):
                return f"it is inside {name}"
    acl = getattr(storage, "object_parameters", {}).get("ACL") or getattr(storage, "default_acl", None)
    if str(acl).lower().startswith(("public", "authenticated")):
        return f"its ACL is {acl}"
    if getattr(storage, "custom_domain", None) and not getattr(storage, "cloudfront_signer", True):
        return "its URLs at custom_domain need no signature"
    return "its URLs need no signature" if getattr(storage, "querystring_auth", True) is False else ""


def mark() -> str:
    """Begins the names of this deployment's files, so that it never takes another's in the same place for orphans."""
    database = connections[models_alias()].settings_dict
    return salted_hmac(ROOT, f"{database['HOST']}/{database['NAME']}", algorithm="sha256").hexdigest()[:8] + "-"


def upload(artifact: Artifact, content: IO[bytes], step: int) -> None:
    """Put the bytes in the artifact's storage, and set its path. No row is written.

    The path is the `step`'s own, so a put never takes over the bytes of an earlier one, which may be about to go.
    """
    storage = backend(artifact.storage)
    name = values.digest([artifact.digest, artifact.name, artifact.content_type, step])
    artifact.path = f"{ROOT}/{artifact.namespace or NO_NAMESPACE}/{artifact.run_id.hex}/{mark()}{name}"
    if not _is_there(artifact):  # it is, after a try that rolled back
        content.seek(0)
        artifact.path = storage.save(artifact.path, File(content))


def _is_there(artifact: Artifact) -> bool:
    digest = hashlib.sha256()
    with suppress(FileNotFoundError):
        for piece in pieces(artifact):
            digest.update(piece)
        return digest.hexdigest() == artifact.digest
    return False


def insert_parts(artifact: Artifact, content: IO[bytes]) -> None:
    content.seek(0)
    for number, data in enumerate(iter(partial(content.read, PIECE_BYTES), b"")):
        ArtifactPart(artifact_id=artifact.pk, number=number, data=data).save(force_insert=True)


def pieces(artifact: Artifact) -> Iterator[bytes]:
    """The stored bytes, unchecked."""
    if artifact.storage:
        with backend(artifact.storage).open(artifact.path) as file:
            yield from iter(partial(file.read, PIECE_BYTES), b"")
        return
    parts = ArtifactPart.objects.filter(artifact=artifact.pk).order_by("number").values_list("data", flat=True)
    number = size = 0
    while size < artifact.size and (data := commit.persist(parts.filter(number=number).first, PATIENCE_SECONDS)):
        number, size = number + 1, size + len(data)
        yield bytes(data)


def discard(artifact: Artifact) -> None:
    """Remove the bytes at an artifact's path, unless a row has a claim on them."""
    claims = Artifact.objects.filter(run=artifact.run_id, storage=artifact.storage, path=artifact.path)
    if not commit.persist(claims.exists, PATIENCE_SECONDS):
        remove(artifact.storage, artifact.path)


def remove(alias: str, path: str) -> None:
    (storage := backend(alias)).delete(path)
    if isinstance(storage, FileSystemStorage):
        with suppress(OSError):  # the run's directory goes with its last file
            Path(storage.path(path)).parent.rmdir()
