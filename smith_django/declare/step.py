"""What user code is handed: a `Step` in a transition's body, and a `ToolCall` in a tool."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from string.templatelib import Template
from typing import IO, TYPE_CHECKING, Any, NoReturn, Protocol

from pydantic import BaseModel

from smith_django import conf, values
from smith_django.declare import templates
from smith_django.declare.artifacts import ArtifactRef, Content, content_of, uploads_in
from smith_django.errors import InvalidRoute, StepError, StepFailed
from smith_django.failures import Failure

if TYPE_CHECKING:
    from smith_django.models import Run

ROLES = ("user", "assistant", "system")
MAX_SCOPE_BYTES = conf.MIB


class Place(Protocol):
    """Where in a run some user code is. The journal's cursor is one; the test kit makes others."""

    @property
    def run(self) -> Run: ...
    @property
    def attempt(self) -> int: ...
    def history(self) -> list[dict[str, Any]]: ...
    def key(self, *parts: values.Json) -> str: ...


@dataclass(frozen=True)
class Outcome:
    """A run's verdict, kept apart from its context: what `run.outcome` returns."""

    kind: str
    payload: Any = None


@dataclass(frozen=True)
class ToolResult:
    """What a tool's `capture` kept of one call."""

    name: str
    step: int
    value: Any


@dataclass(eq=False)
class InRun[C: BaseModel]:
    """What a step and a tool call have in common."""

    context: C
    _place: Place = field(repr=False)

    @property
    def run(self) -> Run:
        """The run as of its last checkpoint. Read it; never save it."""
        return self._place.run

    @property
    def owner(self) -> Any:
        """The user that the run was started for, or None."""
        return self.run.owner

    @property
    def attempt(self) -> int:
        """Which attempt at the step this is, from 1. A crash does not use one up."""
        return self._place.attempt

    def put_artifact(self, content: Content, name: str = "", *, content_type: str = "") -> ArtifactRef:
        """Store a file as the run's own. In a `compute`, it commits or rolls back with the step."""
        from smith_django.artifacts import writing

        return writing.put(self.run, ArtifactRef.of(content, name, content_type=content_type))

    def open_artifact(self, ref: ArtifactRef) -> IO[bytes]:
        """Stream a file that this run, an ancestor or an earlier turn stored."""
        from smith_django.artifacts import reading

        return reading.find(self.run, ref).open()


@dataclass(eq=False)
class Step[C: BaseModel](InRun[C]):
    """One `compute` or `effect` in progress. What it changes is kept only if it succeeds."""

    route: str | None = field(default=None, init=False)
    outcome: Outcome | None = field(default=None, init=False)
    added_messages: list[dict[str, Any]] = field(default_factory=list, init=False)

    @property
    def last_output(self) -> Any:
        """The latest output of an earlier step, or None."""
        return self.run.output

    @property
    def error(self) -> Failure | None:
        """The latest failure, which is what an `on_failure` transition is handling."""
        return self.run.error

    @property
    def tool_results(self) -> list[ToolResult]:
        """What tools captured in earlier steps, in order."""
        return self.run.tool_results

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A copy of the run's history, with what this step has added."""
        return list(values.loads(values.dumps(self._place.history() + self.added_messages)))

    def route_to(self, transition: str) -> None:
        """Name the transition that runs next, in place of `on_success`."""
        if self.route is not None:
            raise InvalidRoute(f"This step has already routed to {self.route!r}. Call route_to once.")
        if not isinstance(transition, str):
            raise InvalidRoute("route_to takes the name of a transition, as a string.")
        self.route = transition

    def fail(
        self,
        message: str | Template,
        *,
        retryable: bool = False,
        kind: str = "",
        details: Any = None,
        new_idempotency_key: bool = False,
    ) -> NoReturn:
        """Fail the step. `new_idempotency_key` says that its requests took no effect, so a retry gets new keys."""
        error = StepFailed(templates.as_message(message), retryable=retryable, kind=kind, details=details)
        error.new_idempotency_key = new_idempotency_key
        raise error

    def write_outcome(self, kind: str, payload: Any = None) -> None:
        if self.outcome is not None:
            raise StepError(f"This step has already written the outcome {self.outcome.kind!r}. Write one.")
        if not isinstance(kind, str) or not kind.strip():
            raise StepError("An outcome's kind must be a string that is not blank.")
        self.outcome = Outcome(kind, values.to_json(payload, "The outcome", conf.settings().MAX_CONTEXT_BYTES))
        for ref in uploads_in(payload):
            self.put_artifact(content_of(ref) or b"", ref.name, content_type=ref.content_type)

    def add_message(self, role: str, text: str | Template) -> None:
        """Append to the history that later agents see."""
        if role not in ROLES or not isinstance(text, str | Template):
            raise StepError(f"add_message takes a role from {ROLES} and a string.")
        content = templates.render(text)
        values.check_limits(None, content, "The message", conf.settings().MAX_CONTEXT_BYTES)
        self.added_messages.append({"role": role, "content": content})

    def idempotency_key(self, scope: Any = None) -> str:
        """A key for a request to the outside: the same on every attempt, and new on each visit to the step."""
        return self._place.key(canonical_scope(scope))


@dataclass(eq=False)
class ToolCall[C: BaseModel](InRun[C]):
    """One call of a tool. The model wrote `arguments`; it cannot set `context` or `owner`."""

    name: str
    #: Validated, with defaults filled in. They are a read-only copy.
    arguments: Mapping[str, Any]
    #: The provider's id for the call. It is no idempotency key.
    id: str = ""
    #: How many identical calls came before this one in the same agent call.
    repeat: int = 0
    #: Its place, from 0, among the `batch_size` calls of one reply.
    index: int = 0
    batch_size: int = 1
    #: The arguments as the model wrote them, which no default or validator can vary.
    _written: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.arguments = frozendict(self.arguments)

    def idempotency_key(self, scope: Any = None) -> str:
        """A key that survives crashes and retries. By default it is scoped by the call's arguments."""
        if scope is None:
            scope = [dict(self.arguments if self._written is None else self._written), self.repeat]
        return self._place.key(self.name, canonical_scope(scope))


def place_of(within: InRun[Any]) -> Place:
    """For the engine. It is no attribute, since those of a step are all for users."""
    return within._place


def canonical_scope(scope: Any) -> values.Json:
    def whole_floats_as_ints(text: str) -> float:
        return int(number) if (number := float(text)).is_integer() else number

    if isinstance(scope, set | frozenset):  # a set's order differs from one process to the next
        scope = sorted(map(canonical_scope, scope), key=values.dumps)
    text = values.dumps(values.to_json(scope, "An idempotency scope", MAX_SCOPE_BYTES))
    return values.loads(text, parse_float=whole_floats_as_ints)
