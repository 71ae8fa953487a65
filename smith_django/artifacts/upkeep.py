"""For operators: deleting artifacts, sweeping up bytes that no row claims, and testing the store."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from io import BytesIO
from uuid import UUID

from django.core.files.storage import Storage
from django.db import transaction
from django.db.models import QuerySet

from smith_django import conf
from smith_django.artifacts import storage
from smith_django.declare.artifacts import ArtifactRef
from smith_django.models import Run, clock
from smith_django.models.artifact import Artifact, ArtifactQuerySet
from smith_django.models.base import alias, new_id
from smith_django.store import commit, history

#: Bytes are uploaded before their row commits, so younger ones may yet be claimed.
GRACE = timedelta(days=1)
BATCH = 200


@dataclass(frozen=True)
class Orphan:
    """Bytes in a storage that no artifact claims, as a rollback or a crash leaves."""

    storage: str
    path: str
    size: int


def expired(artifacts: ArtifactQuerySet) -> ArtifactQuerySet:
    due, in_use = artifacts.filter(expires_at__lte=clock.timestamp()), history.roots_in_use()
    return due.exclude(run__in=in_use).exclude(run__root__in=in_use)


def delete(artifacts: QuerySet[Artifact]) -> int:
    """Delete these artifacts in batches, with their bytes, and return how many there were."""
    ids, count = artifacts.order_by("id").values_list("id", flat=True), 0
    batch = list(ids[:BATCH])
    while batch:
        _, deleted = commit.transact(Artifact.objects.filter(pk__in=batch).delete)
        count += deleted.get(Artifact._meta.label, 0)
        batch = list(ids.filter(id__gt=batch[-1])[:BATCH])
    return count


def find_orphans(older_than: timedelta = GRACE) -> Iterator[Orphan]:
    """Look in the configured storage, and in any other that still holds an artifact. Live runs are passed over."""
    in_use = Artifact.objects.order_by().values_list("storage", flat=True).distinct()
    before, mark = clock.timestamp() - older_than, storage.mark()
    for name in sorted(filter(None, {conf.settings().ARTIFACT_STORAGE, *in_use})):
        backend = storage.backend(name)
        for run, directory in _run_directories(backend):
            ours = [f"{directory}/{file}" for file in _listing(backend, directory)[1] if file.startswith(mark)]
            for path in _unclaimed(run, ours):
                with suppress(FileNotFoundError):
                    if backend.get_modified_time(path) <= before:
                        yield Orphan(name, path, backend.size(path))


def remove_orphans(older_than: timedelta = GRACE) -> list[Orphan]:
    """Remove what `find_orphans` finds, and return it."""
    removed = []
    for orphan in find_orphans(older_than):
        storage.remove(orphan.storage, orphan.path)
        removed.append(orphan)
    return removed


def _run_directories(backend: Storage) -> Iterator[tuple[UUID, str]]:
    for namespace in _listing(backend, storage.ROOT)[0]:
        for run in _listing(backend, f"{storage.ROOT}/{namespace}")[0]:
            if re.fullmatch("[0-9a-f]{32}", run):
                yield UUID(run), f"{storage.ROOT}/{namespace}/{run}"


def _listing(backend: Storage, directory: str) -> tuple[list[str], list[str]]:
    with suppress(FileNotFoundError):
        return backend.listdir(directory)
    return [], []


def _unclaimed(run: UUID, paths: list[str]) -> list[str]:
    # Asked first, since a run that has ended has recorded all it will.
    if Run.objects.filter(pk=run).live().exists():
        return []
    # Two aliases may be one place, so a claim through either counts.
    return sorted(set(paths) - set(Artifact.objects.filter(run=run).values_list("path", flat=True)))


def round_trip() -> str:
    """Write, read and remove some bytes in the configured store, and say which that is; or raise what went wrong."""
    content = BytesIO(os.urandom(1024))
    ref = ArtifactRef.of(content, "probe")
    probe = Artifact(run_id=new_id(), storage=storage.configured(), **vars(ref))
    if not probe.storage:
        with commit.atomic():  # the foreign key is checked at a commit, which never comes
            storage.insert_parts(probe, content)
            probe.open().close()
            transaction.set_rollback(True, using=alias())
        return "the database"
    storage.upload(probe, content, 0)
    try:
        probe.open().close()
    finally:
        storage.remove(probe.storage, probe.path)
    return f"the storage {probe.storage!r}"
