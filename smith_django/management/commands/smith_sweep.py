import signal
import sys
import time
from typing import Any

from django.core.management import BaseCommand, CommandParser
from django.db import Error, close_old_connections, reset_queries

from smith_django.dispatch.sweep import sweep_all, sweep_once
from smith_django.management.arguments import seconds


class Command(BaseCommand):
    help = "Wake waiting runs, take over those whose worker has died, and send again for lost messages."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--every", type=seconds, metavar="SECONDS", help="Keep sweeping, rather than sweep once.")

    def handle(self, *args: Any, every: float | None, **options: Any) -> None:
        if every is None:
            return sweep_once()
        # A sweep may stop anywhere, and as a container's first process this one would ignore the signal.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: sys.exit())
        while True:
            try:
                sweep_all()
            except Error as error:
                self.stderr.write(f"The sweep failed ({type(error).__name__}); trying again.")
            reset_queries()
            close_old_connections()
            time.sleep(every)
