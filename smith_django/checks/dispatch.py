"""The queue that DISPATCHER names."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from django.core.checks import CheckMessage, Error, Warning, register

from smith_django import conf
from smith_django.checks.settings import needs_settings
from smith_django.declare.asking import declared_workflows


@register("smith")
@needs_settings
def check_dispatcher(**kwargs: Any) -> list[CheckMessage]:
    name = conf.settings().DISPATCHER
    if name == "worker":
        return []
    try:
        module = import_module(f"smith_django.dispatch.{name}")
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError)
        hint = f"Install smith-django[{name}]." if missing else 'Mend TASKS["default"], whose QUEUES need "default".'
        return [Error(f"The dispatcher {name!r} cannot be loaded: {error}", hint=hint, id="smith.E070")]
    return list(_check_celery(module.current_app) if name == "celery" else _check_tasks(module.look.get_backend()))


def _check_celery(app: Any) -> Iterator[CheckMessage]:
    if not app.conf.broker_write_url and not app.conf.task_always_eager:
        hint = "Give your Celery app a broker_url, and import the app in your project's __init__.py."
        yield Error("The dispatcher is Celery, and no Celery app has a broker.", hint=hint, id="smith.E071")


def _check_tasks(backend: Any) -> Iterator[CheckMessage]:
    if (kind := type(backend).__name__) in ("ImmediateBackend", "DummyBackend"):
        hint = 'Give TASKS["default"] a backend with a worker, such as that of django-tasks-db.'
        yield Warning(f"The task backend is {kind}, so no worker will be sent any run.", hint=hint, id="smith.W072")
    for workflow in declared_workflows():
        if backend.queues and workflow.queue not in backend.queues:
            message = f"{workflow.name} names the queue {workflow.queue!r}, which the task backend would refuse."
            yield Error(message, hint='Add it to TASKS["default"]["QUEUES"].', id="smith.E073")
