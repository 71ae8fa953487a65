"""Imports source text as a real module, for tests of how a declaration is written."""

import linecache
import sys
from contextlib import contextmanager
from textwrap import dedent
from types import ModuleType

from smith_django.declare import registry

PRELUDE = """
from collections import *
from collections.abc import *
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict

import pydantic
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr

import smith_django as smith
from smith_django import Untrusted

ENDS = {"source": "new", "target": "done"}
"""


@contextmanager
def module_of(source, *, as_strings=False):
    """`as_strings` adds the import that older code still has, which turns every annotation into a string."""
    module, file = ModuleType("written.workflows"), "<written.workflows>"
    source = ("from __future__ import annotations\n" if as_strings else "") + PRELUDE + dedent(source)
    sys.modules[module.__name__] = module
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    try:
        exec(compile(source, file, "exec"), vars(module))
        yield module
    finally:
        del sys.modules[module.__name__], linecache.cache[file]
        for known in (registry.workflows, registry.agents):
            for name in [name for name in known if name.startswith("written.")]:
                del known[name]
