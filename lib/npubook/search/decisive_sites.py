"""Finds the unconfirmed sites that would change the outcome if they used the API."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from npubook.model.community_test import DecisiveSite
from npubook.model.names import TestId
from npubook.search.classification import ClassifiedUsage
from npubook.search.ranking import TestAssessor, rank_tests
from npubook.search.usages import FileUsages
from npubook.source.target import ApiTarget
from npubook.workspace.trees import Tree


def find_decisive_sites(
    tree: Tree,
    target: ApiTarget,
    assessor: TestAssessor,
    is_operator: bool,
    files: Mapping[str, FileUsages],
    unconfirmed: Iterable[tuple[str, ClassifiedUsage]],
) -> Iterator[DecisiveSite]:
    """Yield those of the `unconfirmed` usages, each with its path in `tree`, that would give `target` a reliable test.

    A usage counts only if the API is among its inferred targets, if the test is named after the API, or if the test's
    code names the API's class or module. Otherwise only a common name, such as `append`, connects it with the API.
    `assessor` and `is_operator` are those with which the accepted tests were ranked.
    """
    parent_name = target.api_name.parent.short_name
    read_text = functools.cache(lambda path: tree.read_text(path) if tree.has_path(path) else "")
    for path, item in unconfirmed:
        if not (target.is_member or item.reason == "ambiguous" or item.usage.receiver_name in ("", parent_name)):
            continue  # a function is not reached through a variable of another name than its module's
        is_ambiguous, is_mentioned = item.reason == "ambiguous", parent_name in read_text(path)
        names = [name for name in item.tests if is_ambiguous or is_mentioned or target.name.strip("_") in name]
        properties = {TestId.from_parts(path, name): files[path].tests[name] for name in names}
        tests = (assessor.build_test(test_id, properties[test_id], [item.usage.role]) for test_id in properties)
        for test in (test for test in rank_tests(tests, is_operator) if test.is_reliable):
            lines = read_text(path).split("\n")[test.line - 1 : test.line + properties[test.test_id].line_count]
            if is_ambiguous or test.focus == "named" or any(parent_name in line for line in lines):
                usage, is_likely = item.usage, is_ambiguous or (test.focus == "named" and is_mentioned)
                yield DecisiveSite(file=path, line=usage.line, code=usage.code, test=test.id, likely=is_likely)
                break
