"""Merges a record's runs across hosts and time, and saves their logs."""

from collections.abc import Sequence

from npubook.model.names import Release
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import compute_digest, write_file_atomically


def save_run_log(record: Record, run: Run, log: str, outputs: OutputDirectory) -> Run:
    """Write the complete `log` to the record's `logs` directory, and return `run` with `log_file` set.

    A run on a real accelerator gets a unique file name. Other runs overwrite the log of the same device and target.
    """
    identity = [run.subject, run.patched, run.basis]
    if run.is_on_accelerator:
        identity += [run.device_key[1], log, run.started if run.basis == "observed" else ""]
    file_name = f"{run.device}-{compute_digest(repr(identity))[:10]}.log"
    path = outputs.get_directory(record.api, record.version) / "logs" / file_name
    write_file_atomically(path, log)
    return run.copy_with(log_file=outputs.get_relative_path(path))


def _get_deduplication_key(run: Run) -> tuple[object, ...]:
    """Return a key that is equal for runs that repeat each other.

    On an accelerator it includes the script hash and the environment (SoC, CANN, torch_npu). For a pasted log it
    includes the log's text.
    """
    environment = sorted(run.environment.items()) if run.is_on_accelerator else ()
    script_hash = run.script_hash if run.is_on_accelerator else ""  # the author may revert to a previous file
    return run.device, run.subject, script_hash, run.patched, environment, run.log if run.basis == "stated" else None


def supersedes_run(new: Run, old: Run) -> bool:
    """Return whether `new` replaces `old`: it repeats `old` and did not start earlier.

    A host error is replaced by any run of the same target on the same device. A host error or a skipped run never
    replaces a run that executed tests.
    """
    if old.status == "host_error":
        return (new.device, new.subject) == (old.device, old.subject) and new.started >= old.started
    is_conclusive = new.status not in ("host_error", "skipped") or old.status == "skipped"
    return is_conclusive and _get_deduplication_key(new) == _get_deduplication_key(old) and new.started >= old.started


def get_record_release(record: Record) -> Release:
    """Return the torch release of the analyzed source of `record`, or else the release in `record.version`.

    It is empty if the string names no release, as for a branch that has no interpreter.
    """
    return Release.from_version((record.source and record.source.origin.torch) or record.version)


def matches_record_release(record: Record, torch_version: str) -> bool:
    """Return whether `torch_version` belongs to the release of `record`; true if either is empty."""
    return not torch_version or get_record_release(record).includes_release(Release.from_version(torch_version))


def is_run_current(record: Record, run: Run) -> bool:
    """Return whether `run` is evidence for `record`, that is, not stale.

    It must be of the record's torch release, and be a run of a required file's current content, a run of the
    author's own test, or an NPU failure of a test that is no longer required.
    """
    required_hashes = {requirement.script_hash for requirement in record.checks if requirement.subject == run.subject}
    # A failure on an NPU stays relevant when the record switches to another test.
    is_open_failure = run.device == "npu" and run.has_failed and not required_hashes
    is_relevant = run.script_hash in required_hashes or is_open_failure or not run.subject
    return is_relevant and matches_record_release(record, run.environment.get("torch", ""))


def add_runs(record: Record, previous_runs: Sequence[Run], new_runs: Sequence[Run]) -> Record:
    """Return `record` with `new_runs`, followed by the `previous_runs` that are neither superseded nor obsolete.

    Withdrawn runs are dropped from `new_runs`, and `stale` is recomputed for `previous_runs` if `record` has `checks`.
    A new CPU or rehearsal run that is not a host error makes all previous host errors obsolete, and the stale runs of
    its device. A stale host error is always obsolete.
    """
    withdrawn_ids = {run.id for run in record.withdrawn}
    new_runs = [run for run in new_runs if run.id not in withdrawn_ids]
    # Runs on the CPU and the rehearsal device are cheap to repeat, so only the latest matter.
    rerun_devices = {run.device for run in new_runs if not run.is_on_accelerator and run.status != "host_error"}
    kept_runs = []
    for previous in previous_runs:
        is_stale = not is_run_current(record, previous) if record.checks else previous.stale
        is_obsolete_error = previous.status == "host_error" and (is_stale or bool(rerun_devices))
        is_obsolete = is_obsolete_error or (is_stale and previous.device in rerun_devices)
        if not (is_obsolete or any(supersedes_run(run, previous) for run in new_runs)):
            kept_runs.append(previous.copy_with(stale=is_stale))
    return record.copy_with(runs=(*new_runs, *kept_runs))


def mark_stale_runs(record: Record) -> Record:
    """Return `record` with each run's `stale` flag recomputed by `is_run_current`."""
    return record.copy_with(runs=tuple(run.copy_with(stale=not is_run_current(record, run)) for run in record.runs))


def withdraw_run(record: Record, run: Run) -> Record:
    """Return `record` with `run` moved from `runs` to `withdrawn`. Its log is kept, so it can be restored.

    `patch.after` and `patch.refusal` are cleared if they hold the same run.
    """
    if patch := record.patch:  # the patch search may have stored the same run as a trial
        trials = {name: getattr(patch, name) for name in ("after", "refusal")}
        patch = patch.copy_with(**{name: None for name, trial in trials.items() if trial and trial.id == run.id})
    runs = tuple(other for other in record.runs if other.id != run.id)
    return record.copy_with(runs=runs, withdrawn=(*record.withdrawn, run), patch=patch)


def restore_run(record: Record, run: Run) -> Record:
    """Return `record` with `run` moved from `withdrawn` back to `runs`, and with `stale` recomputed."""
    withdrawn = tuple(other for other in record.withdrawn if other.id != run.id)
    return mark_stale_runs(record.copy_with(runs=(run, *record.runs), withdrawn=withdrawn))
