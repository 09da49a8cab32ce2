"""Imports runs from other hosts: a bundle's result file, or a pasted unittest or pytest log."""

from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from pydantic import BaseModel, ValidationError

from npubook.errors import NpubookError
from npubook.execution.runner import parse_run_reply
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.runtime.launcher.process import TaskReply
from npubook.runtime.launcher.result_file import RESULT_FORMAT_VERSION
from npubook.runtime.protocol import RunTestsReply
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import decode_bytes
from npubook.util.redaction import strip_ansi_escapes
from npubook.verify.log_import import import_log
from npubook.verify.run_history import add_runs, matches_record_release, save_run_log, supersedes_run
from npubook.workspace.interpreter import Installation

MAX_IMPORT_BYTES = 100_000_000
MAX_RESULT_FILE_BYTES = 2_000_000_000
_RESULT_FILE_PREFIX = b'{"npubook_results"'


class BundleResult(BaseModel):
    """The result of one job of a bundle."""

    api: str
    version: str
    subject: str
    script_hash: str
    root: str
    """The path of the upstream test directory on the host; empty for a script."""
    host: DeviceSelection
    reply: TaskReply[dict[str, Any]]
    """Its data is a `RunTestsReply`, which is validated only as it is converted to a `Run`."""
    installation: Installation
    host_name: str | None = None
    """The machine that ran the job; None for the `host` of the file. A file may be resumed on another one."""


class BundleResultFile(BaseModel):
    """The file that a bundle writes on the machine named `host`."""

    npubook_results: int
    """The format version."""
    host: str
    results: list[BundleResult]
    job_count: int | None = None
    """The number of jobs in the bundle; None in a file of an earlier release."""

    def count_missing_results(self) -> int:
        """Return the number of the bundle's jobs that have no result in this file."""
        finished_jobs = {(result.api, result.version, result.subject) for result in self.results}
        return max(0, (self.job_count or 0) - len(finished_jobs))


@dataclass(frozen=True)
class ImportedRun:
    """A run from another host and its full redacted log, neither of which is saved yet."""

    run: Run
    log: str


def read_import_text(file: BinaryIO) -> str:
    """Return the text of `file`, as saved by a terminal, an editor or PowerShell, without ANSI escapes.

    Raises `NpubookError` if the file is too large, a zip file, or not text.
    """
    content = file.read(len(_RESULT_FILE_PREFIX))
    is_result_file = content == _RESULT_FILE_PREFIX
    max_bytes = MAX_RESULT_FILE_BYTES if is_result_file else MAX_IMPORT_BYTES
    content += file.read(max_bytes)
    if len(content) > max_bytes:
        raise NpubookError(f"{file.name} is larger than {max_bytes // 1_000_000} MB")
    if is_result_file and content.isascii():  # as the launcher wrote it, so no encoding has to be detected
        return content.decode()
    if content.startswith(b"PK\x03\x04"):
        raise NpubookError(f"{file.name} is a zip file; run the bundle on the host, and import the file that it writes")
    content = strip_ansi_escapes(content.decode("latin-1")).encode("latin-1")  # escapes make GBK look like binary data
    return decode_bytes(content, file.name).replace("\u00a0", " ")


def parse_bundle_results(text: str) -> BundleResultFile | None:
    """Parse `text` as a bundle's result file, or return None if it does not start like one.

    Raises `NpubookError` if it is malformed or has another format version.
    """
    if '"npubook_results"' not in text[:200]:
        return None
    try:
        results = BundleResultFile.model_validate_json(text)
    except ValidationError as error:
        raise NpubookError("the result file is damaged or cut short; copy it from the host again") from error
    if results.npubook_results != RESULT_FORMAT_VERSION:
        raise NpubookError(f"the result file has format {results.npubook_results}; upgrade npubook to read it")
    return results


def import_bundle_result(record: Record, result: BundleResult, host_name: str) -> ImportedRun:
    """Convert `result`, from the file that was started on `host_name`, to a run of `record`.

    Raises `NpubookError` if it is malformed, or if its torch release or script differs from that of `record`.
    """
    if not matches_record_release(record, result.installation.torch or "?"):
        raise NpubookError(f"it ran on torch {result.installation.torch}, which is another version")
    reply, host_name = cast(TaskReply[RunTestsReply], result.reply), result.host_name or host_name
    for requirement in record.checks:
        if (requirement.subject, requirement.script_hash) == (result.subject, result.script_hash):
            try:
                run, log = parse_run_reply(requirement, result.host, reply, result.installation, result.root, host_name)
            except (ValidationError, TypeError, AttributeError) as error:
                raise NpubookError("its entry in the result file is damaged") from error
            return ImportedRun(run, log)
    advice = "put back the file that was bundled and import again, or export a new bundle"
    raise NpubookError(f"it ran a different script ({result.subject}) than the one delivered now; {advice}")


def import_pasted_log(record: Record, text: str, soc: str, own_script: bool) -> ImportedRun:
    """Convert the log `text` to a stated run of `record` on the NPU `soc`; see `log_import.import_log`."""
    return ImportedRun(*import_log(record, text, soc, own_script))


def merge_imported_run(record: Record, imported: ImportedRun, outputs: OutputDirectory) -> Record | None:
    """Add `imported` to `record`, save both in `outputs`, and return the new record.

    Return None if `record` has this run, even as a withdrawn one, or a run that supersedes it. Raises
    `NpubookError` if the same pasted log was imported for another revision of the script.
    """
    run = imported.run
    for previous in (*record.runs, *record.withdrawn):
        is_same_log = (previous.subject, previous.log) == (run.subject, run.log)
        if is_same_log and run.basis == previous.basis == "stated" and previous.script_hash != run.script_hash:
            problem = f"this log is recorded as run {previous.id}, of another form of {run.subject}"
            raise NpubookError(f"{problem}; run the file again")
        is_same_setup = (previous.device_key, previous.script_hash) == (run.device_key, run.script_hash)
        is_duplicate = is_same_log and is_same_setup and (run.basis == "stated" or previous.started == run.started)
        if is_duplicate or (previous in record.runs and not previous.stale and supersedes_run(previous, run)):
            return None
    record = add_runs(record, record.runs, [save_run_log(record, run, imported.log, outputs)])
    outputs.save_record(record)
    return record
