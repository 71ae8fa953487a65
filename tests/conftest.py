import ipaddress
import os
import socket
from pathlib import Path

import pytest
from django.db import connection
from hypothesis import settings as hypothesis_settings

from smith_django.declare import registry
from smith_django.providers import http
from tests.support.model_server import ModelServer
from tests.support.processes import Processes

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis_settings.load_profile("seeded")

# No test, and no process that one starts, may find a real key or address.
for name in list(os.environ):
    if name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "AWS_", "OTEL_")) or "_proxy" in name.lower():
        del os.environ[name]
os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_EC2_METADATA_DISABLED="true")


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "processes" in item.fixturenames:
            item.add_marker("processes")
    config.hook.pytest_deselected(items=[item for item in items if not belongs_to_this_pass(item)])
    items[:] = filter(belongs_to_this_pass, items)


def belongs_to_this_pass(item):
    """A test that uses no database runs once, in the pass on SQLite."""
    if connection.vendor == "sqlite" or item.get_closest_marker("sqlite"):
        return connection.vendor == "sqlite" and not item.get_closest_marker("postgresql")
    marked = item.get_closest_marker("django_db") or item.get_closest_marker("postgresql")
    return bool(marked or item.cls or {"db", "transactional_db", "live_server"} & set(item.fixturenames))


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        name = host.decode() if isinstance(host, bytes) else host
        if name not in (None, "localhost") and not (name[0] in "1:" and ipaddress.ip_address(name).is_loopback):
            pytest.fail(f"A test tried to reach {name}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(autouse=True)
def _forget_declarations():
    """What a test declares lasts for that test."""
    before = [(known, dict(known)) for known in (registry.workflows, registry.agents)]
    yield
    for known, contents in before:
        known.clear()
        known.update(contents)


@pytest.fixture(autouse=True)
def _forget_connections():
    """A later test's server may get the same port, and an idle connection would bring this test's proxy with it."""
    yield
    http.close_idle_connections()


@pytest.fixture
def configure(settings):
    """Add keys to SMITH for one test."""

    def configure(**keys):
        settings.SMITH = settings.SMITH | keys

    return configure


@pytest.fixture
def model(configure):
    """A model server, behind the providers "chat" and "messages"."""
    server = ModelServer()
    configure(**server.settings())
    yield server
    server.close()


@pytest.fixture
def user(db, django_user_model):
    return django_user_model.objects.create_user("ada")


@pytest.fixture
def processes(request, transactional_db, model, tmp_path):
    started = Processes(request.module.__name__, tmp_path)
    yield started
    started.close()


@pytest.fixture(scope="session")
def shared():
    """Public test data that is kept beside the checkout, and never in it."""
    path = Path(os.environ.get("SMITH_SHARED") or Path(__file__).parents[2] / "shared")
    if not path.is_dir():
        pytest.skip("the shared test data is not beside this checkout")
    return path
