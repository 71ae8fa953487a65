"""The workflows and agents that this process knows, by their stored names."""

from typing import TYPE_CHECKING, Any

from django.apps import apps

from smith_django.errors import DeclarationError
from smith_django.failures import dotted

if TYPE_CHECKING:
    from smith_django.declare.agent import Agent
    from smith_django.declare.workflow import Workflow


workflows: dict[str, type[Workflow[Any]]] = {}
agents: dict[str, type[Agent[Any]]] = {}


def register[T: type](known: dict[str, T], cls: T, name: str) -> None:
    # The same class defined again is a reload, and takes the place of the old one.
    if name in known and dotted(known[name]) != dotted(cls):
        raise DeclarationError(f"{dotted(cls)} and {dotted(known[name])} are both named {name!r}. Set `name` on one.")
    known[name] = cls


def stored_name(cls: type) -> str:
    """The `name` that the class itself sets, or else its app's label and its own name."""
    if "name" in vars(cls):
        name = vars(cls)["name"]
        if not isinstance(name, str) or not 0 < len(name.strip()) <= len(name) <= 190 or not name.isprintable():
            raise DeclarationError(f"{cls.__name__}.name must be a printable string of 1 to 190 characters.")
        return name
    app = apps.get_containing_app_config(cls.__module__) if apps.apps_ready else None
    package = cls.__module__.partition(".workflows")[0]
    return f"{app.label if app else package.rpartition('.')[2]}.{cls.__name__}"
