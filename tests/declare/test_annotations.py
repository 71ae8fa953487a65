"""Declarations as they are written today: with aliases, type parameters, and names that are defined later or never."""

import uuid

import pytest
from django import forms
from django.core.checks import run_checks

import smith_django as smith
from smith_django import graph, tracing
from smith_django.admin.forms import StartForm
from smith_django.errors import DeclarationError
from tests.patterns.parts import ENDS, agent, workflow
from tests.support.model_server import call
from tests.support.modules import module_of

either_way = pytest.mark.parametrize("as_strings", [False, True], ids=["lazy", "strings"])


def refused(source, match, **options):
    with pytest.raises(DeclarationError, match=match), module_of(source, **options):
        pass


def flow_with(field, types=""):
    return f"""
{types}

class Job(BaseModel):
    field: {field}

class Flow(smith.Workflow[Job]):
    initial = "new"
    end = smith.move(**ENDS)
"""


@either_way
@pytest.mark.parametrize(
    "types",
    [
        "type S = SecretStr",
        "type Many[T] = frozendict[str, T]\ntype S = Many[pydantic.Secret[int]] | None",
        "S = NewType('S', SecretStr)",
        "@dataclass\nclass S:\n    key: SecretStr",
        "class S(TypedDict):\n    key: NotRequired[SecretStr]",
        "class S(NamedTuple):\n    key: SecretStr",
    ],
)
def test_a_secret_is_refused_however_it_is_spelt(types, as_strings):
    refused(flow_with("S", types), r"Job\.field is a secret", as_strings=as_strings)


def test_a_secret_that_is_defined_later_is_refused_before_it_is_stored():
    with module_of(flow_with("Later") + "type Later = SecretStr") as module:
        assert "smith.E052" in [problem.id for problem in run_checks(tags=["smith"])]
        with pytest.raises(DeclarationError, match=r"Job\.field is a secret"):
            module.Flow.start({"field": "sk-1"})


def test_an_alias_of_itself_is_refused():
    refused("type Loop = Loop\nclass Helper(smith.Agent[Loop]): ...", "an alias of itself")


ROUTER = """
class Kind(StrEnum):
    PAY = "pay"
    FIX = "fix"

type Pay = Literal["pay"]
type Label = {label}

class Job(BaseModel):
    text: str

class Sorter(smith.Agent[smith.Classification[Label]]):
    model = "chat/m"

class Flow(smith.Workflow[Job]):
    initial = "new"
    sort = smith.route(Sorter, source="new", target="sorted", input="text", routes={routes}, fallback="pay")
    pay = smith.move(source="sorted", target="paid")
    fix = smith.move(source="sorted", target="fixed")
"""


@pytest.mark.django_db
@pytest.mark.parametrize(
    "label",
    [
        "Literal['pay', 'fix']",
        "Literal[Pay, 'fix']",
        "Pay | Literal['fix']",
        "Annotated[Literal['pay', 'fix'], Field(description='Which.')]",
        "Kind",
        "Literal[Kind.PAY, Kind.FIX]",
    ],
)
def test_a_classifiers_labels_are_checked_through_an_alias(model, label):
    refused(ROUTER.format(label=label, routes=["pay"]), r"labels differ in \['fix'\]")
    model.script({"route": "fix", "confidence": 1})
    with module_of(ROUTER.format(label=label, routes=["pay", "fix"])) as module:
        assert module.Flow.run({"text": "Broken."}).state == "fixed"


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("agent_base", "workflow_base"),
    [
        ("smith.Agent[Output]", "smith.Workflow[Context]"),
        ("smith.Agent[Same[Rating]]", "smith.Workflow[Same[Context]]"),
        ("smith.Agent['Rating']", "smith.Workflow['Job']"),
        ("Second[int, Output]", "SecondFlow[int, Context]"),
    ],
)
def test_an_agent_and_a_workflow_take_aliases_and_generic_bases(model, agent_base, workflow_base):
    source = f"""
        type Text = str
        type Same[T] = T
        type Output = Rating
        type Context = Job

        class Rating(BaseModel):
            why: Text

        class Job(BaseModel):
            rating: Output | None = None

        class Second[Unused, T](smith.Agent[T]): ...
        class SecondFlow[Unused, C: BaseModel](smith.Workflow[C]): ...

        class Plain(smith.Agent[Text]):
            model = "chat/m"

        class Rater({agent_base}):
            model = "chat/m"

        class Flow({workflow_base}):
            initial = "new"
            rate = smith.execute(Rater, input=t"Rate.", into="rating", stream=True, stream_field="why", **ENDS)
    """
    model.script({"why": "Good."}, "Text.")
    with module_of(source) as module:
        assert module.Flow.run({}).context.rating == module.Rating(why="Good.")
        assert module.Plain.ask("Hi") == "Text."


@pytest.mark.parametrize(
    ("source", "match"),
    [
        ("class Helper(smith.Agent['Nowhere']): ...", "The output of Helper has the type Nowhere"),
        ("class Helper(smith.Agent[Untrusted[str]]): ...", r"must be an Agent\[str\]"),
        (flow_with("str").replace("[Job]", "[Untrusted[Job]]"), "Mark its fields instead"),
        ("@smith.tool\ndef look(ids: list[Nowhere]): ...", "'ids' of the tool 'look' has the type Nowhere"),
        ("type S = smith.Step[Any]\n@smith.tool\ndef look(step: S): ...", "cannot take a Step"),
    ],
    ids=range(5),
)
def test_a_type_that_cannot_work_is_named(source, match):
    refused(source, match)


@either_way
@pytest.mark.django_db
@pytest.mark.parametrize("call_type", ["Call", "Generic[Job]", "smith.ToolCall[Job]", "ToolCall[Job]"])
def test_hooks_steps_guardrails_and_tools_may_use_names_that_do_not_exist_yet(model, call_type, as_strings):
    source = f"""
        if TYPE_CHECKING:
            from accounts.models import User
            from smith_django import ToolCall
            from smith_django.models import Run
        lazy from not_installed import Reply

        type Call = smith.ToolCall[Job]
        type Generic[C] = smith.ToolCall[C]
        type Cents = Annotated[int, Field(gt=0)]

        def polite(context: Job) -> User | None: ...
        def brief(output: Reply, context: Job) -> None: ...
        def small(call: ToolCall[Job]) -> None: ...

        @smith.tool
        def refund(request: {call_type}, cents: Cents) -> Reply:
            return f"{{request.context.text}} {{cents}}"

        class Clerk(smith.Agent[str]):
            model = "chat/m"
            tools = [refund]
            input_guardrails, output_guardrails, tool_guardrails = [polite], [brief], [small]

            def instructions(self, context: Job) -> Reply:
                return "Help."

            def authorize(self, call: ToolCall[Job]) -> bool:
                return True

        class Job(BaseModel):
            text: str

        class Flow(smith.Workflow[Job]):
            initial = "new"
            answer = smith.execute(Clerk, source="new", target="answered", input="text")

            def ledgers(self, context: Job, owner: User) -> list[str]:
                return []

            def credentials(self, run: Run, provider: str) -> str:
                return super().credentials(run, provider)

            @smith.compute(source="answered", target="done")
            def close(self, step: smith.Step[Later]) -> None: ...

        Later = Job
    """
    model.script(call("refund", cents=0), call("refund", cents=5), "Done.")
    with module_of(source, as_strings=as_strings) as module:
        assert graph.inspect(module.Flow).diagnostics == []
        assert module.Flow.run({"text": "Refund"}).status == "succeeded"
    assert list(model.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["cents"]
    assert "greater than 0" in model.requests[1].last
    assert model.requests[2].last == smith.fence("Refund 5")  # its unknown type may hide a mark


def test_a_wrong_signature_is_still_refused_beside_such_names():
    refused("class Flow(smith.Workflow[Any]):\n    def ledgers(self, owner: User): ...", "takes .self, context, owner")


def test_an_output_that_does_not_fit_an_aliased_field_is_reported(model):
    types = "class Rating(BaseModel): ...\ntype Maybe = Rating | None"
    with module_of(flow_with("Maybe", types)) as module:
        flow = workflow(module.Job, ask=smith.execute(agent("A"), into="field", **ENDS))
        assert [each.code for each in graph.inspect(flow).diagnostics] == ["unfit_output"]


@pytest.mark.parametrize(
    ("alias", "kind"),
    [
        ("Untrusted[str] | None", forms.Textarea),
        ("Annotated[int, Field(gt=0)]", forms.NumberInput),
        ("Literal['a'] | Literal['b']", forms.Select),
        ("smith.ArtifactRef", forms.ClearableFileInput),
    ],
)
def test_the_admins_form_sees_through_an_alias(alias, kind):
    with module_of(flow_with("Alias", f"type Alias = {alias}")) as module:
        [field] = StartForm(module.Job, set()).fields.values()
    assert type(field.widget) is kind
    assert "JSON" not in field.help_text


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("return ' '.join(word for word in context.text.split())", ["text"]),
        ("return ' '.join(context.text for _ in 'ab')", ["text"]),
        ("return (lambda: t'{context.text}')()", ["text"]),
        ("return context.sender.bio", ["sender.bio"]),
        ("match context:\n            case Mail(text=text): return text", ["text"]),
        ("match context:\n            case Mail(sender=Sender(bio='') as it) | Mail(sender=it): ...", ["sender.bio"]),
        ("match context.sender:\n            case Sender(name='Ada'): return context.sender.name", []),
        ("return [context.text for context in self.examples]", []),
        ("return max(self.examples, key=lambda context: context.text)", []),
        ("return ' '.join(each.bio for each in context.copied[:3])", ["copied.bio"]),
        ("for each in context.copied: return each.name + context.copied[0].bio", ["copied.bio"]),
        ("return [each.bio for each in self.examples], context.copied.bio", []),
    ],
    ids=range(12),
)
def test_the_checks_find_each_read_of_an_untrusted_field(model, body, found):
    source = f"""
class Sender(BaseModel):
    name: str
    bio: Untrusted[str]

class Mail(BaseModel):
    text: Untrusted[str]
    sender: Sender | None
    copied: list[Sender]

class Reader(smith.Agent[str]):
    model = "chat/m"

    @(lambda method: method)
    def instructions(self, context):
        {body}
"""
    with module_of(source) as module:
        report = graph.inspect(workflow(module.Mail, ask=smith.execute(module.Reader, **ENDS)))
    assert [each.message.split("'")[1] for each in report.diagnostics] == found


@pytest.mark.django_db
def test_a_uuid_is_the_same_key_as_its_text(model):
    key, helper = uuid.uuid7(), agent("A")
    flow = workflow(go=smith.wait("go", timeout=60, **ENDS))
    run = flow.start({}, key=key)
    assert (run.key, flow.start({}, key=str(key)).pk) == (str(key), run.pk)
    assert [run.signal("go", key=each) for each in (key, str(key))] == ["delivered", "duplicate"]
    assert helper.ask("Hi", key=key) == helper.ask("Hi", key=key)
    assert len(model.requests) == 1


def frozen(value):
    return frozendict({key: frozen(each) for key, each in value.items()}) if isinstance(value, dict) else value


@pytest.mark.django_db(transaction=True)
def test_a_frozendict_goes_wherever_a_dict_does(model, settings):
    prices = {"chat/m": {"input": "3", "output": "15", "tiers": (frozendict(above=99, input="6", output="30"),)}}
    traced = {"ADAPTERS": ("memory",), "FIELDS": {"run": ("state",)}}
    settings.SMITH = frozen(settings.SMITH | {"PRICES": prices, "TRACING": traced})
    helper = agent("A", extra_params=frozen({"metadata": {"team": "a"}}))
    flow = workflow(ask=smith.fan_out(frozendict(a=helper), input="result", **ENDS))
    # The workflows of other test modules are checked too, and may have faults of their own.
    assert not {"smith.E001", "smith.E002"} & {problem.id for problem in run_checks(tags=["smith"])}
    assert graph.inspect(flow).diagnostics == []
    tracing.memory.clear()
    run = flow.run(frozen({"result": {"to": "Ada"}}))
    assert (model.requests[0].last, model.requests[0].body["metadata"]) == ('{"to":"Ada"}', {"team": "a"})
    assert str(run.usage.cost.normalize()) == "0.000105"
    assert [span.fields for span in tracing.memory.spans if span.kind == "run"] == [{"state": "done"}]


@pytest.mark.django_db
def test_no_text_of_a_tenants_selects_the_projects_key(model):
    def credentials(self, run, provider):
        return "<the configured key>"

    workflow(ask=smith.execute(agent("A"), input="text", **ENDS), credentials=credentials).run({})
    assert "sk-chat-secret" not in model.requests[0].headers["authorization"]
