"""`Workflow`: the base class of a state machine."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from string.templatelib import Template
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict, Unpack
from uuid import UUID

from pydantic import BaseModel

from smith_django.declare import annotations, registry, slips, untrusted
from smith_django.declare.annotations import Hint
from smith_django.declare.budget import Budget, SharedBudget
from smith_django.declare.context import ContextType
from smith_django.declare.definition import Definition, declared_transitions, define
from smith_django.declare.guardrails import Check, ToolChecks
from smith_django.errors import DeclarationError

if TYPE_CHECKING:
    from smith_django.models import Run


# Not None, which is what a tenant with no key would yield, and must never spend the project's own.
CONFIGURED_KEY: Any = sentinel("CONFIGURED_KEY")


class StartOptions(TypedDict, total=False):
    #: The user that the run acts for.
    owner: Any
    #: The same workflow, owner and key always name the same run.
    key: str | UUID | None
    #: The keys of the shared budgets that the run draws on.
    ledgers: Sequence[str]
    #: The previous turn of the conversation.
    after: Run | None


class Workflow[C: BaseModel]:
    """Subclass `Workflow[Context]`, name the `initial` state, and declare transitions as attributes."""

    name: ClassVar[str]
    initial: ClassVar[str]
    #: True for a base class that is never run itself. It is not inherited.
    abstract: ClassVar[bool] = False
    failure_states: ClassVar[Collection[str]] = frozenset({"failed"})
    max_steps: ClassVar[int] = 100
    budget: ClassVar[Budget] = Budget()
    #: True to wait for a higher limit or a new period when the money is gone, rather than fail the step.
    wait_for_budget: ClassVar[bool] = False
    #: Part of the definition's digest. Change it when the code of a body changes its meaning.
    version: ClassVar[str | int] = ""
    #: Old name to new, for runs that were stored under the old.
    renamed_states: ClassVar[Mapping[str, str]] = frozendict()
    renamed_transitions: ClassVar[Mapping[str, str]] = frozendict()
    #: For each old version of the context, from 1, a function from its JSON to that of the next version.
    context_migrations: ClassVar[Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]]] = frozendict()
    queue: ClassVar[str] = "default"
    #: From -100 to 100. Higher runs first.
    priority: ClassVar[int] = 0
    # A subclass's guardrails add to these.
    input_guardrails: ClassVar[Sequence[Check]] = ()
    output_guardrails: ClassVar[Sequence[Check]] = ()
    tool_guardrails: ClassVar[ToolChecks] = ()
    #: About how many of the history's latest messages an agent is sent. None sends them all.
    history_window: ClassVar[int | None] = None
    #: Whether the seed messages are sent even when they lie outside the window.
    preserve_seed: ClassVar[bool] = True
    #: The fields of the context that a client of the REST API may set. With None, no client can start it.
    api_input: ClassVar[type[BaseModel] | None] = None
    #: A permission that such a client needs as well, as "app_label.codename".
    api_permission: ClassVar[str | None] = None

    _meta: ClassVar[Definition]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        transitions = declared_transitions(cls)
        for name in transitions:
            if hasattr(Workflow, name) or name in Workflow.__annotations__:
                raise DeclarationError(
                    f"{cls.__name__}.{name}: a transition cannot take the name of Workflow.{name}. "
                    f"Rename it, for example to {name}_step."
                )
        slips.refuse(cls, Workflow, besides=transitions)
        cls.abstract = vars(cls).get("abstract", not transitions and not hasattr(cls, "initial"))
        if cls.abstract:
            return
        context = annotations.type_argument(cls, Workflow) or Hint(None)
        annotations.require_defined(f"The context of {cls.__name__}", [context])
        if untrusted.is_marked(context):
            raise DeclarationError(f"{cls.__name__} has a whole context that is Untrusted. Mark its fields instead.")
        if not context.is_a(BaseModel):
            raise DeclarationError(
                f"{cls.__name__} needs a pydantic model for its context: class {cls.__name__}(smith.Workflow[Model])."
            )
        cls.name = registry.stored_name(cls)
        cls._meta = define(cls, ContextType(context.type))
        registry.register(registry.workflows, cls, cls.name)

    @classmethod
    def start(cls, input: C | Mapping[str, Any], **options: Unpack[StartOptions]) -> Run:
        """Queue a run for a worker. It commits or rolls back with the caller's transaction."""
        from smith_django.engine import operations

        return operations.start(cls, input, **options)

    @classmethod
    def run(cls, input: C | Mapping[str, Any], **options: Unpack[StartOptions]) -> Run:
        """Run here and now, until the run ends, waits or is held. Raises `RunFailed` for an unhandled failure."""
        from smith_django.engine import operations

        return operations.run(cls, input, **options)

    @classmethod
    async def astart(cls, input: C | Mapping[str, Any], **options: Unpack[StartOptions]) -> Run:
        from smith_django.engine import operations

        return await operations.briefly(cls.start, input, **options)

    @classmethod
    async def arun(cls, input: C | Mapping[str, Any], **options: Unpack[StartOptions]) -> Run:
        from smith_django.engine import operations

        return await operations.at_length(cls.run, input, **options)

    def ledgers(self, context: C, owner: Any) -> Sequence[str | SharedBudget]:
        """Override to name shared budgets that every run draws on. It is called once, as the run is created."""
        return ()

    def seed_messages(self, context: C) -> Sequence[Mapping[str, str | Template]]:
        """Override to open a conversation's history, with dicts of "role" and "content"."""
        return ()

    def inject_state(self, context: C) -> str | Template:
        """Override to add the current state to the system prompt of each agent that shares the history."""
        return ""

    def scope(self, run: Run) -> AbstractContextManager[Any]:
        """Override to enter a tenant, a language or the like around all of the run's user code, on any thread.

        A child run that does not override this, or `credentials`, uses its nearest ancestor's.
        """
        host = run.ancestor_overriding("scope")
        return host.workflow_class().scope(host) if host else nullcontext()

    def artifact_namespace(self, run: Run) -> str:
        """Override to keep each tenant's artifacts under a prefix of its own. Child runs inherit it."""
        return ""

    def credentials(self, run: Run, provider: str) -> str:
        """Override to give each request the tenant's own key, or return `super()`'s to use the configured one."""
        host = run.ancestor_overriding("credentials")
        return host.workflow_class().credentials(host, provider) if host else CONFIGURED_KEY


def overrides(workflow: type[Workflow[Any]], *hooks: str) -> bool:
    return any(getattr(workflow, hook) is not getattr(Workflow, hook) for hook in hooks)
