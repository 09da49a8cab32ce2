"""Finds the call that a usage of a name makes, as opposed to a reference to the name."""

import ast

from npubook.util.python_ast import get_last_line, get_last_name


def is_name_at_line(node: ast.AST, name: str, line: int) -> bool:
    """Return whether `node` is the variable or attribute `name` and ends on `line`."""
    return isinstance(node, ast.Name | ast.Attribute) and get_last_name(node) == name and get_last_line(node) == line


def find_calls_at_line(root: ast.AST, name: str, line: int) -> list[ast.Call]:
    """Return the calls under `root` whose callee is the variable or attribute `name` on `line`."""
    return [node for node in ast.walk(root) if isinstance(node, ast.Call) and is_name_at_line(node.func, name, line)]
