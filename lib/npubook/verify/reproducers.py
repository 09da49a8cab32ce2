"""Derives reproducers on this host for NPU failures that came without any, such as those of a pasted log."""

from npubook.execution.npu_failures import list_failure_reports, parse_reproducers
from npubook.execution.runner import build_script_target, select_requested_device
from npubook.model.record import Record
from npubook.runtime.launcher.devices import TASK_TIMEOUT_SECONDS, reduce_failures
from npubook.storage.output_directory import OutputDirectory
from npubook.util.redaction import redact_text
from npubook.workspace.versions import Workspace


def add_missing_reproducers(record: Record, workspace: Workspace, outputs: OutputDirectory) -> Record:
    """Return `record` with `reproducers` for each failed NPU run of its current script that has had no attempt.

    The rehearsal device only supplies the arguments of the failed call, so the scripts have no NPU output. `record` is
    returned unchanged if its version has no interpreter or no rehearsal device.
    """
    script, version = record.plan and record.plan.script, workspace.versions.get(record.version)
    runs = [run for run in record.runs if run.failed_cases and run.reproducers is None and not run.stale]
    if not (runs and script and script.on_device and version and (interpreter := version.interpreter)):
        return record
    target = build_script_target(script, record.api)
    runs = [run for run in runs if run.has_same_file(target.requirement) and (outputs.root / run.log_file).is_file()]
    if not runs or (selection := select_requested_device(interpreter, "rehearsal")).problem:
        return record
    assert target.request["kind"] == "script"
    updated_runs = {}
    for run in runs:
        reports = list_failure_reports((outputs.root / run.log_file).read_text(encoding="utf-8"))
        entries = reduce_failures(
            interpreter, "rehearsal", selection.variables, target.request, reports, TASK_TIMEOUT_SECONDS
        )
        updated_runs[run.id] = run.copy_with(reproducers=parse_reproducers(entries or (), redact_text))
    return record.copy_with(runs=tuple(updated_runs.get(run.id, run) for run in record.runs))
