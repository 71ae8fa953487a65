"""Fits a JSON Schema to what an API can enforce. What it cannot enforce is told to the model, and checked by us."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from smith_django import values
from smith_django.providers.reading import mapping

type Schema = dict[str, Any]

_SHAPE = frozenset({"type", "title", "description", "enum", "required", "additionalProperties", "$ref"})
_BOUNDS = frozenset({"minimum", "maximum", "minItems", "maxItems"})
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_NOISE = frozenset({"discriminator", "$schema", "$id", "$comment"})
_NAMED = ("properties", "$defs", "definitions")
_MAX_OPTIONAL, _MAX_UNIONS = 24, 16
_LOOKS_AROUND = re.compile(r"\(\?|\\[1-9bB]")


@dataclass(frozen=True)
class _Dialect:
    keywords: frozenset[str]
    formats: frozenset[str] = _FORMATS
    closed: bool = True
    all_required: bool = False


_OPENAI = _Dialect(
    _SHAPE | _BOUNDS | {"const", "pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"}, all_required=True
)
_ANTHROPIC = _Dialect(_SHAPE | {"const"}, _FORMATS | {"uri"})
_GEMINI = _Dialect(_SHAPE | _BOUNDS, frozenset({"date-time", "date", "time"}), closed=False)


def for_openai(schema: Schema) -> dict[str, Any]:
    """The schema and its `strict`. Strict mode cannot say "any keys", so such a schema goes as guidance."""
    schema = rooted(schema)
    if any(_open_parts(schema)):
        return {"schema": schema, "strict": False}
    return {"schema": _fit(schema, _OPENAI), "strict": True}


def for_anthropic(schema: Schema) -> Schema:
    schema = rooted(schema)
    remedy = 'or set {"output": "prompt"} for the model in the provider\'s MODELS'
    if where := next(_open_parts(schema), None):
        raise ValueError(
            f"{where} takes any keys or any value, and this API would leave it empty. "
            f"Declare its fields (a list of key and value pairs can replace a dict), {remedy}"
        )
    definitions = {f"#/{key}/{name}": part for key in _NAMED[1:] for name, part in schema.get(key, {}).items()}
    try:
        TopologicalSorter({ref: _references(part) for ref, part in (definitions | {"#": schema}).items()}).prepare()
    except CycleError:
        raise ValueError(f"the output is recursive, and this API cannot enforce that. Flatten it, {remedy}") from None
    return _fit(schema, _ANTHROPIC)


def for_gemini(schema: Schema) -> Schema:
    return _fit(rooted(schema), _GEMINI)


def is_small(schema: Schema) -> bool:
    """Whether it is within Anthropic's limits, which do not count what lies behind a reference."""
    own = {key: part for key, part in schema.items() if key not in _NAMED[1:]}
    optional = unions = 0
    for _, node in _parts(own):
        for name, child in mapping(mapping(node).get("properties")).items():
            optional += name not in node.get("required", ())
            unions += bool(mapping(child).keys() & {"anyOf", "oneOf"}) or isinstance(mapping(child).get("type"), list)
    return optional <= _MAX_OPTIONAL and unions <= _MAX_UNIONS


def rooted(schema: Schema) -> Schema:
    """pydantic writes a recursive model as a bare reference, and every API wants to see an object at the top."""
    _, _, name = schema.get("$ref", "").partition("#/$defs/")
    return schema["$defs"][name] | {key: part for key, part in schema.items() if key != "$ref"} if name else schema


def parameters(schema: Schema) -> Schema:
    """A tool's arguments. They are not enforced, since we validate them and tell the model what was wrong."""
    return {"type": "object", "properties": {}} | rooted(schema)


def _parts(node: Any, path: str = "output") -> Iterator[tuple[str, Any]]:
    yield path, node
    if isinstance(node, dict):
        for key in _NAMED:
            for name, child in node.get(key, {}).items():
                yield from _parts(child, f"{path}.{name}" if key == "properties" else name)
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            for child in node.get(key, ()):
                yield from _parts(child, path)
        if node.get("items", False) is not False:
            yield from _parts(node["items"], f"{path}[]")


def _references(node: Schema) -> list[str]:
    return [part["$ref"] for _, part in _parts(node) if "$ref" in part]


def _open_parts(schema: Schema) -> Iterator[str]:
    return (path for path, node in _parts(schema) if _is_open(node))


def _is_open(node: Any) -> bool:
    if not isinstance(node, dict) or not node.keys() & {"type", "$ref", "anyOf", "oneOf", "enum", "const"}:
        return True
    if _is(node, "object"):
        return not node.get("properties") or node.get("additionalProperties", False) is not False
    return _is(node, "array") and not node.keys() & {"items", "prefixItems"}


def _is(node: Schema, kind: str) -> bool:
    given = node.get("type")
    return kind in given if isinstance(given, list) else given == kind


def _fit(node: Schema, dialect: _Dialect) -> Schema:
    if isinstance(node, bool):
        return node
    fitted: Schema = {}
    told: Schema = {}
    for key, value in node.items():
        if key in _NAMED:
            fitted[key] = {name: _fit(child, dialect) for name, child in value.items()}
        elif key in ("anyOf", "oneOf"):
            fitted["anyOf"] = [_fit(child, dialect) for child in value]
        elif key in ("items", "additionalProperties"):
            fitted[key] = _fit(value, dialect)
        elif key == "prefixItems":
            fitted[key] = [_fit(child, dialect) for child in value]
        elif key == "const" and key not in dialect.keywords and type(value) in (str, int, float):
            fitted["enum"] = [value]
        elif _enforces(dialect, key, value):
            fitted[key] = value
        elif key not in _NOISE and value is not None:
            told[key] = value
    if dialect.closed and (members := fitted.pop("prefixItems", None)):
        fitted["items"] = {"anyOf": members}
        told["in order"] = [member.get("type") or member.get("$ref", "any") for member in members]
    if dialect.closed and _is(fitted, "object"):
        fitted["additionalProperties"] = False
        if dialect.all_required:  # not nullable, which the model's own class would refuse; it is told the default
            fitted["required"] = list(fitted["properties"])
    if told:
        fitted["description"] = f"{fitted.get('description', '')} {values.dumps(told)}".lstrip()
    if "$ref" in fitted and len(fitted) > 1:  # a reference may have no siblings
        fitted["anyOf"] = [{"$ref": fitted.pop("$ref")}]
    return fitted


def _enforces(dialect: _Dialect, key: str, value: Any) -> bool:
    if key == "format":
        return value in dialect.formats
    return key in dialect.keywords and not (key == "pattern" and _LOOKS_AROUND.search(value))
