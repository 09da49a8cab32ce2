"""Expressions over the arguments of an operator, with three-valued logic.

An expression is a JSON constant, or a sequence of an operation's name and its operands, such as
`["==", ["dtype", ["argument", "self"]], "float64"]`. An operation that is undefined for its operands is unknown.
Only `first_known` can give a result for an unknown operand that a known one would contradict.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, Callable

from .dtypes import BOOLEAN, COMPLEX, COMPLEX_DTYPES, DTYPES, FLOATING, REAL_DTYPES, combine_categories, promote_dtypes
from .values import UNKNOWN, Placeholder, TensorValue, convert_to_tensor

Expression = Any
TYPICAL_ELEMENT_COUNT = 64
"""The number of elements of a `NONEMPTY_SHAPE`."""
_DEFAULT_DTYPES = {FLOATING: "float32", COMPLEX: "complex64"}


def _are_equal(left: Any, right: Any) -> Any:
    """Return whether `left` equals `right`; unknown if that depends on a placeholder or on a tensor's elements."""
    if isinstance(left, tuple) and isinstance(right, tuple):
        results = [*map(_are_equal, left, right), len(left) == len(right)]
        return False if False in results else UNKNOWN if UNKNOWN in results else True
    if left is None or right is None:
        return UNKNOWN if UNKNOWN in (left, right) else left is right
    if left is Placeholder.NONZERO_SIZE and right == 0:
        return False
    if isinstance(left, (Placeholder, TensorValue)) or isinstance(right, (Placeholder, TensorValue)):
        return UNKNOWN
    is_comparable = all(isinstance(left, kind) == isinstance(right, kind) for kind in (str, tuple))
    return left == right if is_comparable else UNKNOWN


def _contains(value: Any, items: tuple[Any, ...]) -> Any:
    """Return whether `value` equals one of `items`."""
    if type(value) in (str, int, bool) and {*map(type, items)} == {type(value)}:
        return value in items
    results = [_are_equal(value, item) for item in items]
    return True if True in results else UNKNOWN if UNKNOWN in results else False


def _divide(left: Any, right: Any) -> Any:
    """Return `left / right`, truncated as in C++ if both are integers."""
    return int(left / right) if isinstance(left, int) and isinstance(right, int) else left / right


def _compute_result_dtype(*operands: Any) -> Any:
    """Return `torch.result_type` of `operands`, which are tensors, numbers or tuples of them."""
    flattened = [item for operand in operands for item in (operand if isinstance(operand, tuple) else (operand,))]
    tensors = [convert_to_tensor(item) for item in flattened]
    if len({tensor.dtype for tensor in tensors}) == 1 and any(tensor.is_wrapped is False for tensor in tensors):
        return tensors[0].dtype
    groups: dict[int, str] = {}
    for tensor in tensors:
        if UNKNOWN in (tensor.shape, tensor.is_wrapped):
            return UNKNOWN
        priority = 2 if tensor.is_wrapped else int(tensor.shape == ())
        dtype = _DEFAULT_DTYPES.get(DTYPES[tensor.dtype].category, tensor.dtype) if tensor.is_wrapped else tensor.dtype
        groups[priority] = promote_dtypes(groups.get(priority, dtype), dtype)
    return combine_categories(groups[priority] for priority in sorted(groups))


def _can_cast(source: str, target: str) -> bool:
    """Return `torch.can_cast(source, target)`."""
    return DTYPES[source].category <= DTYPES[target].category


def _get_scalar(tensor: Any) -> Any:
    """Return the Scalar `tensor.item()`, of which only the dtype is known unless `tensor` is a number."""
    if not isinstance(tensor, TensorValue):
        return tensor
    dtype = ("bool", "int64", "float64", "complex128")[DTYPES[tensor.dtype].category - BOOLEAN]
    return TensorValue(dtype, (), "cpu", is_wrapped=True)


def _merge_values(first: Any, second: Any) -> Any:
    """Return what is known of a value that is either `first` or `second`."""
    if isinstance(first, TensorValue) and isinstance(second, TensorValue):
        return TensorValue(*(_merge_values(getattr(first, name), getattr(second, name)) for name in TENSOR_FIELDS))
    return first if type(first) is type(second) and first == second else UNKNOWN


def _apply_to_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` restricted to real numbers."""
    return lambda *values: function(*values) if all(isinstance(value, (int, float)) for value in values) else UNKNOWN


def _get_field(name: str) -> Callable[[Any], Any]:
    """Return the function that reads the field `name` of a tensor or number."""
    return lambda value: getattr(convert_to_tensor(value), name)


TENSOR_FIELDS = ("dtype", "shape", "device", "is_wrapped", "is_contiguous", "layout", "nnz")
_NUMERIC_OPERATIONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda left, right: left - right * _divide(left, right),
    "min": min,
    "max": max,
    "abs": abs,
    "sign": lambda value: UNKNOWN if math.isnan(value) else (value > 0) - (value < 0),
    "int": int,
    "float": float,
    "not": operator.not_,
}
STRICT_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _apply_to_numbers(function) for name, function in _NUMERIC_OPERATIONS.items()},
    **{name: _get_field(name) for name in TENSOR_FIELDS},
    "==": _are_equal,
    "in": _contains,
    "is_none": lambda value: value is None,
    "length": len,
    "element": lambda items, index: Placeholder.NONZERO_SIZE if items is Placeholder.NONEMPTY_SHAPE else items[index],
    "any_element": lambda items: functools.reduce(_merge_values, items),
    "numel": lambda shape: TYPICAL_ELEMENT_COUNT if shape is Placeholder.NONEMPTY_SHAPE else math.prod(shape),
    "item": _get_scalar,
    "category": lambda dtype: DTYPES[dtype].category,
    "byte_count": lambda dtype: DTYPES[dtype].byte_count,
    "cann_name": lambda dtype: DTYPES[dtype].cann_name,
    "real_dtype": lambda dtype: REAL_DTYPES.get(dtype, dtype),
    "complex_dtype": lambda dtype: dtype if dtype in REAL_DTYPES else COMPLEX_DTYPES[dtype],
    "promote": lambda *dtypes: functools.reduce(promote_dtypes, dtypes),
    "result_dtype": _compute_result_dtype,
    "can_cast": _can_cast,
}
"""The operations whose result is unknown if an operand is."""


def apply_operation(name: str, operands: list[Any]) -> Any:
    """Return the result of the strict operation `name` for the values `operands`."""
    if any(operand is UNKNOWN for operand in operands):
        return UNKNOWN
    function = STRICT_OPERATIONS[name]
    try:
        return function(*operands)
    except (TypeError, LookupError, ArithmeticError, ValueError):
        return UNKNOWN


def evaluate_condition(expression: Expression, arguments: Mapping[str, Any]) -> bool | None:
    """Return the truth value of `expression` for the described `arguments`; None if it is unknown."""
    value = evaluate_expression(expression, arguments)
    return bool(value) if isinstance(value, (int, float)) else None


def evaluate_expression(expression: Expression, arguments: Mapping[str, Any]) -> Any:
    """Return the value of `expression`, or `UNKNOWN`. `arguments` holds the values by parameter name."""
    if not isinstance(expression, (list, tuple)):
        return expression
    name, *operands = expression
    if name == "argument":
        return arguments.get(operands[0], UNKNOWN)
    if name in ("unknown", "has_empty_argument"):
        return UNKNOWN if name == "unknown" else _contains_empty_tensor(tuple(arguments.values()))
    if name in ("and", "or"):
        result: Any = name == "and"
        for operand in operands:
            truth = evaluate_condition(operand, arguments)
            if truth is (name == "or"):
                return truth
            result = UNKNOWN if truth is None else result
        return result
    if name == "if":
        truth = evaluate_condition(operands[0], arguments)
        if truth is not None:
            return evaluate_expression(operands[1 if truth else 2], arguments)
        return _merge_values(*(evaluate_expression(operand, arguments) for operand in operands[1:]))
    values = [evaluate_expression(item, arguments) if isinstance(item, (list, tuple)) else item for item in operands]
    if name == "first_known":
        return next((value for value in values if value is not UNKNOWN), UNKNOWN)
    if name == "list":
        return tuple(values)
    return TensorValue(*values) if name == "tensor" else apply_operation(name, values)


def _contains_empty_tensor(value: Any) -> bool:
    """Return whether `value` is a tensor without elements, or a tuple that contains one at any depth."""
    if isinstance(value, TensorValue):
        return isinstance(value.shape, tuple) and 0 in value.shape
    return isinstance(value, tuple) and any(map(_contains_empty_tensor, value))
