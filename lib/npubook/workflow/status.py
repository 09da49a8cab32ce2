"""The state of an API's task, from its stored records and the files beside them. Nothing is run or written."""

import functools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from npubook.deliver.edited_files import has_unread_edit, list_unknown_files
from npubook.deliver.pins import has_outstanding_bundle
from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.notes.resolution import NoteResolver
from npubook.notes.store import NoteStore
from npubook.report.todo import BUNDLE, RUN, RUN_ON_NPU, Command, TodoItem, build_advice, list_open_items
from npubook.storage.output_directory import PULL_REQUEST_DIRECTORY, OutputDirectory

_IMPORT_RESULTS = Command("import", standard_input="results", is_per_version=False)


@dataclass(frozen=True)
class TaskStatus:
    """The open items of one API, and the texts to submit."""

    api: str
    records: Sequence[Record]
    items: Sequence[TodoItem]
    issue_path: Path | None
    pull_request_paths: Sequence[Path]
    requested_versions: Sequence[str] = ()
    """The versions to run if there is no record; empty for all."""

    @property
    def state(self) -> Literal["not_started", "draft", "ready"]:
        """`not_started` without a record, `draft` while an item is blocking, and otherwise `ready`."""
        if not self.records:
            return "not_started"
        return "draft" if any(item.is_blocking for item in self.items) else "ready"

    def get_next_command(self, options: Sequence[str]) -> str | None:
        """Return the shell line to run next, followed by `options`; None if the task is ready."""
        if self.state == "not_started":
            return RUN.format_line(self.api, self.requested_versions, options)
        return self.items[0].format_commands(options)[0] if self.state == "draft" else None


def load_status(api: str, records: Sequence[Record], notes: NoteStore, outputs: OutputDirectory) -> TaskStatus:
    """Return the status of `api`: the items of its draft notice, and those for what has changed since `records`."""
    sources = functools.partial(_iter_note_changes, notes), functools.partial(_iter_file_changes, outputs)
    items = [_order_npu_commands(item, outputs) for item in list_open_items(records, *sources)]
    issue_path = outputs.get_issue_path(api)
    pull_requests = (path for path in _list_pull_requests(api, outputs) if ".new." not in path.name)
    return TaskStatus(api, records, items, issue_path if issue_path.exists() else None, list(pull_requests))


def _list_pull_requests(api: str, outputs: OutputDirectory) -> list[Path]:
    """Return the sorted paths of the pull request texts of `api`."""
    return sorted(outputs.get_directory(api).glob(f"{PULL_REQUEST_DIRECTORY}/*.md"))


def _iter_note_changes(notes: NoteStore, record: Record) -> Iterator[TodoItem]:
    """Yield an item if the files of `notes` are invalid, or differ from those that `record` has applied."""
    try:
        digest = NoteResolver(notes, record.version).compute_digest()
    except NpubookError as error:
        yield TodoItem("invalid_notes", evidence=str(error))
        return
    script = record.plan and record.plan.script
    has_applied_notes = record.notes or (script and any(case.origin == "author" for case in script.cases))
    is_unknown = record.notes_digest is None and has_applied_notes  # a record of an earlier release
    if record.finished and not is_unknown and digest != (record.notes_digest or ""):
        yield TodoItem("notes_changed")


def _iter_file_changes(outputs: OutputDirectory, record: Record) -> Iterator[TodoItem]:
    """Yield an item for each file of `record` in `outputs` that is edited, missing or not delivered."""
    if not record.finished:
        return
    issue_path = outputs.get_issue_path(record.api)
    if has_unread_edit(record, outputs):
        yield TodoItem("file_changed")
    if not issue_path.exists():
        yield TodoItem("no_issue")
    for path in (issue_path, *_list_pull_requests(record.api, outputs)):
        if outputs.is_edited(path) and outputs.get_generated_path(path).exists():
            yield build_advice("edited_text", outputs.get_relative_path(path))
    for path in list_unknown_files(record, outputs):
        yield build_advice("unknown_file", outputs.get_relative_path(path))


def _order_npu_commands(item: TodoItem, outputs: OutputDirectory) -> TodoItem:
    """Return `item` with the commands first that work on this host, if it needs an NPU and the host has no driver.

    That is `import` if a bundle's result is outstanding, and otherwise `bundle`.
    """
    if item.commands[:2] != (RUN_ON_NPU, BUNDLE) or shutil.which("npu-smi"):
        return item
    is_bundled = any(has_outstanding_bundle(record, outputs) for record in item.records)
    commands = (_IMPORT_RESULTS, BUNDLE) if is_bundled else (BUNDLE,)
    return replace(item, commands=(*commands, RUN_ON_NPU, *item.commands[2:]))
