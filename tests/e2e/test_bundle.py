"""`npubook bundle`, the bundle on mock NPU hosts, and `npubook import`."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from npubook import load_record
from npubook.report import show
from support import run_npubook, write_workspace

SUITE = {
    "shapes.py": "SIZE = 3\n",
    "unused.py": "",
    "test_ops.py": """\
import torch
from shapes import SIZE
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase

class TestOps(TestCase):
    def test_neg(self, device):
        result = torch.ones(SIZE, device=device).neg()
        self.assertEqual(result.tolist(), [-1] * SIZE)

instantiate_device_type_tests(TestOps, globals())
""",
}


@pytest.fixture(scope="module")
def bundled_root(mock_npu_setup, tmp_path_factory):
    """A workspace with a CPU run, its bundle, and the bundle's result files from two mock hosts."""
    root = tmp_path_factory.mktemp("bundled")
    (root / "suite").mkdir()
    for name, text in SUITE.items():
        (root / "suite" / name).write_text(text)
    write_workspace(root, confirm_seconds=0, versions={"v2.7.1": {"python": sys.executable, "tests": "suite"}})
    for arguments in (("run", "Tensor.neg"), ("bundle",)):
        assert (result := run_npubook(*arguments, cwd=root)).code == 0, result.err
    for soc in ("Ascend910B3", "Ascend950PR_9579"):
        # -I and -S: the bundle can import only the standard library.
        command = [sys.executable, "-IS", "outputs/bundle.zip", "--setup", mock_npu_setup, "--out", soc, sys.executable]
        process = subprocess.run(command, cwd=root, env=os.environ | {"MOCK_SOC": soc}, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
    return root


@pytest.fixture
def workspace_root(bundled_root, tmp_path):
    return shutil.copytree(bundled_root, tmp_path / "workspace")


def read_output_files(root):
    return {path: path.read_bytes() for path in (root / "outputs").rglob("*") if path.is_file()}


def load_only_record(root):
    return load_record(next(root.glob("outputs/*/v2.7.1/record.json")))


def test_bundle_round_trip_accumulates_runs(workspace_root):
    names = zipfile.ZipFile(workspace_root / "outputs/bundle.zip").namelist()
    assert "v2.7.1/test/shapes.py" in names
    assert "v2.7.1/test/unused.py" not in names
    for file in ("Ascend950PR_9579", "Ascend910B3"):
        assert (result := run_npubook("import", file, cwd=workspace_root)).code == 0, result.err
    original_files = read_output_files(workspace_root)
    assert "nothing new" in run_npubook("import", "Ascend950PR_9579", cwd=workspace_root).out
    assert read_output_files(workspace_root) == original_files
    issue = next(workspace_root.glob("outputs/*/issue.md")).read_text(encoding="utf-8")
    assert "### v2.7.1，Ascend910B3（A2）：" in issue
    assert "### v2.7.1，Ascend950PR_9579（A5）：" in issue
    assert "test_neg_npu" in issue
    assert "尚无 NPU" not in issue

    (workspace_root / "suite/test_ops.py").write_text(SUITE["test_ops.py"] + "# changed\n")
    assert "run it again" in run_npubook("bundle", cwd=workspace_root).err
    assert "auto chose cpu" in run_npubook("run", "Tensor.neg", cwd=workspace_root).out
    npu_runs = [run for run in load_only_record(workspace_root).runs if run.device == "npu"]
    assert {(run.family, "::" in run.subject, run.stale) for run in npu_runs} == {
        (family, is_upstream, is_upstream) for family in ("A2", "A5") for is_upstream in (True, False)
    }
    for run in npu_runs:
        assert (workspace_root / "outputs" / run.log_file).is_file()


@pytest.mark.parametrize(
    ("corrupt_result", "message"),
    [
        (lambda result: result.update(script_hash="0"), "a different script"),
        (lambda result: result["installation"].update(torch="2.11.0"), "another version"),
        (lambda result: result["reply"]["data"].update(results=7), "damaged"),
        (lambda result: result.pop("host"), "damaged"),
    ],
)
def test_import_rejects_mismatched_or_damaged_results(workspace_root, corrupt_result, message):
    results = json.loads((workspace_root / "Ascend910B3").read_bytes())
    for job_result in results["results"]:
        corrupt_result(job_result)
    (workspace_root / "other.json").write_text(json.dumps(results))
    original_files = read_output_files(workspace_root)
    result = run_npubook("import", "other.json", cwd=workspace_root)
    assert result.code == 2
    assert read_output_files(workspace_root) == original_files
    assert message in result.err


def test_pasted_log_is_imported_as_stated_run(workspace_root):
    log = "{} (__main__.T) ... ok\n\nRan 1 test in 1.0s\n\nOK\n"
    for name, message in (("test_other", "--own-script"), ("test_neg_cpu", "another device"), ("test_neg_npu", "")):
        (workspace_root / "log.txt").write_text(log.format(name))
        result = run_npubook("import", "log.txt", "Tensor.neg", "--soc", "910b3", cwd=workspace_root)
        assert result.code == (2 if message else 0)
        assert message in result.err
    run = load_only_record(workspace_root).runs[0]
    assert run.basis == "stated"
    assert run.device_key == ("npu", "Ascend910B3")
    assert run.tests == 1
    assert not run.used_device
    assert "据作者提供的日志" in show.runs(load_only_record(workspace_root)).html
    original_files = read_output_files(workspace_root)
    run_npubook("import", "log.txt", "Tensor.neg", "--soc", "Ascend910B3", cwd=workspace_root)
    assert read_output_files(workspace_root) == original_files


def test_bundle_locks_devices_in_xdg_cache_directory(workspace_root, mock_npu_setup):
    variables = os.environ | {"NPUBOOK_CACHE": "", "XDG_CACHE_HOME": str(workspace_root / "xdg")}
    command = [sys.executable, "outputs/bundle.zip", "--setup", mock_npu_setup, "--seconds", "0.1", sys.executable]
    subprocess.run(command, cwd=workspace_root, env=variables, capture_output=True)
    assert sorted(os.listdir(workspace_root / "xdg/npubook/devices")) == ["npu-0", "npu-1", "npu-several"]
