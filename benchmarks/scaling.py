"""Time features at a usual size and at ten times that. Each should cost about the same for each unit at both."""

import argparse
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

from django.core.management import call_command
from django.db import transaction
from pydantic import BaseModel

import smith_django as smith
from benchmarks import project
from smith_django.providers import Provider, Reply, Usage
from tests.support import postgres

CASES = {}


def case(unit, size):
    return lambda function: CASES.setdefault(function.__name__, (function, unit, size))


def work():
    call_command("smith_worker", "--until-idle", verbosity=0, skip_checks=True)


class Words(Provider):
    """Says as many words as it is asked for, at once."""

    def complete(self, request, on_text=None):
        count = int(request.messages[-1]["content"])
        for _ in range(count if on_text else 0):
            on_text("word ")
        return Reply(text="word " * count, usage=Usage(input_tokens=9, output_tokens=count))


class Brief(Provider):
    def complete(self, request, on_text=None):
        return Reply(text="Done.", usage=Usage(input_tokens=9, output_tokens=1))


class Job(BaseModel):
    size: int = 0
    done: int = 0
    rows: list[str] = []


class Talker(smith.Agent[str]):
    model = "words/m"
    max_tokens = 100_000


class Item(smith.Workflow[Job]):
    initial = "new"
    go = smith.move(source="new", target="done")


class Counting(smith.Workflow[Job]):
    initial = "new"
    max_steps = 10**6

    @smith.effect(source="new", target="new", replay_safe=True)
    def count(self, step):
        step.context.done += 1
        step.route_to("count" if step.context.done < step.context.size else "end")

    end = smith.move(source="new", target="done")


@case("steps", 1000)
def long_run(size):
    Counting.run({"size": size})


@case("KB of context, through 20 steps", 1000)
def large_context(size):
    Counting.run({"size": 20, "rows": ["x" * 1000] * size})


@case("streamed words", 2000)
def stream(size):
    class Streaming(smith.Workflow[Job]):
        initial = "new"
        say = smith.execute(Talker, source="new", target="done", input=lambda job: str(job.size), stream=True)

    assert sum(len(event.text) for event in Streaming.run({"size": size}).stream()) >= size * 5


class Mail(BaseModel):
    body: smith.Untrusted[str]


class Inbox(BaseModel):
    mails: list[Mail]


def reading(size, prompt):
    class Reader(smith.Agent[str]):
        model = "brief/m"

    class Reading(smith.Workflow[Inbox]):
        initial = "new"
        read = smith.execute(Reader, source="new", target="done", input=prompt)

    Reading.run({"mails": [{"body": f"Where is order {number}?"} for number in range(size)]})


@case("untrusted fields in one input", 1000)
def untrusted(size):
    reading(size, "mails")


@case("values in one template", 1000)
def template(size):
    reading(size, lambda inbox: t"Sort these:\n{[t'- {mail.body}' for mail in inbox.mails]}")


def mapping(size, concurrency):
    class Mapping(smith.Workflow[Job]):
        initial = "new"
        each = smith.map(Item, source="new", target="done", items=lambda job: [{}] * job.size, concurrency=concurrency)

    run = Mapping.start({"size": size})
    work()
    run.refresh_from_db()
    assert len(run.output) == size


@case("items", 1000)
def map_at_once(size):
    mapping(size, None)


@case("items", 1000)
def map_20_at_a_time(size):
    mapping(size, 20)


@case("signals", 50)
def signals(size):
    class Listening(smith.Workflow[Job]):
        initial = "new"
        max_steps = 10**6
        hear = smith.wait("said", source="new", target="new", timeout=600)

    run = Listening.start({})
    assert all(run.signal("said") for _ in range(size))
    work()
    assert run.cancel()


def compare(name, rounds):
    function, unit, size = CASES[name]
    function(size // 10)  # warm-up
    times = {size: [], size * 10: []}
    for _ in range(rounds):
        for count, samples in times.items():
            started = time.perf_counter()
            function(count)
            samples.append(time.perf_counter() - started)
    usual, large = (median(samples) for samples in times.values())
    print(f"{name:18}{size:7,} {unit}: {usual:.3f} s. Ten times that: {large:.3f} s ({large / usual:.1f}x)", flush=True)


def memory(runs=100_000):
    """The peak memory of a process that is a worker for that many runs, a tenth at a time."""
    peaks = []
    for _ in range(10):
        with transaction.atomic():
            for _ in range(runs // 10):
                Item.start({})
        work()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(f"memory            {peaks[0]:.1f} MB after {runs // 10:,} runs, {peaks[-1]:.1f} MB after {runs:,}")


def start_up(rounds=15):
    code = """
import sys, time, django
from django.conf import settings
settings.configure(
    INSTALLED_APPS=["django.contrib.admin", "django.contrib.auth", "django.contrib.contenttypes", *sys.argv[1:]],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3"}},
)
started = time.perf_counter()
django.setup()
print(time.perf_counter() - started)
"""

    def seconds(*apps):
        return float(subprocess.check_output([sys.executable, "-c", code, *apps]))

    added = median(seconds("smith_django") - seconds() for _ in range(rounds))
    print(f"start_up          {added * 1000:.0f} ms added to django.setup()")


@contextmanager
def database(url):
    if url:
        yield url
    else:
        with postgres.running() as server:
            yield server.url


def main():
    others = {"memory": memory, "start_up": start_up}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join([*others, *CASES])}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dsn", help="an empty database; by default, a PostgreSQL server is started")
    args = parser.parse_args()
    with database(args.dsn) as url:
        project.set_up(url, PROVIDERS={name.lower(): {"API": f"{__name__}.{name}"} for name in ("Words", "Brief")})
        for name in args.cases or [*others, *CASES]:
            others[name]() if name in others else compare(name, args.rounds)


if __name__ == "__main__":
    main()
