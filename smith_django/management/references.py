"""Which of our rows the project's own rows would keep from being deleted."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.db import models, router
from django.db.models.deletion import get_candidate_relations_to_delete

from smith_django.models import Run
from smith_django.models.base import alias

#: Each id is a parameter of a query, and SQLite limits those.
MAX_IDS = 10_000


def keepers(model: Any, ids: list[Any], *, cascade: bool, lock: bool = False) -> dict[Any, str]:
    """The ids whose deletion would break a key of the project's, each with the label of a model that has one.

    Without `cascade`, so do those that would take its rows with them. With it, those rows are judged in turn.
    `lock` stops any row from coming to refer to one of them between our look and the deletion.
    """
    kept: dict[Any, str] = {}
    # A model may cascade to itself, so it is rows that are followed. Each has those of `ids` that it would go with.
    doomed: dict[tuple[Any, Any], set[Any]] = defaultdict(set)
    levels = [(model, {pk: {pk} for pk in ids})]
    while levels:
        model, causes = levels.pop()
        for source, cascades, pairs in _references(model, list(causes), lock):
            level: dict[Any, set[Any]] = {}
            for target, row in pairs:
                if not (cascades and cascade):
                    kept |= dict.fromkeys(causes[target], source._meta.label)
                elif new := causes[target] - doomed[source, row]:
                    doomed[source, row] |= new
                    level.setdefault(row, set()).update(new)
            if level:
                levels.append((source, level))
    return kept


def referring(rows: Any, key: str, ids: list[Any], column: str = "pk") -> Iterator[tuple[Any, Any]]:
    """Each of the ids that a row refers to, with that row's id. A subquery here would be planned as a full scan."""
    for start in range(0, len(ids), MAX_IDS):
        yield from rows.filter(**{f"{key}__in": ids[start : start + MAX_IDS]}).order_by().values_list(key, column)


def _references(model: Any, ids: list[Any], lock: bool) -> Iterator[tuple[Any, bool, Iterator[tuple[Any, Any]]]]:
    """For each key of the project's: its model, whether it cascades, and what `referring` finds through it."""
    for relation, onward in _keys(model):
        if lock and (onward or model is not Run):  # the caller locks runs, and passes over those in use
            targets = _rows(relation.model).select_for_update(of=["self"])
            list(referring(targets, "__".join((*onward, "pk")), ids))
        lookup = "__".join((relation.field.name, *onward, "pk"))
        yield relation.related_model, _cascades(relation), referring(_rows(relation.related_model), lookup, ids)
    for field in model._meta.private_fields:
        if hasattr(field, "bulk_related_objects"):  # a GenericRelation, which cascades
            pairs = referring(_rows(model), "pk", ids, field.name)
            yield field.related_model, True, (pair for pair in pairs if pair[1] is not None)


def _keys(model: Any, onward: tuple[str, ...] = ()) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """The project's keys to a model or to our rows that go with it, each with the keys that lead from there to it."""
    relation: Any
    for relation in get_candidate_relations_to_delete(model._meta):
        source, action = relation.related_model, relation.on_delete
        # A run's descendants are judged beside it.
        if source is Run or router.db_for_write(source) != alias():
            continue
        breaks = action in (models.PROTECT, models.RESTRICT) or (
            action is models.DO_NOTHING and relation.field.db_constraint
        )
        if source._meta.app_label == Run._meta.app_label:
            yield from _keys(source, (relation.field.name, *onward)) if _cascades(relation) else ()
        elif breaks or _cascades(relation):
            yield relation, onward


def _cascades(relation: Any) -> bool:
    return bool(relation.on_delete.__name__.endswith("CASCADE"))  # DB_CASCADE too


def _rows(model: Any) -> Any:
    return model._base_manager.using(alias())
