"""The usages of names in a test suite, cached on disk by file content."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from npubook.errors import UnreadableFileError
from npubook.inference.evaluator import Evaluator
from npubook.inference.resolution import TargetResolver
from npubook.inference.test_suite import TestSuite
from npubook.runtime.garbage_collection import disable_gc
from npubook.search.test_outline import extract_words
from npubook.search.usages import FileUsages, collect_usages, is_in_scope, list_search_words
from npubook.storage.cache.keys import DependenciesKey, UsageKey
from npubook.storage.cache.store import load_entry, save_entry
from npubook.util.files import compute_digest

MAX_VARIANT_COUNT = 6
"""The number of results kept per file content, each for a different state of its dependencies."""
_MODULE_LIST_KEY = "torch/*"
"""The pseudo-path of the list of torch's files: every unresolved name also depends on a module being absent."""


class UsageCache:
    """Finds usages in `test_suite`, with a disk cache.

    A cached result is valid while the file, and every module looked up before the result was stored, are unchanged.
    """

    def __init__(self, evaluator: Evaluator, test_suite: TestSuite) -> None:
        self.evaluator = evaluator
        self.test_suite = test_suite
        self.resolver = TargetResolver(evaluator)
        self._digests = {_MODULE_LIST_KEY: evaluator.program.module_list_digest}
        self._dependency_keys: dict[tuple[str, int, int], str] = {}
        self._validity_by_key: dict[str, bool] = {"": True}

    def find_usages(self, names: Sequence[str], paths: Iterable[str] | None = None) -> dict[str, FileUsages]:
        """Return, by path, the files that use one of `names` or have an error. `paths` defaults to all test files."""
        files = self.iter_file_usages(names, self.test_suite.searched_paths if paths is None else paths)
        with disable_gc():
            return {path: file for path, file in files if file.error or any(map(file.usages.get, names))}

    def iter_file_usages(self, names: Sequence[str], paths: Iterable[str]) -> Iterator[tuple[str, FileUsages]]:
        """Yield each of `paths` with its usages of `names`, which are computed and cached on disk if necessary.

        The usages may include other cached names, and lack names that the file does not mention. An unreadable file has
        only an error.
        """
        names_by_word: dict[str, list[str]] = {}
        for name in names:
            for word in list_search_words(name):
                names_by_word.setdefault(word, []).append(name)
        for path in paths:
            try:
                yield path, self._load_file_usages(path, names_by_word)
            except UnreadableFileError as error:
                yield path, FileUsages({}, {}, str(error))

    def _load_file_usages(self, path: str, names_by_word: Mapping[str, list[str]]) -> FileUsages:
        """Return the cached usages of `path`, first computing and storing those of the names that the cache lacks.

        `names_by_word` maps each word to the search names that must be evaluated if the file contains it. With at most
        four words, a file that contains none of them gives an empty result without a cache lookup.
        """
        content = self.test_suite.test_tree.read_bytes(path)
        if len(names_by_word) <= 4 and not any(word.encode() in content for word in names_by_word):
            return FileUsages({}, {}, None)
        cache_key = UsageKey(path, compute_digest(content))
        variants: dict[str, FileUsages] = load_entry(cache_key) or {}
        variant_key = next((key for key in variants if self._are_dependencies_unchanged(key)), "")
        result = variants.get(variant_key) or FileUsages({}, {}, None)
        if all(name in result.usages for names in names_by_word.values() for name in names):
            return result
        module = self.test_suite.get_test_module(path, use_cache=False)
        present = {name for word in names_by_word.keys() & extract_words(module.text) for name in names_by_word[word]}
        if not (missing := sorted(name for name in present - result.usages.keys() if is_in_scope(name, module.text))):
            return result
        computed = collect_usages(self.resolver, module, missing)
        module.free_tree()
        result = FileUsages(result.usages | computed.usages, result.tests | computed.tests, computed.error)
        variants.pop(variant_key, None)
        variants = {self._save_dependencies(variant_key): result} | variants
        save_entry(cache_key, dict(list(variants.items())[:MAX_VARIANT_COUNT]))
        return result

    def _get_file_digest(self, path: str) -> str:
        """Return the digest of the test or source file `path`, or `missing` or `unreadable`."""
        if path not in self._digests:
            tree = self.test_suite.test_tree if path.startswith("test/") else self.evaluator.program.source_tree
            try:
                self._digests[path] = compute_digest(tree.read_bytes(path))[:16] if tree.has_path(path) else "missing"
            except UnreadableFileError:
                self._digests[path] = "unreadable"
        return self._digests[path]

    def _save_dependencies(self, previous_key: str) -> str:
        """Store the digests of the files read so far and of those under `previous_key`, if any; return their key."""
        source_paths, test_paths = self.evaluator.program.dependency_paths, self.test_suite.dependency_paths
        state = previous_key, len(source_paths), len(test_paths)  # both sets only grow
        if state not in self._dependency_keys:
            paths = {*source_paths, *test_paths, *((previous_key and load_entry(DependenciesKey(previous_key))) or ())}
            digests = {path: self._get_file_digest(path) for path in sorted({*paths, _MODULE_LIST_KEY})}
            key = self._dependency_keys[state] = compute_digest(repr(digests))[:24]
            save_entry(DependenciesKey(key), digests)
            self._validity_by_key[key] = True
        return self._dependency_keys[state]

    def _are_dependencies_unchanged(self, key: str) -> bool:
        """Return whether the dependency list `key` is still stored and all of its files have the same digests.

        The answer is computed once per `key`. It is True for the empty key.
        """
        if key not in self._validity_by_key:
            digests = load_entry(DependenciesKey(key))
            self._validity_by_key[key] = digests is not None and all(
                self._get_file_digest(path) == digest for path, digest in digests.items()
            )
        return self._validity_by_key[key]
