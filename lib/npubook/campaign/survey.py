"""Static analysis of many APIs, without running a notebook or a test."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from npubook.batch.process_pool import create_work_iterators, map_parallel
from npubook.campaign.rows import build_campaign_row, get_documented_support
from npubook.model.campaign import CampaignRow
from npubook.model.record import Record
from npubook.model.source import SourceAnalysis
from npubook.plan.decision import decide_plan
from npubook.runtime.garbage_collection import disable_gc
from npubook.workflow.context import BatchContext
from npubook.workspace.versions import Version


def survey_apis(context: BatchContext, version: Version, apis: Sequence[str], jobs: int) -> Iterator[CampaignRow]:
    """Yield the campaign row of each of `apis` in `version`, in no fixed order, using `jobs` forked processes."""
    analysis, tests, docs = context.get_analysis(version), version.tests, context.support_docs

    def analyze_partition(partition: tuple[Iterator[str], Iterator[str]]) -> dict[str, SourceAnalysis]:
        """Cache the usages in a partition's test files, and return the source analysis of its APIs.

        One process does both, since both need torch's modules parsed.
        """
        paths, names = partition
        if tests:
            analysis.cache_usages(apis, tests, paths)
        return {api: analysis.analyze_source(api, include_details=False) for api in names}

    def build_rows(sources: Sequence[tuple[str, SourceAnalysis]]) -> list[CampaignRow]:
        """Return the row of each (API, source analysis), from its test search, plan and docs entries."""
        scope = docs and docs.scope
        present_sources = {api: source for api, source in sources if source.status != "absent"}
        searches = analysis.search_tests(present_sources, omit_sites=True)
        rows = []
        for api, source in sources:
            plan = decide_plan(source, search := searches.get(api), context.workspace.settings.labels)
            docs_fields = {"docs": analysis.find_doc_entries(api, docs, source), "docs_scope": scope} if docs else {}
            record = Record(api=api, asked=api, version=version.name)
            record = record.copy_with(source=source, search=search, plan=plan, **docs_fields)
            if (
                analysis.forecaster
                and source.hardware_related
                and False in (get_documented_support(record) or {}).values()
            ):
                record = record.copy_with(forecast=analysis.forecast_api(api))
            rows.append(build_campaign_row(record))
        return rows

    with disable_gc():
        with ThreadPoolExecutor(1) as pool:
            inspection = pool.submit(analysis.inspect_apis, apis)  # it only waits for the interpreter
            paths = tests.list_paths("test", ".py") if tests else []
            list(docs.iter_entries() if docs else ())
            if tests:  # the workers inherit the files that are parsed during the wait
                analysis.cache_usages(apis, tests, itertools.takewhile(lambda _: not inspection.done(), paths))
            inspection.result()
        analysis.preload_sources(apis)
        if analysis.forecaster and docs:
            analysis.forecaster.preload_sources()
        partitions = list(zip(create_work_iterators(paths, jobs), create_work_iterators(apis, jobs), strict=True))
        sources = sorted(pair for result in map_parallel(partitions, analyze_partition) for pair in result.items())
        groups = [group for index in range(jobs) if (group := sources[index::jobs])]
        for rows in map_parallel(groups, build_rows):
            yield from rows
