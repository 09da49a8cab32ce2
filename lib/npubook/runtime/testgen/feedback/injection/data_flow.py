"""Expresses the expressions of a function in terms of its parameters and globals, and indexes how it uses them."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_EXPRESSION_LENGTH = 300
_ORDERING_FUNCTIONS = ("iter", "list", "reversed", "set", "sorted", "tuple")
_COMPREHENSION_TYPES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
Position = tuple[int, int]
"""A line and a column."""


class _Definition(NamedTuple):
    """The local variable `name` has the value of the expression `value` from `start` to `end`."""

    name: str
    value: Any
    start: Position
    end: Position = (1 << 30, 0)


class Use(NamedTuple):
    """The expression `node` is an operand of `parent`."""

    parent: Any
    node: Any


def _get_end(node: Any) -> Position:
    """Return the position at which `node` ends."""
    return node.end_lineno, node.end_col_offset


def get_callee_source(node: Any) -> str:
    """Return the source of the function that `node` calls, or `""` if it is not a call."""
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _build_subscript(value: Any, index: int) -> Any:
    """Build the expression `value[index]`."""
    return ast.Subscript(value, ast.Constant(index), ast.Load())


def _build_first_item(iterable: Any) -> Any:
    """Build an expression for the first item of `iterable`, which is a tuple for `items`, `enumerate` and `zip`."""
    callee = get_callee_source(iterable)
    if isinstance(iterable, (ast.List, ast.Tuple)) and iterable.elts:
        return iterable.elts[0]
    if callee in _ORDERING_FUNCTIONS and iterable.args:
        return _build_first_item(iterable.args[0])
    if callee in ("enumerate", "zip") and iterable.args:
        items = list(map(_build_first_item, iterable.args))
        return ast.Tuple(items if callee == "zip" else [ast.Constant(0), items[0]], ast.Load())
    if callee.endswith(".items"):
        values = ast.Call(ast.Attribute(iterable.func.value, "values", ast.Load()), [], [])
        return ast.Tuple([_build_first_item(iterable.func.value), _build_first_item(values)], ast.Load())
    return _build_subscript(ast.Call(ast.Name("list", ast.Load()), [iterable], []), 0)


def _iter_bindings(target: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each variable of the assignment `target`, with the part of the expression `value` that it gets."""
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, (ast.Tuple, ast.List)):
        items = value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts) else None
        for index, part in enumerate(target.elts):
            yield from _iter_bindings(part, items[index] if items else _build_subscript(value, index))


def _iter_definitions(node: Any) -> Iterator[_Definition]:
    """Yield the definitions of the assignment, loop or comprehension `node`."""
    if isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            yield from (_Definition(*pair, _get_end(node)) for pair in _iter_bindings(target, node.value))
    elif isinstance(node, ast.For):
        pairs = _iter_bindings(node.target, _build_first_item(node.iter))
        yield from (_Definition(*pair, _get_end(node.iter)) for pair in pairs)
    elif isinstance(node, _COMPREHENSION_TYPES):
        start = node.lineno, node.col_offset
        for clause in node.generators:
            for pair in _iter_bindings(clause.target, _build_first_item(clause.iter)):
                yield _Definition(*pair, start, (clause.target.lineno, clause.target.col_offset))
                yield _Definition(*pair, _get_end(clause.iter), _get_end(node))


def _iter_inner_parameters(root: Any) -> Iterator[_Definition]:
    """Yield the parameters of the inner functions of `root`, with the arguments of their first call from outside."""
    for inner in (node for node in ast.walk(root) if isinstance(node, ast.FunctionDef) and node is not root):
        start, end = (inner.lineno, inner.col_offset), _get_end(inner)
        statements = (node for node in root.body if not isinstance(node, ast.FunctionDef))
        calls: list[Any] = [node for item in statements for node in ast.walk(item)]
        calls = [node for node in calls if isinstance(node, ast.Call) and node.lineno > end[0]]
        rows = [call.args for call in calls if get_callee_source(call) == inner.name]
        mappings = (call for call in calls if inner.name in map(ast.unparse, call.args[1:]))  # `map_arg(items, inner)`
        for arguments in [*rows, *([_build_first_item(call.args[0])] for call in mappings)][:1]:
            yield from (_Definition(item.arg, value, start, end) for item, value in zip(inner.args.args, arguments))


def get_access_path(node: Any) -> str:
    """Return a key such as `graph.inputs[].name` for the expanded expression `node`, or `""` if it is no such chain.

    `[]` stands for any item of a container, `[0]` for one at a constant index, and `()` for the result of a call.
    """
    suffix, callee = "", get_callee_source(node)
    if isinstance(node, ast.Attribute):
        node, suffix = node.value, f".{node.attr}"
    elif isinstance(node, ast.Subscript) and get_callee_source(node.value) == "list" and node.value.args:  # type: ignore[attr-defined]
        iterable = node.value.args[0]  # type: ignore[attr-defined]
        node, suffix = iterable.func.value if get_callee_source(iterable).endswith(".values") else iterable, "[]"
    elif isinstance(node, ast.Subscript):
        index = getattr(node.slice, "value", None)
        node, suffix = node.value, f"[{index}]" if type(index) is int else "[]"
    elif callee.endswith((".get", ".pop")) and node.args:
        node, suffix = node.func.value, "[]"
    elif callee:
        node, suffix = node.func, "()"
    if not suffix:
        return node.id if isinstance(node, ast.Name) else ""
    prefix = get_access_path(node)
    return prefix and prefix + suffix


class DataFlow:
    """The local definitions and the uses in the function whose syntax tree is `root`.

    Attributes:
        parameters: The parameters of the function, by name.
        uses: The uses of each access path.
    """

    def __init__(self, root: Any) -> None:
        """Collect the definitions and uses. A parameter is redefined only by an unconditional assignment."""
        self.root = root
        self.parameters = {node.arg: node for node in ast.walk(root.args) if isinstance(node, ast.arg)}
        self._definitions = [
            definition
            for node in ast.walk(root)
            for definition in _iter_definitions(node)
            if definition.name not in self.parameters or node in root.body
        ]
        self._definitions += _iter_inner_parameters(root)
        self.uses: dict[str, list[Use]] = {}
        for parent in (node for statement in root.body for node in ast.walk(statement)):
            for node in ast.iter_child_nodes(parent):
                is_definition = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                is_definition = is_definition and not isinstance(parent, ast.AugAssign)
                if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript, ast.Call)) and not is_definition:
                    self.uses.setdefault(get_access_path(self.expand_locals(node)), []).append(Use(parent, node))
                elif isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):  # `items or []` uses `items`
                    path = get_access_path(self.expand_locals(node.values[0]))
                    self.uses.setdefault(path, []).append(Use(parent, node))

    def expand_locals(self, node: Any) -> Any:
        """Return a copy of `node` in which each local variable is replaced by its latest definition.

        A loop variable becomes the first item, `cast(T, x)` becomes `x`, and `getattr(x, "name")` becomes `x.name`.
        """
        if isinstance(node, ast.Name) and hasattr(node, "lineno"):
            position = node.lineno, node.col_offset
            definitions = [item for item in self._definitions if item.name == node.id]
            if visible := [item for item in definitions if item.start <= position < item.end]:
                value = self.expand_locals(max(visible, key=lambda item: item.start).value)
                return value if len(ast.unparse(value)) <= MAX_EXPRESSION_LENGTH else node
        callee = get_callee_source(node)
        if isinstance(node, ast.NamedExpr) or callee in ("cast", "typing.cast"):
            return self.expand_locals(node.args[1] if callee else node.value)
        if callee in ("getattr", "hasattr") and isinstance(name := getattr(node.args[1], "value", None), str):
            return ast.Attribute(self.expand_locals(node.args[0]), name, ast.Load())
        expanded = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(expanded, field, [self.expand_locals(item) if item else item for item in value])
            elif isinstance(value, ast.AST):
                setattr(expanded, field, self.expand_locals(value))
        if isinstance(node, ast.Subscript) and get_callee_source(node.value) == "list" and not hasattr(node, "lineno"):
            return _build_first_item(expanded.value.args[0])  # the iterable may have become a display
        return expanded

    def list_members(self, path: str) -> list[str]:
        """Return the suffixes, such as `.name`, `[]` or `()`, by which the function extends the access `path`."""
        suffixes = (other[len(path) :] for other in self.uses if other.startswith(path))
        return [
            suffix
            for suffix in suffixes
            if suffix in ("[]", "()") or (suffix[:1] == "." and suffix[1:].isidentifier()) or is_index(suffix)
        ]


def is_index(suffix: str) -> bool:
    """Return whether the `suffix` of an access path is a constant index."""
    return suffix[:1] == "[" and suffix[1:-1].isdigit()
