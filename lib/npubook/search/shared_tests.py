"""Finds the files under `test/` that run a test class which `torch/testing/_internal` or another file defines."""

import ast
import contextlib
import re
import shlex
from collections.abc import Iterable, Iterator

from npubook.errors import UnreadableFileError
from npubook.inference.test_suite import TEST_FRAMEWORK_DIRECTORY
from npubook.model.names import TestId
from npubook.search.test_outline import extract_words
from npubook.util import python_ast
from npubook.workspace.trees import Tree


def is_shared_path(path: str) -> bool:
    """Return whether the file `path` belongs to the installed package, so that it cannot be run as a test file."""
    return path.startswith(TEST_FRAMEWORK_DIRECTORY)


def find_instantiating_paths(tests: Tree, test_id: TestId) -> list[str]:
    """Return the files under `test/` that run the test `test_id`: its own file, unless it is a shared test.

    For a shared test, they are the files that import its class, a subclass, or a list of test classes that contains
    either. The list may be defined in another module of `TEST_FRAMEWORK_DIRECTORY`.
    """
    if not is_shared_path(test_id.path):
        return [test_id.path]
    names = {test_id.path: _expand_names(tests.read_text(test_id.path), {test_id.qualified_name.partition(".")[0]})}
    for path, imported in list(_iter_importers(tests, tests.list_paths(TEST_FRAMEWORK_DIRECTORY, ".py"), names)):
        names[path] = _expand_names(tests.read_text(path), imported)
    return [path for path, _ in _iter_importers(tests, tests.list_paths("test", ".py"), names)]


def find_entry_path(tests: Tree, test_id: TestId) -> str:
    """Return the file that runs `test_id` as a script, such as `test/test_jit.py` for a test in `test/jit/`.

    That is the test's own file, unless it starts no test runner and a file directly in `test/` imports its class.
    """
    if _starts_runner(tests, test_id.path):
        return test_id.path
    names = {test_id.path.removeprefix("test/"): {test_id.qualified_name.partition(".")[0]}}
    paths = (path for path in tests.list_paths("test", ".py") if path.count("/") == 1)
    return next((path for path, _ in _iter_importers(tests, paths, names)), test_id.path)


def build_test_command(tests: Tree, path: str, pattern: str) -> str:
    """Return the command that runs the tests of the file `path` whose names contain `pattern`.

    A file that starts no test runner needs pytest. `python -m pytest` would import `torch` from the source checkout,
    pytest without `-s` hides the warnings of a CPU fallback, and PyTorch's `conftest.py` may not load in pytest 9.
    """
    program = ["python", path, "-v"] if _starts_runner(tests, path) else ["pytest", path, "-v", "-s", "--noconftest"]
    return shlex.join([*program, "-k", pattern])


def _starts_runner(tests: Tree, path: str) -> bool:
    """Return whether the file `path` calls `run_tests` or `main`."""
    return bool(re.search(r"\b(run_tests|main)\(", tests.read_text(path)))


def _expand_names(text: str, names: set[str]) -> set[str]:
    """Return `names` and the top-level classes and variables of the source `text` that contain or extend one."""
    names = set(names)
    for node in python_ast.parse_module(text).body:
        if isinstance(node, ast.ClassDef):
            nested_names = {item.name for item in node.body if isinstance(item, ast.ClassDef)}
            names |= {node.name} if names & {*nested_names, *map(python_ast.get_last_name, node.bases)} else set()
        elif isinstance(node, ast.Assign) and names & extract_words(ast.unparse(node.value)):
            names.update(map(python_ast.get_dotted_name, node.targets))
    return names


def _iter_importers(
    tests: Tree, paths: Iterable[str], names_by_path: dict[str, set[str]]
) -> Iterator[tuple[str, set[str]]]:
    """Yield each of `paths` that imports one of the names in `names_by_path` from its module, with those names."""
    names_by_module = {path.removesuffix(".py").replace("/", "."): names for path, names in names_by_path.items()}
    pattern = re.compile(rf"from ({'|'.join(map(re.escape, names_by_module))}) import (\([^)]*|.*)")
    for path in paths:
        with contextlib.suppress(UnreadableFileError):
            imports = pattern.findall(tests.read_text(path))
            if imported := {name for module, text in imports for name in names_by_module[module] & extract_words(text)}:
                yield path, imported
