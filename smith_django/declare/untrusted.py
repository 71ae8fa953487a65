"""`Untrusted`: finds the fields that hold a stranger's words, and wraps or hides their values."""

import re
import sys
from abc import ABC
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, Union

from pydantic import BaseModel

from smith_django.declare import annotations
from smith_django.declare.annotations import Hint
from smith_django.declare.artifacts import ArtifactRef, instances_in
from smith_django.declare.wrapping import WORDLESS, WrappedKey, WrappedText, fence, wrap_file
from smith_django.errors import DeclarationError

if TYPE_CHECKING:
    type Untrusted[T] = T
else:
    # Not a `type` statement, which pydantic would add to each schema as a definition. Nor `Annotated[T, ...]`, which
    # Python cannot subscript with a name that is defined later.
    class Untrusted:
        """`Untrusted[str]` is wrapped in an agent's input, and hidden from whatever builds a system prompt."""

        def __class_getitem__(cls, item: Any) -> Any:
            return Annotated[item, cls]


_COLLECTIONS = (list, tuple, set, frozenset, deque)
#: The generic types whose values are searched and wrapped here.
_CONTAINERS = (
    *(*_COLLECTIONS, abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet),
    *(dict, frozendict, OrderedDict, defaultdict, Counter, abc.Mapping, abc.MutableMapping),
    *(Union, Literal),
)
#: Their other classes, such as a path or a URL, are wrapped as text.
_KNOWN_PACKAGES = sys.stdlib_module_names | {"pydantic", "pydantic_core"}


# Types


def is_in(hint: Hint, *, into_models: bool = True) -> bool:
    """Whether `Untrusted` is anywhere in a type."""
    return any(map(is_marked, annotations.walk(hint, into_models=into_models)))


@cache
def is_in_model(model: type[BaseModel]) -> bool:
    return is_in(Hint(model))


class _HasMarks(ABC):  # noqa: B024 (it is only for isinstance)
    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return is_in(Hint(other))


def is_in_value(value: object) -> bool:
    """Whether a value holds a model, a dataclass or a `NamedTuple` with an untrusted field."""
    return next(instances_in(value, _HasMarks), None) is not None


def may_be_in(hint: Hint) -> bool:
    """Whether a type has the mark, or a name that does not exist at run time and so may stand for it."""
    return any(is_marked(part) or part.undefined for part in annotations.walk(hint))


def is_marked(hint: Hint) -> bool:
    # If it was imported under TYPE_CHECKING, only its name is left.
    return any(each is Untrusted for each in (hint.type, *hint.metadata)) or "Untrusted" in (hint.undefined or "")


def _is_understood(hint: Hint) -> bool:
    if hint.origin in _CONTAINERS or hint.is_record or hint.is_a((BaseModel, str, bytes, *WORDLESS)):
        return True
    package = getattr(hint.origin, "__module__", "").partition(".")[0]
    return isinstance(hint.type, TypeVar) or bool(hint.undefined) or (package in _KNOWN_PACKAGES and not hint.arguments)


def check_field(where: str, field: Hint) -> None:
    """Refuse a field whose untrusted text could not be found, or could not be wrapped."""
    is_wrapped = is_in(field, into_models=False)
    for hint in annotations.walk(field, into_models=is_wrapped):
        if not _is_understood(hint):
            attributes = annotations.attributes_of(hint.origin).values() if isinstance(hint.origin, type) else ()
            if is_wrapped or any(map(is_in, [*hint.arguments, *attributes])):
                raise DeclarationError(
                    f"{where} has untrusted text in a {getattr(hint.origin, '__name__', hint.origin)}, which cannot be "
                    "wrapped. Keep that text in a str, list, dict, dataclass or pydantic model."
                )


def check_attributes(model: type[BaseModel]) -> None:
    """Refuse a mark that would do nothing, because it is not on a field."""
    others = annotations.attributes_of(model)
    for name, computed in model.model_computed_fields.items():
        method: Any = computed.wrapped_property
        others[name] = annotations.returned_by(method.fget if isinstance(method, property) else method.func)
    for name in others.keys() - model.model_fields.keys():
        if name.isidentifier() and is_in(others[name]):
            raise DeclarationError(
                f"{model.__name__}.{name} is untrusted, but only a field can be wrapped. Make it an ordinary field."
            )


@dataclass(frozen=True)
class Fields:
    """Where to look in one pydantic model."""

    #: The untrusted fields, each with a test for the keys of its dicts that are the developer's own words.
    marked: Mapping[str, Callable[[str], object]]
    #: The other fields that may hold a model.
    holders: list[str]


@cache
def fields_of(model: type[BaseModel]) -> Fields:
    """Only a pydantic model has marks on single fields. Any other type with a mark in it is untrusted as a whole."""
    marked, holders = {}, []
    for name, field in annotations.fields_of(model).items():
        parts = list(annotations.walk(field, into_models=False))
        annotations.require_defined(f"{model.__name__}.{name}", parts)
        if any(map(is_marked, parts)):
            marked[name] = _own_keys(field)
        elif any(part.is_a(BaseModel) for part in parts):
            holders.append(name)
    return Fields(marked, holders)


def _own_keys(field: Hint) -> Callable[[str], object]:
    parts = list(annotations.walk(field))
    keys = [part.arguments[0] for part in parts if part.is_a(Mapping) and part.arguments and not part.is_record]
    covered = (each for part in parts if is_marked(part) for each in annotations.walk(part))
    if any(map(is_in, keys)) or any(map(_may_have_keys, covered)):
        return {
            name for part in parts if part.is_record for name in annotations.attributes_of(part.origin)
        }.__contains__
    # In `dict[str, Untrusted[str]]` the mark is not on the keys. Still, only a short word is taken on trust.
    return re.compile(r"[\w-]{1,32}").fullmatch


def _may_have_keys(hint: Hint) -> bool:
    return hint.is_a((Mapping, BaseModel)) or hint.type in (Any, object) or isinstance(hint.type, TypeVar)


@cache
def lost_marks(parent: type[BaseModel], child: type[BaseModel]) -> list[str]:
    """A field that a child run takes by its name must stay untrusted. Says what is wrong with each that does not."""
    given, taken, problems = annotations.fields_of(parent), annotations.fields_of(child), []
    for name in sorted(given.keys() & taken.keys()):
        annotations.require_defined(name, [*annotations.walk(given[name]), *annotations.walk(taken[name])])
        if name not in fields_of(child).marked and is_in(given[name], into_models=not is_in(taken[name])):
            remedy = f"Mark {child.__name__}.{name} as smith.Untrusted too."
            problems.append(f"{parent.__name__}.{name} is untrusted. {remedy}")
    return problems


@cache
def lost_marks_of(parent: type[BaseModel], name: str, child: type[BaseModel]) -> list[str]:
    """The same for a child run whose whole input is the field `name`, or one of its items."""
    parts = list(annotations.walk(annotations.fields_of(parent)[name], into_models=False))
    models = [part.origin for part in parts if part.is_a(BaseModel)]
    if name not in fields_of(parent).marked:
        return [problem for model in models for problem in lost_marks(model, child)]
    given = {each for part in parts if part.is_record for each in annotations.attributes_of(part.origin)}
    given.update(*(model.model_fields for model in models))
    return [
        f"{parent.__name__}.{name} is untrusted. Mark {child.__name__}.{each} as smith.Untrusted too."
        for each, field in annotations.fields_of(child).items()
        if (each in given or not given) and each not in fields_of(child).marked and _may_have_words(field)
    ]


def _may_have_words(field: Hint) -> bool:
    return not all(
        (part.origin in _CONTAINERS and part.type is not part.origin) or part.is_a(WORDLESS)
        for part in annotations.walk(field)
    )


# Values


def wrapped[T](context: T) -> T:
    """Wrap each string in the untrusted fields of a context, in place."""
    for model, name in _marked_in(context):
        vars(model)[name] = _wrap(vars(model)[name], fields_of(type(model)).marked[name])
    return context


def has_fields(context: object) -> bool:
    """Whether a context has an untrusted field, at any depth."""
    return any(_marked_in(context))


def without_untrusted[T](function: Callable[[Any], T], context: Any) -> T:
    """Call a function of a context from which the untrusted fields have been removed, in place."""
    hidden = set()
    for model, name in list(_marked_in(context)):
        vars(model).pop(name, None)
        hidden.add(name)
    try:
        return function(context)
    except AttributeError as error:
        if name := next((name for name in hidden if str(error).endswith(f"attribute {name!r}")), ""):
            reader = getattr(function, "__name__", "a prompt")
            error.args = (f"{name!r} is untrusted, so {reader} cannot read it. Pass it as the step's input.",)
        raise


def _marked_in(value: Any) -> Iterator[tuple[BaseModel, str]]:
    for model in instances_in(value, BaseModel):
        found = fields_of(type(model))
        yield from ((model, name) for name in found.marked)
        for name in found.holders:
            yield from _marked_in(vars(model)[name])


def _wrap(value: Any, is_own_key: Callable[[str], object]) -> Any:
    def wrap(each: Any) -> Any:
        return _wrap(each, is_own_key)

    def wrap_key(key: Any) -> Any:
        return wrap(key) if type(key) is not str else key if is_own_key(key) else WrappedKey.of(key)

    if isinstance(value, (WrappedText, *WORDLESS)):
        return value
    if isinstance(value, bytes | bytearray):
        return fence(value.decode(errors="replace")).encode()
    if isinstance(value, ArtifactRef):
        return wrap_file(value)
    if isinstance(value, BaseModel):
        vars(value).update({name: wrap(each) for name, each in vars(value).items()})
        object.__setattr__(value, "__pydantic_extra__", wrap(value.model_extra))
        return value
    if is_dataclass(value):
        for name in {field.name for field in fields(value)}.union(getattr(value, "__dict__", ())):
            object.__setattr__(value, name, wrap(getattr(value, name)))
        return value
    if isinstance(value, Mapping):
        items = {wrap_key(key): wrap(each) for key, each in value.items()}
        return frozendict(items) if isinstance(value, frozendict) else items
    for kind in _COLLECTIONS:
        if isinstance(value, kind):
            return getattr(value, "_make", kind)(map(wrap, value))  # a NamedTuple keeps its names
    return WrappedText.of(str(value))
