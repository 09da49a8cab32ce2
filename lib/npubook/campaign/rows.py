"""Converting a record into its campaign row."""

from npubook.model.campaign import Action, CampaignRow, VerificationState
from npubook.model.names import Release
from npubook.model.record import Record
from npubook.model.support import assess_npu_support, assess_support
from npubook.support_docs.forecast_conflicts import find_contradicted_marks

_ACTION_BY_OUTCOME: dict[str, Action] = {
    "new_test": "write_test",
    "patch_upstream": "patch_test",
    "issue_only": "file_issue",
    "upstream_as_is": "run_on_npu",
    "undecided": "decide",
}


def build_campaign_row(record: Record, report: str | None = None) -> CampaignRow:
    """Return the row of `record`. `report` is the relative path of its page, or None if it was only surveyed.

    A record that has an error, or lacks its source analysis or plan, gives a row with the action `fix_error`.
    """
    source, search, plan = record.source, record.search, record.plan
    if record.error or not (source and plan):
        return CampaignRow(api=record.api, version=record.version, status="error", action="fix_error", report=report)
    docs = get_documented_support(record)
    verified: dict[str, VerificationState] = {name: support.state for name, support in assess_support(record).items()}
    return CampaignRow(
        api=record.api,
        version=record.version,
        status=source.status,
        hardware_related=source.hardware_related,
        coverage=search.coverage if search else None,
        outcome=plan.outcome,
        tests=len(search.tests) if search else 0,
        docs=docs,
        contradicted=find_contradicted_marks(docs or {}, record.forecast),
        verified=verified,
        action=_choose_action(record, docs, verified, is_investigated=report is not None),
        report=report,
    )


def get_documented_support(record: Record) -> dict[str, bool] | None:
    """Return the documented support by hardware, from the first entry of the record's release or of no release.

    Return {} if the API has no such entry, and None if the searched docs do not cover the release.
    """
    release = Release.from_version(record.version).padded_release
    docs_versions = record.docs_scope.versions if record.docs_scope else ()
    if not release or release not in map(Release.from_version, docs_versions):
        return None
    return next((entry.support for entry in record.docs if Release.from_version(entry.version) in (release, ())), {})


def _choose_action(
    record: Record, docs: dict[str, bool] | None, verified: dict[str, VerificationState], is_investigated: bool
) -> Action:
    """Return the next action for `record`, given its documented support and the verification state by device.

    The first rule that applies decides. An absent API gives `none`. A failure gives `fix_failure`; after a pass on an
    NPU, only NPU failures count. A pass on an NPU gives `add_entry` if the API is public and `docs` is {}, else `none`.
    Work that torch_npu may have done gives `check_existing`. Planned files, or an `issue_only` plan that
    `is_investigated` (not only surveyed), give `run_on_npu`. Otherwise the plan's outcome selects the action.
    """
    assert record.source and record.plan
    existing = record.search and record.search.existing
    if record.plan.outcome == "absent":
        return "none"
    npu_states = [support.state for support in assess_npu_support(record).values()]
    if "failed" in (npu_states if record.passed_on_npu else verified.values()):
        return "fix_failure"
    if record.passed_on_npu:
        return "add_entry" if docs == {} and record.source.public else "none"
    if existing and existing.may_be_done:
        return "check_existing"
    is_ready = record.plan.files or (is_investigated and record.plan.outcome == "issue_only")
    return "run_on_npu" if is_ready else _ACTION_BY_OUTCOME[record.plan.outcome]
