"""Finds in a method's source the untrusted fields that it reads from its context."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from inspect import isfunction, unwrap
from typing import Any

from pydantic import BaseModel

from smith_django.declare import annotations, untrusted

type Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
#: The attributes that lead from the context to a value: `context.customer.name` is ("customer", "name").
type Path = tuple[str, ...]


def untrusted_fields(method: Any, context: type[BaseModel]) -> set[str]:
    """Only the method's own code is read. The context is its last parameter."""
    if not untrusted.is_in_model(context) or not isfunction(method := unwrap(method)):
        return set()
    code = method.__code__
    source = "".join(linecache.getlines(code.co_filename))
    parameters = code.co_varnames[: code.co_argcount]
    found = [
        {field for path in _paths(node, parameters[-1]) if (field := _untrusted_part(path, context))}
        for node in _functions(source).get(code.co_firstlineno, ())
        if parameters and parameters == tuple(each.arg for each in (*node.args.posonlyargs, *node.args.args))
    ]
    return set.intersection(*found) if found else set()  # one line can have several lambdas


@lru_cache(maxsize=8)
def _functions(source: str) -> dict[int, list[Function]]:
    """By the line on which each begins, with its decorators."""
    found: dict[int, list[Function]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the code did not come straight from that file
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            found.setdefault([*getattr(node, "decorator_list", ()), node][0].lineno, []).append(node)
    return found


def _paths(parent: ast.AST, name: str) -> Iterator[Path]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Attribute) and (path := _path(node, name)):
            yield path
        elif isinstance(node, ast.Match) and (path := _path(node.subject, name)) is not None:
            yield from (each for case in node.cases for each in _matched(case.pattern, path))
        if not _shadows(node, name):
            yield from _paths(node, name)


def _path(node: ast.expr, name: str) -> Path | None:
    if isinstance(node, ast.Attribute) and (path := _path(node.value, name)) is not None:
        return (*path, node.attr)
    return () if isinstance(node, ast.Name) and node.id == name else None


def _matched(pattern: ast.pattern | None, path: Path) -> Iterator[Path]:
    """At run time a pattern raises no error for a hidden field. It only fails to match."""
    match pattern:
        case ast.MatchClass(kwd_attrs=names, kwd_patterns=patterns):
            for name, inner in zip(names, patterns, strict=True):
                yield (*path, name)
                yield from _matched(inner, (*path, name))
        case ast.MatchOr(patterns=patterns):
            yield from (each for inner in patterns for each in _matched(inner, path))
        case ast.MatchAs(pattern=inner):
            yield from _matched(inner, path)


def _shadows(node: ast.AST, name: str) -> bool:
    """Whether it is an inner function or a comprehension in which the name means something else."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return any(isinstance(each, ast.arg) and each.arg == name for each in ast.walk(node.args))
    targets = (each for loop in getattr(node, "generators", ()) for each in ast.walk(loop.target))
    return any(isinstance(each, ast.Name) and each.id == name for each in targets)


def _untrusted_part(path: Path, model: type[BaseModel]) -> str | None:
    for depth, name in enumerate(path, 1):
        fields = untrusted.fields_of(model)
        if name in fields.marked:
            return ".".join(path[:depth])
        if name not in fields.holders:
            break
        inner = annotations.sole_type(model.model_fields[name].annotation)
        if not inner.is_a(BaseModel):
            break
        model = inner.type
    return None
