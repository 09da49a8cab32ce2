"""Lookup of the Ascend/pytorch branch that the tests and patches for a PyTorch version target."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from npubook.errors import NpubookError, UnreadableFileError
from npubook.model.names import MASTER_BRANCH, Release, list_version_aliases
from npubook.workspace import git
from npubook.workspace.trees import DirectoryTree, GitTree, Tree

CI_BRANCH = "ci-test"
FIRST_RELEASE_ON_MASTER = (2, 13)
"""From this release on, torch_npu is built from master. It is the fallback if `version.txt` is unreadable."""


@dataclass(frozen=True)
class TargetBranch:
    """The Ascend/pytorch branch for one PyTorch version."""

    name: str
    """The branch that a pull request targets."""
    tree: Tree | None
    """Its files or, if the clone lacks it, those of master. None without `torch_npu:`."""
    is_missing: bool = False
    """The clone lacks the branch, so its existing tests and patches are unknown."""


def open_master_tree(location: Path | None) -> Tree | None:
    """Return the master branch (or else HEAD) of the clone at `location`, or the files of a plain directory.

    Returns None if `location` is None. Raises `NpubookError` if it is not a directory.
    """
    if location is None:
        return None
    if not location.is_dir():
        raise NpubookError(f"`torch_npu:` {location} is not a directory")
    if not git.is_repository(location):
        return DirectoryTree(location)
    return open_branch_tree(location, MASTER_BRANCH) or GitTree(location, "HEAD")


def open_branch_tree(clone: Path, name: str) -> GitTree | None:
    """Return the newest local or remote branch called `name` in `clone`, or None if there is none."""
    branch = git.find_branch(clone, name)
    return GitTree(clone, *branch) if branch else None


def find_target_branch(location: Path | None, version: str) -> TargetBranch:
    """Return the branch for the PyTorch `version` in the clone or directory at `location`.

    A branch named after the version is preferred. Without one, the target is master for a version that is not a release
    or is built from master, and otherwise the version's branch name with the files of master.
    """
    release = Release.from_version(version)
    aliases = list_version_aliases(version)
    if location and git.is_repository(location):
        for candidate in aliases:
            if tree := open_branch_tree(location, candidate):
                return TargetBranch(candidate, tree)
    master = open_master_tree(location)
    if not release or _is_built_from_master(master, release):
        return TargetBranch(MASTER_BRANCH, master)
    return TargetBranch(aliases[-1], master, is_missing=isinstance(master, GitTree))


def _is_built_from_master(master: Tree | None, release: Release) -> bool:
    """Return whether torch_npu for `release` is built from the branch `master`.

    The release's series must be at least `FIRST_RELEASE_ON_MASTER`. If `master` is a commit with a readable
    `version.txt` and no `test_upstream/`, it must also be at least the oldest series in that file.
    """
    with contextlib.suppress(UnreadableFileError):
        if isinstance(master, GitTree) and master.has_path("version.txt") and not master.list_paths("test_upstream"):
            releases = map(Release.from_version, master.read_text("version.txt").split("\n"))
            listed_series = [listed_release.series for listed_release in releases if listed_release]
            return release.series >= max(min(listed_series, default=()), FIRST_RELEASE_ON_MASTER)
    return release.series >= FIRST_RELEASE_ON_MASTER
