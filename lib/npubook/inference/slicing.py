"""Backward slicing: which statements can affect a function's result, so that the others can be skipped."""

import ast
import functools
from collections.abc import Iterator

from npubook.inference.models.stdlib import INSERTION_METHODS
from npubook.util import python_ast


@functools.lru_cache(maxsize=4096)
def compute_backward_slice(node: python_ast.FunctionNode | ast.Lambda, field: str) -> frozenset[str]:
    """Return the names that `self.field`, or the return value if `field` is empty, can depend on in `node`.

    Names have the form that `get_defined_names` gives them. The result is empty for a lambda.
    """
    if isinstance(node, ast.Lambda):
        return frozenset()
    slice_names = {f".{field}"} if field else {"return"}
    dependencies = list(_iter_data_dependencies(node))
    while new_names := {name for defined, used in dependencies if defined & slice_names for name in used} - slice_names:
        slice_names |= new_names
    return frozenset(slice_names)


def _iter_data_dependencies(node: python_ast.FunctionNode) -> Iterator[tuple[set[str], set[str]]]:
    """Yield the names that it defines and the names that it reads, for each statement that defines any."""
    for statement in python_ast.iter_statements(node.body):
        if defined := get_defined_names(statement):
            inputs: list[ast.AST] = [statement.iter] if isinstance(statement, ast.For) else [statement]
            if isinstance(statement, ast.With):
                inputs = [item.context_expr for item in statement.items]
            yield defined, {child.id for part in inputs for child in ast.walk(part) if isinstance(child, ast.Name)}


def get_defined_names(statement: ast.stmt) -> set[str]:
    """Return the names that `statement` assigns or mutates: variables, `.field` for an attribute, or `return`."""
    if isinstance(statement, ast.Return):
        return {"return"}
    if isinstance(statement, ast.Expr):
        value = statement.value
        if isinstance(value, ast.Yield | ast.YieldFrom):
            return {"return"}
        callee = value.func if isinstance(value, ast.Call) else None
        defined = [callee.value] if isinstance(callee, ast.Attribute) and callee.attr in INSERTION_METHODS else []
    elif isinstance(statement, ast.With):
        defined = [item.optional_vars for item in statement.items if item.optional_vars]
    elif isinstance(statement, python_ast.FUNCTION_NODES):
        return {statement.name}
    else:
        defined = list(python_ast.iter_targets(statement))
    defined = [node.value if isinstance(node, ast.Subscript) else node for node in defined]
    return {f".{node.attr}" if isinstance(node, ast.Attribute) else python_ast.get_root_name(node) for node in defined}
