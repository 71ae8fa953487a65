"""Runs every ```python block of the manual, with the set-up that its `<!-- test: ... -->` comments hide."""

import re
import sys
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType

import pytest

from smith_django import conf, errors
from tests.support import model_server

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```python\n(.*?)^```$|^<!-- test:\s(.*?)\s?-->$", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if CODE.search(page.read_text())]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, model, user, configure, settings, monkeypatch):
    settings.TIME_ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"  # where it is noon, so no ledger's day ends
    providers = settings.SMITH["PROVIDERS"]
    configure(PROVIDERS=providers | {"anthropic": providers["messages"], "openai": providers["chat"]})
    module = ModuleType("support.workflows")
    del module.__spec__  # or a traceback warns that the module has no loader
    monkeypatch.setitem(sys.modules, module.__name__, module)
    helpers = {name: getattr(model_server, name) for name in ("Say", "Refuse", "call")}
    vars(module).update(helpers, model=model, user=user, configure=configure, PAGE=page)
    text = page.read_text()
    for match in CODE.finditer(text):
        padding = "\n" * text.count("\n", 0, match.start(match.lastindex))  # so that tracebacks give the page's lines
        exec(compile(padding + match[match.lastindex], str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path


def test_the_reference_has_every_setting_and_error_and_no_other():
    listed = set(re.findall(r"`([A-Z]\w+)`", (ROOT / "docs/reference.md").read_text()))
    ours = {name for name, value in vars(errors).items() if getattr(value, "__module__", "") == errors.__name__}
    others = {"SMITH", "STORAGES", "ImproperlyConfigured", "ValueError", "Retry", "ArtifactRef"}
    assert listed - others == {field.name for field in fields(conf.Settings)} | ours - {"suggest"}
