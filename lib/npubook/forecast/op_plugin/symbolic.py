"""Builds the expressions of `runtime.operator_rules`, folding constants, and infers the kind of their value.

A kind is `tensor`, `tensor_list`, `scalar`, `dtype`, `device`, `string`, `list`, `number`, `dimname`, or empty if it
is unknown. The last item of an `argument` or `unknown` expression is its kind. An `unknown` with three items has an
annotation in the middle; that of a tensor list describes every element.
"""

import functools
import re

from npubook.runtime.operator_rules.dtypes import DTYPES
from npubook.runtime.operator_rules.expressions import Expression, apply_operation, evaluate_expression
from npubook.runtime.operator_rules.values import UNKNOWN as UNKNOWN_VALUE

UNKNOWN = ("unknown", "")
UNKNOWN_TENSOR = ("unknown", "tensor")
NEW_TENSOR_LIST = ("unknown", None, "tensor_list")
"""A list of tensors to which nothing has been added yet."""
ELEMENT_COUNT = ("unknown", "element_count", "number")
"""The size of a tensor or list that the implementation derives from its arguments."""
UNLESS_EMPTY = ("and", ("has_empty_argument",), UNKNOWN)
"""A condition that is assumed to be false unless a tensor argument is empty, such as `ELEMENT_COUNT == 0`."""
MAX_EXPRESSION_LENGTH = 1500
"""The longest `repr` of a variable's value. Without a limit, repeated assignments grow it exponentially."""

_TENSOR_FIELD_INDICES = {"dtype": 1, "shape": 2, "device": 3}
_EMPTINESS_TESTS = {("==", 0): True, ("<=", 0): True, ("<", 1): True, (">", 0): False, (">=", 1): False}
_RESULT_KINDS = {
    **dict.fromkeys(("dtype", "promote", "result_dtype", "real_dtype", "complex_dtype"), "dtype"),
    **dict.fromkeys(("length", "numel", "int", "float", "==", "not", "and", "or"), "number"),
    "tensor": "tensor",
    "item": "scalar",
    "device": "device",
    "shape": "list",
}
_TYPE_KINDS = (
    (r"tuple|pair|TensorOptions|TensorWrapper|Impl", ""),
    (r"Dimname", "dimname"),
    (r"Tensor(List|\S*\[)|(vector|Vector|List|ArrayRef).*Tensor", "tensor_list"),
    (r"ArrayRef|[vV]ector|array|\[", "list"),
    (r"Tensor", "tensor"),
    (r"ScalarType|TypeMeta", "dtype"),
    (r"Scalar", "scalar"),
    (r"Device", "device"),
    (r"string|\bstr\b|char", "string"),
    (r"int|Int|size_t|long|float|double|bool", "number"),
)


@functools.cache
def get_type_kind(type_name: str) -> str:
    """Return the kind of the values of `type_name`, a type of C++ or of an aten schema."""
    return next((kind for pattern, kind in _TYPE_KINDS if re.search(pattern, type_name.replace(" ", ""))), "")


def get_operation(expression: Expression) -> str:
    """Return the name of the outermost operation of `expression`; empty for a constant."""
    return expression[0] if type(expression) is tuple else ""


def is_unknown(expression: Expression) -> bool:
    """Return whether nothing but the kind of `expression` is known."""
    return type(expression) is tuple and expression[0] == "unknown"


def is_annotated(expression: Expression, kind: str) -> bool:
    """Return whether `expression` is an unknown value of `kind` that has an annotation."""
    return is_unknown(expression) and expression[2:] == (kind,)


def get_kind(expression: Expression) -> str:
    """Return the kind of the value of `expression`."""
    if isinstance(expression, str):
        return "dtype" if expression in DTYPES else "device" if expression in ("cpu", "npu") else "string"
    operation = get_operation(expression)
    if not operation:
        return "number" if isinstance(expression, int | float) else ""
    if operation in ("argument", "unknown"):
        return str(expression[-1])
    if operation == "if":
        return get_kind(expression[2]) or get_kind(expression[3])
    if operation == "list":
        return "" if len(expression) == 1 else "tensor_list" if get_kind(expression[1]) == "tensor" else "list"
    if operation in ("element", "any_element"):
        return "tensor" if get_kind(expression[1]) == "tensor_list" else ""
    return _RESULT_KINDS.get(operation, "")


def find_parameter(expression: Expression) -> str:
    """Return the aten parameter that has the dtype of the argument `expression`; empty after a cast or for a result."""
    while get_operation(expression) in ("tensor", "dtype", "item", "element"):
        expression = expression[1]
    if get_operation(expression) == "if":
        names = {find_parameter(side) for side in expression[2:]} - {""}
        return names.pop() if len(names) == 1 else ""
    return expression[1] if get_operation(expression) == "argument" else ""


def forget_value(expression: Expression) -> Expression:
    """Return an unknown value of the same kind as `expression`."""
    return ("unknown", get_kind(expression))


def limit_size(expression: Expression) -> Expression:
    """Return `expression`, with the parts that exceed `MAX_EXPRESSION_LENGTH` replaced by unknown values."""
    if get_operation(expression) == "tensor" or is_annotated(expression, "tensor_list"):
        return tuple(map(limit_size, expression))
    if get_operation(expression) in ("", "argument", "unknown") or len(repr(expression)) <= MAX_EXPRESSION_LENGTH:
        return expression
    return forget_value(expression)


def _is_constant(expression: Expression) -> bool:
    """Return whether `expression` is a constant or a list of constants."""
    return type(expression) is not tuple or (expression[0] == "list" and all(map(_is_constant, expression[1:])))


def _is_present(expression: Expression) -> bool:
    """Return whether the value of `expression` is certainly not None."""
    operation = get_operation(expression)
    if operation != "if":
        return operation in _RESULT_KINDS or operation == "list" or (not operation and expression is not None)
    _, condition, first, second = expression
    return (_is_present(first) or condition == ("not", ("is_none", first))) and (
        _is_present(second) or condition == ("is_none", second)
    )


def _is_derived_count(expression: Expression) -> bool:
    """Return whether `expression` is the number of elements of something other than an argument."""
    return expression == ELEMENT_COUNT or (
        get_operation(expression) == "numel" and get_operation(expression[1]) != "shape"
    )


def build_operation(name: str, first: Expression, *others: Expression) -> Expression:
    """Return the strict operation `name` applied to the operands `first` and `others`."""
    operands = first, *others
    if _is_derived_count(operands[0]) and (name, *operands[1:]) in _EMPTINESS_TESTS:
        assumption = UNLESS_EMPTY if _EMPTINESS_TESTS[name, operands[1]] else ("not", UNLESS_EMPTY)
        return assumption if is_unknown(operands[0]) else ("first_known", (name, *operands), assumption)
    if any(map(is_unknown, operands)):
        if name == "numel" or (name == "length" and is_annotated(operands[0], "tensor_list")):
            return ELEMENT_COUNT
        return ("unknown", _RESULT_KINDS.get(name, ""))
    if all(map(_is_constant, operands)):
        value = apply_operation(name, [evaluate_expression(operand, {}) for operand in operands])
        if value is UNKNOWN_VALUE or (isinstance(value, int | float) and not abs(value) < 2**64):
            return UNKNOWN
        if isinstance(value, int | float | str):
            return value
    inner_operation = get_operation(operands[0])
    if name == "is_none" and _is_present(operands[0]):
        return False
    if name == "length" and inner_operation == "list":
        return len(operands[0]) - 1
    if name in ("==", "promote") and len(operands) == 2 and operands[0] == operands[1] and inner_operation == "dtype":
        return True if name == "==" else operands[0]
    return (name, *operands)


def build_element(sequence: Expression, index: Expression) -> Expression:
    """Return the element `index` of `sequence`."""
    if get_operation(sequence) == "list" and type(index) is int and -len(sequence) < index < len(sequence) - 1:
        return sequence[1:][index]
    if get_operation(sequence) == "if" and type(index) is int:
        return build_choice(sequence[1], build_element(sequence[2], index), build_element(sequence[3], index))
    if is_unknown(index) or is_unknown(sequence):
        return build_any_element(sequence)
    return build_operation("element", sequence, index)


def build_any_element(sequence: Expression) -> Expression:
    """Return what is known of every element of `sequence`."""
    if is_annotated(sequence, "tensor_list") and sequence != NEW_TENSOR_LIST:
        return sequence[1]
    if get_kind(sequence) != "tensor_list":
        return UNKNOWN
    return UNKNOWN_TENSOR if is_unknown(sequence) else ("any_element", sequence)


def build_extended_list(sequence: Expression, tensor: Expression) -> Expression:
    """Return a list of unknown length, each of whose elements is `tensor` or one of those of `sequence`."""
    element = tensor if sequence == NEW_TENSOR_LIST else build_choice(UNKNOWN, build_any_element(sequence), tensor)
    return ("unknown", element, "tensor_list") if get_kind(element) == "tensor" else ("unknown", "tensor_list")


def build_field(name: str, tensor: Expression) -> Expression:
    """Return the field `name`, one of `TENSOR_FIELDS`, of `tensor`."""
    operation = get_operation(tensor)
    if operation == "tensor":
        return tensor[_TENSOR_FIELD_INDICES[name]] if name in _TENSOR_FIELD_INDICES else _get_default_field(name)
    if operation == "if":
        return build_choice(tensor[1], build_field(name, tensor[2]), build_field(name, tensor[3]))
    return build_operation(name, tensor)


def _get_default_field(name: str) -> Expression:
    """Return the field `name` of a tensor that the implementation has created."""
    return False if name == "is_wrapped" else UNKNOWN


def build_tensor(prototype: Expression, **fields: Expression) -> Expression:
    """Return a tensor like `prototype`, with the `dtype`, `shape` or `device` in `fields`."""
    return (
        "tensor",
        *(fields[name] if name in fields else build_field(name, prototype) for name in _TENSOR_FIELD_INDICES),
    )


def build_negation(condition: Expression) -> Expression:
    """Return the negation of `condition`."""
    is_double_negation = get_operation(condition) == "not" and get_operation(condition[1]) in ("==", "in", "is_none")
    return condition[1] if is_double_negation else build_operation("not", condition)


def build_junction(name: str, *conditions: Expression) -> Expression:
    """Return the conjunction (`name` is `and`) or the disjunction (`or`) of `conditions`."""
    operands: list[Expression] = []
    for condition in conditions:
        if isinstance(condition, int | float):
            if bool(condition) == (name == "or"):
                return bool(condition)
        elif get_operation(condition) == name:
            operands += condition[1:]
        else:
            operands.append(UNKNOWN if is_unknown(condition) or not get_operation(condition) else condition)
    operands = list(dict.fromkeys(operands))
    return name == "and" if not operands else operands[0] if len(operands) == 1 else (name, *operands)


def build_choice(condition: Expression, first: Expression, second: Expression) -> Expression:
    """Return `first` if `condition` holds, and otherwise `second`."""
    if isinstance(condition, int | float):
        return first if condition else second
    if first == second:
        return first
    if get_operation(first) == get_operation(second) == "tensor":
        return ("tensor", *(build_choice(condition, *pair) for pair in zip(first[1:], second[1:], strict=True)))
    if is_annotated(first, "tensor_list") and is_annotated(second, "tensor_list"):
        return first if second == NEW_TENSOR_LIST else build_extended_list(first, second[1])
    kind = get_kind(first) or get_kind(second)
    is_uninformative = is_unknown(first) or is_unknown(second) or kind not in ("tensor", "dtype")
    if (is_unknown(first) and is_unknown(second)) or (is_unknown(condition) and is_uninformative):
        return ("unknown", kind)
    return ("if", condition, first, second)
