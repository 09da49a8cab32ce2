"""A new patch never replaces the one on torch_npu's target branch."""

import sys

import pytest

from branch_helpers import clone_repository, create_upstream_repository
from npubook import Investigation
from support import UPSTREAM_TEST, commit_files, run_git, write_workspace


@pytest.fixture
def upstream(tmp_path):
    return create_upstream_repository(tmp_path)


def test_patch_is_written_only_after_target_branch_is_fetched(upstream, tmp_path):
    clone = clone_repository(upstream, "--depth=1")
    commit_files(tmp_path / "suite", {"test_neg.py": UPSTREAM_TEST})
    version = {"python": sys.executable, "tests": "suite"}
    config = write_workspace(tmp_path, confirm_seconds=0, torch_npu=clone, versions={"v2.7.1": version})

    def run_investigation():
        investigation = Investigation("Tensor.neg", config=config, device="cpu", out=tmp_path / "outputs")
        with investigation.version.interpreter.start_fork_servers(preload_test_tables=False):
            return investigation.run()

    record = run_investigation()
    assert record.patch.state == "no_branch"
    assert record.plan.files == ()
    assert list(tmp_path.glob("outputs/**/*.patch")) == []
    run_git(clone, "fetch", "-q", "origin", "v2.7.1:v2.7.1")
    text = (tmp_path / "outputs" / run_investigation().plan.files[0]).read_text()
    assert "+# existing line" in text
    assert 'device="npu"' in text
