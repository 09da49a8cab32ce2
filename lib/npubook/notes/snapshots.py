"""Snapshots of the evidence that a note refers to.

A snapshot is text without line numbers, so it stays equal in a version in which the code has only moved.
"""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from npubook.errors import NpubookError
from npubook.model.notes import AppliedNote
from npubook.model.record import Record
from npubook.model.search import SearchResult, Site
from npubook.model.source import SourceAnalysis
from npubook.notes.note import EVIDENCE_KINDS, LINK_KINDS, Note
from npubook.notes.store import NoteStore
from npubook.util.redaction import redact_url

_DECISION_FORMAT = "format: 2"
_TABLE_TEST_FILES = ("test/test_ops.py::", "test/test_modules.py::", "test/test_optim.py::")
"""The files whose table-driven tests the first format lists, whether or not they verify the API."""


def _format_source_evidence(source: SourceAnalysis) -> str:
    """Return the snapshot for a description or scenario: the API's code and schemas, or else its signature."""
    parts = (source.code, *(operator.schema_text for operator in source.operators))
    return "\n".join(filter(None, parts)) or f"{source.status} {source.kind} {source.signature or source.summary or ''}"


def _format_decision_evidence(source: SourceAnalysis, search: SearchResult | None) -> str:
    """Return the snapshot for a decision: the API's classification and its dedicated tests."""
    tests = sorted(f"{test.id} ({test.portability})" for test in (search.tests if search else ()) if test.dedicated)
    properties = {
        "pure Python": source.pure_python,
        "hardware related": source.hardware_related,
        "searched": bool(search and search.origin),
        "used by tests": bool(search and search.tests),
    }
    return "\n".join([_DECISION_FORMAT, *(f"{key}: {value}" for key, value in properties.items()), *tests])


def _matches_first_format(snapshot: str, record: Record) -> bool:
    """Return whether `snapshot` is that of a decision in the first format, and `record` has no evidence against it.

    Other rules chose the dedicated tests of that format, so its text cannot be compared. It holds if its decided
    verdicts do, its tests are still found, and it lists each test that is named after the API and checks it.
    """
    if not (snapshot.startswith("pure Python: ") and record.source and record.source.status != "absent"):
        return False
    lines = snapshot.split("\n")
    current_lines = _format_decision_evidence(record.source, record.search).split("\n")
    verdicts = [line for line in lines[:3] if not line.endswith("None")]
    tests = record.search.tests if record.search else ()
    listed_ids = {line.rpartition(" (")[0] for line in lines[4:] if not line.startswith(_TABLE_TEST_FILES)}
    named_ids = {test.id for test in tests if test.focus == "named" and test.roles != ("scaffolding",)}
    own_named_ids = {test_id for test_id in named_ids if not test_id.startswith(_TABLE_TEST_FILES)}
    return set(verdicts) <= set(current_lines) and own_named_ids <= listed_ids <= {test.id for test in tests}


def _index_sites_by_evidence(record: Record) -> dict[str, Site]:
    """Return the record's sites by their snapshot text. Sites with equal text get an occurrence number."""
    sites: dict[str, Site] = {}
    counts: Counter[str] = Counter()
    for site in record.search.sites if record.search else ():
        text = "\n".join(filter(None, [site.file, site.receiver_code, site.code, f"enclosing code {site.context}"]))
        counts[text] += 1
        sites[text + (f"\noccurrence {counts[text]}" if counts[text] > 1 else "")] = site
    return sites


def get_note_evidence(note: Note, record: Record) -> str | None:
    """Return the snapshot text for `note` in `record`, or None if the record lacks the note's site or API."""
    if note.site:
        sites = _index_sites_by_evidence(record)
        return next((text for text, site in sites.items() if f"{site.file}:{site.line}" == note.site), None)
    if (source := record.source) is None or source.status == "absent":
        return None
    return _format_decision_evidence(source, record.search) if note.decision else _format_source_evidence(source)


def snapshot_new_notes(store: NoteStore, notes: Iterable[Note], records: Sequence[Record]) -> dict[str, list[str]]:
    """Store snapshots from `records` for the `notes` that have none, and return all snapshots by note key.

    Notes without evidence in the records of their versions are skipped. Raises `NpubookError`
    if a note's `site` denotes different code in different versions.
    """
    snapshots, new_snapshots = store.read_snapshots(), {}
    for note in notes:
        if note.snapshot_key in snapshots or note.kind not in EVIDENCE_KINDS:
            continue
        seen_records = (record for record in records if note.seen_in in (None, record.version))
        evidence = (get_note_evidence(note, record) for record in seen_records if note.applies_to(record.version))
        if texts := list(dict.fromkeys(filter(None, evidence))):
            new_snapshots[note.snapshot_key] = texts
        if note.site and len(texts) > 1:
            raise NpubookError(f"{store.notes_path}: site {note.site} differs between versions; add `seen_in: VERSION`")
    return store.add_snapshots(new_snapshots) if new_snapshots else snapshots


def check_note_state(note: Note, snapshots: Sequence[str], record: Record) -> tuple[AppliedNote, Site | None]:
    """Return `note` with its state in `record` and, for a `site` note that is not stale, the matching current site.

    The note is `stale`, with a diff, if the evidence equals none of `snapshots`; `contradicted` if a run observed
    another verdict for its site; and otherwise `current`. A note that refers to no evidence is always current.
    """
    subject = redact_url(note.subject) if note.kind in LINK_KINDS else note.subject
    applied = AppliedNote(kind=note.kind, subject=subject, verdict=note.verdict or "", reason=note.reason, id=note.id)
    if note.kind not in EVIDENCE_KINDS:
        return applied, None
    sites = _index_sites_by_evidence(record) if note.site else {}
    current_texts = list(sites) if note.site else [get_note_evidence(note, record) or ""]
    if matching_text := next((text for text in current_texts if text in snapshots), None):
        site = sites.get(matching_text)
        if site and site.basis == "observed" and site.verdict != note.verdict:
            applied = applied.copy_with(state="contradicted")
        return (applied.copy_with(subject=f"{site.file}:{site.line}") if site else applied), site
    if note.decision and any(_matches_first_format(snapshot, record) for snapshot in snapshots):
        return applied, None
    snapshot = snapshots[0] if snapshots else ""
    current_text = _find_changed_evidence(note, snapshot, record) or ""
    diff_lines = difflib.unified_diff(snapshot.split("\n"), current_text.split("\n"), lineterm="", n=1)
    return applied.copy_with(state="stale", difference="\n".join(list(diff_lines)[2:]) if snapshot else ""), None


def _find_changed_evidence(note: Note, snapshot: str, record: Record) -> str | None:
    """Return the evidence in `record` that has replaced `snapshot`: for a site, the most similar one in its file."""
    if not note.site:
        return get_note_evidence(note, record)
    file_line = snapshot.partition("\n")[0] + "\n"
    texts = [text for text in _index_sites_by_evidence(record) if text.startswith(file_line)]
    return next(iter(difflib.get_close_matches(snapshot, texts, 1)), None)


def confirm_note(store: NoteStore, note: Note, records: Sequence[Record]) -> None:
    """Make `note` current in those of `records` in which it is stale, and set its `checked` to the current time.

    It stays valid for its earlier evidence. Raises `NpubookError` if it is stale only where its site is gone.
    """
    snapshots = store.read_snapshots().get(note.snapshot_key, [])
    records = [record for record in records if note.applies_to(record.version)]
    stale_records = [record for record in records if check_note_state(note, snapshots, record)[0].state == "stale"]
    texts = [_find_changed_evidence(note, "".join(snapshots[:1]), record) for record in stale_records]
    if stale_records and not any(texts):
        raise NpubookError(f"the evidence of note {note.id} was not found; remove it with --remove {note.id}")
    if stale_records:
        checked = datetime.now().isoformat(" ", "seconds")
        store.add_snapshots({note.copy_with(checked=checked).snapshot_key: [*filter(None, texts), *snapshots]})
        store.set_checked(note, checked)
