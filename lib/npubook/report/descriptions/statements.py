"""Extracting the statements of each test from a file, with the file's own helpers inlined."""

import ast
import copy
import itertools
from dataclasses import dataclass

from npubook.generation.test_parser import get_case_names
from npubook.util.python_ast import (
    FUNCTION_NODES,
    PARSE_ERRORS,
    FunctionNode,
    get_dotted_name,
    get_function_body,
    get_last_name,
    list_names,
    parse_module,
)


@dataclass(frozen=True)
class ParsedTest:
    """A test method, and the helper functions that it can call, by `name` or `self.name`."""

    method: FunctionNode
    helpers: dict[str, FunctionNode]

    @property
    def docstring(self) -> str:
        """The method's docstring; empty if it has none."""
        return ast.get_docstring(self.method) or ""

    def find_delegate(self, call: ast.Call) -> FunctionNode | None:
        """Return the helper with assertions that is the only argument of `call`, or None."""
        if len(call.args) != 1 or call.keywords:
            return None
        helper = self.helpers.get(get_dotted_name(call.args[0]))
        return helper if helper and has_assertion(helper) else None

    def list_statements(self) -> list[ast.stmt]:
        """Return a copy of the method's body, with setup methods inlined and without `addCleanup` calls."""
        statements = [item for statement in get_function_body(self.method) for item in self._expand(statement)]
        relevant = (item for item in statements if not is_cleanup(item))
        return [copy.deepcopy(part) for item in relevant for part in _split_assignment(item)]

    def _expand(self, statement: ast.stmt) -> list[ast.stmt]:
        """Return the body of the method that `statement` calls without arguments; `statement` if it is no such call.

        The method must return nothing, or end by returning the variables that `statement` assigns.
        """
        call = statement.value if isinstance(statement, ast.Assign | ast.Expr) else None
        name = get_dotted_name(call.func) if isinstance(call, ast.Call) and not (call.args or call.keywords) else ""
        if not (name.startswith("self.") and name in self.helpers):
            return [statement]
        *body, last = get_function_body(self.helpers[name]) or [ast.Pass()]
        if not isinstance(statement, ast.Assign):
            has_return = any(isinstance(node, ast.Return) for node in ast.walk(self.helpers[name]))
            return [statement] if has_return else [*body, last]
        returned = _list_elements(last.value) if isinstance(last, ast.Return) and last.value else []
        pairs = itertools.zip_longest(_list_elements(statement.targets[0]), returned)
        is_renamed = not all(
            target and value and ast.unparse(target) in ("_", ast.unparse(value)) for target, value in pairs
        )
        return [statement] if is_renamed else body


def parse_test_methods(code: str) -> dict[str, ParsedTest]:
    """Return the tests in `code` by case name, and also by `Class.method`; empty if `code` has a syntax error."""
    try:
        tree = parse_module(code)
    except PARSE_ERRORS:
        return {}
    functions = {node.name: node for node in tree.body if isinstance(node, FUNCTION_NODES)}
    tests: dict[str, ParsedTest] = {}
    for class_node in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        methods = [node for node in class_node.body if isinstance(node, FUNCTION_NODES)]
        helpers = functions | {f"self.{method.name}": method for method in methods}
        for method in (method for method in methods if method.name.startswith("test")):
            tests[f"{class_node.name}.{method.name}"] = ParsedTest(method, helpers)
    return tests | {case_name: tests[name] for name, case_name in get_case_names(list(tests)).items()}


def has_assertion(node: ast.AST) -> bool:
    """Return whether `node` contains an `assert` statement, or a call of a function whose name starts with it."""
    calls = (child for child in ast.walk(node) if isinstance(child, ast.Call))
    has_call = any(get_last_name(call.func).startswith("assert") for call in calls)
    return has_call or any(isinstance(child, ast.Assert) for child in ast.walk(node))


def _list_elements(node: ast.expr) -> list[ast.expr]:
    """Return the elements of `node` if it is a tuple, and otherwise `node` alone."""
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _split_assignment(statement: ast.stmt) -> list[ast.stmt]:
    """Return `a = x` and `b = y` for `a, b = x, y`, unless `x` and `y` call one function or use `a` or `b`."""
    if not (isinstance(statement, ast.Assign) and len(statement.targets) == 1):
        return [statement]
    targets, values = _list_elements(statement.targets[0]), _list_elements(statement.value)
    is_dependent = set(list_names(statement.targets[0])) & set(list_names(statement.value))
    if is_dependent or not (1 < len(targets) == len(values) == len(set(map(get_last_name, values)))):
        return [statement]
    return [ast.Assign([target], value, lineno=statement.lineno) for target, value in zip(targets, values, strict=True)]


def is_cleanup(statement: ast.stmt) -> bool:
    """Return whether `statement` only registers a cleanup function."""
    return isinstance(statement, ast.Expr) and get_last_name(statement.value) == "addCleanup"


def get_assigned_name(statement: ast.stmt) -> str | None:
    """Return `name` for the statement `name = value`; None for any other."""
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else None
