"""Recognizes idioms of torch's source in syntax trees."""

import ast


def is_override_dispatch(node: ast.AST) -> bool:
    """Return whether `node` is the `if` statement that passes a call on to `__torch_function__`."""
    return isinstance(node, ast.If) and not node.orelse and "has_torch_function" in ast.unparse(node.test)


def get_callee_name(node: ast.AST) -> str:
    """Return the unqualified name of the function that `node` calls, or `""` if it is not a call of a name."""
    callee = node.func if isinstance(node, ast.Call) else None
    return getattr(callee, "attr", "") or getattr(callee, "id", "")
