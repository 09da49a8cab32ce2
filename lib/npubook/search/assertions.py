"""Decides from a test's source whether it checks the result or the effect of a call."""

import ast
import math
import re
from collections.abc import Container, Iterator, Sequence

from npubook.model.community_test import UsageRole
from npubook.util import python_ast
from npubook.util.python_ast import FUNCTION_NODES, get_dotted_name, get_last_name, get_root_name

_CONVERSION_FUNCTIONS = frozenset(
    ("list", "tuple", "dict", "set", "len", "str", "repr", "int", "float", "bool", "iter", "next", "sorted", "max")
) | {"min", "sum", "all", "any", "zip", "enumerate", "reversed", "isinstance", "type", "product", "partial"}
_INSERTION_METHODS = ("append", "extend", "insert", "update")
_ASSERTION_NAME = re.compile(r"(?i)^_?(assert|check(?!point)|compare)|gradcheck")
_ASSERTION_CALL = re.compile(r"self\._?(assert|check|compare)")
_CALL_STATEMENT = re.compile(r"\s*[\w.]+\(.*\)$")
_UNTRACKED_NAMES = {"self", "torch", ""}


def is_assertion(statement: ast.stmt | None, checking_helpers: Container[str] = ()) -> bool:
    """Return whether `statement` is an `assert`, or a call such as `self.assertEqual`, `check_*` or a `FileCheck`.

    A call of one of the functions named in `checking_helpers` counts too, by its bare name or on `self`.
    """
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        name = get_last_name(statement.value)
        if (callee := get_dotted_name(statement.value.func)).startswith("torch._check"):
            return False  # it declares a constraint on a symbolic value
        is_own_call = callee in (name, f"self.{name}")
        is_file_check = name == "run" and get_root_name(statement.value) == "FileCheck"
        return (is_own_call and name in checking_helpers) or bool(_ASSERTION_NAME.search(name)) or is_file_check
    return isinstance(statement, ast.Assert)


def find_checking_helpers(tree: ast.Module, lines: Sequence[str]) -> set[str]:
    """Return the names of the functions of `tree`, other than tests, that contain an assertion in `lines`."""
    return {
        node.name
        for node in python_ast.iter_statements(tree.body, include_nested=True)
        if isinstance(node, FUNCTION_NODES)
        and not node.name.startswith(("test", "__"))
        and any(map(_ASSERTION_CALL.search, lines[node.lineno : node.end_lineno]))
    }


def get_failure_message(statement: ast.stmt) -> ast.expr | None:
    """Return the message of the `assert` or the `msg` argument of the assertion `statement`, or None."""
    keywords = getattr(getattr(statement, "value", None), "keywords", ()) if is_assertion(statement) else ()
    return getattr(statement, "msg", None) or next((item.value for item in keywords if item.arg == "msg"), None)


class AssertionFinder:
    """Finds out for the expressions of one file whether their values reach an assertion."""

    def __init__(self, tree: ast.Module, lines: Sequence[str]) -> None:
        """Find the checking helpers of `tree`, whose source lines are `lines`."""
        self._lines = lines
        self._checking_helpers = find_checking_helpers(tree, lines)
        self._check_lines: dict[ast.stmt, dict[str, float]] = {}

    def classify_role(
        self, unit: ast.stmt, function: ast.AST | None, statement: ast.stmt, usage: ast.expr
    ) -> UsageRole:
        """Classify the expression `usage` in `statement` as `asserted` or `scaffolding`.

        It is `asserted` if it is in an assertion, other than in its message, or if its result or the object that it
        acts on flows into a later one. `function` is the innermost function around `statement`, and `unit` the
        outermost.
        """
        if (message := get_failure_message(statement)) and usage in ast.walk(message):
            return "scaffolding"
        if is_assertion(statement, self._checking_helpers):
            # An API such as `gradcheck` that is itself the assertion checks its arguments, and is not checked.
            return "scaffolding" if usage is getattr(getattr(statement, "value", None), "func", None) else "asserted"
        if unit not in self._check_lines:
            self._check_lines[unit] = self._compute_check_lines(unit)
        flows = _iter_flows(statement, getattr(function, "name", ""))
        variables = {name for names, value in flows if usage in _iter_sources(value) for name in names}
        if isinstance(statement, ast.Expr) and usage in _iter_sources(statement.value):
            operands = set(map(get_root_name, [statement.value, *getattr(statement.value, "args", [])[:1]]))
            variables |= {
                name for name in operands - _UNTRACKED_NAMES if not self._is_changed_next(unit, statement, name)
            }
        check_lines = (self._check_lines[unit].get(name, 0) for name in variables - _UNTRACKED_NAMES)
        return "asserted" if any(line > statement.lineno for line in check_lines) else "scaffolding"

    def _is_changed_next(self, unit: ast.stmt, statement: ast.Expr, name: str) -> bool:
        """Return whether the next use of the variable `name` after `statement` in `unit` is a call of something else.

        An assertion then shows the effect of that call, as `step` hides the effect of an optimizer's `zero_grad`.
        """
        for line in self._lines[statement.end_lineno : unit.end_lineno]:
            if name in line and re.search(rf"\b{name}\b", line) and get_last_name(statement.value) not in line:
                return bool(_CALL_STATEMENT.match(line)) and not _ASSERTION_CALL.search(line)
        return False

    def _compute_check_lines(self, unit: ast.stmt) -> dict[str, float]:
        """Return for each variable of `unit` the last line at which its value is asserted, or flows to an assertion.

        The line is infinite if the assertion is in a nested function, which can be called at any time.
        """
        statements = list(python_ast.iter_statements(getattr(unit, "body", []), include_nested=True))
        functions = [node for node in statements if isinstance(node, FUNCTION_NODES)]
        check_lines: dict[str, float] = {}
        for node in reversed(statements):
            outer = [item for item in functions if item.lineno < node.lineno <= python_ast.get_last_line(item)]
            if is_assertion(node, self._checking_helpers):
                names = set(re.findall(r"\w+", " ".join(self._lines[node.lineno - 1 : node.end_lineno])))
            else:
                flows = _iter_flows(node, outer[-1].name if outer else "")
                values = [value for targets, value in flows if any(name in check_lines for name in targets)]
                sources = (item for value in values for item in _iter_sources(value))
                names = {get_last_name(item) for item in sources if isinstance(item, ast.Name | ast.Attribute)}
            if outer:  # a parameter hides the outer variable of its name, but only its own function can assign to it
                parameters = {argument.arg for argument in outer[-1].args.args}
                check_lines |= dict.fromkeys(names - parameters - _UNTRACKED_NAMES, math.inf)
            check_lines |= dict.fromkeys(names - check_lines.keys() - _UNTRACKED_NAMES, node.lineno)
        return check_lines


def _iter_flows(statement: ast.stmt, function_name: str) -> Iterator[tuple[list[str], ast.AST]]:
    """Yield each expression whose value `statement` stores, after the names of the variables that receive it.

    A returned value is received by `function_name`, and an appended one by its container. A value that is assigned
    to an attribute is received by that attribute: an assertion on the rest of the object does not check it.
    """
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.With):
        yield from (([get_root_name(i.optional_vars)], i.context_expr) for i in statement.items if i.optional_vars)
    elif isinstance(statement, ast.Return) and value:
        yield [function_name], value
    elif isinstance(statement, ast.Expr):
        if isinstance(value, ast.Call) and get_last_name(value) in _INSERTION_METHODS:
            yield from (([get_root_name(value)], argument) for argument in value.args)
    elif value := statement.iter if isinstance(statement, ast.For) else value:
        targets = python_ast.iter_targets(statement)
        yield [item.attr if isinstance(item, ast.Attribute) else get_root_name(item) for item in targets], value


def _iter_sources(value: ast.AST) -> Iterator[ast.AST]:
    """Yield `value` and its subexpressions, except the arguments of calls other than conversions such as `list`."""
    yield value
    if isinstance(value, ast.Call):
        is_conversion = get_dotted_name(value.func).removeprefix("itertools.") in _CONVERSION_FUNCTIONS
        children: Iterator[ast.AST] = iter((value.func, *(value.args if is_conversion else ())))
    else:
        children = ast.iter_child_nodes(value)
    for child in children:
        yield from _iter_sources(child)
