"""What op-plugin's and CANN's sources say about an aten overload on one hardware family."""

from typing import Literal, Self

from npubook.model.base import FrozenModel


class Citation(FrozenModel):
    """The line of a repository from which a fact was read."""

    repository: str
    """The name of the repository, such as `op-plugin` or `ops-math`."""
    file: str
    """The path of the file in the repository."""
    line: int
    """The 1-based line number."""

    @classmethod
    def from_source(cls, source: str) -> Self:
        """Parse `source`, which has the form `repository/path:line`."""
        repository, _, location = source.partition("/")
        file, _, line = location.rpartition(":")
        return cls(repository=repository, file=file, line=int(line))

    @property
    def source(self) -> str:
        """The citation in the form `repository/path:line`."""
        return f"{self.repository}/{self.file}:{self.line}"


class SourceProblem(FrozenModel):
    """A source file whose facts are missing, because it is unavailable or malformed."""

    repository: str
    """The name of the repository."""
    file: str
    """The path of the file in the repository."""
    reason: str
    """Why it could not be read."""


class ParameterSupport(FrozenModel):
    """The values that one aclnn call accepts for one parameter of the aten overload."""

    name: str
    """The name of the parameter in the aten schema."""
    dtypes: tuple[str, ...] | None = None
    """The accepted dtypes by their names in torch, such as `float32`; None if unknown."""
    dtype_citation: Citation | None = None
    """The source of `dtypes`."""
    max_rank: int | None = None
    """The highest accepted number of dimensions; None if no limit was found."""
    formats: tuple[str, ...] | None = None
    """The accepted storage formats, such as `ND`; None if no limit was found."""
    limit_citations: tuple[Citation, ...] = ()
    """The sources of `max_rank` and `formats`."""


class CallSupport(FrozenModel):
    """One aclnn call of an overload's implementation."""

    function: str
    """The name of the aclnn function."""
    citation: Citation
    """The call in op-plugin."""
    parameters: tuple[ParameterSupport, ...] = ()
    """The parameters of the overload that the call receives."""


class CpuPath(FrozenModel):
    """A path of an implementation that computes on the CPU."""

    citation: Citation
    """The computation on the CPU."""
    condition: str = ""
    """The C++ condition under which the path is taken; empty if it is always taken."""
    warns: bool = False
    """Whether the path emits a warning."""


class DtypeVerdict(FrozenModel):
    """The forecast for an overload whose tensor inputs have one dtype."""

    verdict: Literal["supported", "refused", "cpu", "unknown"]
    """`cpu`: the call is accepted, and computed on the CPU."""
    function: str = ""
    """The aclnn function that decides, if one does."""
    parameter: str = ""
    """The parameter that is refused."""
    citation: Citation | None = None
    """The line that decides."""
    message: str = ""
    """The error, for `refused`."""


class OverloadSupport(FrozenModel):
    """The implementation of one aten overload on one hardware family."""

    overload: str
    """The name, such as `add.Tensor`, or `_coalesce` for a default overload."""
    family: str
    """`A2`, `A3` or `A5`."""
    layout: Literal["strided", "sparse_coo"] = "strided"
    """The layout of the tensors for which this implementation is registered."""
    citation: Citation | None = None
    """The registration in op-plugin."""
    calls: tuple[CallSupport, ...] = ()
    """The aclnn calls that it can make."""
    cpu_paths: tuple[CpuPath, ...] = ()
    """Its paths through the CPU."""
    soc_citations: tuple[Citation, ...] = ()
    """The lines at which it reads the SoC version."""
    dtypes: dict[str, DtypeVerdict] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The forecast for each dtype, in agreement with the emulating rehearsal device."""
