"""The revisions of op-plugin and CANN from which a version's forecast is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npubook.errors import NpubookError
from npubook.workspace import git
from npubook.workspace.trees import GitTree, Tree

OP_PLUGIN_NAME = "op-plugin"
CANN_REPOSITORIES = ("ops-math", "ops-nn", "ops-cv")


@dataclass(frozen=True)
class ForecastSources:
    """The trees of the workspace's `op_plugin:` and `cann:` clones."""

    op_plugin: GitTree | None = None
    cann: tuple[GitTree, ...] = ()
    pinned_commit: str | None = None
    """The op-plugin commit that the version's torch_npu branch pins. If the clone lacks it, its HEAD is read."""

    @property
    def missing_pin(self) -> str | None:
        """`pinned_commit` if the clone lacks it, otherwise None."""
        return self.pinned_commit if self.op_plugin and self.op_plugin.commit != self.pinned_commit else None

    @property
    def fingerprint(self) -> str:
        """The commits of all trees."""
        return " ".join(tree.commit for tree in (self.op_plugin, *self.cann) if tree)


def get_clone_name(clone: Path) -> str:
    """Return the name of the repository that `clone` holds: the last part of its remote URL, or else of its path."""
    url = git.run_command(clone, "config", "--get", "remote.origin.url").stdout.decode(errors="replace").strip()
    return Path(url or clone).name.removesuffix(".git")


def get_repository_name(tree: Tree) -> str:
    """Return the name by which citations refer to the repository of `tree`."""
    return get_clone_name(tree.root)


def find_pinned_commit(torch_npu: Tree | None) -> str | None:
    """Return the commit of the op-plugin submodule in `torch_npu`; None if it has none or is a plain directory."""
    if not isinstance(torch_npu, GitTree):
        return None
    fields = git.run_command(torch_npu.root, "ls-tree", torch_npu.commit, "third_party/op-plugin").stdout.split()
    return fields[2].decode() if fields[1:2] == [b"commit"] else None


def open_forecast_sources(op_plugin: Path | None, cann: Sequence[Path], torch_npu: Tree | None) -> ForecastSources:
    """Open the clone `op_plugin` at the commit that `torch_npu` pins, or else at HEAD, and each of `cann` at HEAD.

    Raises `NpubookError` if a path is not a git clone.
    """
    for key, path in (("op_plugin", op_plugin), *(("cann", path) for path in cann)):
        if path and not git.is_repository(path):
            raise NpubookError(f"`{key}:` {path} is not a git clone")
    cann_trees = tuple(GitTree(path, "HEAD") for path in cann)
    if op_plugin is None:
        return ForecastSources(cann=cann_trees)
    pinned_commit = find_pinned_commit(torch_npu)
    ref = pinned_commit if pinned_commit and git.find_commit(op_plugin, pinned_commit) else "HEAD"
    return ForecastSources(GitTree(op_plugin, ref), cann_trees, pinned_commit)
