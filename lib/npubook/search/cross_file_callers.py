"""Finds the tests that call a helper function defined in another file of the test tree."""

import contextlib
import functools
import re

from npubook.errors import UnreadableFileError
from npubook.model.names import TestId
from npubook.search.test_outline import FileOutline
from npubook.search.test_properties import StaticTestProperties
from npubook.search.usage_cache import UsageCache
from npubook.util import python_ast


class CrossFileCallerFinder:
    """Searches the files that import a helper's module for tests that use the helper."""

    def __init__(self, usage_cache: UsageCache) -> None:
        self.usage_cache = usage_cache
        self._outlines: dict[str, FileOutline] = {}

    def find_calling_tests(self, path: str, line: int) -> dict[TestId, StaticTestProperties]:
        """Return the tests in other files that use the function or method that contains `line` of the file `path`.

        Only files that import the module are searched, through the usage cache. For `__init__` and `forward`, usages of
        the class are searched. The result is empty if `line` is not in a function.
        """
        module_stem = path.removesuffix(".py").rpartition("/")[2]
        importers = [importer for importer in self._importers_by_name.get(module_stem, ()) if importer != path]
        if not importers:
            return {}
        if path not in self._outlines:
            self._outlines[path] = FileOutline(self.usage_cache.test_suite.get_test_module(path))
        outline = self._outlines[path]
        unit = outline.get_unit_at(line)
        if not (unit and isinstance(unit.node, python_ast.FUNCTION_NODES)):
            return {}
        is_implicit = unit.node.name in ("__init__", "forward")  # callers of these methods name only the class
        names = [unit.owner.name, unit.node.name][: 1 if is_implicit else 2] if unit.owner else [unit.node.name]
        key = ".".join([outline.module.name, *names])
        return {
            TestId.from_parts(importer, test): file_usages.tests[test]
            for importer, file_usages in self.usage_cache.find_usages(names[-1:], importers).items()
            for usage in file_usages.usages.get(names[-1], ())
            for resolved, tests in usage.targets
            if resolved.key == key
            for test in tests
        }

    @functools.cached_property
    def _importers_by_name(self) -> dict[str, list[str]]:
        """For each identifier in a top-level import of anything but torch, the test files that have such an import."""
        test_suite = self.usage_cache.test_suite
        importers: dict[str, list[str]] = {}
        for path in test_suite.test_paths:
            with contextlib.suppress(UnreadableFileError):
                imports = re.findall(rb"\n(?:from|import) (?!torch)(.*)", b"\n" + test_suite.test_tree.read_bytes(path))
                for name in set(re.findall(r"\w+", b" ".join(imports).decode(errors="replace"))):
                    importers.setdefault(name, []).append(path)
        return importers
