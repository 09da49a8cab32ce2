"""Resolving which of the author's notes apply to a record."""

from collections.abc import Sequence

from npubook.model.notes import AppliedNote, NoteKind
from npubook.model.record import Record
from npubook.model.search import Site, Verdict
from npubook.notes.note import Note
from npubook.notes.snapshots import check_note_state, snapshot_new_notes
from npubook.notes.store import NoteStore
from npubook.util.files import compute_digest

ResolvedNote = tuple[Note, AppliedNote, Site | None]
"""A note, its state in the record and, for a `site` note, the matching current site."""


def snapshot_previous_evidence(store: NoteStore, previous_records: Sequence[Record]) -> None:
    """Store evidence snapshots for new notes from the finished records among `previous_records`.

    A note written since the last run refers to that run's evidence, so call this before any record is replaced.
    """
    snapshot_new_notes(store, store.read_notes(), [record for record in previous_records if record.finished])


class NoteResolver:
    """The notes of one API that apply to one version."""

    def __init__(self, store: NoteStore, version: str) -> None:
        """Read the notes file of `store`, and keep the notes that apply to `version`."""
        self.store = store
        self.notes = [note for note in store.read_notes() if note.applies_to(version)]

    def compute_digest(self) -> str:
        """Return a digest of the notes and of the authored tests; empty if there are none."""
        contents = [*(note.id for note in self.notes), self.store.read_tests()]
        return compute_digest(repr(contents))[:16] if any(contents) else ""

    def resolve_notes(self, record: Record, *kinds: NoteKind) -> list[ResolvedNote]:
        """Return the notes of the given `kinds` with their states in `record`, one for each topic.

        A later note replaces an earlier one on the same topic, unless it is stale and the earlier one is not. Notes
        without a snapshot get one from `record`.
        """
        notes = [note for note in self.notes if note.kind in kinds]
        snapshots = snapshot_new_notes(self.store, notes, [record]) if notes else {}
        resolved: dict[tuple[str, str], ResolvedNote] = {}
        for note in notes:
            applied, site = check_note_state(note, snapshots.get(note.snapshot_key, ()), record)
            topic = note.kind, note.override_key[1] and applied.subject
            if applied.state != "stale" or topic not in resolved or resolved[topic][1].state == "stale":
                resolved[topic] = note, applied, site
        return list(resolved.values())


def get_verdict_overrides(resolved_notes: Sequence[ResolvedNote]) -> dict[tuple[str, int], Verdict]:
    """Return the verdicts of the current `site` notes by file and line, except for sites that a run has decided."""
    return {
        (site.file, site.line): note.verdict
        for note, applied, site in resolved_notes
        if site and note.verdict and applied.state == "current" and site.basis != "observed"
    }
