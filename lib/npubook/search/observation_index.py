"""The index of what runs of upstream tests showed, which all APIs, batches and processes share through the cache."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from npubook.errors import UnreadableFileError
from npubook.storage.cache.keys import ObservationKey
from npubook.storage.cache.store import load_entry, lock_entries, save_entry
from npubook.util.files import compute_digest
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.trees import Tree, ensure_test_directory

T = TypeVar("T")
_WHOLE_TREE = "test/*"
"""The pseudo-path that stands for every file of the test tree."""


class RunKey(NamedTuple):
    """Identifies a run of tests of the file `path`. `description` holds every input that the index does not know."""

    path: str
    description: str


@dataclass(frozen=True)
class RunResult(Generic[T]):
    """What a run showed."""

    value: T
    is_complete: bool
    """No time limit or fault of the host affected it."""
    read_paths: Iterable[str] | None = None
    """The files of the test tree on which it depends; None for all of them."""
    is_stored: bool = False
    """It was read from the index."""


class ObservationIndex:
    """Keeps the results of runs of the test tree `tests` in `interpreter`, whose inputs have `fingerprints`.

    An entry is valid while torch, the environment, the test file and the files that the run read are unchanged.
    """

    def __init__(self, interpreter: Interpreter, tests: Tree, fingerprints: Fingerprints) -> None:
        self.interpreter, self.tests, self._fingerprints = interpreter, tests, fingerprints
        self._digests: dict[str, str] = {}

    @cached_property
    def root(self) -> str:
        """The directory that holds the files of `tests`."""
        return str(ensure_test_directory(self.tests))

    def collect_results(
        self, keys: Iterable[RunKey], run_missing: Callable[[list[RunKey]], Mapping[RunKey, RunResult[T]]]
    ) -> dict[RunKey, RunResult[T]]:
        """Return the results of `keys`: the stored ones, and what `run_missing` returns for the others, in order.

        Only complete results are stored. Another process that needs one of the missing keys waits for it.
        """
        inputs = self._fingerprints.torch_source, self._fingerprints.environment
        entry_keys = {key: ObservationKey(repr(key), *inputs, self._get_digest(key.path)) for key in keys}
        results: dict[RunKey, RunResult[T]] = self._load_results(entry_keys)
        unstored_keys = {key: entry_key for key, entry_key in entry_keys.items() if key not in results}
        with lock_entries(unstored_keys.values()):
            results |= self._load_results(unstored_keys)
            missing_keys = [key for key in unstored_keys if key not in results]
            for key, result in run_missing(missing_keys).items() if missing_keys else ():
                results[key] = result
                if result.is_complete:
                    paths = [_WHOLE_TREE] if result.read_paths is None else result.read_paths
                    save_entry(entry_keys[key], (result.value, {path: self._get_digest(path) for path in paths}))
        return results

    def collect_result(self, key: RunKey, run: Callable[[], RunResult[T]]) -> RunResult[T]:
        """Return the stored result of `key`, or else that of `run`, as `collect_results` does."""
        return self.collect_results([key], lambda _: {key: run()})[key]

    def _load_results(self, entry_keys: Mapping[RunKey, ObservationKey]) -> dict[RunKey, RunResult[T]]:
        """Return the result of each of `entry_keys` that is stored, and whose dependencies are unchanged."""
        entries = {key: entry for key, entry_key in entry_keys.items() if (entry := load_entry(entry_key))}
        return {
            key: RunResult(value, is_complete=True, is_stored=True)
            for key, (value, digests) in entries.items()
            if all(self._get_digest(path) == digest for path, digest in digests.items())
        }

    def _get_digest(self, path: str) -> str:
        """Return the digest of the file `path` of `tests`, or of `_WHOLE_TREE`; empty if it cannot be read."""
        if path == _WHOLE_TREE:
            return self._fingerprints.tests
        if path not in self._digests:
            try:
                self._digests[path] = compute_digest(self.tests.read_bytes(path)) if self.tests.has_path(path) else ""
            except UnreadableFileError:
                self._digests[path] = ""
        return self._digests[path]
