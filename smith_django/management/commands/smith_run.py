import json
import sys
from typing import Any, BinaryIO

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser

from smith_django import conf, signals, values
from smith_django.errors import RunFailed, SmithError
from smith_django.management.arguments import workflow_named
from smith_django.management.tables import require_tables
from smith_django.models import Checkpoint, Run

EXIT_UNFINISHED = 3


class Command(BaseCommand):
    help = "Run a workflow here and now. Exits with 1 if it fails or is cancelled, and 3 if it is held."
    stealth_options = ("stdin",)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("workflow", help="Its stored name, such as support.Support.")
        source = parser.add_mutually_exclusive_group()
        source.add_argument("--input", metavar="JSON", help="The context, as a JSON object.")
        source.add_argument("--file", metavar="PATH", help="A file that holds it. Without either, standard input.")
        parser.add_argument("--owner", metavar="USERNAME", help="The user that the run acts for.")
        parser.add_argument("--key", help="Makes the command safe to repeat: the same key finds the same run.")
        parser.add_argument("--ledger", action="append", dest="ledgers", help="A shared budget's key. Repeatable.")

    def handle(self, *args: Any, **options: Any) -> None:
        workflow = workflow_named(options["workflow"])
        require_tables()
        context, owner = read_context(options), find_owner(options["owner"])
        signals.step_ended.connect(self.show_step)
        try:
            run = workflow.run(context, owner=owner, key=options["key"], ledgers=options["ledgers"] or ())
        except RunFailed as error:
            run = error.run
        except SmithError as error:
            raise CommandError(values.printable(error)) from error
        finally:
            signals.step_ended.disconnect(self.show_step)
        self.show_result(run)

    def show_step(self, run: Run, checkpoint: Checkpoint, **kwargs: Any) -> None:
        indent = "  " * len(run.ancestry or ())
        outcome = (
            f"failed with {checkpoint.error}" if checkpoint.error else f"{checkpoint.source} -> {checkpoint.target}"
        )
        self.stdout.write(values.one_line(f"{indent}{checkpoint}: {outcome[:300]} ({checkpoint.seconds:.2f} s)"))
        self.stdout.flush()

    def show_result(self, run: Run) -> None:
        usage = run.usage
        cost = f"${usage.cost:f}" + ("" if usage.complete else " plus calls with no price")
        self.stdout.write(
            values.one_line(f"Run {run.pk}: {run.status} in state {run.state}; {usage.tokens:,} tokens, {cost}.")
        )
        if run.output_data is not None:
            output = run.output_data if isinstance(run.output_data, str) else values.dumps(run.output_data)
            self.stdout.write(values.printable(output))
        if run.status == Run.Status.WAITING:
            self.stdout.write(values.one_line(f"{run.reason} A worker will go on from here."))
        elif run.status != Run.Status.SUCCEEDED:
            why = run.reason or run.error or f"It ended in the state {run.state!r}."
            code = EXIT_UNFINISHED if run.is_live else 1
            raise CommandError(values.printable(f"The run is {run.status}. {why}"), returncode=code)


def find_owner(username: str | None) -> Any:
    if username is None:
        return None
    users = get_user_model()
    try:
        return users._default_manager.get(**{users.USERNAME_FIELD: username})
    except ObjectDoesNotExist, ValidationError, ValueError:
        raise CommandError(f"There is no user whose {users.USERNAME_FIELD} is {username!r}.") from None


def read_context(options: dict[str, Any]) -> Any:
    if options["input"] is not None:
        return parse(options["input"], "--input")
    if options["file"] not in (None, "-"):
        try:
            with open(options["file"], "rb") as file:
                return parse(read_bounded(file), options["file"])
        except OSError as error:
            raise CommandError(f"{options['file']!r} cannot be read: {error.strerror}.") from None
    stdin: Any = options.get("stdin", sys.stdin)
    text = b"" if stdin.isatty() and not options["file"] else read_bounded(getattr(stdin, "buffer", stdin))
    return parse(text, "Standard input") if text.strip() else {}


def read_bounded(file: BinaryIO) -> bytes:
    limit = conf.settings().MAX_CONTEXT_BYTES * 6  # an escape is at most six times the size of its character
    if len(data := file.read(limit + 1)) > limit:
        raise CommandError(f'The input is over {limit:,} bytes. Raise SMITH["MAX_CONTEXT_BYTES"], or pass less.')
    return data


def parse(text: str | bytes, where: str) -> Any:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if result.setdefault(key, value) is not value:
                raise ValueError(f"the key {key[:100]!r} appears twice")
        return result

    try:
        context = json.loads(text, object_pairs_hook=refuse_repeats)
    except RecursionError:
        raise CommandError(f"{where} is nested more than {values.MAX_DEPTH} levels deep. Flatten it.") from None
    except UnicodeDecodeError:
        raise CommandError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise CommandError(f"{where} is not valid JSON: {error}.") from None
    if not isinstance(context, dict):
        raise CommandError(f'{where} must hold a JSON object of the context\'s fields, such as {{"message": "Hi"}}.')
    return context
