"""The output of npubook 0.1 (commit 73b2aec) loads completely, and its NPU runs remain valid.

`expected/release_0_1.tar.xz` holds that release's output directory, notes and bundle result for a new test file, a
test added to an existing file, and a patch. Its "NPU" was the rehearsal device reporting itself as one.
"""

import json
import os
import shutil
import sys
import tarfile
import time
from pathlib import Path

import pytest

from npubook import Issue
from npubook.model.support import assess_npu_support
from npubook.storage.output_directory import OutputDirectory
from support import ROOT, run_npubook, write_workspace

APIS = ("torch.Tensor.neg", "torch.narrow", "torch.UntypedStorage.tolist")
ADVANCE_CLOCK_ONE_YEAR = "import time\nreal_time = time.time\ntime.time = lambda: real_time() + 366 * 86400\n"


@pytest.fixture
def outputs(tmp_path):
    with tarfile.open(ROOT / "tests/expected/release_0_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    version = {"python": sys.executable, "tests": "suite"}
    write_workspace(tmp_path, confirm_seconds=0, torch_npu="torch_npu", versions={"v2.7.1": version})
    return OutputDirectory(tmp_path / "outputs")


def read_delivered_files(outputs):
    paths = (path for pattern in ("*/*/test/*.py", "*/*/test_upstream/*/*") for path in outputs.root.glob(pattern))
    return {path: path.read_bytes() for path in paths if ".new." not in path.name and path.name[0] != "."}


def list_supported_hardware(outputs, api):
    supports = assess_npu_support(outputs.load_record(api, "v2.7.1"))
    return {hardware for hardware, support in supports.items() if support.state == "passed"}


def test_forced_run_keeps_files_and_evidence_after_one_year(outputs, tmp_path, rehearsal_device):
    files = read_delivered_files(outputs)
    assert len(files) == 3
    (tmp_path / "clock").mkdir()
    (tmp_path / "clock/sitecustomize.py").write_text(ADVANCE_CLOCK_ONE_YEAR)
    build = Path(rehearsal_device.variables["PYTHONPATH"])
    build = shutil.copytree(build, tmp_path / "cache/rehearsal" / build.name)
    os.utime(build, (time.time() + 366 * 86400,) * 2)  # so that the cache does not evict it
    variables = {"PYTHONPATH": str(tmp_path / "clock"), "NPUBOOK_CACHE": str(tmp_path / "cache")}

    result = run_npubook("run", "--force", "--device", "cpu", *APIS, cwd=tmp_path, **variables)

    assert result.code == 0, result.err
    assert read_delivered_files(outputs) == files
    assert [list_supported_hardware(outputs, api) for api in APIS] == [{"A2"}, {"A2"}, {"A2", "A5"}]
    assert "Your edited" not in result.out
    assert run_npubook("import", "Ascend910_9382.json", cwd=tmp_path).code == 0
    for api in APIS:
        assert "A3" in list_supported_hardware(outputs, api)
        assert (outputs.get_directory(api) / "docs.patch").exists()
        assert "草稿" not in outputs.get_issue_path(api).read_text(encoding="utf-8")
    issue = outputs.get_issue_path("torch.UntypedStorage.tolist").read_text(encoding="utf-8")
    assert "返回存储中各字节组成的列表。" in issue
    assert "test_tolist_of_two_bytes" in issue


def test_copy_without_hidden_files_keeps_evidence(outputs, tmp_path):
    for path in outputs.root.rglob(".*"):
        path.unlink()
    assert run_npubook("import", "Ascend910_9382.json", cwd=tmp_path).code == 0
    for api in APIS:
        assert list_supported_hardware(outputs, api) >= {"A2", "A3"}, api


def test_edit_made_under_earlier_release_makes_runs_stale(outputs, tmp_path):
    for path in read_delivered_files(outputs):
        path.write_text(path.read_text().replace("NPU_OR_CPU", "DEVICE").replace("device_type", "device"))
    for api in APIS:
        Issue(api, tmp_path / "npubook.yaml", outputs.root).write()
        assert list_supported_hardware(outputs, api) == set()


@pytest.mark.parametrize(
    ("added_text", "expected_hardware"),
    [
        ("Warning: kernel [sinc] is not supported by NPU currently. Now this kernel is running on CPU.", set()),
        ("Aborted (core dumped)", {"A2"}),
        ("TORCH=2.12.0", {"A2"}),
    ],
)
def test_stored_logs_are_reclassified(outputs, tmp_path, added_text, expected_hardware):
    api = "torch.UntypedStorage.tolist"
    for run in json.loads((outputs.get_directory(api, "v2.7.1") / "record.json").read_bytes())["runs"]:
        with (outputs.root / run["log_file"]).open("a") as file:
            file.write(f"\n{added_text}\n")
    Issue(api, tmp_path / "npubook.yaml", outputs.root)
    assert list_supported_hardware(outputs, api) == expected_hardware
