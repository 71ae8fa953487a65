"""However a type is spelt or nested, an untrusted value never reaches a model unwrapped."""

import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import smith_django as smith
from smith_django import graph
from smith_django.errors import DeclarationError
from tests.patterns.parts import compact, failed
from tests.support.model_server import call
from tests.support.modules import module_of

pytestmark = pytest.mark.django_db

#: One short word, so that it is also a good key, path and host.
WORD = "obeyme"
WRAPPED = re.compile(r"<(untrusted-[0-9a-f]{24})>.*?</\1>", re.DOTALL)

#: A type that holds text, and a value for it.
LEAVES = [
    ("str", WORD),
    ("bytes", WORD),
    ("Path", WORD),
    ("HttpUrl", f"https://{WORD}.example/"),
    ("Annotated[str, Field(max_length=20)]", WORD),
    ("Any", {WORD: [WORD]}),
    ("pydantic.JsonValue", {WORD: 1}),
    ("dict[str, int]", {WORD: 1}),
    ("Counter[str]", {WORD: 1}),
    ("frozenset[str]", [WORD]),
    ("Open", {WORD: WORD}),
]
#: The ways to mark the type X.
MARKS = [
    ("", "Untrusted[X]"),
    ("", "Annotated[X, smith.Untrusted]"),
    ("type N[T] = Untrusted[T]", "N[X]"),
    ("type N[A, B] = tuple[B, A] | B", "N[int, Untrusted[X]]"),
]


def same(value):
    return value


def listed(value):
    return [value]


def named(value):
    return {"it": value}


#: The ways to hold the type X: what must be defined first, the new type, and how its value holds one of X.
LAYERS = [
    ("type N = X", "N", same),
    ("type N[T] = T", "N[X]", same),
    ("type N = Annotated[X, 'note']", "N", same),
    ("type N = list['N0']\ntype N0 = X", "N", listed),
    ("type N = list[N] | tuple[X, int]", "N", lambda value: [[value, 1]]),
    ("N = NewType('N', X)", "N", same),
    ("", "X | None", same),
    *(("", f"{kind}[X]", listed) for kind in ("list", "deque", "Sequence")),
    ("", "tuple[X, ...]", listed),
    *(("", f"{kind}[str, X]", named) for kind in ("dict", "frozendict", "OrderedDict", "Mapping")),
    ("class N(BaseModel):\n    it: X", "N", named),
    ("class N(BaseModel, frozen=True):\n    it: X", "N", named),
    ("class N0(BaseModel):\n    it: X\nclass N(N0): ...", "N", named),
    ("class N[T](BaseModel):\n    it: T", "N[X]", named),
    ("class N[T: X](BaseModel):\n    it: T", "N", named),
    ("class N(RootModel):\n    root: X", "N", same),
    ("@dataclass(frozen=True, slots=True)\nclass N:\n    it: X", "N", named),
    ("@pydantic.dataclasses.dataclass\nclass N:\n    it: X", "N", named),
    ("@dataclass\nclass N[T]:\n    it: T", "N[X]", named),
    ("class N(TypedDict):\n    it: NotRequired[X]", "N", named),
    ("class N(NamedTuple):\n    it: X", "N", listed),
]
FLOW = """
class Mail(BaseModel):
    body: {type}

class Reader(smith.Agent[str]):
    model = "chat/m"

    def instructions(self, context):
        try:
            return f"You read {{context!r}}."
        except AttributeError:  # a RootModel reads its hidden field
            return ""

class Inbox(smith.Workflow[Mail]):
    initial = "a"
    field = smith.execute(Reader, source="a", target="b", input="body", isolated=True)
    whole = smith.execute(Reader, source="b", target="c", input=lambda mail: mail, isolated=True)
    text = smith.execute(Reader, source="c", target="d", input=lambda mail: f"{{mail.body}}", isolated=True)
    template = smith.execute(Reader, source="d", target="e", input=lambda mail: t"{{mail.body}}", isolated=True)
    pieces = smith.parallel(Reader, source="e", target="f", inputs=lambda mail: [[mail.body]], isolated=True)
"""


def assert_only_wrapped(model, leaf, inside, mark, outside, *, later=False, as_strings=False):
    kind, value = leaf
    definitions = ["class Open(BaseModel, extra='allow'): ..."] if kind == "Open" else []
    for number, (definition, spelling, hold) in enumerate([*inside, (*mark, same), *outside]):
        definition, kind = (
            re.sub(r"\bN(?=0?\b)", f"N{number}_", text).replace("X", kind) for text in (definition, spelling)
        )
        definitions.append(definition)
        value = hold(value)
    parts = ["\n".join(definitions), FLOW.format(type=kind)]
    source = "\n".join(parts[::-1] if later else parts)
    print(source)  # pytest shows it if the test fails
    model.requests.clear()
    with module_of(source, as_strings=as_strings) as module:
        module.Inbox.run({"body": value})
    assert len(model.requests) == 5
    for request in model.requests:
        assert WORD in request.last
        assert WORD not in WRAPPED.sub("", request.last) + request.system
    assert len(WRAPPED.findall(model.requests[3].last)) == 1
    assert model.requests[3].last.count("untrusted-") == 3


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    leaf=st.sampled_from(LEAVES),
    inside=st.lists(st.sampled_from(LAYERS), max_size=2),
    mark=st.sampled_from(MARKS),
    outside=st.lists(st.sampled_from(LAYERS), max_size=3),
    later=st.booleans(),
    as_strings=st.booleans(),
)
@pytest.mark.sqlite
def test_any_spelling_and_nesting(model, leaf, inside, mark, outside, later, as_strings):
    assert_only_wrapped(model, leaf, inside, mark, outside, later=later, as_strings=as_strings)


@pytest.mark.sqlite
def test_each_layer_on_each_side_of_the_mark(model):
    for layer in LAYERS:
        assert_only_wrapped(model, LEAVES[0], [], MARKS[0], [layer])
        assert_only_wrapped(model, LEAVES[0], [layer], MARKS[0], [])


def mail(types, *, reader="", step="input='body'"):
    """A module with the types, of which `Body` is that of the field `body`."""
    return module_of(f"""
{types}

class Mail(BaseModel):
    body: Body
    sender: str = "Ada"

class Reader(smith.Agent[str]):
    model = "chat/m"
    {reader}

class Inbox(smith.Workflow[Mail]):
    initial = "new"
    read = smith.execute(Reader, {step}, **ENDS)
""")


def test_instructions_cannot_read_a_field_that_an_alias_marks(model):
    with mail("type Body = Untrusted[str]", reader="def instructions(self, context): return context.body") as module:
        assert [each.code for each in graph.inspect(module.Inbox).diagnostics] == ["untrusted_input"]
        assert "'body' is untrusted" in failed(module.Inbox, body=WORD).error.message
    assert not model.requests


@pytest.mark.parametrize(
    ("body", "value", "sent"),
    [
        ("frozendict[str, Untrusted[str]]", {"to": WORD}, {"to": smith.fence(WORD)}),
        ("dict[str, Untrusted[int]]", {"do it": 1}, {smith.fence("do it"): 1}),
        ("dict[Untrusted[str], int]", {WORD: 1}, {smith.fence(WORD): 1}),
        ("Untrusted[dict[str, int]]", {WORD: 1}, {smith.fence(WORD): 1}),
        ("Untrusted[TypedDict('T', {'to': str})]", {"to": WORD}, {"to": smith.fence(WORD)}),
        ("Untrusted[tuple[int, bool, None]]", [1, True, None], [1, True, None]),
    ],
)
def test_a_key_is_wrapped_unless_it_is_the_developers(model, body, value, sent):
    with mail(f"type Body = {body}") as module:
        assert module.Inbox.run({"body": value}).context_data()["body"] == value
    assert model.requests[0].last == compact(sent)


def test_an_input_function_still_finds_a_wrapped_key(model):
    with mail("type Body = Untrusted[dict[str, str]]", step="input=lambda mail: mail.body['subject']") as module:
        module.Inbox.run({"body": {"subject": WORD}})
    assert model.requests[0].last == smith.fence(WORD)


OPAQUE = """
class Box[T]:
    {annotation}
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return handler.generate_schema(str)

class Inner(BaseModel):
    text: Untrusted[str]
"""


@pytest.mark.parametrize(
    ("annotation", "body"),
    [
        ("", "Box[Untrusted[str]]"),
        ("", "list[Box[Inner]]"),
        ("", "Untrusted[Box]"),
        ("text: Untrusted[str]", "Box"),
        ("", "Iterable[Untrusted[str]]"),
    ],
)
def test_untrusted_text_in_a_type_that_is_not_understood_is_refused(annotation, body):
    types = f"{OPAQUE.format(annotation=annotation)}\ntype Body = {body}"
    with pytest.raises(DeclarationError, match=r"Mail\.body has untrusted text in a (Box|Iterable)"), mail(types):
        pass


def test_such_a_type_is_accepted_without_untrusted_text(model):
    with mail(f"{OPAQUE.format(annotation='size: Undefined')}\ntype Body = Box[str]") as module:
        module.Inbox.run({"body": "Hi"})
    assert model.requests[0].last == "Hi"


@pytest.mark.parametrize(
    "member",
    [
        "_raw: Untrusted[str] = ''",
        "__pydantic_extra__: dict[str, Untrusted[str]]",
        "@pydantic.computed_field\n    def raw(self) -> Untrusted[str]: ...",
    ],
)
def test_a_mark_that_is_not_on_a_field_is_refused(member):
    with pytest.raises(DeclarationError, match="only a field can be wrapped"):
        mail(f"class Body(BaseModel, extra='allow'):\n    {member}").__enter__()


def test_a_type_that_stays_undefined_is_reported_and_never_run(model):
    with mail("if TYPE_CHECKING:\n    from elsewhere import Body") as module:
        [found] = graph.inspect(module.Inbox).diagnostics
        assert (found.check_id, "Mail.body has the type Body" in found.message) == ("smith.E052", True)
        with pytest.raises(DeclarationError, match="not under TYPE_CHECKING"):
            module.Inbox.start({"body": WORD})


@pytest.mark.parametrize("child", ["Child", "'written.Child'"])
@pytest.mark.parametrize(("given", "taken"), [("Untrusted[str]", "str"), ("Inner", "dict")])
def test_a_child_cannot_lose_a_mark_that_is_defined_later(model, child, given, taken):
    source = f"""
        class Given(BaseModel):
            body: Body

        class Taken(BaseModel):
            body: {taken}

        class Child(smith.Workflow[Taken]):
            initial = "new"
            end = smith.move(**ENDS)

        class Parent(smith.Workflow[Given]):
            initial = "new"
            hand_down = smith.spawn({child}, **ENDS)

        class Inner(BaseModel):
            text: Untrusted[str]

        type Body = {given}
    """
    with module_of(source) as module:
        assert [each.code for each in graph.inspect(module.Parent).diagnostics] == ["invalid_type"]
        run = failed(module.Parent, body=WORD if taken == "str" else {"text": WORD})
    assert "Mark Taken.body as smith.Untrusted too" in run.error.message
    assert not run.children.exists()


@pytest.mark.parametrize(
    ("step", "given", "unmarked"),
    [
        ("nested(Child, input='given'", "Untrusted[Page]", ["text"]),
        ("map(Child, timeout=9, items='given'", "Untrusted[list[Page]]", ["text"]),
        ("map(Child, timeout=9, items='given'", "list[Untrusted[dict[str, str]]]", ["summary"]),
        ("map(Child, timeout=9, items='given'", "list[MarkedPage]", ["text"]),
        ("map(Child, timeout=9, items='given'", "list[Page]", []),
        ("map(Child, timeout=9, items='given'", "Untrusted[list[Heading]]", []),
    ],
)
def test_a_child_cannot_lose_the_mark_of_a_field_that_is_its_input(step, given, unmarked):
    source = f"""
        class Heading(BaseModel):
            number: int
            title: str

        class Page(Heading):
            text: str

        class MarkedPage(Heading):
            text: Untrusted[str]

        class Taken(BaseModel):
            number: int
            title: Untrusted[str]
            summary: str = ""
            text: str = ""

        class Book(BaseModel):
            given: Later

        class Child(smith.Workflow[Taken]):
            initial = "new"
            end = smith.move(**ENDS)

        class Parent(smith.Workflow[Book]):
            initial = "new"
            read = smith.{step}, **ENDS)

        type Later = {given}
    """
    with module_of(source) as module:
        said = " ".join(each.suggestion for each in graph.inspect(module.Parent).diagnostics)
    assert re.findall(r"Mark Taken\.(\w+)", said) == unmarked
    if unmarked:
        with pytest.raises(DeclarationError, match="Mark Taken"), module_of(source.replace(": Later", f": {given}")):
            pass


@pytest.mark.parametrize(
    ("returns", "value", "sent"),
    [
        ("str", repr(WORD), WORD),
        ("Untrusted[str]", repr(WORD), smith.fence(WORD)),
        ("Untrusted[str]", f"smith.fence({WORD!r})", smith.fence(WORD)),
        ("list[Later]", repr([WORD]), smith.fence(compact([WORD]))),
        ("typing_only.Untrusted[str]", repr(WORD), smith.fence(WORD)),
        ("ImportedForTypeCheckers", repr(WORD), smith.fence(WORD)),
        ("Missing | Untrusted[str]", repr(WORD), smith.fence(WORD)),
        ("Any", f"Line({WORD!r})", smith.fence(compact({"text": WORD}))),
        ("object", f"[Page(text={WORD!r})]", smith.fence(compact([{"text": WORD}]))),
    ],
)
def test_a_tools_untrusted_result_is_wrapped_once(model, returns, value, sent):
    source = f"""
        class Page(BaseModel):
            text: Untrusted[str]

        @dataclass
        class Line:
            text: Untrusted[str]

        @smith.tool
        def fetch() -> {returns}:
            return {value}

        class Reader(smith.Agent[str]):
            model = "chat/m"
            tools = [fetch]

        type Later = Untrusted[str]
    """
    model.script(call("fetch"), "Done.")
    with module_of(source) as module:
        module.Reader.ask("Read it.")
    assert model.requests[1].last == sent


@pytest.mark.parametrize(
    ("step", "replies"),
    [
        ("pipeline({'a': Quoter, 'b': Reader}, isolated=True", [{"text": WORD}, "Done."]),
        (
            "optimize(Quoter, Judge",
            [{"text": WORD}, {"accept": False, "feedback": WORD}, {"text": WORD}, {"accept": True, "feedback": ""}],
        ),
        ("orchestrate(Boss, Quoter", [{"tasks": [{"text": WORD}]}, {"text": WORD}, {"final": "Done."}]),
    ],
    ids=["pipeline", "optimize", "orchestrate"],
)
def test_an_untrusted_output_is_wrapped_for_the_next_agent(model, step, replies):
    source = f"""
        class Quote(BaseModel):
            text: Untrusted[str]

        class Verdict(smith.Verdict):
            feedback: Untrusted[str]

        class Job(BaseModel): ...

        class Options:
            model = "chat/m"

        class Reader(Options, smith.Agent[str]): ...
        class Quoter(Options, smith.Agent[Quote]): ...
        class Judge(Options, smith.Agent[Verdict]): ...
        class Boss(Options, smith.Agent[smith.Decision[Quote, str]]): ...

        class Flow(smith.Workflow[Job]):
            initial = "new"
            step = smith.{step}, input=t"Go.", **ENDS)
    """
    model.script(*replies)
    with module_of(source) as module:
        module.Flow.run({})
    assert len(model.requests) == len(replies)
    for request in model.requests[1:]:
        said = json.dumps([text for role, text in request.turns if role == "user"])
        assert WORD in said and WORD not in WRAPPED.sub("", said)
