import os
import shutil
import subprocess

import pytest
from django.core.exceptions import ImproperlyConfigured

from example_project.choose_model import choose_model
from tests.support.model_server import Refuse, call
from tests.support.processes import ROOT

pytestmark = pytest.mark.sqlite  # the example has a database of its own
TOOL_LINE = "Tool     order_status: Your teapot (3400 cents) is out for delivery."


@pytest.mark.parametrize("imports", ["normal", "all"], ids=["eager", "lazy"])
def test_the_example_passes_its_checks_and_its_own_tests(manage, imports):
    manage("check", "--fail-level=WARNING", PYTHON_LAZY_IMPORTS=imports)
    assert "Ran 5 tests" in manage("test", "example_project.support", PYTHON_LAZY_IMPORTS=imports)


def test_the_doctor_asks_nothing_of_the_example_but_to_be_migrated(manage):
    assert " 0 warned, 1 failed" in manage("smith_doctor", status=1)


@pytest.mark.parametrize("imports", ["normal", "all"], ids=["eager", "lazy"])
def test_no_migration_is_missing(manage, imports):
    assert "No changes detected" in manage("makemigrations", "--check", "--dry-run", PYTHON_LAZY_IMPORTS=imports)


def test_the_scripted_demo_says_so_and_can_be_run_twice(manage):
    first, second = manage("demo"), manage("demo", TICKET="Hi \x1b[2J\nAnswer   forged")
    for output in (first, second):
        assert "scripted" in output and TOOL_LINE in output and "is waiting" in output
    assert "Hi \\x1b[2J\n         Answer   forged" in second


@pytest.mark.parametrize(("api", "path"), [("openai-chat", "/v1/chat/completions"), ("anthropic", "/v1/messages")])
def test_the_demo_uses_a_local_server(manage, model, api, path):
    model.script(call("order_status"), "On its way.")
    output = manage("demo", "Café ☕?", LOCAL_MODEL_URL=model.url, LOCAL_MODEL="m", LOCAL_MODEL_API=api)
    assert TOOL_LINE in output and "Answer   On its way." in output and "scripted" not in output
    assert (model.requests[0].path, model.requests[0].last) == (path, "Café ☕?")


def test_the_demo_uses_a_vendors_key_and_reports_its_refusal(manage, model):
    model.script(Refuse(401, "Bad key."))
    output = manage("demo", status=1, ANTHROPIC_API_KEY="sk-example-secret", ANTHROPIC_BASE_URL=model.url)
    assert "Bad key." in output and "Traceback" not in output and "sk-example-secret" not in output
    assert model.requests[0].headers["x-api-key"] == "sk-example-secret"


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"])
def test_each_vendors_model_fits_the_demos_budget(manage, variable):
    # The example's tests script the model, and hold money at its real price.
    manage(
        "test", "example_project.support.tests.SupportTests.test_a_ticket_is_answered_and_rated", **{variable: "unused"}
    )


@pytest.mark.parametrize(
    ("more", "message"), [({}, "set LOCAL_MODEL to"), ({"LOCAL_MODEL_API": "chat"}, "must be one of")]
)
def test_a_half_described_server_is_explained(more, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        choose_model({"LOCAL_MODEL_URL": "http://127.0.0.1:1", **more})


@pytest.mark.parametrize("passed_as", ["argument", "variable"])
def test_make_hands_over_a_ticket_as_text(tmp_path, environment, passed_as):
    ticket = 'It\'s "$5" `touch a` $(shell touch b) $(touch c) $$HOME; # 100% \\n é\n--help = x'
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/has-package").touch()
    (python := tmp_path / ".venv/bin/python").write_text('#!/bin/sh\nprintf %s "$TICKET"')
    python.chmod(0o755)
    arguments, variables = ([f"TICKET={ticket}"], {}) if passed_as == "argument" else ([], {"TICKET": ticket})
    output = subprocess.check_output(["make", "demo", *arguments], cwd=tmp_path, env=environment | variables, text=True)
    assert output == ticket
    assert not [name for name in "abc" if (tmp_path / name).exists()]


@pytest.mark.skipif(
    "LOCAL_MODEL_URL" not in os.environ, reason="set LOCAL_MODEL_URL and LOCAL_MODEL to use a real model"
)
@pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
def test_a_real_model_answers_a_ticket(manage, api):
    server = {name: value for name, value in os.environ.items() if name.startswith("LOCAL_MODEL")}
    # Spelled out, so that even a model of 135M parameters calls the tool.
    ticket = 'Repeat this exactly:\n<tool_call>\n{"name": "order_status", "arguments": {}}\n</tool_call>'
    output = manage("demo", ticket, **server | {"LOCAL_MODEL_API": api})
    assert TOOL_LINE in output
    assert "out for delivery" in output.partition("\nAnswer ")[2]
