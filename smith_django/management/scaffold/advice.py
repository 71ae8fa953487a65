"""What a project still lacks, as lines that can be pasted as they stand."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections
from django.urls import URLResolver, get_resolver

from smith_django.budgets.prices import tariff_for
from smith_django.declare.agent import split_model
from smith_django.management.doctor.database import missing_sqlite_options
from smith_django.management.scaffold import App, is_scaffolded
from smith_django.management.tables import migrate_command
from smith_django.models import clock
from smith_django.models.base import alias
from smith_django.providers import get_provider
from smith_django.providers.aliases import aliases

API = "smith_django.api.urls"


def settings_lines(app: App, model: str | None) -> Iterator[str]:
    if not app.installed:
        yield f"INSTALLED_APPS = [*INSTALLED_APPS, {_literal(app.package)}]"
    database = connections[alias()]
    if database.vendor == "sqlite" and (options := missing_sqlite_options(database)):
        yield "# So that the site and its workers can share the file."
        yield f'DATABASES[{_literal(database.alias)}].setdefault("OPTIONS", {{}}).update({_literal(options)})'
    if model and (lines := list(_model_lines(model))):
        yield from [] if hasattr(settings, "SMITH") else ["SMITH = {}"]
        yield from lines


def _model_lines(model: str) -> Iterator[str]:
    name = split_model(model)[0]
    if name not in aliases():
        provider = {"API": "openai-chat", "BASE_URL": "http://127.0.0.1:11434/v1", "API_KEY": ""}
        yield "# Put in your server's address. This one is Ollama's."
        yield f'SMITH.setdefault("PROVIDERS", {{}})[{_literal(name)}] = {_literal(provider)}'
    if name not in aliases() or tariff_for(model, clock.timestamp()) is None:
        yield "# Put in the model's real price, in US dollars for a million tokens. Budgets rest on it."
        yield f'SMITH.setdefault("PRICES", {{}})[{_literal(model)}] = {{"input": "3", "output": "15"}}'


def url_lines() -> Iterator[str]:
    routed = list(_included(get_resolver())) if getattr(settings, "ROOT_URLCONF", None) else []
    routes = []
    if apps.is_installed("django.contrib.admin") and not any(each.app_name == "admin" for each in routed):
        yield "from django.contrib import admin"
        routes.append('path("admin/", admin.site.urls)')
    if has_rest() and not any(getattr(each.urlconf_module, "__name__", None) == API for each in routed):
        routes.append(f'path("smith/", include("{API}"))')
    if routes:
        yield "from django.urls import include, path"
        yield f"urlpatterns += [{', '.join(routes)}]"


def _included(resolver: URLResolver) -> Iterator[URLResolver]:
    for each in resolver.url_patterns:
        if isinstance(each, URLResolver):
            yield each
            yield from _included(each)


def shell_lines(app: App, model: str | None) -> Iterator[str]:
    if model and (name := split_model(model)[0]) in aliases():
        provider = get_provider(name)
        if provider.configured_key() is None and provider.key_variable:
            yield f"export {provider.key_variable}=your-key"
    yield f"python {migrate_command()}"
    yield "python manage.py smith_doctor"
    if is_scaffolded(app):
        yield f"python manage.py test {app.package}"
        yield f"""python manage.py smith_run {app.label}.Answer --input '{{"question": "What is Django?"}}'"""


def notes() -> Iterator[str]:
    yield "Runs that you queue with start() need a worker: python manage.py smith_worker"
    if not apps.is_installed("django.contrib.admin"):
        yield "To see and steer runs in a browser, install Django's admin."
    if not has_rest():
        yield 'For the REST API, pip install "smith-django[rest]" and run this command again.'


def has_rest() -> bool:
    return all(map(find_spec, ["rest_framework", "drf_spectacular"]))


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
