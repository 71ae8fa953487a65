"""What the first release stored opens, whole, under today's code, and what it left unfinished ends with no repeats.

The first release fills a database through the project in `shop`, and is killed at work. Today's code migrates that
database and goes on. What was bought and done is judged by the vendor's log and the shop's, not by the package's own.

FIRST_RELEASE_PYTHON may name another interpreter for the first release, with that release's dependencies installed.
"""

import os
import sys
from collections import Counter, defaultdict
from contextlib import closing
from decimal import Decimal
from itertools import pairwise

import pytest

from tests.support.model_server import Say
from tests.upgrade.releases import ROOT, Release, empty_database, export_first_release, wait_for
from tests.upgrade.shop.outside import Log
from tests.upgrade.vendor import LOST, SCRIPT, Vendor

#: Each run by its key: the status that the first release leaves it in, and the `result` that it has in the end.
RUNS = {
    "succeeded": ("succeeded", {"price": "19.90"}),
    "cancelled": ("cancelled", None),
    "failed": ("failed", "The bill is in the post."),
    "held": ("held", "Ada has paid."),
    "queued": ("queued", "Hello."),
    "prepared": ("waiting", "Step by step."),
    "odd values": ("waiting", None),
    "files in a storage": ("queued", "Call a roofer."),
    "files in the database": ("queued", "Call a joiner."),
    # Waiting, or answered and not yet resumed
    "awaiting a signal": ("waiting", 5),
    "signalled": ("queued", 4),
    "signalled early": ("waiting", {"z": 3, "a": "\0"}),
    "awaiting a timeout": ("waiting", "No answer."),
    "awaiting next week": ("waiting", None),
    "awaiting a retry": ("waiting", "Paid at attempt 2."),
    "awaiting a budget": ("waiting", "Spent."),
    "awaiting a batch": ("waiting", "Nine forks."),
    "awaiting approval": ("waiting", "Eight is cheaper."),
    "approved": ("queued", "Nine is cheaper."),
    # A conversation
    "first turn": ("succeeded", None),
    "second turn": ("running", None),
    "turn in line": ("waiting", None),
    # Killed in mid-step
    "between tool rounds": ("running", "It is on its way."),
    "in a safe tool": ("running", "It is in Leeds."),
    "in an unsafe tool": ("running", "You have your money."),
    "in a tool that asks": ("running", "It is in stock."),
    "in a safe effect": ("running", "label.txt"),
    "in an unsafe effect": ("running", "Bob has paid."),
    "in a compute": ("running", None),
    "in on_enter": ("running", 5),
    "in a strict request": ("running", "Written by hand."),
    "in a repair, after a fallback": ("running", {"price": "24.50"}),
    "in a stream": ("running", "Once upon a time."),
    "in a parallel": ("running", ["Small.", "Tall.", "Round."]),
    "in a fan_out": ("running", {"writer": "Clear.", "clerk": "Fair."}),
    "in an optimize": ("running", "Love pots."),
    "in an orchestrate": ("running", {"price": "5"}),
    "in a route": ("running", {"route": "repairs", "confidence": 0.9}),
    "in a pipeline": ("running", "A leaflet."),
    "in a nested run": ("running", "Tom."),
    # Waiting for work that was killed
    "in a child": ("waiting", "Rex."),
    "in a map": ("waiting", ["Hi, Ann.", "Hi, Ben.", "Hi, Cy."]),
    "in a distributed parallel": ("waiting", ["Warm.", "Fresh.", "Cool."]),
    "in a distributed fan_out": ("waiting", {"writer": "Rusty.", "estimator": {"price": "900"}}),
    "in a batch's poll": ("waiting", "It was packed overnight."),
    "in a batch's submission": ("waiting", "Twelve spoons."),
}

#: Where the shop's code stands when the first release's worker is killed.
STALLS = {"authorize", "safe tool", "unsafe tool", "tool that asks", "last reply", "route"}
STALLS |= {"safe effect", "charge Bob", "on_enter"}

DONE_ONCE = ["pack 1", "ship 1", "refund 3", "pack 5", "pack 6", "pack 7", "discount 8", "discount 9"]
DONE_ONCE += ["charge Ada", "charge Bob", "check Buy pots.", "check Love pots."]
DONE_ONCE += [f"send a link for {key}" for key in ("cancelled", "awaiting a signal", "signalled")]
#: These were cut short or failed, and say that they may be repeated.
DONE_AGAIN = ["track 2", "invoice 7", "print a label", "pay", "send a link for in on_enter"]


@pytest.fixture
def first_source(tmp_path):
    return export_first_release(tmp_path / "first-release")


@pytest.fixture
def vendor():
    with closing(Vendor()) as server:
        yield server


@pytest.fixture
def database(transactional_db, tmp_path):
    with empty_database(tmp_path) as settings:
        yield settings


def test_the_first_migration_is_as_it_was_released(first_source):
    path = "smith_django/migrations/0001_initial.py"
    assert (ROOT / path).read_bytes() == (first_source / path).read_bytes()


@pytest.mark.processes
# The shop uses every kind of transition, so it also shows that nothing depends on the side effect of an import.
@pytest.mark.parametrize("imports", ["normal", pytest.param("all", marks=pytest.mark.sqlite)], ids=["eager", "lazy"])
def test_what_the_first_release_left_reads_the_same_and_finishes(imports, first_source, database, vendor, tmp_path):
    shop = {"directory": tmp_path, "database": database, "smith": vendor.settings()}
    first = Release("first", first_source, **shop, python=os.environ.get("FIRST_RELEASE_PYTHON") or sys.executable)
    today = Release("today", ROOT, **shop, lazy_imports=imports)

    left = fill(first, vendor)
    assert {key: left["runs"][key]["status"] for key in RUNS} == {key: status for key, (status, _) in RUNS.items()}
    assert all(left.values()), "A table is empty, so nothing shows that it survives."

    migrated = today.read("today:migrate")
    assert not differences(left, migrated)

    finished = finish(today)
    check_nothing_was_bought_twice(vendor)
    check_nothing_was_done_twice(finished, tmp_path)
    check_every_run_finished(finished["runs"])
    check_the_past_is_kept(left["runs"], finished["runs"])
    check_the_conversation(finished["runs"], vendor)
    check_the_streams(finished["runs"])
    check_the_money(left, finished, vendor)


def fill(first, vendor):
    """Each `with` block ends by killing its process. Returns what the first release itself reads afterwards."""

    def stalled():
        return {place for [place] in Log(first.directory / "stalls.log").read()}

    with first.running("first_release:install", "first_release:stall_in_an_effect") as caller:
        wait_for(caller, lambda: "charge Ada" in stalled())
    with first.running("first_release:work") as worker:
        first.run("first_release:let_time_pass", "first_release:start_what_the_worker_will_die_in")
        wait_for(worker, lambda: stalled() >= STALLS and vendor.has_stalled_everything())
    vendor.carry_on()
    with first.running("first_release:leave_runs_at_rest", "first_release:stall_in_a_compute") as caller:
        wait_for(caller, lambda: "compute" in stalled())
    return first.read("first_release:let_time_pass")


def finish(today):
    return today.read(
        "today:open_every_page",
        "today:start_the_same_runs_again",
        "today:answer_what_waits",
        "today:work",
        "today:resolve_what_is_in_doubt",
        "today:work",
    )


def differences(before, after):
    """New tables and columns are none. Values are compared by `repr`, so their types and the order of keys count."""
    found = []
    for section, rows in before.items():
        if section not in after or after[section].keys() != rows.keys():
            found.append(f"{section} has lost or gained rows")
            continue
        for key, row in rows.items():
            now = {name: repr(value) for name, value in after[section][key].items()}
            found += [
                f"{section}[{key!r}].{name} was {value!r:.300}, and is {now.get(name, 'gone'):.300}"
                for name, value in row.items()
                if now.get(name) != repr(value)
            ]
    return "\n".join(found)


def check_nothing_was_bought_twice(vendor):
    heard = {cue: len(requests) for cue, requests in vendor.heard.items()}
    assert heard == {cue: len(answers) for cue, answers in SCRIPT.items()}
    # Three requests were left in batches, and the tool loop of one takes a second round.
    assert [len(batch.bodies) for batch in vendor.batches] == [1] * 4
    # The first release worked out this branch's input, and did not live to send it.
    assert "It is Monday." in str(vendor.heard["Describe a pot."][0].turns)
    for requests in vendor.heard.values():
        for lost, again in pairwise(requests):
            if lost.answer is LOST:
                assert (again.path, again.system, again.turns) == (lost.path, lost.system, lost.turns)


def check_nothing_was_done_twice(finished, directory):
    keys = defaultdict(list)
    for deed, key in Log(directory / "deeds.log").read():
        keys[deed].append(key)
    assert {deed: len(used) for deed, used in keys.items()} == Counter(DONE_ONCE + DONE_AGAIN * 2)
    assert [deed for deed in DONE_AGAIN if len(set(keys[deed])) > 1] == [], "Their idempotency keys have changed."
    assert finished["runs"]["in a safe tool"]["usage"]["tool_calls"] == 1

    assert sorted(entry["text"] for entry in finished["Entry"].values()) == ["credit", "debit"]
    # A letter and a scan for one claim, and the label that was put twice.
    assert sum(path.is_file() for path in (directory / "files").rglob("*")) == 3


def check_every_run_finished(runs):
    others = {key: run["status"] for key, run in runs.items() if run["status"] != "succeeded"}
    assert others == {"cancelled": "cancelled", "awaiting next week": "waiting"}
    assert {key: runs[key]["context"].get("result") for key in RUNS} == {key: end for key, (_, end) in RUNS.items()}
    assert runs["in a route"]["state"] == "with_repairs"
    assert [each["accepted"] for each in runs["in an optimize"]["evaluations"]] == [False, True]


def check_the_past_is_kept(left, finished):
    assert finished.keys() - left.keys() == {"new turn"}, "A child run was launched again."
    ended = [key for key, run in left.items() if run["status"] in ("succeeded", "cancelled")]
    assert not differences({"runs": {key: left[key] for key in ended}}, {"runs": {key: finished[key] for key in ended}})
    for key, run in left.items():
        for name in "steps", "messages", "evaluations":
            assert repr(finished[key][name][: len(run[name])]) == repr(run[name]), (key, name)
        assert finished[key]["artifacts"] == run["artifacts"], key

    odd = left["odd values"]["context"]
    assert repr(finished["odd values"]["context"]) == repr(odd | {"log": [*odd["log"], "The end."]})


def check_the_conversation(runs, vendor):
    """Today's last request is the first release's last, fences and tool calls and all, and then the later turns."""
    before, [last] = vendor.heard["Is it heavy?"][0].turns, vendor.heard["Thank you."]
    assert last.turns[: len(before)] == before
    assert last.turns[len(before) :: 2] == [("assistant", "Two kilos."), ("assistant", "Very.")]

    earlier, history = runs["first turn"]["history"], runs["new turn"]["history"]
    assert history[: len(earlier)] == earlier
    assert [message["content"] for message in history[len(earlier) + 1 :: 2]] == [
        "Two kilos.",
        "Very.",
        "You are welcome.",
    ]


def check_the_streams(runs):
    for key, reply in ("in a stream", "Once upon a time."), ("second turn", "Two kilos."):
        shown = ""
        for event in runs[key]["stream"]:
            shown = "" if event["kind"] == "reset" else shown + event["text"]
        assert (shown, [event["kind"] for event in runs[key]["stream"][-2:]]) == (reply, ["finish", "end"])


def check_the_money(left, finished, vendor):
    """The ledger has the vendor's bill, the courier's fee, and the whole hold of each request that was lost."""
    lost = [row["cost_held"] for row in left["Receipt"].values() if is_in_flight(row)]
    assert len(lost) == sum(request.answer is LOST for request in vendor.requests)
    replies = sum(isinstance(request.answer, Say) for request in vendor.requests) - len(vendor.billed)
    bill = replies * Decimal("0.000105") + vendor.bill  # 10 tokens in at $3 a million, and 5 out at $15

    ledger = finished["ledgers"]["shop"]
    assert (ledger["spent"], ledger["receipts"]["estimated"]) == (bill + Decimal("1.25") + sum(lost), sum(lost))
    assert ledger["balanced"]
    assert sum(run["usage"]["cost"] for run in finished["runs"].values() if not run["parent"]) == bill + sum(lost)
    for table in "Ledger", "Run":
        assert not any(row["cost_held"] or row["tokens_held"] for row in finished[table].values())


def is_in_flight(receipt):
    return receipt["status"] == "held" and receipt["model"] and not receipt["batch"]
