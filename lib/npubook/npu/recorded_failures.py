"""Reads the failures of upstream tests on real NPUs that torch_npu's `ci-test` branch records."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator

from npubook.errors import UnreadableFileError
from npubook.model.community_test import CommunityTest, RecordedFailure
from npubook.runtime.variants import build_variant_pattern
from npubook.storage.cache.keys import RecordedFailuresKey
from npubook.storage.cache.store import get_or_compute
from npubook.workspace import git
from npubook.workspace.trees import GitTree, Tree

_CONFIG_DIRECTORY = ".github/config"
_FAILURE_LIST_NAME = re.compile(r"(unsupported_testcases|disabled_testcases|skip_list|temporary_skip\w+)\.jsonl?$")
"""The other files list passes, flaky tests, or tests that skip themselves."""
_NODE_ID = re.compile(r"(test/[\w/]+\.py)::\w+::(test\w*)$")
_Row = tuple[str, str, str, str]
"""A variant's name, the path and date of the list that has it, and the reason that the list gives."""


def find_recorded_failures(branch: GitTree, upstream: Tree, test: CommunityTest) -> tuple[RecordedFailure, ...]:
    """Return the NPU variants of `test`, of the test tree `upstream`, that the lists of `branch` have, by list.

    Tests are matched by file and name, because class names differ between versions.
    """
    test_id = test.test_id
    rows = [row for row in _load_index(branch).get(test_id.path, ()) if row[0].startswith(test_id.method_name)]
    if not (rows and upstream.has_path(test_id.path)):
        return ()
    pattern = build_variant_pattern(upstream.read_text(test_id.path), test_id.method_name, test.opinfo, ["npu"])
    reasons_by_list: dict[tuple[str, str], dict[str, str]] = {}
    for variant, path, date, reason in rows:
        if pattern.match(variant) and not re.search(r"_(cpu|meta)(_|$)", variant.removeprefix(test_id.method_name)):
            reasons_by_list.setdefault((path, date), {})[variant] = reason
    return tuple(
        RecordedFailure(file=path, date=date, variants=tuple(sorted(reasons)), reason=reasons[min(reasons)])
        for (path, date), reasons in reasons_by_list.items()
    )


@functools.lru_cache(maxsize=4)
def _load_index(branch: GitTree) -> dict[str, list[_Row]]:
    """Return the rows of all failure lists of `branch` by test file, cached on disk."""
    return get_or_compute(
        RecordedFailuresKey(branch.compute_fingerprint(_CONFIG_DIRECTORY)), lambda: _read_index(branch)
    )


def _read_index(branch: GitTree) -> dict[str, list[_Row]]:
    """Read the failure lists of `branch`, skipping one that is unavailable or malformed."""
    index: dict[str, list[_Row]] = {}
    for path in filter(_FAILURE_LIST_NAME.search, branch.list_paths(_CONFIG_DIRECTORY)):
        with contextlib.suppress(UnreadableFileError, ValueError, RecursionError):
            text = branch.read_text(path)
            documents = [
                json.loads(line) for line in (text.splitlines() if path.endswith("l") else [text]) if line.strip()
            ]
            date = git.get_output(branch.root, "log", "-1", "--format=%cs", branch.commit, "--", path)
            for file, variant, reason in iter_node_ids(documents):
                index.setdefault(file, []).append((variant, path, date, reason))
    return index


def iter_node_ids(value: object, reason: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield the file and name of each pytest node ID among the keys and strings of the JSON `value`, with a reason.

    That is the `reason` or `category` of the object that the ID maps to, or else of the innermost object around it.
    """
    if isinstance(value, str) and (match := _NODE_ID.match(value)):
        yield match[1], match[2], reason
    elif isinstance(value, list):
        for item in value:
            yield from iter_node_ids(item, reason)
    elif isinstance(value, dict):
        reason = _get_reason(value) or reason
        for key, item in value.items():
            yield from iter_node_ids(key, _get_reason(item) or reason)
            yield from iter_node_ids(item, reason)


def _get_reason(value: object) -> str:
    """Return the `reason`, or else the `category`, of the JSON object `value`; empty if it has neither."""
    return str(value.get("reason") or value.get("category") or "")[:200] if isinstance(value, dict) else ""
