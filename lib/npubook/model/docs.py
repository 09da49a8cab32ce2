"""Chapter 4: the entries of torch_npu's support docs."""

import re

from npubook.model.base import FrozenModel, LineRange, TreeOrigin
from npubook.model.names import ApiName


class DocEntry(FrozenModel):
    """The entry of one API on a page of the support docs."""

    version: str
    """The docs version, such as `v2.7.1`; `*` for a page that applies to all versions."""
    name: str
    """The API name as the entry spells it, possibly without `torch.` or its module."""
    path: str
    """The path of the page in torch_npu's repository."""
    lines: LineRange
    """The first and last line number of the entry."""
    support: dict[str, bool]
    """Whether the API is marked as supported, by hardware row; `*` if the entry names no hardware."""
    note: str = ""
    """The entry's remarks, such as restrictions."""
    link: str = ""
    """The URL of the API in the PyTorch manual."""
    npu_name: str = ""
    """The name under which the API is used on the NPU."""

    @property
    def prefixed_name(self) -> ApiName:
        """`name` with the prefix `torch.`. Unlike `api`, it does not restore an omitted module."""
        return ApiName(f"torch.{self.name.removeprefix('torch.')}")

    @property
    def api(self) -> str:
        """The full API name: `name` if it starts with `torch.`, otherwise `linked_api` or else `prefixed_name`."""
        return self.name if self.name.startswith("torch.") else self.linked_api or str(self.prefixed_name)

    @property
    def linked_api(self) -> str | None:
        """The full API name in `link` whose last components match those of `name`, or None."""
        suffix = "." + ".".join(self.name.removeprefix("torch.").split(".")[-2:])
        names = (name.removesuffix(".html") for name in re.findall(r"\btorch(?:\.\w+)+", self.link))
        return next(reversed([name for name in names if name.endswith(suffix)]), None)


class DocsScope(FrozenModel):
    """The part of the support docs that was searched."""

    origin: TreeOrigin
    """The revision of torch_npu's repository that was read."""
    versions: tuple[str, ...]
    """The versions that have docs."""
    unreadable: tuple[str, ...] = ()
    """The paths of the pages that could not be read."""
    versions_without_page: tuple[str, ...] = ()
    """Those of `versions` that have no page for the API's package."""
