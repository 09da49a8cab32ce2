"""The effect of the author's notes on a run, and their state after the evidence changes."""

import sys

import pytest

from notes_helpers import API, UPSTREAM_TEST, NotesProject
from npubook import Investigation
from support import TINY_TORCH, commit_files, run_npubook

NOTES = """\
# my own comment
- description: 打开 <b>盒子</b>。
- site: test/test_it.py:6
  verdict: accepted
  reason: load() 返回 Box
- scenario: 空盒子
  versions: V1.0.0
- task: https://example.invalid/issues/1
"""


@pytest.fixture
def project(tmp_path):
    return NotesProject(tmp_path / "我的 工作")


def get_note_states(record):
    return {note["kind"]: note["state"] for note in record["notes"]}


def test_notes_follow_moved_lines_and_become_stale_when_evidence_changes(project):
    assert project.run_api()["master"]["plan"]["outcome"] == "undecided"
    project.write_notes(NOTES, "gbk")
    commit_files(
        project.clone,
        {"test/test_it.py": "\n\n" + UPSTREAM_TEST, "torch/boxes.py": "\n" + TINY_TORCH["torch/boxes.py"]},
    )
    records = project.run_api(LANG="C", LC_ALL="C")
    (site,) = (site for site in records["master"]["search"]["sites"] if site["basis"] == "stated")
    assert site["line"] == 8
    assert site["verdict"] == "accepted"
    assert records["master"]["plan"]["outcome"] == "upstream_as_is"
    assert "scenario" in get_note_states(records["v1.0.0"])
    assert "scenario" not in get_note_states(records["master"])
    for text in ("打开 \\<b\\>盒子", "load() 返回 Box", "<https://example.invalid/issues/1>"):
        assert text in project.issue_text

    changed_source = TINY_TORCH["torch/boxes.py"].replace("return self", "return None")
    commit_files(
        project.clone, {"test/test_it.py": UPSTREAM_TEST.replace("load()", "other()"), "torch/boxes.py": changed_source}
    )
    records = project.run_api()
    assert get_note_states(records["master"]) == {"task": "current", "description": "stale", "site": "stale"}
    assert set(get_note_states(records["v1.0.0"]).values()) == {"current"}
    assert records["master"]["plan"]["outcome"] == "undecided"
    for text in ("（草稿）", "+thing = other()", "+    return None", "请复核"):
        assert text in project.issue_text
    assert project.store.notes_path.read_text(encoding="gbk") == NOTES

    description = "1. **打开** <i>\n2. ![图](https://example.invalid/a.png) [x](javascript:alert(1))"
    options = ["--config", project.config, "--out", project.directory / "out", "--json"]
    result = run_npubook("note", API, "--confirm", "site", "--description", description, *options)
    assert result.code == 0, result.err
    assert [item["kind"] for item in result.records[0]["items"] if item["blocking"]] == ["no_npu"]
    page = next((project.directory / "out").glob("*/issue.html")).read_text(encoding="utf-8")
    assert "<li><strong>打开</strong> &lt;i&gt;</li>" in page
    assert '<li><a href="https://example.invalid/a.png">图</a> [x](javascript:alert(1))</li>' in page


def test_decision_note_sets_plan_and_can_be_reconfirmed(project):
    project.write_notes("# kept\n")

    def create_investigation():
        return Investigation(API, "master", project.config, out=project.directory / "out")

    for _ in range(2):
        record = create_investigation().note(decision="issue_only", reason="没有 *专项* 用例")
    assert record.plan.outcome == "issue_only"
    assert record.plan.reason == "没有 *专项* 用例"
    assert (
        project.store.notes_path.read_text(encoding="utf-8")
        == "# kept\n- decision: issue_only\n  reason: 没有 *专项* 用例\n"
    )
    commit_files(project.clone, {"test/test_it.py": UPSTREAM_TEST.replace("load()", "torch.Box()")})
    assert [note.state for note in create_investigation().plan().notes] == ["stale"]
    investigation = create_investigation()
    assert (
        investigation.note(decision="issue_only", reason="没有 *专项* 用例", checked="today").plan.outcome
        == "issue_only"
    )
    assert [record.plan.outcome for record in investigation.export()] == ["issue_only"]
    assert "没有 *专项* 用例" in project.issue_text


def test_edited_files_survive_source_change(project):
    project.run_api()
    edited_paths = [
        next((project.directory / "out").glob(name)) for name in ("*/issue.md", "*/master/investigate.ipynb")
    ]
    for path in edited_paths:
        path.write_text("edited")
    commit_files(project.clone, {"torch/boxes.py": "\n" + TINY_TORCH["torch/boxes.py"]})
    project.run_api()
    for path in edited_paths:
        assert path.read_text() == "edited"
        assert path.with_suffix(f".new{path.suffix}").exists()


def test_verify_magic_saves_to_study_only_with_valid_options(project):
    cells = [
        "from npubook import Investigation",
        *(f"{name} = Investigation({api!r}, 'v1.0.0')" for name, api in (("study", API), ("other", "torch.old"))),
        "%%verify --version v9.9.9\ndef test_refused(self): pass",
        "%%verify\ndef test_saved(self): pass",
        "assert [record.version for record in study.export('v1.0.0')] == ['v1.0.0']; print('exported')",
    ]
    code = f"from IPython import InteractiveShell\nfor cell in {cells!r}: InteractiveShell.instance().run_cell(cell)"
    result = run_npubook(
        cwd=project.directory, program=(sys.executable, "-c", code), IPYTHONDIR=str(project.directory / "ipython")
    )
    assert result.out.rstrip().endswith("exported"), result.out
    assert [path.name for path in project.store.tests_path.parent.glob("*.py")] == [project.store.tests_path.name]
    assert project.store.list_test_names() == ["test_saved"]


def test_link_credentials_are_redacted_in_every_output(project):
    project.write_notes("- task: https://user:hunter2@example.invalid/issues/1?access_token=hunter2\n")
    project.run_api("--version", "v1.0.0")
    texts = [path.read_text(encoding="utf-8") for path in (project.directory / "out").rglob("*") if path.is_file()]
    assert any("https://example.invalid/issues/1" in text for text in texts)
    assert not any("hunter2" in text for text in texts)
