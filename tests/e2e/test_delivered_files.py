"""Commands use the delivered file as the author edited it, and keep a file that has NPU runs unchanged."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from npubook import Investigation, Issue
from npubook.model.support import assess_npu_support
from npubook.notes.store import NoteStore
from npubook.storage.output_directory import OutputDirectory
from npubook.util import lint
from npubook.workspace.diffs import create_temporary_repository
from support import UPSTREAM_TEST, commit_files, format_docs_entry, run_git, run_npubook, write_workspace

NEW_TEST_API, PATCH_API = "torch.UntypedStorage.tolist", "torch.Tensor.neg"
TEST_PATH, PATCH_PATH = "test/test_untyped_storage_tolist.py", "test_upstream/test/test_neg.py.patch"
ADDED_TEST = """\
    def test_added(self):
        storage = torch.tensor([7], dtype=torch.uint8).to(device_type).untyped_storage()
        self.assertEqual(storage.tolist(), [7])


if __name__"""
AUTHOR_NPU_TEST = """\
import math
import torch
import torch_npu
from unittest import mock

def test_on_npu(self):
    storage = torch.tensor([math.floor(2.5)], dtype=torch.uint8).npu().untyped_storage()
    self.assertEqual(storage.tolist(), [2])
"""


class Project:
    """A workspace directory, with its commands and records."""

    def __init__(self, root, setup_script):
        self.root, self.setup_script, self.outputs = root, setup_script, OutputDirectory(root / "outputs")
        self.test_file = self.outputs.get_directory(NEW_TEST_API, "v2.7.1") / TEST_PATH
        self.patch_file = self.outputs.get_directory(PATCH_API, "v2.7.1") / PATCH_PATH

    def run_command(self, *arguments, expected_code=0):
        result = run_npubook(*arguments, cwd=self.root)
        assert result.code == expected_code, result.err
        return result

    def run_bundle(self, result_name):
        command = [sys.executable, "outputs/bundle.zip", "--setup", self.setup_script, "--out", result_name]
        variables = os.environ | {"ASCEND_RT_VISIBLE_DEVICES": "0"}  # each device is checked in a new process
        subprocess.run([*command, sys.executable], cwd=self.root, env=variables, check=True, capture_output=True)

    def load_record(self, api):
        return self.outputs.load_record(api, "v2.7.1")

    def read_text(self, api, name):
        return (self.outputs.get_directory(api) / name).read_text(encoding="utf-8")

    def add_author_test(self, code):
        NoteStore(self.root / "params/notes", NEW_TEST_API).update_tests(code)


@pytest.fixture(scope="module")
def verified_root(mock_npu_setup, tmp_path_factory):
    """A new test and a patch, each with an imported pass on a mock A2 host."""
    root = tmp_path_factory.mktemp("verified")
    commit_files(root / "suite", {"test_neg.py": UPSTREAM_TEST})
    page = format_docs_entry(NEW_TEST_API, "✘✘✘") + format_docs_entry(PATCH_API, "✘✘✘")
    clone = commit_files(root / "torch_npu", {"docs/zh/api/native_api/pytorch_2-7-1/torch.md": page}, branch="master")
    for command in ("branch v2.7.1", "config user.name me", "config user.email me@example.invalid"):
        run_git(clone, *command.split())
    version = {"python": sys.executable, "tests": "suite"}
    write_workspace(root, confirm_seconds=0, torch_npu="torch_npu", versions={"v2.7.1": version})
    project = Project(root, mock_npu_setup)
    project.run_command("run", NEW_TEST_API, PATCH_API)
    project.run_command("bundle")
    project.run_bundle("first.json")
    project.run_command("import", "first.json")
    return root


@pytest.fixture
def project(verified_root, mock_npu_setup, tmp_path):
    return Project(shutil.copytree(verified_root, tmp_path / "project"), mock_npu_setup)


def replace_in_file(path, old_text, new_text):
    text = path.read_text()
    assert old_text in text
    path.write_text(text.replace(old_text, new_text))


def test_every_command_follows_edited_files(project):
    assert "草稿" not in project.read_text(NEW_TEST_API, "pr/v2.7.1.md")
    replace_in_file(project.test_file, "\nif __name__", ADDED_TEST)
    replace_in_file(project.patch_file, '"npu"', '"npu:0"')

    changes = project.run_command("apply", NEW_TEST_API, PATCH_API, "--yes", "--json").records
    assert [change["target"] for change in changes] == ["v2.7.1"] * 2  # the docs edits have lost their evidence
    for change, path in zip(changes, (project.test_file, project.patch_file), strict=True):
        committed_text = run_git(project.root / "torch_npu", "show", f"{change['branch']}:{change['files'][0]}")
        assert committed_text == path.read_text().strip()
        assert "草稿" in Path(change["text"]).read_text(encoding="utf-8")
    assert "`test_added`" in project.read_text(NEW_TEST_API, "pr/v2.7.1.md")
    assert 'device="npu:0"' in project.read_text(PATCH_API, "pr/v2.7.1.md")
    assert "a different script" in project.run_command("import", "first.json", expected_code=2).err

    project.run_command("bundle")
    with zipfile.ZipFile(project.root / "outputs/bundle.zip") as bundle:
        contents = [bundle.read(job["file"]) for job in json.loads(bundle.read("manifest.json"))["jobs"]]
    assert project.test_file.read_bytes() in contents
    assert any(b'device="npu:0"' in content for content in contents)
    project.run_bundle("second.json")
    project.run_command("import", "second.json")

    edited_contents = project.test_file.read_bytes(), project.patch_file.read_bytes()
    project.run_command("run", NEW_TEST_API, PATCH_API)
    assert (project.test_file.read_bytes(), project.patch_file.read_bytes()) == edited_contents
    record = project.load_record(NEW_TEST_API)
    assert [run.results["test_added"] for run in record.runs if run.device == "cpu"] == ["passed"]
    assert [case.faults for case in record.plan.script.cases if case.name == "test_added"] == [("noop", "wrong")]
    assert record.passed_on_npu
    assert project.load_record(PATCH_API).passed_on_npu


def test_reverted_or_resaved_file_keeps_its_evidence(project):
    def has_npu_support():
        return Issue(NEW_TEST_API, project.root / "npubook.yaml", project.outputs.root).records[0].passed_on_npu

    text = project.test_file.read_text()
    project.test_file.write_text(text + "# edited\n")
    assert not has_npu_support()
    project.test_file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert has_npu_support()


@pytest.mark.parametrize(
    ("old_text", "new_text", "obstacle"),
    [
        ("storage.tolist(", "(lambda: list(storage))(", "api_not_reached"),
        (".to(device_type).untyped_storage()", ".to(device_type).cpu().untyped_storage()", "device_unused"),
    ],
)
def test_edit_that_avoids_api_or_device_shows_no_support(project, old_text, new_text, obstacle):
    replace_in_file(project.test_file, old_text, new_text)
    project.run_command("bundle", NEW_TEST_API)
    assert not (project.outputs.get_directory(NEW_TEST_API) / "docs.patch").exists()
    project.run_bundle("second.json")
    project.run_command("import", "second.json")
    assert assess_npu_support(project.load_record(NEW_TEST_API))["A2"].obstacles == (obstacle,)


def test_import_rejects_log_of_file_before_edit(project):
    test_count = len(project.load_record(NEW_TEST_API).plan.script.cases)
    (project.root / "log.txt").write_text(f"Ran {test_count} tests in 1.0s\n\nOK\n")
    arguments = ("import", "log.txt", NEW_TEST_API, "--soc", "Ascend950DT")
    project.run_command(*arguments)
    project.test_file.write_text(project.test_file.read_text() + "# edited\n")
    assert "of another form" in project.run_command(*arguments, expected_code=2).err


def test_bundle_rejects_renamed_file(project):
    project.test_file.rename(project.test_file.with_name("test_other.py"))
    assert "test_other.py, rename it back" in project.run_command("bundle", NEW_TEST_API, expected_code=2).err


def test_apply_rejects_edited_docs_patch_after_npu_failure(project):
    docs_patch = project.outputs.get_directory(NEW_TEST_API) / "docs.patch"
    docs_patch.write_text("A comment.\n" + docs_patch.read_text(encoding="utf-8"), encoding="utf-8")
    (project.root / "log.txt").write_text("Ran 1 test in 1.0s\n\nFAILED (failures=1)\n")
    project.run_command("import", "log.txt", NEW_TEST_API, "--soc", "Ascend910B4", "--own-script")
    assert "没有 NPU 上的运行结果作为依据" in project.read_text(NEW_TEST_API, "pr/docs.md")
    assert "an NPU run has failed" in project.run_command("apply", NEW_TEST_API, "--dry-run", expected_code=2).err


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [(" class TestNeg", " class TestOther"), ("diff --git", "--- a/b.py\n+++ b/b.py\n@@ -1 +1 @@\n-a\n+b\ndiff --git")],
)
def test_commands_reject_patch_that_does_not_apply(project, old_text, new_text):
    replace_in_file(project.patch_file, old_text, new_text)
    for command in (["bundle"], ["apply", "--yes"]):
        assert "does not apply" in project.run_command(*command, PATCH_API, expected_code=2).err
    assert not project.load_record(PATCH_API).passed_on_npu
    assert "无法应用" in project.read_text(PATCH_API, "pr/v2.7.1.md")


def test_evidence_pins_file_until_regenerate(project):
    pinned_content = project.test_file.read_bytes()
    project.add_author_test(AUTHOR_NPU_TEST)
    (project.root / "suite/test_a.py").write_text(UPSTREAM_TEST.replace("TestNeg", "TestOther"))
    pinned_patch = project.load_record(PATCH_API).patch

    result = project.run_command("run", "--force", NEW_TEST_API, PATCH_API)
    assert "has run on an accelerator, so it is kept. A newer one is available" in result.out
    assert project.test_file.read_bytes() == pinned_content
    assert "test_on_npu" in project.test_file.with_suffix(".new.py").read_text()
    assert project.load_record(PATCH_API).patch.diff == pinned_patch.diff
    assert project.load_record(NEW_TEST_API).passed_on_npu
    assert project.load_record(PATCH_API).passed_on_npu

    project.test_file.write_bytes(edited_content := pinned_content + b"# edited\n")
    project.run_command("run", "--regenerate", NEW_TEST_API)
    record = project.load_record(NEW_TEST_API)
    assert not record.passed_on_npu
    assert {path.read_bytes() for path in project.outputs.root.glob("*/*/replaced/*/*")} == {
        pinned_content,
        edited_content,
    }
    assert not project.test_file.with_suffix(".new.py").exists()
    # The author's test needs an NPU, so it is mutation-tested and run on the rehearsal device.
    assert [(run.device, run.status) for run in record.runs if not run.stale] == [("rehearsal", "passed")]
    assert record.plan.script.doubts == {}
    assert lint.find_new_violations(project.test_file.read_text()) == []


def test_bundle_pins_file_without_any_run(project):
    run_ids = [run["id"] for run in project.run_command("runs", NEW_TEST_API, "--json").records]
    project.run_command("runs", NEW_TEST_API, *(f"--withdraw={run_id}" for run_id in run_ids))
    pinned_content = project.test_file.read_bytes()
    project.add_author_test("def test_other(self):\n    self.assertEqual(torch.UntypedStorage(0).tolist(), [])")
    plan = Investigation(NEW_TEST_API, config=project.root / "npubook.yaml", out=project.outputs.root).plan().plan
    assert plan.newer == (TEST_PATH,)
    assert project.test_file.read_bytes() == pinned_content


def test_failure_blocks_support_until_withdrawn(project):
    docs_patch = project.outputs.get_directory(NEW_TEST_API) / "docs.patch"
    test_count = len(project.load_record(NEW_TEST_API).plan.script.cases)
    (project.root / "log.txt").write_text(f"Ran {test_count} tests in 1.0s\n\nFAILED (failures=1)\n")
    assert docs_patch.exists()
    project.run_command("import", "log.txt", NEW_TEST_API, "--soc", "Ascend910B4")
    assert not docs_patch.exists()

    runs = project.run_command("runs", NEW_TEST_API, "--json").records
    (failure_id,) = [run["id"] for run in runs if run["status"] == "failed"]
    assert "support on A2 is shown" in project.run_command("runs", NEW_TEST_API, "--withdraw", failure_id).out
    assert docs_patch.exists()
    assert "Ascend910B4" not in project.read_text(NEW_TEST_API, "issue.md")
    assert "nothing new" in project.run_command("import", "log.txt", NEW_TEST_API, "--soc", "Ascend910B4").out
    project.run_command("runs", "--restore", failure_id)
    assert not docs_patch.exists()
    assert "no run has the id" in project.run_command("runs", "--withdraw", "0000", expected_code=2).err


def test_issue_page_shows_edited_issue_and_names_generated_file(project):
    for path in project.outputs.root.rglob(".*"):  # as in a copy made with `cp -r outputs/*`
        path.unlink()
    project.outputs.get_issue_path(NEW_TEST_API).write_text("# title\n\nMy own text.\n")
    result = project.run_command("import", "first.json")
    assert [line.rpartition(" ")[2] for line in result.out.splitlines() if "Your edited" in line] == ["issue.new.md"]
    page = project.read_text(NEW_TEST_API, "issue.html")
    assert 'data-copy="# title\n\nMy own text.\n"' in page
    assert "issue.new.md" in page


def test_damaged_record_does_not_stop_other_apis(project):
    (project.outputs.get_directory(PATCH_API, "v2.7.1") / "record.json").write_text("{")
    assert "Wrote" in project.run_command("bundle", expected_code=2).out
    assert "nothing new" in project.run_command("import", "first.json", expected_code=2).out
    result = project.run_command("campaign", "--json", expected_code=2)
    assert [(row["api"], row["verified"]["A2"]) for row in result.records] == [(NEW_TEST_API, "passed")]
    assert "is damaged" in result.err


def test_pinned_patch_does_not_overwrite_one_merged_later(project):
    clone = project.root / "torch_npu"
    run_git(clone, "checkout", "-q", "v2.7.1")
    with create_temporary_repository("test/test_neg.py", UPSTREAM_TEST) as repository:
        commit_files(clone, {PATCH_PATH: repository.create_diff(UPSTREAM_TEST + "# merged later\n")})
    project.run_command("run", PATCH_API)
    assert project.load_record(PATCH_API).plan.conflicts == (PATCH_PATH,)
    assert "+# merged later" in project.patch_file.with_suffix(".new.patch").read_text()
    assert "--regenerate" in project.run_command("apply", PATCH_API, "--yes", expected_code=2).err
