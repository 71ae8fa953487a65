import signal
import threading
from collections.abc import Sequence
from typing import Any

from django.core.management import BaseCommand, CommandParser
from django.db import OperationalError, connections

from smith_django.declare.asking import declared_workflows
from smith_django.dispatch.worker import Worker
from smith_django.errors import suggest
from smith_django.management.arguments import positive_int, seconds
from smith_django.management.tables import require_tables
from smith_django.models.base import alias
from smith_django.store import leases, pool


class Command(BaseCommand):
    help = "Advance queued runs, wake waiting ones, and take over those whose worker has died."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--concurrency", type=positive_int, default=16, help="Runs to advance at once (16).")
        parser.add_argument("--queue", action="append", dest="queues", help="Serve only this queue. Repeatable.")
        parser.add_argument("--until-idle", action="store_true", help="Exit once no run is queued, running or due.")
        parser.add_argument("--grace", type=seconds, default=25, help="Seconds for calls in flight after SIGTERM (25).")

    def handle(self, *args: Any, **options: Any) -> None:
        self.check_tables()
        self.check_queues(options["queues"] or ())
        worker = Worker(
            concurrency=options["concurrency"],
            queues=options["queues"] or (),
            until_idle=options["until_idle"],
            grace=options["grace"],
        )
        stops = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, lambda *_: worker.stop()) for number in stops}
        if options["verbosity"]:
            self.stdout.write(f"Worker {leases.worker_name()} started, for {worker.concurrency} runs at once.")
            self.stdout.flush()
        try:
            worker.run()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def check_tables(self) -> None:
        try:
            require_tables()
        except OperationalError:
            self.stderr.write("The database cannot be reached yet. The worker will keep trying.")
        if not pool.solo():
            connections[alias()].close()

    def check_queues(self, queues: Sequence[str]) -> None:
        """Only a warning: a run keeps the queue that it started with, which the code may no longer name."""
        known = {"default", *(workflow.queue for workflow in declared_workflows())}
        for queue in queues:
            if queue not in known:
                self.stderr.write(f"No workflow has the queue {queue!r}. {suggest(queue, known)}")
