"""The steps of one search of the upstream tests for a batch of APIs."""

import functools
from collections.abc import Callable, Mapping

from npubook.model.community_test import CommunityTest, FaultDetection
from npubook.model.search import ConfirmationProgress, SearchResult
from npubook.model.source import SourceAnalysis
from npubook.npu.disabled_tests import find_disabled_variants
from npubook.npu.recorded_failures import find_recorded_failures
from npubook.runtime.protocol import ObservedTest, TraceOutcome
from npubook.search.classification import VerdictOverrides, get_scope_word, get_search_name
from npubook.search.coverage import build_search_result
from npubook.search.cross_file_callers import CrossFileCallerFinder
from npubook.search.excerpts import add_excerpts
from npubook.search.fault_detection import detect_faults
from npubook.search.observation_index import ObservationIndex
from npubook.search.runtime_confirmation import TestTracer, apply_observations
from npubook.search.trace_selection import Trace, TraceSelector
from npubook.search.usage_cache import UsageCache
from npubook.search.usages import FileUsages
from npubook.source.target import ApiTarget
from npubook.workspace.versions import Version

MAX_DECISIVE_ROUND_COUNT = 3
"""The number of times that decisive sites are traced. A site that one test excludes may be decisive through another."""
_DATA_KINDS = ("property", "attribute", "module")


class UpstreamSearch:
    """A search for the APIs in `queries`, which maps each API name to its target and source analysis.

    The constructor finds the usages by static analysis. Optionally call `observe_tests` and `inject_faults`, then
    `classify_usages` or `apply_overrides`.
    """

    def __init__(
        self,
        cache: UsageCache,
        queries: Mapping[str, tuple[ApiTarget, SourceAnalysis]],
        include_sites: bool,
        version: Version | None = None,
        is_scoped: bool = True,
    ) -> None:
        """Find the static usages of the APIs in `queries` through `cache`, and index their files by search name.

        `queries` maps each API name to its target and source analysis. `include_sites` keeps the individual sites in
        the results. With `version`, the tests that its torch_npu has disabled or recorded as failing are marked.
        Unless `is_scoped`, the files that lack an API's scope word are searched too.
        """
        self._cache = cache
        self._callers = CrossFileCallerFinder(cache)
        self._queries = queries
        self._include_sites = include_sites
        self._npu_branch, self._ci_branch = (version.npu_branch, version.ci_branch) if version else (None, None)
        self._interrupted_apis: set[str] = set()
        self._detections: dict[str, dict[str, FaultDetection]] = {}
        self._observations: dict[str, dict[Trace, ObservedTest | None]] = {api: {} for api in queries}
        """The selected traces of each API. One that a time limit stopped has no observation."""
        self._seconds_per_api = 0.0
        self._results: dict[str, SearchResult] = {}
        self._is_scoped = is_scoped
        self._files_by_name = self._find_files()

    def _find_files(self) -> dict[str, dict[str, FileUsages]]:
        """Return, by the search name of each API and by path, the files that use that name or have an error."""
        collected_names = {}
        for target, _ in self._queries.values():
            name = get_search_name(target)
            collected_names[name] = target.name if get_scope_word(target) and not self._is_scoped else name
        files_by_name: dict[str, dict[str, FileUsages]] = {name: {} for name in collected_names}
        for path, file in self._cache.find_usages(list(dict.fromkeys(collected_names.values()))).items():
            for name, collected_name in collected_names.items():
                if usages := file.usages.get(collected_name):
                    files_by_name[name][path] = file._replace(usages={name: usages})
                elif file.error:
                    files_by_name[name][path] = file
        return files_by_name

    def observe_tests(self, index: ObservationIndex, seconds_per_api: float, resolves_all_sites: bool) -> None:
        """Trace tests through `index` to resolve sites and record calls, which then replace the inferred targets.

        Each API uses only the traces that are selected for it, without overrides, so that a run can still contradict
        the author's verdicts. `resolves_all_sites` is as for `TraceSelector.select_site_traces`, and also raises the
        step limit. No test starts once the new runs have used `seconds_per_api` of CPU time for each API.
        """
        self._seconds_per_api = seconds_per_api
        tracer = TestTracer(index, seconds_per_api * len(self._queries))
        for _ in range(MAX_DECISIVE_ROUND_COUNT):
            self._add_traces(tracer, lambda api, selector: selector.select_decisive_traces(self._observations[api]))
        self._add_traces(tracer, lambda _, selector: selector.select_site_traces(resolves_all_sites))
        if resolves_all_sites:
            self._add_traces(
                tracer, lambda api, selector: selector.select_extended_traces(self._list_traces(api, "step_limit"))
            )
        callable_apis = {api for api, (_, source) in self._queries.items() if source.kind not in _DATA_KINDS}
        self._add_traces(tracer, lambda api, selector: selector.select_call_traces() if api in callable_apis else [])

    def _add_traces(self, tracer: TestTracer, select_traces: Callable[[str, TraceSelector], list[Trace]]) -> None:
        """Add the observations of the traces that `select_traces` returns for each API, and discard its result."""
        tree, traces_by_api = self._cache.test_suite.test_tree, {}
        for api, result in self.classify_usages().items():
            target = self._queries[api][0]
            selector = TraceSelector(tree, target, self._files_by_name[get_search_name(target)], result)
            traces = select_traces(api, selector)
            traces_by_api[api] = [trace for trace in traces if trace not in self._observations[api]]
        observations = tracer.collect_observations(trace for traces in traces_by_api.values() for trace in traces)
        for api, traces in traces_by_api.items():
            if traces:
                self._observations[api] |= {trace: observations.get(trace) for trace in traces}
                del self._results[api]

    def _list_traces(self, api: str, outcome: TraceOutcome) -> list[Trace]:
        """Return the traces of `api` that had `outcome`, in the order of their selection."""
        return [trace for trace, item in self._observations[api].items() if item and item["outcome"] == outcome]

    def inject_faults(self, index: ObservationIndex) -> None:
        """Run the best tests of each API with that API corrupted, so that they are ranked by whether they notice."""
        for api, result in self.classify_usages().items():
            candidates = [test for test in result.tests if test.may_be_candidate]
            skipped_ids = {trace.test_id for trace in self._list_traces(api, "skipped")}
            self._detections[api], is_complete = detect_faults(index, api, candidates, skipped_ids)
            if not is_complete:
                self._interrupted_apis.add(api)
            if self._detections[api] or not is_complete:
                del self._results[api]

    def _annotate_test(self, api: str, test: CommunityTest) -> CommunityTest:
        """Return `test` with the result of corrupting `api` in it, and its disabled and failing variants."""
        tree, branch = self._cache.test_suite.test_tree, self._npu_branch
        detection = self._detections.get(api, {}).get(test.id)
        disabled = find_disabled_variants(branch, tree, test) if branch else ()
        failures = find_recorded_failures(self._ci_branch, tree, test) if self._ci_branch else ()
        if not (detection or disabled or failures):
            return test
        return test.copy_with(fault_detection=detection, disabled_variants=disabled, recorded_failures=failures)

    def classify_usages(self) -> dict[str, SearchResult]:
        """Return each API's result, with verdicts from static analysis and observations alone."""
        self._results |= {api: self._build_result(api, None) for api in self._queries if api not in self._results}
        return {api: self._results[api] for api in self._queries}

    def apply_overrides(self, overrides: VerdictOverrides) -> dict[str, SearchResult]:
        """Return each API's result with the verdicts of `overrides`, and the coverage that follows from them."""
        return {api: self._build_result(api, overrides) for api in self._queries}

    def _build_result(self, api: str, overrides: VerdictOverrides | None) -> SearchResult:
        """Classify the current usages of `api`, and attach the progress of the test run if there was one."""
        target, source = self._queries[api]
        name = get_search_name(target)
        observations = {trace: item for trace, item in self._observations[api].items() if item}
        files = apply_observations(self._cache.resolver, self._files_by_name[name], name, observations)
        annotate = functools.partial(self._annotate_test, api)
        result = build_search_result(
            self._callers, target, source, files, True, self._include_sites, overrides, annotate
        )
        result = add_excerpts(result, self._cache.test_suite.test_tree)
        result = result if self._is_scoped else result.copy_with(scope_word="")
        progress = self._describe_progress(self._observations[api])
        return result.copy_with(confirmation=progress, is_injection_interrupted=api in self._interrupted_apis)

    def _describe_progress(self, observations: Mapping[Trace, ObservedTest | None]) -> ConfirmationProgress | None:
        """Return how many tests of `observations` were selected and ran; None if there are none."""
        run_ids = {trace.test_id for trace, item in observations.items() if item and item["outcome"] != "skipped"}
        progress = ConfirmationProgress(
            seconds=self._seconds_per_api,
            candidates=len({trace.test_id for trace in observations}),
            ran=len(run_ids),
            interrupted=None in observations.values(),
        )
        return progress if observations else None
