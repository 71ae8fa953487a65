"""The one tool loop. It keeps nothing between runs: run again, it finds its way through the journal.

Each round is one reply. That is answered with tool results, accepted as the output, or followed by a remedy.
A remedy is journalled, so a replay takes the same path whatever the agent's checks would say by then.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from smith_django import conf, values
from smith_django.agents import guardrails, history, outputs, tools
from smith_django.agents.allowance import Allowance
from smith_django.agents.attachments import Files
from smith_django.agents.prompt import Prompt, Turns, prompt_for
from smith_django.agents.request import get_reply
from smith_django.agents.streaming import Display
from smith_django.budgets.meters import Meter
from smith_django.budgets.quotes import MARGIN_TOKENS
from smith_django.declare.agent import Agent, split_model
from smith_django.declare.policies import seconds
from smith_django.declare.tools import Tool
from smith_django.errors import (
    AgentError,
    BudgetExceeded,
    OutputInvalid,
    OutputRefused,
    OutputTruncated,
    ProviderError,
    StepError,
)
from smith_django.journal import Cursor, Held
from smith_django.journal.cursor import RESTART
from smith_django.providers import Message, OutputSchema, Reply, Request, ToolSpec, attachments, get_provider

_NO_MORE_TOOLS = "This was not run, and no more tools may be called. Answer with what you have."
_MEND = "Your reply was rejected: {}. Reply again, in full, with that mended."
#: By remedy, the error that stands if the request that was to mend it fails.
_UNMENDED = {"truncation": OutputTruncated, "refusal": OutputRefused, "repair": OutputInvalid}


@dataclass(frozen=True)
class Answer:
    #: Text, or the agent's pydantic model.
    output: Any
    #: The same, as JSON.
    data: values.Json
    #: The exchange, from the step's input to the final reply, for the run's history.
    messages: list[Message]
    #: The final reply as it was accepted, and the model that gave it.
    text: str
    model: str


def call_agent(
    cursor: Cursor, agent: type[Agent[Any]], turns: Turns, *, shared: bool = False, display: Display | None = None
) -> Answer:
    """Send `turns`, after the run's history if that is `shared`, and answer tool calls until there is an output."""
    with cursor.blamed():
        guardrails.check_input(cursor, agent._meta.guardrails.input)
        prompt = prompt_for(cursor.at("prompt"), agent, turns, shared)
        answer = _Loop(cursor, agent, prompt, display or Display()).run()
        guardrails.check_output(cursor, agent._meta.guardrails.output, answer.output)
        return answer


class _Loop:
    def __init__(self, cursor: Cursor, agent: type[Agent[Any]], prompt: Prompt, display: Display) -> None:
        self.cursor, self.agent, self.prompt, self.display = cursor, agent, prompt, display
        self.tools = [agent._meta.tools[name] for name in prompt.tools if name in agent._meta.tools]
        self.system, opening = prompt.opening(cursor)
        self.setting = [self.system, [[tool.name, tool.description, tool.schema] for tool in self.tools]]
        self.messages = history.as_sent(opening, self.setting)
        self.files: Mapping[str, bytes] = Files(cursor.run, opening) or {}
        self.opening_size = len(opening)
        self.meter = Meter.at(cursor.at(0, "model"), agent)
        self.meter.answered = next((m[history.COUNTED] for m in reversed(opening) if history.COUNTED in m), None)
        #: The indexes of rejected replies and of the complaints about them, which the history leaves out.
        self.rejected: set[int] = set()
        self.models: Sequence[str] = prompt.models
        self.cap = agent.max_tokens
        self.allowance = Allowance(agent)
        self.remedies: Counter[str] = Counter()

    @property
    def may_call_tools(self) -> bool:
        return not (self.remedies["repair"] or self.remedies["tool_limit"])

    def run(self) -> Answer:
        remedy = None
        for round in count():
            reply = self.ask(round, remedy)
            noted = self.cursor.at(round, "remedy")
            if (remedy := self.cursor.journal.memos.get(noted.position)) is None:
                try:
                    accepted = self.judge(round, reply)
                except StepError as error:
                    if (remedy := self.remedy_for(error, reply)) is None:
                        raise
                    noted.note(remedy)
                else:
                    if accepted:
                        return self.answer(reply, accepted)
            if remedy:
                self.apply(remedy, reply)
            else:
                self.use_tools(round, reply)
        raise AssertionError

    def ask(self, round: int, remedy: dict[str, Any] | None) -> Reply:
        here, retries = self.cursor.at(round, "model"), self.prompt.request_retries
        try:
            reply, self.models = get_reply(here, self.agent, self.models, retries, self.request_for, self.display)
        except (ProviderError, BudgetExceeded) as error:
            if remedy is None or remedy["for"] not in _UNMENDED:
                raise
            raise _UNMENDED[remedy["for"]](f"{remedy['error']} Asking again failed: {error}") from error
        return reply

    def request_for(self, model: str) -> Request:
        agent, schema = self.agent, self.agent._meta.output_schema
        alias, name = split_model(model)
        request = Request(
            model=name,
            system=self.system,
            messages=list(self.messages),
            files=self.files,
            max_tokens=self.cap,
            temperature=agent.temperature,
            thinking=agent.thinking,
            cache=agent.prompt_cache,
            extra=agent.extra_params,
            timeout=None if agent.timeout is None else seconds(agent.timeout, "timeout"),
            tools=[ToolSpec(tool.name, tool.description, tool.schema) for tool in self.offered(model).values()],
            tool_choice="auto" if self.may_call_tools else "none",
            output=OutputSchema("output", schema) if schema else None,
        )
        if self.files:  # so that no money is held for a model that cannot take them
            attachments.check(request, get_provider(alias).profile(name), alias)
        return request

    def offered(self, model: str) -> dict[str, Tool]:
        alias = split_model(model)[0]
        return {tool.name: tool for tool in self.tools if tool.providers is None or alias in tool.providers}

    def judge(self, round: int, reply: Reply) -> outputs.Accepted | None:
        """Return the output, or None if the reply's tool calls are to be answered; or raise what is wrong with it."""
        outputs.check_stop(self.agent, reply, self.cap)
        if not reply.tool_calls:
            return outputs.read_output(self.cursor, self.agent, reply)
        if not self.may_call_tools:
            raise AgentError(f"{self.agent.name} was told to answer without tools, and asked for one all the same.")
        for request in reply.tool_calls:
            if request.name in self.prompt.tools and request.name not in self.agent._meta.tools:
                raise Held(f"{self.agent.name} called the tool {request.name}, which it no longer has. {RESTART}")
        begun = (self.cursor.at(round, "tool", index).position for index in range(len(reply.tool_calls)))
        if not any(position in self.cursor.journal.calls for position in begun):
            self.allowance.check(reply.tool_calls)
        return None

    def remedy_for(self, error: StepError, reply: Reply) -> dict[str, Any] | None:
        agent, used = self.agent, self.remedies
        remedy: dict[str, Any]
        match error:
            case OutputTruncated(kind="") if isinstance(agent.on_truncation, int) and not used["truncation"]:
                remedy = {"for": "truncation", "cap": agent.on_truncation}
            case OutputRefused() if agent.on_refusal != "fail" and not used["refusal"]:
                remedy = {"for": "refusal", "model": agent.on_refusal}
            case OutputInvalid() if used["repair"] < agent.output_repairs:
                problems = error.details.get("problems") if isinstance(error.details, dict) else None
                remedy = {"for": "repair", "problems": problems or str(error)}
            case BudgetExceeded() if reply.tool_calls and agent.on_tool_limit == "complete":
                remedy = {"for": "tool_limit"}
            case _:
                return None
        return remedy | {"error": str(error)}

    def apply(self, remedy: dict[str, Any], reply: Reply) -> None:
        self.remedies[remedy["for"]] += 1
        self.display.void(remedy["for"])
        match remedy["for"]:
            case "truncation":
                self.cap, self.models = remedy["cap"], self.models[:1]  # another model may not take so high a cap
            case "refusal":
                self.models = [remedy["model"]]
            case "repair":
                self.rejected |= {len(self.messages), len(self.messages) + 1}
                self.messages += [reply.as_message(), {"role": "user", "content": _MEND.format(remedy["problems"])}]
            case "tool_limit":
                refusal = tools.result_data(_NO_MORE_TOOLS, is_error=True)
                self.messages += [reply.as_message(), *(tools.result_message(r, refusal) for r in reply.tool_calls)]

    def use_tools(self, round: int, reply: Reply) -> None:
        self.display.void("tool_calls")
        results = tools.answer_calls(self.cursor, round, self.offered(self.models[0]), reply.tool_calls, self.allowance)
        self.messages += [reply.as_message(), *results]

    def answer(self, reply: Reply, accepted: outputs.Accepted) -> Answer:
        last = reply.as_message() if accepted.text == reply.text else {"role": "assistant", "content": accepted.text}
        stored = history.as_stored([*self.messages, last], self.opening_size, self.setting)
        exchange = [message for index, message in enumerate(stored, self.opening_size) if index not in self.rejected]
        if sensitive := [tool.name for tool in self.tools if tool.sensitive]:
            exchange = [history.without_tool_data(message, sensitive) for message in exchange]
        counted = self.meter.answered
        if counted and counted["tokens"] > MARGIN_TOKENS and counted["tokens"] < len(values.dumps(self.messages)):
            exchange[-1] = exchange[-1] | {history.COUNTED: counted}  # for a tighter hold in the next turn
        data = values.to_json(accepted.output, f"The output of {self.agent.name}", conf.settings().MAX_CONTEXT_BYTES)
        messages = [*self.prompt.seed, *self.prompt.turns, *exchange]
        return Answer(accepted.output, data, messages, accepted.text, self.models[0])
