"""Evaluates the table expression of an `@ops`, `@modules` or `@optims` decorator for one entry."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from npubook.search.table_entries import TableEntry, find_derived_table
from npubook.util.python_ast import FunctionNode, get_dotted_name, get_last_name

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.Is: operator.eq,
    ast.NotEq: operator.ne,
    ast.IsNot: operator.ne,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_EXIT_STATEMENT = re.compile(r"return$|(self\.skipTest|raise (unittest\.)?SkipTest)\(")
_ENTRY_VARIABLE = re.compile(r"\b(op|module_info|optim_info)\.")


class _UnknownValueError(Exception):
    """The value of an expression cannot be determined from source."""


@dataclass(frozen=True)
class _SymbolicValue:
    """An object that is known only by the last name in its expression. It is truthy and is not None."""

    name: str


def is_entry_selected(table: ast.expr, entry: TableEntry, variables: Mapping[str, ast.expr]) -> bool:
    """Return whether the expression `table` certainly contains `entry`.

    `variables` maps the names that the test's class and file assign to their expressions.
    """
    try:
        return _TableEvaluator(entry, variables).contains_entry(table)
    except (_UnknownValueError, TypeError, RecursionError):
        return False


def may_skip_entry(test: FunctionNode, entry: TableEntry) -> bool:
    """Return whether `test` has a top-level `if` that skips or returns, with a condition that may hold for `entry`.

    Only the operands of `or` that read the entry's attributes count. `TEST_WITH_*` flags are assumed to be false.
    """
    for statement in test.body:
        if not (isinstance(statement, ast.If) and _EXIT_STATEMENT.match(ast.unparse(statement.body[-1]))):
            continue
        test_node = statement.test
        is_disjunction = isinstance(test_node, ast.BoolOp) and isinstance(test_node.op, ast.Or)
        for condition in getattr(test_node, "values", ()) if is_disjunction else [test_node]:
            match = _ENTRY_VARIABLE.search(ast.unparse(condition))
            try:
                if match and _TableEvaluator(entry, {}).evaluate(condition, match[1]):
                    return True
            except (_UnknownValueError, TypeError):
                return True
    return False


def has_attribute(entry: TableEntry, name: str) -> bool:
    """Return whether the attribute `name` of `entry` has a known value other than None."""
    node = entry.find_attribute(name)
    return node is not None and _convert_value(node) is not None


def _convert_value(node: ast.expr) -> Any:
    """Return the constant, tuple or `_SymbolicValue` of `node`. `x if TEST_SCIPY else None` has the value of `x`."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return tuple(map(_convert_value, node.elts))
    return _convert_value(node.body) if isinstance(node, ast.IfExp) else _SymbolicValue(get_last_name(node))


@dataclass
class _TableEvaluator:
    """Evaluates table expressions and filter conditions for `entry`; unsupported syntax raises `_UnknownValueError`."""

    entry: TableEntry
    variables: Mapping[str, ast.expr]

    def contains_entry(self, node: ast.expr) -> bool:
        """Return whether the table expression `node` contains the entry."""
        match node:
            case ast.Name(name):
                definition = self.variables.get(name) or find_derived_table(self.entry.program, name)
                return self.contains_entry(definition) if definition else name == self.entry.table
            case ast.BinOp(left, ast.Add(), right):
                return self.contains_entry(left) or self.contains_entry(right)
            case ast.ListComp(ast.Name(name), [loop]) | ast.GeneratorExp(ast.Name(name), [loop]):
                return self.contains_entry(loop.iter) and all(self.evaluate(test, name) for test in loop.ifs)
            case ast.Call(ast.Name("filter"), [ast.Lambda(ast.arguments(args=[parameter]), condition), table]):
                return self.contains_entry(table) and bool(self.evaluate(condition, parameter.arg))
            case ast.Call(function, tables) if get_last_name(function) in ("list", "tuple", "chain"):
                return any(map(self.contains_entry, tables))
        raise _UnknownValueError

    def evaluate(self, node: ast.expr, variable: str) -> Any:
        """Return the value of `node`, a part of a filter condition in which `variable` is bound to the entry."""
        match node:
            case ast.BoolOp(kind, operands):
                return (all if isinstance(kind, ast.And) else any)(self.evaluate(item, variable) for item in operands)
            case ast.UnaryOp(ast.Not(), operand):
                return not self.evaluate(operand, variable)
            case ast.Compare(left, [kind], [right]) if type(kind) in _COMPARISONS:
                return _COMPARISONS[type(kind)](self.evaluate(left, variable), self.evaluate(right, variable))
            case ast.Call(ast.Name("isinstance"), [ast.Name(name), classes]) if name == variable:
                names = set(map(get_last_name, getattr(classes, "elts", [classes])))
                return any(cls.name in names for cls in self.entry.classes)
            case ast.Call(ast.Attribute(text, "startswith"), [prefix]):
                return str.startswith(self.evaluate(text, variable), self.evaluate(prefix, variable))
            case ast.Attribute(ast.Name(name), attribute) if name == variable:
                return self._get_attribute(attribute)
            case ast.Attribute() if get_dotted_name(node).partition(".")[0] not in ("", variable):
                return _convert_value(node)
            case ast.Name(name) if name.startswith("TEST_WITH_"):
                return False
            case ast.Constant() | ast.Tuple() | ast.List() | ast.Set():
                return _convert_value(node)
        raise _UnknownValueError

    def _get_attribute(self, name: str) -> Any:
        """Return the value of the entry's attribute `name`."""
        if name in ("module_cls", "optim_cls"):
            return _SymbolicValue(self.entry.name.rpartition(".")[2])
        if name == "name":
            return self.entry.name
        if (node := self.entry.find_attribute(name)) is None:
            raise _UnknownValueError
        return _convert_value(node)
