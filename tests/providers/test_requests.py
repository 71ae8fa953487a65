"""What we send."""

import copy
import json
import random
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import product
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, RootModel, create_model

from smith_django.providers import OutputSchema, ToolSpec, get_provider
from tests.providers import samples, vendors
from tests.providers.samples import SIGNATURE, TOOLS, results, serve, whole
from tests.providers.vendors import validate
from tests.providers.wire import APIS, complete, failure, request, user

each_api = pytest.mark.parametrize("api", APIS)
MODELS = {
    "anthropic": ["m", "claude-3-5-haiku-latest", "claude-sonnet-4-6", "claude-opus-4-7", "claude-opus-5-5"],
    "openai-chat": ["m", "gpt-4.1", "gpt-5-mini", "o3", "llama3.2", "mistral-small-latest"],
    "openai-responses": ["m", "gpt-4.1", "gpt-5.5"],
    "gemini": ["m", "gemini-2.0-flash", "gemini-2.5-flash", "gemini-3-pro-preview"],
    "bedrock": ["m", "us.anthropic.claude-sonnet-4-6", "us.anthropic.claude-opus-5", "us.amazon.nova-2-lite-v1:0"],
}


class Colour(Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Rich(BaseModel):
    minimum: int = Field(ge=1, le=5)
    title: str = Field(max_length=9, pattern="^a")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colour: Colour = Field(Colour.RED, description="Its colour.")
    tags: set[str] = Field(min_length=2)
    point: tuple[int, str]
    price: Decimal
    day: date | None = None


class Tree(BaseModel):
    children: list[Tree]


def output(cls):
    return OutputSchema("output", cls.model_json_schema())


def body(api, **changes):
    return get_provider(api).body(request(**changes))


def calling(*ids, text="", name="add"):
    calls = [{"id": id, "name": name, "arguments": {"a": 1}} for id in ids]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def result(id, text="4", **more):
    return {"role": "tool", "tool_call_id": id, "name": "add", "content": text, **more}


@each_api
def test_every_option_fits_the_vendors_types(wire, api):
    rng = random.Random(api)
    choices = {
        "model": MODELS[api],
        "system": ["", "Be brief."],
        "tools": [(), TOOLS, [ToolSpec("tree", "Grow.", Tree.model_json_schema())]],
        "tool_choice": ["auto", "none"],
        "output": [None, output(Rich)],
        "temperature": [None, 0, 0.5],
        "thinking": [None, 0, "none", "minimal", "low", "high", 2000],
        "cache": [False, True],
    }
    for _ in range(40):
        asked = {name: rng.choice(options) for name, options in choices.items()}
        on_text = serve(wire, api, rng.random() < 0.5)
        reply = complete(api, on_text, **asked)
        complete(api, on_text, messages=[user("Hi"), reply.as_message(), *results(reply)], **asked)
    for received in wire.requests:
        validate(api, received.body)


@each_api
def test_the_validators_refuse_a_wrong_body(wire, api):
    wrong = json.dumps(body(api, tools=TOOLS)).replace('"description"', '"descriptoin"')
    with pytest.raises(Exception, match="descriptoin"):
        vendors.VALIDATORS[api](json.loads(wrong))


@each_api
def test_any_history_becomes_one_that_the_api_accepts(wire, api):
    rng, ids = random.Random(api), ["a", "b", "functions.add:0", "x" * 80, ""]
    kinds = [
        lambda: {"role": rng.choice(["user", "assistant", "system"]), "content": rng.choice(["", " \n"])},
        lambda: {"role": rng.choice(["user", "assistant", "system"]), "content": f"<{rng.random()}>"},
        lambda: calling(*rng.choices(ids, k=rng.randint(1, 3)), text=rng.choice(["", " ", f"<{rng.random()}>"])),
        lambda: calling("a", name="no such.tool"),
        lambda: result(rng.choice(ids), rng.choice(["", f"<{rng.random()}>"]), is_error=rng.random() < 0.5),
    ]
    for _ in range(120):
        messages = [rng.choice(kinds)() for _ in range(rng.randrange(9))]
        messages.insert(rng.randint(0, len(messages)), user("Hi"))
        before = copy.deepcopy(messages)
        asked = {"tools": rng.choice([(), TOOLS]), "tool_choice": rng.choice(["auto", "none"])}
        sent = body(api, model=rng.choice(MODELS[api]), messages=messages, cache=True, **asked)
        validate(api, sent)
        assert all(json.dumps(sent).count(m["content"]) == 1 for m in messages if "<" in m["content"])
        assert messages == before


def test_a_strict_chat_template_gets_turns_and_ids_that_it_accepts(wire):
    messages = [calling(text="Hello"), user("a"), user("b"), calling(text="c"), calling("toolu_1"), result("toolu_1")]
    sent = body("openai-chat", model="mistral-large", messages=[*messages, user("d")])["messages"]
    assert [turn["role"] for turn in sent] == ["user", "assistant", "user", "assistant", "tool", "assistant", "user"]
    assert sent[4]["tool_call_id"].isalnum()
    assert len(sent[4]["tool_call_id"]) == 9


@each_api
@pytest.mark.parametrize("stream", [False, True])
def test_thinking_goes_back_unchanged_and_to_nobody_else(wire, configure, api, stream):
    configure(PROVIDERS=wire.aliases() | {"twin": wire.aliases()[api]})
    reply = complete(api, serve(wire, api, stream))
    stored = json.loads(json.dumps(reply.as_message(), sort_keys=True))

    def sent(alias, message=stored, model="m"):
        asked = request(model=model, messages=[user("Hi"), message, *results(reply)], tools=TOOLS)
        return json.dumps(get_provider(alias).body(asked), sort_keys=True)

    turn = reply.raw["turn"]
    assert SIGNATURE in sent(api)
    assert json.dumps(turn, sort_keys=True)[1:-1] in sent(api)
    others = [sent(other) for other in {*APIS, "twin"} - {api}]
    for text in (*others, sent(api, model="another"), sent(api, stored | {"content": "[masked]"})):
        assert SIGNATURE not in text
        assert "Hmm" not in text


def test_thinking_that_is_bound_to_its_prefix_goes_back_only_with_it(wire):
    wire.answer(whole("anthropic"))
    asked, messages = {"model": "claude-opus-5-5", "system": "A", "tools": TOOLS}, [calling(text="Hello"), user("Hi")]
    for _ in range(2):
        reply = complete("anthropic", messages=messages, **asked)
        messages += [reply.as_message(), *results(reply)]
    masked = [*messages[:3], messages[3] | {"content": "[masked]"}, *messages[4:]]
    for changes, kept in [({}, 2), ({"system": "B"}, 0), ({"tools": ()}, 0), ({"messages": masked}, 1)]:
        assert json.dumps(body("anthropic", **asked | {"messages": messages} | changes)).count(SIGNATURE) == kept


def test_bound_thinking_does_not_go_back_to_bedrock_once_its_tools_are_withdrawn(wire):
    answer = whole("bedrock")
    message = answer["output"]["message"]
    message["content"] = [block for block in message["content"] if "toolUse" not in block]
    wire.answer(answer)
    asked = {"model": "us.anthropic.claude-opus-5-5", "tools": TOOLS}
    for first, then in product(["auto", "none"], repeat=2):
        messages = [user("Hi"), complete("bedrock", tool_choice=first, **asked).as_message(), user("And?")]
        sent = json.dumps(body("bedrock", messages=messages, tool_choice=then, **asked))
        assert (SIGNATURE in sent) == (first == then)


def test_a_loop_that_another_model_began(wire):
    asked = {"messages": [user("Hi"), calling("a"), result("a")], "tools": TOOLS, "thinking": "low"}
    assert "thinking" not in body("anthropic", model="claude-sonnet-4-5", **asked)
    assert body("openai-chat", model="deepseek-v4-flash", **asked)["messages"][1]["reasoning_content"] == ""
    [part] = body("gemini", model="gemini-3-flash", **asked)["contents"][1]["parts"]
    assert part["thoughtSignature"] == "skip_thought_signature_validator"


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
SIGNED = {"id": "a", "type": "function", "function": {"name": "now", "arguments": "{}"}, "extra_content": {"s": "1"}}


@pytest.mark.parametrize(
    "fields",
    [{"reasoning_content": "Hmm."}, {"reasoning": "Hmm."}, {"content": [THOUGHT]}, {"tool_calls": [SIGNED]}],
)
def test_a_compatible_server_gets_its_thinking_back_where_it_put_it(wire, fields):
    message = {"role": "assistant", "content": "", "tool_calls": [SIGNED]} | fields
    wire.answer(samples.encode("", [{"choices": [{"delta": message}]}, "[DONE]"]), stream=True)
    reply = complete("openai-chat", len)
    assert body("openai-chat", messages=[user("Hi"), reply.as_message(), *results(reply)])["messages"][1] == message


@pytest.mark.parametrize(
    ("url", "model", "name"),
    [
        ("https://api.openai.com/v1", "anything-new", "max_completion_tokens"),
        ("https://x.openai.azure.com/openai/v1", "my-deployment", "max_completion_tokens"),
        ("https://x.services.ai.azure.com/openai/v1", "DeepSeek-V3.1", "max_tokens"),
        ("http://127.0.0.1:4000", "gpt-5-mini", "max_completion_tokens"),
        ("http://127.0.0.1:4000", "o3", "max_completion_tokens"),
        ("http://127.0.0.1:11434/v1", "gpt-oss:20b", "max_tokens"),
        ("http://127.0.0.1:11434/v1", "anything-new", "max_tokens"),
        ("https://openrouter.ai/api/v1", "openai/gpt-5", "max_tokens"),
        ("https://api.deepseek.com", "deepseek-chat", "max_tokens"),
    ],
)
def test_the_cap_has_the_name_that_binds(configure, monkeypatch, url, model, name):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert {key: value for key, value in body("openai", model=model).items() if "tokens" in key} == {name: 4000}


@pytest.mark.parametrize(
    ("api", "model", "thinking", "expected"),
    [
        ("anthropic", "claude-sonnet-4-6", 2000, '"thinking": {"type": "enabled", "budget_tokens": 2000}'),
        ("anthropic", "claude-sonnet-4-20250514", "high", '"budget_tokens": 3000'),
        ("anthropic", "claude-opus-4-7", 2000, '{"type": "adaptive"}, "output_config": {"effort": "low"}'),
        ("anthropic", "claude-sonnet-5", "none", '"thinking": {"type": "disabled"}'),
        ("anthropic", "claude-sonnet-5-5", "none", '"effort": "low"'),
        ("openai-chat", "gpt-5-mini", "none", '"reasoning_effort": "minimal"'),
        ("anthropic", "claude-fable-5", "none", '{"type": "adaptive"}, "output_config": {"effort": "low"}'),
        ("openai-chat", "gpt-5-mini", 0, '"reasoning_effort": "minimal"'),
        ("openai-chat", "gpt-5.2-chat-latest", "low", '"reasoning_effort": "medium"'),
        ("openai-chat", "gpt-5.1", "max", '"reasoning_effort": "high"'),
        ("openai-chat", "gpt-5.4-mini", "minimal", '"reasoning_effort": "low"'),
        ("openai-chat", "gpt-5.6-sol", "max", '"reasoning_effort": "xhigh"'),
        ("openai-chat", "gpt-6-sol", "none", '"reasoning_effort": "none"'),
        ("openai-chat", "gpt-6.1-sol", "none", '"reasoning_effort": "low"'),
        ("openai-responses", "gpt-6-astra", 0, '"effort": "low"'),
        ("openai-responses", "gpt-6-astra", "max", '"effort": "max"'),
        ("openai-responses", "gpt-5.5", "max", '"effort": "xhigh"'),
        ("openai-responses", "gpt-5-pro", "low", '"effort": "high"'),
        ("openai-responses", "gpt-5.5-pro", "low", '"effort": "medium"'),
        ("bedrock", "global.openai.gpt-6-sol", "none", '{"reasoning": {"effort": "none"}}'),
        ("bedrock", "global.xai.grok-4.6", "none", '{"reasoning": {"effort": "low"}}'),
        ("openai-chat", "o3", 20000, '"reasoning_effort": "high"'),
        ("openai-responses", "gpt-5.5", "xhigh", '"reasoning": {"effort": "xhigh"}'),
        ("bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0", "low", '"budget_tokens": 2048'),
    ],
)
def test_thinking_takes_the_models_form_and_displaces_temperature(wire, api, model, thinking, expected):
    sent = json.dumps(body(api, model=model, thinking=thinking, temperature=0.2))
    assert expected in sent
    assert "temperature" not in sent


@pytest.mark.parametrize(
    ("model", "thinking", "config"),
    [
        ("gemini-2.0-flash", "low", None),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-2.5-pro", "low", {"thinkingBudget": 2048}),
        ("gemini-3-flash", "low", {"thinkingLevel": "LOW"}),
        ("gemini-3.5-flash", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.8-flash", "none", {"thinkingLevel": "LOW"}),
        ("gemini-4-argon", "minimal", {"thinkingLevel": "LOW"}),
        ("gemini-4-neon", "max", {"thinkingLevel": "XHIGH"}),
        ("gemini-pro-latest", "none", {"thinkingLevel": "LOW"}),
        ("gemma-4-31b-it", "low", {"thinkingLevel": "MINIMAL"}),
    ],
)
def test_thinking_on_gemini(wire, model, thinking, config):
    assert body("gemini", model=model, thinking=thinking)["generationConfig"].get("thinkingConfig") == config


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("qwen.qwen3-32b-v1:0", {"reasoning_config": "high"}),
        ("openai.gpt-oss-20b-1:0", {"reasoning_effort": "high"}),
        ("us.deepseek.r1-v1:0", None),
    ],
)
def test_thinking_on_bedrock_has_each_vendors_name(wire, model, fields):
    assert body("bedrock", model=model, thinking="max").get("additionalModelRequestFields") == fields


@each_api
def test_an_unknown_model_is_sent_what_was_set_and_no_more(wire, api):
    assert '"temperature": 0' in json.dumps(body(api, temperature=0))
    assert not any(word in json.dumps(body(api)) for word in ("temperature", "think", "effort", "cache", "tool"))


@each_api
def test_tool_choice_none(wire, api):
    sent = json.dumps(body(api, tools=TOOLS, tool_choice="none")).lower()
    assert "tool" not in sent if api == "bedrock" else '"none"' in sent and '"add"' in sent


@pytest.mark.parametrize(
    ("api", "url", "model", "marks"),
    [
        ("anthropic", None, "m", 2),
        ("bedrock", None, "us.anthropic.claude-sonnet-4-6", 2),
        ("bedrock", None, "us.amazon.nova-lite-v1:0", 1),
        ("bedrock", None, "meta.llama3", 0),
        ("openai-chat", None, "gpt-5", 0),
        ("openai-chat", "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-4.6", 2),
    ],
)
def test_caching_marks_the_instructions_and_the_end(configure, api, url, model, marks):
    configure(PROVIDERS={"it": {"API": api, "BASE_URL": url}})
    messages = [user("a"), calling("x"), result("x")] * 5
    assert (
        json.dumps(body("it", model=model, system="S", messages=messages, tools=TOOLS, cache=True)).count("cache")
        == marks
    )


def test_a_model_that_takes_tools_only_on_responses_is_sent_there(wire, configure):
    serving = get_provider("openai").serving
    asked = [request(model="gpt-5.6", tools=TOOLS), request(model="gpt-5.6"), request(model="gpt-5", tools=TOOLS)]
    assert [serving(each).api for each in asked] == ["openai-responses", "openai-chat", "openai-chat"]
    configure(PROVIDERS=wire.aliases(MODELS={"m*": {"tools_need_responses": True}}))
    wire.answer(whole("openai-responses"))
    assert complete("openai-chat", tools=TOOLS).text == samples.TEXT
    assert wire.last.path == "/responses"


def schema_in(api, sent):
    match api:
        case "anthropic":
            return sent["output_config"]["format"]["schema"]
        case "openai-chat":
            return sent["response_format"]["json_schema"]["schema"]
        case "openai-responses":
            return sent["text"]["format"]["schema"]
        case "gemini":
            return sent["generationConfig"]["responseJsonSchema"]
    return json.loads(sent["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])


def nodes(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for child in [*children, *filter(None, [schema.get("items")])]:
        yield from nodes(child)


@each_api
def test_an_output_schema_keeps_its_meaning_without_what_the_api_refuses(wire, api):
    given = output(Rich)
    schema = schema_in(api, body(api, output=given))
    assert given == output(Rich)
    value = {"minimum": 1, "title": "a", "pet": {"kind": "dog"}, "colour": "red", "tags": ["a", "b"]}
    value |= {"point": [1, "a"], "price": "1.5", "day": None}
    jsonschema.validate(value, schema)
    for wrong in ({"pet": {"kind": "cow"}}, {"colour": "blue"}, {"minimum": "1"}):
        assert not jsonschema.Draft202012Validator(schema).is_valid(value | wrong)
    refused = {"oneOf", "discriminator", "default", "uniqueItems", "maxLength"}
    refused |= {"const", "pattern"} if api == "gemini" else {"prefixItems"}
    refused |= {"minimum", "maximum", "minItems", "maxItems"} if api in ("anthropic", "bedrock") else set()
    for node in nodes(schema):
        assert not refused & node.keys()
        assert "$ref" not in node or len(node) == 1
        if "properties" in node and api != "gemini":
            assert node["additionalProperties"] is False
            assert "openai" not in api or node["required"] == list(node["properties"])
    assert "maxLength" in schema["properties"]["title"]["description"]


@each_api
@pytest.mark.parametrize("kind", [dict[str, int], dict, Any, list[Any], list[dict[str, str]] | None])
def test_an_open_shape_is_never_emptied_in_silence(wire, api, kind):
    given = output(create_model("Open", scores=(kind, ...)))
    if api in ("anthropic", "bedrock"):
        error = failure(api, output=given)
        assert (error.kind, error.unbilled, wire.requests) == ("bad_request", True, [])
        assert "output.scores" in str(error)
    else:
        sent = body(api, output=given)
        assert '"strict": true' not in json.dumps(sent)
        jsonschema.validate({"scores": [{"a": "b"}] if "list" in str(kind) else {"a": 1}}, schema_in(api, sent))


@each_api
def test_a_recursive_output(wire, api):
    if api in ("anthropic", "bedrock"):
        assert "recursive" in str(failure(api, output=output(Tree)))
    else:
        schema = schema_in(api, body(api, output=output(Tree)))
        assert schema["type"] == "object"
        jsonschema.validate({"children": [{"children": []}]}, schema)


@pytest.mark.parametrize(
    ("api", "model", "cls", "tools", "format"),
    [
        ("openai-chat", "deepseek-chat", Cat, (), {"type": "json_object"}),
        ("openai-chat", "qwen3", Cat, TOOLS, None),
        ("openai-chat", "gpt-5", RootModel[list[Cat]], (), None),
        ("gemini", "gemini-2.5-flash", Cat, TOOLS, None),
        ("anthropic", "claude-sonnet-4-0", Cat, (), None),
        ("bedrock", "global.anthropic.claude-fable-5-1-v1:0", Cat, (), None),
        ("bedrock", "global.openai.gpt-6-sol", Cat, (), None),
        ("bedrock", "mistral.mistral-large-2402-v1:0", Cat, (), None),
        ("anthropic", "smollm2", Cat, (), None),
        ("openai-responses", "smollm2", Cat, (), None),
    ],
)
def test_an_output_that_cannot_be_enforced_is_asked_for(wire, api, model, cls, tools, format):
    wire.answer(json.dumps(whole(api)).replace(json.dumps(samples.TEXT), json.dumps("```json\n{}\n```")).encode())
    assert complete(api, model=model, output=output(cls), tools=tools).text == "{}"
    assert "fits this schema" in wire.last.content.decode()
    assert wire.last.body.get("response_format") == format
    assert not any(word in wire.last.content for word in (b"json_schema", b"responseMimeType"))


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
@pytest.mark.parametrize(("field", "most"), [((int, 0), 24), ((int | None, ...), 16)])
def test_an_output_that_is_too_large_for_claude_is_asked_for(wire, api, field, most):
    def enforced(count, model="claude-sonnet-4-6"):
        wide = create_model("Wide", **{f"f{number}": field for number in range(count)})
        sent = json.dumps(body(api, model=model, output=output(wide)))
        assert ("json_schema" in sent) != ("fits this schema" in sent)
        return "json_schema" in sent

    assert (enforced(most), enforced(most + 1)) == (True, False)
    assert enforced(most + 1, "claude-sonnet-5-6") == (api == "anthropic")


def test_openai_enforces_a_schema_from_gpt_4o_on():
    models = ["gpt-3.5-turbo", "gpt-4", "gpt-4-turbo", "gpt-4o", "gpt-4.1"]
    assert [m for m in models if "response_format" in body("openai", model=m, output=output(Cat))] == models[3:]


def test_extra_parameters_join_ours(wire):
    extra = {
        "generationConfig": {"topK": 3, "temperature": None},
        "tools": [{"googleSearch": {}}],
        "labels": {"a": "b"},
    }
    sent = body("gemini", tools=TOOLS, temperature=1, extra=extra)
    assert sent["generationConfig"] == {"maxOutputTokens": 4000, "topK": 3}
    assert (len(sent["tools"]), sent["labels"]) == (2, {"a": "b"})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"extra": {"max_completion_tokens": 10**6}}, "output cap"),
        ({"extra": {"max_tokens": None}}, "output cap"),
        ({"extra": {"n_predict": -1}}, "output cap"),
        ({"extra": {"generation_config": {"max_output_tokens": 10**6}}}, "output cap"),
        ({"extra": {"inferenceConfig": None}}, "output cap"),
        ({"extra": {"stream": True}}, "on_text"),
        ({"extra": {"when": date.min}}, "not JSON"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"timeout": float("inf")}, "timeout"),
        ({"thinking": True}, "thinking"),
        ({"thinking": 4000}, "fewer than max_tokens"),
        ({"temperature": float("nan")}, "not JSON"),
        ({"messages": [user(" ")]}, "blank"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "role"),
        ({"messages": [{"content": "Hi"}]}, "role"),
        ({"messages": [user(7)]}, "must be text"),
    ],
)
def test_a_request_that_is_wrong_is_not_sent(wire, changes, words):
    error = failure("anthropic", **changes)
    assert (error.kind, error.retryable, error.unbilled, wire.requests) == ("bad_request", False, True, [])
    assert words in str(error)


def test_half_a_character_is_not_sent(wire):
    wire.answer(whole("openai-chat"))
    complete("openai-chat", messages=[user("a\ud800\x00")])
    assert wire.last.body["messages"] == [user("a\ufffd\x00")]
