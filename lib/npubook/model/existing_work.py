"""Chapter 2: the tests and patches that torch_npu already has."""

from npubook.model.base import FrozenModel, TreeOrigin


class RelatedPatch(FrozenModel):
    """A `test_upstream` patch of a file that contains community tests of the API."""

    path: str
    """The path of the patch in torch_npu's repository."""
    tests: tuple[str, ...]
    """The IDs of the tests that the patch changes, among the dedicated and the highest-ranked community tests that
    name the API.
    """


class ExistingWork(FrozenModel):
    """The tests and patches that torch_npu already has for the API. They do not count as community coverage."""

    origin: TreeOrigin
    """The revision of torch_npu's repository that was searched."""
    tests: tuple[str, ...]
    """The IDs of torch_npu's own tests that use the API."""
    dedicated: tuple[str, ...]
    """The subset of `tests` that is named after the API, or whose file or class is, without `copies`."""
    copies: tuple[str, ...] = ()
    """The subset of `tests` that has the file name and method name of a community test."""
    npu_form: str | None = None
    """For a `torch.cuda` API, the name in `torch.npu` if some of `tests` use that instead."""
    unconfirmed: int
    """The number of unconfirmed sites in torch_npu's tests."""
    patches: tuple[RelatedPatch, ...]
    """The patches of the files that contain the API's community tests."""

    @property
    def may_be_done(self) -> bool:
        """Whether torch_npu has its own dedicated test of the API, or a patch that changes a test of the API."""
        return bool(self.dedicated) or any(patch.tests for patch in self.patches)
