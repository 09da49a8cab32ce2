"""Derives the calls that may give a condition of the body a chosen outcome."""

from __future__ import annotations

import ast
import contextlib
import enum
import itertools
import re
from collections.abc import Iterator
from typing import Any

from ...call_spec import CallSpec
from ...literals import format_literal
from .call_editor import CallEditor
from .data_flow import get_access_path, get_callee_source

_EMPTY_SOURCES = {list: "[]", tuple: "()", dict: "{}", set: "set()", str: '""', int: "0", bool: "False"}
_ORDER_OFFSETS = {ast.Lt: (0, -1), ast.LtE: (1, 0), ast.Gt: (0, 1), ast.GtE: (-1, 0)}
"""For each operator, what is added to its right operand to make it false, and to make it true."""


def iter_satisfying_calls(editor: CallEditor, node: Any, outcome: bool) -> Iterator[CallSpec]:
    """Yield calls with one change that brings the condition `node`, with its locals expanded, nearer to `outcome`."""
    callee = get_callee_source(node)
    with contextlib.suppress(Exception):
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield from iter_satisfying_calls(editor, node.operand, not outcome)
        elif isinstance(node, ast.BoolOp):
            for operand in node.values:
                if _get_truth(editor, operand) is not outcome:
                    yield from iter_satisfying_calls(editor, operand, outcome)
        elif isinstance(node, ast.Compare):
            yield from _satisfy_comparison(editor, node, outcome)
        elif callee in ("any", "all", "bool"):
            yield from iter_satisfying_calls(editor, getattr(node.args[0], "elt", node.args[0]), outcome)
        elif callee in ("isinstance", "callable"):
            path = get_access_path(node.args[0])
            if outcome:
                values = editor.list_instances(path, node.args[1]) if node.args[1:] else ["scaled_relu"]
            else:
                values = editor.values.list_values(path)[::-1]
            yield from editor.assign_values(node.args[0], values)
        else:
            yield from _satisfy_truth_test(editor, node.args[0] if callee == "len" else node, outcome)


def _get_truth(editor: CallEditor, node: Any) -> bool | None:
    """Return the truth value of `node` before the call, or None if it cannot be evaluated."""
    with contextlib.suppress(Exception):
        return bool(editor.evaluate(node))
    return None


def _satisfy_truth_test(editor: CallEditor, node: Any, outcome: bool) -> Iterator[CallSpec]:
    """Yield calls in which `node` is true or non-empty if `outcome` is set, and otherwise false, empty or None."""
    value = None
    with contextlib.suppress(Exception):
        value = editor.evaluate(node)
    if not outcome:
        sources = [next((text for cls, text in _EMPTY_SOURCES.items() if type(value) is cls), "None")]
    elif isinstance(value, bool):
        sources = ["True"]
    else:
        path = get_access_path(node)
        sources = editor.values.list_values(path)
        if isinstance(value, (list, tuple)):
            *statements, item = editor.values.infer_value(f"{path}[]").split("\n")
            sources.insert(0, "\n".join([*statements, f"[{item}]" if isinstance(value, list) else f"({item},)"]))
    yield from editor.assign_values(node, sources)


def _list_other_values(editor: CallEditor, node: Any) -> list[str]:
    """Return source for values of the same type as the current one of `node`, or else for inferred ones."""
    with contextlib.suppress(Exception):
        value = editor.evaluate(node)
        if isinstance(value, enum.Enum):
            return [text for item in reversed(type(value)) if item is not value and (text := format_literal(item))]
        if type(value) in (bool, int, str):
            return [str(not value) if isinstance(value, bool) else '"other"' if type(value) is str else str(value + 1)]
    return editor.values.list_values(get_access_path(node))


def _satisfy_comparison(editor: CallEditor, node: Any, outcome: bool) -> Iterator[CallSpec]:
    """Yield calls that change an operand of the comparison `node`, so that it may have `outcome`."""
    left, operator, right = node.left, type(node.ops[0]), node.comparators[0]
    is_positive = outcome != (operator in (ast.NotEq, ast.IsNot, ast.NotIn))
    if get_callee_source(left) == "len" and getattr(right, "value", None) == 0:
        yield from _satisfy_truth_test(editor, left.args[0], is_positive == (operator in _ORDER_OFFSETS))
    elif operator in _ORDER_OFFSETS:
        yield from editor.assign_values(left, [str(editor.evaluate(right) + _ORDER_OFFSETS[operator][outcome])])
    elif operator in (ast.In, ast.NotIn):
        yield from _satisfy_membership(editor, left, right, is_positive)
    elif get_callee_source(left) == "type" and is_positive:
        yield from editor.assign_values(left.args[0], editor.list_instances(get_access_path(left.args[0]), right))
    else:
        for target, other in ((left, right), (right, left)):
            with contextlib.suppress(Exception):
                values = [editor.translate(other)] if is_positive else _list_other_values(editor, target)
                is_constant = target is right and editor.translate(target).startswith("torch.")
                yield from () if is_constant else editor.assign_values(target, values)


def _satisfy_membership(editor: CallEditor, item: Any, container: Any, is_member: bool) -> Iterator[CallSpec]:
    """Yield calls in which `container` has `item` if `is_member` is set, and otherwise lacks it."""
    path, items = get_access_path(container), editor.evaluate(container)
    if not is_member:
        yield from editor.assign_values(item, _list_other_values(editor, item))
        empty_sources = [text for cls, text in _EMPTY_SOURCES.items() if type(items) is cls]
        yield from editor.assign_values(container, empty_sources)
        return
    if isinstance(items, str):
        yield from editor.assign_values(item, [editor.translate(container)])
        yield from editor.assign_values(container, filter(None, [format_literal(items + editor.evaluate(item))]))
        return
    first_items = [text for value in list(items)[:1] if (text := format_literal(value))]
    yield from editor.assign_values(item, first_items or ([f"next(iter({editor.translate(container)}))"] * bool(items)))
    keys = [item]
    if _get_truth(editor, item) is None:  # the body computes it, possibly from a string of the inputs
        keys = list(map(ast.Constant, reversed(re.findall(r'"(\w+)"', editor.call.source)[-3:])))
    values = editor.values.list_values(f"{path}[]")[: 2 if isinstance(items, dict) else 1] if path else []
    for key, value in itertools.product(keys, values):
        yield from editor.insert_item(container, key, value)


def iter_calls_with_value(editor: CallEditor, node: Any) -> Iterator[CallSpec]:
    """Yield calls in which the attribute or dict lookup `node` has a value, if it is None now."""
    with contextlib.suppress(Exception):
        is_read = isinstance(node, ast.Attribute) or get_callee_source(node).endswith((".get", ".pop"))
        if is_read and editor.evaluate(node) is None:
            values = editor.list_values(node)
            yield from editor.assign_values(node, [values[0], values[-1]])


def iter_calls_with_content(editor: CallEditor, node: Any) -> Iterator[CallSpec]:
    """Yield calls in which the attribute `node` of an input has content, if it is None or an empty container now."""
    with contextlib.suppress(Exception):
        if editor.is_input(node):
            value = editor.evaluate(node)
            if type(value) is dict and not value:
                yield from editor.assign_values(node, ['{"name": 1}'])
            elif value is None or (type(value) in (list, tuple) and not value):
                yield from itertools.islice(_satisfy_truth_test(editor, node, True), 1)


def iter_longer_loops(editor: CallEditor, iterable: Any) -> Iterator[CallSpec]:
    """Yield a call in which the list `iterable` has a second string, for a condition on an earlier iteration."""
    with contextlib.suppress(Exception):
        items = editor.evaluate(iterable)
        if type(items) is list and len(items) == 1 and isinstance(items[0], str):
            yield from editor.assign_values(iterable, filter(None, [format_literal([*items, "other"])]))
