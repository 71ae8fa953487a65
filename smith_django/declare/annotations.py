"""Reads type annotations, however they are spelt. No other module takes an annotation apart."""

import inspect
import re
import sys
from annotationlib import Format, ForwardRef, call_evaluate_function, get_annotations
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from types import NoneType, get_original_bases
from typing import Any, Literal, TypeForm, TypeVar, Union, evaluate_forward_ref, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_inspection import typing_objects
from typing_inspection.introspection import AnnotationSource, inspect_annotation

from smith_django.errors import DeclarationError

#: pydantic gives None for a field that has no annotation yet.
type Annotation = TypeForm[Any] | ForwardRef | None
MAX_ALIASES = 100


class UndefinedName(DeclarationError):
    """A type uses a name that does not exist. While a module is being imported, the name may still follow."""


@dataclass(frozen=True)
class Hint:
    """An annotation without its outer aliases, `NewType`s, qualifiers and `Annotated`."""

    type: Any
    metadata: Sequence[Any] = ()
    #: The class, function or alias whose module has the names that are written as strings.
    owner: Any = None

    @property
    def origin(self) -> Any:
        """`list` for both `list` and `list[int]`."""
        return get_origin(self.type) or self.type

    @property
    def arguments(self) -> list[Hint]:
        given = () if self.origin is Literal else get_args(self.type)
        # A Callable has its parameters in a list.
        flat = (each for argument in given for each in (argument if isinstance(argument, list) else [argument]))
        return [resolve(each, self.owner) for each in flat if each is not ...]

    @property
    def options(self) -> list[Hint]:
        """The members of a union, or else the hint alone."""
        return [each for member in self.arguments for each in member.options] if self.origin is Union else [self]

    @property
    def undefined(self) -> str | None:
        """The annotation's text, if it uses a name that does not exist."""
        return self.type.__forward_arg__ if isinstance(self.type, ForwardRef) else None

    @property
    def is_record(self) -> bool:
        """Whether it is a dataclass, a `TypedDict` or a `NamedTuple`."""
        cls = self.origin
        # `typing.is_typeddict` does not know the TypedDict of typing_extensions.
        is_typed_dict = self.is_a(dict) and hasattr(cls, "__required_keys__")
        return isinstance(cls, type) and (is_dataclass(cls) or is_typed_dict or typing_objects.is_namedtuple(cls))

    def is_a(self, kind: Any) -> bool:
        return isinstance(self.origin, type) and issubclass(self.origin, kind)


def resolve(annotation: Annotation, owner: Any = None) -> Hint:
    """Find what an annotation stands for. A name that does not exist stays a `ForwardRef`."""
    current: Any = annotation
    metadata: list[Any] = []
    for _ in range(MAX_ALIASES):
        found = inspect_annotation(current, annotation_source=AnnotationSource.ANY)
        current, metadata = found.type, [*found.metadata, *metadata]
        if typing_objects.is_typealiastype(alias := get_origin(current) or current):
            current, owner = _substitute(_value_of(alias), alias.__type_params__, get_args(current)), alias
        elif typing_objects.is_newtype(current):
            current = current.__supertype__
        elif not isinstance(current, str | ForwardRef) or isinstance(current := _evaluate(current, owner), ForwardRef):
            return Hint(NoneType if current is None else current, metadata, owner)
    raise DeclarationError(f"The type {annotation} is an alias of itself. Make it name another type.")


def _value_of(alias: Any) -> Any:
    try:
        return alias.__value__
    except NameError:
        return call_evaluate_function(alias.evaluate_value, Format.FORWARDREF, owner=alias)


def _evaluate(name: str | ForwardRef, owner: Any) -> Any:
    reference = ForwardRef(name) if isinstance(name, str) else name
    # `evaluate_forward_ref` finds the module of a class or a function, but not of an alias.
    module = sys.modules.get(owner.__module__ or "") if typing_objects.is_typealiastype(owner) else None
    names = owner and {**getattr(owner, "__dict__", {}), owner.__name__: owner}
    return evaluate_forward_ref(reference, owner=module or owner, locals=names, format=Format.FORWARDREF)


def _substitute(generic: Any, parameters: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """Put arguments in the place of type parameters, which `generic` may use in any order."""
    if any(not isinstance(parameter, TypeVar) for parameter in parameters):  # a *Ts or a **P takes several
        return generic[*arguments] if arguments and getattr(generic, "__parameters__", ()) else generic
    given = dict(zip(parameters, arguments, strict=False))
    if isinstance(generic, TypeVar):
        return given.get(generic, generic)
    used = getattr(generic, "__parameters__", ())
    return generic[*(given.get(parameter, parameter) for parameter in used)] if used and given else generic


def choices(annotation: Annotation) -> list[Any]:
    """The values that a `Literal`, an enum or a union of them allows. Empty if it allows any other value but None."""
    found: list[Any] = []
    for option in resolve(annotation).options:
        if option.origin is Literal:
            for value in get_args(option.type):
                found += choices(value) if typing_objects.is_typealiastype(value) else [value]
        elif option.is_a(Enum):
            found += option.type
        elif option.type is not NoneType:
            return []
    return list(dict.fromkeys(value.value if isinstance(value, Enum) else value for value in found))


def sole_type(annotation: Annotation) -> Hint:
    """`X` for `X | None`, and otherwise the annotation itself."""
    hint = resolve(annotation)
    others = [option for option in hint.options if option.type is not NoneType]
    return others[0] if len(others) == 1 else hint


def walk(start: Hint, *, into_models: bool = True) -> Iterator[Hint]:
    """Every type that a type is made of, with the fields of records and, unless told not to, of pydantic models."""
    pending, seen = [start], list[Any]()
    while pending:
        yield (hint := pending.pop())
        if hint.type in seen:  # a list, since metadata can make a type unhashable
            continue
        seen.append(hint.type)
        pending += hint.arguments
        if isinstance(variable := hint.type, TypeVar):
            limits = [variable.__bound__, *variable.__constraints__, variable.has_default() and variable.__default__]
            pending += (resolve(limit, hint.owner) for limit in limits if limit)
        elif hint.is_a(BaseModel):
            if into_models:
                pending += fields_of(hint.origin, {cls.__name__: cls for cls in seen if isinstance(cls, type)}).values()
        elif hint.is_record:
            pending += attributes_of(hint.origin).values()


def require_defined(where: str, hints: Iterable[Hint]) -> None:
    for hint in hints:
        if hint.undefined:
            text = re.sub(r"__annotationlib_name_\d+__", "...", hint.undefined)  # it stands for a part that was found
            raise UndefinedName(
                f"{where} has the type {text}, which uses a name that is not defined. "
                "Define or import that name above this declaration, and not under TYPE_CHECKING."
            )


def fields_of(model: type[BaseModel], names: Mapping[str, type] = frozendict()) -> dict[str, Hint]:
    """The fields of a pydantic model. `names` are classes that it may refer to and that its module may lack."""
    # Until it is rebuilt, a model does not know the names that were defined after it.
    model.model_rebuild(raise_errors=False, _types_namespace=names)
    return {name: resolve(field.rebuild_annotation(), model) for name, field in model.model_fields.items()}


def attributes_of(cls: type) -> dict[str, Hint]:
    """What any class annotates, and the type arguments that it gives its bases."""
    found: dict[str, Hint] = {}
    kept = {field.name for field in fields(cls)} if is_dataclass(cls) else None  # no ClassVar or InitVar
    for owner in reversed(cls.__mro__):
        if owner not in BaseModel.__mro__:
            own = get_annotations(owner, format=Format.FORWARDREF)
            found |= {
                name: resolve(annotation, owner) for name, annotation in own.items() if kept is None or name in kept
            }
            bases = (Hint(base, owner=owner) for base in get_original_bases(owner))
            found |= {f"{base.type}[{index}]": each for base in bases for index, each in enumerate(base.arguments)}
    return found


def type_argument(cls: type, root: type) -> Hint | None:
    """The `X` of the `root[X]` that a class inherits, through any generic bases between the two."""
    given = (resolve(argument, cls) for argument in _type_arguments(cls, root))
    return next((hint for hint in given if not isinstance(hint.type, TypeVar)), None)


def _type_arguments(cls: type, root: type) -> Iterator[Any]:
    for ancestor in cls.__mro__:
        for base in get_original_bases(ancestor):
            if (origin := get_origin(base)) is root:
                yield from get_args(base)
            elif isinstance(origin, type) and issubclass(origin, root):
                parameters = vars(origin)["__parameters__"]
                yield from (_substitute(each, parameters, get_args(base)) for each in _type_arguments(origin, root))


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """A signature that can be read even if its annotations use names that do not exist at run time."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def accepts(function: Callable[..., Any], arguments: Sequence[Any], *, follow_wrapped: bool = True) -> bool:
    """Whether a function can be called with these positional arguments."""
    try:
        signature(function, follow_wrapped=follow_wrapped).bind(*arguments)
    except TypeError:
        return False
    return True


def of_function(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's annotations by parameter, and under "return". Those that are written as strings are evaluated."""
    return get_type_hints(function, include_extras=True, format=Format.FORWARDREF)


def returned_by(function: Any) -> Hint:
    return resolve(of_function(function).get("return", Any))
