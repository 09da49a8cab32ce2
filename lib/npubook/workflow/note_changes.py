"""Checking a set of changes to an API's notes against its stored records, and saving them."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from npubook.deliver.dropped_cases import DropTarget, list_applied_targets, list_drop_targets
from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.notes.note import DROP_KINDS, Note
from npubook.notes.snapshots import confirm_note, get_note_evidence
from npubook.notes.store import NoteStore
from npubook.report.todo import ADVICE_KINDS
from npubook.workspace.settings import validate_section

_MAX_LISTED_NAME_COUNT = 6


@dataclass(frozen=True)
class NoteChanges:
    """The changes that one `npubook note` command makes."""

    new_notes: Sequence[Mapping[str, object]] = ()
    """The fields of each note to add. The notes that it replaces are commented out."""
    test_code: str = ""
    """The tests to add, as `extract_tests` returns them."""
    removed: Sequence[str] = ()
    """The ID, kind or subject of the notes to remove, or the name of an authored function."""
    confirmed: Sequence[str] = ()
    """The ID, kind or subject of the stale notes to confirm."""

    def save_changes(self, store: NoteStore, records: Sequence[Record]) -> None:
        """Write the changes to `store`. Raises `NpubookError` first if one is invalid or names nothing in `records`."""
        notes = [validate_section(fields, Note, store.notes_path) for fields in self.new_notes]
        for note in notes:
            validate_note(note, records)
        stored_notes, function_names = store.read_notes(), store.list_function_names()
        removed_functions = [name for name in self.removed if name in function_names]
        removed_notes = _select_notes(stored_notes, (name for name in self.removed if name not in function_names))
        for note in _select_notes(stored_notes, self.confirmed):
            confirm_note(store, note, records)
        replaced_notes = [old for old in stored_notes if old not in notes and any(_replaces(new, old) for new in notes)]
        store.remove_notes([*removed_notes, *replaced_notes])
        for fields in self.new_notes:
            store.add_note(**fields)
        if self.test_code or removed_functions:
            store.update_tests(self.test_code, removed_functions)


def _replaces(new_note: Note, old_note: Note) -> bool:
    """Return whether `new_note` is for the same versions as `old_note`, and on its topic or a link of its kind."""
    is_same_link = new_note.kind == old_note.kind and new_note.kind in ("task", "issue")
    has_same_scope = (new_note.versions, new_note.seen_in) == (old_note.versions, old_note.seen_in)
    return has_same_scope and (is_same_link or new_note.override_key == old_note.override_key)


def _select_notes(notes: Sequence[Note], selectors: Iterable[str]) -> list[Note]:
    """Return the `notes` that match one of `selectors`. Raises `NpubookError` for a selector that matches none."""
    selected_notes = []
    for selector in selectors:
        if not (matches := [note for note in notes if note.matches_selector(selector)]):
            raise NpubookError(f"{selector!r} names none of your notes or tests; `npubook note API` lists them")
        selected_notes += matches
    return list(dict.fromkeys(selected_notes))


def validate_note(note: Note, records: Sequence[Record]) -> None:
    """Raise `NpubookError` if the new `note` names something that none of the `records` of its versions has."""
    if note.dismiss:
        _require_name(note.dismiss, ADVICE_KINDS, "a kind of advice")
    records = [item for item in records if note.applies_to(item.version) and note.seen_in in (None, item.version)]
    if not records:
        raise NpubookError(f"there is no finished record of {note.seen_in or ', '.join(note.versions)}; run it first")
    searches = [record.search for record in records if record.search]
    if note.site:
        _require_name(
            note.site, [f"{site.file}:{site.line}" for item in searches for site in item.sites], "a call site"
        )
        if len({get_note_evidence(note, record) for record in records} - {None}) > 1:
            raise NpubookError(f"site {note.site} differs between versions; add --version")
    if note.decision in ("upstream_as_is", "patch_upstream"):
        test_ids = [test.id for search in searches for test in search.tests]
        if not test_ids:
            raise NpubookError(f"the decision {note.decision} needs an upstream test, and the search found none")
        _require_name(note.test or test_ids[0], test_ids, "an upstream test of the API")
    if note.kind in DROP_KINDS:
        description = "a generated test or case" if note.drop else "a dtype of a generated operator file"
        _require_name(note.subject, [name for kind, name in _list_targets(records) if kind == note.kind], description)


def _list_targets(records: Sequence[Record]) -> list[DropTarget]:
    """Return what can be dropped from the scripts of `records`, and what has been."""
    scripts = (record.plan.script.unedited for record in records if record.plan and record.plan.script)
    targets = [target for script in scripts for target in list_drop_targets(script)]
    return targets + [target for record in records for target in list_applied_targets(record)]


def _require_name(name: str, known_names: Sequence[str], description: str) -> None:
    """Raise `NpubookError` unless `name` is one of `known_names`, which are each `description`."""
    if name not in known_names:
        nearest = difflib.get_close_matches(name, list(dict.fromkeys(known_names)), _MAX_LISTED_NAME_COUNT, cutoff=0)
        hint = f"nearest: {', '.join(nearest)}" if nearest else "there is none"
        raise NpubookError(f"{name} is not {description}; {hint}")
