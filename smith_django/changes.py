"""The difference between two JSON values. A checkpoint stores this, so that bytes grow linearly."""

from typing import Any

from smith_django.values import Json, dumps

#: ["set", path, value] or ["extend", path, tail], where a path lists keys and indexes from the top.
type Change = list[Any]


def diff(old: Json, new: Json, path: tuple[str | int, ...] = ()) -> list[Change]:
    if _same(old, new):
        return []
    if isinstance(old, dict) and isinstance(new, dict) and list(new)[: len(old)] == list(old):
        return [
            change
            for key, value in new.items()
            for change in (diff(old[key], value, (*path, key)) if key in old else [["set", [*path, key], value]])
        ]
    if isinstance(old, list | str) and old and type(new) is type(old) and len(new) >= len(old):
        tail = [["extend", list(path), new[len(old) :]]] if len(new) > len(old) else []
        if _same(old, new[: len(old)]):
            return tail
        if isinstance(old, list):
            edits = [change for index, item in enumerate(old) for change in diff(item, new[index], (*path, index))]
            if len(edits) * 2 <= len(new):
                return edits + tail
    return [["set", list(path), new]]


def apply(value: Json, changes: list[Change]) -> Json:
    """Return `value` with the changes made. Neither argument is modified."""
    root = [value]
    copied: set[int] = set()
    for action, path, operand in changes:
        parent, key = root, 0
        for part in path:
            if id(parent[key]) not in copied:
                parent[key] = parent[key].copy()
                copied.add(id(parent[key]))
            parent, key = parent[key], part
        if action == "extend":
            parent[key] = parent[key] + operand
        else:
            parent[key] = operand
    return root[0]


def _same(old: Json, new: Json) -> bool:
    # Python holds 1, 1.0 and True equal, and ignores the order of keys; the stored text does neither.
    return type(old) is type(new) and old == new and (isinstance(old, str | int) or dumps(old) == dumps(new))
