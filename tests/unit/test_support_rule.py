"""The rule for NPU support, and its use by the draft notice, the docs conclusion and the campaign."""

import pytest

from npubook.campaign.rows import build_campaign_row
from npubook.deliver.edited_files import apply_script_edit
from npubook.execution.runner import DeviceSelection, parse_run_reply
from npubook.model.base import TreeOrigin
from npubook.model.docs import DocsScope
from npubook.model.patch import UpstreamPatch
from npubook.model.plan import GeneratedScript, Plan, ScriptCase
from npubook.model.record import Record
from npubook.model.run import Run, RunRequirement
from npubook.model.source import SourceAnalysis
from npubook.model.support import assess_npu_support
from npubook.report.templating import Renderer
from npubook.report.todo import list_todo_items
from npubook.runtime.launcher.process import TaskReply
from npubook.support_docs.conclusion import build_docs_conclusion
from npubook.support_docs.parser import parse_page_entries
from npubook.verify.run_history import mark_stale_runs
from support import format_docs_entry

SCRIPT = GeneratedScript(
    name="t.py",
    code="",
    cases=(ScriptCase(name="test_a", scenario="basic", checks=()),),
    strength="behaviour",
    on_device=True,
)
NEW_TEST_PLAN = Plan(outcome="new_test", script=SCRIPT, files=("api/v2.7.1/test/t.py",))
UPSTREAM_TEST = "test/test_a.py::TestA.test_a"


def create_npu_run(soc="Ascend950DT", **fields):
    defaults = {"device": "npu", "status": "passed", "tests": 1, "subject": "t.py", "script_hash": "a", "log": ""}
    defaults |= {"command": "", "started": "", "results": {}, "used_device": True, "synchronized": True}
    return Run(environment={"device_name": soc}, **defaults | fields)


def create_record(runs, hardware_related=True, plan=NEW_TEST_PLAN, **fields):
    origin = TreeOrigin(kind="folder")
    return Record(
        api="torch.abs",
        asked="torch.abs",
        version="v2.7.1",
        source=SourceAnalysis(
            status="active", basis="observed", origin=origin, public=True, hardware_related=hardware_related
        ),
        docs=tuple(parse_page_entries(format_docs_entry("torch.abs", "✔✔✘"), "v2.7.1", "torch.md")),
        docs_scope=DocsScope(origin=origin, versions=("v2.7.1",)),
        plan=plan,
        runs=runs,
        finished=True,
        **fields,
    )


PATCH_FIELDS = {
    "plan": Plan(outcome="patch_upstream", script=SCRIPT, files=("api/v2.7.1/test_upstream/test/test_a.py.patch",)),
    "patch": UpstreamPatch(state="written", test=UPSTREAM_TEST),
}
SUBSTITUTE_REQUIREMENT = RunRequirement(subject="t.py", script_hash="a", command="", is_substitute=True)
INEFFECTIVE_TEST_PLAN = NEW_TEST_PLAN.model_copy(
    update={"script": SCRIPT.model_copy(update={"doubts": {"test_a": "blind: noop"}})}
)
SUPPORT_CASES = {
    "pass": (create_record([create_npu_run()]), ()),
    "pass with stale failure": (create_record([create_npu_run(), create_npu_run(status="failed", stale=True)]), ()),
    "pass with rehearsal failure": (
        create_record([create_npu_run(), create_npu_run(device="cpu", status="failed")]),
        (),
    ),
    "pure Python without device": (create_record([create_npu_run(used_device=False)], hardware_related=False), ()),
    "standalone script, nothing delivered": (
        create_record([create_npu_run(subject="")], plan=Plan(outcome="issue_only")),
        (),
    ),
    "patched test": (create_record([create_npu_run(subject=UPSTREAM_TEST, reach="device")], **PATCH_FIELDS), ()),
    "failure on same family": (
        create_record([create_npu_run(), create_npu_run("Ascend950PR", status="failed")]),
        ("failed",),
    ),
    "crash of other test": (
        create_record([create_npu_run(), create_npu_run(subject="", status="crashed")]),
        ("failed",),
    ),
    "skipped tests": (create_record([create_npu_run(caveats=["skipped_tests"])]), ("skipped_tests",)),
    "fallback": (create_record([create_npu_run(caveats=["cpu_fallback"])]), ("cpu_fallback",)),
    "clean pasted log with fallback": (
        create_record([create_npu_run(basis="stated"), create_npu_run(caveats=["cpu_fallback"])]),
        ("cpu_fallback",),
    ),
    "pasted log of file observed with CPU data": (
        create_record([create_npu_run(basis="stated"), create_npu_run(device="rehearsal", reach="cpu")]),
        ("device_unused",),
    ),
    "not synchronized": (create_record([create_npu_run(synchronized=False)]), ("not_synchronized",)),
    "device unused": (create_record([create_npu_run(used_device=False)]), ("device_unused",)),
    "undecided relevance": (
        create_record([create_npu_run(used_device=False)], hardware_related=None),
        ("device_unused",),
    ),
    "CPU data": (create_record([create_npu_run(reach="cpu")]), ("device_unused",)),
    "API not seen": (create_record([create_npu_run(reach="not_seen")]), ("api_not_reached",)),
    "ineffective tests": (create_record([create_npu_run()], plan=INEFFECTIVE_TEST_PLAN), ("api_not_reached",)),
    "standalone script": (create_record([create_npu_run(subject="")]), ("other_file",)),
    "script instead of patch": (create_record([create_npu_run()], **PATCH_FIELDS), ("other_file",)),
    "substitute": (create_record([create_npu_run()], checks=[SUBSTITUTE_REQUIREMENT]), ("other_file",)),
}


@pytest.mark.parametrize(("record", "obstacles"), SUPPORT_CASES.values(), ids=SUPPORT_CASES)
def test_all_consumers_apply_support_rule(record, obstacles):
    is_supported = not obstacles
    assert assess_npu_support(record)["A5"].obstacles == obstacles
    assert (list_todo_items([record]) == []) is is_supported
    assert bool(build_docs_conclusion([record]).refuted_rows) is is_supported
    assert (build_campaign_row(record).verified["A5"] == "passed") is is_supported
    assert ("不能作为支持的依据" in Renderer().get_macros("runs").render_npu_warnings([record])) is not is_supported


@pytest.mark.parametrize(
    "fields",
    [{"calls_api": False}, {"stale": True}, {"device": "rehearsal"}, {"device": "cuda"}, {"status": "skipped"}],
)
def test_assess_npu_support_ignores_run(fields):
    assert assess_npu_support(create_record([create_npu_run(**fields)])) == {}


def test_failure_on_other_family_keeps_draft_but_not_docs_mark():
    record = create_record([create_npu_run(), create_npu_run("Ascend910B3", status="failed")])
    assert build_docs_conclusion([record]).refuted_rows == (("v2.7.1", "Ascend 950DT"),)
    assert [item.kind for item in list_todo_items([record]) if item.is_blocking] == ["failed"]


@pytest.mark.parametrize(("soc", "is_noted"), [("Ascend950PR_9579", True), ("Ascend950DT_9581", False)])
def test_docs_conclusion_names_other_model_of_family(soc, is_noted):
    text = (
        Renderer().get_macros("docs").render_conclusion(build_docs_conclusion([create_record([create_npu_run(soc)])]))
    )
    assert ("写的是同系列的 Ascend 950DT" in text) is is_noted


@pytest.mark.parametrize(("status", "is_stale"), [("failed", False), ("passed", True)])
def test_npu_failure_stays_current_when_plan_relies_on_other_test(status, is_stale):
    record = create_record([create_npu_run(subject=UPSTREAM_TEST, status=status)], checks=[SUBSTITUTE_REQUIREMENT])
    assert mark_stale_runs(record).runs[0].stale is is_stale


@pytest.mark.parametrize(
    ("results", "caveats"),
    [(["test_a"], ("tests_not_run",)), (["test_a", "Other.test_a"], ()), (["test_a_npu_int8", "test_a_npu_bool"], ())],
)
def test_parse_run_reply_adds_caveat_if_test_did_not_run(results, caveats):
    requirement = RunRequirement(subject="t.py", script_hash="a", command="", tests=("test_a", "test_a"))
    reply = TaskReply({"started": "", "results": dict.fromkeys(results, "passed")}, "", "", None)
    assert parse_run_reply(requirement, DeviceSelection("npu"), reply, None)[0].caveats == caveats


@pytest.mark.parametrize(
    ("results", "caveats"),
    [
        (["test_add_out"], ("tests_not_run",)),
        (["test_add_out_npu_int8", "test_add_out_npu_bool"], ("tests_not_run",)),
        (["test_add_npu_int8", "test_add_out_npu_int8"], ()),
    ],
)
def test_parse_run_reply_credits_result_to_one_test(results, caveats):
    requirement = RunRequirement(subject="t.py", script_hash="a", command="", tests=("test_add", "test_add_out"))
    reply = TaskReply({"started": "", "results": dict.fromkeys(results, "passed")}, "", "", None)
    assert parse_run_reply(requirement, DeviceSelection("npu"), reply, None)[0].caveats == caveats


def test_script_edit_separates_same_named_tests_and_lists_removed_tests():
    existing_class = "class Old:\n    def test_a(self): 1\n    def test_b(self): 1\n"
    added_class = "class New:\n    def test_a(self): 1\n"
    script = SCRIPT.model_copy(
        update={"code": added_class, "file_text": existing_class + added_class, "selection": ("New",)}
    )
    edited_script = apply_script_edit(script, "class Old:\n    def test_a(self): 2\n" + added_class)
    assert [(case.name, case.origin) for case in edited_script.cases] == [
        ("Old.test_a", "author"),
        ("New.test_a", "recipe"),
    ]
    assert edited_script.removed_tests == ("Old.test_b",)


def test_docs_conclusion_names_versions_that_stay_unsupported():
    record = create_record([create_npu_run()])
    record = record.copy_with(
        docs=(*record.docs, record.docs[0].model_copy(update={"version": "v2.11.0", "path": "b.md"}))
    )
    text = Renderer().get_macros("docs").render_conclusion(build_docs_conclusion([record]))
    assert "未确认 Ascend 950DT（v2.11.0）上的支持情况" in text


def test_existence_check_is_not_rendered_as_pass():
    assert "通过" not in Renderer().get_macros("runs").render_result(create_npu_run(calls_api=False))
