"""The maintainer's text: the chapters of the issue and the body of the pull request, rendered from stored records."""

import runpy
import subprocess

import pytest

from npubook.deliver.pull_request_template import load_pull_request_template
from npubook.deliver.pull_requests import collect_changes
from npubook.model.patch import ExistingPatch
from npubook.model.plan import Plan
from npubook.model.record import load_record
from npubook.report.cited_tests import list_branch_conditions
from npubook.report.issue import render_issue
from npubook.report.merging import merge_list_items, merge_versions
from npubook.report.pull_request import render_pull_request
from npubook.report.templating import Renderer
from npubook.report.verification import build_run_command
from npubook.storage.output_directory import OutputDirectory
from support import ROOT, commit_files

CHECKS = runpy.run_path(str(ROOT / "benchmarks" / "issue_text.py"))
NEW_TEST = load_record(ROOT / "tests/expected/record_release_0_4.json")
PATCHED = load_record(ROOT / "tests/expected/record_release_0_2.json")
RECORDS = {
    "new_test": NEW_TEST,
    "patch_upstream": PATCHED,
    "issue_only": NEW_TEST.replace_plan(outcome="issue_only", files=()),
    "upstream_as_is": PATCHED.replace_plan(outcome="upstream_as_is", files=()).copy_with(patch=None),
    "undecided": NEW_TEST.copy_with(plan=Plan(outcome="undecided", gaps=("coverage_unknown",))),
    "absent": NEW_TEST.copy_with(
        source=NEW_TEST.source.copy_with(status="absent"), search=None, plan=Plan(outcome="absent"), runs=()
    ),
}


def add_npu_runs(record, **fields):
    """Return `record` with a copy of each run as an NPU run that has `fields`."""
    environment = {"device_name": "Ascend910B3", "CANN": "9.1.0"}
    fields = {"device": "npu", "environment": environment, "log": "NPU LOG", "emulation": None} | fields
    return record.copy_with(runs=(*record.runs, *(run.copy_with(**fields) for run in record.runs)))


def render_bodies(records, directory, lang="zh"):
    """Return the submitted part of the issue of `records`, followed by that of each pull request."""
    renderer, template = Renderer(lang), load_pull_request_template(None, "master")
    changes = collect_changes(records, OutputDirectory(directory))
    texts = [render_pull_request(change, template, None, renderer) for change in changes]
    issue = CHECKS["extract_body"](render_issue(records, renderer), True)
    return [issue, *(CHECKS["extract_body"](text, False) for text in texts)]


@pytest.mark.parametrize("lang", ["zh", "en"])
@pytest.mark.parametrize("outcome", RECORDS)
def test_text_has_no_tool_talk_or_repeated_sentence(tmp_path, outcome, lang):
    record = RECORDS[outcome]
    for records in ([record], [add_npu_runs(record), record.copy_with(version="master")]):
        for body in render_bodies(records, tmp_path, lang):
            assert CHECKS["find_tool_talk"](body) == []
            assert CHECKS["find_repeated_sentences"](body) == []


def test_search_results_of_several_versions_are_one_table(tmp_path):
    issue = render_bodies([NEW_TEST, NEW_TEST.copy_with(version="master")], tmp_path)[0]
    hits = " / ".join(str(query.hits) for query in NEW_TEST.search.queries)
    assert f"| v2.7.1 | - | {hits} |" in issue
    assert f"| master | - | {hits} |" in issue


def test_checks_report_tool_talk_repetition_and_labels():
    sentence = "在演练设备上运行 `npubook run` 通过。"
    body = f"\n## 一\n\n**参数：** 无。\n\n{sentence}\n\n- {sentence}\n"
    assert CHECKS["find_tool_talk"](body) == ["npubook", "演练"]
    assert CHECKS["find_repeated_sentences"](body) == [sentence]
    assert CHECKS["list_explanation_labels"](body) == ["参数"]


@pytest.mark.parametrize(
    "fields", [{"device": "cpu"}, {"stale": True}, {"status": "skipped"}, {"status": "host_error"}]
)
def test_run_without_current_npu_result_is_not_shown(tmp_path, fields):
    for body in render_bodies([add_npu_runs(NEW_TEST, **fields)], tmp_path):
        assert body.count("尚无 NPU 上的运行结果") == 1
        assert "NPU LOG" not in body
        assert "```bash\npython test/test_celu_inplace.py -v\n```" in body


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "下列用例在 Ascend910B3（A2）上通过"),
        ({"status": "failed"}, "有用例未通过"),
        ({"caveats": ("cpu_fallback",)}, "还不足以认定支持：有算子回退到 CPU 执行"),
    ],
)
def test_npu_run_is_shown_with_conclusion_environment_and_log(tmp_path, fields, expected):
    for body in render_bodies([add_npu_runs(NEW_TEST, **fields)], tmp_path):
        assert all(text in body for text in (expected, "CANN 9.1.0", "NPU LOG", "python test/test_celu_inplace.py"))
        assert "尚无 NPU" not in body


@pytest.mark.parametrize(("status", "log_count"), [("passed", 1), ("failed", 2)])
def test_pull_request_shows_undelivered_script_only_if_it_fails(tmp_path, status, log_count):
    issue, pull_request = render_bodies([add_npu_runs(PATCHED, status=status)], tmp_path)
    assert PATCHED.plan.script.name in issue
    assert f"python {PATCHED.plan.script.name}" not in pull_request
    assert pull_request.count("NPU LOG") == log_count


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_command_applies_the_existing_patch(tmp_path, line_ending):
    diff = "--- a/test/a.py\n+++ b/test/a.py\n@@ -1 +1 @@\n-old\n+new\n"
    (tmp_path / "a.patch").write_bytes(diff.replace("\n", line_ending).encode())
    root = commit_files(tmp_path / "pytorch", {"test/a.py": "old\n"})
    existing = ExistingPatch(path="a.patch", repairs=("crlf",) * (line_ending != "\n"))
    record = PATCHED.copy_with(patch=PATCHED.patch.copy_with(state="existing_suffices", existing=existing))
    apply_line = build_run_command(record, record.patch.test).text.split("\n")[0]
    subprocess.run(["bash", "-c", f'TORCH_NPU="$1"; {apply_line}', "-", tmp_path], cwd=root, check=True)
    assert (root / "test/a.py").read_text() == "new\n"


def test_branch_is_named_by_its_condition():
    code = "def f(x):\n    if x is None:\n        a()\n    elif x > 0:\n        b()\n    else:\n        c()"
    source = NEW_TEST.source.copy_with(code=code, lines=(11, 17))
    conditions = list_branch_conditions(["f.py:13", "f.py:15", "f.py:17"], source)
    assert conditions == [("x is None", (True,)), ("x > 0", (True, False))]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["a", "a"], "**T：** a"),
        (["a", ""], "**T（v1）：** a"),
        (["a", "b"], "**T：**\n\n- v1：a\n- v2：b"),
        (["- a\n- b", "- a"], "**T：**\n\n- a\n- v1：b"),
        (
            ["a\n\n```\nx\n\ny\n```\n\nb", "a\n\n```\nx\n\ny\n```\n\nc"],
            "**T：** a\n\n```\nx\n\ny\n```\n\nv1：b\n\nv2：c",
        ),
        (["a\n\n- x", "a\n\n- y"], "**T（v1）：** a\n\n- x\n\n**T（v2）：** a\n\n- y"),
    ],
)
def test_versions_share_equal_passages(texts, expected):
    records = [NEW_TEST.copy_with(version=version) for version in ("v1", "v2")]
    assert merge_versions(Renderer(), 2, "T", lambda record: texts[records.index(record)], records) == expected


def test_list_items_that_differ_only_in_line_numbers_are_merged():
    records = [NEW_TEST.copy_with(version=version) for version in ("v1", "v2")]
    texts = {"v1": "- a（L1-L2）\n  - x\n", "v2": "- a（L3-L4）\n  - x\n- b（L9）\n"}
    merged = merge_list_items(Renderer(), lambda record: texts[record.version], records)
    assert merged == "- a（v1 L1-L2）\n  - x\n- v2：b（L9）"
