"""`Finding`: one line of the doctor's table."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from django.conf import settings

MAX_TEXT = 2000
MAX_LISTED = 10
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD|HEADERS|AUTHORIZATION", re.IGNORECASE)
_IN_URL = re.compile(r"(?<=://)[^/\s]*(?=@)")


@dataclass(frozen=True)
class Finding:
    status: Literal["pass", "warn", "fail", "skip"]
    message: str
    remedy: str = ""
    check: str = ""


passed, warned, failed, skipped = (partial(Finding, status) for status in ("pass", "warn", "fail", "skip"))


def listed(names: Sequence[object], total: int | None = None) -> str:
    more = (total or len(names)) - min(len(names), MAX_LISTED)
    return ", ".join(map(str, names[:MAX_LISTED])) + (f" and {more:,} more" if more else "")


def without_secrets(finding: Finding) -> Finding:
    """Our own messages hold no key, but a finding may quote a driver's or the project's."""
    sources = [getattr(settings, name, None) for name in ("SMITH", "DATABASES", "STORAGES", "TASKS")]
    secrets = sorted(set(_secrets([*sources, os.environ])), key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "***")
        return re.sub(r"\s*\n\s*", " ", _IN_URL.sub("***", text)[:MAX_TEXT]).strip()

    return replace(finding, message=clean(finding.message), remedy=clean(finding.remedy))


def _secrets(value: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _secrets(each, is_secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _secrets(each, is_secret)
    elif is_secret and isinstance(value, str) and len(value.strip()) >= 6:  # a shorter one would blot out words
        yield value.strip()
