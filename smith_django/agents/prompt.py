"""What an agent is sent. It is rendered once and journalled, so a date in it buys nothing twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from smith_django import conf, values
from smith_django.agents import attachments, history
from smith_django.agents.messages import accept_messages
from smith_django.declare import templates
from smith_django.declare.agent import Agent, split_model
from smith_django.declare.untrusted import without_untrusted
from smith_django.declare.workflow import Workflow
from smith_django.errors import AgentError, DeclarationError
from smith_django.journal import Cursor, Held
from smith_django.journal.cursor import RESTART
from smith_django.providers import Message
from smith_django.providers.history import CONTINUE
from smith_django.store.history import UNREAD

#: An agent's new messages, or what builds them. That is user code, run only the first time.
type Turns = Sequence[Message] | Callable[[], list[Message]]


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """All that a deploy must not change under a call in progress, since its journal rests on it."""

    agent: str
    models: list[str]
    request_retries: int
    system: str
    turns: list[Message]
    #: The names of the tools on offer.
    tools: Sequence[str] = ()
    #: How many messages of the run's history come first, and how they are masked.
    history: int = 0
    window: int | None = None
    preserve_seed: bool = True
    #: The seed, if this call is the one that opens the conversation.
    seed: Sequence[Message] = ()

    def opening(self, cursor: Cursor) -> tuple[str, list[Message]]:
        """The system prompt and the messages of the first request."""
        everything = attachments.to_send(cursor.run, self._earlier(cursor), self.turns)
        system = [self.system, *(message["content"] for message in everything if message["role"] == "system")]
        messages = [message for message in everything if message["role"] != "system"]
        if not messages:
            raise _nothing_to_send(self.agent)
        if messages[-1]["role"] == "assistant":  # that would be a prefill, which newer models refuse
            messages.append(CONTINUE)
        return "\n\n".join(part for part in system if part.strip()), messages

    def _earlier(self, cursor: Cursor) -> list[Message]:
        """The seed and the history, reading further back only for as long as the window widens."""
        last = _first_read(self.window)
        while True:
            stored = cursor.history(last) if self.history else []
            if len(stored) < self.history:
                raise Held(f"The history that {self.agent} was sent has since lost messages. {RESTART}")
            earlier = history.masked([*self.seed, *stored[: self.history]], self.window, self.preserve_seed)
            if last is None or UNREAD not in earlier:
                return earlier
            last *= 4


def _first_read(window: int | None) -> int | None:
    """How many messages to fetch. A few more than the window usually reach back to a user's message."""
    return None if window is None else window + 16


def user_turn(value: object) -> Message:
    """Text as it is, and anything else as JSON, with the files that it holds. See `attachments.recorded`."""
    value, files = (value, []) if isinstance(value, str) else attachments.split(value)
    turn: Message = {"role": "user", "content": as_text(value, "An agent's input", conf.settings().MAX_CONTEXT_BYTES)}
    return turn | {"attachments": files} if files else turn


def as_text(value: object, what: str, max_bytes: int) -> str:
    data = values.to_json(value, what, max_bytes)
    return data if isinstance(data, str) else values.dumps(data)


def prompt_for(cursor: Cursor, agent: type[Agent[Any]], turns: Turns, shared: bool) -> Prompt:
    prompt = Prompt(**cursor.remember(lambda: _render(cursor, agent, turns, shared)))
    if prompt.agent != agent.name:
        raise Held(f"The journal has a prompt for {prompt.agent} where the code now calls {agent.name}. {RESTART}")
    return prompt


def _render(cursor: Cursor, agent: type[Agent[Any]], turns: Turns, shared: bool) -> dict[str, Any]:
    stored = cursor.history(_first_read(cursor.lease.workflow.history_window)) if shared else None
    instance = agent()
    instructions = instance.instructions
    system = _text(cursor, instructions) if callable(instructions) else _as_system_text(cursor, instructions)
    given = cursor.lease.invoke(turns) if callable(turns) else turns
    new = attachments.recorded(cursor.run, [turn for turn in given if turn["content"].strip() or is_tool_work(turn)])
    prompt = {"agent": agent.name, "models": _models(cursor, instance), "request_retries": agent.request_retries}
    prompt |= {"system": system, "turns": new} | ({"tools": list(agent._meta.tools)} if agent.tools else {})
    if stored is not None:
        prompt |= _sharing(cursor, stored, system)
    # Earlier turns of the conversation are no reason to answer an input that turned out blank.
    if given and not new and not prompt.get("seed") and not (stored and cursor.run.message_count):
        raise _nothing_to_send(agent.name)
    if stored and not new and not cursor.run.message_count and _has_seed(stored):
        raise AgentError(
            f"{agent.name} would be sent nothing new: seed_messages opens a conversation once. Give the step an input."
        )
    return prompt


def _models(cursor: Cursor, instance: Agent[Any]) -> list[str]:
    first, rest = (
        cursor.lease.invoke(option, cursor.context()) if callable(option) else option
        for option in (instance.model, instance.fallback_models)
    )
    if not isinstance(rest, list | tuple | None):
        raise DeclarationError(f"{instance.name}.fallback_models must give a list of models, not {rest!r}.")
    models = [model for model in (first, *(rest or ())) if model is not None]
    for model in models or [None]:
        split_model(model)
    return list(dict.fromkeys(models))


def _sharing(cursor: Cursor, stored: list[Message], system: str) -> dict[str, Any]:
    """What the workflow adds to the prompt of an agent that shares its history."""
    workflow = cursor.lease.workflow
    parts: dict[str, Any] = {"history": len(stored)}
    if workflow.history_window is not None:
        parts |= {"window": workflow.history_window, "preserve_seed": workflow.preserve_seed}
    # Each of these takes a copy of the context, which is worth avoiding when it is large.
    if type(workflow).inject_state is not Workflow.inject_state and (state := _text(cursor, workflow.inject_state)):
        parts["system"] = f"{system}\n\n{state}" if system else state
    if type(workflow).seed_messages is not Workflow.seed_messages and not _has_seed(stored):
        given = cursor.lease.invoke(without_untrusted, workflow.seed_messages, cursor.context())
        given = cursor.lease.invoke(templates.render, given)
        seed = accept_messages(given, f"{workflow.name}.seed_messages", conf.settings().MAX_CONTEXT_BYTES)
        parts["seed"] = [message | {history.SEED: True} for message in seed]
    return parts


def _has_seed(stored: list[Message]) -> bool:
    return any(history.SEED in message for message in stored)


def _text(cursor: Cursor, method: Callable[[Any], Any]) -> str:
    text = _as_system_text(cursor, cursor.lease.invoke(without_untrusted, method, cursor.context()))
    return text if text.strip() else ""


def _as_system_text(cursor: Cursor, given: object) -> str:
    # Formatting a template's values is user code: it may translate, or query.
    return str(cursor.lease.invoke(templates.as_instructions, given) if templates.is_in(given) else given or "")


def _nothing_to_send(agent: str) -> AgentError:
    return AgentError(f"{agent} would be sent nothing. Give the step an input that is not blank.")


def is_tool_work(turn: Message) -> bool:
    return turn["role"] == "tool" or "tool_calls" in turn
