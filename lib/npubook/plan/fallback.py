"""The rules that choose between generated and upstream tests where the evidence for one of them is inconclusive."""

from collections.abc import Callable

from npubook.model.plan import GeneratedScript, Outcome, Plan
from npubook.model.record import Record
from npubook.plan.decision import build_own_test_plan, build_upstream_plan, get_outcome_label
from npubook.workspace.settings import OutcomeLabels


def _is_behaviour_test(script: GeneratedScript | None) -> bool:
    """Return whether `script` checks the API's behaviour, and none of its tests is in doubt."""
    return bool(script and script.strength == "behaviour" and not script.doubts)


def revise_plan(record: Record, get_script: Callable[[Plan], GeneratedScript | None], labels: OutcomeLabels) -> Plan:
    """Return the plan of `record` after comparing its upstream tests with the script that `get_script` has for a plan.

    The author's decision and choice of test are kept, and so is an outcome that comes from another version.
    """
    plan, source, search = record.plan, record.source, record.search
    assert plan and source
    if plan.without_tests:
        return waive_evidence_gaps(record, get_script(plan), labels)
    if not search or plan.reason or plan.decided_for or record.adapt:
        return plan
    if not plan.upstream_test:
        candidates = (test for test in search.tests if test.is_candidate and test.fault_detection != "not_reached")
        test = next(candidates, None)
        has_no_call = test and (script := get_script(plan)) and script.strength == "exists"
        return build_upstream_plan(source, test, labels) if test and has_no_call else plan
    own_test_plan = build_own_test_plan(source, search, labels)
    if not _is_upstream_coverage_doubtful(record) or not _is_behaviour_test(script := get_script(own_test_plan)):
        return plan
    if own_test_plan.without_tests:
        own_test_plan = waive_evidence_gaps(record.copy_with(plan=own_test_plan), script, labels)
    return plan if own_test_plan.without_tests else own_test_plan


def _is_upstream_coverage_doubtful(record: Record) -> bool:
    """Return whether the upstream test of the plan of `record` is not conclusive, or leaves a parameter untested.

    The latter counts only for a function or method that may be hardware-related, is no operator, and needs no patch.
    A test of something else is not enough for a hardware-related API, which it may only use to observe a result.
    """
    plan, source, search = record.plan, record.source, record.search
    assert plan and source and search
    test = search.find_test(plan.upstream_test)
    has_gap = any(item.kind == "parameter" and item.state == "missing" for item in search.scenarios)
    is_gap_relevant = plan.outcome == "upstream_as_is" and source.kind != "class" and not source.operators
    if not (test and test.is_conclusive) or (test.focus == "asserting" and source.hardware_related):
        return True
    return has_gap and is_gap_relevant and source.hardware_related is not False


def waive_evidence_gaps(record: Record, script: GeneratedScript | None, labels: OutcomeLabels) -> Plan:
    """Return the plan of `record`, decided if `script` covers the API whatever the answers to its open questions.

    Unknown hardware relevance gives `new_test`, since only a proven pure Python API may go without a test file.
    Unconfirmed sites are waived only if none is likely to use the API: otherwise the test may be a duplicate. A plan
    stays undecided if test files were not searched, or if the author asks for a patch.
    """
    plan, search = record.plan, record.search
    assert plan
    if not (plan.without_tests and search and search.origin and _is_behaviour_test(script)) or record.adapt:
        return plan
    if search.unreadable or any(site.likely for site in search.decisive_sites):
        return plan
    outcome: Outcome = "new_test" if "hardware_unknown" in plan.gaps else plan.without_tests
    return Plan(outcome=outcome, label=get_outcome_label(outcome, labels), waived_gaps=plan.gaps)
