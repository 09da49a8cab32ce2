"""Models the constants, functions and methods of CANN's SDK, which the operator repositories do not contain."""

import zlib

from npubook.forecast.cann.domains import DTYPES, DTYPES_BY_CANN_NAME, FAMILY, PRIVATE_FORMATS, Variable
from npubook.forecast.cann.values import (
    NO_LOCATION,
    Argument,
    Location,
    Property,
    Structure,
    Symbol,
    Value,
    apply_operator,
    build_test,
    check_membership,
    choose_value,
    map_pairs,
)

_SOC_NUMBERS = {"910": 1, "910B": 2, "910_93": 3, "910_95": 4, "950": 4, "910E": 5}
"""The order of `SocVersion`, on which range tests rely. Every other SoC sorts after these."""
_IS_A5 = build_test(FAMILY, ("A5",), NO_LOCATION)
_IS_A2 = build_test(FAMILY, ("A2",), NO_LOCATION)
_PLATFORM_PROPERTIES = {
    "GetCurNpuArch": choose_value(_IS_A5, 3510, 2201),
    "GetSocVersion": choose_value(
        _IS_A5, _SOC_NUMBERS["950"], choose_value(_IS_A2, _SOC_NUMBERS["910B"], _SOC_NUMBERS["910_93"])
    ),
}
_COMPLEX_DTYPES = tuple(dtype for dtype in DTYPES if str(dtype).startswith("complex"))
_FLOATING_DTYPES = tuple(dtype for dtype in DTYPES if "float" in str(dtype))
_INTEGER_DTYPES = tuple(dtype for dtype in DTYPES if "int" in str(dtype))
_CATEGORY_TESTS: dict[str, Value] = {
    "IsComplexType": _COMPLEX_DTYPES,
    "IsFloatingType": _FLOATING_DTYPES,
    "IsPrivateFormat": tuple(PRIVATE_FORMATS),
}
_IDENTITY_FUNCTIONS = frozenset(
    (
        "Contiguous",
        "likely",
        "unlikely",
        "DataType",
        "ToOpDataType",
        "GetPrimaryFormat",
        "move",
        "begin",
        "size_t",
        "int64_t",
        "uint64_t",
    )
)
SETTER_SUBJECTS = {"SetDataType": "dtype", "SetViewShape": "shape", "SetStorageFormat": "format"}
"""The methods that modify a tensor argument, and the property that each makes unknown."""
GETTER_SUBJECTS = {"GetDataType": "dtype", "GetViewShape": "shape", "GetStorageFormat": "format"}


def get_constant(qualified_name: str, name: str) -> Value:
    """Return the value of the SDK's enumerator `qualified_name`, whose last component is `name`, or None."""
    if name.startswith("DT_") and (qualified_name != name or name[3:] in DTYPES_BY_CANN_NAME or name == "DT_UNDEFINED"):
        return DTYPES_BY_CANN_NAME.get(name[3:], name)
    if name.startswith("ACL_") and name[4:] in DTYPES_BY_CANN_NAME:
        return DTYPES_BY_CANN_NAME[name[4:]]
    if name.startswith("FORMAT_"):
        return name.removeprefix("FORMAT_")
    if name.startswith("DAV_") and name[4:].isdigit():
        return int(name[4:])
    if "SocVersion::" in qualified_name:
        return _SOC_NUMBERS.get(name.removeprefix("ASCEND")) or _compute_enumerator_number(name)
    if name.startswith("ACLNN_ERR"):
        return _compute_enumerator_number(name)
    return 0 if name in ("ACLNN_SUCCESS", "ACL_SUCCESS", "OK") else None


def _compute_enumerator_number(name: str) -> int:
    """Return a large number that distinguishes the enumerator `name` from others."""
    return 1000 + zlib.crc32(name.encode())


def _promote_dtypes(left: Value, right: Value) -> Value:
    """Return the promoted dtype of two values that are not choices."""
    if left == right and isinstance(left, str | Symbol):
        return left
    if isinstance(left, Symbol) and isinstance(right, Symbol):
        return Symbol(Variable("dtype", tuple(sorted({*left.variable.parameters, *right.variable.parameters}))))
    return None


def call_function(name: str, arguments: list[Value], location: Location) -> Value:
    """Return the result of the SDK or standard library function `name`; None if it is not modelled."""
    if name in ("IsRegBase", "IsRegbase") and not arguments:
        return _IS_A5
    if not arguments:
        return None
    first = arguments[0]
    if name in _IDENTITY_FUNCTIONS:
        return first
    if name in _CATEGORY_TESTS:
        return check_membership(first, _CATEGORY_TESTS[name], location)
    if name == "IsIntegralType":
        includes_bool = arguments[1] if len(arguments) > 1 else 0
        dtypes = choose_value(includes_bool, (*_INTEGER_DTYPES, "bool"), _INTEGER_DTYPES)
        return check_membership(first, dtypes, location)
    if name == "end":
        return 0
    if name == "find" and len(arguments) == 3:
        return check_membership(arguments[2], first, location)
    if len(arguments) != 2:
        return None
    if name == "CheckType":
        return check_membership(first, arguments[1], location)
    return map_pairs(first, arguments[1], _promote_dtypes) if name == "PromoteType" else None


def get_platform_property(method: str) -> Value:
    """Return the result of `method` of the platform information by hardware family; None for any other method."""
    return _PLATFORM_PROPERTIES.get(method)


def call_method(target: Value, name: str, arguments: list[Value], location: Location) -> Value:
    """Return the result of the method or field `name` of `target`, which is not a choice; None if unknown."""
    if type(target) is Argument:
        return _call_argument_method(target, name, arguments, location)
    if type(target) is Structure:
        return target.fields.get(name)
    if type(target) is Property and target.name == "shape":
        rank = Symbol(Variable("rank", (target.parameter,)))
        if name == "IsScalar":
            return apply_operator("==", rank, 0, location)
        if name == "GetShapeSize":
            return Property("element_count", target.parameter)
        return rank if name == "GetDimNum" else None
    return _call_list_method(target, name, arguments, location) if isinstance(target, tuple) else None


def _call_argument_method(argument: Argument, name: str, arguments: list[Value], location: Location) -> Value:
    """Return the result of the method `name` of a tensor, a scalar, a tensor list or an integer array."""
    parameters = (argument.name,)
    if argument.kind == "tensor_list":
        if name == "Size":
            return Property("length", argument.name)
        return Argument(argument.name, "tensor") if name == "[]" and arguments == [0] else None
    if argument.kind == "int_array":
        if name == "[]" and len(arguments) == 1 and isinstance(arguments[0], int) and arguments[0] >= 0:
            return Symbol(Variable("element", parameters, arguments[0]))
        return Symbol(Variable("length", parameters)) if name == "Size" else None
    if name == "GetDataType" and argument.kind != "other":
        return Symbol(Variable("dtype", parameters))
    if argument.kind == "scalar" and name in ("ToFloat", "ToDouble"):
        return Symbol(Variable("sign", parameters))
    if argument.kind != "tensor":
        return None
    if name == "GetViewShape":
        return Property("shape", argument.name)
    if name in ("GetStorageFormat", "GetViewFormat"):
        return Symbol(Variable("format", parameters))
    if name in ("Size", "Numel"):
        return Property("element_count", argument.name)
    return build_test(Variable("is_empty", parameters), (True,), location) if name == "IsEmpty" else None


def _call_list_method(elements: tuple[Value, ...], name: str, arguments: list[Value], location: Location) -> Value:
    """Return the result of the method `name` of a list, set or map. The end iterator is 0, and any other is not."""
    if name in ("begin", "cbegin"):
        return elements
    if name in ("end", "cend"):
        return 0
    if name in ("size", "empty"):
        return len(elements) if name == "size" else int(not elements)
    if name == "second" and len(elements) == 2:
        return elements[1]
    if name not in ("find", "count", "[]") or len(arguments) != 1:
        return None
    pairs = [element for element in elements if isinstance(element, tuple) and len(element) == 2]
    if name == "[]":
        index = arguments[0]
        return elements[index] if not pairs and isinstance(index, int) and 0 <= index < len(elements) else None
    if not pairs:
        return check_membership(arguments[0], elements, location)
    matching_pair: Value = 0
    for pair in pairs:
        matching_pair = choose_value(apply_operator("==", arguments[0], pair[0], location), pair, matching_pair)
    return matching_pair if name == "find" else None
