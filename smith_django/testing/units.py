"""A `Step` or a `ToolCall` for calling one function on its own, with no database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import IO, Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from smith_django import values
from smith_django.declare import templates
from smith_django.declare.artifacts import ArtifactRef, Content, content_of
from smith_django.declare.step import InRun, Step, ToolCall, ToolResult
from smith_django.declare.tools import Tool
from smith_django.errors import ArtifactUnavailable
from smith_django.failures import Failure
from smith_django.models import Run


@dataclass(frozen=True)
class _Nowhere:
    run: Run
    attempt: int
    messages: Sequence[Mapping[str, Any]] = ()

    def history(self) -> list[dict[str, Any]]:
        return [dict(message) for message in self.messages]

    def key(self, *parts: values.Json) -> str:
        return values.digest([self.run.pk.hex, parts])


class _Unstored[C: BaseModel](InRun[C]):
    """With no database, a reference carries its own content."""

    def put_artifact(self, content: Content, name: str = "", *, content_type: str = "") -> ArtifactRef:
        return ArtifactRef.of(content, name, content_type=content_type)

    def open_artifact(self, ref: ArtifactRef) -> IO[bytes]:
        if (content := content_of(ref)) is None:
            message = f"There is no run to hold {ref.name!r}. Make the reference with smith.ArtifactRef.of(content)."
            raise ArtifactUnavailable(message, kind="not_found")
        content.seek(0)
        return BytesIO(content.read())


class _LoneCall[C: BaseModel](ToolCall[C], _Unstored[C]):
    pass


@dataclass(eq=False)
class _LoneStep[C: BaseModel](Step[C], _Unstored[C]):
    captured: Sequence[ToolResult] = ()

    @property
    def tool_results(self) -> list[ToolResult]:
        return list(self.captured)


def make_step[C: BaseModel](
    context: C,
    *,
    owner: Any = None,
    attempt: int = 1,
    last_output: Any = None,
    error: Exception | None = None,
    messages: Sequence[Mapping[str, Any]] = (),
    tool_results: Sequence[tuple[str, Any]] = (),
) -> Step[C]:
    """A step with a copy of `context`. Afterwards read its `context`, `route`, `outcome` and `added_messages`."""
    run = _unsaved_run(context, owner)
    run.output_data = last_output
    run.error_data = Failure.of(error).as_data() if error else None
    captured = [ToolResult(name, 1, value) for name, value in tool_results]
    return _LoneStep(context.model_copy(deep=True), _Nowhere(run, attempt, templates.render(messages)), captured)


def make_tool_call[C: BaseModel](
    tool: Tool, context: C, arguments: Mapping[str, Any] | None = None, *, owner: Any = None, attempt: int = 1
) -> ToolCall[C]:
    """A call of `tool` with a copy of `context`. Any `arguments` are validated, as a model's would be."""
    if not isinstance(tool, Tool):
        raise TypeError(f"make_tool_call takes a @smith.tool first, not {tool!r}.")
    place = _Nowhere(_unsaved_run(context, owner), attempt)
    written = None if arguments is None else to_jsonable_python(arguments, by_alias=True)
    checked = {} if written is None else tool.read_arguments(written)
    return _LoneCall(context.model_copy(deep=True), place, tool.name, checked, "call_1", _written=written)


def _unsaved_run(context: BaseModel, owner: Any) -> Run:
    if not isinstance(context, BaseModel):
        raise TypeError(f"The context must be an instance of its pydantic model, not {type(context).__name__}.")
    return Run(status=Run.Status.RUNNING, owner=owner, input=context.model_dump(mode="json"))
