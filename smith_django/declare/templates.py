"""Template strings as prompts. The literal text is the developer's, and each inserted value is data."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, is_dataclass
from io import IOBase
from opcode import opmap
from string.templatelib import Interpolation, Template, convert
from typing import Any

from django.core.files import File
from django.db.models import QuerySet
from pydantic import BaseModel

from smith_django import conf, values
from smith_django.declare import untrusted
from smith_django.declare.artifacts import ArtifactRef, instances_in, refs_in, tag
from smith_django.declare.wrapping import WORDLESS, fence, unwrap, unwrap_file
from smith_django.errors import InvalidInput

_FILES = (ArtifactRef, File, IOBase)
_LISTS = (Sequence, Set, ValuesView, Iterator, QuerySet)


@dataclass(frozen=True)
class Rendered:
    text: str
    #: The files that were inserted. The text names each in its place.
    files: list[ArtifactRef]


def is_in(value: object) -> bool:
    return next(instances_in(value, Template), None) is not None


def is_all(value: object) -> bool:
    """Whether it is a template, or a list of nothing else."""
    return all(isinstance(each, Template) for each in (value if isinstance(value, list | tuple) else [value]))


def is_written_in(function: Callable[..., Any]) -> bool:
    """Whether a function's own code has a template string."""
    return hasattr(function, "__code__") and opmap["BUILD_TEMPLATE"] in function.__code__.co_code[::2]


def render(value: Any, files: list[ArtifactRef] | None = None) -> Any:
    """Turn a template, or each one in a list or a dict, into text. Inserted files are added to `files`."""
    if isinstance(value, Template):
        return "".join(part if isinstance(part, str) else _as_data(part, files) for part in _parts(value))
    if not is_in(value):
        return value
    if isinstance(value, Mapping):
        return {key: render(each, files) for key, each in value.items()}
    return [render(each, files) for each in value] if isinstance(value, list | tuple) else value


def as_message(value: object) -> str:
    """What a model is told of a problem: a string, a template, or an exception that was given either."""
    given = value.args[0] if isinstance(value, Exception) and len(value.args) == 1 else value
    return str(render(given) if isinstance(given, Template) else value)


def as_instructions(value: object) -> str:
    """Render a template as an f-string would. A system prompt takes no untrusted value and no file."""
    text = []
    for part in _parts(t"{value}"):
        if isinstance(part, Interpolation):
            if untrusted.is_in_value(part.value):
                raise InvalidInput(
                    f"{{{part.expression}}} has an untrusted field, so it cannot be in a system prompt. "
                    "Insert only its other fields, or pass it as the step's input."
                )
            if isinstance(part.value, _FILES):
                raise _no_file_here(part)
            if is_in(part.value):
                raise InvalidInput(f"{{{part.expression}}} holds a template. Insert that alone, or in a list.")
            part = format(convert(part.value, part.conversion), part.format_spec)
        text.append(part)
    return "".join(text)


def _parts(template: Template) -> Iterator[str | Interpolation[Any]]:
    """Its text and its values, with those of nested templates in their places. A loop can nest them very deeply."""
    pending = [iter(template)]
    while pending:
        if (part := next(pending[-1], None)) is None:
            pending.pop()
        elif isinstance(part, str) or (nested := _nested(part := _listed(part))) is None:
            yield part
        elif part.conversion or part.format_spec:
            raise InvalidInput(f"{{{part.expression}}} is a template, so it takes no format. Format its values.")
        else:
            pending.append(iter(nested))


def _listed(part: Interpolation[Any]) -> Interpolation[Any]:
    """A generator can be read only once, so it becomes a list. So does what else may hold templates in order."""
    if isinstance(part.value, Iterator | ValuesView | deque) and not isinstance(part.value, _FILES):
        return Interpolation(list(part.value), part.expression, part.conversion, part.format_spec)
    return part


def _nested(part: Interpolation[Any]) -> Template | None:
    """A template; or a list that has templates or files, as a template with one item on each line."""
    if isinstance(value := part.value, Template):
        return value
    if isinstance(value, list | tuple) and _has_lines(value):
        return Template(*[each for item in value for each in ("\n", Interpolation(item, part.expression))][1:])
    return None


def _has_lines(items: Sequence[Any]) -> bool:
    return any(
        isinstance(item, (Template, *_FILES)) or (isinstance(item, list | tuple) and is_in(item)) for item in items
    )


def _as_data(part: Interpolation[Any], files: list[ArtifactRef] | None) -> str:
    def attach(file: Any) -> str:
        if files is None:
            raise _no_file_here(part)
        files.append(ref := unwrap_file(file) if isinstance(file, ArtifactRef) else ArtifactRef.of(file))
        return tag(ref.digest)

    def unknown_to_json(value: Any) -> Any:
        if isinstance(value, Template):
            return render(value, files)
        # A Django model becomes its text, and never its fields, since they may be secret.
        return attach(value) if isinstance(value, _FILES) else list(value) if isinstance(value, _LISTS) else str(value)

    value = part.value
    if isinstance(value, _FILES):
        return attach(value)
    if isinstance(value, WORDLESS) and not isinstance(value, str):
        return format(convert(value, part.conversion), part.format_spec)
    value = convert(unwrap(value) if isinstance(value, str) else value, part.conversion)
    if not isinstance(value, str) and (isinstance(value, (BaseModel, Mapping, *_LISTS)) or is_dataclass(value)):
        for ref in refs_in(value) if files is not None else ():
            attach(ref)
        limit = conf.settings().MAX_CONTEXT_BYTES
        data = values.to_json(value, f"{{{part.expression}}} in a template", limit, fallback=unknown_to_json)
        value = unwrap(data if isinstance(data, str) else values.dumps(data))
    elif part.conversion:
        value = unwrap(value)
    return fence(format(value, part.format_spec))


def _no_file_here(part: Interpolation[Any]) -> InvalidInput:
    return InvalidInput(f"{{{part.expression}}} is a file, and only an agent's input can attach one. Move it there.")
