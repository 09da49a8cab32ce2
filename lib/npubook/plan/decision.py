"""The programme's rules for deriving an outcome from the source analysis and the test search."""

import functools
from pathlib import Path

from npubook.model.community_test import CommunityTest
from npubook.model.plan import EvidenceGap, Outcome, OutcomeLabel, Plan
from npubook.model.search import SearchResult
from npubook.model.source import SourceAnalysis
from npubook.workspace.settings import OutcomeLabels, read_yaml_file


def decide_plan(source: SourceAnalysis, search: SearchResult | None, labels: OutcomeLabels) -> Plan:
    """Return a plan with the outcome for `source` and `search`, without any files.

    With a reliable test, the outcome is `patch_upstream` if the test needs CUDA, or if the API is hardware-related and
    the test is not device-generic; else `upstream_as_is`. Without one, it is `issue_only` for a pure Python API, else
    `new_test`. A missing API is `absent`; only then may `search` be None. Missing evidence that could change the
    outcome gives `undecided`. `labels` are the workspace's overrides of the default labels.
    """
    if source.status == "absent":
        # A module that fails to import may still define the API.
        return Plan(outcome="undecided", gaps=("not_importable",)) if source.import_error else Plan(outcome="absent")
    assert search
    best_test = next((test for test in search.adaptable_tests if test.is_reliable), None)
    return build_upstream_plan(source, best_test, labels) if best_test else build_own_test_plan(source, search, labels)


def build_upstream_plan(source: SourceAnalysis, test: CommunityTest, labels: OutcomeLabels) -> Plan:
    """Return the plan that relies on the upstream `test` for the API of `source`, with its label from `labels`."""
    # If relevance is unknown, the trial run of the test shows whether it has data to move to the device.
    is_related = source.hardware_related if source.hardware_related is not None else _get_recommendation(source)
    needs_patch = test.portability == "cuda_only" or (is_related and test.portability != "generic")
    outcome: Outcome = "patch_upstream" if needs_patch else "upstream_as_is"
    return Plan(outcome=outcome, label=get_outcome_label(outcome, labels), upstream_test=test.id)


def build_own_test_plan(source: SourceAnalysis, search: SearchResult, labels: OutcomeLabels) -> Plan:
    """Return the plan that relies on no test of `search`: `issue_only`, `new_test` or `undecided`."""
    outcome: Outcome
    gaps: list[EvidenceGap] = []
    if search.origin is None:
        gaps.append("no_test_tree")
    elif search.decisive_sites or search.unreadable:
        gaps.append("coverage_unknown")
    # Native code gets a new test whether or not it uses a device.
    if source.pure_python is None and source.hardware_related is None:
        outcome = "new_test" if _get_recommendation(source) else "issue_only"
        return Plan(outcome="undecided", gaps=(*gaps, "hardware_unknown"), without_tests=outcome)
    outcome = "issue_only" if source.pure_python else "new_test"
    if gaps:
        return Plan(outcome="undecided", gaps=tuple(gaps), without_tests=outcome)
    return Plan(outcome=outcome, label=get_outcome_label(outcome, labels))


def _get_recommendation(source: SourceAnalysis) -> bool:
    """Return whether an API whose hardware relevance is undecided should be treated as hardware-related."""
    return source.hardware_doubt.recommended if source.hardware_doubt else True


def build_override_plan(
    outcome: Outcome, reason: str, test_id: str | None, search: SearchResult | None, labels: OutcomeLabels
) -> Plan | None:
    """Return a plan with the `outcome` and `reason` from the author's note.

    An outcome that relies on an upstream test uses `test_id`, or the highest-ranked test if that is None. Returns None
    if `search` has no such test.
    """
    plan = Plan(outcome=outcome, label=get_outcome_label(outcome, labels), reason=reason)
    if outcome not in ("upstream_as_is", "patch_upstream"):
        return plan
    matching_ids = [test.id for test in (search.tests if search else ()) if test_id in (None, test.id)]
    return plan.copy_with(upstream_test=matching_ids[0]) if matching_ids else None


def get_outcome_label(outcome: Outcome, labels: OutcomeLabels) -> OutcomeLabel:
    """Return the label of `outcome` from `labels`, or else the default label."""
    label: OutcomeLabel = getattr(labels, outcome) or getattr(_load_default_labels(), outcome)
    return label


@functools.cache
def _load_default_labels() -> OutcomeLabels:
    """Load the default labels from `labels.yaml`."""
    return read_yaml_file(Path(__file__).with_name("labels.yaml"), OutcomeLabels)
