"""Upgrades a record that npubook 0.1 wrote, so that its files stay pinned and its runs meet the current rules."""

import contextlib

from npubook.deliver.edited_files import read_delivered_file
from npubook.deliver.pins import add_pins
from npubook.errors import NpubookError
from npubook.execution.failure_analysis import extract_findings
from npubook.execution.runner import collect_caveats
from npubook.generation.placement import extend_test_file
from npubook.generation.test_parser import parse_tests
from npubook.model.plan import GeneratedScript
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.storage.output_directory import OutputDirectory
from npubook.util.redaction import redact_text, redact_url
from npubook.verify.log_import import import_log
from npubook.verify.run_history import withdraw_run
from npubook.verify.test_targets import list_run_requirements
from npubook.workspace.versions import Workspace


def upgrade_record(record: Record, workspace: Workspace, outputs: OutputDirectory) -> Record:
    """Return `record` in the current format, and pin its files in `outputs`.

    Only a record of npubook 0.1, whose plan has no `target`, is upgraded; any other is returned unchanged.
    """
    plan = record.plan
    if plan is None or plan.target:
        return record
    add_pins(record, record.checks, "earlier_release", outputs)
    notes = [
        note.copy_with(subject=redact_url(note.subject)) if note.kind in ("task", "issue") else note
        for note in record.notes
    ]
    record = record.copy_with(notes=tuple(notes)).replace_plan(target=record.version)
    with contextlib.suppress(NpubookError):  # the workspace may no longer list the version
        if not plan.patch_paths:  # master takes no patch
            record = record.replace_plan(target=workspace.get_version(record.version).target_branch.name)
    path = next((path for path in plan.files_by_repository_path if path not in plan.patch_paths), None)
    if plan.script and path:
        script = plan.script.copy_with(path=path)
        if plan.extends:
            script = _recover_extended_file(record, script, workspace, outputs)
        record = record.replace_plan(script=script)
    if record.checks:
        upstream_requirements = [
            requirement.copy_with(is_substitute=bool(plan.patch_paths) and not requirement.patched)
            for requirement in record.checks
            if requirement.is_upstream
        ]
        record = record.copy_with(checks=(*list_run_requirements(record, None), *upstream_requirements))
    for run in record.runs:
        record = _reclassify_run(record, run, outputs)
    return record


def _recover_extended_file(
    record: Record, script: GeneratedScript, workspace: Workspace, outputs: OutputDirectory
) -> GeneratedScript:
    """Return `script` with the `file_text` and `selection` of the torch_npu test file that it extends.

    npubook 0.1 stored the merged file only on disk, and ran the added tests standalone. The text is read from
    `outputs`, or rebuilt from torch_npu's branch if the author has edited the only copy; `file_text` stays None if
    that fails. If the file has no tests, nothing is recovered, and if it is missing or empty, `path` is cleared.
    """
    assert record.plan and script.path
    path = outputs.root / record.plan.files_by_repository_path[script.path]
    generated_path = outputs.get_generated_path(path)  # `NAME.new.py` if the author edited the file before the last run
    source = generated_path if generated_path.exists() else path
    text = source.read_bytes().decode(errors="replace") if source.exists() else ""
    if not (tests := parse_tests(text)[0]):
        return script if read_delivered_file(path, "") else script.copy_with(path=None)
    added_trees = set(parse_tests(script.code)[0].values())
    test_names = [name for name, tree in tests.items() if tree in added_trees] or list(tests)
    recovered = script.copy_with(accepts_standalone_runs=True, selection=(test_names[-1].partition(".")[0],))
    # A copy of the output directory may lack the checksums, and then only the tests' syntax trees can be compared.
    if added_trees <= set(tests.values()) and not (outputs.is_edited(source) and outputs.has_checksum(source)):
        return recovered.copy_with(file_text=text)
    with contextlib.suppress(NpubookError):  # the workspace may no longer list the version
        if (branch := workspace.get_version(record.version).npu_branch) and branch.has_path(script.path):
            file_text = extend_test_file(branch.read_text(script.path), script.code, record.api)
            return recovered.copy_with(file_text=file_text)
    return recovered


def _reclassify_run(record: Record, run: Run, outputs: OutputDirectory) -> Record:
    """Return `record` with the accelerator run `run` classified and redacted again from its log.

    A pasted log is imported again, and its run is withdrawn if the import rejects it. Other devices' runs are left
    unchanged.
    """
    if not run.is_on_accelerator:
        return record
    log_path = outputs.root / run.log_file
    log = log_path.read_text(encoding="utf-8", errors="replace") if log_path.is_file() else run.log
    findings = tuple(dict.fromkeys([*run.findings, *extract_findings(log)] if run.status == "passed" else run.findings))
    caveats = {*run.caveats, *collect_caveats(findings, run.results.values() if run.status == "passed" else ())}
    update: dict[str, object] = {"findings": findings, "caveats": tuple(sorted(caveats)), "log": redact_text(run.log)}
    is_rejected = False
    if run.basis == "stated" and not run.stale:
        try:
            reimported = import_log(record, log, run.device_key[1], own_script=not run.subject)[0]
            for name in ("status", "caveats", "findings", "problem", "fault", "fix"):
                update[name] = getattr(reimported, name)
        except NpubookError as error:
            update["problem"], is_rejected = str(error), True
    updated = run.copy_with(**update)
    record = record.copy_with(runs=tuple(updated if other == run else other for other in record.runs))
    return withdraw_run(record, updated) if is_rejected else record
