"""The static analysis of one torch version: the source, test search and support docs of any number of APIs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Final

from npubook.generation.client import load_recipes
from npubook.inference.evaluator import Evaluator
from npubook.inference.program import Program
from npubook.inference.test_suite import TestSuite
from npubook.model.api_forecast import ApiForecast
from npubook.model.coverage import IndirectUsage
from npubook.model.docs import DocEntry
from npubook.model.existing_work import ExistingWork
from npubook.model.plan import GeneratedScript
from npubook.model.search import SearchResult
from npubook.model.source import SourceAnalysis
from npubook.npu.inspector import TorchNpuInspector
from npubook.npu.kernels import KernelRegistry
from npubook.runtime.garbage_collection import disable_gc
from npubook.search.classification import VerdictOverrides, get_search_name
from npubook.search.fault_detection import check_indirect_tests
from npubook.search.gaps import confirm_gaps, list_all_sites
from npubook.search.grep import run_grep_queries
from npubook.search.indirect import find_indirect_usages
from npubook.search.observation_index import ObservationIndex
from npubook.search.scenarios import update_scenarios
from npubook.search.test_excerpts import add_test_excerpts
from npubook.search.usage_cache import UsageCache
from npubook.source.cpp_bindings import UpstreamRepository
from npubook.source.definition import build_source_analysis, resolve_target
from npubook.source.explanation.observations import build_request, merge_observations, run_observation
from npubook.source.live_objects import LiveObjectInfo, inspect_live_objects
from npubook.source.symbol_index import SymbolIndex
from npubook.source.target import ApiTarget, locate_api
from npubook.storage.cache.keys import LiveObjectKey
from npubook.storage.cache.store import load_entry, save_entry
from npubook.support_docs.index import SupportDocs
from npubook.workflow.existing_work import build_existing_work
from npubook.workflow.forecasting import Forecaster
from npubook.workflow.upstream_search import UpstreamSearch
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.trees import Tree
from npubook.workspace.versions import Version

if TYPE_CHECKING:
    from npubook.forecast.support import OperatorSupport


class VersionAnalysis:
    """Analyzes APIs of `version`, sharing the parsed source and the inference caches among them."""

    def __init__(self, version: Version) -> None:
        """Validate the settings of `version`, and create the parser, evaluator and symbol index that its APIs share."""
        version.validate_settings()
        self.version = version
        self.fingerprints = Fingerprints(version)
        self.program = Program(version.source)
        self.test_suite = TestSuite(self.program, version.tests) if version.tests else None
        self.evaluator = Evaluator(self.program)
        self.symbol_index = SymbolIndex(self.evaluator)
        self._upstream_source = UpstreamRepository(version.source, version.commit_tree)
        self._live_objects: dict[str, LiveObjectInfo] = {}

    @functools.cached_property
    def observation_index(self) -> ObservationIndex | None:
        """The index of the runs of upstream tests; None without an interpreter or a test tree."""
        interpreter, tests = self.version.interpreter, self.version.tests
        return ObservationIndex(interpreter, tests, self.fingerprints) if interpreter and tests else None

    @functools.cached_property
    def _npu_package(self) -> Tree | None:
        """The installed torch_npu package, or else the branch; None if neither has the source."""
        branch = self.version.npu_branch
        return self.version.npu_package or (branch if branch and branch.has_path("torch_npu/__init__.py") else None)

    @functools.cached_property
    def _npu_inspector(self) -> TorchNpuInspector | None:
        """The inspector of `_npu_package`; None without one."""
        package, branch = self._npu_package, self.version.npu_branch
        return TorchNpuInspector(self.evaluator, package, branch, self._kernel_registry) if package else None

    @functools.cached_property
    def _kernel_registry(self) -> KernelRegistry:
        """The kernels that torch_npu and op-plugin register."""
        return KernelRegistry(self._npu_package, self.program.operator_schemas, self._operator_support)

    @functools.cached_property
    def _operator_support(self) -> OperatorSupport | None:
        """The facts of op-plugin and CANN; None if the workspace has no op-plugin clone."""
        if not self.version.forecast_sources.op_plugin:
            return None
        from npubook.forecast.support import OperatorSupport  # its parsers are slow to import

        return OperatorSupport(self.version)

    @functools.cached_property
    def forecaster(self) -> Forecaster | None:
        """The forecaster of this version; None if the workspace has no op-plugin clone."""
        support = self._operator_support
        return Forecaster(self.version, support, self._kernel_registry) if support else None

    def forecast_api(self, api: str) -> ApiForecast | None:
        """Return the forecast of `api`; for a class with `forward`, that of the method. It needs no live object.

        Return None if there is no `forecaster`, or if `api` is absent.
        """
        if self.forecaster is None:
            return None
        with disable_gc():
            source = self.analyze_declaration(api)
            has_forward = source.kind == "class" and locate_api(self.evaluator, f"{api}.forward").symbol
            target = self.resolve_target(f"{api}.forward" if has_forward else api)
            if not source.operators:
                source = build_source_analysis(self.symbol_index, target, self._live_objects.get(target.api), "full")
        return None if source.status == "absent" else self.forecaster.build_forecast(api, source)

    def inspect_apis(self, apis: Sequence[str]) -> None:
        """Keep the descriptions of the live objects of `apis`, inspecting the uncached ones in one subprocess.

        Do nothing if the version has no interpreter. An import error is not cached on disk.
        """
        if not (interpreter := self.version.interpreter):
            return
        inputs = self.fingerprints.torch_source, self.fingerprints.environment
        keys = {api: LiveObjectKey(api, *inputs) for api in apis if api not in self._live_objects}
        self._live_objects |= {api: info for api, key in keys.items() if (info := load_entry(key))}
        if new_apis := [api for api in keys if api not in self._live_objects]:
            self._live_objects |= inspect_live_objects(interpreter, new_apis)
        for api in new_apis:
            if self._live_objects[api].get("reason") != "error":
                save_entry(keys[api], self._live_objects[api])

    def resolve_target(self, api: str) -> ApiTarget:
        """Resolve `api` to its definition, using the live object if `inspect_apis` has inspected it."""
        return resolve_target(self.evaluator, api, self._live_objects.get(api))

    def analyze_source(self, api: str, include_details: bool = True) -> SourceAnalysis:
        """Return the source analysis of `api`, including its C++ bindings and torch_npu's implementation.

        Without `include_details`, skip definitions of the same name and stop at the first proof of hardware relevance.
        """
        with disable_gc():
            target, live_info = self.resolve_target(api), self._live_objects.get(api)
            detail_level: Final = "full" if include_details else "verdict"
            source = build_source_analysis(self.symbol_index, target, live_info, detail_level)
            updates = self._upstream_source.build_source_fields(target, source)
            if include_details and source.status != "absent":
                updates["namesakes"] = tuple(self.symbol_index.find_same_name_definitions(target))
            return self.add_npu_analysis(api, source.copy_with(**updates))

    def add_npu_analysis(self, api: str, source: SourceAnalysis) -> SourceAnalysis:
        """Return a copy of `source` with the torch_npu analysis of `api` and of the operators that `source` lists.

        Its `npu` field is None if the version has no torch_npu source.
        """
        inspector = self._npu_inspector
        return source.copy_with(npu=inspector and inspector.inspect_api(self.resolve_target(api), source))

    def observe_api(self, api: str, source: SourceAnalysis, script: GeneratedScript) -> SourceAnalysis:
        """Return `source` with the calls of `api` that `script` makes on the CPU, and an example, in its explanation.

        It is unchanged if `script` needs a device, or if the rule `never_call` excludes `api` or a name in `script`.
        """
        request = build_request(api, source, script, load_recipes()["names"]["never_call"])
        if not (request and source.explanation and self.version.interpreter):
            return source
        reply = run_observation(self.version.interpreter, self.fingerprints, request)
        return source.copy_with(explanation=merge_observations(source, api, reply))

    def analyze_declaration(self, api: str) -> SourceAnalysis:
        """Return only the declaration of `api`: the part of the source analysis that a test search needs."""
        with disable_gc():
            target, live_info = self.resolve_target(api), self._live_objects.get(api)
            return build_source_analysis(self.symbol_index, target, live_info, "declaration")

    def preload_sources(self, apis: Sequence[str]) -> None:
        """Resolve all `apis` and fully analyze the first, so that forked processes inherit the parsed modules."""
        with disable_gc():
            for api in apis:
                self.resolve_target(api)
            self.analyze_source(apis[0])

    def cache_usages(self, apis: Sequence[str], tests: Tree, paths: Iterable[str]) -> None:
        """Fill the disk cache with the usages of the names of `apis` in the files `paths` of `tests`."""
        with disable_gc():
            names = dict.fromkeys(get_search_name(self.resolve_target(api)) for api in apis)
            for _ in UsageCache(self.evaluator, TestSuite(self.program, tests)).iter_file_usages(list(names), paths):
                pass

    def search_tests(
        self,
        sources: Mapping[str, SourceAnalysis],
        confirm_seconds: float = 0,
        omit_sites: bool = False,
        overrides: VerdictOverrides | None = None,
        resolves_all_sites: bool = True,
    ) -> dict[str, SearchResult]:
        """Search the upstream tests for each API in `sources`; without a test tree, coverage is `unknown`.

        Args:
            sources: The source analysis of each API, by name.
            confirm_seconds: The limit on the CPU time per API for tracing tests; 0 runs none.
            omit_sites: Whether to leave the sites empty, the scenarios unchecked and disabled tests unmarked.
            overrides: The author's verdicts, by path and line, which replace the computed ones.
            resolves_all_sites: Whether to also list and trace the sites that are unlikely to use the API.
        """
        if self.test_suite is None:
            return {api: SearchResult(coverage="unknown") for api in sources}
        with disable_gc():
            queries = {api: (self.resolve_target(api), source) for api, source in sources.items()}
            version = None if omit_sites else self.version
            cache, is_scoped = UsageCache(self.evaluator, self.test_suite), omit_sites or not resolves_all_sites
            search = UpstreamSearch(cache, queries, not omit_sites, version, is_scoped)
            if confirm_seconds and (index := self.observation_index):
                with index.interpreter.start_fork_servers():
                    search.observe_tests(index, confirm_seconds, resolves_all_sites)
                    search.inject_faults(index)
            results = search.apply_overrides(overrides) if overrides else search.classify_usages()
            if omit_sites:
                return results
            return {
                api: confirm_gaps(self.test_suite, *queries[api], update_scenarios(results[api])) for api in results
            }

    def run_full_search(
        self, api: str, source: SourceAnalysis, confirm_seconds: float, overrides: VerdictOverrides
    ) -> SearchResult:
        """Return the result of `search_tests` for `api`, plus grep queries and torch_npu's existing tests and patches.

        Indirect usages are searched only if no call site is accepted. Their tests then run with `api` corrupted.
        """
        search = self.search_tests({api: source}, confirm_seconds, overrides=overrides, resolves_all_sites=False)[api]
        if tests := self.version.tests:
            assert self.test_suite
            search = add_test_excerpts(self.test_suite, search, api.rpartition(".")[2])
            indirect = () if list_all_sites(search, "accepted") else self.find_indirect_usages(api)
            search = search.copy_with(queries=run_grep_queries(tests, api, source), indirect=indirect)
            is_unused = not (search.tests or list_all_sites(search, "accepted"))
            if is_unused and confirm_seconds and (index := self.observation_index):
                relies_on_any = source.kind == "class" and bool(source.hardware_related)
                search = check_indirect_tests(index, self.test_suite, self.resolve_target(api), search, relies_on_any)
        if (branch := self.version.npu_branch) and branch.list_paths("test", ".py"):
            search = search.copy_with(existing=self.find_existing_work(api, source, search, branch))
        return search

    def find_existing_work(self, api: str, source: SourceAnalysis, search: SearchResult, branch: Tree) -> ExistingWork:
        """Find, on torch_npu's `branch`, the tests of `api` and the patches to the tests in `search`. Run nothing."""
        with disable_gc():
            cache = UsageCache(self.evaluator, TestSuite(self.program, branch))
            return build_existing_work(cache, self.version.tests, self.resolve_target(api), source, search)

    def find_indirect_usages(self, api: str) -> tuple[IndirectUsage, ...]:
        """Find the tests that reach `api` through torch's own code, up to two calls away."""
        assert self.test_suite
        with disable_gc():
            return tuple(find_indirect_usages(self.symbol_index, self.test_suite, self.resolve_target(api)))

    def find_doc_entries(
        self, api: str, docs: SupportDocs, source: SourceAnalysis | None = None
    ) -> tuple[DocEntry, ...]:
        """Return the entries of `docs` for `api` and its aliases. If `source` is None, the declaration is analyzed."""
        target = self.resolve_target(api)

        def is_alias(name: str) -> bool:
            """Return whether `name` and `api` both resolve to a symbol, with the same definition key and owner."""
            other = locate_api(self.evaluator, name)
            return bool(other.symbol and target.symbol) and (other.key, other.owner) == (target.key, target.owner)

        return tuple(docs.find_entries((api, *(source or self.analyze_declaration(api)).aliases), is_alias))
