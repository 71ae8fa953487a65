"""`Agent`: a model, its instructions and its tools."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string.templatelib import Template
from typing import Any, ClassVar, Literal, TypedDict, Unpack
from uuid import UUID

from pydantic import BaseModel

from smith_django import values
from smith_django.declare import annotations, registry, slips
from smith_django.declare.annotations import Hint
from smith_django.declare.budget import Budget
from smith_django.declare.context import ContextType
from smith_django.declare.guardrails import Check, Guardrails, ToolChecks, inherited
from smith_django.declare.policies import Duration, check_count, seconds
from smith_django.declare.step import ToolCall
from smith_django.declare.tools import Tool
from smith_django.errors import DeclarationError

#: One of `MODES`, or a function of the context and the attempt that returns one.
type Mode = Literal["sync", "batch"] | Callable[[Any, int], str]
MODES = ("sync", "batch")


class AskOptions(TypedDict, total=False):
    owner: Any
    key: str | UUID | None
    ledgers: Sequence[str]


class Agent[Output]:
    """Subclass `Agent[str]` for text, or `Agent[SomeModel]` for structured output.

    `model`, `fallback_models` and `instructions` may each be a method of the run's context.
    """

    name: ClassVar[str]
    #: A provider's alias, a slash, and the provider's own id for the model.
    model: Any = None
    fallback_models: Any = ()
    #: A string or a template string.
    instructions: Any = ""
    tools: ClassVar[Sequence[Tool]] = ()
    #: The output cap that each request carries, and so the basis of its hold.
    max_tokens: ClassVar[int] = 4096
    temperature: ClassVar[float | None] = None
    #: An effort such as "low" or "high", or a number of tokens.
    thinking: ClassVar[str | int | None] = None
    prompt_cache: ClassVar[bool] = False
    #: Merged into the body of each request.
    extra_params: ClassVar[Mapping[str, Any]] = frozendict()
    #: For each request. None means the provider's configured timeout.
    timeout: ClassVar[Duration | None] = None
    budget: ClassVar[Budget] = Budget()
    #: "batch" sends its requests through the vendor's batch API. It may be a method of the context and the attempt.
    mode: Any = "sync"

    max_tool_calls: ClassVar[int] = 50
    #: "complete" refuses the calls that do not fit, and asks for an answer with no tools.
    on_tool_limit: ClassVar[Literal["fail", "complete"]] = "fail"
    #: How many of one reply's tool calls run at once. 1 runs them in order.
    tool_concurrency: ClassVar[int] = 8

    #: How often an invalid output is sent back with its problems.
    output_repairs: ClassVar[int] = 1
    #: "fail", "accept", or a higher output cap with which to ask once more.
    on_truncation: ClassVar[Literal["fail", "accept"] | int] = "fail"
    #: "fail", or a model to ask once instead.
    on_refusal: ClassVar[str] = "fail"

    # A subclass's guardrails add to these.
    input_guardrails: ClassVar[Sequence[Check]] = ()
    output_guardrails: ClassVar[Sequence[Check]] = ()
    tool_guardrails: ClassVar[ToolChecks] = ()

    #: How often a request that failed for a passing reason is sent again, to each model.
    request_retries: ClassVar[int] = 2
    #: True to hold the run, rather than send again, when a crash leaves a request's outcome unknown.
    strict: ClassVar[bool] = False

    _meta: ClassVar[AgentDefinition]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        output = annotations.type_argument(cls, Agent) or Hint(str)
        annotations.require_defined(f"The output of {cls.__name__}", [output])
        if output.metadata or not (output.type is str or output.is_a(BaseModel)):
            raise DeclarationError(f"{cls.__name__} must be an Agent[str] or an Agent[SomePydanticModel].")
        cls.name = registry.stored_name(cls)
        output_type: Any = None if output.type is str else output.type
        cls._meta = AgentDefinition(cls, output_type)
        slips.refuse(cls, Agent)
        if output_type:
            ContextType(output_type)  # an output is stored as a context is, so it passes the same checks
        else:
            _refuse_output_attribute(cls)
        _check_options(cls)
        _check_remedies(cls)
        registry.register(registry.agents, cls, cls.name)

    def authorize(self, call: ToolCall[Any]) -> Any:
        """Override to decide on calls of all the agent's tools. Each base class's must return True as well."""
        return True

    def after_completion(self, text: str, context: Any) -> Any:
        """Override to replace the final reply before it is validated: return text, a dict or a model."""
        return None

    def check_output(self, output: Output, context: Any) -> Any:
        """Override to return what is wrong with an output, as one string or several. The model is asked to mend it."""
        return None

    @classmethod
    def ask(cls, text: str | Template, **options: Unpack[AskOptions]) -> Output:
        """Ask once, as a recorded run of one step. Returns the output, or raises `RunError`."""
        from smith_django.engine import operations

        return operations.ask(cls, text, **options)

    @classmethod
    async def aask(cls, text: str | Template, **options: Unpack[AskOptions]) -> Output:
        from smith_django.engine import operations

        return await operations.at_length(cls.ask, text, **options)


@dataclass(frozen=True)
class AgentDefinition:
    """What is worked out once from an agent class, and found at `Agent._meta`."""

    agent: type[Agent[Any]]
    #: None for an agent that answers in text.
    output_type: type[BaseModel] | None

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.agent.tools}

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        return self.output_type.model_json_schema() if self.output_type else None

    @cached_property
    def guardrails(self) -> Guardrails:
        return Guardrails.of(self.agent)

    def named_models(self) -> list[str]:
        """Each model that it may ask, in order, but for those that a method chooses at run time."""
        agent = self.agent
        fallbacks = () if callable(agent.fallback_models) else agent.fallback_models
        models = (agent.model, *fallbacks, None if agent.on_refusal == "fail" else agent.on_refusal)
        return list(dict.fromkeys(model for model in models if isinstance(model, str)))

    def authorizers(self, tool: Tool) -> list[Check]:
        """All that must allow a call. A tool that replaces a base class's of the same name keeps its `authorize`."""
        instance = self.agent()
        methods = [method.__get__(instance, self.agent) for method in self._authorize_methods]
        namesakes = (each for tools in inherited(self.agent, "tools") for each in tools if each.name == tool.name)
        return [*methods, *dict.fromkeys(each.authorize for each in (*namesakes, tool) if each.authorize)]

    @cached_property
    def _authorize_methods(self) -> list[Any]:
        return [method for method in inherited(self.agent, "authorize") if method is not Agent.authorize]

    def revive(self, output: values.Json) -> Any:
        """Turn a stored output back into the agent's output type."""
        if self.output_type is None:
            return output
        return self.output_type.model_validate_json(values.dumps(output), by_name=True)

    def identity(self) -> list[Any]:
        """What goes into the digest of a workflow that uses the agent."""
        agent = self.agent
        tools = [[tool.name, tool.description, tool.schema] for tool in agent.tools]
        return [agent.name, agent.model, agent.fallback_models, agent.instructions, tools, self.output_schema]


def check_agent(agent: object) -> Iterator[str]:
    """What stops a transition from using `agent`. One with no model is still a good base class."""
    if not (isinstance(agent, type) and issubclass(agent, Agent)) or agent is Agent:
        yield f"{agent!r} is not an agent. Pass a subclass of smith.Agent, not an instance or a name."
    elif not agent.model and not agent.fallback_models:
        yield f'{agent.__name__} has no model. Set one, such as model = "anthropic/claude-sonnet-4-6".'


def check_mode(mode: object) -> Iterator[str]:
    if mode not in MODES and not callable(mode):
        yield f'mode must be "sync", "batch" or a function of the context and the attempt; got {mode!r}.'


def split_model(model: object) -> tuple[str, str]:
    """Return the provider's alias and its own id for the model."""
    alias, _, name = model.partition("/") if isinstance(model, str) else ("", "", "")
    if not alias or not name.strip() or len(alias + name) >= 200 or not (alias + name).isprintable():
        raise DeclarationError(f'{model!r} is not a model. Write "provider/model", such as "openai/gpt-5-mini".')
    return alias, name


def _refuse_output_attribute(agent: type[Agent[Any]]) -> None:
    for name in ("output", "output_schema", "output_type", "response_format", "response_model"):
        if isinstance(model := vars(agent).get(name), type) and issubclass(model, BaseModel):
            raise DeclarationError(
                f"{agent.__name__}.{name} is no option. Write class {agent.__name__}(smith.Agent[{model.__name__}])."
            )


def _check_options(agent: type[Agent[Any]]) -> None:
    where = agent.__name__
    if isinstance(agent.fallback_models, str):
        raise DeclarationError(f"{where}.fallback_models must be a list, such as [{agent.fallback_models!r}].")
    for model in (agent.model, *(() if callable(agent.fallback_models) else agent.fallback_models)):
        if model is not None and not callable(model):
            try:
                split_model(model)
            except DeclarationError as error:
                raise DeclarationError(f"{where}: {error}") from None
    if isinstance(agent.instructions, list | tuple):
        raise DeclarationError(f"{where}.instructions must be one string. Join its parts, or remove a stray comma.")
    if not isinstance(agent.tools, Collection) or isinstance(agent.tools, str):
        raise DeclarationError(f"{where}.tools must be a list of tools, even if there is only one.")
    for tool in agent.tools:
        if not isinstance(tool, Tool):
            raise DeclarationError(f"{where}.tools holds {tool!r}. Decorate it with @smith.tool.")
    if len(agent._meta.tools) != len(agent.tools):
        raise DeclarationError(f"{where} has two tools with one name. Pass name= to @smith.tool for one of them.")
    if not isinstance(agent.budget, Budget):
        raise DeclarationError(f'{where}.budget must be a smith.Budget, such as smith.Budget(cost="0.05").')
    for problem in check_mode(agent.mode):
        raise DeclarationError(f"{where}.{problem}")
    check_count(agent.max_tokens, f"{where}.max_tokens")
    check_count(agent.max_tool_calls, f"{where}.max_tool_calls", least=0)
    check_count(agent.request_retries, f"{where}.request_retries", least=0, most=100)
    check_count(agent.output_repairs, f"{where}.output_repairs", least=0, most=100)
    check_count(agent.tool_concurrency, f"{where}.tool_concurrency", most=100)
    if agent.timeout is not None and not seconds(agent.timeout, f"{where}.timeout"):
        raise DeclarationError(f"{where}.timeout must be more than zero, or None for the provider's own.")
    if not isinstance(agent.extra_params, Mapping):
        raise DeclarationError(f'{where}.extra_params must be a dict, such as {{"top_p": 0.9}}.')
    if not isinstance(agent.thinking, str | None):
        check_count(agent.thinking, f"{where}.thinking, unless it is an effort such as 'low',", least=0)
    if not all(hasattr(method, "__get__") for method in inherited(agent, "authorize")):
        raise DeclarationError(f"{where}.authorize must be a method that takes (self, call).")
    Guardrails.of(agent)


def _check_remedies(agent: type[Agent[Any]]) -> None:
    where = agent.__name__
    if agent.on_tool_limit not in ("fail", "complete"):
        raise DeclarationError(f'{where}.on_tool_limit must be "fail" or "complete"; got {agent.on_tool_limit!r}.')
    if agent.on_truncation not in ("fail", "accept"):
        what = f'{where}.on_truncation, unless it is "fail" or "accept", is a higher cap than max_tokens, and'
        check_count(agent.on_truncation, what, least=agent.max_tokens + 1)
    if agent.on_refusal != "fail":
        try:
            split_model(agent.on_refusal)
        except DeclarationError as error:
            raise DeclarationError(f'{where}.on_refusal must be "fail" or a model. {error}') from None
