"""What the shop does under today's code, with the runs that the first release left."""

from pathlib import Path

from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from django.urls import reverse

import smith_django as smith
from smith_django.models import Batch, Receipt, Run

from . import workflows as shop
from .first_release import ODDITIES, claim, named, start
from .outside import eventually


def migrate():
    call_command("migrate", verbosity=0)


def open_every_page():
    client = Client()
    client.force_login(User.objects.get())
    for run in Run.objects.all():
        page = client.get(reverse("admin:smith_django_run_change", args=[run.pk]))
        assert page.status_code == 200 and run.workflow in page.text, run
        assert client.get(f"/api/runs/{run.pk}/").json()["status"] == run.status, run


def start_the_same_runs_again():
    for key, workflow, input in [
        ("succeeded", shop.Estimate, {"text": "Price a teapot."}),
        ("odd values", shop.Keep, ODDITIES),
        ("files in a storage", shop.Assess, claim("The roof leaks.")),
    ]:
        first = named(key)
        assert start(key, workflow, **input) == first, key


def answer_what_waits():
    tokens = dict(shop.tokens.read())
    for key in "awaiting a signal", "in on_enter":
        assert named(key).signal("rated", 5, token=tokens[key]), key
    assert named("signalled early").signal("rated", 1, key="once") == "duplicate"
    named("awaiting approval").approvals[0].approve(by=User.objects.get())
    named("awaiting a budget").set_budget(smith.Budget(cost="1"))
    named("held").resolve({"result": "Ada has paid."})
    named("failed").retry()
    start("new turn", shop.Chat, "Thank you.", after=named("turn in line"))
    smith.PreparedStep.loads(Path("prepared.json").read_text()).execute().commit()
    Receipt.objects.get(agent="courier").settle("1.25")


def work():
    def nothing_is_left():
        call_command("smith_worker", until_idle=True, verbosity=0)  # it does not wait for a batch that is not due
        return not Batch.objects.exclude(status="ended") and not Run.objects.filter(awaiting="batch")

    eventually(nothing_is_left)


def resolve_what_is_in_doubt():
    named("in an unsafe tool").resolve("Refunded 3 by hand.")
    named("in an unsafe effect").resolve({"result": "Bob has paid."})
    named("in a strict request").resolve("Written by hand.")
