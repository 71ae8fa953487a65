"""Mistakes in a class body that Python accepts, and that would leave a limit, a check or a prompt unused."""

import inspect
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from smith_django.declare import annotations
from smith_django.declare.budget import Budget, SharedBudget
from smith_django.errors import DeclarationError

#: What other libraries, or habit, would call an option.
_OTHER_NAMES = {
    "budget": ("cost_limit", "max_cost"),
    "input_guardrails": ("guardrails",),
    "instructions": ("system", "system_message", "system_prompt"),
    "ledgers": ("get_ledgers",),
    "credentials": ("get_credentials",),
    "max_tokens": ("max_completion_tokens", "max_output_tokens"),
    "tools": ("tool",),
}
_MEANT_BY_NAME = {name: option for option, names in _OTHER_NAMES.items() for name in names}
_MEANT_BY_TYPE = {Budget: "budget", SharedBudget: "ledgers"}
#: The options that may be methods, beside those that always are.
_PARAMETERS = {
    "model": ["self", "context"],
    "fallback_models": ["self", "context"],
    "instructions": ["self", "context"],
    "mode": ["self", "context", "attempt"],
}
#: These are gathered from every base, or from none, so the order of the bases hides nothing.
_UNORDERED = ("abstract", "authorize", "input_guardrails", "output_guardrails", "tool_guardrails")


def refuse(cls: type, root: type, besides: Collection[str] = ()) -> None:
    """`root` is `Workflow` or `Agent`, and `besides` are names that are known to be something else."""
    options = {name for name in (*vars(root), *root.__annotations__) if not name.startswith("_")}
    # A base that descends from `root` was checked as it was declared. A plain mixin was not.
    mixins = [base for base in cls.__mro__[1:] if not issubclass(base, root) and base not in root.__mro__]
    for owner in (cls, *mixins):
        for name in (name for name in vars(owner) if not name.startswith("_")):
            value = inspect.getattr_static(cls, name)
            if name in options:
                problems = _misused(cls, root, owner, name, value)
            elif name in besides or value is None or name.isupper():
                continue
            else:
                problems = _misnamed(cls, root, name, value, options)
            for problem in problems:
                raise DeclarationError(f"{owner.__name__}.{name} {problem}")


def _misused(cls: type, root: type, owner: type, name: str, value: object) -> Iterator[str]:
    default = vars(root).get(name)
    if name not in _UNORDERED and not isinstance(default, classmethod) and _is_unset(cls, root, name):
        yield f"is hidden by {root.__name__}.{name}. Put {owner.__name__} first among the bases of {cls.__name__}."
    is_hook = inspect.isfunction(default)
    if is_hook and not callable(getattr(cls, name)):
        yield f"must be a method, as {root.__name__}.{name} is."
    parameters = list(annotations.signature(getattr(root, name)).parameters) if is_hook else _PARAMETERS.get(name)
    if parameters and inspect.isfunction(value) and not annotations.accepts(value, parameters, follow_wrapped=False):
        yield f"must be a method that takes ({', '.join(parameters)})."


def _misnamed(cls: type, root: type, name: str, value: object, options: Collection[str]) -> Iterator[str]:
    meant = get_close_matches(name, options, n=1, cutoff=0.9)
    # Where the option is set too, the attribute may well be something that it reads.
    guesses = (_MEANT_BY_NAME.get(name), _MEANT_BY_TYPE.get(type(value)))
    meant += [option for option in guesses if option and _is_unset(cls, root, option)]
    if meant:
        yield f"is no option. Did you mean {meant[0]!r}? If it is your own, begin its name with an underscore."


def _is_unset(cls: type, root: type, option: str) -> bool:
    return next((base for base in cls.__mro__ if option in vars(base)), None) is root
