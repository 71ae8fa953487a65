"""What each family of models, and each server, accepts. It is data: MODELS in a provider's settings overrides it."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field

from smith_django.conf import MIB

#: From the least to the most, each with the tokens that stand for it where a model takes a budget.
EFFORTS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 32768, "max": 65536}
IMAGES, PDF = ("image/png", "image/jpeg", "image/webp", "image/gif"), "application/pdf"


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The defaults suit a model that we have never heard of."""

    #: Chat Completions' name for the output cap. OpenAI refuses the wrong one aloud, but Ollama ignores
    #: max_completion_tokens in silence, so the default is the older name.
    cap: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    temperature: bool = True
    #: How thinking is asked for. "either" sends it as it was given, and "none" leaves it out.
    thinking: Literal["either", "effort", "budget", "none"] = "either"
    efforts: tuple[str, ...] = tuple(EFFORTS)
    #: Whether thinking is refused once anything before it has changed.
    binds_thinking: bool = False
    #: Whether each turn with tool calls must carry reasoning_content.
    needs_reasoning: bool = False
    #: "schema" is enforced by the server. "json" and "prompt" put the schema in the prompt, with JSON mode or without.
    output: Literal["schema", "json", "prompt"] = "schema"
    #: False where an enforced output is refused beside tools, or would stop the model from calling them.
    output_with_tools: bool = True
    #: Whether an enforced output may have only 24 optional fields and 16 unions.
    small_schemas: bool = False
    tools_need_responses: bool = False
    #: Where a request that asks for caching is marked.
    cache_markers: Literal["none", "system", "all"] = "none"
    #: Whether the user must speak first, and the two sides take turns.
    alternating: bool = True
    call_id: re.Pattern[str] = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    unique_call_ids: bool = True
    #: Whether Chat Completions' stream_options is accepted.
    stream_options: bool = True
    #: The content types that it can be shown. "text" stands for every textual one.
    attachments: tuple[str, ...] = ("text", *IMAGES, PDF)
    #: The most that an image, or the picture of a page, is billed as. The default is above the dearest that we know.
    image_tokens: Annotated[int, Field(gt=0)] = 50_000
    #: The most that OCR adds to a page of a PDF. Few vendors run it: the model reads a scan from its picture.
    scan_tokens: Annotated[int, Field(ge=0)] = 0
    #: How many of each a request may carry, how large each may be, and how large all may be together.
    images: int = 100
    pdfs: int = 100
    image_bytes: int = 5 * MIB
    pdf_bytes: int = 24 * MIB
    attached_bytes: int = 24 * MIB

    def effort(self, thinking: str | int) -> str:
        """The nearest effort that the model takes. A word that we do not know is the caller's to choose."""
        if isinstance(thinking, str) and (thinking in self.efforts or thinking not in EFFORTS):
            return thinking
        tokens = EFFORTS[thinking] if isinstance(thinking, str) else thinking
        known = [effort for effort in self.efforts if effort in EFFORTS and (effort != "none" or not tokens)]
        if isinstance(thinking, int) and thinking:  # nearly every model takes the three middle words
            known = [effort for effort in known if effort in _MIDDLE] or known
        return min(known, key=lambda effort: abs(EFFORTS[effort] - tokens))

    def takes_budget(self, thinking: str | int) -> bool:
        return self.thinking == "budget" or (self.thinking == "either" and isinstance(thinking, int))


def budget(thinking: str | int, max_tokens: int) -> int:
    """Tokens to think with. An effort leaves a part of the cap for the answer."""
    if isinstance(thinking, int):
        return thinking
    if thinking not in EFFORTS:
        raise ValueError(f"thinking must be a number of tokens or one of {', '.join(EFFORTS)}, not {thinking!r}")
    return min(EFFORTS[thinking], max(max_tokens * 3 // 4, EFFORTS["minimal"]))


_CHAT, _OPENAI = "openai-chat", "openai-chat|openai-responses"
_OPENAI_HOST = r"(^|\.)api\.openai\.com$"
_OPENROUTER_HOST = r"openrouter\.ai$"
AZURE_HOST = r"\.azure\.(com|us|cn)$"
_REASONING = r"^(ft:)?(o\d|gpt-([5-9]|\d\d(?!-turbo)))"
_ALWAYS_REASONING = r"gpt-6(\.\d)?-astra|gpt-6\.\d-sol"
_OPEN_WEIGHTS = r"llama|qwen|qwq|gemma|[a-z]stral|mixtral|deepseek|gpt-oss|smollm|phi-?\d|glm|kimi|granite|nemotron"
_CLAUDE = r"claude-(?:[a-z]+-)?"
_MIDDLE = ("low", "medium", "high")
_NINE = re.compile(r"[a-zA-Z0-9]{9}")

#: Patterns for the API, the host and the model, and what holds where all three are found. Later rules win.
RULES: list[tuple[str, str, str, dict[str, Any]]] = [
    (_OPENAI, "", "", {"alternating": False}),
    (_CHAT, "", "", {"call_id": re.compile(r".{1,40}"), "unique_call_ids": False}),
    ("anthropic", "", "", {"cache_markers": "all"}),
    # OpenAI, whose models have any name that their owner likes on Azure
    (_CHAT, f"{_OPENAI_HOST}|{AZURE_HOST}", "", {"cap": "max_completion_tokens"}),
    (_OPENAI, "", r"^(ft:)?(chat)?gpt-[34]", {"thinking": "none"}),
    (_OPENAI, _OPENAI_HOST, r"^(ft:)?gpt-(3|4($|-))", {"output": "prompt"}),
    (_OPENAI, "", _REASONING, {"cap": "max_completion_tokens", "temperature": False, "thinking": "effort"}),
    ("", "", r"^o\d|gpt-oss", {"efforts": _MIDDLE}),
    (_OPENAI, "", r"^gpt-5(-|$)", {"efforts": ("minimal", *_MIDDLE)}),
    ("", "", r"gpt-(5\.\d|[6-9])", {"efforts": ("none", *_MIDDLE, "xhigh")}),
    ("", "", r"gpt-5\.1(?!\d)", {"efforts": ("none", *_MIDDLE)}),
    ("", "", _ALWAYS_REASONING, {"efforts": (*_MIDDLE, "xhigh")}),
    ("openai-responses", "", r"gpt-(5\.[6-9]|[6-9])", {"efforts": ("none", *_MIDDLE, "xhigh", "max")}),
    ("openai-responses", "", _ALWAYS_REASONING, {"efforts": (*_MIDDLE, "xhigh", "max")}),
    (_OPENAI, "", r"gpt-5-pro", {"efforts": ("high",)}),
    (_OPENAI, "", r"gpt-5\.\d-pro", {"efforts": ("medium", "high", "xhigh")}),
    (_OPENAI, "", r"gpt-5-chat", {"thinking": "none"}),
    (_OPENAI, "", r"gpt-5\.\d-chat", {"efforts": ("medium",)}),
    (_CHAT, _OPENAI_HOST, r"^gpt-(5\.([4-9]|\d\d)|[6-9])", {"tools_need_responses": True}),
    # Open weights, and those who serve them
    (_OPENAI, "", _OPEN_WEIGHTS, {"cap": "max_tokens", "output_with_tools": False}),
    ("anthropic|openai-responses", "", _OPEN_WEIGHTS, {"output": "prompt"}),  # llama.cpp ignores a schema there
    (_CHAT, "", r"gemma|[a-z]stral|mixtral|deepseek|llama-?2", {"alternating": True}),
    (_CHAT, "", r"[a-z]stral|mixtral", {"call_id": _NINE}),
    (_CHAT, r"mistral\.ai$", "", {"alternating": True, "call_id": _NINE, "stream_options": False}),
    (_CHAT, r"(mistral\.ai|groq\.com)$", "", {"output_with_tools": False}),
    (_CHAT, r"groq\.com$", r"^llama-3", {"output": "json"}),
    (_CHAT, r"deepseek\.com$", "", {"output": "json", "needs_reasoning": True}),
    (_CHAT, "", r"^deepseek-(chat|reasoner|v4-[a-z]+)$", {"output": "json", "needs_reasoning": True}),
    # Claude, wherever it is served
    ("", "", "claude", {"call_id": Profile.call_id, "unique_call_ids": True, "efforts": ("none", *_MIDDLE, "max")}),
    ("", "", _CLAUDE + "[34]", {"thinking": "budget"}),
    ("", "", r"claude-3-(5-)?[a-z]", {"thinking": "none"}),
    ("", "", _CLAUDE + r"(3|4(-0|-\d{8}|-[a-z]|@|$))", {"output": "prompt"}),
    (
        "",
        "",
        _CLAUDE + r"(4[-.][7-9]|[5-9])|claude-mythos",
        {"thinking": "effort", "temperature": False, "efforts": ("none", *_MIDDLE, "xhigh", "max")},
    ),
    (
        "",
        "",
        _CLAUDE + r"(5[-.][1-9](?!\d)|[6-9])",
        {"binds_thinking": True, "efforts": (*_MIDDLE, "xhigh", "max")},
    ),
    ("", "", r"claude-(fable|mythos)", {"efforts": (*_MIDDLE, "xhigh", "max")}),
    ("anthropic|bedrock", "", "claude", {"small_schemas": True}),
    ("anthropic", "", r"^claude-(opus|sonnet)-5-6", {"small_schemas": False}),
    ("bedrock", "", r"claude-(opus-4-1|fable)", {"output": "prompt"}),
    ("bedrock", "", "claude", {"cache_markers": "all"}),
    (_CHAT, _OPENROUTER_HOST, "claude", {"cache_markers": "all"}),
    # Gemini
    ("gemini", "", r"gemini-[12]", {"thinking": "none", "output_with_tools": False}),
    ("gemini", "", r"gemini-2\.5", {"thinking": "budget"}),
    ("gemini", "", r"gemini-[3-9]", {"thinking": "effort", "efforts": ("minimal", *_MIDDLE)}),
    ("gemini", "", r"gemini-(2\.5-pro|3.*-pro|3\.[7-9]|[4-9])", {"efforts": _MIDDLE}),
    ("gemini", "", r"gemini-4-(hydrogen|neon)", {"efforts": (*_MIDDLE, "xhigh")}),
    ("gemini", "", r"gemini-(pro|flash)-latest", {"thinking": "effort", "efforts": _MIDDLE}),
    ("gemini", "", r"gemma-4", {"thinking": "effort", "efforts": ("minimal", "high")}),
    ("gemini", "", r"gemini-3-pro", {"efforts": ("low", "high")}),
    # The rest of Bedrock
    ("bedrock", "", r"amazon\.|meta\.|cohere\.|ai21\.|writer\.|deepseek\.r1", {"output": "prompt", "thinking": "none"}),
    ("bedrock", "", r"amazon\.nova", {"cache_markers": "system"}),
    ("bedrock", "", r"amazon\.nova-[2-9]", {"thinking": "effort", "efforts": ("none", *_MIDDLE)}),
    ("bedrock", "", r"mistral\.", {"call_id": _NINE}),
    ("bedrock", "", r"mistral\.(.*-240\d|mistral-7b|mixtral|pixtral)", {"output": "prompt", "thinking": "none"}),
    ("bedrock", "", r"openai\.gpt-\d|xai\.", {"output": "prompt", "temperature": False}),
    ("bedrock", "", r"xai\.", {"efforts": (*_MIDDLE, "xhigh")}),
    ("bedrock", "", r"qwen\.", {"efforts": ("none", *_MIDDLE)}),
    # Attachments. Few of the servers that speak Chat Completions take a PDF.
    (_CHAT, "", "", {"attachments": ("text", *IMAGES)}),
    (_CHAT, f"{_OPENAI_HOST}|{AZURE_HOST}", "", {"attachments": Profile.attachments}),
    # For a model that cannot read a PDF, OpenRouter runs OCR, at a fee for each page that no token count shows.
    (_OPENAI, _OPENROUTER_HOST, "", {"attachments": ("text", *IMAGES)}),
    (_OPENAI, _OPENROUTER_HOST, r"claude|gemini|^openai/(gpt-(4[o.]|[5-9])|o\d)", {"attachments": Profile.attachments}),
    (_CHAT, "", rf"^(ft:)?(chat)?gpt-4|{_REASONING}", {"attachments": Profile.attachments}),
    ("", "", r"gpt-3\.?5|gpt-4(-0\d+)?$|\bo[13]-mini|gpt-oss|^deepseek-(chat|reasoner)", {"attachments": ("text",)}),
    ("bedrock", "", r"nova-micro|titan-text", {"attachments": ("text",)}),
    ("bedrock", "", r"openai\.gpt-\d", {"attachments": ("text", *IMAGES)}),
    ("gemini", "", "", {"attachments": ("text", "image/png", "image/jpeg", "image/webp", PDF)}),
    ("anthropic", "", "", {"attached_bytes": 23_000_000}),  # a request is 32 MB at most, in base64
    ("bedrock", "", "", {"images": 20, "pdfs": 5, "image_bytes": 3_750_000, "pdf_bytes": 4_500_000}),
    # Every vendor scales a picture down to a limit of its own.
    ("", "", "claude", {"image_tokens": 4784}),
    ("", "", _CLAUDE + r"(3|4([-.][0-6](?!\d)|-\d{8}|-[a-z]|@|$))", {"image_tokens": 1640}),
    (_OPENAI, "", rf"gpt-4|{_REASONING}", {"image_tokens": 1536 * 246 // 100 + 1}),  # patches, at the dearest rate
    (_OPENAI, "", r"gpt-(5\.([2-9]|\d\d)|[6-9])", {"image_tokens": 2500 * 246 // 100}),  # with detail set to high
    (_OPENAI, "", r"gpt-4\.1-mini", {"image_tokens": 64 * 64 * 162 // 100 + 1}),  # every patch of 2,048 pixels square
    (_OPENAI, "", "gpt-4o-mini", {"image_tokens": 2833 + 8 * 5667}),  # a base, and eight tiles
    ("", "", r"gemini-[12]", {"image_tokens": 26 * 258}),  # the whole, and the tiles of a very thin one
    ("", "", r"gemini-[3-9]", {"image_tokens": 2240}),
    # Google scales a page to 3,072 pixels square at most. This is a token for each character of 8 by 12.
    ("", "", r"gemini-[12]", {"scan_tokens": 3072 * 3072 // (8 * 12)}),
]

#: A provider's MODELS: a shell-style pattern of names, a field and its value.
type Overrides = tuple[tuple[str, str, Any], ...]


@lru_cache(maxsize=1024)
def known(api: str, host: str, model: str, overrides: Overrides = ()) -> Profile:
    facts: dict[str, Any] = {}
    for apis, hosts, models, changes in RULES:
        if re.search(apis, api) and re.search(hosts, host) and re.search(models, model.lower()):
            facts |= changes
    return Profile(**facts | {name: value for pattern, name, value in overrides if fnmatchcase(model, pattern)})
