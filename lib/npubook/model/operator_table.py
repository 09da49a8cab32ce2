"""The table of cases in the generated test file of a tensor operator or a module."""

from typing import Literal

from npubook.model.base import FrozenModel

CaseCategory = Literal[
    "basic", "option", "shape", "broadcast", "scalar", "promotion", "layout", "values", "out", "error"
]


class OperatorCase(FrozenModel):
    """One call, which runs on the CPU and on the device. Dtypes have their names in torch, such as `float32`."""

    name: str
    """The key in the file's `CASES` or `ERROR_CASES`, which a failed subtest reports as `case`."""
    call: str
    """The source of the call, in which `make` creates the inputs."""
    category: CaseCategory
    """The aspect in which the call differs from the basic one."""
    input_class: str
    """The class of input within `category`, such as `empty`, `nan` or `cpu_scalar`."""
    subject: str = ""
    """The parameter that the case varies, if it is a single one."""
    shapes: dict[str, tuple[int, ...]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The shape of each tensor argument by parameter; for a sequence, that of its first tensor."""
    options: dict[str, str] = {}  # noqa: RUF012
    """The source of each other argument, by parameter."""
    dtypes: tuple[str, ...] = ()
    """The dtypes with which the case runs; empty for an error case."""
    gradient_dtypes: tuple[str, ...] = ()
    """Those of `dtypes` for which the gradients are compared."""
    has_layouts: bool = False
    """Whether the case also runs with the non-contiguous layouts of the table."""
    error: str = ""
    """The name of the exception that an error case expects."""


class OperatorTable(FrozenModel):
    """The cases of an operator's test file, and what is asserted for each."""

    cases: tuple[OperatorCase, ...]
    """The valid calls, and then the invalid ones."""
    dtypes: tuple[str, ...]
    """The dtypes with which at least one case runs."""
    gradient_dtypes: tuple[str, ...] = ()
    """The dtypes for which gradients are compared."""
    layouts: tuple[str, ...] = ()
    """The non-contiguous layouts of the inputs: `transposed`, `strided` and `offset`."""
    tolerances: dict[str, float] = {}  # noqa: RUF012
    """The relative and absolute tolerance by the result's dtype, where PyTorch's default is widened."""
    gradient_tolerances: dict[str, float] = {}  # noqa: RUF012
    """The same for gradients."""
    checks: tuple[str, ...] = ()
    """The kinds of assertion, such as `value`, `stride`, `alias`, `inputs`, `gradient` or `statistics`."""
    refused_dtypes: tuple[str, ...] = ()
    """The dtypes that the CPU accepts and the rehearsal device refuses, as forecast or as configured."""
    excluded_dtypes: tuple[str, ...] = ()
    """The dtypes that were removed on request."""
    excluded_cases: tuple[str, ...] = ()
    """The names of the cases that were removed on request."""
