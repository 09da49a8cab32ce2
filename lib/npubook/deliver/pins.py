"""Pinning of delivered files.

A file that ran on an accelerator or was packed in a bundle is kept until `--regenerate`.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.model.run import RunRequirement
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import compute_digest, write_file_atomically

PINS_FORMAT = 1
PINS_FILE = "pins.json"
REPLACED_DIRECTORY = "replaced"

PinReason = Literal["run", "bundle", "earlier_release"]
"""Why a file is pinned. `earlier_release` is for files of npubook 0.1, which did not record its bundles."""


def find_pin(record: Record, subject: str, outputs: OutputDirectory) -> PinReason | None:
    """Return why the current file of the script or upstream test `subject` is pinned, or None if it is not.

    The reason is `run` if the file has an accelerator run that is not stale, a host error or skipped for a missing
    device, and otherwise the one in `pins.json`. Only a file whose check calls the API can be pinned.
    """
    requirements = (requirement for requirement in record.checks if requirement.subject == subject)
    hashes = {requirement.script_hash for requirement in requirements if requirement.calls_api}
    for run in record.runs:
        is_evidence = run.is_on_accelerator and run.status != "host_error" and not (run.stale or run.needs)
        if is_evidence and run.subject == subject and run.script_hash in hashes:
            return "run"
    pins, keys = _read_pins(record, outputs), (f"{subject} {script_hash}" for script_hash in hashes)
    return min((pins[key] for key in keys if key in pins), default=None)


def has_outstanding_bundle(record: Record, outputs: OutputDirectory) -> bool:
    """Return whether a current file of `record` is in a bundle, and has no observed NPU run with a result."""
    runs = [
        run for run in record.runs if run.device == "npu" and run.basis == "observed" and run.status != "host_error"
    ]
    open_checks = (check for check in record.checks if not any(run.has_same_file(check) for run in runs))
    pins = _read_pins(record, outputs)
    return any(pins.get(f"{check.subject} {check.script_hash}") == "bundle" for check in open_checks)


def add_pins(
    record: Record, requirements: Iterable[RunRequirement], reason: PinReason, outputs: OutputDirectory
) -> None:
    """Add a pin with `reason` for each of `requirements` to the record's `pins.json`."""
    new_pins = {f"{requirement.subject} {requirement.script_hash}": reason for requirement in requirements}
    _write_pins(record, _read_pins(record, outputs) | new_pins, outputs)


def release_pins(record: Record, outputs: OutputDirectory) -> Record:
    """Return `record` without its `checks` and the author's edits, and release its pins, for `--regenerate`.

    Pinned and edited files are copied to `replaced/` and then deleted. Only the `bundle` pins remain in `pins.json`.
    """
    directory = outputs.get_directory(record.api, record.version)
    script, patch = record.plan and record.plan.script, record.patch
    files = [(script.name, script.path or script.name, script.unedited.delivered_text)] if script else []
    files += [(patch.test, patch.target, (patch.original or patch).diff)] if patch and patch.target else []
    for subject, name, generated_text in files:
        path = directory / name
        if outputs.is_edited(path) or find_pin(record, subject, outputs):
            # The generated text may have runs or be in a bundle, even if the author has edited the file since.
            for content in {generated_text.encode(), *([path.read_bytes()] if path.exists() else [])}:
                save_replaced_file(directory, path.name, content)
            path.unlink(missing_ok=True)
    # A bundle's pin applies again if the same file is generated.
    bundle_pins = {key: reason for key, reason in _read_pins(record, outputs).items() if reason == "bundle"}
    _write_pins(record, dict(bundle_pins), outputs)
    if script:
        record = record.replace_plan(script=script.unedited)
    return record.copy_with(checks=(), patch=patch and (patch.original or patch))


def save_replaced_file(directory: Path, file_name: str, content: bytes) -> None:
    """Save `content` as `file_name` under `replaced/` in the record's `directory`."""
    write_file_atomically(directory / REPLACED_DIRECTORY / compute_digest(content)[:8] / file_name, content)


def _get_pins_path(record: Record, outputs: OutputDirectory) -> Path:
    """Return the path of the record's `pins.json`."""
    return outputs.get_directory(record.api, record.version) / PINS_FILE


def _read_pins(record: Record, outputs: OutputDirectory) -> dict[str, PinReason]:
    """Return the pins in the record's `pins.json`, keyed by `"SUBJECT HASH"`; empty if the file does not exist.

    Raises `NpubookError` if the file is malformed.
    """
    path = _get_pins_path(record, outputs)
    try:
        return dict(json.loads(path.read_bytes())["pins"]) if path.exists() else {}
    except (ValueError, KeyError, TypeError) as error:
        raise NpubookError(f"{path} is damaged; delete it, and run `npubook bundle` again") from error


def _write_pins(record: Record, pins: dict[str, PinReason], outputs: OutputDirectory) -> None:
    """Replace the stored pins with `pins`, unless they are equal."""
    if pins != _read_pins(record, outputs):
        text = json.dumps({"format": PINS_FORMAT, "pins": pins}, indent=1)
        write_file_atomically(_get_pins_path(record, outputs), text + "\n")
