"""Formats expressions and types for prose, and splits a test into clauses."""

import ast
import copy
import re
from collections.abc import Iterable, Iterator

from npubook.model.condition import Clause
from npubook.util.python_ast import FunctionNode, get_last_name

MAX_EXPRESSION_LENGTH = 72
_NEGATED_OPERATORS: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}


def format_expression(node: ast.AST, max_length: int = MAX_EXPRESSION_LENGTH) -> str:
    """Return the source of `node`. Beyond `max_length`, arguments become `...`, the innermost first, then it is cut."""
    if len(text := _unparse(node)) <= max_length:
        return text
    node = copy.deepcopy(node)
    for call in reversed([child for child in ast.walk(node) if isinstance(child, ast.Call)]):
        if len(ast.unparse(call)) - len(ast.unparse(call.func)) > len("(...)") * 3:
            call.args, call.keywords = [ast.Constant(...)], []
            if len(text := _unparse(node)) <= max_length:
                return text
    return text[:max_length].rpartition(" ")[0] + " …"


def _unparse(node: ast.AST) -> str:
    """Return the source of `node`, without the second parentheses of a generator that is the only argument."""
    text = ast.unparse(node)
    for generator in (child for child in ast.walk(node) if " for " in text and isinstance(child, ast.GeneratorExp)):
        text = text.replace(f"({ast.unparse(generator)})", ast.unparse(generator))
    return text


def format_type(annotation: str) -> str:
    """Return the source `annotation` without quotes, and with built-in names for a stub's aliases, such as `_int`."""
    if re.fullmatch(r"'[^']*'", annotation):
        annotation = annotation[1:-1]
    return re.sub(r"(?<![\w.])(?:builtins\.|_)(int|float|bool|str|complex|dtype|device|layout)\b", r"\1", annotation)


def join_types(annotations: Iterable[str]) -> str | None:
    """Return the union of the source `annotations` as `a | b`, each member once; None if there is none."""
    members = (
        member for text in annotations for member in _iter_union_members(ast.parse(text.lstrip("*"), mode="eval").body)
    )
    return " | ".join(sorted(dict.fromkeys(members), key=lambda member: member == "None")) or None


def _iter_union_members(node: ast.expr) -> Iterator[str]:
    """Yield the formatted types of which the annotation `node` is the union."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        members = [node.left, node.right]
    elif isinstance(node, ast.Subscript) and get_last_name(node) in ("Union", "Optional"):
        members = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        members = [*members, ast.Constant(None)] if get_last_name(node) == "Optional" else members
    else:
        yield format_type(ast.unparse(node))
        return
    for member in members:
        yield from _iter_union_members(member)


def list_tested_types(node: ast.AST) -> tuple[str, ...]:
    """Return the classes that `node` tests for if it is a call of `isinstance`, or else an empty tuple."""
    if not (isinstance(node, ast.Call) and get_last_name(node) == "isinstance" and len(node.args) == 2):
        return ()
    classes = node.args[1].elts if isinstance(node.args[1], ast.Tuple) else [node.args[1]]
    return tuple(format_type(ast.unparse(item)) for item in classes)


def split_test(test: ast.expr, is_true: bool) -> tuple[Clause, ...]:
    """Return the clauses that all hold exactly if the truth value of `test` is `is_true`."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return split_test(test.operand, not is_true)
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == is_true:
        return tuple(clause for value in test.values for clause in split_test(value, is_true))
    if isinstance(test, ast.Constant) and bool(test.value) == is_true:
        return ()
    if isinstance(test, ast.Call) and (types := list_tested_types(test)):
        subject = format_expression(test.args[0])
        return (Clause(kind="instance" if is_true else "not_instance", subject=subject, types=types),)
    if isinstance(test, ast.Compare) and len(test.ops) == 1:
        operator = type(test.ops[0])
        if operator in (ast.Is, ast.IsNot) and ast.unparse(test.comparators[0]) == "None":
            is_none = (operator is ast.Is) == is_true
            return (Clause(kind="none" if is_none else "not_none", subject=format_expression(test.left)),)
        if not is_true and operator in _NEGATED_OPERATORS:
            return split_test(ast.Compare(test.left, [_NEGATED_OPERATORS[operator]()], test.comparators), True)
    subject = format_expression(test, 2 * MAX_EXPRESSION_LENGTH)
    if isinstance(test, ast.Compare | ast.BoolOp):
        return (Clause(kind="holds" if is_true else "fails", subject=subject),)
    return (Clause(kind="true" if is_true else "false", subject=subject),)


def list_parameter_names(function: FunctionNode | ast.Lambda) -> set[str]:
    """Return the names of the parameters of `function`."""
    return {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
