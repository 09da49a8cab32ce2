"""Derives, from the statement at which a call fails by accident, calls that supply what that statement lacks."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from ...call_spec import CallSpec
from .call_editor import CallEditor
from .conditions import iter_satisfying_calls
from .data_flow import get_access_path, get_callee_source


def iter_own_expressions(node: Any) -> Iterator[Any]:
    """Yield the expressions of the statement `node`, operands first, without those of the statements inside it."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.stmt, ast.ExceptHandler, ast.Lambda)):
            yield from iter_own_expressions(child)
            yield from [child] if isinstance(child, ast.expr) else ()


def _get_owner(node: Any) -> Any:
    """Return the object whose attribute or item the expanded expression `node` reads, or None."""
    if isinstance(node, ast.Subscript) and get_callee_source(node.value) == "list":
        iterable = node.value.args[0]  # type: ignore[attr-defined]
        return iterable.func.value if get_callee_source(iterable).endswith(".values") else iterable
    if get_callee_source(node).endswith((".pop", ".get")) and node.args:
        return node.func.value
    return node.value if isinstance(node, (ast.Attribute, ast.Subscript)) else None


def _find_read_error(editor: CallEditor, node: Any) -> Exception | None:
    """Return the exception of reading `node` from its owner, or None if that succeeds or the owner is unknown."""
    try:
        editor.evaluate(_get_owner(node))
        editor.translate(node)
    except Exception:
        return None
    try:
        editor.evaluate(node)
    except Exception as error:
        return error
    return None


def _repair_read(editor: CallEditor, node: Any, error: Exception) -> Iterator[CallSpec]:
    """Yield calls in which the attribute or item `node`, whose read raises `error`, exists.

    Only the receiver and a double get a new attribute. Any other owner has the wrong type, and is replaced.
    """
    owner = _get_owner(node)
    is_extensible = editor.translate(owner) == editor.call.receiver or editor.is_double(owner)
    if isinstance(error, KeyError) or (isinstance(error, AttributeError) and is_extensible):
        yield from editor.assign_values(node, editor.list_values(node))
    else:
        yield from editor.assign_values(owner, editor.values.list_values(get_access_path(owner)))


def iter_repaired_calls(editor: CallEditor, statement: Any, callee_name: str) -> Iterator[CallSpec]:
    """Yield calls that may get past `statement`, in which the call of `editor` has failed.

    `callee_name` is the Python function that `statement` was calling then, or `""`. A missing attribute or item is
    supplied, and a failed `torch._check` satisfied. Otherwise an input of `statement` gets other values,
    or as a last resort a callee is stubbed.
    """
    nodes = [node for node in iter_own_expressions(statement) if not isinstance(getattr(node, "ctx", None), ast.Store)]
    nodes += [statement.target] if isinstance(statement, ast.AugAssign) else []
    expanded = [node for node in map(editor.flow.expand_locals, nodes) if get_access_path(node)]
    for node in filter(_get_owner, expanded):
        if error := _find_read_error(editor, node):
            with contextlib.suppress(Exception):
                yield from _repair_read(editor, node, error)
            return
    if re.search(r"\._(check|assert)\w*$", get_callee_source(getattr(statement, "value", None))):
        for condition in statement.value.args[:1]:
            yield from iter_satisfying_calls(editor, editor.flow.expand_locals(condition), True)
        return
    owner_paths = {get_access_path(owner) for owner in map(_get_owner, expanded) if owner}
    paths = {get_access_path(node): node for node in expanded if not isinstance(node, ast.Call)}
    for path, node in paths.items():
        with contextlib.suppress(Exception):
            value = editor.evaluate(node)
            is_suspect = value is None or isinstance(value, str) or not callee_name
            if editor.is_input(node) and is_suspect and path not in owner_paths and not callable(value):
                yield from editor.assign_values(node, editor.values.list_values(path))
    for node in (node for node in expanded if get_callee_source(node).endswith(".get")):
        with contextlib.suppress(Exception):
            yield from _repair_read(editor, node, KeyError()) if editor.evaluate(node) is None else ()
    calls = [node for node in map(editor.flow.expand_locals, nodes) if isinstance(node, ast.Call)]
    for node in sorted(calls, key=lambda node: not get_callee_source(node).endswith(callee_name)):
        with contextlib.suppress(Exception):
            yield from editor.stub_callee(node)
