"""When a plan relies on its generated tests instead of an open question or an upstream test, and vice versa."""

import pytest

from npubook.model.base import TreeOrigin
from npubook.model.community_test import CommunityTest, DecisiveSite
from npubook.model.coverage import CoverageScenario
from npubook.model.plan import GeneratedScript
from npubook.model.record import Record
from npubook.model.search import SearchResult
from npubook.model.source import HardwareDoubt, SourceAnalysis
from npubook.plan.decision import decide_plan
from npubook.plan.fallback import revise_plan, waive_evidence_gaps
from npubook.report.templating import Renderer
from npubook.report.todo import list_open_items
from npubook.workspace.settings import OutcomeLabels

TEST_ID, ORIGIN, LABELS = "test/test_a.py::T.test_a", TreeOrigin(kind="folder"), OutcomeLabels()
SCRIPT = GeneratedScript(name="test_a.py", code="", cases=(), strength="behaviour", on_device=False)
SCAFFOLDING_FIELDS = {"is_named_after_api": False, "roles": ("scaffolding",)}


def create_record(is_pure_python, site_likelihoods=(), origin=ORIGIN):
    is_unknown = is_pure_python is None
    source = SourceAnalysis(status="active", basis="observed", origin=ORIGIN, public=True).copy_with(
        pure_python=is_pure_python,
        hardware_related=None if is_unknown else not is_pure_python,
        hardware_doubt=HardwareDoubt(reason="no_source", recommended=False) if is_unknown else None,
    )
    site_fields = {"file": "test/test_a.py", "line": 3, "code": "x.f()", "test": TEST_ID}
    sites = tuple(DecisiveSite(**site_fields, likely=is_likely) for is_likely in site_likelihoods)
    search = SearchResult(coverage="unknown", origin=origin, decisive_sites=sites)
    plan = decide_plan(source, search, LABELS)
    return Record(api="torch.a", asked="", version="v2.7.1", source=source, search=search, plan=plan)


@pytest.mark.parametrize(
    ("record", "script", "expected"),
    [
        (create_record(None), SCRIPT, "new_test"),
        (create_record(True, [False]), SCRIPT, "issue_only"),
        (create_record(False, [False]), SCRIPT, "new_test"),
        (create_record(False, [False, True]), SCRIPT, "undecided"),
        (create_record(False, origin=None), SCRIPT, "undecided"),
        (create_record(None), SCRIPT.copy_with(strength="exists"), "undecided"),
        (create_record(None).copy_with(adapt="best"), SCRIPT, "undecided"),
    ],
)
def test_only_gaps_that_generated_tests_cover_are_waived(record, script, expected):
    assert waive_evidence_gaps(record, script, LABELS).outcome == expected


def test_waived_site_is_advice_and_hardware_doubt_is_stated():
    record = create_record(None, [False])
    record = record.copy_with(plan=waive_evidence_gaps(record, SCRIPT, LABELS))
    text = Renderer().get_macros("decision").render_decision(record)
    assert "x.f()" not in text
    items = list_open_items([record.copy_with(finished=True)])
    assert [item.detail for item in items if item.kind == "unconfirmed_site"] == ["test/test_a.py:3"]
    assert "未能确定本 API 是否与硬件有关" in text
    assert "本 API 与硬件有关" not in text
    assert Renderer().get_macros("plan_evidence").render_evidence(record).count("吗？") == 2


@pytest.mark.parametrize(
    ("test_fields", "has_gap", "strength", "expected"),
    [
        ({}, False, "behaviour", "upstream_as_is"),
        ({}, True, "behaviour", "upstream_as_is"),
        ({"is_named_after_api": False}, False, "behaviour", "upstream_as_is"),
        (SCAFFOLDING_FIELDS, False, "behaviour", "issue_only"),
        (SCAFFOLDING_FIELDS | {"fault_detection": "detected"}, False, "behaviour", "upstream_as_is"),
        ({"roles": ("raises",)}, False, "behaviour", "issue_only"),
        (SCAFFOLDING_FIELDS, True, "smoke", "upstream_as_is"),
        ({"unproven": True, "fault_detection": "undetected"}, False, "behaviour", "issue_only"),
        ({"unproven": True, "fault_detection": "undetected"}, False, "exists", "upstream_as_is"),
        ({"unproven": True, "fault_detection": "not_reached"}, False, "exists", "issue_only"),
    ],
)
def test_generated_tests_replace_only_doubtful_upstream_test(test_fields, has_gap, strength, expected):
    fields = {"roles": ("asserted",), "dedicated": True, "portability": "cpu_only", "runnable": True} | test_fields
    record = create_record(True)
    scenarios = (CoverageScenario(kind="parameter", subject="factor", checked=has_gap),)
    search = record.search.copy_with(tests=(CommunityTest(id=TEST_ID, line=1, **fields),), scenarios=scenarios)
    record = record.copy_with(search=search, plan=decide_plan(record.source, search, LABELS))
    arguments = lambda _: SCRIPT.copy_with(strength=strength), LABELS
    assert revise_plan(record, *arguments).outcome == expected
    assert revise_plan(record.copy_with(adapt="best"), *arguments) == record.plan


def test_untested_parameter_of_hardware_related_api_is_stated_beside_reusable_test():
    record = create_record(False)
    test = CommunityTest(id=TEST_ID, line=1, roles=("asserted",), dedicated=True, portability="generic", runnable=True)
    search = record.search.copy_with(tests=(test,), scenarios=(CoverageScenario(kind="parameter", subject="factor"),))
    record = record.copy_with(search=search, plan=decide_plan(record.source, search, LABELS))
    record = record.copy_with(plan=revise_plan(record, lambda _: SCRIPT, LABELS))
    assert record.plan.outcome == "new_test"
    text = Renderer().get_macros("decision").render_decision(record)
    assert "`T.test_a` 可以沿用，但已找到的直接调用均未传入 `factor`" in text


@pytest.mark.parametrize(("is_pure_python", "expected"), [(True, "upstream_as_is"), (False, "new_test")])
def test_test_of_something_else_suffices_only_without_hardware(is_pure_python, expected):
    fields = {"focus": "asserting", "fault_detection": "detected", "portability": "generic", "runnable": True}
    record = create_record(is_pure_python)
    search = record.search.copy_with(
        tests=(CommunityTest(id=TEST_ID, line=1, roles=("asserted",), dedicated=True, **fields),)
    )
    record = record.copy_with(search=search, plan=decide_plan(record.source, search, LABELS))
    assert revise_plan(record, lambda _: SCRIPT, LABELS).outcome == expected
