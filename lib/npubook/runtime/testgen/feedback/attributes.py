"""Finds the public attributes of the inputs that the body's conditions test, and values that change the outcome."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from ..api_body import ApiBody
from ..call_spec import CallSpec, find_assigned_names
from ..executor import SnippetEnvironment, SnippetExecutor
from ..literals import format_literal

_PUBLIC_PATH = re.compile(r"(\w+)((?:\.[a-z]\w*)+)")


def iter_compared_values(comparison: ast.Compare) -> Iterator[str]:
    """Yield source for the literals and `torch` names in `comparison`. A number comes with its two neighbours."""
    for operand in (comparison.left, *comparison.comparators):
        for item in getattr(operand, "elts", [operand])[:6]:
            if re.fullmatch(r"torch(\.\w+)+", ast.unparse(item)):
                yield ast.unparse(item)
            with contextlib.suppress(ValueError):
                value = ast.literal_eval(item)
                values = (value, value - 1, value + 1) if type(value) in (int, float) else (value,)
                yield from filter(None, map(format_literal, values))


def _iter_tested_paths(condition: Any) -> Iterator[tuple[str, str]]:
    """Yield each expression that `condition` tests, with source for a value that may decide the test."""
    if isinstance(condition, (ast.BoolOp, ast.UnaryOp)):
        for operand in ast.iter_child_nodes(condition):
            yield from _iter_tested_paths(operand)
    elif isinstance(condition, ast.Compare):
        values = [*iter_compared_values(condition), *['"invalid"'] * isinstance(condition.ops[0], ast.NotIn)]
        yield from ((ast.unparse(condition.left), value) for value in values)
    elif isinstance(condition, ast.Attribute):
        yield from ((ast.unparse(condition), value) for value in ("True", "False"))


def find_assignments(body: ApiBody) -> list[tuple[str, str, str]]:
    """Return the variable, the target template and the value of each assignment that may decide a condition of `body`.

    A loop variable stands for the last item of the attribute that it iterates over.
    """
    loops = {ast.unparse(loop.target): ast.unparse(loop.iter) for loop in body.iter_nodes(ast.For)}
    assignments = []
    for node in body.iter_nodes(ast.If, ast.IfExp, ast.Assert):
        for path, value in _iter_tested_paths(node.test):
            if match := _PUBLIC_PATH.fullmatch(path):
                iterable = _PUBLIC_PATH.fullmatch(loops.get(match[1], ""))
                variable, owner = (iterable[1], f"list({{}}{iterable[2]})[-1]") if iterable else (match[1], "{}")
                assignments.append((variable, owner + match[2], value))
    return list(dict.fromkeys(assignments))


def assign_attribute(call: CallSpec, variable: str, template: str, value: str) -> tuple[CallSpec, str] | None:
    """Return `call` with `value` assigned to the target `template` of its input `variable`, and that target.

    `variable` is `self` or a parameter. Return None if `call` has no such input.
    """
    if variable == "self" and call.receiver:
        target = template.format(call.receiver)
        return call.copy_with(setup=(*call.setup, f"{target} = {value}")), target
    for argument in call.arguments or ():
        if argument.name == variable:
            *lines, name = argument.value.split("\n")
            if not name.isidentifier():
                is_taken = variable in find_assigned_names("\n".join([*call.setup, *lines]))
                expression, name = name, "other_" * is_taken + variable
                lines.append(f"{name} = {expression}")
            target = template.format(name)
            return call.bind_argument(variable, "\n".join([*lines, f"{target} = {value}", name])), target
    return None


def is_plausible_assignment(environment: SnippetEnvironment, call: CallSpec, target: str, value: str) -> bool:
    """Return whether the setup of `call` changes `target` to a `value` of its own type, or from a callable to another.

    The owner of `target` must be a new object in each run of the setup, so that no other test sees the change.
    """
    lines = call.setup_lines
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        owners = []
        for _ in range(2):
            executor.run_lines(lines[: lines.index(f"{target} = {value}")])
            owners.append(executor.eval_expression(target.rpartition(".")[0]))
        old, new = map(executor.eval_expression, (target, value))
        is_same_kind = type(old) is type(new) or (callable(old) and callable(new))
        return owners[0] is not owners[1] and is_same_kind and bool(old != new)
    return False
