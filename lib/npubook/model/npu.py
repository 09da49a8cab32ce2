"""The results of analyzing torch_npu's source and git history for an API."""

from typing import Literal

from npubook.model.base import FrozenModel, SourceLine, TreeOrigin

DispatchRoute = Literal["kernel", "composite", "fallback", "unlisted"]
"""See `NpuOperator.route`."""


class NpuOperator(FrozenModel):
    """An aten operator that the API uses, and how torch_npu dispatches it."""

    name: str
    """The name of the operator, with its overload if known."""
    route: DispatchRoute
    """How the operator runs on the NPU.

    - `kernel`: torch_npu registers a kernel for it or for its structured delegate.
    - `composite`: PyTorch's composite implementation calls other operators.
    - `fallback`: no NPU kernel exists, so it falls back to the CPU kernel.
    - `unlisted`: no kernel is listed, but the list is incomplete or there is no CPU kernel to fall back to.
    """
    called_by: str | None = None
    """The composite operator that called this one in a trial call; null if the API uses this one itself."""


class MonkeyPatch(FrozenModel):
    """An assignment in torch_npu that replaces a name of torch."""

    target: str
    """The dotted name that is replaced."""
    where: SourceLine
    """The line of the assignment."""
    opt_in: bool
    """Whether the assignment is part of `transfer_to_npu`, and so applies only if that is imported."""
    own: bool
    """Whether `target` is the API, a member of it or its class, as opposed to a function that the API calls."""


class MergedCommit(FrozenModel):
    """A commit in torch_npu's history that names the API."""

    commit: str
    """The commit hash."""
    date: str
    """The date of the commit."""
    subject: str
    """The first line of the commit message."""
    branch: str
    """The branch on which the commit was found."""


class NpuAnalysis(FrozenModel):
    """What torch_npu's source and git history say about the API."""

    origin: TreeOrigin
    """The torch_npu source that was read."""
    operators: tuple[NpuOperator, ...] = ()
    """The aten operators that the API uses, each with its dispatch route."""
    has_full_kernel_list: bool | None = None
    """Whether the kernel list behind `operators` includes op-plugin's kernels; null if no list was read."""
    replacements: tuple[MonkeyPatch, ...] = ()
    """The assignments that replace the API or a function that it calls."""
    npu_form: str | None = None
    """For a `torch.cuda` name, its NPU counterpart or, for a member, that of its class."""
    transferred: bool = False
    """Whether `transfer_to_npu` replaces the API with `npu_form`."""
    commits: tuple[MergedCommit, ...] = ()
    """The newest merged commits that name the API."""
