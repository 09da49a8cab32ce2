"""Builds the `SearchResult` of an API: its call sites, the tests that use it and the scenarios that they cover."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from npubook.model.community_test import CommunityTest, UsageRole
from npubook.model.names import TestId, is_dunder
from npubook.model.search import ObservedCall, SearchResult, Site, Verdict
from npubook.model.source import SourceAnalysis
from npubook.search.classification import (
    ClassifiedUsage,
    SiteClassifier,
    VerdictOverrides,
    build_site,
    get_scope_word,
    get_search_name,
    requires_override,
)
from npubook.search.cross_file_callers import CrossFileCallerFinder
from npubook.search.decisive_sites import find_decisive_sites
from npubook.search.module_test_dicts import find_module_dict_tests
from npubook.search.opinfo import find_opinfo_entries, find_opinfo_tests
from npubook.search.ranking import TestAssessor, is_tensor_operator, rank_tests
from npubook.search.scenarios import build_scenarios
from npubook.search.shared_tests import is_shared_path
from npubook.search.subjects import get_operator_names
from npubook.search.test_properties import StaticTestProperties
from npubook.search.unique_names import accept_unique_name
from npubook.search.usages import FileUsages
from npubook.source.target import ApiTarget

MAX_CALL_COUNT = 200
SUFFICIENT_TEST_COUNT = 5


@dataclass(slots=True)
class _UsageSummary:
    """The roles of one test's accepted usages, and the argument positions and keywords that they pass."""

    properties: StaticTestProperties
    roles: set[UsageRole] = field(default_factory=set)
    arguments: set[int | str] = field(default_factory=set)
    is_used_in_body: bool = False


def build_search_result(
    caller_finder: CrossFileCallerFinder,
    target: ApiTarget,
    source: SourceAnalysis,
    files: Mapping[str, FileUsages],
    include_opinfo: bool = True,
    include_sites: bool = True,
    verdict_overrides: VerdictOverrides | None = None,
    annotate_test: Callable[[CommunityTest], CommunityTest] | None = None,
) -> SearchResult:
    """Classify the usages of an API, rank the tests that use it and compute their coverage.

    Args:
        caller_finder: Finds the tests that call a helper from another file.
        target: The API.
        source: Its source analysis, from which the scenarios are derived.
        files: The usages of its search name, by test file path.
        include_opinfo: Whether to add the tests that reach it through a table of `torch.testing._internal`.
        include_sites: Whether to list the call sites. If false, as in a survey, callers in other files are searched
            only if fewer than `SUFFICIENT_TEST_COUNT` tests use the API directly.
        verdict_overrides: The author's verdicts, which replace the computed ones.
        annotate_test: Adds to a test what runs and torch_npu say about it, before the tests are ranked.
    """
    test_suite = caller_finder.usage_cache.test_suite
    classifier, name = SiteClassifier(target, requires_override(source)), get_search_name(target)
    sites: list[Site] = []
    verdicts: set[Verdict] = set()
    summaries: dict[TestId, _UsageSummary] = {}
    calls: list[ObservedCall] = []
    unconfirmed: list[tuple[str, ClassifiedUsage]] = []
    lines = [(path, group) for path, file in files.items() for group in classifier.classify_file(file, name)]
    lines = accept_unique_name(caller_finder.usage_cache, target, lines)
    direct_test_counts = (len(group[0].tests) for _, group in lines if group[0].verdict == "accepted")
    search_other_files = include_sites or sum(direct_test_counts) < SUFFICIENT_TEST_COUNT
    for path, group in lines:
        line = group[0].usage.line
        if verdict_overrides and (verdict := verdict_overrides.get((path, line))):
            group = [item._replace(verdict=verdict, reason="stated", is_observed=False) for item in group]
        needs_callers = search_other_files and group[0].verdict == "accepted" and not group[0].tests
        cross_file_tests = caller_finder.find_calling_tests(path, line) if needs_callers else {}
        verdicts.add(group[0].verdict)
        unconfirmed += [(path, item) for item in group if item.verdict == "unconfirmed"]
        if include_sites:
            sites.append(build_site(classifier, path, group, cross_file_tests))
        for item in (item for item in group if item.verdict == "accepted"):
            if item.is_observed and len(item.usage.observed_targets) <= 1:
                calls += item.usage.calls
            same_file_tests = {TestId.from_parts(path, test): files[path].tests[test] for test in item.tests}
            for test_id, properties in (same_file_tests | cross_file_tests).items():
                summary = summaries.setdefault(test_id, _UsageSummary(properties))
                summary.roles.add(item.usage.role)
                summary.arguments.update(item.usage.arguments)
                is_in_range = 0 <= line - properties.line <= properties.line_count
                summary.is_used_in_body |= test_id in same_file_tests and is_in_range
    is_operator = is_tensor_operator(target, source)
    assessor = TestAssessor(target, get_operator_names(test_suite.program) if is_operator else ())
    test_ids = sorted(summaries, key=lambda test_id: assessor.compute_distance(test_id, summaries[test_id].properties))
    tests = [_build_community_test(test_id, summaries[test_id], assessor, source) for test_id in test_ids]
    entries = find_opinfo_entries(test_suite, target)
    if include_opinfo:
        dedicated_ids = {test.id for test in tests if test.dedicated}
        candidates = find_opinfo_tests(test_suite, target, entries)
        opinfo_tests = {test.id: test for test in candidates if test.id not in dedicated_ids and test.is_usable}
        tests = [*(test for test in tests if test.id not in opinfo_tests), *opinfo_tests.values()]
        tests += find_module_dict_tests(test_suite, target)
    tests = rank_tests(map(annotate_test, tests) if annotate_test else tests, is_operator)
    decisive_sites = find_decisive_sites(test_suite.test_tree, target, assessor, is_operator, files, unconfirmed)
    scenarios = tuple(build_scenarios(target, source, tests, calls))
    unreadable = [path for path, file in files.items() if file.error and (not file.usages or file.usages.get(name))]
    is_used, is_covered = "accepted" in verdicts or tests, all(scenario.tests for scenario in scenarios)
    may_be_used = "unconfirmed" in verdicts or unreadable or entries or is_dunder(target.name) or target.parent is None
    return SearchResult(
        coverage=("full" if is_covered else "partial") if is_used else ("unknown" if may_be_used else "none"),
        origin=test_suite.test_tree.origin,
        sites=tuple(site for site in sites if not is_shared_path(site.file)),
        shared_sites=tuple(site for site in sites if is_shared_path(site.file)),
        tests=tuple(tests),
        scenarios=scenarios,
        calls=tuple(calls[:MAX_CALL_COUNT]),
        unreadable=tuple(unreadable),
        tables=tuple(entry.location for entry in entries),
        scope_word=get_scope_word(target),
        implicit=is_dunder(target.name),
        decisive_sites=() if any(test.is_reliable for test in tests) else tuple(decisive_sites),
    )


def _build_community_test(
    test_id: TestId, summary: _UsageSummary, assessor: TestAssessor, source: SourceAnalysis
) -> CommunityTest:
    """Build the record of a test from the `summary` of its usages, mapping argument positions to parameter names."""
    names = [parameter.name for parameter in source.parameters if parameter.kind in ("positional", "either")]
    passed_names = {names[key] if isinstance(key, int) and key < len(names) else key for key in summary.arguments}
    arguments = tuple(parameter.name for parameter in source.parameters if parameter.name in passed_names)
    return assessor.build_test(
        test_id, summary.properties, summary.roles, arguments=arguments, is_used_in_body=summary.is_used_in_body
    )
