"""Reads the lists of upstream tests that torch_npu's CI skips."""

import contextlib
import functools
import re
from collections import defaultdict

from npubook.errors import UnreadableFileError
from npubook.model.community_test import CommunityTest
from npubook.runtime.variants import build_variant_pattern
from npubook.workspace.trees import Tree

_LIST_PATHS = ("test_upstream/disabled_testcases.json", "test/unsupported_test_cases/.pytorch-disabled-tests.json")
"""The list for the patched upstream tests, then the one for torch_npu's copies, which applies without the first."""
_ENTRY = re.compile(r'"(test\w*) \(__main__\.(\w+)\)"\s*:')
_DEVICE_SUFFIX = re.compile(r"(PRIVATEUSE1|NPU)$")


def find_disabled_variants(branch: Tree, upstream: Tree, test: CommunityTest) -> tuple[str, ...]:
    """Return the variants of `test`, of the test tree `upstream`, that torch_npu's `branch` lists as disabled.

    A variant that is listed with both device names, `npu` and `privateuse1`, is returned once.
    """
    test_id = test.test_id
    entries = _index_entries(branch).get(test_id.qualified_name.rpartition(".")[0], {})
    variants = [name for name in entries if name.startswith(test_id.method_name)]
    if not (variants and upstream.has_path(test_id.path)):
        return ()
    text = upstream.read_text(test_id.path)
    pattern = build_variant_pattern(text, test_id.method_name, test.opinfo, ["npu", "privateuse1"])
    distinct = {name.replace("_privateuse1", "_npu"): name for name in sorted(filter(pattern.match, variants))}
    return tuple(f"{name} ({entries[name]})" for name in distinct.values())


@functools.lru_cache(maxsize=4)
def _index_entries(branch: Tree) -> dict[str, dict[str, str]]:
    """Return the instantiated class of each disabled variant, by the name of the class that defines it and variant.

    The list is matched as text, since it is large and only its keys are needed.
    """
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    if path := next(filter(branch.has_path, _LIST_PATHS), None):
        with contextlib.suppress(UnreadableFileError):
            for variant, class_name in _ENTRY.findall(branch.read_text(path)):
                entries[_DEVICE_SUFFIX.sub("", class_name)][variant] = class_name
    return entries
