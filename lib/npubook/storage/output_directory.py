"""The layout of the output directory, and writing to it without overwriting the user's edits."""

import contextlib
import fcntl
import functools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from npubook.errors import NpubookError
from npubook.model.names import encode_api_directory, encode_version_directory, get_version_sort_key
from npubook.model.record import Record, load_record
from npubook.util.files import compute_digest, write_file_atomically

CHECKSUMS_FILENAME = "checksums.json"
PULL_REQUEST_DIRECTORY = "pr"


class OutputDirectory:
    """The directory `root`, with one subdirectory per API and, inside it, one per version.

    The checksums of generated files are stored, so that an edited file is detected and never overwritten. Its new
    content goes to the alternative file `NAME.new.SUFFIX`.
    """

    def __init__(self, root: Path | str) -> None:
        """Make `root` absolute and derive the paths of the index and campaign files. Nothing is created on disk."""
        self.root = Path(root).expanduser().absolute()
        self.index_path = self.root / "index.html"
        self.campaign_path = self.root / "campaign.json"
        self.previous_campaign_path = self.root / "campaign.earlier.json"

    def get_directory(self, api: str, version: str | None = None) -> Path:
        """Return the directory of `api`, or its subdirectory for `version`."""
        return self.root / encode_api_directory(api) / (encode_version_directory(version) if version else "")

    def get_notebook_path(self, api: str, version: str | None = None) -> Path:
        """Return the path of the investigation notebook of `version`, or of the issue notebook if it is None."""
        return self.get_directory(api, version) / ("investigate.ipynb" if version else "issue.ipynb")

    def get_issue_path(self, api: str) -> Path:
        """Return the path of the `issue.md` of `api`."""
        return self.get_directory(api) / "issue.md"

    def get_bug_report_path(self, api: str) -> Path:
        """Return the path of the `bug_report.md` of `api`."""
        return self.get_directory(api) / "bug_report.md"

    def get_relative_path(self, path: Path) -> str:
        """Return `path` relative to the output directory, with forward slashes."""
        return path.relative_to(self.root).as_posix()

    def load_record(self, api: str, version: str) -> Record | None:
        """Return the stored record of `api` and `version`, or None if there is none."""
        path = self.get_directory(api, version) / "record.json"
        return _load_cached_record(path) if path.exists() else None

    def load_records(self, api: str) -> list[Record]:
        """Return the stored records of `api`, sorted by version."""
        records = map(_load_cached_record, self.get_directory(api).glob("*/record.json"))
        return sorted(records, key=lambda record: get_version_sort_key(record.version))

    def list_apis(self, on_error: Callable[[str], None]) -> list[str]:
        """Return the sorted names of the APIs that have a record, reading one record per API directory.

        If that record cannot be loaded, the API is omitted and `on_error` is called with the error message.
        """
        apis = []
        for path in {path.parents[1]: path for path in sorted(self.root.glob("*/*/record.json"))}.values():
            try:
                apis.append(load_record(path).api)
            except NpubookError as error:
                on_error(str(error))
        return sorted(apis)

    def save_record(self, record: Record) -> None:
        """Write `record` atomically to the `record.json` of its API and version."""
        path = self.get_directory(record.api, record.version) / "record.json"
        write_file_atomically(path, record.model_dump_json(indent=1) + "\n")

    def write_file(self, path: Path, content: str | bytes) -> None:
        """Write `content` to `path`, or to `NAME.new.SUFFIX` if the user has edited `path`, and store its checksum.

        A file that already equals `content` is marked as unedited first. If `path` itself is written, an unedited
        `NAME.new.SUFFIX` is removed.
        """
        if path.is_file() and compute_digest(path.read_bytes()) == compute_digest(content):
            self.mark_unedited(path)
        target = self.get_generated_path(path)
        self._write_generated(target, content)
        if target == path:
            self._remove_if_unedited(_get_sidecar_path(path))

    def write_alternative(self, path: Path, content: str) -> None:
        """Write `content` to `get_alternative_path(path)` and store its checksum, leaving `path` unchanged."""
        self._write_generated(self.get_alternative_path(path), content)

    def get_alternative_path(self, path: Path) -> Path:
        """Return `NAME.new.SUFFIX` for `path`, with one more `.new` for each such file that the user has edited."""
        return self.get_generated_path(_get_sidecar_path(path))

    def _write_generated(self, path: Path, content: str | bytes) -> None:
        """Write `content` to `path` unconditionally, and store its checksum."""
        # Both digests are saved first, so that a killed run cannot make a generated file look edited.
        previous_checksums = [compute_digest(path.read_bytes())] if path.exists() else []
        self._save_checksums(path, [compute_digest(content), *previous_checksums])
        write_file_atomically(path, content)

    def mark_unedited(self, path: Path) -> None:
        """Store the checksum of the current content of `path`, so that the file may be overwritten."""
        self._save_checksums(path, [compute_digest(path.read_bytes())])

    def get_generated_path(self, path: Path) -> Path:
        """Return where the generated content of `path` belongs: `path`, or its alternative if the user edited it."""
        while self.is_edited(path):
            path = _get_sidecar_path(path)
        return path

    def is_edited(self, path: Path) -> bool:
        """Return whether `path` exists and matches none of its stored checksums."""
        return path.exists() and compute_digest(path.read_bytes()) not in self._read_checksums(path)

    def has_checksum(self, path: Path) -> bool:
        """Return whether a checksum is stored for `path`, which means that npubook has written it."""
        return bool(self._read_checksums(path))

    def _read_checksums(self, path: Path) -> list[str]:
        """Return the stored checksums of `path`, preferring a checksum file of npubook 0.1."""
        checksums_path, name = self._locate_checksums(path)
        if (legacy_path := _get_legacy_checksum_path(path)).exists():
            return legacy_path.read_text().split()
        return _read_checksum_file(checksums_path).get(name, [])

    def _locate_checksums(self, path: Path) -> tuple[Path, str]:
        """Return the checksum file of the version, API or campaign that `path` belongs to, and the key in it."""
        parents = path.relative_to(self.root).parts[:-1][:2]
        directory = self.root.joinpath(*(name for name in parents if name != PULL_REQUEST_DIRECTORY))
        return directory / CHECKSUMS_FILENAME, path.relative_to(directory).as_posix()

    def _save_checksums(self, path: Path, checksums: list[str]) -> None:
        """Replace the stored checksums of `path`, and delete its checksum file of npubook 0.1, if any.

        An empty `checksums` removes the entry of `path`.
        """
        checksums_path, name = self._locate_checksums(path)
        stored_checksums = _read_checksum_file(checksums_path)
        if stored_checksums.get(name, []) != checksums:
            updated_checksums = {key: value for key, value in (stored_checksums | {name: checksums}).items() if value}
            write_file_atomically(checksums_path, json.dumps(updated_checksums, indent=1, sort_keys=True) + "\n")
        _get_legacy_checksum_path(path).unlink(missing_ok=True)

    def remove_generated(self, path: Path) -> None:
        """Remove the generated content of `path`: the file itself, or its alternative if the user edited it."""
        self._remove_if_unedited(self.get_generated_path(path))

    def _remove_if_unedited(self, path: Path) -> None:
        """Delete `path` and its checksums, unless the user edited it."""
        if not self.is_edited(path):
            path.unlink(missing_ok=True)
            self._save_checksums(path, [])

    def list_files_with_alternative(self, api: str) -> list[Path]:
        """Return the sorted path `NAME.SUFFIX` for each non-hidden `NAME.new.SUFFIX` under the directory of `api`.

        These are the files that the user edited or pinned. Neither their existence nor their content is checked.
        """
        alternatives = (path for path in self.get_directory(api).rglob("*.new.*") if not path.name.startswith("."))
        return sorted(path.with_name(path.name.replace(".new.", ".", 1)) for path in alternatives)

    @contextlib.contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Create the output directory if needed, and hold the exclusive lock on its `.lock` file inside the block.

        If another run holds the lock, print a notice to stderr and wait. Forked jobs hold it until they exit.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / ".lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"npubook: another run is writing to {self.root}; waiting for it", file=sys.stderr, flush=True)
                fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _get_sidecar_path(path: Path) -> Path:
    """Return `NAME.new.SUFFIX` for the path `NAME.SUFFIX`."""
    return path.with_suffix(f".new{path.suffix}")


def _load_cached_record(path: Path) -> Record:
    """Load the record at `path`, reusing the parsed object if the content is unchanged."""
    return _load_record_by_digest(path, compute_digest(path.read_bytes()))


@functools.lru_cache(maxsize=16)
def _load_record_by_digest(path: Path, content_digest: str) -> Record:
    """Load the record at `path`, memoized since a batch reads it repeatedly. `content_digest` only extends the key."""
    return load_record(path)


def _read_checksum_file(path: Path) -> dict[str, list[str]]:
    """Return the checksums in `path` by file name; empty if it is missing or corrupt, so no file is overwritten."""
    try:
        return {name: list(checksums) for name, checksums in dict(json.loads(path.read_bytes())).items()}
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _get_legacy_checksum_path(path: Path) -> Path:
    """Return the hidden file in which npubook 0.1 stored the checksums of `path`."""
    return path.with_name(f".{path.name}.sha256")
