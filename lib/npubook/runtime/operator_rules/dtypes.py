"""The names of dtypes in torch, c10 and CANN, and torch's type promotion."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)


class DtypeInfo(NamedTuple):
    """The names and the promotion properties of one dtype."""

    c10_name: str
    cann_name: str
    category: int
    byte_count: int


DTYPES = {
    "float32": DtypeInfo("Float", "DT_FLOAT", FLOATING, 4),
    "float16": DtypeInfo("Half", "DT_FLOAT16", FLOATING, 2),
    "bfloat16": DtypeInfo("BFloat16", "DT_BFLOAT16", FLOATING, 2),
    "float64": DtypeInfo("Double", "DT_DOUBLE", FLOATING, 8),
    "int8": DtypeInfo("Char", "DT_INT8", INTEGRAL, 1),
    "int16": DtypeInfo("Short", "DT_INT16", INTEGRAL, 2),
    "int32": DtypeInfo("Int", "DT_INT32", INTEGRAL, 4),
    "int64": DtypeInfo("Long", "DT_INT64", INTEGRAL, 8),
    "uint8": DtypeInfo("Byte", "DT_UINT8", INTEGRAL, 1),
    "uint16": DtypeInfo("UInt16", "DT_UINT16", INTEGRAL, 2),
    "uint32": DtypeInfo("UInt32", "DT_UINT32", INTEGRAL, 4),
    "uint64": DtypeInfo("UInt64", "DT_UINT64", INTEGRAL, 8),
    "bool": DtypeInfo("Bool", "DT_BOOL", BOOLEAN, 1),
    "complex32": DtypeInfo("ComplexHalf", "DT_COMPLEX32", COMPLEX, 4),
    "complex64": DtypeInfo("ComplexFloat", "DT_COMPLEX64", COMPLEX, 8),
    "complex128": DtypeInfo("ComplexDouble", "DT_COMPLEX128", COMPLEX, 16),
}
REAL_DTYPES = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
COMPLEX_DTYPES = {"bfloat16": "complex64", **{real: name for name, real in REAL_DTYPES.items()}}
_WIDE_UNSIGNED_DTYPES = ("uint16", "uint32", "uint64")


def promote_dtypes(first: str, second: str) -> str:
    """Return `torch.promote_types(first, second)`. Raises `LookupError` if it is undefined or a dtype is unlisted."""
    if first == second:
        return first
    lower, higher = sorted((first, second), key=lambda name: (DTYPES[name].category, DTYPES[name].byte_count))
    category = DTYPES[higher].category
    if category != FLOATING and (first in _WIDE_UNSIGNED_DTYPES or second in _WIDE_UNSIGNED_DTYPES):
        raise LookupError(f"{first} and {second} have no promoted dtype")
    if category == COMPLEX:
        return COMPLEX_DTYPES[promote_dtypes(REAL_DTYPES.get(lower, lower), REAL_DTYPES[higher])]
    if DTYPES[lower][2:] == DTYPES[higher][2:]:  # neither holds all values of the other
        return "float32" if category == FLOATING else "int16"
    return higher


def combine_categories(dtypes: Iterable[str]) -> str:
    """Return the result dtype of operands with `dtypes`, ordered from tensors with dimensions to Python numbers.

    A later operand matters only if its category is higher.
    """
    *earlier, result = dtypes
    for dtype in reversed(earlier):
        categories = DTYPES[dtype].category, DTYPES[result].category
        if categories == (FLOATING, COMPLEX):
            result = COMPLEX_DTYPES[dtype]
        elif categories[0] >= categories[1]:
            result = dtype
    return result
