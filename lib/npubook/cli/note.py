"""`npubook note`: lists, adds, confirms and removes the author's notes and tests."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npubook.cli.options import (
    BatchOptions,
    CommandFunction,
    add_workspace_options,
    emulate_option,
    out_option,
    read_request,
)
from npubook.cli.run import EXIT_TEST_FAILED, run_batch
from npubook.cli.status import StatusPrinter, resolve_stored_api
from npubook.errors import NpubookError
from npubook.runtime.device_names import DEVICE_CHOICES

if TYPE_CHECKING:
    from npubook.model.record import Record
    from npubook.notes.store import NoteStore
    from npubook.storage.output_directory import OutputDirectory
    from npubook.workflow.note_changes import NoteChanges

_OUTCOMES = ("upstream_as_is", "patch_upstream", "issue_only", "new_test")
_TEXT_OPTIONS = ("description", "reason", "scenario", "task", "issue", "bug")
"""The options whose value `-` stands for standard input."""
_KINDS_WITH_REASON = ("site", "decision", "drop", "drop_dtype")
_REJECTION_KINDS = ("stale", "contradicted", "unmatched", "pending", "undelivered_test")
"""With those that start with `test_`, the kinds of item which show that a note or test has not passed its checks."""


def _add_note_options(command: CommandFunction) -> CommandFunction:
    """Add the options to `command` that are named after the keys of a note."""
    options = {
        "description": ("TEXT", "Describe the API, in Markdown."),
        "scenario": ("TEXT", "Add a scenario to cover."),
        "site": ("FILE:LINE", "Give the --verdict and --reason for this call site."),
        "verdict": (("accepted", "excluded"), "Whether the --site refers to the API."),
        "decision": (_OUTCOMES, "Set the outcome, with a --reason."),
        "test": ("ID", "The upstream test of the --decision.  [default: the highest-ranked]"),
        "drop": ("NAME", "Leave out this generated test, or this case of an operator file."),
        "drop-dtype": ("DTYPE", "Leave this dtype out of an operator file."),
        "reason": ("TEXT", "The reason for a --site, --decision, --drop or --drop-dtype, in Markdown."),
        "task": ("URL", "Link the task's issue."),
        "issue": ("URL", "Link the filed analysis issue."),
        "bug": ("URL", "Link a filed bug report."),
        "dismiss": ("KIND", "Stop listing this kind of advice."),
    }
    for name, (values, help_text) in reversed(options.items()):
        value_options: dict[str, Any] = (
            {"metavar": values} if isinstance(values, str) else {"type": click.Choice(values)}
        )
        command = click.option(f"--{name}", multiple=True, help=help_text, **value_options)(command)
    return command


@click.command()
@click.argument("name", metavar="API")
@_add_note_options
@click.option("--add-test", metavar="FILE", help="Add the tests in this Python file; each replaces its namesake.")
@click.option("--remove", multiple=True, metavar="NAME", help="Remove notes by ID, kind or subject, or your test.")
@click.option("--confirm", multiple=True, metavar="NAME", help="Accept the changed evidence of stale notes.")
@click.option("--no-run", is_flag=True, help="Only save; the next `run` or `note` applies the changes.")
@click.option("--regenerate", is_flag=True, help="Replace pinned and edited tests and patches, as `run` does.")
@click.option(
    "--device",
    type=click.Choice(DEVICE_CHOICES),
    help="As for `run`.  [default: rehearsal if it was used last, or auto]",
)
@emulate_option
@add_workspace_options
@out_option
def note(name: str, config: Path | None, as_json: bool, outputs: OutputDirectory, **options: Any) -> None:
    """List, add or remove your notes and tests of API, then run it again and print its status.

    Without a change, it lists the notes. A TEXT, URL or FILE of - is read from standard input. --version restricts a
    new note, or says whose line numbers --site uses. The exit code is 1 if a note is not applied or a test does not
    pass its checks, and 2 for bad input, which changes nothing.
    """
    from npubook.notes.store import NoteStore
    from npubook.workspace.versions import Workspace

    printer = StatusPrinter(Workspace(config), outputs, config, as_json)
    api = resolve_stored_api(name, printer.workspace, outputs)
    store, records = NoteStore(printer.workspace.notes_directory, api), outputs.load_records(api)
    versions = [printer.workspace.get_version(version).name for version in options["versions"]]
    if (changes := _parse_changes(options, versions)) is None:
        _print_notes(store, records, versions, as_json)
        return
    if not any(record.source for record in records):
        raise NpubookError(f"{outputs.root} holds no record of {api}; use `npubook run` first")
    changes.save_changes(store, [record for record in records if record.source])
    exit_code = 0 if options["no_run"] else _run_api(records, printer, options)
    status = printer.load_status(api)
    printer.print_status(status)
    is_rejected = any(item.kind in _REJECTION_KINDS or item.kind.startswith("test_") for item in status.items)
    raise click.exceptions.Exit(max(exit_code, EXIT_TEST_FAILED if is_rejected and not options["no_run"] else 0))


def _read_standard_input(option: str) -> str:
    """Return the text of standard input as the value of `option`. Raises `NpubookError` if it is blank."""
    from npubook.util.files import decode_bytes

    if sys.stdin.isatty():
        click.echo(f"Type the value of {option}, then Enter and Ctrl-D:", err=True)
    if not (text := decode_bytes(sys.stdin.buffer.read(), "standard input")).strip():
        raise NpubookError(f"{option} -: standard input is empty; pipe the value in, or write it instead of -")
    return text


def _read_test_code(path: str) -> str:
    """Return the tests in the file at `path`, or in standard input if that is `-`, in the form of the notes."""
    from npubook.notes.authored_tests import extract_tests
    from npubook.util.files import decode_bytes, read_input_file
    from npubook.workspace.settings import MAX_INPUT_BYTES

    if path == "-":
        return extract_tests(_read_standard_input("--add-test"), "standard input")
    return extract_tests(decode_bytes(read_input_file(Path(path).expanduser(), MAX_INPUT_BYTES), path), path)


def _parse_changes(options: Mapping[str, Any], versions: Sequence[str]) -> NoteChanges | None:
    """Return the changes that the command's `options` ask for in `versions`, or None if there are none."""
    from npubook.notes.note import NOTE_KINDS

    values = {key: list(options[key]) for key in (*NOTE_KINDS, "verdict", "test", "reason")}
    if not any([*values.values(), options["add_test"], options["remove"], options["confirm"]]):
        return None
    from npubook.workflow.note_changes import NoteChanges

    if [options["add_test"], *(value for key in _TEXT_OPTIONS for value in values[key])].count("-") > 1:
        raise NpubookError("only one value can be read from standard input")
    for key in _TEXT_OPTIONS:
        values[key] = [(_read_standard_input(f"--{key}") if text == "-" else text).rstrip() for text in values[key]]
    _validate_options(values)
    return NoteChanges(
        new_notes=list(_build_notes(values, versions)),
        test_code=_read_test_code(options["add_test"]) if options["add_test"] else "",
        removed=options["remove"],
        confirmed=options["confirm"],
    )


def _validate_options(values: Mapping[str, Sequence[str]]) -> None:
    """Raise `NpubookError` unless the `values` of the note options, by key, form complete notes."""
    for key, texts in values.items():
        if not all(text.strip() for text in texts):
            raise NpubookError(f"--{key.replace('_', '-')} is empty; to remove a note, use --remove")
        if key in ("description", "decision", "verdict", "test", "reason") and len(texts) > 1:
            raise NpubookError(f"--{key} can be given only once")
    requirements = [("site", "verdict"), ("verdict", "site"), ("test", "decision"), ("site", "reason")]
    for key, required_key in (*requirements, ("decision", "reason")):
        if values[key] and not values[required_key]:
            raise NpubookError(f"--{key} needs --{required_key}")
    if values["reason"] and not any(values[kind] for kind in _KINDS_WITH_REASON):
        raise NpubookError("--reason needs --site, --decision, --drop or --drop-dtype")


def _build_notes(values: Mapping[str, Sequence[str]], versions: Sequence[str]) -> Iterator[dict[str, object]]:
    """Yield the fields of each note that the `values` of the note options describe, for `versions`."""
    from npubook.notes.note import NOTE_KINDS

    for kind, subject in ((key, text) for key in NOTE_KINDS for text in values[key]):
        fields: dict[str, object] = {kind: subject, "versions": versions}
        if kind in _KINDS_WITH_REASON:
            fields["reason"] = "".join(values["reason"])
        if kind == "decision":
            fields["test"] = "".join(values["test"])
        if kind == "site":  # the snapshot of the site's code decides to which versions the note applies
            fields |= {"verdict": values["verdict"][0], "versions": (), "seen_in": "".join(versions[:1])}
        yield fields


def _infer_device(records: Sequence[Record]) -> str:
    """Return `rehearsal` if the latest run in `records` that was not on an NPU used that device, otherwise `auto`.

    A script that needs an NPU runs on the rehearsal device whatever the option, so its runs are ignored.
    """
    scripts = (record.plan.script for record in records if record.plan and record.plan.script)
    ignored_runs = {("rehearsal", script.name) for script in scripts if script.needs_npu}
    runs = (run for record in records for run in record.runs if (run.device, run.subject) not in ignored_runs)
    latest_run = max((run for run in runs if run.device != "npu"), key=lambda run: run.started, default=None)
    return "rehearsal" if latest_run and latest_run.device == "rehearsal" else "auto"


def _run_api(records: Sequence[Record], printer: StatusPrinter, options: Mapping[str, Any]) -> int:
    """Run the API of `records` in those of their versions that the workspace has, and return the exit code."""
    workspace = printer.workspace
    versions = [item.version for item in records if item.version in workspace.versions or workspace.settings.pytorch]
    request = read_request([records[0].api], None, printer.config, versions, emulate=options["emulate"])
    device = options["device"] or _infer_device(records)
    batch = BatchOptions(printer.as_json, device, printer.outputs, regenerate=options["regenerate"])
    run_batch(request, batch, prints_records=False)
    return request.exit_code


def _print_notes(store: NoteStore, records: Sequence[Record], versions: Sequence[str], as_json: bool) -> None:
    """Print the notes of `store` that apply to `versions`, with their states in `records`, and then its tests."""
    states = {(note.id, record.version): note.state for record in records for note in record.notes}
    entries: list[dict[str, Any]] = []
    for item in store.read_notes():
        if not versions or any(map(item.applies_to, versions)):
            item_states = {version: state for (note_id, version), state in states.items() if note_id == item.id}
            fields = item.model_dump(mode="json", include={"verdict", "test", "reason", "versions"})
            entries.append({"id": item.id, "kind": item.kind, "subject": item.subject, **fields, "states": item_states})
    entries += ({"id": name, "kind": "own_test", "subject": name} for name in store.list_test_names())
    for entry in entries:
        click.echo(json.dumps(entry, ensure_ascii=False) if as_json else _format_entry(entry))
    click.echo(f"{'Notes' if entries else 'No notes'}: {store.notes_path}, {store.tests_path.name}", err=as_json)


def _format_entry(entry: Mapping[str, Any]) -> str:
    """Return the text of the `entry` that `_print_notes` builds for a note or a test."""
    if "states" not in entry:
        return f"{'':10}own test: {entry['subject']}"
    states = ", ".join(f"{state} in {version}" for version, state in entry["states"].items()) or "not applied"
    details = {key: entry[key] for key in ("verdict", "test", "reason")} | {"versions": ", ".join(entry["versions"])}
    lines = [f"{entry['kind']}: {entry['subject']}", *(f"{key}: {value}" for key, value in details.items() if value)]
    return f"{entry['id']:10}" + "\n".join([*map(str.rstrip, lines), f"({states})"]).replace("\n", f"\n{'':10}")
