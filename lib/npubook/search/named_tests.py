"""Finds tests that may reach an API without using its name, such as those of a registered callback or a protocol."""

import contextlib
import re
from collections.abc import Iterator

from npubook.errors import UnreadableFileError
from npubook.inference.test_suite import TestSuite
from npubook.model.community_test import CommunityTest
from npubook.model.names import TestId, is_class_name, is_dunder
from npubook.search.ranking import rank_indirect_tests
from npubook.search.subjects import get_specific_words, get_stems, split_words
from npubook.search.test_outline import FileOutline
from npubook.search.test_properties import StaticTestProperties, get_test_properties
from npubook.source.target import ApiTarget

MAX_TEST_COUNT = 4
_TEST_DEFINITION = re.compile(r"def (test\w+)\(")


def is_named_after_api(method_name: str, target: ApiTarget) -> bool:
    """Return whether `method_name` has every word of the name of `target`, which has several or is a class."""
    words = split_words(target.name)
    is_distinctive = len(words) > 1 or target.name[:1].isupper()
    return is_distinctive and set(words) <= set(split_words(method_name))


def is_module_test_file(path: str, target: ApiTarget) -> bool:
    """Return whether the test file `path` is named after the module or class of `target`, and not only its package."""
    own_names = target.key.split(".")[-3 if target.owner else -2 : -1]
    own_stems = get_stems(get_specific_words(".".join(own_names)))
    return _is_package_test_file(path, target) and not own_stems.isdisjoint(get_stems(get_specific_words(path)))


def _is_package_test_file(path: str, target: ApiTarget) -> bool:
    """Return whether the name of the test file `path` consists of words of the parent of `target`."""
    parent_stems = get_stems(get_specific_words(f"{target.api_name.parent}.{target.key.rpartition('.')[0]}"))
    file_stems = get_stems(get_specific_words(path))
    return bool(file_stems) and file_stems <= parent_stems


def find_module_tests(test_suite: TestSuite, target: ApiTarget) -> list[CommunityTest]:
    """Return up to `MAX_TEST_COUNT` tests that are related to `target`, in files that are named after its parent.

    Only a run can show whether they reach `target`. An inherited member has none, since that run cannot tell its class
    from the base class.
    """
    if target.owner and target.owner.mro_names[0] != target.key.rpartition(".")[0]:
        return []
    tests: dict[TestId, StaticTestProperties] = {}
    for path in test_suite.test_paths:
        if _is_package_test_file(path, target):
            with contextlib.suppress(UnreadableFileError):
                tests.update(_iter_related_tests(test_suite, path, target))
    ranked = rank_indirect_tests(tests, target, target)
    return sorted(ranked, key=lambda test: not is_named_after_api(test.test_id.method_name, target))[:MAX_TEST_COUNT]


def _is_related_code(code: str, target: ApiTarget) -> bool:
    """Return whether `code` defines a test that is named after `target`, or implements the protocol of `target`.

    For a class, the last word of its name suffices. The protocol of a member is a method of the same name, to which it
    may delegate.
    """
    if target.is_member and not is_dunder(target.name) and f"def {target.name}(self" in code:
        return True
    names = _TEST_DEFINITION.findall(code)
    if is_class_name(target.name):
        return any(split_words(target.name)[-1] in split_words(name) for name in names)
    return any(is_named_after_api(name, target) for name in names)


def _iter_related_tests(
    test_suite: TestSuite, path: str, target: ApiTarget
) -> Iterator[tuple[TestId, StaticTestProperties]]:
    """Yield each test of the file `path` that is related to `target`. A file without related code is not parsed."""
    module = test_suite.get_test_module(path, use_cache=False)
    if _is_related_code(module.text, target):
        outline = FileOutline(module)
        for unit in outline.units:
            if unit.test_name and _is_related_code(outline.get_source(unit), target):
                yield TestId.from_parts(path, unit.test_name), get_test_properties(outline, unit)
