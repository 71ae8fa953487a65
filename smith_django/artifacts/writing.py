"""Stores artifacts. They are known by their content, so doing it again stores nothing more."""

import re
from collections.abc import Callable, Iterable
from typing import IO
from uuid import UUID

from django.db import IntegrityError

from smith_django import conf
from smith_django.artifacts import storage
from smith_django.declare import branches
from smith_django.declare.artifacts import ArtifactRef, content_of, uploads_in
from smith_django.declare.workflow import Workflow
from smith_django.errors import ConfigurationError
from smith_django.models import Run, clock
from smith_django.models.artifact import Artifact
from smith_django.store import commit


def put(run: Run, ref: ArtifactRef) -> ArtifactRef:
    """Make the content that `ref` carries the run's own, in the open transaction if there is one."""
    if run.parent_id and run.workflow.endswith(branches.SUFFIX):  # as it would be, were the branch a thread
        run = commit.persist(Run.objects.without_payloads().filter(pk=run.parent_id).get)
    if not commit.persist(Artifact.objects.filter(run=run.pk, **vars(ref)).exists):
        put_with(run, [ref], lambda: True)
    return ArtifactRef(**vars(ref))


def keep(run: Run, value: object) -> None:
    """Store the content that references in `value` carry, before the value is recorded without it."""
    for ref in uploads_in(value):
        put(run, ref)


def put_with[T](
    run: Run,
    refs: Iterable[ArtifactRef],
    write: Callable[[], T],
    patience: float = commit.PATIENCE_SECONDS,
    *,
    repeatable: bool = True,
) -> T:
    """Store artifacts in one transaction with `write`, unless its result is false. Uploading comes before it."""
    staged = [_stage(run, ref, content) for ref in dict.fromkeys(refs) if (content := content_of(ref))]
    recorded: set[UUID] = set()

    def record() -> T:
        if written := write():
            recorded.update(artifact.pk for artifact, content in staged if _record(artifact, content))
        return written

    written = commit.transact(record, patience, repeatable=repeatable)
    for artifact, _ in staged:
        if artifact.storage and artifact.pk not in recorded:
            storage.discard(artifact)
    return written


def _stage(run: Run, ref: ArtifactRef, content: IO[bytes]) -> tuple[Artifact, IO[bytes]]:
    now, retention = clock.timestamp(), conf.settings().ARTIFACT_RETENTION
    artifact = Artifact(
        run_id=run.pk,
        **vars(ref),
        namespace=_namespace(run),
        storage=storage.configured(),
        created_at=now,
        expires_at=now + retention if retention else None,
    )
    if artifact.storage:
        storage.upload(artifact, content, run.step)
    return artifact, content


def _record(artifact: Artifact, content: IO[bytes]) -> bool:
    """Return False if the run has it already, as from another branch."""
    try:
        with commit.atomic():
            artifact.save(force_insert=True)
            if not artifact.storage:
                storage.insert_parts(artifact, content)
    except IntegrityError:
        if Artifact.objects.filter(run=artifact.run_id, **vars(artifact.ref)).exists():
            return False
        raise
    return True


def _namespace(run: Run) -> str:
    """That of the nearest workflow in the run's lineage to give one."""
    workflow = run.workflow_class()
    if type(workflow).artifact_namespace is Workflow.artifact_namespace:
        return _namespace(commit.persist(Run.objects.filter(pk=run.parent_id).get)) if run.parent_id else ""
    with workflow.scope(run):
        namespace = workflow.artifact_namespace(run)
    if not (isinstance(namespace, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", namespace)):
        raise ConfigurationError(
            f"{run.workflow}.artifact_namespace gave {namespace!r:.100}. Return 1 to 64 letters, digits, - and _."
        )
    return namespace
