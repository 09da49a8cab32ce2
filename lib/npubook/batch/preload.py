"""Work that every notebook of a batch needs, done once in the parent process before the notebooks are forked."""

import contextlib
import functools
import importlib
from collections.abc import Iterator, Mapping, Sequence

from npubook.batch import disable_iri_validation
from npubook.batch.process_pool import create_work_iterators, map_parallel
from npubook.errors import NpubookError
from npubook.forecast.emulation import get_rehearsal_options
from npubook.inference.test_suite import TestSuite
from npubook.runtime.garbage_collection import disable_gc
from npubook.util.python_ast import get_last_line
from npubook.workflow.analysis import VersionAnalysis
from npubook.workflow.context import BatchContext
from npubook.workflow.step_cache import StepCache
from npubook.workspace.versions import Version

MIN_PRELOAD_API_COUNT = 3
"""The batch size from which it is faster to also preload data that only some APIs need."""
INSPECTED_API_COUNT = 200
"""The number of APIs that one process inspects. If it crashes, the notebooks of only these inspect their own."""
SEARCH_WORKERS_PER_API = 4


@contextlib.contextmanager
def start_runtimes(
    context: BatchContext, expects_tasks: Mapping[Version, bool], builds_rehearsal: bool
) -> Iterator[None]:
    """Preload npubook's modules and the emulation rules, and inside the block keep each version's fork servers.

    A version that `expects_tasks` imports torch at once, in the background, and with `builds_rehearsal` also builds the
    rehearsal device. The others do so only if a notebook needs it. Only steps that use the device wait for it.
    """
    interpreters = {version: version.interpreter for version in expects_tasks if version.interpreter}
    with contextlib.ExitStack() as stack:
        for version, interpreter in interpreters.items():
            context.attach_inherited_fork_server(version)
            stack.enter_context(interpreter.start_fork_servers(expects_tasks[version]))
            if expects_tasks[version] and builds_rehearsal:
                stack.enter_context(interpreter.start_rehearsal_build())
        preload_modules()
        for version in interpreters:
            get_rehearsal_options(version)
        yield


@functools.cache
def preload_modules() -> None:
    """Import the modules that notebooks use, and initialize what each notebook would otherwise initialize itself."""
    disable_iri_validation()
    with disable_gc():
        for name in ("batch.runner", "workflow.issue", "report.show", "report.notices"):
            importlib.import_module(f"npubook.{name}")
        from npubook.batch.notebooks import warm_up_engine

        warm_up_engine()


def preload_docs(context: BatchContext) -> None:
    """Parse all support docs of `context`, if it has any."""
    if docs := context.support_docs:
        with disable_gc():
            list(docs.iter_entries())


def preload_analyses(
    context: BatchContext, apis_by_version: Mapping[Version, Sequence[str]], worker_count: int
) -> dict[str, int]:
    """Parse the sources and tests for the uncached `apis_by_version`, with up to `worker_count` forks.

    Return the line count of each preloaded API's definition, as an estimate of how long its notebook takes.
    """
    line_counts: dict[str, int] = {}
    for version, apis in apis_by_version.items():
        with contextlib.suppress(NpubookError):  # each notebook retries, so only the invalid API's one fails
            analysis = context.get_analysis(version)
            new_apis = [api for api in apis if not StepCache(analysis, api).has_source()]
            if len(new_apis) > 1 or (new_apis and worker_count > 2):
                _preload_analysis(analysis, new_apis, min(worker_count, SEARCH_WORKERS_PER_API * len(new_apis)))
                line_counts |= {api: _count_definition_lines(analysis, api) for api in new_apis}
    return line_counts


def _count_definition_lines(analysis: VersionAnalysis, api: str) -> int:
    """Return the number of lines of the statement that defines `api`, or 0 if the source has none."""
    symbol = analysis.resolve_target(api).symbol
    return get_last_line(symbol.nodes[-1]) - symbol.nodes[-1].lineno + 1 if symbol and symbol.nodes else 0


def _preload_analysis(analysis: VersionAnalysis, apis: Sequence[str], worker_count: int) -> None:
    """Cache the live objects, sources and usages of `apis`, parsing each test file once.

    The upstream and torch_npu test files are divided among `worker_count` forked processes.
    """
    for start in range(0, len(apis), INSPECTED_API_COUNT):
        with contextlib.suppress(NpubookError):
            analysis.inspect_apis(apis[start : start + INSPECTED_API_COUNT])
    analysis.preload_sources(apis)
    if analysis.forecaster:
        analysis.forecaster.preload_sources()
    for test_tree in filter(None, (analysis.version.tests, analysis.version.npu_branch)):
        path_iterators = create_work_iterators(TestSuite(analysis.program, test_tree).searched_paths, worker_count)
        list(map_parallel(path_iterators, functools.partial(analysis.cache_usages, apis, test_tree)))
