"""The forecast for one API: its dtypes and limits on each hardware family. It is never evidence of NPU support."""

from typing import Literal, get_args

from npubook.model.base import FrozenModel
from npubook.model.forecast import Citation, OverloadSupport, SourceProblem

FORECAST_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "bool"),
)
ForecastVerdict = Literal["refused", "partial", "unknown", "cpu", "supported"]
"""See `ForecastCell.verdict`."""
VERDICT_ORDER = get_args(ForecastVerdict)
"""From the least to the most favourable."""


class ForecastCell(FrozenModel):
    """The forecast for inputs of one dtype on one hardware family."""

    verdict: ForecastVerdict
    """What the sources predict.

    - `supported`: no check that was read refuses the dtype.
    - `cpu`: an operator is passed to the CPU, whose own dtype limits are not read.
    - `partial`: some overloads, paths or operators that may be called refuse the dtype, and others do not.
    - `refused`: every known path refuses the dtype.
    - `unknown`: a link from the API to a dtype check was not resolved.
    """
    overload: str = ""
    """The aten overload that decides."""
    function: str = ""
    """The aclnn function that decides, if one does."""
    parameter: str = ""
    """The parameter that is refused."""
    citation: Citation | None = None
    """The line that decides; null if the overload has no NPU kernel, or the verdict is unknown."""


class SourceRevision(FrozenModel):
    """The commit at which a repository was read."""

    repository: str
    """The name of the repository."""
    commit: str
    """The commit hash."""


class ApiForecast(FrozenModel):
    """What op-plugin's and CANN's sources predict for the operators of an API."""

    basis: Literal["forecast"] = "forecast"
    """Always `forecast`."""
    sources: tuple[SourceRevision, ...]
    """The repositories that were read: op-plugin, then CANN's."""
    missing_pin: str | None = None
    """The op-plugin commit that torch_npu pins, if the clone lacks it and another was read."""
    operators: tuple[str, ...] = ()
    """The aten operators from which the forecast starts: the API's own, or those that it may call."""
    covers_api: bool = False
    """Whether the API is an operator, or a function or module that only calls operators on the device."""
    matrix: dict[str, dict[str, ForecastCell]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The forecast by hardware family and dtype; empty if no aclnn call or CPU fallback was found."""
    overloads: tuple[OverloadSupport, ...] = ()
    """The implementations of the first overloads that are reached, on each family, without their `dtypes`."""
    problems: tuple[SourceProblem, ...] = ()
    """The first source files that could not be read."""
    problem_count: int = 0
    """The number of source files that could not be read."""

    def list_dtypes(self, family: str, verdict: ForecastVerdict) -> list[str]:
        """Return the dtypes that have `verdict` on `family`."""
        return [dtype for dtype, cell in self.matrix.get(family, {}).items() if cell.verdict == verdict]

    def computes_on_cpu_silently(self, family: str) -> bool:
        """Return whether every dtype that `family` accepts takes a path through the CPU that prints no warning."""
        paths = (path for overload in self.overloads if overload.family == family for path in overload.cpu_paths)
        silent_citations = {path.citation for path in paths if not path.warns}
        cells = [cell for cell in self.matrix.get(family, {}).values() if cell.verdict != "refused"]
        return (
            self.covers_api
            and bool(cells)
            and all(cell.verdict == "cpu" and cell.citation in silent_citations for cell in cells)
        )
