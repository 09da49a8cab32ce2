"""The values that rules are evaluated on, besides numbers, strings, None and tuples. A dtype is its name in torch."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


class Placeholder(enum.Enum):
    """A value that is not known exactly."""

    UNKNOWN = enum.auto()
    NONEMPTY_SHAPE = enum.auto()
    """A shape of which only this is known: it has more than a few elements."""
    NONZERO_SIZE = enum.auto()
    """A dimension of `NONEMPTY_SHAPE`."""


UNKNOWN = Placeholder.UNKNOWN


@dataclass(frozen=True)
class TensorValue:
    """The metadata of a tensor. Any field may be `UNKNOWN`."""

    dtype: Any
    shape: Any
    device: Any
    """The device type, such as `npu` or `cpu`."""
    is_wrapped: Any = False
    """Whether it stands for a Python number or a Scalar."""
    is_contiguous: Any = UNKNOWN
    layout: Any = "strided"
    nnz: Any = UNKNOWN


def convert_to_tensor(value: Any) -> TensorValue:
    """Return the tensor `value`, or the wrapped tensor of a number. Raises `KeyError` for any other value."""
    if isinstance(value, TensorValue):
        return value
    return TensorValue(_NUMBER_DTYPES[type(value)], (), "cpu", is_wrapped=True, is_contiguous=True)
