"""A tree of test files, analyzed against one version of torch."""

import contextlib
import re
from functools import cached_property

from npubook.errors import UnreadableFileError
from npubook.inference.namespaces import Module
from npubook.inference.program import Program
from npubook.workspace.trees import Tree

TEST_FRAMEWORK_DIRECTORY = "torch/testing/_internal"
_SHARED_TEST_METHOD = re.compile(rb"def test_\w+\(self\):\s*\n")


class TestSuite:
    """The modules under `test/` in `test_tree`. Suites of one `program` share its parsed torch modules."""

    __test__ = False  # pytest must not collect it

    def __init__(self, program: Program, test_tree: Tree) -> None:
        self.program = program
        self.test_tree = test_tree
        self.dependency_paths: set[str] = set()
        """The test files that inference has read so far, and those that it looked up and did not find."""
        self._modules: dict[str, Module] = {}

    @cached_property
    def test_paths(self) -> dict[str, None]:
        """Return the paths of the Python files under `test/`, as an ordered set."""
        return dict.fromkeys(self.test_tree.list_paths("test", ".py"))

    @cached_property
    def shared_paths(self) -> list[str]:
        """Return the paths of the modules in `TEST_FRAMEWORK_DIRECTORY` that define tests for files under `test/`.

        Such a module has `test` among the words of its file name, and a test method.
        """
        paths = []
        for path in self.test_tree.list_paths(TEST_FRAMEWORK_DIRECTORY, ".py"):
            with contextlib.suppress(UnreadableFileError):
                if "test" in re.split(r"[_.]", path.rpartition("/")[2]):
                    paths += [path] if _SHARED_TEST_METHOD.search(self.test_tree.read_bytes(path)) else []
        return paths

    @property
    def searched_paths(self) -> list[str]:
        """Return `test_paths` followed by `shared_paths`."""
        return [*self.test_paths, *self.shared_paths]

    def get_test_module(self, path: str, use_cache: bool = True) -> Module:
        """Return the cached module of the file `path`, which is added to `dependency_paths` when its text is read.

        If `use_cache` is false, return a new module that the caller may free, and do not record it as a dependency.
        """
        if use_cache and path in self._modules:
            return self._modules[path]

        def read_source() -> str:
            """Return the text of `path`, and add `path` to `dependency_paths` if `use_cache` is true."""
            if use_cache:
                self.dependency_paths.add(path)
            return self.test_tree.read_text(path)

        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        module = Module(name, path, read_source, self._find_module)
        return self._modules.setdefault(path, module) if use_cache else module

    def _find_module(self, path: str) -> Module | None:
        """Return the module at `path` if it is a Python file under `test/`, or else None.

        A missing file under `test/` is recorded as a dependency, since adding it changes imports.
        """
        if path in self.test_paths:
            return self.get_test_module(path)
        if path.startswith("test/"):
            self.dependency_paths.add(path)
        return None
