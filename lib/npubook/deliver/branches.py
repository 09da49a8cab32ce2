"""Committing a change to a new local branch through a temporary git index, without touching the work tree."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from npubook.deliver.edited_files import get_delivered_texts
from npubook.deliver.pull_requests import PullRequestChange
from npubook.errors import NpubookError
from npubook.model.base import TreeOrigin
from npubook.model.support import assess_npu_support
from npubook.runtime.directories import create_temporary_directory
from npubook.workspace import git


@dataclass(frozen=True)
class CommitProposal:
    """A validated change that is ready to be committed. Creating one does not modify the clone."""

    change: PullRequestChange
    start_ref: str
    """The ref of the target branch in the clone."""
    parent_commit: str
    paths: dict[str, bool]
    """For each changed path, whether it exists on the target branch."""


def propose_commit(clone: Path, change: PullRequestChange) -> CommitProposal | None:
    """Validate `change` against its target branch in `clone`, and return the proposal, or None if the branch is
    missing.

    Raises `NpubookError` if a file is missing, does not apply or has changed on the branch, or if an edited docs diff
    marks support although an NPU run has failed.
    """
    if (branch := git.find_branch(clone, change.target_branch)) is None:
        return None
    start_ref, parent = branch
    if (patch := change.records[0].patch) and patch.problem and patch.target and patch.target in change.files:
        raise NpubookError(f"{change.files[patch.target]} does not apply: {patch.problem}")
    supports = (support for record in change.records for support in assess_npu_support(record).values())
    if change.has_unsupported_marks and any(support.state == "failed" for support in supports):
        advice = "correct or delete it, or withdraw the failure with `npubook runs`"
        raise NpubookError(f"your edited {change.docs_diff} marks support, but an NPU run has failed; {advice}")
    paths = {}
    for path, file in change.files.items():
        if not file.is_file():
            raise NpubookError(f"{file} is missing; run `npubook run` again")
        if has_file_changed(clone, change.base, parent, path):
            advice = "run `npubook run` again, with --regenerate if the file is pinned or edited"
            raise NpubookError(f"{path} on {start_ref} is not the one that this change was made for; {advice}")
        paths[path] = bool(_get_tree_entry(clone, parent, path))
    if change.docs_diff:
        with create_temporary_directory() as directory:
            numstat = _build_index(clone, parent, change.docs_diff, directory / "index", "--check", "--numstat")
        paths |= {line.split("\t")[2]: True for line in numstat.splitlines()}
    return CommitProposal(change, start_ref, parent, paths)


def has_file_changed(clone: Path, base: TreeOrigin | None, commit: str, path: str) -> bool:
    """Return whether the git tree entry of `path` in `clone` differs between `commit` and the commit of `base`.

    If `base` is None or its commit is not in `clone`, return whether `path` exists at `commit`.
    """
    base_commit = base and base.commit and git.find_commit(clone, base.commit)
    return _get_tree_entry(clone, commit, path) != (_get_tree_entry(clone, base_commit[1], path) if base_commit else "")


def commit_proposal(clone: Path, proposal: CommitProposal) -> tuple[str, bool]:
    """Commit `proposal` to a local branch, and return the branch name and whether the branch was created.

    No existing branch is moved: one with the same tree and parent is reused, and otherwise the name gets a numeric
    suffix.
    """
    change, tree = proposal.change, _write_tree(clone, proposal)
    for name in (change.local_branch + (f"-{count}" if count > 1 else "") for count in itertools.count(1)):
        if not git.find_commit(clone, f"refs/heads/{name}"):
            break
        tree_and_parent = git.get_output(clone, "log", "-1", "--format=%T %P", f"refs/heads/{name}", "--")
        if tree_and_parent == f"{tree} {proposal.parent_commit}":
            return name, False
    commit = git.get_output(clone, "commit-tree", tree, "-p", proposal.parent_commit, "-m", change.title)
    git.get_output(clone, "branch", "--no-track", name, commit)
    return name, True


def _get_tree_entry(clone: Path, commit: str, path: str) -> str:
    """Return the `git ls-tree` line of `path` at `commit`, or an empty string if it does not exist."""
    return git.get_output(clone, "ls-tree", commit, "--", path)


def _build_index(clone: Path, parent: str, diff: Path | None, index: Path, *options: str) -> str:
    """Read `parent` into the git index file `index`, and return the output of `git apply --cached` on `diff`.

    If `diff` is None, nothing is applied and the output is empty.
    """
    git.get_output(clone, "read-tree", parent, index_file=index)
    arguments = ("apply", "--cached", "--whitespace=nowarn", *options)
    return git.get_output(clone, *arguments, stdin=diff.read_bytes(), index_file=index) if diff else ""


def _write_tree(clone: Path, proposal: CommitProposal) -> str:
    """Write the git tree of the proposal's parent commit with the change applied, and return its hash."""
    change = proposal.change
    with create_temporary_directory() as directory:
        index = directory / "index"
        _build_index(clone, proposal.parent_commit, change.docs_diff, index)
        for path, file in change.files.items():
            text = get_delivered_texts(change.records[0]).get(path)  # with the generated line endings
            content = file.read_bytes() if text is None else text.encode()
            mode = _get_tree_entry(clone, proposal.parent_commit, path)[:6] or "100644"
            blob = git.get_output(clone, "hash-object", "-w", "--stdin", stdin=content)
            git.get_output(clone, "update-index", "--add", "--cacheinfo", mode, blob, path, index_file=index)
        return git.get_output(clone, "write-tree", "--missing-ok", index_file=index)  # a partial clone lacks blobs
