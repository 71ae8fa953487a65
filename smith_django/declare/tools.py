"""`@tool`: a function that a model may call, described by its signature and docstring."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, TypedDict, Unpack, overload

from django.db.models import Model
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from smith_django import values
from smith_django.declare import annotations, untrusted
from smith_django.declare.annotations import Hint
from smith_django.declare.policies import check_count, seconds
from smith_django.declare.step import Step, ToolCall
from smith_django.errors import DeclarationError, suggest

#: Goes before a parameter's name where pydantic would not take that as a field, such as `schema` or `json`.
_SHELTER = "parameter__"


class ToolOptions(TypedDict, total=False):
    #: Decides from the call's owner, context and arguments. Anything but True refuses the call.
    authorize: Callable[[ToolCall[Any]], Any] | None
    replay_safe: bool
    #: True makes each call wait up to seven days for a person; a timedelta sets another limit.
    approval: bool | timedelta
    #: How often one call of an agent may use it.
    max_calls: int | None
    #: True keeps each result for `step.tool_results`; a function of (call, result) keeps what it returns.
    capture: bool | Callable[[ToolCall[Any], Any], Any]
    #: The aliases of the only providers that are offered it.
    providers: Collection[str] | None
    #: True keeps its arguments and results out of the history, and the text of its exceptions out of errors.
    sensitive: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    function: Callable[..., Any]
    name: str
    description: str
    arguments: type[BaseModel]
    #: The parameter that receives the `ToolCall`, if the function has one.
    call_parameter: str | None
    authorize: Callable[[ToolCall[Any]], Any] | None = None
    replay_safe: bool = False
    approval: bool | timedelta = False
    max_calls: int | None = None
    capture: bool | Callable[[ToolCall[Any], Any], Any] = False
    providers: Collection[str] | None = None
    sensitive: bool = False

    def __post_init__(self) -> None:
        where = f"The tool {self.name!r}"
        if not (isinstance(self.replay_safe, bool) and isinstance(self.sensitive, bool)):
            raise DeclarationError(f"{where}: replay_safe and sensitive must be True or False.")
        if not (isinstance(self.approval, bool) or (isinstance(self.approval, timedelta) and self.approval_seconds)):
            raise DeclarationError(f"{where}: approval must be True, or how long to wait for it, as a timedelta.")
        if not (self.authorize is None or callable(self.authorize)):
            raise DeclarationError(f"{where}: authorize must be a function of the call, not {self.authorize!r}.")
        if not (isinstance(self.capture, bool) or callable(self.capture)):
            raise DeclarationError(f"{where}: capture must be True, or a function of (call, result).")
        if self.providers is not None and (isinstance(self.providers, str) or not self.providers):
            raise DeclarationError(f'{where}: providers must list aliases, such as ["anthropic"].')
        if self.max_calls is not None:
            check_count(self.max_calls, f"{where}: max_calls", least=0)
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise DeclarationError(f"{where} is a generator. Return its whole result instead.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function, as a unit test would. Nothing is checked or recorded."""
        return self.function(*args, **kwargs)

    @property
    def approval_seconds(self) -> float | None:
        """How long a call waits for a person, or None if it does not."""
        if self.approval is False:
            return None
        return seconds(timedelta(days=7) if self.approval is True else self.approval, f"The approval of {self.name}")

    @cached_property
    def schema(self) -> dict[str, Any]:
        return self.arguments.model_json_schema()

    @cached_property
    def returns_untrusted(self) -> bool:
        return untrusted.may_be_in(annotations.returned_by(self.function))

    def read_arguments(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments for what a model wrote. Raises pydantic's `ValidationError`."""
        given = self.arguments.model_validate_json(values.dumps(written))
        return {name.removeprefix(_SHELTER): value for name, value in given}


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(*, name: str | None = None, **options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None, /, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Offer a function to agents. After a crash it runs again only if it is `replay_safe`."""
    for unknown in sorted(options.keys() - ToolOptions.__annotations__.keys()):
        raise DeclarationError(
            f"@smith.tool has no option {unknown!r}. {suggest(unknown, ToolOptions.__annotations__)}"
        )

    def decorate(function: Callable[..., Any]) -> Tool:
        tool_name = name or function.__name__
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", tool_name):
            raise DeclarationError(f"The tool {tool_name!r} needs a name of 1 to 64 letters, digits, _ or -.")
        arguments, call_parameter = _read_signature(function, tool_name)
        return Tool(
            function=function,
            name=tool_name,
            description=inspect.getdoc(function) or "",
            arguments=arguments,
            call_parameter=call_parameter,
            **options,
        )

    return decorate(function) if function else decorate


def _is_the_call(parameter: str, hint: Hint | None) -> bool:
    """The model is not told of this parameter, so its type may be one that only a type checker can find."""
    if hint is None:
        return parameter == "call"
    return hint.origin is ToolCall or bool(hint.undefined and (parameter == "call" or "ToolCall" in hint.undefined))


def _read_signature(function: Callable[..., Any], name: str) -> tuple[type[BaseModel], str | None]:
    hints, call_parameter = annotations.of_function(function), None
    fields: dict[str, Any] = {}
    for parameter in annotations.signature(function).parameters.values():
        hint = hints.get(parameter.name)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DeclarationError(f"The tool {name!r} cannot take {parameter}. Give it named parameters.")
        kind = annotations.resolve(hint)
        if _is_the_call(parameter.name, hint and kind):
            call_parameter = parameter.name
        elif kind.is_a((Step, Model)):
            raise DeclarationError(
                f"The tool {name!r} cannot take a {kind.origin.__name__}, because the model writes its arguments "
                "as JSON. Take an id, or a smith.ToolCall for the run's context and owner."
            )
        elif hint is None:
            raise DeclarationError(f"The tool {name!r} needs a type for {parameter.name!r}, to tell the model.")
        else:
            key = parameter.name
            annotations.require_defined(f"The parameter {key!r} of the tool {name!r}", annotations.walk(kind))
            if hasattr(BaseModel, key) or key.startswith("_"):
                key, hint = _SHELTER + key, Annotated[hint, Field(alias=key)]
            fields[key] = (hint, ... if parameter.default is parameter.empty else parameter.default)
    try:
        config = ConfigDict(extra="forbid", protected_namespaces=(), allow_inf_nan=False)
        arguments = create_model(name, __config__=config, **fields)
        arguments.model_json_schema()  # so that a type with no schema is refused at import
        return arguments, call_parameter
    except (PydanticUserError, NameError) as error:
        raise DeclarationError(f"The tool {name!r} has a parameter that JSON cannot carry: {error}") from None
