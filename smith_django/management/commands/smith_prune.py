import time
from argparse import ArgumentTypeError
from datetime import timedelta
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import reset_queries
from django.db.models import ProtectedError, RestrictedError

from smith_django import artifacts, values
from smith_django.management.arguments import positive_int, workflow_named
from smith_django.management.pruning import BATCH_SIZE, Pruning, ended_batches
from smith_django.management.references import MAX_IDS
from smith_django.management.tables import require_tables
from smith_django.management.wording import counted
from smith_django.models import Artifact, Batch, Run, clock
from smith_django.models.run import LIVE
from smith_django.store import commit

PROGRESS_SECONDS = 2


def days(text: str) -> timedelta:
    if not 0 <= (value := float(text)) <= 36_500:
        raise ArgumentTypeError(f"must be from 0 to 36500 days, not {text!r}")
    return timedelta(days=value)


class Command(BaseCommand):
    help = "Delete runs that ended long ago, with all that they stored. Receipts stay, so spend totals do not change."

    def add_arguments(self, parser: CommandParser) -> None:
        ended = [status for status in Run.Status.values if status not in LIVE]
        parser.add_argument("--days", type=days, required=True, help="Delete what ended more than so many days ago.")
        parser.add_argument("--workflow", action="append", help="Only runs of this workflow. Repeatable.")
        parser.add_argument("--status", action="append", choices=ended, help="Only runs that ended so. Repeatable.")
        parser.add_argument("--batch-size", type=positive_int, default=BATCH_SIZE, help="Runs to a transaction (500).")
        parser.add_argument("--cascade", action="store_true", help="Also delete your own rows that cascade from a run.")
        parser.add_argument("--dry-run", action="store_true", help="Count, and delete nothing.")

    def handle(self, *args: Any, **options: Any) -> None:
        if not 0 < options["batch_size"] <= MAX_IDS:
            raise CommandError(f"--batch-size must be from 1 to {MAX_IDS:,}.")
        require_tables()
        for name in options["workflow"] or ():
            if not Run.objects.filter(workflow=name).exists():  # the code of old runs may be gone
                workflow_named(name)
        age = options["days"] if isinstance(options["days"], timedelta) else days(options["days"])
        pruning = Pruning(
            clock.timestamp() - age,
            workflows=options["workflow"] or (),
            statuses=options["status"] or (),
            **{name: options[name] for name in ("batch_size", "cascade", "dry_run")},
        )
        self.verbosity, verb = options["verbosity"], "Would delete" if pruning.dry_run else "Deleted"
        try:
            self.prune(pruning, verb)
        except (ProtectedError, RestrictedError) as error:
            raise CommandError(f"Stopped after {counted(pruning.deleted, 'run')}. {error.args[0]}") from None
        before = pruning.before.isoformat(" ", "minutes")
        self.say(f"{verb} {counted(pruning.deleted, 'run')} that ended before {before}.")
        for reason, count in pruning.spared.most_common():
            self.say(f"Kept {count:,}, each because {reason}.")
        self.prune_batches(pruning, verb)
        self.prune_artifacts(pruning, verb)

    def prune(self, pruning: Pruning, verb: str) -> None:
        said = time.monotonic()
        for _ in pruning.batches():
            reset_queries()  # DEBUG would keep them
            if self.verbosity > 1 or time.monotonic() - said > PROGRESS_SECONDS:
                self.say(f"{verb} {counted(pruning.deleted, 'run')} so far.")
                said = time.monotonic()

    def prune_batches(self, pruning: Pruning, verb: str) -> None:
        count = 0
        for page in pruning.unreferenced(ended_batches(pruning.before)):
            count += len(page)
            if not pruning.dry_run:
                commit.transact(Batch.objects.filter(pk__in=page).delete)
        if count:
            self.say(f"{verb} {counted(count, 'ended batch', 'ended batches')}.")

    def prune_artifacts(self, pruning: Pruning, verb: str) -> None:
        """Those of the deleted runs have gone with them."""
        expired, count = Artifact.objects.expired(), 0
        for page in pruning.unreferenced(expired):
            count += len(page) if pruning.dry_run else artifacts.delete(expired.filter(pk__in=page))
        if count:
            self.say(f"{verb} {counted(count, 'expired artifact')}.")
        if kept := expired.count() - (count if pruning.dry_run else 0):
            self.say(f"Kept {counted(kept, 'expired artifact')} that rows of your own refer to.")
        try:
            orphans = list(artifacts.find_orphans() if pruning.dry_run else artifacts.remove_orphans())
        except Exception as error:  # each storage has errors of its own, whose text may hold a signed URL
            remedy = "Run smith_doctor, and prune again once the store works."
            raise CommandError(f"Stored files could not be swept up ({type(error).__name__}). {remedy}") from error
        if orphans:
            size = sum(orphan.size for orphan in orphans)
            self.say(
                f"{verb} {counted(len(orphans), 'stored file')} that no artifact claims, of {size:,} bytes in all."
            )

    def say(self, line: str) -> None:
        if self.verbosity:
            self.stdout.write(values.one_line(line))
            self.stdout.flush()
