"""Who may see and do what. The admin and the REST API share these permissions and rules, and the scope hook."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.db.models import QuerySet
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from smith_django import conf
from smith_django.declare.budget import Budget
from smith_django.errors import ConfigurationError, DeclarationError, InvalidInput, InvalidOperation
from smith_django.models import Call, Run
from smith_django.tracing.sensitive import tools_named
lazy from smith_django.engine import nudges
lazy from smith_django.engine.creation import PATIENCE_SECONDS
lazy from smith_django.store import commit

if TYPE_CHECKING:
    from smith_django.declare.workflow import Workflow
    from smith_django.models.run import RunQuerySet


#: Anyone's runs, with their status, steps, timing and cost.
VIEW = "smith_django.view_run"
#: Whatever users, models and tools wrote: input, context, messages, arguments, output, reasons and errors.
VIEW_CONTENT = "smith_django.view_run_content"
START = "smith_django.start_run"
SIGNAL = "smith_django.signal_run"
#: To approve a tool call, or to deny it.
APPROVE = "smith_django.approve_run"
CANCEL = "smith_django.cancel_run"
RETRY = "smith_django.retry_run"
RESOLVE = "smith_django.resolve_run"
#: To change a run's limits, or to choose its ledgers. Whoever may edit ledgers already decides what is spent.
BUDGET = "smith_django.change_ledger"

_NEED_VIEW = {VIEW_CONTENT, START, SIGNAL, APPROVE, CANCEL, RETRY, RESOLVE, BUDGET}
#: An end user can be given these for their own runs, without being shown everyone's.
_FOR_OWNERS = {VIEW_CONTENT, SIGNAL}


class OutOfScope(InvalidOperation):
    """Whoever asked for a run could not have seen it, or stopped it."""


def permits(user: Any, permission: str, *, as_owner: bool = False) -> bool:
    """`as_owner` says that without `VIEW` the user reaches only runs of their own."""
    needs_view = permission in _NEED_VIEW and not (as_owner and permission in _FOR_OWNERS)
    return bool(user.has_perm(permission) and (not needs_view or user.has_perm(VIEW)))


def scope_hook() -> Callable[[Any, RunQuerySet], RunQuerySet] | None:
    """The function that SMITH["SCOPE_RUNS"] names, if it names one."""
    if (path := conf.settings().SCOPE_RUNS) is None:
        return None
    try:
        hook: Callable[[Any, RunQuerySet], RunQuerySet] = import_string(path)
    except ImportError as error:
        raise ConfigurationError(f'SMITH["SCOPE_RUNS"] must be the dotted path of a function: {error}.') from error
    return hook


def runs(request: Any) -> RunQuerySet:
    """The runs that exist as far as this request is concerned, even a superuser's."""
    everything: RunQuerySet = Run.objects.all()
    if (hook := scope_hook()) is None:
        return everything
    scoped = hook(request, everything)
    if not (isinstance(scoped, QuerySet) and scoped.model is Run):
        raise ConfigurationError(f'SMITH["SCOPE_RUNS"] must return a queryset of runs, not {type(scoped).__name__}.')
    return scoped


def through_runs[Rows: QuerySet[Any]](request: Any, rows: Rows) -> Rows:
    """Those of `rows` whose `run` is in scope. A receipt that has no run is in nobody's."""
    return rows if scope_hook() is None else rows.filter(run__in=runs(request).order_by().values("pk"))


def start(request: Any, workflow: type[Workflow[Any]], input: Any, /, **options: Any) -> Run:
    """Only a row can be put to the scope hook, so the run is written, and rolled back if it falls outside."""
    if scope_hook() is None:
        return workflow.start(input, **options)

    def attempt() -> Run:
        run = workflow.start(input, **options)
        if not runs(request).filter(pk=run.pk).exists():
            raise OutOfScope(_("That run would not be among those that you may see, so it was not started."))
        return run

    return commit.transact(attempt, PATIENCE_SECONDS, repeatable=False)


def retry(run: Run, version: int | None = None, *, restart: bool = False) -> None:
    """A retry that may repeat an effect names the version that was judged, so that sending it twice acts once."""

    def attempt() -> None:
        current = nudges.locked(run, with_ancestors=True)
        if version is None and (restart or current.status == Run.Status.HELD):
            raise InvalidOperation(_("That may repeat an effect. Look at the run, and send its version."))
        if version not in (None, current.version):
            raise InvalidOperation(_("The run has changed since you looked at it. Look at it again."))
        run.retry(restart=restart)

    commit.transact(attempt)


def set_budget(run: Run, **limits: Any) -> None:
    """Takes the arguments of `Budget`. Limits that are None stay as they are."""
    if all(limit is None for limit in limits.values()):
        raise InvalidInput(_("Give at least one limit."))
    try:
        budget = Budget(**limits)
    except DeclarationError as error:
        raise InvalidInput(str(error)) from None
    run.set_budget(budget)


def refusal(error: Exception, *, may_read: bool) -> str:
    """Why a value for the context was refused. A validator of the context may quote any of its fields."""
    return str(error) if may_read else _("That was refused. Seeing why needs permission to view content.")


def call_name(call: Call, *, may_read: bool) -> str:
    """The name of a tool that only the model has heard of is content."""
    return call.name if may_read or call.kind != Call.Kind.TOOL or tools_named(call.name) else _("(unknown tool)")
