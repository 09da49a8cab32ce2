"""Selects the queries, community tests and scenarios that the issue and the pull request describe."""

import ast
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from npubook.model.community_test import CommunityTest, UsageExcerpt
from npubook.model.coverage import CoverageScenario, IndirectUsage
from npubook.model.names import is_dunder
from npubook.model.record import Record
from npubook.model.search import GrepQuery, SearchResult, Site
from npubook.model.source import SourceAnalysis
from npubook.patching.siblings import list_sibling_tests
from npubook.report.cited_sites import is_ambiguous_site
from npubook.search.subjects import get_specific_words, get_stems, split_words
from npubook.search.test_excerpts import list_related_tests
from npubook.util import python_ast

MAX_CITED_COUNT = 3
MAX_CITED_CALLER_COUNT = 2
MAX_CONDITION_LENGTH = 80
MAX_CLASS_HIT_COUNT = 1000
_INDIRECT_EVIDENCE_CHECKS: tuple[Callable[[CommunityTest], bool], ...] = (
    lambda test: test.is_reliable,
    lambda test: test.fault_detection == "detected",
    lambda test: test.is_seen_to_reach_api,
)


class CitedTests(NamedTuple):
    """Tests that use the API in the same way, so that one description applies to all of them."""

    tests: list[CommunityTest]
    usages: tuple[UsageExcerpt, ...]


def list_cited_tests(record: Record) -> list[CitedTests]:
    """Return the tests of the plan and the best reliable tests of `record`; without the former, also the best others.

    Beside a test of the plan, a reliable test is omitted unless its description shows an assertion or a table.
    """
    if not (search := record.search):
        return []
    candidates = [test for test in search.tests if test.is_reliable]
    planned_tests = [test for test in (record.required_test, *list_sibling_tests(record)) if test and not test.through]
    if not planned_tests:
        abandoned_test = record.find_test(record.plan.provisional_test) if record.plan else None
        related_tests = [test for test in list_related_tests(search) if not _may_test_override(search, test)]
        candidates = [*filter(None, [abandoned_test or find_rejected_test(record)]), *candidates, *related_tests]
    candidates = list({test.id: test for test in (*planned_tests, *candidates) if not test.through}.values())
    groups: dict[object, CitedTests] = {}
    for test in candidates[:MAX_CITED_COUNT]:
        usages = _select_quoted_usages(record, test)
        is_informative = test in planned_tests or test.opinfo or any(usage.assertion for usage in usages)
        if planned_tests and not is_informative:
            continue
        remarks = test.portability, test.is_conclusive, test.disabled_variants
        description = usages, test.excerpt and test.excerpt.last_assertion
        key = (description, test.context_marker, remarks) if usages else test.id
        groups.setdefault(key, CitedTests([], usages)).tests.append(test)
    return list(groups.values())


def list_uncited_test_paths(record: Record) -> list[str]:
    """Return the files of the tests that use the API of `record` by name and are not cited, those with most first."""
    cited_ids = {test.id for cited in list_cited_tests(record) for test in cited.tests}
    tests = (test for test in (record.search.tests if record.search and cited_ids else ()) if not test.opinfo)
    return [path for path, _ in Counter(test.test_id.path for test in tests if test.id not in cited_ids).most_common()]


def _select_quoted_usages(record: Record, test: CommunityTest) -> tuple[UsageExcerpt, ...]:
    """Return the usages in `test` whose abbreviated code shows the API of `record`, those in its own body first."""
    name = record.api_name.called_name
    usages = test.excerpt.usages if test.excerpt else ()
    quoted = (usage for usage in usages if is_dunder(name) or name in " ".join((usage.statement, *usage.operands)))
    return tuple(sorted(quoted, key=lambda usage: bool(usage.helper)))


def list_test_sites(search: SearchResult, test: CommunityTest) -> list[Site]:
    """Return the accepted sites of `search` that `test` reaches."""
    return [site for site in search.filter_sites("accepted") if test.id in site.tests]


def find_rejected_test(record: Record) -> CommunityTest | None:
    """Return the best test that is named after the API of `record`, and is dedicated to it but not conclusive."""
    name = f"_{record.api_name.short_name.strip('_').lower()}_"
    tests = (
        test for test in (record.search.tests if record.search else ()) if test.dedicated and not test.is_conclusive
    )
    return next((test for test in tests if name in f"{test.test_id.method_name.lower()}_"), None)


def list_cited_indirect_usages(record: Record) -> list[tuple[IndirectUsage, list[CommunityTest]]]:
    """Return the indirect usages of `record` that the issue names, each with its tests, the best first.

    These are the first usages of the tests with the best evidence: reliable, detected a fault, or executed the API.
    Without any, they are callers with tests in plain context whose IDs share a word with the caller's name, unless one
    ran without reaching the API: by chain length, the API's package and the number of tests.
    """
    usages = record.search.indirect if record.search else ()
    for has_evidence in _INDIRECT_EVIDENCE_CHECKS:
        pairs_by_id: dict[str, tuple[IndirectUsage, list[CommunityTest]]] = {}
        for usage in usages:
            if tests := list(filter(has_evidence, usage.best)):
                pairs_by_id.setdefault(tests[0].id, (usage, tests))
        if pairs_by_id:
            return list(pairs_by_id.values())[:MAX_CITED_CALLER_COUNT]
    package = (record.source.file or "").split("/")[:2] if record.source else []

    def get_sort_key(usage: IndirectUsage) -> tuple[object, ...]:
        """Return a key that sorts `usage` in the order described above."""
        is_other_package = usage.place.partition(":")[0].split("/")[:2] != package
        return len(usage.links), is_other_package, -len(usage.tests)

    def is_specific(usage: IndirectUsage) -> bool:
        """Return whether a test of the caller is likely to reach the API: few of a class's tests call each method."""
        if any(test.fault_detection == "not_reached" for test in usage.best):
            return False
        is_named_after_caller = usage.chain[0].rpartition(".")[2] in record.api_name.short_name
        return bool(usage.links) and (is_named_after_caller or {"method_call", "subclass"}.isdisjoint(usage.links))

    def list_named_tests(usage: IndirectUsage) -> list[CommunityTest]:
        """Return the best tests of `usage` that are in plain context and share a word stem with the caller's name."""
        stems = get_stems(get_specific_words(usage.chain[0].rpartition(".")[2]))
        return [test for test in usage.best if test.context == "plain" and stems & get_stems(split_words(test.id))]

    linked_usages = sorted(filter(is_specific, usages), key=get_sort_key)
    pairs = ((usage, list_named_tests(usage)) for usage in linked_usages)
    return [(usage, tests) for usage, tests in pairs if tests][:MAX_CITED_CALLER_COUNT]


class BranchCondition(NamedTuple):
    """The condition of an `if` or `elif`, and the truth values for which its listed branches run."""

    code: str
    values: tuple[bool, ...]


def list_branch_conditions(subjects: Iterable[str], source: SourceAnalysis | None) -> list[BranchCondition]:
    """Return the conditions of the blocks of `source` that start at `subjects`, each a `file:line`, in source order.

    A condition of more than `MAX_CONDITION_LENGTH` characters is omitted.
    """
    if not (source and source.code and source.lines):
        return []
    offset = source.lines[1] - len(source.code.split("\n"))
    lines = {int(subject.rpartition(":")[2]) - offset for subject in subjects}
    try:
        module = python_ast.parse_module(textwrap.dedent(source.code))
    except python_ast.PARSE_ERRORS:
        return []
    conditions = []
    for node in python_ast.iter_statements(module.body, include_nested=True):
        if isinstance(node, ast.If):
            blocks = (True, node.body), (False, node.orelse)
            if values := tuple(value for value, block in blocks if block and block[0].lineno in lines):
                conditions.append(BranchCondition(ast.unparse(node.test), values))
    return [condition for condition in dict.fromkeys(conditions) if len(condition.code) <= MAX_CONDITION_LENGTH]


def list_relevant_scenarios(record: Record) -> list[CoverageScenario]:
    """Return the scenarios of `record` that a maintainer would expect tests of; the notebook lists all of them.

    Omitted are those about the tests themselves, branches without a condition to name them by, and empty input unless
    the API computes on or holds data. Unspecific errors are kept only if they are covered and no exception is named.
    There are none if an indirect test may reach the API, since its arguments to the API are unknown.
    """
    search, source = record.search, record.source
    if not (search and source):
        return []
    if any(test.through and test.fault_detection != "not_reached" for test in search.adaptable_tests):
        return []
    doubtful_ids = {test.id for test in search.tests if _may_test_override(search, test)}
    scenarios = [
        item.copy_with(tests=(), exercised_by=item.tests)
        if item.tests and doubtful_ids.issuperset(item.tests)
        else item
        for item in search.scenarios
        if item.kind != "branch" or list_branch_conditions([item.subject], source)
    ]
    omitted_kinds = {"dedicated", "device"}
    holds_data = source.ground == "holds_data" or any(scenario.kind == "view" for scenario in search.scenarios)
    if not (source.operators or holds_data):
        omitted_kinds.add("empty")
    is_error_covered = any(scenario.kind == "error" and scenario.tests for scenario in scenarios)
    is_exception_named = any(scenario.kind == "raises" and scenario.tests for scenario in scenarios)
    if is_exception_named or not is_error_covered:
        omitted_kinds.add("error")
    return [scenario for scenario in scenarios if scenario.kind not in omitted_kinds]


def select_cited_scenarios(scenarios: Iterable[CoverageScenario], record: Record) -> list[CoverageScenario]:
    """Return those of `scenarios` that one of the cited tests of `record` is known to cover.

    A storage that cannot be resized need not be a slice, and the parameter at a position depends on the overload.
    """
    uncertain_kinds = {"view", "parameter"} if record.source and record.source.overloads else {"view"}
    cited_ids = {test.id for cited in list_cited_tests(record) for test in cited.tests}
    return [item for item in scenarios if item.kind not in uncertain_kinds and not cited_ids.isdisjoint(item.tests)]


def _may_test_override(search: SearchResult, test: CommunityTest) -> bool:
    """Return whether `test` only expects an exception, which at each of its sites may come from another definition."""
    if test.roles != ("raises",) or test.fault_detection == "detected":
        return False
    sites = list_test_sites(search, test)
    return bool(sites) and all(map(is_ambiguous_site, sites))


def list_search_queries(search: SearchResult) -> list[GrepQuery]:
    """Return the queries of `search`, without the one for the API's class if that matches too many lines to read."""
    return [query for index, query in enumerate(search.queries) if index or query.hits <= MAX_CLASS_HIT_COUNT]


def is_owner_unmentioned(record: Record) -> bool:
    """Return whether the API is a built-in method of a module's variable, whose name occurs in no test."""
    search, source = record.search, record.source
    if not (search and search.queries and source and source.kind == "method" and source.canonical):
        return False
    is_variable = record.api_name.parent.short_name.lstrip("_")[:1].islower() and not source.canonical.startswith(
        "torch."
    )
    return is_variable and search.queries[0].exit_code == 1 and not search.filter_sites("accepted")
