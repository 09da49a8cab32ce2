"""Finding a version's torch_npu branch in full, shallow and forked clones."""

import pytest

from branch_helpers import PATCH_PATH, clone_repository, create_upstream_repository
from npubook.workspace import provisioning
from npubook.workspace.discovery import DiscoveryResult
from npubook.workspace.torch_npu import find_target_branch, open_master_tree
from support import commit_files, run_git


@pytest.fixture
def upstream(tmp_path):
    return create_upstream_repository(tmp_path)


def clone_fork_with_upstream(upstream, *depth_options):
    clone = clone_repository(upstream.parent / "fork", "--no-single-branch", *depth_options)
    run_git(clone, "branch", "v2.7.1", "origin/v2.7.1")
    run_git(clone, "remote", "add", "upstream", upstream.as_uri())
    run_git(clone, "fetch", "-q", *depth_options, "upstream")
    return clone


def clone_with_init(upstream):
    discovered = DiscoveryResult()
    provisioning.create_clones(discovered, ["v2.7.1", "v2.13.0"], upstream.parent / "home", None, str(upstream))
    return discovered.torch_npu_clone


@pytest.mark.parametrize(
    "create_clone",
    [
        lambda upstream: clone_repository(upstream, "--origin", "gitcode"),
        lambda upstream: clone_repository(upstream, "--depth=1", "--no-single-branch"),
        clone_fork_with_upstream,
        lambda upstream: clone_fork_with_upstream(upstream, "--depth=1"),
        clone_with_init,
    ],
    ids=["other remote name", "shallow", "stale fork", "shallow stale fork", "init --clone"],
)
def test_target_branch_is_newest_copy(upstream, create_clone):
    branch = find_target_branch(create_clone(upstream), "v2.7.1")
    assert branch.name == "v2.7.1"
    assert not branch.is_missing
    assert branch.tree.has_path(PATCH_PATH)


def test_master_tree_follows_fetch(upstream):
    clone = clone_repository(upstream)
    commit_files(upstream, {"docs/new.md": ""})
    run_git(clone, "fetch", "-q")
    assert open_master_tree(clone).has_path("docs/new.md")


@pytest.mark.parametrize(
    ("version", "expected"),
    [("v2.13.0", ("master", False)), ("master", ("master", False)), ("v2.12", ("v2.12.0", True))],
)
def test_target_branch_of_release_without_own_branch(upstream, version, expected):
    branch = find_target_branch(upstream, version)
    assert (branch.name, branch.is_missing) == expected
