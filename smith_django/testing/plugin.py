"""The pytest plugin. It does nothing in a project that has not installed the app."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest
from django.apps import apps

if TYPE_CHECKING:
    from smith_django.testing.kit import Kit

ALLOW = "smith_real_requests"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(ALLOW, "let tests that do not use smith_kit send requests to real models", type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{ALLOW}: let this test send requests to real models")


def _guarded(item: pytest.Item) -> Generator[None]:
    in_use = apps.ready and apps.is_installed("smith_django")
    if not in_use or item.config.getini(ALLOW) or item.get_closest_marker(ALLOW):
        return (yield)
    from smith_django.testing import guard

    with guard.refusing_remote_requests():
        return (yield)


# Hooks and not an autouse fixture, so that fixtures of every scope are guarded, and setUpTestData too.
pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = pytest.hookimpl(wrapper=True)(_guarded)


@pytest.fixture
def smith_kit(request: pytest.FixtureRequest) -> Iterator[Kit]:
    """Scripts agents, drains queued runs and moves time. Runs also need the database, as from `django_db`."""
    from smith_django.testing.kit import Kit

    with Kit() as kit:
        if request.node.get_closest_marker(ALLOW):
            kit.allow_real_requests()
        yield kit
