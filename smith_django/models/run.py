"""`Run`: one row is the whole state of one workflow run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar
from uuid import UUID

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from smith_django import changes, values
from smith_django.declare import registry, upgrades
from smith_django.declare.asking import find_workflow
from smith_django.declare.step import Outcome, ToolResult
from smith_django.declare.workflow import Workflow, overrides
from smith_django.errors import InvalidOperation
from smith_django.failures import Failure
from smith_django.models import fields
from smith_django.models.base import Model, QuerySet, new_id
from smith_django.models.clock import Deadline

if TYPE_CHECKING:
    from smith_django.declare.budget import Budget
    from smith_django.declare.policies import Duration
    from smith_django.declare.prepared import PreparedStep
    from smith_django.engine.following import Following
    from smith_django.models.signal import Signal


class Status(models.TextChoices):
    QUEUED = "queued", _("Queued")
    RUNNING = "running", _("Running")
    WAITING = "waiting", _("Waiting")
    HELD = "held", _("Held")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")


class Awaiting(models.TextChoices):
    TIMER = "timer", _("A timer")
    SIGNAL = "signal", _("A signal")
    APPROVAL = "approval", _("An approval")
    CHILDREN = "children", _("Child runs")
    BATCH = "batch", _("A batch")
    HOST = "host", _("A split step")


LIVE = (Status.QUEUED, Status.RUNNING, Status.WAITING, Status.HELD)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a run and its descendants have used."""

    cost: Decimal
    #: False when a request had no price, so that `cost` leaves it out.
    complete: bool
    #: Input, cached input and output together, which is what `Budget(tokens=...)` limits.
    tokens: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    tool_calls: int


class RunQuerySet(QuerySet["Run"]):
    def live(self) -> RunQuerySet:
        return self.filter(status__in=LIVE)

    def without_payloads(self) -> RunQuerySet:
        """For lists: leave out the columns that can be large."""
        return self.defer("input", "snapshot", "output_data", "outcome_data", "error_data")

    def cancel(self, reason: str = "") -> int:
        """Cancel each of these runs with its descendants, and return how many of them had anything to cancel."""
        return sum(run.cancel(reason) for run in self.only("ancestry"))

    def retry(self, *, restart: bool = False) -> int:
        """Retry those of these runs that can be, and return how many. One with a call in doubt is left to a person."""
        retried = 0
        for run in self.only("ancestry", "status"):
            in_doubt = run.status == Status.HELD and run.calls.filter(status="unknown", current=True).exists()
            with suppress(InvalidOperation):
                if run.status in (Status.FAILED, Status.HELD) and not in_doubt:
                    run.retry(restart=restart)
                    retried += 1
        return retried

    # Like delete(), these are kept off the manager, where they would reach every run by accident.
    vars(cancel).update(queryset_only=True, alters_data=True)
    vars(retry).update(queryset_only=True, alters_data=True)


class Run(Model):
    Status = Status
    Awaiting = Awaiting

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    workflow = models.CharField(_("workflow"), max_length=200)
    owner = fields.user_key("smith_runs", _("owner"))
    key = fields.text(_("key"), max_length=255)
    # Workflow, owner and key as one digest: a unique index over the three would let NULL owners repeat.
    identity = models.CharField(max_length=64, null=True, blank=True, editable=False)
    input = fields.payload(_("input"))
    input_digest = fields.text(max_length=64)
    #: The span that it or its root was started in, in the W3C's form.
    traceparent = fields.text(max_length=55)
    created_at = models.DateTimeField(_("created"))
    ended_at = models.DateTimeField(_("ended"), null=True, blank=True)

    # Where the state machine stands.
    status = models.CharField(_("status"), max_length=10, choices=Status)
    #: Why the run is waiting, held or cancelled.
    reason = fields.text(_("reason"), max_length=1000)
    awaiting = models.CharField(
        _("waiting for"), max_length=10, choices=Awaiting, blank=True, default="", db_default=""
    )
    state = models.CharField(_("state"), max_length=200)
    next_transition = fields.text(_("next transition"))
    step = fields.counter(_("steps taken"))
    #: How often an operator has retried the next step.
    retries = fields.counter()
    # The context as of `snapshot_step`; NULL means the input. Later checkpoints hold what changed since.
    snapshot = fields.payload()
    snapshot_step = fields.counter()
    output_data = fields.payload(_("output"))
    output_transition = fields.text()
    outcome_data = fields.payload(_("outcome"))
    error_data = fields.payload(_("error"))
    message_count = fields.counter()

    # The code that it last ran under.
    definition_digest = fields.text(max_length=64)
    redefined_at = models.DateTimeField(null=True, blank=True)
    context_version = models.SmallIntegerField(default=1, db_default=1)
    semantics_version = models.SmallIntegerField()

    # Who may write, and when it is next looked at.
    version = fields.counter()
    lease_epoch = fields.counter()
    worker = fields.text(_("worker"))
    #: The end of a running run's lease, a waiting run's deadline, or when a sweep saw a queued run in its queue.
    wake_at = Deadline(_("wakes"), null=True, blank=True)
    #: Counts the answers that reached the run, so that it never parks on one that has already come.
    nudges = fields.counter()
    #: How often the next step has lost its worker.
    takeovers = fields.counter()
    queue = models.CharField(_("queue"), max_length=100, default="default", db_default="default")
    priority = models.SmallIntegerField(_("priority"), default=0, db_default=0)

    # Other runs.
    parent = models.ForeignKey(
        "self", models.CASCADE, null=True, blank=True, related_name="children", db_index=False, verbose_name=_("parent")
    )
    root = models.ForeignKey(
        "self", models.CASCADE, null=True, blank=True, related_name="descendants", db_index=False, editable=False
    )
    #: The ids of its ancestors, root first.
    ancestry = fields.payload()
    # For a child: the parent's step, the launch within it, and its index among the runs of that launch.
    parent_step = models.IntegerField(null=True, blank=True)
    launch = models.UUIDField(null=True, blank=True, editable=False)
    item = models.IntegerField(_("item"), null=True, blank=True)
    #: Whether its parent waits for it, and how many of the launch may be under way at once.
    awaited = fields.flag()
    sibling_limit = models.IntegerField(null=True, blank=True)
    #: Waiting for a sibling or the previous turn to end. Nothing else wakes it.
    in_line = fields.flag()
    #: The previous turn of its conversation, whose history it inherits.
    after = models.ForeignKey(
        "self", models.RESTRICT, null=True, blank=True, related_name="followers", db_index=False, editable=False
    )
    #: Whether a later turn is waiting for it to end.
    watched = fields.flag()

    # Its budget, and what it and its descendants have used or hold.
    ledger_keys = fields.payload(_("ledgers"))
    cost_limit = fields.Money(_("cost limit"), null=True, blank=True)
    token_limit = models.BigIntegerField(_("token limit"), null=True, blank=True)
    tool_call_limit = models.BigIntegerField(_("tool call limit"), null=True, blank=True)
    time_limit = models.FloatField(_("time limit"), null=True, blank=True)
    cost = fields.total(_("cost"))
    cost_held = fields.total()
    tokens = fields.counter(_("tokens"))
    tokens_held = fields.counter()
    input_tokens = fields.counter()
    cache_read_tokens = fields.counter()
    cache_write_tokens = fields.counter()
    output_tokens = fields.counter()
    unpriced_calls = fields.counter()
    tool_calls = fields.counter()
    TOTALS = (
        *("cost", "cost_held", "tokens", "tokens_held", "unpriced_calls", "tool_calls"),
        *("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
    )
    #: Seconds spent running, as opposed to queued or waiting.
    active_seconds = models.FloatField(_("active seconds"), default=0, db_default=0)

    objects: ClassVar[Any] = RunQuerySet.as_manager()

    class Meta(Model.Meta):
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        permissions = (
            ("view_run_content", "Can view the prompts, context, messages, output and errors of a run"),
            ("start_run", "Can start run"),
            ("signal_run", "Can signal run"),
            ("approve_run", "Can approve or deny the tool calls of a run"),
            ("cancel_run", "Can cancel run"),
            ("retry_run", "Can retry run"),
            ("resolve_run", "Can resolve the call that holds a run"),
        )
        # A checkpoint in mid-run changes no indexed column, which lets PostgreSQL update the row in place.
        # The first two lead with the status so that SQLite, which keeps no statistics, prefers them to the third.
        indexes = (
            models.Index(name="smith_run_ready", fields=["status", "-priority", "id"], condition=Q(status="queued")),
            models.Index(name="smith_run_wake", fields=["status", "wake_at"], condition=Q(wake_at__isnull=False)),
            models.Index(name="smith_run_status", fields=["status", "id"]),
            models.Index(name="smith_run_workflow", fields=["workflow", "id"]),
            models.Index(name="smith_run_owner", fields=["owner", "id"], condition=Q(owner__isnull=False)),
            models.Index(name="smith_run_key", fields=["key"], condition=~Q(key="")),
            models.Index(
                name="smith_run_parent",
                fields=["parent", "launch", "status", "in_line", "id"],
                condition=Q(parent__isnull=False),
            ),
            models.Index(name="smith_run_root", fields=["root"], condition=Q(root__isnull=False)),
            models.Index(name="smith_run_after", fields=["after"], condition=Q(after__isnull=False)),
        )
        constraints = (
            models.UniqueConstraint(
                name="smith_run_identity", fields=["identity"], condition=Q(identity__isnull=False)
            ),
        )

    def __str__(self) -> str:
        return f"{self.workflow} {self.pk}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        raise InvalidOperation("A run cannot be saved, as that would overwrite its worker's progress. Use its verbs.")

    @property
    def workflow_class(self) -> type[Workflow[Any]]:
        if workflow := find_workflow(self.workflow):
            return workflow
        raise InvalidOperation(f"No installed app declares the workflow {self.workflow!r}. Read run.context_data().")

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def lineage(self) -> list[UUID]:
        """The ids of its ancestors and then its own, which is the order in which they are locked."""
        return [*map(UUID, self.ancestry or ()), self.pk]

    def ancestor_overriding(self, hook: str) -> Run | None:
        """The nearest ancestor whose workflow has a `scope` or `credentials` of its own."""
        if not self.ancestry:
            return None
        return next((run for run in self._tenant_ancestors if overrides(run.workflow_class, hook)), None)

    @cached_property
    def _tenant_ancestors(self) -> list[Run]:
        hosts = [name for name, each in list(registry.workflows.items()) if overrides(each, "scope", "credentials")]
        ancestors = Run.objects.filter(pk__in=self.ancestry, workflow__in=hosts).defer("input", "snapshot")
        return sorted(ancestors, key=lambda run: -len(run.lineage))

    @property
    def context(self) -> Any:
        """A fresh copy of the context, as the workflow's pydantic model."""
        return self.workflow_class._meta.context.load(values.dumps(self.migrated_context_data()))

    def migrated_context_data(self) -> dict[str, Any]:
        """The context as JSON, in the version that the code has now."""
        return upgrades.migrate(self.workflow_class, self.context_data(), self.context_version)

    def context_data(self, step: int | None = None) -> dict[str, Any]:
        """The context as JSON, now or as it was after an earlier step. Step 0 is the input."""
        step = self.step if step is None else step
        data, since = self.input, 0
        if step >= self.snapshot_step:
            data, since = self.input if self.snapshot is None else self.snapshot, self.snapshot_step
        if since < step:
            later = self.steps.filter(number__gt=since, number__lte=step, changes__isnull=False)
            data = changes.apply(data, [change for each in later.values_list("changes", flat=True) for change in each])
        return dict(data)

    @property
    def output(self) -> Any:
        """The latest output of any step: text, or the agent's pydantic model while that still fits."""
        workflow = find_workflow(self.workflow)
        name = upgrades.current_name(workflow.renamed_transitions if workflow else {}, self.output_transition)
        transition = workflow._meta.transitions.get(name) if workflow else None
        if transition and self.output_data is not None:
            with suppress(ValueError):
                return transition.revive(values.loads(values.dumps(self.output_data)))
        return self.output_data

    @property
    def outcome(self) -> Outcome | None:
        return Outcome(**self.outcome_data) if self.outcome_data else None

    @property
    def error(self) -> Failure | None:
        """The latest failure. A run that goes on to succeed has none; its steps keep theirs."""
        return Failure(**self.error_data) if self.error_data else None

    @property
    def usage(self) -> Usage:
        counts = ("tokens", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "tool_calls")
        return Usage(cost=self.cost, complete=not self.unpriced_calls, **{name: getattr(self, name) for name in counts})

    @property
    def approvals(self) -> Any:
        """The tool calls that are waiting for a person. `all_approvals` has the decided ones too."""
        return self.all_approvals.pending().as_asked()

    @property
    def history(self) -> list[dict[str, Any]]:
        """The messages of the conversation so far, earlier turns included."""
        from smith_django.engine import transcripts

        return transcripts.read(self)

    @property
    def tool_results(self) -> list[ToolResult]:
        """What tools captured, in order."""
        from smith_django.engine import transcripts

        return transcripts.tool_results(self)

    def append_messages(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """Add to the history of a run that is between steps. Returns the SHA-256 of what was stored."""
        from smith_django.engine import transcripts

        return transcripts.append(self, messages)

    def stream(self, after: int = 0, *, timeout: Duration = 300) -> Following:
        """Follow the text of streaming steps from a cursor, until the run stops or is quiet for `timeout`."""
        from smith_django.engine import following

        return following.follow(self, after, timeout)

    def signal(
        self, event: str, payload: Any = None, *, key: str | UUID | None = None, token: str | None = None
    ) -> Signal.Result:
        """Answer a `wait`, now or once the run reaches it, in the caller's transaction.

        A repeated `key` is ignored. With the wait's `token`, only that one wait is answered.
        """
        from smith_django.engine import answers

        return answers.signal(self, event, payload, key, token)

    def cancel(self, reason: str = "") -> bool:
        """Stop the run and its descendants. Returns False if they had all ended."""
        from smith_django.engine import cancellation

        return cancellation.cancel(self, reason)

    def retry(self, *, restart: bool = False) -> None:
        """Queue a failed or held run to go on from its journal, or with `restart` to begin its step again."""
        from smith_django.engine import retrying

        retrying.retry(self, restart=restart)

    def prepare_step(self, timeout: Duration = timedelta(minutes=15)) -> PreparedStep:
        """Keep a queued run's next step for the caller to take, in the caller's transaction.

        Workers leave the run alone. If the step has not been committed within `timeout`, the run is held.
        """
        from smith_django.engine import split

        return split.prepare(self, timeout)

    def set_budget(self, budget: Budget) -> None:
        """Replace the limits that `budget` gives, and wake whatever was waiting for them."""
        from smith_django.budgets import limits

        limits.set_budget(self, budget)

    def resolve(self, result: Any = None) -> None:
        """Supply the result of the one call that holds the run. See `Call.resolve`."""
        from smith_django.engine import resolving

        resolving.resolve(resolving.call_in_doubt(self), result)
        self.refresh_from_db()
