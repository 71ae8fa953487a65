"""The README's workflow type-checks, as well as running in the tests of the manual."""

import re
import runpy
import subprocess
import sys

import pytest

from smith_django.testing import call_tool
from tests.app.models import Note
from tests.project import shop
from tests.support.processes import ROOT

STUBS = {
    "shop/__init__.py": "",
    "shop/payments.py": "def refund(order_id: int, cents: int, *, key: str) -> str: ...",
    "shop/models.py": """
from typing import Any

class Orders:
    def filter(self, **lookups: Any) -> "Orders": ...
    def exists(self) -> bool: ...
    def get(self, **lookups: Any) -> "Order": ...

class Order:
    objects: Orders
    status: str

Note: Any
""",
}


@pytest.mark.sqlite
def test_the_workflow_passes_strict_mypy_and_a_wrong_field_does_not(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "shop").mkdir()
    for name, text in STUBS.items():
        (tmp_path / f"{name}i").write_text(text)
    (tmp_path / "right.py").write_text(example)
    (tmp_path / "wrong.py").write_text(example.replace("step.context.reply", "step.context.answer"))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "right.py", "wrong.py"]
    found = subprocess.run(command, cwd=tmp_path, env={"MYPYPATH": str(ROOT)}, capture_output=True, text=True).stdout
    assert re.findall(r"(\w+)\.py:\d+: error: (.*?)  ", found) == [("wrong", '"Ticket" has no attribute "answer"')]


@pytest.mark.django_db
def test_a_program_for_the_first_release_runs_unchanged(smith_kit, user):
    order_id = shop.install(user)
    names = runpy.run_path(ROOT / "tests/project/first_program.py", run_name="support.workflows")
    smith_kit.script(names["Writer"], call_tool(names["order_status"]), call_tool(names["refund"], cents=500), "Done.")
    run = names["Support"].start({"order_id": order_id, "message": "Charged twice"}, owner=user, key="ticket:7")
    smith_kit.drain()
    run.approvals[0].approve(by=user)
    assert run.signal("rated", 5) == "kept"
    smith_kit.drain()
    run.refresh_from_db()
    assert (run.workflow, run.status, run.context.stars) == ("support.Support", "succeeded", 5)
    assert Note.objects.get().text == "Done."
