"""`npubook source` on versions without an interpreter."""

import pytest

from npu_workspace_helpers import write_npu_workspace
from npubook.workspace.versions import Workspace
from support import commit_files, run_npubook, write_workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(write_npu_workspace(tmp_path_factory.mktemp("npu")))


def test_source_resolves_npu_name_to_cuda_api(workspace):
    record = run_npubook("source", "--config", workspace.path, "--json", "torch_npu.npu.tick").records[0]
    assert record["asked"] == "torch_npu.npu.tick"
    assert record["api"] == "torch.cuda.tick"


def test_source_prints_changes_between_versions(workspace):
    result = run_npubook("source", "--config", workspace.path, "torch.steps.step", "torch.steps.helper", "torch.old")
    assert [line for line in result.out.split("\n") if " -> v" in line] == [
        "torch.steps.step v1.0.0 -> v1.1.0: moved by +1 lines; changed in its chain: torch.steps.helper",
        "torch.steps.step v1.1.0 -> v1.2.0: signature",
        "torch.steps.helper v1.0.0 -> v1.1.0: changed",
        "torch.steps.helper v1.1.0 -> v1.2.0: removed",
        "torch.old v1.0.0 -> v1.1.0: identical",
        "torch.old v1.1.0 -> v1.2.0: identical",
    ]
    assert "  +    return 2" in result.out


def test_source_cache_is_invalidated_by_torch_npu_commit(tmp_path, workspace):
    commit_files(tmp_path / "ascend", {"torch_npu/__init__.py": ""}, branch="master")
    config = write_workspace(tmp_path, pytorch=workspace.settings.pytorch, torch_npu="ascend", versions={"v1.0.0": {}})
    assert "assigns" not in run_npubook("source", "--config", config, "torch.old").out
    commit_files(tmp_path / "ascend", {"torch_npu/late.py": "import torch\ntorch.old = None\n"})
    assert "torch_npu/late.py:2" in run_npubook("source", "--config", config, "torch.old").out


def test_source_reads_git_ref_without_interpreter(source_only_config):
    result = run_npubook("source", "--config", source_only_config, "--json", "torch.Box.open", "Tensor.spin")
    sources = {(record["api"], record["version"]): record["source"] for record in result.records}
    assert [sources["torch.Box.open", version]["lines"] for version in ("v1.0.0", "master")] == [[2, 4], [4, 6]]
    assert {source["basis"] for source in sources.values()} == {"inferred"}
    assert sources["torch.Tensor.spin", "master"]["operators"][0]["schema_text"] == "spin(Tensor self) -> Tensor"
