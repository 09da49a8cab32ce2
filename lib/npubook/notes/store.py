"""Reading and writing the note files of one API. npubook never deletes text that the author wrote."""

import ast
import contextlib
import fcntl
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from npubook.errors import NpubookError
from npubook.model.names import encode_api_directory
from npubook.notes import yaml_edits
from npubook.notes.authored_tests import extract_tests, parse_code
from npubook.notes.note import Note
from npubook.util.files import decode_bytes, read_input_file, write_file_atomically
from npubook.util.python_ast import FUNCTION_NODES, FunctionNode, get_first_line, get_last_line, iter_targets
from npubook.workspace.settings import MAX_INPUT_BYTES, format_homoglyph_hint, parse_yaml, validate_section

_QUOTING_HINT = "to write Markdown or a text with `: ` or ` #`, put `|` after the key and indent the text below it"
_PROSE_KEYS = ("description", "scenario", "reason")
SNAPSHOT_FORMAT_VERSION = 1


class NoteStore:
    """The files of one API in the notes directory: notes (YAML), authored tests (Python) and snapshots (JSON)."""

    def __init__(self, directory: Path, api: str) -> None:
        """Set the paths of the YAML, Python and JSON files of `api` in `directory`, without accessing them."""
        paths = (directory / f"{encode_api_directory(api)}{suffix}" for suffix in (".yaml", ".py", ".json"))
        self.notes_path, self.tests_path, self.snapshots_path = paths

    def read_notes(self) -> list[Note]:
        """Return the validated notes in file order; empty if the file does not exist."""
        return self._parse_notes(_read_optional_file(self.notes_path))

    def _parse_notes(self, text: str) -> list[Note]:
        """Return the validated notes in `text`. Raises `NpubookError` if it is invalid."""
        try:
            entries = parse_yaml(text, self.notes_path) or []
        except NpubookError as error:
            raise NpubookError(f"{error}; {_QUOTING_HINT}") from error
        if not isinstance(entries, list):
            raise NpubookError(f"{self.notes_path} must be a list; start each note with `- `")
        if hint := any(isinstance(entry, str) for entry in entries) and format_homoglyph_hint(text):
            raise NpubookError(f"{self.notes_path}: a note is not `- KEY: VALUE`{hint}")
        for index, key, remainder in yaml_edits.iter_truncated_values(text):
            if key in _PROSE_KEYS:
                entries[index][key] += remainder
        numbered = enumerate(entries, 1)
        return [validate_section(entry, Note, self.notes_path, f", note {number}") for number, entry in numbered]

    def add_note(self, **fields: object) -> None:
        """Append a note with `fields` to the notes file, unless an equal note is already the last on its topic.

        Raises `NpubookError` if `fields` are invalid or the file is not a YAML list that can be appended to.
        """
        note = validate_section(fields, Note, self.notes_path)
        with self.lock_directory():
            notes, text = self.read_notes(), _read_optional_file(self.notes_path)
            # An earlier equal note does not count if a later note on the same topic overrides it.
            same_topic = [other for other in notes if other.override_key == note.override_key]
            if list(filter(note.shares_version_with, same_topic))[-1:] != [note]:
                entry = {note.kind: None} | note.model_dump(mode="json", exclude_defaults=True)
                self._write_notes(yaml_edits.append_entry(text, entry), [*notes, note])

    def remove_notes(self, removed_notes: Collection[Note]) -> None:
        """Turn the entries of `removed_notes` into comments."""
        with self.lock_directory():
            notes, text = self.read_notes(), _read_optional_file(self.notes_path)
            if indexes := [index for index, note in enumerate(notes) if note in removed_notes]:
                remaining_notes = [note for note in notes if note not in removed_notes]
                self._write_notes(yaml_edits.comment_out_entries(text, indexes), remaining_notes)

    def set_checked(self, note: Note, checked: str) -> None:
        """Set `checked` in each entry of `note`."""
        with self.lock_directory():
            notes, text = self.read_notes(), _read_optional_file(self.notes_path)
            for index in [index for index, other in enumerate(notes) if other == note]:
                text = yaml_edits.set_entry_value(text, index, "checked", checked)
                notes[index] = note.copy_with(checked=checked)
            self._write_notes(text, notes)

    def _write_notes(self, text: str, expected_notes: Sequence[Note]) -> None:
        """Replace the notes file with `text`. Raises `NpubookError` unless that has exactly `expected_notes`."""

        def normalize_notes(notes: Sequence[Note]) -> list[Note]:
            """Return `notes` without trailing whitespace, since a literal block at the end gains a line break."""
            fields = ({key: value.rstrip() for key, value in note if isinstance(value, str)} for note in notes)
            return [note.copy_with(**changes) for note, changes in zip(notes, fields, strict=True)]

        with contextlib.suppress(NpubookError):
            if normalize_notes(self._parse_notes(text)) == normalize_notes(expected_notes):
                _write_user_file(self.notes_path, text)
                return
        raise NpubookError(
            f"cannot change {self.notes_path}; write it as one `- ` entry for each note, without aliases"
        )

    def read_tests(self) -> str:
        """Return the source of the authored tests, or an empty string. Raises `NpubookError` for a syntax error."""
        text = _read_optional_file(self.tests_path)
        _parse_functions(text, self.tests_path)
        return text

    def update_tests(self, code: str, removed_names: Sequence[str] = ()) -> None:
        """Append `code` to the authored tests file; comment out the functions it redefines or `removed_names` lists.

        Nothing is written if `code` is already there and `removed_names` is empty. Raises `NpubookError` for an unknown
        name in `removed_names`, or if `extract_tests` rejects `code`, unless that is empty and `removed_names` is not.
        """
        code = extract_tests(code, "the cell") if code.strip() or not removed_names else ""
        new_functions = _parse_functions(code, "the cell")
        with self.lock_directory():
            old_text = _read_optional_file(self.tests_path)
            functions = _parse_functions(old_text, self.tests_path)
            if unknown_names := [name for name in removed_names if name not in functions]:
                available = ", ".join(functions) or "none"
                raise NpubookError(f"{self.tests_path} has no function {unknown_names[0]!r}; it has {available}")
            if removed_names or not _is_saved(code, old_text):
                obsolete = [node for name, node in functions.items() if name in (*new_functions, *removed_names)]
                kept = _comment_out_functions(old_text, obsolete)
                _write_user_file(self.tests_path, f"{kept}\n\n\n{code}".strip("\n") + "\n")

    def list_function_names(self) -> list[str]:
        """Return the names of the authored tests and helper functions."""
        return list(_parse_functions(_read_optional_file(self.tests_path), self.tests_path))

    def list_test_names(self) -> list[str]:
        """Return the names of the authored test functions."""
        return [name for name in self.list_function_names() if name.startswith("test")]

    def read_snapshots(self) -> dict[str, list[str]]:
        """Return the stored evidence snapshots by `Note.snapshot_key`; empty if the file does not exist.

        Raises `NpubookError` if the file is malformed or has a newer format.
        """
        try:
            stored = json.loads(_read_optional_file(self.snapshots_path) or '{"format": 1, "evidence": {}}')
            if stored["format"] > SNAPSHOT_FORMAT_VERSION:
                raise NpubookError(f"{self.snapshots_path} has format {stored['format']}; upgrade npubook to read it")
            return dict(stored["evidence"])
        except (ValueError, KeyError, TypeError) as error:
            advice = "restore it, or delete it to take new snapshots of the current evidence"
            raise NpubookError(f"{self.snapshots_path} is damaged; {advice}") from error

    def add_snapshots(self, new_snapshots: dict[str, list[str]]) -> dict[str, list[str]]:
        """Store `new_snapshots` without replacing existing ones, and return all snapshots."""
        with self.lock_directory():
            snapshots = new_snapshots | self.read_snapshots()
            content = {"format": SNAPSHOT_FORMAT_VERSION, "evidence": snapshots}
            write_file_atomically(self.snapshots_path, json.dumps(content, ensure_ascii=False, indent=1))
        return snapshots

    @contextlib.contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Create the notes directory, and hold an exclusive lock on it for the duration of the context."""
        self.notes_path.parent.mkdir(parents=True, exist_ok=True)
        with (self.notes_path.parent / ".lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _read_optional_file(path: Path) -> str:
    """Return the decoded text of `path`, or an empty string if it does not exist."""
    return decode_bytes(read_input_file(path, MAX_INPUT_BYTES), path) if path.exists() else ""


def _write_user_file(path: Path, text: str) -> None:
    """Replace the content of `path`, or of its symlink's target, with `text` in UTF-8. CRLF line endings are kept."""
    has_crlf = path.exists() and b"\r\n" in path.read_bytes()
    write_file_atomically(path.resolve(), text.replace("\n", "\r\n") if has_crlf else text)


def _parse_functions(code: str, origin: object) -> dict[str, FunctionNode]:
    """Return the top-level functions of `code` by name. `origin` names the code in the error for invalid syntax."""
    return {node.name: node for node in parse_code(code, origin).body if isinstance(node, FUNCTION_NODES)}


def _is_saved(code: str, saved_code: str) -> bool:
    """Return whether every statement of `code` is in `saved_code` and is the last there to bind its names."""
    return _index_statements(code).items() <= _index_statements(saved_code).items()


def _index_statements(code: str) -> dict[str, str]:
    """Return the source of each top-level statement of `code`, by the names that it binds or else by its source."""
    statements = {}
    for node in ast.parse(code).body:
        source = "\n".join(code.split("\n")[get_first_line(node) - 1 : get_last_line(node)])
        bound_names = getattr(node, "name", "") or ",".join(map(ast.unparse, iter_targets(node)))
        statements[bound_names or source] = source
    return statements


def _comment_out_functions(code: str, nodes: list[FunctionNode]) -> str:
    """Return `code` with the lines of the function definitions `nodes` turned into comments."""
    lines = code.rstrip().split("\n")
    for node in nodes:
        for index in range(get_first_line(node) - 1, get_last_line(node)):
            lines[index] = f"# {lines[index]}".rstrip()
    return "\n".join(lines)
