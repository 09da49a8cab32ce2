"""Finds the `test_upstream` patches that torch_npu already has for an API's community tests."""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npubook.errors import UnreadableFileError
from npubook.model.community_test import CommunityTest
from npubook.model.existing_work import RelatedPatch
from npubook.model.patch import list_patch_paths
from npubook.model.search import SearchResult
from npubook.util import python_ast
from npubook.workspace.trees import Tree

_HUNK = re.compile(r"^@@ -(\d+).*\n((?:(?!--- a/|-- $)[-+ ].*\n?|\n)*)", re.MULTILINE)


class _Change(NamedTuple):
    """The removal of the line `number` of the original file, or the insertion of `lines` before it."""

    number: int
    lines: list[str]
    is_added: bool


def find_existing_patches(branch: Tree, upstream_tests: Tree, search: SearchResult) -> Iterator[RelatedPatch]:
    """Yield each patch on `branch` of a file that has tests in `search`, with the API's tests that it changes.

    The API's tests are the dedicated ones and, if it checks the result, the highest-ranked one. A table-driven test
    belongs to no single API.
    """
    tests_by_file: dict[str, list[CommunityTest]] = {}
    for test in search.tests:
        is_best = test is search.tests[0] and ("asserted" in test.roles or test.fault_detection == "detected")
        is_api_test = (test.dedicated or is_best) and not (test.opinfo or test.sweeps)
        tests_by_file.setdefault(test.test_id.path, []).extend([test] * is_api_test)
    for test_file, tests in tests_by_file.items():
        for path in filter(branch.has_path, list_patch_paths(test_file)):
            changed_ids: tuple[str, ...] = ()
            if tests and upstream_tests.has_path(test_file):
                with contextlib.suppress(UnreadableFileError, *python_ast.PARSE_ERRORS):
                    changed_ids = _find_changed_tests(
                        branch.read_text(path), upstream_tests.read_text(test_file), tests
                    )
            yield RelatedPatch(path=path, tests=changed_ids)


def _find_changed_tests(patch: str, original_text: str, tests: Sequence[CommunityTest]) -> tuple[str, ...]:
    """Return the IDs of those `tests`, which are defined in `original_text`, that `patch` changes."""
    changes = list(_list_changes(patch, original_text.split("\n")))
    statements = python_ast.iter_statements(python_ast.parse_module(original_text).body, include_nested=True)
    functions = {node.lineno: node for node in statements if isinstance(node, python_ast.FUNCTION_NODES)}
    return tuple(
        test.id
        for test in tests
        if test.line in functions and any(_is_in_function(change, functions[test.line]) for change in changes)
    )


def _list_changes(patch: str, original_lines: Sequence[str]) -> Iterator[_Change]:
    """Yield the changes of `patch`. A hunk that does not match `original_lines` is skipped.

    Hunks are located by their text, since many patches have wrong line numbers or cannot be parsed by git.
    """
    stripped_lines = [line.rstrip() for line in original_lines]
    for stated_line, body in _HUNK.findall(patch):
        hunk_lines = body.rstrip("\n").split("\n")
        expected = [line[1:].rstrip() for line in hunk_lines if not line.startswith("+")]
        starts = [
            index + 1
            for index, line in enumerate(stripped_lines)
            if [line] == expected[:1] and stripped_lines[index : index + len(expected)] == expected
        ]
        number = min(starts, key=lambda start: abs(start - int(stated_line)), default=0)
        for is_added, group in itertools.groupby(hunk_lines if starts else (), key=lambda line: line.startswith("+")):
            lines = list(group)
            if is_added:
                yield _Change(number, [line[1:] for line in lines], True)
            else:
                yield from (_Change(number + i, [line[1:]], False) for i, line in enumerate(lines) if line[:1] == "-")
                number += len(lines)


def _is_in_function(change: _Change, function: ast.stmt) -> bool:
    """Return whether `change` is in `function`, adds a decorator to it, or appends to its body; False if blank."""
    lines = [line for line in change.lines if line.strip()]
    if not lines:
        return False
    first_line, last_line = python_ast.get_first_line(function), python_ast.get_last_line(function)
    if change.is_added and change.number == first_line:
        return lines[-1].lstrip().startswith("@")
    if change.is_added and change.number == last_line + 1:
        return len(lines[0]) - len(lines[0].lstrip()) > function.col_offset
    return first_line <= change.number <= last_line
