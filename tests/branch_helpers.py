"""Builds repositories with the branches of Ascend/pytorch, and clones of them."""

from npubook.workspace.diffs import create_temporary_repository
from support import UPSTREAM_TEST, commit_files, run_git

PATCH_PATH = "test_upstream/test/test_neg.py.patch"


def create_upstream_repository(directory):
    """Return `directory`/upstream, which has a patch on v2.7.1. Also create `directory`/fork, without that patch."""
    root = commit_files(
        directory / "upstream", {"version.txt": "# releases\n2.14.0.post1\n2.13.0.post1\n"}, branch="master"
    )
    run_git(root, "checkout", "-q", "-b", "v2.7.1")
    commit_files(root, {"test_upstream/readme.md": ""})
    run_git(directory, "clone", "-q", "--bare", root, "fork")
    with create_temporary_repository("test/test_neg.py", UPSTREAM_TEST) as repository:
        commit_files(root, {PATCH_PATH: repository.create_diff(UPSTREAM_TEST + "# existing line\n")})
    run_git(root, "checkout", "-q", "master")
    return root


def clone_repository(source, *options):
    run_git(source.parent, "clone", "-q", "--branch", "master", *options, source.as_uri(), "clone")
    return source.parent / "clone"
