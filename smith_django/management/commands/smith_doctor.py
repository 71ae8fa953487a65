import json
from collections import Counter
from dataclasses import asdict
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from smith_django import values
from smith_django.management import doctor


class Command(BaseCommand):
    help = "Check the settings, the database, the workflows and the stored runs. Exits with 1 if any check fails."
    # It reports them itself, beside everything else.
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="Print the findings as JSON.")
        parser.add_argument("--durability", action="store_true", help="Also store a run, resume it and delete it.")
        parser.add_argument("--live", action="store_true", help="Also send each model one small, paid request.")

    def handle(self, *args: Any, **options: Any) -> None:
        findings = []
        for finding in doctor.examine(durability=options["durability"], live=options["live"]):
            findings.append(finding)
            if not options["json"]:
                self.show(finding)
        counts: Counter[str] = Counter(finding.status for finding in findings)
        if options["json"]:
            self.stdout.write(json.dumps({"ok": not counts["fail"], "checks": list(map(asdict, findings))}, indent=2))
        else:
            self.stdout.write("\n{pass} passed, {warn} warned, {fail} failed, {skip} skipped.".format_map(counts))
        if counts["fail"]:
            failed = dict.fromkeys(finding.check for finding in findings if finding.status == "fail")
            raise CommandError(f"These checks failed: {', '.join(failed)}.")

    def show(self, finding: doctor.Finding) -> None:
        paint = {"pass": self.style.SUCCESS, "warn": self.style.WARNING, "fail": self.style.ERROR}
        status = paint.get(finding.status, str)(finding.status)
        self.stdout.write(f"{status}  {finding.check:<12}{values.one_line(finding.message)}")
        if finding.remedy:
            self.stdout.write(f"{'':<18}-> {values.one_line(finding.remedy)}")
        self.stdout.flush()
