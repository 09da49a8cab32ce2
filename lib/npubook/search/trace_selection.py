"""Selects the upstream tests to trace for an API, from its static search result alone and within fixed work limits."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from npubook.model.names import TestId
from npubook.model.search import SearchResult, Site
from npubook.search.classification import get_search_name
from npubook.search.test_properties import StaticTestProperties
from npubook.search.usages import FileUsages
from npubook.source.target import ApiTarget
from npubook.workspace.trees import Tree

FILE_COST, TEST_COST, COMPILER_TEST_COST = 2, 1, 4
"""The estimated work of importing a file, of running a test, and of running one that uses Dynamo."""
MAX_CALLS_COST = 10
"""The work limit for recording calls."""
MAX_LIKELY_SITES_COST = 12
"""The work limit for resolving sites that probably use the API, but would not change the outcome."""
MAX_DECISIVE_SITES_COST = 40
MAX_ALL_SITES_COST = 160
MAX_TESTS_PER_SITE = 4
MAX_STEP_COUNT = 300_000
"""The number of calls of Python functions after which a traced test is stopped."""
MAX_EXTENDED_STEP_COUNT, MAX_EXTENDED_TEST_COUNT = 4_000_000, 16
"""The higher step limit for a test that was stopped and left a site open, and the number of tests that get it."""
_TOP_TEST_COUNT = 3
_COMPILER_TEST_DIRECTORIES = ("test/inductor/", "test/dynamo/", "test/onnx/", "test/export/")


class Trace(NamedTuple):
    """One run of a test, which records the identifier `name` on `lines`, or without a `name` all receivers."""

    test_id: TestId
    name: str = ""
    lines: tuple[int, ...] = ()
    max_step_count: int = MAX_STEP_COUNT


class TraceSelector:
    """Selects traces for `target`, whose usages in the tree `tests` are `files` and are classified in `search`."""

    def __init__(self, tests: Tree, target: ApiTarget, files: Mapping[str, FileUsages], search: SearchResult) -> None:
        self._target, self._files, self._search = target, files, search
        self._search_name = get_search_name(target)
        self._contains_text = functools.cache(lambda path, text: text.encode() in tests.read_bytes(path))
        self._list_traceable_lines = functools.cache(self._find_traceable_lines)

    def select_decisive_traces(self, done: Collection[Trace]) -> list[Trace]:
        """Return the traces, other than those already `done`, of the sites that would change the outcome."""
        sites = {(site.file, site.line): site for site in self._list_open_sites()}
        traces = (
            self._build_site_trace(sites[site.file, site.line], TestId(site.test))
            for site in sorted(self._search.decisive_sites, key=lambda site: not site.likely)
            if (site.file, site.line) in sites and self._is_runnable(TestId(site.test))
        )
        return self._limit_cost((trace for trace in traces if trace not in done), MAX_DECISIVE_SITES_COST)

    def select_site_traces(self, resolves_all_sites: bool) -> list[Trace]:
        """Return the traces of the unconfirmed sites in files that name the API's parent, the likeliest sites first.

        Other unconfirmed sites are included if all of them can be resolved within the limit. `resolves_all_sites`
        always includes them, and every site with several targets, under a higher limit.
        """
        sites = sorted(self._list_open_sites(), key=self._get_site_priority)
        if resolves_all_sites:
            return self._limit_cost(self._iter_site_traces(sites), MAX_ALL_SITES_COST)
        sites = [site for site in sites if site.verdict == "unconfirmed"]
        traces = self._limit_cost(self._iter_site_traces(sites), MAX_LIKELY_SITES_COST)
        test_ids = {trace.test_id for trace in traces}
        unconfirmed_sites = (site for site in self._search.sites if site.verdict == "unconfirmed")
        if all(site.tests and test_ids.issuperset(site.tests) for site in unconfirmed_sites):
            return traces
        likely_sites = [site for site in sites if site.reason == "ambiguous" or self._mentions_parent(site.file)]
        return self._limit_cost(self._iter_site_traces(likely_sites), MAX_LIKELY_SITES_COST)

    def select_extended_traces(self, stopped_traces: Iterable[Trace]) -> list[Trace]:
        """Return the first of `stopped_traces` whose test reaches a site that is still open, with the higher limit."""
        test_ids = {test_id for site in self._list_open_sites() for test_id in site.tests}
        traces = [trace for trace in stopped_traces if trace.test_id in test_ids][:MAX_EXTENDED_TEST_COUNT]
        return [trace._replace(max_step_count=MAX_EXTENDED_STEP_COUNT) for trace in traces]

    def select_call_traces(self) -> list[Trace]:
        """Return the traces that record calls: of the best tests, then of tests with other arguments or an error."""
        sites = (site for site in self._search.sites if site.verdict == "accepted")
        test_ids = {item for site in sites if site.line in self._list_traceable_lines(site.file) for item in site.tests}
        tests = [test for test in self._search.tests if test.id in test_ids and not (test.opinfo or test.sweeps)]
        tests = [test for test in tests if self._is_traceable(test.test_id)]
        call_forms = [(test.arguments, "raises" in test.roles) for test in tests]
        preferred_indices = {*range(_TOP_TEST_COUNT), *map(call_forms.index, set(call_forms))}
        order = sorted(range(len(tests)), key=lambda index: index not in preferred_indices)
        return self._limit_cost((self._build_call_trace(tests[index].test_id) for index in order), MAX_CALLS_COST)

    def _find_traceable_lines(self, path: str) -> tuple[int, ...]:
        """Return the lines of the file `path` on which the API's name is an attribute or an imported name."""
        usages = self._files[path].usages.get(self._search_name, ())
        return tuple(sorted({usage.line for usage in usages if usage.form in ("attribute", "bare")}))

    def _list_open_sites(self) -> list[Site]:
        """Return the sites that are unconfirmed or have several targets, and that a trace can resolve."""
        # Static analysis often finds more targets for a loop variable than it has at run time.
        sites = (site for site in self._search.sites if site.verdict == "unconfirmed" or len(site.resolves_to) > 1)
        return [site for site in sites if site.line in self._list_traceable_lines(site.file)]

    def _mentions_parent(self, path: str) -> bool:
        """Return whether the file `path` contains the name of the API's class or module."""
        return self._contains_text(path, self._target.api_name.parent.short_name)

    def _get_site_priority(self, site: Site) -> tuple[bool, ...]:
        """Return a key that sorts compiler tests last, and first the sites whose test or file names the API."""
        is_named = any(self._target.name.strip("_") in TestId(test_id).method_name for test_id in site.tests)
        is_compiler_test = site.file.startswith(_COMPILER_TEST_DIRECTORIES)
        return is_compiler_test, not self._mentions_parent(site.file), site.reason != "ambiguous", not is_named

    def _iter_site_traces(self, sites: Iterable[Site]) -> Iterator[Trace]:
        """Yield the trace of the cheapest test of each of `sites`, then of the second cheapest, and so on."""
        traces_by_site = []
        for site in sites:
            test_ids = list(filter(self._is_traceable, map(TestId, site.tests)))
            test_ids.sort(key=lambda item: (self._estimate_cost(item), self._get_properties(item).line_count))
            traces_by_site.append([self._build_site_trace(site, test_id) for test_id in test_ids[:MAX_TESTS_PER_SITE]])
        for index in range(MAX_TESTS_PER_SITE):
            yield from (traces[index] for traces in traces_by_site if index < len(traces))

    def _build_site_trace(self, site: Site, test_id: TestId) -> Trace:
        """Return the trace of `test_id` that resolves `site`. Only a call shows whether the API was overridden."""
        return self._build_call_trace(test_id) if site.reason == "maybe_overridden" else Trace(test_id)

    def _build_call_trace(self, test_id: TestId) -> Trace:
        """Return the trace of `test_id` that records the calls of the API's name."""
        return Trace(test_id, self._search_name.partition("@")[0], self._list_traceable_lines(test_id.path))

    def _get_properties(self, test_id: TestId) -> StaticTestProperties:
        """Return the properties of `test_id`, which must be a test in `files`."""
        return self._files[test_id.path].tests[test_id.qualified_name]

    def _is_runnable(self, test_id: TestId) -> bool:
        """Return whether `test_id` is a test in `files` that is safe to run and is not always skipped."""
        file = self._files.get(test_id.path) if test_id.path.startswith("test/") else None
        properties = file and file.tests.get(test_id.qualified_name)
        return bool(properties and properties.is_runnable and properties.portability not in ("skipped", "cuda_only"))

    def _is_traceable(self, test_id: TestId) -> bool:
        """Return whether `test_id` is runnable, and its file neither tests Inductor nor probes the C++ compiler."""
        if test_id.path.startswith("test/inductor/") or not self._is_runnable(test_id):
            return False
        return not self._contains_text(test_id.path, "inductor_utils")

    def _estimate_cost(self, test_id: TestId) -> int:
        """Return `COMPILER_TEST_COST` if `test_id` uses Dynamo or sweeps a table, and otherwise `TEST_COST`."""
        properties = self._get_properties(test_id)
        is_compiled = any("dynamo" in subsystem for subsystem in properties.subsystems)
        is_slow = is_compiled or properties.iterates_opinfo or test_id.path.startswith(_COMPILER_TEST_DIRECTORIES)
        return COMPILER_TEST_COST if is_slow else TEST_COST

    def _limit_cost(self, traces: Iterable[Trace], max_cost: int) -> list[Trace]:
        """Return the distinct `traces`, in order, without those that would raise the total cost above `max_cost`."""
        selected: dict[Trace, None] = {}
        paths, total_cost = set[str](), 0
        for trace in traces:
            cost = self._estimate_cost(trace.test_id) + FILE_COST * (trace.test_id.path not in paths)
            if trace not in selected and total_cost + cost <= max_cost:
                selected[trace], total_cost = None, total_cost + cost
                paths.add(trace.test_id.path)
        return list(selected)
