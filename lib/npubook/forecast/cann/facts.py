"""What CANN's operator repositories say about an aclnn function."""

from dataclasses import dataclass
from typing import Literal

from npubook.model.forecast import Citation, SourceProblem
from npubook.model.hardware import HARDWARE_FAMILIES

FAMILIES = tuple(HARDWARE_FAMILIES)
MAX_RANK = 16
"""The highest rank that a condition distinguishes; it stands for every higher rank too."""

ParameterKind = Literal["tensor", "tensor_list", "scalar", "int_array", "other"]
SourceKind = Literal["check", "definition", "docs"]
"""The C++ of `aclnnXGetWorkspaceSize`, the operator's `*_def.cpp`, or its page; in descending order of reliability."""
Subject = Literal[
    "dtype",
    "rank",
    "format",
    "is_empty",
    "is_null",
    "has_same_dtype",
    "has_same_rank",
    "value",
    "length",
    "element",
    "sign",
]


@dataclass(frozen=True)
class Condition:
    """A test that holds if the `subject` of the arguments for `parameters` is one of `values`.

    - `dtype`: a name in torch. With several parameters, `torch.promote_types` of their dtypes. That of a scalar is
      `bool`, `int64`, `float64` or `complex128`; that of an `aclDataType` parameter is its value.
    - `rank`: the number of dimensions, at most `MAX_RANK`.
    - `format`: the storage format, such as `ND` or `NCHW`.
    - `is_empty`, `is_null`, `has_same_dtype` and `has_same_rank` (two parameters): a bool.
    - `value`: the value of an integer or bool parameter, as an int clamped to `-MAX_RANK..MAX_RANK`.
    - `length`, `element`: the length of an integer array and its element at `index`, clamped likewise.
    - `sign`: -1, 0 or 1, of a floating-point parameter or the value of a scalar; NaN has none.

    A tensor list stands for its first tensor. Only `is_null` can hold for a null argument. A condition on an argument
    that the caller cannot determine does not hold.
    """

    subject: Subject
    parameters: tuple[str, ...]
    values: frozenset[str | int]
    index: int = 0


@dataclass(frozen=True)
class Rejection:
    """The function returns an error if all `conditions` hold. An exemption is one more condition.

    Without conditions, the function does not support the family.
    """

    conditions: tuple[Condition, ...]
    citation: Citation
    source: SourceKind


@dataclass(frozen=True)
class Limit:
    """The values of one property that a parameter accepts for at least some values of the other arguments."""

    accepted: frozenset[str | int]
    citation: Citation
    source: SourceKind
    promoted_with: tuple[str, ...] = ()
    """The other parameters, if the check applies to their promoted dtype and not to this parameter's own."""
    has_exemptions: bool = False
    """Whether other values pass in special cases, such as an empty tensor."""


@dataclass(frozen=True)
class Parameter:
    """A parameter of `aclnnXGetWorkspaceSize`. The limits summarize the rejections for display; None is unknown."""

    name: str
    kind: ParameterKind
    dtypes: Limit | None = None
    ranks: Limit | None = None
    formats: Limit | None = None


@dataclass(frozen=True)
class CannFunction:
    """An aclnn function on one hardware family."""

    name: str
    """The name without `GetWorkspaceSize`, such as `aclnnAdd`."""
    citation: Citation
    """The signature."""
    parameters: tuple[Parameter, ...]
    """The parameters in order, without the trailing workspace size and executor."""
    rejections: tuple[Rejection, ...]
    """Every known cause of an error, in the order of the checks. These, not the limits, decide about a call."""


@dataclass(frozen=True)
class CannFacts:
    """The result of reading CANN's operator repositories."""

    functions: dict[str, dict[str, CannFunction]]
    """The functions by family, then by name."""
    problems: tuple[SourceProblem, ...]
