"""Runs the shop under one release of the package or another."""

import json
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest
from django.db import connection

from tests.upgrade.shop.outside import eventually

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
FIRST_RELEASE = "e599170"


def export_first_release(directory):
    """Put that release's package in a new directory."""
    git = subprocess.run(["git", "archive", FIRST_RELEASE, "smith_django"], cwd=ROOT, capture_output=True)
    if git.returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"This needs the first release, commit {FIRST_RELEASE}. Fetch the whole history. {git.stderr.decode()}")
    directory.mkdir()
    subprocess.run(["tar", "-x"], cwd=directory, input=git.stdout, check=True)
    return directory


@contextmanager
def empty_database(directory):
    """Yield the settings of a database with no tables, of the kind that this pass of the suite is on."""
    ours = {name: connection.settings_dict[name] for name in ("ENGINE", "HOST", "PORT", "USER", "PASSWORD")}
    if connection.vendor == "sqlite":
        options = {"timeout": 60, "transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode = WAL"}
        yield ours | {"NAME": str(directory / "shop.sqlite3"), "OPTIONS": options}
        return
    name = f"smith_upgrade_{uuid4().hex}"
    connection.cursor().execute(f"CREATE DATABASE {name}")
    try:
        yield ours | {"NAME": name}
    finally:
        connection.cursor().execute(f"DROP DATABASE {name} WITH (FORCE)")


@dataclass
class Release:
    """Its methods take the shop's functions, as "module:function", and call them in a new process."""

    name: str
    #: The directory that holds its `smith_django`.
    source: Path
    #: The shop's working directory, database and SMITH setting.
    directory: Path
    database: dict
    smith: dict
    python: str = sys.executable
    lazy_imports: str = "normal"

    @contextmanager
    def running(self, *functions):
        """Yield the process, and then end it with SIGKILL. Pytest captures what it prints."""
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self.source), str(HERE)]),
            "PYTHON_LAZY_IMPORTS": self.lazy_imports,
            "DJANGO_SETTINGS_MODULE": "shop.settings",
            "SHOP_RELEASE": self.name,
            "SHOP_SOURCE": str(self.source),
            "SHOP_DATABASE": json.dumps(self.database),
            "SHOP_SMITH": json.dumps(self.smith),
        }
        with subprocess.Popen([self.python, "-m", "shop", *functions], cwd=self.directory, env=environment) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *functions):
        with self.running(*functions) as process:
            assert process.wait() == 0, f"One of {functions} failed. Its traceback is in the captured stderr."

    def read(self, *functions):
        """Return all that is stored, after calling any functions."""
        self.run(*functions, "reading:read")
        return pickle.loads((self.directory / "reading.pickle").read_bytes())


def wait_for(process, condition):
    eventually(lambda: process.poll() is not None or condition())
    assert process.poll() is None, "The process ended by itself. Its traceback is in the captured stderr."
