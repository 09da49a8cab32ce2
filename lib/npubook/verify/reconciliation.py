"""Makes a provisional plan agree with the result of the patch search."""

from npubook.model.patch import NO_PATCH_NEEDED_STATES, UpstreamPatch
from npubook.model.plan import Outcome, Plan
from npubook.model.source import SourceAnalysis
from npubook.plan.decision import get_outcome_label
from npubook.workspace.settings import OutcomeLabels


def reconcile_plan(plan: Plan, patch: UpstreamPatch | None, source: SourceAnalysis, labels: OutcomeLabels) -> Plan:
    """Return `plan` with the outcome and upstream test that follow from `patch`, the result to deliver.

    A new patch gives `patch_upstream`, and a test that needs none `upstream_as_is`; if torch_npu's own patch has
    adapted the test, the label still says that it needs adapting. If no test could be adapted, the outcome is
    `issue_only` for a pure Python API and otherwise `new_test`. The author's decision is never changed, a
    `new_test` stays beside a patch from `--adapt`, and a pinned test is not given up.
    """
    if patch is None or patch.optional or plan.reason or plan.outcome == "new_test":
        return plan
    outcome: Outcome
    test_id: str | None = patch.test
    if patch.state in ("written", "no_branch"):
        outcome = "patch_upstream"
    elif patch.state in NO_PATCH_NEEDED_STATES:
        outcome = "upstream_as_is"
    elif plan.outcome in ("patch_upstream", "upstream_as_is") and not plan.pinned_tests:
        is_issue_sufficient = source.pure_python and source.hardware_related is False
        outcome, test_id = "issue_only" if is_issue_sufficient else "new_test", None
    else:
        return plan
    if (outcome, test_id) == (plan.outcome, plan.upstream_test):
        return plan
    is_already_adapted = patch.state == "existing_suffices" and plan.outcome == "patch_upstream"
    return Plan(
        outcome=outcome,
        label=get_outcome_label("patch_upstream" if is_already_adapted else outcome, labels),
        upstream_test=test_id,
        provisional_outcome=plan.provisional_outcome or plan.outcome,
        provisional_test=plan.provisional_test if plan.provisional_outcome else plan.upstream_test,
        **{name: getattr(plan, name) for name in ("requested_test", "target", "current_outcome", "pinned_tests")},
    )
