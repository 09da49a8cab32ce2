"""The finite sets of values over which conditions range, and their names in CANN."""

from typing import NamedTuple

from npubook.forecast.cann.facts import FAMILIES, MAX_RANK

_SAME_NAMES = "float16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex32 complex64 complex128"
DTYPES_BY_CANN_NAME = {
    **{name.upper(): name for name in (*_SAME_NAMES.split(), "float8_e5m2", "float8_e4m3fn")},
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "BF16": "bfloat16",
}
"""The names in torch by the names in CANN, less the prefix `DT_`. A dtype that is not listed is never rejected."""
DTYPES: frozenset[str | int] = frozenset(DTYPES_BY_CANN_NAME.values())
BASE_FORMATS: frozenset[str | int] = frozenset(("ND", "NCL", "NCHW", "NCDHW"))
"""The formats of tensors that were not converted explicitly."""
PUBLIC_FORMATS = BASE_FORMATS | {"NHWC", "NDHWC", "NLC", "HWCN", "DHWCN"}
PRIVATE_FORMATS: frozenset[str | int] = frozenset(("NC1HWC0", "NDC1HWC0", "FRACTAL_Z", "FRACTAL_Z_3D", "FRACTAL_NZ"))
DOMAINS: dict[str, frozenset[str | int]] = {
    "family": frozenset(FAMILIES),
    "dtype": DTYPES,
    **dict.fromkeys(("rank", "length"), frozenset(range(MAX_RANK + 1))),
    "sign": frozenset((-1, 0, 1)),
    "format": PUBLIC_FORMATS | PRIVATE_FORMATS,
    **dict.fromkeys(("value", "element"), frozenset(range(-MAX_RANK, MAX_RANK + 1))),
    **dict.fromkeys(("is_empty", "is_null", "has_same_dtype", "has_same_rank"), frozenset((False, True))),
}


class Variable(NamedTuple):
    """A property of the arguments, as in `Condition`, or the hardware family."""

    subject: str
    parameters: tuple[str, ...]
    element_index: int = 0


FAMILY = Variable("family", ())
