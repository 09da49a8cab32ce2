"""Describing the tensors and devices in a test's inputs and expected values."""

import ast
import re
from dataclasses import dataclass, replace

from npubook.report.descriptions.wording import Wording, quote_code, quote_or_name
from npubook.report.markdown import format_code
from npubook.util.python_ast import get_dotted_name, is_literal

DEVICE_VARIABLE = "device_type"
"""The variable in which a test file of the programme holds the type of the device under test."""
MAX_VALUE_LENGTH = 40
MAX_OPERAND_LENGTH = 48
_SHAPE_FACTORIES = {
    "torch.zeros": "zeros",
    "torch.ones": "ones",
    "torch.empty": "uninitialized",
    "torch.rand": "random",
    "torch.randn": "random",
}
_CONVERSIONS = {"t": "transposed", "untyped_storage": "untyped_storage"}


@dataclass(frozen=True)
class TensorExpression:
    """What an expression that creates a tensor states about it. A null field is not stated."""

    content: str
    """`data`, `range`, or a value of `_SHAPE_FACTORIES`."""
    argument: ast.expr
    """The data, the exclusive end of the range, or the shape."""
    dtype: str | None = None
    device: ast.expr | None = None
    requires_grad: bool = False


def parse_tensor(node: ast.expr) -> TensorExpression | None:
    """Return the tensor that `node` creates with a factory function and in-place or `.to()` calls; None if unknown."""
    if not isinstance(node, ast.Call):
        return None
    name, arguments = get_dotted_name(node.func), node.args
    if name == "torch.tensor" and len(arguments) == 1:
        return _apply_options(TensorExpression("data", arguments[0]), node, [])
    if name == "torch.arange" and len(arguments) == 1 and isinstance(arguments[0], ast.Constant):
        return _apply_options(TensorExpression("range", arguments[0]), node, [])
    if name in _SHAPE_FACTORIES and arguments:
        is_sequence = len(arguments) == 1 and isinstance(arguments[0], ast.Tuple | ast.List)
        shape = arguments[0] if is_sequence else ast.Tuple(arguments)
        return _apply_options(TensorExpression(_SHAPE_FACTORIES[name], shape), node, []) if is_literal(shape) else None
    if not (isinstance(node.func, ast.Attribute) and (tensor := parse_tensor(node.func.value))):
        return None
    if node.func.attr == "to":
        return _apply_options(tensor, node, arguments)
    if node.func.attr == "requires_grad_" and not (arguments or node.keywords):
        return replace(tensor, requires_grad=True)
    if node.func.attr in ("uniform_", "normal_") and tensor.content in _SHAPE_FACTORIES.values():
        return replace(tensor, content="random")
    return None


def _apply_options(tensor: TensorExpression, call: ast.Call, positional: list[ast.expr]) -> TensorExpression | None:
    """Return `tensor` with the keywords of `call` and the devices or dtypes `positional`; None for any other option."""
    options = [(keyword.arg, keyword.value) for keyword in call.keywords]
    for value in positional:
        is_device = "device" in ast.unparse(value) or isinstance(value, ast.Constant)
        is_dtype = get_dotted_name(value).startswith("torch.") or "dtype" in ast.unparse(value)
        options.append(("dtype" if is_dtype else "device" if is_device else None, value))
    for name, value in options:
        if name == "device":
            tensor = replace(tensor, device=value)
        elif name == "dtype":
            text = ast.unparse(value)
            tensor = replace(tensor, dtype=text[6:] if text.startswith("torch.") else format_code(text))
        elif name == "requires_grad" and isinstance(value, ast.Constant):
            tensor = replace(tensor, requires_grad=bool(value.value))
        else:
            return None
    return tensor


def describe_device(node: ast.expr, wording: Wording) -> str:
    """Return the name of the device that the expression `node` denotes."""
    if get_dotted_name(node) == DEVICE_VARIABLE:
        return wording.format_phrase("target_device")
    return "CPU" if isinstance(node, ast.Constant) and node.value == "cpu" else quote_or_name(node)


def describe_tensor(node: ast.expr, wording: Wording) -> str:
    """Return a noun phrase for a tensor that `node` creates, or for its view or storage; empty for any other value."""
    if tensor := parse_tensor(node):
        return _describe_new_tensor(tensor, wording)
    if isinstance(node, ast.Subscript) and (base := describe_tensor(node.value, wording)):
        return wording.format_phrase("indexed", value=base, index=format_code(f"[{ast.unparse(node.slice)}]"))
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)) or node.keywords:
        return ""
    method, base = node.func.attr, describe_tensor(node.func.value, wording)
    if base and method in _CONVERSIONS and not node.args:
        return wording.format_phrase(_CONVERSIONS[method], value=base)
    origin = node.func.value
    while isinstance(origin, ast.Call) and isinstance(origin.func, ast.Attribute) and not parse_tensor(origin):
        origin = origin.func.value
    calls = quote_code(ast.Name(ast.unparse(node).removeprefix(f"{ast.unparse(origin)}.")))
    return base and calls and wording.format_phrase("converted", value=describe_tensor(origin, wording), call=calls)


def _describe_new_tensor(tensor: TensorExpression, wording: Wording) -> str:
    """Return a noun phrase with the dtype, the device, and the short data or else the shape of `tensor`."""
    noun = wording.format_phrase("typed_tensor" if tensor.dtype else "tensor", dtype=tensor.dtype)
    content, argument = tensor.content, quote_code(tensor.argument, MAX_VALUE_LENGTH)
    is_truncated = bool(re.search("int|bool|long|short", tensor.dtype or "")) and "." in argument
    if content == "data" and (shape := _infer_shape(tensor.argument)) and (shape[1:] or is_truncated or not argument):
        content, argument = "shaped", format_code(str(tuple(shape)))
    elif content in _SHAPE_FACTORIES.values() and 0 in ast.literal_eval(tensor.argument):
        content = "empty"
    text = wording.format_phrase(f"tensor_{content}", tensor=noun, argument=argument) if argument else noun
    if tensor.device and get_dotted_name(tensor.device) != "device":  # the parameter of a helper for two devices
        key = "placed" if content in ("data", "empty") or not argument else "placed_qualified"
        text = wording.format_phrase(key, value=text, device=describe_device(tensor.device, wording))
    return wording.format_phrase("requires_grad", value=text) if tensor.requires_grad else text


def _infer_shape(data: ast.expr) -> list[int]:
    """Return the shape of the nested list literal `data`; empty if it is not one."""
    shape = []
    if is_literal(data):
        while isinstance(data, ast.List | ast.Tuple) and data.elts:
            shape.append(len(data.elts))
            data = data.elts[0]
    return shape
