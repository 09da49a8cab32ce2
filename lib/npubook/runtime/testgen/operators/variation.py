"""A candidate row of the table of cases, and a row that was validated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from .calls import OperatorCall
from .probing import Verdict

CATEGORIES = {
    "basic": ("basic",),
    "option": ("option",),
    "shape": ("zero_dim", "single_element", "empty", "rank", "high_rank", "size", "large"),
    "broadcast": ("broadcast",),
    "scalar": ("python_scalar", "zero_dim_operand", "cpu_scalar"),
    "promotion": ("mixed_dtypes", "index_dtype"),
    "layout": ("transposed", "expanded", "channels_last", "conjugate", "negative_view", "same_tensor"),
    "values": (
        *("nan", "infinity", "zeros", "repeated", "negative", "wide_range", "huge", "tiny"),
        *("large_integers", "integer_limits"),
    ),
    "out": ("out", "out_resized", "out_layout", "out_dtype"),
    "error": ("invalid_dim", "invalid_shape", "invalid_option", "invalid_dtype", "upstream_error"),
}
"""The input classes of each category, in the order of a table."""


@dataclass(frozen=True)
class Variation:
    """A case that differs from the basic call in one respect."""

    name: str
    input_class: str
    priority: float
    """Cases with a lower value are added first."""
    calls: Sequence[OperatorCall]
    """Alternative forms, of which the first valid one is used, unless another is valid for more dtypes."""
    subject: str = ""
    """The parameter that is varied."""
    dtypes: Sequence[str] | None = None
    """The dtypes to which the case applies; None for all."""
    gradient_dtypes: Sequence[str] | None = None
    has_layouts: bool = True


@dataclass(frozen=True)
class TableRow:
    """A validated case. `error` is the name of the exception that an error case expects."""

    name: str
    input_class: str
    call: OperatorCall
    verdict: Verdict = field(default_factory=Verdict)
    subject: str = ""
    error: str = ""

    @property
    def category(self) -> str:
        """The key of `CATEGORIES` that has `input_class`."""
        return next(category for category, classes in CATEGORIES.items() if self.input_class in classes)
