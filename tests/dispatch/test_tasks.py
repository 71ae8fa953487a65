"""django.tasks, on the database backend. Its table also shows exactly which messages were sent."""

from datetime import timedelta

import pytest
from django.core.checks import run_checks
from django.core.management import call_command
from django.db import transaction
from django_tasks_db.models import DBTaskResult

import smith_django as smith
from smith_django.dispatch import messages
from smith_django.models import Run
from smith_django.store import leases
from tests.support.crash_test import Clerk, Fleet, Job, Safe, crash_test, lines, start_and_die_at_the_commit
from tests.support.crashes import later
from tests.support.processes import wait_for_status, wait_until

pytestmark = pytest.mark.django_db(transaction=True)

WORKER = ("-m", "django", "db_worker", "--interval=0.05", "--no-startup-delay", "--no-reload", "--verbosity=0")


@pytest.fixture(autouse=True)
def _through_tasks(configure):
    configure(DISPATCHER="tasks")


def sent(task):
    return DBTaskResult.objects.filter(task_path=f"smith_django.dispatch.tasks.{task}")


def consume(most=None):
    """Be the queue's worker, until it is empty or has given out so many messages."""
    while most != 0 and (message := DBTaskResult.objects.ready().first()):
        message.claim("test")
        message.set_successful(message.task.call(*message.task_result.args))
        most = most and most - 1


def sweep():
    call_command("smith_sweep")


@pytest.mark.postgresql
def test_the_crash_test_on_database_workers(short_leases, processes, model, log):
    sweeper = processes.python("-m", "django", "smith_sweep", "--every=0.3")
    crash_test(model, log, Fleet(lambda: processes.python(*WORKER)).kill_one_of)
    sweeper.terminate()
    assert sweeper.wait(60) == 0


def test_a_step_that_kills_its_worker_is_held(processes, log):
    run, deaths = Safe.start({"name": "poison", "log": log}), 0
    while processes.python(*WORKER, "--batch").wait(60):
        assert (deaths := deaths + 1) <= 4
        Run.objects.update(wake_at=run.created_at)
        sweep()
    assert "has lost its worker 4 times" in wait_for_status(run, "held").reason
    assert lines(log) == ["poison work"] * 4


class Urgent(Safe):
    queue, priority = "elsewhere", 7


def test_a_message_goes_out_on_commit_and_names_only_the_run(log):
    with transaction.atomic():
        run = Urgent.start({"log": log})
        assert not sent("look").exists()
    message = sent("look").get()
    assert (message.task_result.args, message.queue_name, message.priority) == ([str(run.pk)], "elsewhere", 7)


class Napping(smith.Workflow[Job]):
    initial = "new"
    nap = smith.delay(timedelta(hours=1), source="new", target="awake")
    work = smith.effect(source="awake", target="done")(lambda self, step: step.context.touch("work"))


@pytest.mark.parametrize("copies", [0, 1, 3])
def test_a_wake_up_that_comes_early_and_then_never_once_or_thrice(log, copies):
    run = Napping.start({"log": log})
    consume()
    messages.announce([run])
    sweep()
    consume()
    assert (wait_for_status(run, "waiting").step, lines(log)) == (0, [])
    with later(3601):
        sweep()
        DBTaskResult.objects.all().delete()
        messages.announce([run] * copies)
        sweep()
        consume()
    assert (wait_for_status(run, "succeeded").steps.count(), lines(log)) == (2, ["job work"])


def test_a_backlog_is_never_sent_twice_however_often_it_is_swept(log):
    for _ in range(20):
        Safe.start({"log": log})
    for _ in range(30):
        sweep()
        consume(1)
        Safe.start({"log": log})
    consume()
    assert (sent("look").count(), sent("probe").count(), len(lines(log))) == (50, 30, 50)


def test_only_what_was_lost_is_sent_again_and_only_once(log, monkeypatch):
    monkeypatch.setattr(leases, "SWEEP_BATCH", 3)
    runs = [workflow.start({"log": log}) for workflow in (Safe, Urgent) for _ in range(8)]
    lost = [str(run.pk) for run in runs[1:7] + runs[-1:]]
    for message in sent("look"):
        if message.task_result.args[0] in lost:
            message.delete()
    for _ in range(5):
        sweep()
    consume()
    assert (sent("look").count(), Run.objects.filter(status="succeeded").count()) == (16, 16)


def test_a_run_whose_code_the_worker_lacks_is_left_queued_and_costs_no_messages(log):
    run = Safe.start({"log": log})
    Run.objects.update(workflow="from.the.Future")
    for _ in range(3):
        sweep()
        consume()
    assert (sent("look").count(), wait_for_status(run, "queued").lease_epoch) == (1, 0)
    Run.objects.update(workflow=Safe.name)
    sweep()
    consume()
    wait_for_status(run, "succeeded")


def test_a_message_about_a_deleted_run_is_harmless(log):
    Safe.start({"log": log}).delete()
    consume()
    assert (sent("look").get().status, lines(log)) == ("SUCCESSFUL", [])


def test_a_long_run_gives_its_worker_back_between_calls(model, log, monkeypatch):
    class Twice(smith.Workflow[Job]):
        initial = "new"
        first = smith.execute(Clerk, source="new", target="asked", input="name")
        second = smith.execute(Clerk, source="asked", target="done", input="name")

    timers = []
    monkeypatch.setattr(messages.threading.Timer, "start", lambda timer: timers.append(timer))
    model.script(lambda request: timers[-1].function() or "Slowly.", "Quickly.")
    run = Twice.start({"log": log})
    consume(1)
    assert (wait_for_status(run, "queued").step, sent("look").count()) == (1, 2)
    consume()
    assert (wait_for_status(run, "succeeded").output, len(model.requests)) == ("Quickly.", 2)


def test_a_start_whose_process_died_before_sending_is_run(processes, log):
    start_and_die_at_the_commit(processes, log)
    assert not sent("look").exists()
    sweep()
    consume()
    wait_until(lambda: Run.objects.get().status == "succeeded")


def test_a_queue_that_the_backend_refuses_is_reported_and_stops_no_other(settings, log, caplog):
    settings.TASKS = {"default": settings.TASKS["default"] | {"QUEUES": ["default"]}}
    assert any("Urgent" in message.msg for message in run_checks(tags=["smith"]) if message.id == "smith.E073")
    Urgent.start({"log": log})
    Safe.start({"log": log})
    assert (sent("look").get().queue_name, "'elsewhere' is not among" in caplog.text) == ("default", True)


def test_a_backend_with_no_worker_is_reported(settings):
    assert "smith.W072" not in [message.id for message in run_checks(tags=["smith"])]
    settings.TASKS = {"default": {"BACKEND": "django.tasks.backends.dummy.DummyBackend"}}
    assert "smith.W072" in [message.id for message in run_checks(tags=["smith"])]
