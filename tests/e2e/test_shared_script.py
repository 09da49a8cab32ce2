"""One generated file for all versions, also for those without an interpreter or a test tree."""

import sys

from npubook.model.record import load_record
from npubook.report import show
from npubook.util import lint
from support import commit_files, run_npubook, write_workspace

API = "torch._utils._get_device_index"
SOURCE_ONLY_TORCH = {
    "torch/__init__.py": "",
    "torch/_utils.py": "def _get_device_index(device):\n    if device.type == 'cuda':\n        return device.index\n",
}


def test_versions_get_file_of_oldest_and_say_where_it_has_not_run(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/test_other.py").write_text("import torch\n")
    commit_files(tmp_path / "clone", SOURCE_ONLY_TORCH)
    installed = {"python": sys.executable, "tests": "suite"}
    versions = {"master": {"ref": "main"}, "nightly": installed, "v2.7.1": installed}
    write_workspace(tmp_path, pytorch="clone", versions=versions)
    arguments = ("run", "--json", "--device", "cpu", API)

    result = run_npubook(*arguments, cwd=tmp_path)

    assert result.code == 0, result.err
    plans = {record["version"]: record["plan"] for record in result.records}
    texts = {(tmp_path / "outputs" / plan["files"][0]).read_text(encoding="utf-8") for plan in plans.values()}
    assert len(texts) == 1
    assert {lint.format_code(text) for text in texts} == texts
    origins = {version: (plan["script"]["generated_for"], plan["decided_for"]) for version, plan in plans.items()}
    assert origins == {"v2.7.1": (None, None), "nightly": ("v2.7.1", None), "master": ("v2.7.1", "nightly")}
    assert {record["version"] for record in result.records if record["runs"]} == {"v2.7.1", "nightly"}
    directory = tmp_path / "outputs" / API
    assert (directory / "issue.md").read_text(encoding="utf-8").count("| 测试用例 |") == 1
    assert "用例与 v2.7.1 相同" in (directory / "pr/master.md").read_text(encoding="utf-8")
    for version, has_run in (("master", False), ("v2.7.1", True)):
        assert ("未在本版本上运行" not in show.script(load_record(directory / version / "record.json")).html) == has_run
    modification_times = {path: path.stat().st_mtime_ns for path in directory.glob("*/record.json")}
    assert run_npubook(*arguments, cwd=tmp_path).code == 0
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
