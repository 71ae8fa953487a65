"""Finds in a method's source the untrusted fields that it reads from its context."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from functools import lru_cache
from inspect import isfunction, unwrap
from typing import Any

from pydantic import BaseModel

from smith_django.declare import annotations, untrusted

type Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
#: The attributes that lead from the context to a value: `context.customer.name` is ("customer", "name").
type Path = tuple[str, ...]
#: In a path, any item of a list or a dict.
ITEM = "[]"


def untrusted_fields(method: Any, context: type[BaseModel]) -> set[str]:
    """Only the method's own code is read. The context is its last parameter."""
    if not untrusted.is_in_model(context) or not isfunction(method := unwrap(method)):
        return set()
    code = method.__code__
    source = "".join(linecache.getlines(code.co_filename))
    parameters = code.co_varnames[: code.co_argcount]
    found = [
        {field for path in _paths(node, {parameters[-1]: ()}) if (field := _untrusted_part(path, context))}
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


def _paths(parent: ast.AST, names: Mapping[str, Path]) -> Iterator[Path]:
    """`names` are the variables that hold the context or a part of it."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Attribute) and (path := _path(node, names)):
            yield path
        elif isinstance(node, ast.Match) and (path := _path(node.subject, names)) is not None:
            yield from (each for case in node.cases for each in _matched(case.pattern, path))
        yield from _paths(node, _names_in(node, names))


def _path(node: ast.expr, names: Mapping[str, Path]) -> Path | None:
    match node:
        case ast.Name(id=name):
            return names.get(name)
        case ast.Subscript(value=value, slice=ast.Slice()):
            return _path(value, names)
        case ast.Attribute(value=value) | ast.Subscript(value=value) if (path := _path(value, names)) is not None:
            return (*path, getattr(node, "attr", ITEM))
    return None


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


def _names_in(node: ast.AST, outer: Mapping[str, Path]) -> Mapping[str, Path]:
    """An inner function or a loop gives names a new meaning."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        return {name: path for name, path in outer.items() if name not in own}
    names = outer
    for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
        items, own = _path(loop.iter, names), {each.id for each in ast.walk(loop.target) if isinstance(each, ast.Name)}
        names = {name: path for name, path in names.items() if name not in own}
        if items and isinstance(loop.target, ast.Name):
            names[loop.target.id] = (*items, ITEM)
    return names


def _untrusted_part(path: Path, context: type[BaseModel]) -> str | None:
    hint = annotations.Hint(context)
    for depth, name in enumerate(path, 1):
        if name == ITEM and hint.arguments and not hint.is_a(tuple):
            hint = annotations.sole_type(hint.arguments[-1].type)
        elif not hint.is_a(BaseModel) or name not in hint.type.model_fields:
            break
        elif name in untrusted.fields_of(hint.type).marked:
            return ".".join(each for each in path[:depth] if each != ITEM)
        else:
            hint = annotations.sole_type(hint.type.model_fields[name].annotation)
    return None
