"""The commands with the real torch_npu wheel on the mock of CANN."""

import json
import subprocess
import sys

import pytest

from npubook.storage.output_directory import OutputDirectory
from support import commit_files, format_docs_entry, run_git, run_npubook, write_workspace

pytestmark = pytest.mark.torch_npu

UPSTREAM_TEST = """\
import torch
from torch.testing._internal.common_utils import TestCase, run_tests


class TestNeg(TestCase):
    def test_neg(self):
        self.assertEqual(torch.ones(3,).neg().tolist(), [-1, -1, -1])


if __name__ == "__main__":
    run_tests()
"""


@pytest.fixture(scope="module")
def interpreter(torch_npu_interpreter):
    return torch_npu_interpreter


def test_commands_work_with_one_failing_device_of_two(interpreter, tmp_path, monkeypatch):
    monkeypatch.setenv("MOCK_CANN_FAILING_CARDS", "0")
    monkeypatch.setenv("CXX", "missing-compiler")  # an NPU host does not need the rehearsal device
    commit_files(tmp_path / "suite", {"test_neg.py": UPSTREAM_TEST})
    page = {"docs/zh/api/native_api/pytorch_2-7-1/torch.md": format_docs_entry("torch.Tensor.neg", "✘✘✘")}
    run_git(commit_files(tmp_path / "torch_npu", page, branch="master"), "branch", "v2.7.1")
    version = {"python": interpreter.python, "setup": list(interpreter.setup_scripts), "tests": "suite"}
    write_workspace(tmp_path, confirm_seconds=0, torch_npu="torch_npu", versions={"v2.7.1": version})
    outputs = OutputDirectory(tmp_path / "outputs")

    checks = run_npubook("doctor", "--json", cwd=tmp_path).records[1]["checks"]
    assert [check["state"] for check in checks if check["name"] == "npu"] == ["ok"], checks

    result = run_npubook("run", "Tensor.neg", "--device", "auto", cwd=tmp_path)
    assert "auto chose npu Ascend910B3" in result.out, result.err
    record = outputs.load_record("torch.Tensor.neg", "v2.7.1")
    assert record.patch.state == "written"
    assert record.patch.after.device == "npu"
    assert record.patch.after.reach == "device"
    assert 'torch.ones(3, device="npu",)' in record.patch.diff

    assert run_npubook("bundle", cwd=tmp_path).code == 0
    monkeypatch.setenv("MOCK_CANN_SOC", "Ascend910_9382")
    command = [
        sys.executable,
        "-IS",
        "outputs/bundle.zip",
        "--setup",
        *interpreter.setup_scripts,
        "--out",
        "result.json",
    ]
    process = subprocess.run([*command, interpreter.python], cwd=tmp_path, capture_output=True, text=True)
    assert len(json.loads((tmp_path / "result.json").read_bytes())["results"]) == 2, process.stderr
    assert run_npubook("import", "result.json", cwd=tmp_path).code == 0
    runs = outputs.load_record("torch.Tensor.neg", "v2.7.1").runs
    assert {(run.family, run.status, run.synchronized) for run in runs if run.patched} == {
        ("A2", "passed", True),
        ("A3", "passed", True),
    }
