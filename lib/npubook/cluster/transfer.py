"""Moves one version's results between the output directories of the client and of a worker."""

from collections.abc import Mapping

from npubook.deliver.edited_files import get_delivered_texts, is_edited
from npubook.deliver.pins import PINS_FILE, REPLACED_DIRECTORY, add_pins, find_pin
from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.storage.output_directory import CHECKSUMS_FILENAME, OutputDirectory
from npubook.util.files import write_file_atomically
from npubook.verify.run_history import add_runs, is_run_current

RECORD_FILE_NAME = "record.json"

FileContents = Mapping[str, bytes]
"""File contents by relative path."""


def read_results(outputs: OutputDirectory, api: str, version: str) -> dict[str, bytes]:
    """Return the contents of the result files of `api` in `version`, by relative path, for a worker to send.

    Hidden files, checksums, pins, replaced files and `.new.` files are omitted.
    """
    directory = outputs.get_directory(api, version)
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    local_names = (CHECKSUMS_FILENAME, PINS_FILE, REPLACED_DIRECTORY)
    return {
        name: path.read_bytes()
        for name, path in paths.items()
        if not (path.name.startswith(".") or name.partition("/")[0] in local_names or ".new." in path.name)
    }


def install_record(record: Record, outputs: OutputDirectory) -> None:
    """Save the client's `record` on a worker and pin its delivered files, so that the next run executes them.

    The previous record's delivered files are deleted, and those of `record` are written. It is saved as unfinished and
    without runs.
    """
    directory = outputs.get_directory(record.api, record.version)
    previous = outputs.load_record(record.api, record.version)
    for path in get_delivered_texts(previous) if previous else ():
        (directory / path).unlink(missing_ok=True)
    for path, text in get_delivered_texts(record).items():
        outputs.write_file(directory / path, text)
    add_pins(record, record.checks, "bundle", outputs)
    outputs.save_record(record.copy_with(runs=(), withdrawn=(), finished=False))


def merge_results(
    files: FileContents, previous: Record | None, expected: Record, outputs: OutputDirectory
) -> tuple[Record, bool]:
    """Merge a worker's `files` into the client's record `previous` (None if it has none), and save it in `outputs`.

    The worker's analysis and files replace the client's, and the runs of both are kept. If `previous` has checks and
    the sources or pinned files differ, or a file is edited, only the logs and the matching runs are added. An
    unfinished result contributes only its error, and only if `previous` is not finished.

    Returns the worker's record, and False if only runs were added and they do not cover all checks of `previous`.
    Raises `NpubookError` for an unsafe path, or an API or version other than that of `expected`.
    """
    record = Record.model_validate_json(files[RECORD_FILE_NAME]).copy_with(asked=expected.asked)
    directory = outputs.get_directory(expected.api, expected.version)
    has_unsafe_path = any(".." in name or name[0] == "/" for name in files)
    if has_unsafe_path or (record.api, record.version) != (expected.api, expected.version):
        raise NpubookError(f"a worker sent files that are not those of {expected.api} {expected.version}")
    if not record.finished:
        stored = previous or expected
        outputs.save_record(stored if stored.finished else stored.copy_with(error=record.error))
        return record, True
    new_runs = [run for run in record.runs if not run.stale]
    for name in filter(lambda name: name.endswith(".log"), files):
        write_file_atomically(directory / name, files[name])
    if previous and previous.checks and not _can_replace_analysis(record, previous, outputs):
        matching_runs = [run for run in new_runs if is_run_current(previous, run)]
        outputs.save_record(add_runs(previous, previous.runs, matching_runs))
        required_targets = {requirement.subject for requirement in previous.checks}
        return record, required_targets <= {run.subject for run in matching_runs}
    for path in get_delivered_texts(previous).keys() - get_delivered_texts(record).keys() if previous else ():
        outputs.remove_generated(directory / path)
    for name, content in files.items():
        if name.endswith(".html"):
            write_file_atomically(directory / name, content)
        elif name != RECORD_FILE_NAME and not name.endswith(".log"):
            outputs.write_file(directory / name, content)
    merged = record.copy_with(withdrawn=previous.withdrawn if previous else ())
    outputs.save_record(add_runs(merged, previous.runs if previous else (), new_runs))
    return record, True


def _can_replace_analysis(record: Record, previous: Record, outputs: OutputDirectory) -> bool:
    """Return whether the worker's `record` has the sources and pinned files of `previous`, and neither is edited.

    The sources, which are the origins of the tests and docs, are compared only if `previous` is finished.
    """
    if is_edited(previous) or is_edited(record):
        return False
    hashes = {(requirement.subject, requirement.script_hash) for requirement in record.checks}
    pinned = (requirement for requirement in previous.checks if find_pin(previous, requirement.subject, outputs))
    keeps_pins = all((requirement.subject, requirement.script_hash) in hashes for requirement in pinned)
    return keeps_pins and (not previous.finished or _list_origins(record) == _list_origins(previous))


def _list_origins(record: Record) -> list[object]:
    """Return the kind and commit of the upstream tests, torch_npu's tests and the docs that `record` is based on."""
    search, docs = record.search, record.docs_scope
    origins = [search and search.origin, search and search.existing and search.existing.origin, docs and docs.origin]
    return [origin and (origin.kind, origin.commit) for origin in origins]
