"""What the project leans on beside its database: the artifact store, and the task queue."""

from collections.abc import Iterator

lazy from celery import current_app

from smith_django import conf
from smith_django.artifacts import round_trip
from smith_django.management.doctor.findings import Finding, failed, passed, warned
lazy from smith_django.dispatch import tasks

BROKER_SECONDS = 5


def artifacts() -> Iterator[Finding]:
    try:
        yield passed(f"Bytes were written to {round_trip()}, read back and removed.")
    except Exception as error:
        remedy = 'Check SMITH["ARTIFACT_STORAGE"], and that its entry in STORAGES may write, read and delete.'
        yield failed(f"The store does not work. {type(error).__name__}: {error}", remedy)


def dispatcher() -> Iterator[Finding]:
    name = conf.settings().DISPATCHER
    if name == "worker":
        yield passed("Runs go to smith_worker, through the database.")
    elif name == "celery":
        yield _celery()
    else:
        backend = tasks.look.get_backend()
        yield passed(f"Runs go to Django's tasks, through {type(backend).__name__}.")


def _celery() -> Finding:
    app = current_app
    if app.conf.task_always_eager:
        return warned("Celery is eager, so start() runs the whole run in its caller.", "Turn task_always_eager off.")
    if not app.conf.broker_write_url:
        return failed("Celery has no broker.", "Give your Celery app a broker_url.")
    timeouts = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], BROKER_SECONDS)
    try:
        with app.connection_for_write(connect_timeout=BROKER_SECONDS, transport_options=timeouts) as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # its text may hold the broker's password
        return failed(f"Celery's broker cannot be reached ({type(error).__name__}).", "Start it, or mend broker_url.")
    return passed("Runs go to Celery, and its broker answers.")
