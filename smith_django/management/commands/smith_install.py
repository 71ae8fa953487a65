import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

from smith_django import conf, values
from smith_django.declare import registry
from smith_django.declare.agent import split_model
from smith_django.errors import SmithError
from smith_django.management import scaffold
from smith_django.management.scaffold import advice

DEFAULT_MODEL = "anthropic/claude-sonnet-4-6"


class Command(BaseCommand):
    help = "Write a first workflow and its test into an app, and print what the project still lacks."
    # What they would complain of may be the very thing that it is about to print.
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("app", help="An app of your project. It is created if there is none of that name.")
        parser.add_argument("--model", default=DEFAULT_MODEL, help=f"The agent's model ({DEFAULT_MODEL}).")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            self.install(scaffold.find_app(options["app"]), options["model"])
        except (SmithError, OSError) as error:
            raise CommandError(values.printable(error)) from error

    def install(self, app: scaffold.App, model: str) -> None:
        split_model(model)
        conf.settings()
        for path, is_new in scaffold.write(app, model):
            self.stdout.write(f"{'Wrote' if is_new else 'Left as it is:'} {os.path.relpath(path)}")
        # Advise on the model that the app really has, which an earlier run of this command may have chosen.
        agent = registry.agents.get(f"{app.label}.Assistant")
        chosen = agent.model if agent else model
        in_use = chosen if isinstance(chosen, str) and scaffold.is_scaffolded(app) else None
        self.section(f"Add to the end of {file_of('SETTINGS_MODULE')}:", advice.settings_lines(app, in_use))
        self.section(f"Add to the end of {file_of('ROOT_URLCONF')}:", advice.url_lines())
        self.section("Then run:", advice.shell_lines(app, in_use))
        self.stdout.write("\n" + "\n".join(advice.notes()))

    def section(self, heading: str, lines: Iterable[str]) -> None:
        if text := "\n".join(lines):
            self.stdout.write(f"\n{self.style.MIGRATE_HEADING(heading)}\n\n{text}\n")


def file_of(setting: str) -> str:
    module = getattr(settings, setting, None)
    file = getattr(import_module(module), "__file__", None) if isinstance(module, str) else None
    return os.path.relpath(file) if file else f"your {'settings' if setting == 'SETTINGS_MODULE' else 'URLconf'}"
