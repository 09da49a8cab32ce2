"""Building blocks for the AST transformers that pass the expressions of a test file through a hook object."""

from __future__ import annotations

import ast
from collections.abc import Container


def get_identifier(node: ast.AST) -> str:
    """Return the name of a `Name` node, the attribute of an `Attribute` node, and "" for any other `node`."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def loads_identifier(node: ast.AST, identifiers: Container[str]) -> bool:
    """Return whether `node` reads a variable or an attribute whose name is in `identifiers`."""
    return get_identifier(node) in identifiers and isinstance(getattr(node, "ctx", None), ast.Load)


def wrap_in_hook(hook: str, value: ast.expr, *constants: int | str) -> ast.expr:
    """Build the call `hook(value, *constants)` at the source location of `value`. `hook` has one dot at most."""
    location = {name: getattr(value, name) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset")}
    variable, _, method = hook.partition(".")
    name = ast.Name(variable, ast.Load(), **location)
    function = ast.Attribute(name, method, ast.Load(), **location) if method else name
    return ast.Call(function, [value, *(ast.Constant(constant, **location) for constant in constants)], [], **location)
