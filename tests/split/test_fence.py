"""A prepared step belongs to the transaction and the savepoint that wrote it, and executes once."""

import copy
import json
import os
import pickle
import subprocess
import threading
from contextlib import suppress

import pytest
from django.db import OperationalError, connection, transaction
from django.http import HttpResponse
from django.urls import path
from pydantic import ValidationError

import smith_django as smith
from smith_django.errors import InvalidInput, InvalidOperation
from smith_django.models import Run
from smith_django.store import commit
from tests.app.models import Note
from tests.split.parts import Answering, Rollback, Writer, notes, now

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("model")]


def assert_dead(prepared):
    for verb in (prepared.claim, prepared.recover, prepared.execute):
        with pytest.raises(InvalidOperation, match="no such prepared step"):
            verb()


def test_it_cannot_execute_until_its_transaction_has_committed(model):
    run = Answering.start({})
    with transaction.atomic():
        prepared = run.prepare_step()
        with pytest.raises(InvalidOperation, match="inside a transaction"):
            prepared.execute()
        refusals = []

        def elsewhere():
            try:
                prepared.execute()
            except InvalidOperation as error:
                refusals.append(str(error))
            connection.close()

        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
        assert ("has not committed" in refusals[0], model.requests) == (True, [])
    assert prepared.execute().output == "Hello."


def test_after_a_rollback_it_never_can_whatever_commits_later(model):
    run = Answering.start({})
    with suppress(Rollback), transaction.atomic():
        rolled_back = run.prepare_step()
        raise Rollback
    assert now(run).status == "queued"
    assert_dead(rolled_back)
    with transaction.atomic():
        later = run.prepare_step()
        with pytest.raises(InvalidOperation, match="no such prepared step"):
            rolled_back.claim()
    assert later.model_dump(exclude={"token"}) == rolled_back.model_dump(exclude={"token"})
    assert_dead(rolled_back)
    assert (later.execute().output, len(model.requests)) == ("Hello.", 1)


def test_a_rolled_back_savepoint_kills_it_though_the_transaction_commits():
    with transaction.atomic():
        run = Answering.start({})
        with suppress(Rollback), transaction.atomic():
            in_block = run.prepare_step()
            raise Rollback
        savepoint = connection.savepoint()
        by_hand = run.prepare_step()
        transaction.savepoint_rollback(savepoint)
        with transaction.atomic():
            kept = run.prepare_step()
    assert_dead(in_block)
    assert_dead(by_hand)
    assert not kept.execute().failed


def test_two_calls_of_one_decorated_function_are_two_transactions():
    run, made = Answering.start({}), []

    @transaction.atomic
    def prepare(succeed):
        made.append(run.prepare_step())
        transaction.set_rollback(not succeed)

    prepare(False)
    prepare(True)
    assert_dead(made[0])
    assert not made[1].execute().failed


def test_a_claim_that_was_rolled_back_is_void_and_the_step_can_be_claimed_again():
    prepared = Answering.start({}).prepare_step()
    with suppress(Rollback), transaction.atomic():
        void = prepared.claim()
        raise Rollback
    with transaction.atomic():
        claim = prepared.claim()
        with pytest.raises(InvalidOperation, match="inside a transaction"):
            claim.execute()
    with pytest.raises(InvalidOperation, match="void"):
        void.execute()
    assert not claim.execute().failed


def view(request):
    prepared = view.prepared = Run.objects.get().prepare_step()
    Note.objects.create(text="asked")
    transaction.on_commit(lambda: prepared.execute().commit())
    if "fail" in request.GET:
        raise Rollback
    return HttpResponse()


urlpatterns = [path("", view)]


def test_under_atomic_requests(client, model, settings, monkeypatch):
    settings.ROOT_URLCONF = __name__
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    run = Answering.start({})
    with pytest.raises(Rollback):
        client.get("/?fail")
    assert_dead(view.prepared)
    assert (notes(), model.requests) == ([], [])
    client.get("/")
    assert (notes(), now(run).state, len(model.requests)) == (["asked"], "drafted", 1)


RACERS = """
import os, sys, django
django.setup()
import smith_django as smith
from smith_django.errors import InvalidOperation
import httpx, smith_django.engine.split

prepared, (ready, arrive), (gate, opener) = smith.PreparedStep.loads(sys.argv[1]), os.pipe(), os.pipe()
for _ in range(16):
    if not os.fork():
        os.close(opener)
        django.db.connection.ensure_connection()
        os.write(arrive, b".")
        os.read(gate, 1)
        try:
            getattr(prepared, sys.argv[2])().execute().commit()
        except InvalidOperation:
            os._exit(3)
        os._exit(0)
for _ in range(16):
    os.read(ready, 1)
os.close(opener)
print(sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(16)))
"""


@pytest.mark.parametrize("verb", ["claim", "recover"])
def test_of_16_racing_processes_one_executes(processes, model, verb):
    prepared = (run := Answering.start({})).prepare_step()
    racers = processes.python("-c", RACERS, prepared.dumps(), verb, stdout=subprocess.PIPE)
    assert json.loads(racers.communicate(timeout=120)[0]) == [0] + [3] * 15
    assert (len(model.requests), run.steps.count(), now(run).state) == (1, 1, "drafted")


@pytest.mark.filterwarnings("ignore:.*use of fork")  # that is the point
def test_a_claim_is_used_once_and_only_where_it_was_made(model):
    claim = Answering.start({}).prepare_step().claim()
    connection.close()
    if not (child := os.fork()):
        try:
            claim.execute()
        except InvalidOperation as error:
            os._exit("forked" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    result = claim.execute()
    with pytest.raises(InvalidOperation, match="has been used"):
        claim.execute()
    for local in (claim, result):
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be copied"):
                duplicate(local)
    assert len(model.requests) == 1


def test_recovery_voids_a_claim_that_never_began_and_refuses_one_that_did(model):
    prepared = Answering.start({}).prepare_step()
    lost = prepared.claim()
    with pytest.raises(InvalidOperation, match="claimed already"):
        prepared.claim()
    recovered = smith.PreparedStep.loads(prepared.dumps()).recover()
    with pytest.raises(InvalidOperation, match="void"):
        lost.execute()
    recovered.execute()
    with pytest.raises(InvalidOperation, match="has begun"):
        prepared.recover()
    assert len(model.requests) == 1


@pytest.mark.parametrize("claimed_first", [False, True])
def test_a_changed_definition_fails_closed(model, claimed_first, monkeypatch):
    prepared = Answering.start({}).prepare_step()
    step = prepared.claim() if claimed_first else prepared
    monkeypatch.setattr(Writer, "instructions", "Be rude.")
    monkeypatch.delitem(vars(Answering._meta), "digest")
    with pytest.raises(InvalidOperation, match="not declared here as it was"):
        step.execute()
    assert model.requests == []


def losing_the_next_acknowledgement(monkeypatch, *, for_good):
    real = commit._send

    def send(*args):
        monkeypatch.setattr(commit, "_send", real)
        real(*args)
        raise RuntimeError if for_good else OperationalError("database is locked")

    monkeypatch.setattr(commit, "_send", send)


def test_a_lost_acknowledgement_is_settled_by_reading_the_row(model, monkeypatch):
    prepared = Answering.start({}).prepare_step()
    losing_the_next_acknowledgement(monkeypatch, for_good=False)
    claim = prepared.claim()
    losing_the_next_acknowledgement(monkeypatch, for_good=False)
    assert (claim.execute().output, len(model.requests)) == ("Hello.", 1)


def test_a_beginning_whose_outcome_is_unknown_lets_nobody_execute(model, monkeypatch):
    claim = Answering.start({}).prepare_step().claim()
    losing_the_next_acknowledgement(monkeypatch, for_good=True)
    with pytest.raises(RuntimeError):
        claim.execute()
    for verb in (claim.execute, claim.prepared.execute, claim.prepared.recover):
        with pytest.raises(InvalidOperation):
            verb()
    assert model.requests == []


def test_the_descriptor_is_immutable_and_free_of_content():
    prepared = Answering.start({}, key="a private key").prepare_step()
    assert smith.PreparedStep.loads(prepared.dumps().encode()) == prepared == pickle.loads(pickle.dumps(prepared))
    assert (prepared.step, prepared.transition, "private" in prepared.dumps()) == (1, "draft", False)
    with pytest.raises(ValidationError):
        prepared.step = 2


def test_the_descriptor_is_decoded_strictly():
    good = json.loads(Answering.start({}).prepare_step().dumps())
    changes = [{"more": 1}, {"token": ""}, {"token": good["token"] + "\n"}, {"definition": "x" * 64}, {"run_id": 7}]
    changes += [{"step": step} for step in ("1", 1.5, True, 0, 2**63, None)]
    changes += [{"transition": name} for name in ("", "x" * 201, ["draft"])]
    texts = [json.dumps(good | change) for change in changes]
    texts += [json.dumps({name: good[name] for name in good if name != missing}) for missing in good]
    for text in [*texts, "", "[]", "[" * 2000, json.dumps(good) + " " * 5000, b"\xff", "\ud800", good, None]:
        with pytest.raises(InvalidInput, match="dumps"):
            smith.PreparedStep.loads(text)
    for change in ({"step": 2}, {"transition": "post"}, {"definition": "0" * 64}, {"token": "0" * 32}):
        assert_dead(smith.PreparedStep.loads(json.dumps(good | change)))
