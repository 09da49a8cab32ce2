"""Verifies one record (chapter 6): runs its generated script and the upstream test that its plan relies on."""

from npubook.generation.mutation_check import references_npu
from npubook.model.plan import GeneratedScript
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory
from npubook.verify.run_history import add_runs, save_run_log
from npubook.verify.test_runner import MemoizedTestRunner
from npubook.verify.test_targets import list_run_requirements, list_test_targets
from npubook.workspace.versions import Version


def verify_record(
    record: Record, version: Version, runner: MemoizedTestRunner | None, outputs: OutputDirectory
) -> Record:
    """Run the generated script and the upstream test of `record`, whose files are delivered, and return the record.

    It has only the new runs (see `merge_previous_runs`), and none if there is no `runner`. The log of each run is
    written to `outputs`, but the record is not saved.
    """
    script = record.plan and record.plan.script
    runs, requirements = [], list_run_requirements(record, version.tests)
    if runner and requirements:
        needs_rehearsal = script and _needs_rehearsal(script, runner.selection.device)
        for target in list_test_targets(record, version.tests, runner.selection.device):
            is_rehearsed = needs_rehearsal and not target.requirement.is_upstream
            selection = runner.select_npu_or_rehearsal() if is_rehearsed else runner.selection
            runs.append(save_run_log(record, *runner.run_cached(selection, target), outputs))
    return record.copy_with(runs=tuple(runs), checks=requirements)


def _needs_rehearsal(script: GeneratedScript, device: str) -> bool:
    """Return whether the rehearsal device replaces `device` for `script`. A GPU runs generated device-generic tests."""
    if device == "cuda" and not script.original and all(case.origin == "invariant" for case in script.cases):
        return script.needs_npu and references_npu(script.code)
    return script.needs_npu and device in ("cpu", "cuda")


def merge_previous_runs(record: Record, previous: Record | None) -> Record:
    """Return `record` with the withdrawn runs of `previous`, and those of its runs that `add_runs` keeps."""
    return add_runs(record.copy_with(withdrawn=previous.withdrawn), previous.runs, record.runs) if previous else record
