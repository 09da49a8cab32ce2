"""The decision table of docs/method.md, the programme's labels, and decisions that the author overrides."""

import itertools
from typing import get_args

import pytest

from npubook.model import community_test
from npubook.model.base import TreeOrigin
from npubook.model.community_test import CommunityTest, DecisiveSite
from npubook.model.plan import OutcomeLabel
from npubook.model.search import SearchResult
from npubook.model.source import HardwareDoubt, SourceAnalysis
from npubook.plan.decision import build_override_plan, decide_plan
from npubook.report.templating import load_labels
from npubook.workspace.settings import OutcomeLabels

ORIGIN = TreeOrigin(kind="folder")
DEFAULT_LABELS = OutcomeLabels()
OVERRIDE_REASON = "The reviewer requested it."


def create_source(status="active", **fields):
    return SourceAnalysis(status=status, basis="observed", origin=ORIGIN, public=True, **fields)


def create_test(portability, dedicated=True):
    test_id = f"test/test_a.py::TestA.test_{portability}_{'dedicated' if dedicated else 'incidental'}"
    return CommunityTest(id=test_id, line=1, roles=(), dedicated=dedicated, portability=portability, runnable=True)


def create_search(*tests, **fields):
    return SearchResult(**{"coverage": "partial" if tests else "none", "origin": ORIGIN, "tests": tests, **fields})


# One source for each distinct row of the hardware relevance table.
SOURCES = {
    "hardware": create_source(hardware_related=True, pure_python=False),
    "host_native": create_source(hardware_related=False, pure_python=False),
    "pure_python": create_source(hardware_related=False, pure_python=True),
    "undecided_native": create_source(hardware_related=None, pure_python=False),
    "unresolved": create_source(hardware_related=None, pure_python=None),
}
OUTCOMES_WITHOUT_TEST = {
    "hardware": "new_test",
    "host_native": "new_test",
    "undecided_native": "new_test",
    "pure_python": "issue_only",
}
OPINFO_LOCATIONS = ("torch/testing/_internal/common_methods_invocations.py:1",)
SEARCHES_WITHOUT_DEDICATED_TEST = {
    "no test": create_search(),
    "incidental test": create_search(create_test("generic", dedicated=False)),
    "skipped test": create_search(create_test("skipped")),
    "test for other device": create_search(create_test("other_device")),
    "test of other backend": create_search(create_test("generic").copy_with(context="other_backend")),
    "test that missed a fault": create_search(create_test("generic").copy_with(unproven=True)),
    "irrelevant unconfirmed site": create_search(coverage="unknown"),
    "table entry without a reference": create_search(coverage="unknown", tables=OPINFO_LOCATIONS),
}
DECISIVE_SITE = DecisiveSite(file="test/test_a.py", line=3, code="x.f()", test="test/test_a.py::T.test_f", likely=True)
SEARCHES_BY_GAP = {
    "no_test_tree": create_search(coverage="unknown", origin=None),
    "coverage_unknown": create_search(coverage="unknown", decisive_sites=(DECISIVE_SITE,)),
}


@pytest.mark.parametrize(
    ("source_kind", "portability", "expected_outcome"),
    [
        *((source_kind, "generic", "upstream_as_is") for source_kind in SOURCES),
        ("pure_python", "cpu_only", "upstream_as_is"),
        ("pure_python", "double_only", "upstream_as_is"),
        ("host_native", "cpu_only", "upstream_as_is"),
        ("host_native", "double_only", "upstream_as_is"),
        ("hardware", "cpu_only", "patch_upstream"),
        ("hardware", "double_only", "patch_upstream"),
        ("hardware", "cuda_only", "patch_upstream"),
        ("pure_python", "cuda_only", "patch_upstream"),
        ("unresolved", "cpu_only", "patch_upstream"),
    ],
)
def test_decide_plan_uses_dedicated_test(source_kind, portability, expected_outcome):
    test = create_test(portability)
    plan = decide_plan(SOURCES[source_kind], create_search(test), DEFAULT_LABELS)
    assert plan.outcome == expected_outcome
    assert plan.upstream_test == test.id
    assert plan.gaps == ()


def test_decide_plan_selects_first_usable_dedicated_test():
    ignored_tests = [create_test("generic", dedicated=False), create_test("skipped"), create_test("other_device")]
    expected_test = create_test("double_only")
    search = create_search(*ignored_tests, expected_test, create_test("cpu_only"))
    plan = decide_plan(SOURCES["hardware"], search, DEFAULT_LABELS)
    assert plan.outcome == "patch_upstream"
    assert plan.upstream_test == expected_test.id


def test_decide_plan_prefers_dedicated_test_to_unlisted_table_tests():
    search = create_search(create_test("generic"), tables=OPINFO_LOCATIONS)
    assert decide_plan(SOURCES["hardware"], search, DEFAULT_LABELS).outcome == "upstream_as_is"


@pytest.mark.parametrize("search", SEARCHES_WITHOUT_DEDICATED_TEST.values(), ids=SEARCHES_WITHOUT_DEDICATED_TEST)
@pytest.mark.parametrize(("source_kind", "expected_outcome"), OUTCOMES_WITHOUT_TEST.items())
def test_decide_plan_without_dedicated_test_depends_on_source(source_kind, expected_outcome, search):
    plan = decide_plan(SOURCES[source_kind], search, DEFAULT_LABELS)
    assert plan.outcome == expected_outcome
    assert plan.upstream_test is None
    assert plan.gaps == ()


@pytest.mark.parametrize("gap", SEARCHES_BY_GAP)
@pytest.mark.parametrize(("source_kind", "expected_fallback"), OUTCOMES_WITHOUT_TEST.items())
def test_decide_plan_is_undecided_if_search_is_inconclusive(source_kind, expected_fallback, gap):
    plan = decide_plan(SOURCES[source_kind], SEARCHES_BY_GAP[gap], DEFAULT_LABELS)
    assert plan.outcome == "undecided"
    assert plan.gaps == (gap,)
    assert plan.without_tests == expected_fallback
    assert plan.label is None


@pytest.mark.parametrize("search_gap", [None, *SEARCHES_BY_GAP])
@pytest.mark.parametrize(("recommended", "expected_outcome"), [(True, "new_test"), (False, "issue_only")])
def test_decide_plan_recommends_outcome_if_relevance_is_unknown(recommended, expected_outcome, search_gap):
    source = SOURCES["unresolved"].copy_with(hardware_doubt=HardwareDoubt(reason="unresolved", recommended=recommended))
    plan = decide_plan(source, SEARCHES_BY_GAP.get(search_gap, create_search()), DEFAULT_LABELS)
    assert plan.outcome == "undecided"
    assert set(plan.gaps) == {"hardware_unknown", search_gap} - {None}
    assert plan.without_tests == expected_outcome


@pytest.mark.parametrize(
    ("import_error", "expected_outcome", "expected_gaps"),
    [(None, "absent", ()), ("No module named 'tensorboard'", "undecided", ("not_importable",))],
)
def test_decide_plan_distinguishes_absent_api_from_failed_import(import_error, expected_outcome, expected_gaps):
    plan = decide_plan(create_source("absent", import_error=import_error), None, DEFAULT_LABELS)
    assert plan.outcome == expected_outcome
    assert plan.gaps == expected_gaps
    assert plan.label is None


def test_decide_plan_treats_deprecated_api_as_present():
    source = create_source("deprecated", hardware_related=True, pure_python=False)
    assert decide_plan(source, create_search(), DEFAULT_LABELS).outcome == "new_test"


@pytest.mark.parametrize(
    ("source_kind", "tests", "expected_number", "is_inferred"),
    [
        ("hardware", [create_test("generic")], "1.1", True),
        ("hardware", [create_test("cpu_only")], "1.1", True),
        ("pure_python", [], "1.2-1", False),
        ("hardware", [], "1.2②", True),
    ],
)
def test_decide_plan_assigns_programme_label(source_kind, tests, expected_number, is_inferred):
    label = decide_plan(SOURCES[source_kind], create_search(*tests), DEFAULT_LABELS).label
    assert label.number == expected_number
    assert label.inferred is is_inferred


def test_workspace_label_replaces_default_of_its_outcome_only():
    labels = OutcomeLabels(new_test=OutcomeLabel(number="1.3", wording="custom wording"))
    assert decide_plan(SOURCES["hardware"], create_search(), labels).label == labels.new_test
    assert build_override_plan("new_test", OVERRIDE_REASON, None, None, labels).label == labels.new_test
    default_label = decide_plan(SOURCES["pure_python"], create_search(), labels).label
    assert default_label.wording == "PyTorch社区无用例或覆盖不完整，纯Python且不涉及硬件"


@pytest.mark.parametrize("search", [None, create_search(), create_search(create_test("generic"))])
@pytest.mark.parametrize(("outcome", "expected_number"), [("issue_only", "1.2-1"), ("new_test", "1.2②")])
def test_override_without_upstream_test_ignores_search(outcome, expected_number, search):
    plan = build_override_plan(outcome, OVERRIDE_REASON, None, search, DEFAULT_LABELS)
    assert plan.outcome == outcome
    assert plan.label.number == expected_number
    assert plan.reason == OVERRIDE_REASON
    assert plan.upstream_test is None


BEST_TEST, INCIDENTAL_TEST = create_test("generic"), create_test("cpu_only", dedicated=False)


@pytest.mark.parametrize(
    ("requested_test", "expected_test"), [(None, BEST_TEST.id), (INCIDENTAL_TEST.id, INCIDENTAL_TEST.id)]
)
@pytest.mark.parametrize("outcome", ["upstream_as_is", "patch_upstream"])
def test_override_selects_requested_or_best_test(outcome, requested_test, expected_test):
    search = create_search(BEST_TEST, INCIDENTAL_TEST)
    plan = build_override_plan(outcome, OVERRIDE_REASON, requested_test, search, DEFAULT_LABELS)
    assert plan.outcome == outcome
    assert plan.label.number == "1.1"
    assert plan.reason == OVERRIDE_REASON
    assert plan.upstream_test == expected_test


@pytest.mark.parametrize(
    ("requested_test", "search"),
    [(None, None), (None, create_search()), (INCIDENTAL_TEST.id, create_search(BEST_TEST))],
)
@pytest.mark.parametrize("outcome", ["upstream_as_is", "patch_upstream"])
def test_override_is_rejected_if_upstream_test_is_missing(outcome, requested_test, search):
    assert build_override_plan(outcome, OVERRIDE_REASON, requested_test, search, DEFAULT_LABELS) is None


def test_every_rejection_reason_has_a_label():
    literals = community_test.Portability, community_test.TestContext, community_test.FaultDetection
    tests = [
        CommunityTest(
            id="t.py::T.test",
            line=1,
            roles=(),
            runnable=True,
            dedicated=True,
            unproven=is_unproven,
            portability=portability,
            context=context,
            fault_detection=detection if detection != "detected" else None,
        )
        for portability, context, detection, is_unproven in itertools.product(*map(get_args, literals), (False, True))
    ]
    assert {test.rejection_reason for test in tests} - {None} == set(load_labels("zh")["rejection"])
