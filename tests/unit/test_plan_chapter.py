"""Chapter 3 argues the plan in a maintainer's terms."""

import re
from typing import get_args

import pytest

from npubook.model.base import TreeOrigin
from npubook.model.community_test import CommunityTest
from npubook.model.coverage import CoverageScenario
from npubook.model.patch import AttemptFailure, ExistingPatch, FailedAttempt, PatchState, TrialObstacle, UpstreamPatch
from npubook.model.plan import BodyScore, GeneratedScript, Plan, ScriptCase
from npubook.model.record import Record
from npubook.model.search import SearchResult
from npubook.model.source import SourceAnalysis, SourceParameter
from npubook.patching.trial_results import find_trial_obstacle
from npubook.plan.decision import get_outcome_label
from npubook.report.descriptions.gaps import partition_gaps
from npubook.report.templating import Renderer
from npubook.report.todo import list_open_items
from npubook.runtime.shared_libraries import MISSING_LIBRARY_NOTICE
from npubook.verify.reconciliation import reconcile_plan
from npubook.workspace.settings import OutcomeLabels
from support import create_run

TOOL_TERMS_PATTERN = re.compile("npubook|--adapt|patch_seconds|演练|试运行|工作区|作者|请|变异|自动生成|第.章")
TEST = CommunityTest(
    id="test/test_a.py::A.test_scale",
    line=1,
    roles=("asserted",),
    dedicated=True,
    portability="cpu_only",
    runnable=True,
)
SOURCE = SourceAnalysis(
    status="active",
    basis="observed",
    origin=TreeOrigin(kind="folder"),
    public=True,
    pure_python=False,
    hardware_related=True,
    parameters=tuple(SourceParameter(name=name, kind="either") for name in ("input", "dim", "keepdim")),
)


def create_record(outcome, scenarios=(), patch=None, **plan_fields):
    """Return a record of `torch.scale` with `outcome`, whose community test lacks `scenarios`."""
    search = SearchResult(coverage="partial", origin=SOURCE.origin, tests=(TEST,), scenarios=tuple(scenarios))
    plan = Plan(outcome=outcome, label=get_outcome_label(outcome, OutcomeLabels()), **plan_fields)
    return Record(api="torch.scale", asked="", version="v2.7.1", source=SOURCE, search=search, plan=plan, patch=patch)


def create_script(statement, **fields):
    """Return a script whose only test consists of the indented `statement`."""
    code = f"class A:\n def test_a(self):\n  {statement}\n"
    case = ScriptCase(name="test_a", scenario="basic", checks=())
    return GeneratedScript(name="t.py", code=code, cases=(case,), strength="behaviour", on_device=True, **fields)


def create_patch_record(state, is_reconciled=True, **fields):
    """Return the record after a patch search that ended in `state`."""
    defaults = {"before": create_run("rehearsal", reach="cpu"), "target": "test_upstream/test/test_a.py.patch"}
    patch = UpstreamPatch(state=state, test=TEST.id, **defaults | fields)
    record = create_record("patch_upstream", patch=patch, upstream_test=TEST.id)
    plan = reconcile_plan(record.plan, patch, SOURCE, OutcomeLabels())
    return record.copy_with(plan=plan) if is_reconciled else record


def render_chapter(record):
    """Return the decision and the delivery of `record` in Chinese."""
    get_macros = Renderer().get_macros
    return get_macros("decision").render_decision(record) + get_macros("plan").render_delivery(record)


@pytest.mark.parametrize(
    ("statement", "expected_closed", "expected_remaining"),
    [
        ("scale(x, 0)", ["dim"], ["keepdim", "ValueError"]),
        ("torch.scale(x, keepdim=True)", ["keepdim"], ["dim", "ValueError"]),
        ("other(x, 0, keepdim=True)", [], ["ValueError"]),
        ("scale(*arguments, 0)", [], ["ValueError"]),
        ("with self.assertRaises(ValueError): scale(x, 9)", ["ValueError"], ["keepdim"]),
        ("with self.assertRaises(ValueError), scale(x): raise ValueError", [], ["dim", "keepdim"]),
    ],
)
def test_gap_is_reported_only_if_the_code_decides_it(statement, expected_closed, expected_remaining):
    gaps = [CoverageScenario(kind="parameter", subject=name) for name in ("dim", "keepdim")]
    gaps += [CoverageScenario(kind="raises", subject="ValueError"), CoverageScenario(kind="dtype", subject="floating")]
    closed, remaining = partition_gaps(create_record("new_test", gaps), create_script(statement))
    assert [gap.subject for gap in closed] == expected_closed
    assert [gap.subject for gap in remaining] == expected_remaining


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"unproven": True, "fault_detection": "undetected"}, "未确认上述社区用例足以校验本 API"),
        ({"unproven": True, "fault_detection": "not_reached"}, "未确认上述社区用例足以校验本 API"),
        ({"context": "other_subsystem", "context_marker": "torch.compile"}, "涉及 `torch.compile`"),
        ({"roles": ("raises",)}, "在异常断言中使用本 API"),
        ({"portability": "skipped"}, "被跳过或标为预期失败"),
        ({"id": "test/a.py::test_other", "is_named_after_api": False}, "未确认上述社区用例足以校验"),
    ],
)
def test_reason_against_community_test_states_only_stored_facts(fields, expected):
    record = create_record("new_test")
    record = record.copy_with(search=record.search.copy_with(tests=(TEST.copy_with(**fields),)))
    assert expected in render_chapter(record)


def test_chapter_names_closed_and_remaining_gaps():
    gaps = [CoverageScenario(kind="parameter", subject=name) for name in ("dim", "keepdim")]
    gaps.append(CoverageScenario(kind="raises", subject="ValueError", tests=(TEST.id,)))
    text = render_chapter(
        create_record("new_test", gaps, script=create_script("scale(x, 0)"), files=("a/v/test/t.py",))
    )
    assert "未直接覆盖的场景：传入参数 `dim`。本次未直接覆盖的场景包括：传入参数 `keepdim`。" in text


@pytest.mark.parametrize(("covered_count", "expected"), [(2, True), (1, False)])
def test_branch_gap_is_closed_only_by_full_branch_coverage(covered_count, expected):
    score = BodyScore(branch_count=2, covered_branch_count=covered_count, mutant_count=0, survivors=())
    gaps, script = [CoverageScenario(kind="branch", subject="a.py:3")], create_script("scale(x)", body_score=score)
    source = SOURCE.copy_with(code="def scale(x):\n    if x:\n        return 1", lines=(1, 3))
    assert bool(partition_gaps(create_record("new_test", gaps).copy_with(source=source), script).closed) == expected


@pytest.mark.parametrize(("change", "expected"), [("+x = f(dtype=torch.cdouble)", True), (" x.double()\n+y", False)])
def test_double_precision_in_changed_line_is_disclosed(change, expected):
    assert ("双精度" in render_chapter(create_patch_record("written", edits=("move",), change=change))) == expected


def test_doubted_test_is_flagged_and_closes_no_gap():
    script = create_script("scale(x, 0)", doubts={"test_a": "blind: noop"})
    gaps = [CoverageScenario(kind="parameter", subject="dim")]
    text = render_chapter(create_record("new_test", gaps, script=script, files=("a/v/test/t.py",)))
    assert "`test_a` 在本 API 的实现有误时仍可能通过" in text
    assert "还涉及" not in text


@pytest.mark.parametrize("is_reconciled", [True, False])
@pytest.mark.parametrize("state", get_args(PatchState))
def test_no_patch_state_mentions_the_tool(state, is_reconciled):
    existing = ExistingPatch(path="test_upstream/a.patch", problem="corrupt" if state == "existing_broken" else None)
    obstacle = "missing_library" if state == "unverifiable" else None
    record = create_patch_record(state, is_reconciled, existing=existing, obstacle=obstacle, problem="none found")
    assert not TOOL_TERMS_PATTERN.search(render_chapter(record))
    assert Renderer().get_macros("patch_evidence").render_search(record).strip()


@pytest.mark.parametrize("state", ["written", "device_free"])
@pytest.mark.parametrize("obstacle", get_args(TrialObstacle))
def test_obstacle_is_only_in_draft_notice(state, obstacle):
    record = create_patch_record(state, obstacle=obstacle).copy_with(finished=True)
    text = render_chapter(record)
    assert ("未经运行验证" in text) == (state == "written")
    assert ("尚未运行通过" in text) == (state == "device_free")
    assert not TOOL_TERMS_PATTERN.search(text)
    causes = [item.causes for item in list_open_items([record]) if item.kind == "test_not_run"]
    assert causes == ([] if state == "written" else [(("trial_obstacle", obstacle),)])


@pytest.mark.parametrize(
    ("reason", "expected"), [("requires z3", "skipped_on_host"), ("CUDA unavailable", None), ("Only runs on cpu", None)]
)
def test_skip_is_an_obstacle_unless_it_names_a_device(reason, expected):
    run = create_run("rehearsal", status="skipped", log=f"test_a (A.test_a) ... skipped '{reason}'\n")
    assert find_trial_obstacle(run) == expected


def test_skip_condition_of_reused_test_is_stated():
    run = create_run("rehearsal", subject=TEST.id, status="skipped", log="test_a ... skipped 'requires z3'")
    assert "跳过条件（`requires z3`）" in render_chapter(create_patch_record("device_free", before=run))


@pytest.mark.parametrize(("fault_detection", "expected"), [(None, False), ("detected", True)])
def test_reused_test_verifies_api_only_with_evidence(fault_detection, expected):
    record = create_record("upstream_as_is", upstream_test=TEST.id)
    test = TEST.copy_with(roles=("scaffolding",), focus="named", fault_detection=fault_detection)
    record = record.copy_with(search=record.search.copy_with(tests=(test,)))
    assert ("注入错误后，`test_scale` 会失败" in render_chapter(record)) == expected
    assert ("已有校验" in Renderer().get_macros("coverage_chapter").render_conclusion(record)) == expected


def test_skipped_library_is_advice_and_a_stated_prerequisite():
    run = create_run("rehearsal", subject=TEST.id, log=f"test_a ... {MISSING_LIBRARY_NOTICE}liba.so\nok")
    record = create_patch_record("unrelated", before=run).copy_with(finished=True)
    assert [item.detail for item in list_open_items([record]) if item.kind == "test_library"] == ["liba.so"]
    assert "会加载 `liba.so`" in render_chapter(record)
    assert "原样运行" not in render_chapter(record)


@pytest.mark.parametrize("device", ["rehearsal", "npu"])
@pytest.mark.parametrize("reason", [reason for group in get_args(AttemptFailure) for reason in get_args(group)])
def test_failed_adaptation_is_reported_only_for_a_trial_on_an_npu(reason, device):
    attempts = (FailedAttempt(test=TEST.id, reason=reason),)
    text = render_chapter(create_patch_record("no_edit_works", failed_attempts=attempts, before=create_run(device)))
    is_reported = device == "npu" and reason not in (*get_args(TrialObstacle), "existing_broken")
    assert ("未能适配到 NPU：" if is_reported else "没有按设备参数化") in text
    assert not TOOL_TERMS_PATTERN.search(text)


def test_patch_states_what_stays_on_cpu_and_each_edit():
    text = render_chapter(create_patch_record("written", edits=("move", "cuda_guard"), change="+x"))
    assert text.index("CPU 上的数据") < text.index("- 把模块或张量移到") < text.index("- 放宽") < text.index("+x")


@pytest.mark.parametrize("is_on_device", [True, False])
def test_necessity_does_not_claim_that_device_data_reaches_the_api(is_on_device):
    cases = (ScriptCase(name="test_a", scenario="basic", checks=("error", "value")),)
    script = create_script("pass").copy_with(cases=cases, on_device=is_on_device)
    record = create_record("new_test", script=script).copy_with(source=SOURCE.copy_with(hardware_related=True))
    text = Renderer().get_macros("rationale").render_necessity(record)
    assert "在上述场景下的结果和异常行为" in text
    assert "目标设备" not in text
    assert ("不指定设备" in text) != is_on_device
