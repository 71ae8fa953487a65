"""Reads a request's extra parameters for what they do to its bill. One that is not known may do anything."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from smith_django import conf
from smith_django.providers import Request

# Names are in lower case with no underscores, since the APIs spell the same ones in different ways.
_GROUPS = {"generationconfig", "inferenceconfig", "additionalmodelrequestfields", "outputconfig"}
_CAPS = {"maxtokens", "maxcompletiontokens", "maxoutputtokens", "npredict"}
_COPIES = {"n", "candidatecount", "bestof"}
#: Thinking is among these because it is spent within the output cap.
_FREE = {
    *("temperature", "topp", "topk", "minp", "seed", "stop", "stopsequences", "logitbias", "logprobs", "toplogprobs"),
    *("frequencypenalty", "presencepenalty", "repetitionpenalty", "repeatpenalty", "chattemplatekwargs"),
    *("thinking", "thinkingconfig", "reasoningeffort", "effort", "verbosity", "include"),
    *("responseformat", "responsemimetype", "responseschema", "responsejsonschema", "format", "text"),
    *("toolchoice", "paralleltoolcalls", "safetysettings", "streamoptions", "promptcachekey"),
    *("user", "safetyidentifier", "metadata", "requestmetadata", "labels", "store"),
}
_REASONING = {"effort", "summary", "enabled", "exclude"}
_STANDARD = ("auto", "default", "standard", "standard_only")
_SEARCHES = re.compile(r"(^|[-/])(sonar|search|deep-research|compound)\b|:online$")


@dataclass
class Reading:
    cap: int
    copies: int = 1
    #: What selects other rates than the standard ones.
    terms: dict[str, str] = field(default_factory=dict)
    #: Whatever leaves the bill with no upper bound, by name.
    unbounded: list[str] = field(default_factory=list)


def read(request: Request) -> Reading:
    reading = Reading(request.max_tokens)
    if _SEARCHES.search(request.model) and request.model not in conf.settings().FREE_PARAMETERS:
        reading.unbounded.append(request.model)
    for name, value in _flattened(request.extra):
        if not _apply(reading, _plain(name), value) and name not in conf.settings().FREE_PARAMETERS:
            reading.unbounded.append(name)
    return reading


def _plain(name: str) -> str:
    return str(name).replace("_", "").lower()


def _flattened(extra: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in extra.items():
        if _plain(name) in _GROUPS and isinstance(value, Mapping):
            yield from _flattened(value)
        else:
            yield name, value


def _apply(reading: Reading, name: str, value: Any) -> bool:
    """Return whether the parameter is understood."""
    is_count = type(value) is int and 0 < value < 2**24
    if name in _CAPS and is_count:
        reading.cap = max(reading.cap, value)  # a server may heed either spelling
    elif name in _COPIES and is_count:
        reading.copies = max(reading.copies, value)
    elif name in ("servicetier", "speed") and isinstance(value, str):
        if value not in _STANDARD:
            reading.terms["speed" if name == "speed" else "service_tier"] = value
    elif name == "cachecontrol" and isinstance(value, Mapping) and value.get("ttl", "5m") in ("5m", "1h"):
        if value.get("ttl") == "1h":
            reading.terms["cache_ttl"] = "1h"
    elif name == "reasoning":
        return isinstance(value, Mapping) and value.keys() <= _REASONING
    else:
        return name in _FREE
    return True
