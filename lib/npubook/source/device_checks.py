"""Finds the expressions that test which device is in use."""

import ast
import functools
import re

_DEVICE_CHECK = re.compile(
    r"\bis_(cuda|cpu|xpu|mps|mtia|hpu|npu|meta|xla)\b|device\.type|\bdevice_type\b|privateuse1|custom_device"
    r"|DispatchKey\.\w*(CPU|CUDA|XPU|MPS|MTIA|HPU|XLA|Meta|PrivateUse)"
    r"|torch\.(cuda|xpu|mps|mtia|accelerator)\b|['\"](cpu|cuda|xpu|mps|hpu|npu|mtia|xla|meta)['\"]"
)
_NPU_BACKEND = re.compile(r"private_?use_?(1|one)|custom_(backend|device)|(?<![a-z])npu(?![a-z])", re.I)


def names_npu_backend(code: str) -> bool:
    """Return whether `code` refers to the NPU or to PrivateUse1, the backend as which torch_npu registers."""
    return bool(_NPU_BACKEND.search(code))


@functools.cache
def find_device_checks(node: ast.AST) -> list[ast.expr]:
    """Return the expressions in `node` that test a device: conditions, and predicates that are returned or assigned."""
    tests: list[ast.expr] = []
    for child in ast.walk(node):
        if isinstance(child, ast.If | ast.IfExp | ast.Assert | ast.While):
            tests.append(child.test)
        elif isinstance(child, ast.Return | ast.Assign) and child.value and _is_predicate(child.value):
            tests.append(child.value)
    return [_narrow_check(test) for test in tests if _mentions_device(test)]


def _mentions_device(node: ast.expr) -> bool:
    """Return whether the source of `node` names a device or a device's type."""
    return bool(_DEVICE_CHECK.search(ast.unparse(node)))


def _narrow_check(test: ast.expr) -> ast.expr:
    """Return the operand of `test` that names a device, so that a condition of several lines is cited at that one."""
    operands = [value for value in test.values if _mentions_device(value)] if isinstance(test, ast.BoolOp) else []
    operands.sort(key=lambda operand: not names_npu_backend(ast.unparse(operand)))
    return _narrow_check(operands[0]) if operands else test


def _is_predicate(node: ast.expr) -> bool:
    """Return whether `node` is a comparison or reads a name that starts with `is_`, or combines such expressions."""
    if isinstance(node, ast.BoolOp):
        return any(_is_predicate(value) and _mentions_device(value) for value in node.values)
    if isinstance(node, ast.UnaryOp):
        return _is_predicate(node.operand)
    member = node.func if isinstance(node, ast.Call) else node
    return isinstance(node, ast.Compare) or (isinstance(member, ast.Attribute) and member.attr.startswith("is_"))
