"""Which of a history's messages an agent is sent, and in what form. The stored history is never changed."""

import hashlib
from collections.abc import Iterator, Sequence

from smith_django import values
from smith_django.providers import Message

#: Keys of a stored message that are ours, and no provider's.
OURS = SEED, BOUND_TO, COUNTED = "seed", "bound_to", "counted"


def is_pinned(message: Message) -> bool:
    """Whether a message may be sent from outside the window."""
    return message["role"] == "system" or SEED in message


def masked(history: Sequence[Message], window: int | None, preserve_seed: bool) -> list[Message]:
    """The seed, and then the system messages and the last `window` others.

    The window widens to begin at a user's message, so it never parts a tool call from its result.
    """
    ordered = sorted(history, key=lambda message: SEED not in message)
    if window is None:
        return ordered
    start, counted = len(ordered), 0
    while start and (counted < window or ordered[start]["role"] != "user"):
        start -= 1
        counted += ordered[start]["role"] != "system"
    kept = [m for m in ordered[:start] if m["role"] == "system" or (preserve_seed and SEED in m)]
    return kept + ordered[start:]


# Some models sign their thinking together with all that came before it, and refuse it after anything else.
# So a stored message notes what its `raw` followed, and that goes back only after the very same.


def as_sent(messages: Sequence[Message], setting: values.Json) -> list[Message]:
    """Stored messages as a request carries them. `setting` is the rest of what the model reads."""
    prefix = _Prefix(setting) if any("raw" in message for message in messages) else None
    sent = []
    for message in messages:
        if SEED in message or COUNTED in message or "raw" in message:
            fits = prefix is not None and message.get(BOUND_TO) == prefix.digest()
            message = without(message, *OURS, *(() if fits else ["raw"]))
        sent.append(message)
        if prefix:
            prefix.add(message)
    return sent


def as_stored(sent: Sequence[Message], since: int, setting: values.Json) -> Iterator[Message]:
    """The inverse of `as_sent`, for the messages from the index `since` on."""
    if not any("raw" in message for message in sent[since:]):
        yield from sent[since:]
        return
    prefix = _Prefix(setting)
    for index, message in enumerate(sent):
        if index >= since:
            yield message | {BOUND_TO: prefix.digest()} if "raw" in message else message
        prefix.add(message)


def without(message: Message, *keys: str) -> Message:
    return {key: value for key, value in message.items() if key not in keys}


def without_tool_data(message: Message, names: Sequence[str]) -> Message:
    """The message without the arguments and results of those tools."""
    if message["role"] == "tool" and message["name"] in names:
        return message | {"content": "[withheld]"}
    if any(call["name"] in names for call in message.get("tool_calls", ())):
        calls = [call | {"arguments": {}} if call["name"] in names else call for call in message["tool_calls"]]
        return without(message, "raw", BOUND_TO) | {"tool_calls": calls}
    return message


class _Prefix:
    def __init__(self, setting: values.Json) -> None:
        self._hash = hashlib.sha256()
        self.add(setting)

    def add(self, part: values.Json) -> None:
        self._hash.update(values.dumps(part).encode())

    def digest(self) -> str:
        return self._hash.hexdigest()[:32]
