import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.contrib.auth import get_user_model
from django.db.models.signals import post_delete
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

#: These break if their own imports are lazy: the first two change what they import, and Django must see each model.
_EAGER_IMPORTERS = frozenset({"httpcore", "httpx", "smith_django.models"})

if sys.get_lazy_imports() == "all":
    _allows = sys.get_lazy_imports_filter() or (lambda *_: True)
    sys.set_lazy_imports_filter(lambda importer, *rest: importer not in _EAGER_IMPORTERS and _allows(importer, *rest))


class SmithConfig(AppConfig):
    name = "smith_django"
    verbose_name = _("Workflows")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from smith_django import checks, conf, signals  # noqa: F401 (importing checks registers them)
        from smith_django.engine import owners
        from smith_django.errors import ConfigurationError
        from smith_django.tracing import live

        for model in apps.get_models():
            if model._meta.concrete_model is get_user_model()._meta.concrete_model:
                post_delete.connect(owners.disown, sender=model)
        signals.runs_queued.connect(_announce)
        live.connect()
        with suppress(ConfigurationError, ImportError):  # the system checks report these
            if conf.settings().DISPATCHER == "celery":
                import_module("smith_django.dispatch.celery")  # a Celery worker must know its tasks as it starts
        autodiscover_modules("workflows")


def _announce(runs: Any, **kwargs: Any) -> None:
    from smith_django.dispatch import messages

    messages.announce(runs)
