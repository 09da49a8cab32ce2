"""Records, runs and NPU support as plain text for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from npubook.model.community_test import CommunityTest, FaultDetection, UsageRole
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.model.search import SearchResult
from npubook.model.source import SourceAnalysis
from npubook.model.support import SupportObstacle, assess_npu_support
from npubook.report.forecast_text import describe_forecast
from npubook.report.summary import SummaryRow
from npubook.search.gaps import list_all_sites

_OBSTACLE_MESSAGES: dict[SupportObstacle, str] = {
    "failed": "a current run failed; if it is wrong or outdated, withdraw it with `npubook runs`",
    "other_file": "a delivered file has no run there",
    "not_synchronized": "the device was not synchronized after each test",
    "device_unused": "the API is not shown to have used the device; a bundle or `run --device npu` records that",
    "api_not_reached": "no test was seen to exercise the API",
    "silent_cpu_path": "op-plugin's source computes the API on the CPU without a warning",
    "cpu_fallback": "an operator fell back to the CPU",
    "float64_downcast": "float64 was cast to float32",
    "skipped_tests": "some tests were skipped",
    "expected_failures": "some tests were expected failures",
    "tests_not_run": "some tests of the file did not run",
    "warnings_disabled": "torch_npu's warnings were disabled",
}
_FAULT_DETECTION_MESSAGES: dict[FaultDetection | None, str] = {
    "detected": "fails with the API corrupted on CPU",
    "undetected": "passes with the API corrupted on CPU",
}
_ROLE_MESSAGES: dict[UsageRole, str] = {"asserted": "asserted", "raises": "raises", "scaffolding": "no assertion seen"}


def describe_result(run: Run) -> str:
    """Return the status, test count and caveats of `run`, or a notice that it passed without calling the API."""
    if run.status == "passed" and not run.calls_api:
        return "name only, the API was not called"
    return ", ".join([run.status, f"{run.tests} tests", *run.caveats])


def describe_support(record: Record) -> Iterator[str]:
    """Yield for each NPU hardware whether the runs of `record` show support, and if not, the reasons."""
    if record.patch and record.patch_verification:
        yield f"adaptation of {record.patch.test}: {record.patch_verification}"
    for hardware, support in assess_npu_support(record).items():
        reasons = "; ".join(_OBSTACLE_MESSAGES[obstacle] for obstacle in support.obstacles)
        yield f"support on {hardware} is not shown: {reasons}" if reasons else f"support on {hardware} is shown"


def describe_runs(record: Record) -> Iterator[str]:
    """Yield a heading, a line for each run of `record` including the withdrawn runs, and the NPU support."""
    yield f"{record.api} {record.version}{'' if record.runs or record.withdrawn else ': no runs'}"
    for run in (*record.runs, *record.withdrawn):
        flags = {"withdrawn": run in record.withdrawn, "stale": run.stale, "stated": run.basis == "stated"}
        cann = run.environment.get("CANN")
        device = " ".join(filter(None, [*run.device_key, cann and f"(CANN {cann})"]))
        result = describe_result(run) + "".join(f" ({name})" for name, is_set in flags.items() if is_set)
        yield f"  {run.id}  {run.started[:16]}  {device}  {run.subject or 'own script'}: {result}"
    yield from (f"  {line}" for line in describe_support(record))


def describe_imported_run(run: Run, is_new: bool) -> str:
    """Return one line with the test and device of an imported `run`, and its result and suggested fix.

    If `is_new` is false, because the import did not change the record, "nothing new" replaces the result and fix.
    """
    device = " ".join(filter(None, [*run.device_key, "(stated)" if run.basis == "stated" else ""]))
    result = describe_result(run) + (f"; fix: {run.fix}" if run.fix else "") if is_new else "nothing new"
    return f"{run.subject or 'own script'} on {device}: {result}"


def describe_outcome(row: SummaryRow) -> str:
    """Return the outcome of `row`, marked if its patch, or the finding that none is needed, is not verified."""
    mark = {"unverified": " (unverified)", "failed": " (failed on NPU)"}.get(row.patch_verification or "", "")
    return f"{row.outcome}{mark}"


def summarize_runs(row: SummaryRow) -> str:
    """Return the device and status of each run in `row`, comma-separated, or "not run" if there is none.

    A pass that did not call the API is shown as "name only", and a pasted log is marked "(stated)". "(qualified)" is
    appended if `row.qualified`.
    """
    runs = [f"{device} {status if calls or status != 'passed' else 'name only'}" for device, status, calls in row.runs]
    runs += (f"npu {status} (stated)" for status in row.stated)
    return (", ".join(runs) or "not run") + " (qualified)" * row.qualified


def format_chapter(record: Record) -> str:
    """Return a heading and the one chapter that `record` holds: the docs entries, forecast, test search or source."""
    if record.docs_scope:
        lines = _describe_doc_entries(record)
    elif record.forecast:
        lines = describe_forecast(record.forecast)
    elif record.search:
        lines = _describe_search(record.search)
    else:
        assert record.source
        lines = _describe_source(record.source)
    return "\n  ".join([f"{record.api} {record.version}", *lines])


def _describe_source(source: SourceAnalysis) -> Iterator[str]:
    """Yield the API's status, location, hardware relevance, operators, aliases and NPU implementation."""
    absent_from = source.absent_from
    status = f"absent from {'this ' * (absent_from != 'torch')}{absent_from}" if absent_from else source.status
    yield f"{status} ({source.basis}), {'public' if source.public else 'private'} {source.kind or 'name'}"
    if source.import_error:
        package = source.needs_package
        yield f"needs the optional package {package}" if package else f"import failed: {source.import_error}"
    if source.nested_at:
        yield f"{source.nested_at.file}:{source.nested_at.line} defines it inside another definition, not in the module"
    if source.file and source.lines:
        yield f"{source.file}:{source.lines[0]}-{source.lines[1]}  {source.signature or ''}"
    if source.status != "absent":
        labels = {True: "yes", False: "no", None: "undecided"}
        yield f"pure Python: {labels[source.pure_python]}; hardware related: {labels[source.hardware_related]}"
    yield from (f"{finding.kind}  {finding.file}:{finding.line}  {finding.code}" for finding in source.findings)
    for operator in source.operators:
        yield f"operator  {operator.schema_text}  [{', '.join(operator.dispatch) or operator.delegate}]"
    yield from (f"binding  {binding.file}:{binding.line}" for binding in source.bindings)
    yield from (f"alias  {name}" for name in (*source.aliases, source.alias_of) if name)
    yield from (f"namesake  {other.name}  {other.file}:{other.lines[0]}" for other in source.namesakes)
    yield from filter(None, [source.link])
    if npu := source.npu:
        yield from (f"on NPU  {operator.name}: {operator.route}" for operator in npu.operators)
        for assignment in npu.replacements:
            yield f"torch_npu assigns  {assignment.target}  {assignment.where.file}:{assignment.where.line}"
        yield from (f"NPU form  {name}" for name in [npu.npu_form] if name)
        yield from (f"merged commit  {commit.commit[:9]} {commit.date} {commit.subject}" for commit in npu.commits)


def _describe_search(search: SearchResult) -> Iterator[str]:
    """Yield the sites with their verdicts, the tests that use the API, the untested scenarios and the coverage."""
    if search.origin is None:
        yield "not searched: this version has no test tree; set `pytorch:` or its `tests:`"
        return
    for site in list_all_sites(search):
        targets = ", ".join(site.resolves_to) or "?"
        evidence = "observed" if site.basis == "observed" else f"see line {site.decided_at}"
        yield f"{site.verdict:12}{site.file}:{site.line}  {targets}  ({site.reason}, {evidence})"
    yield from (f"{'test':12}{test.id}  ({_describe_test(test)})" for test in search.tests)
    yield from (f"{'table':12}{location}" for location in search.tables)
    yield from (f"{'unreadable':12}{path}" for path in search.unreadable)
    if progress := search.confirmation:
        yield f"ran {progress.ran} of {progress.candidates} candidate tests on CPU"
    if search.is_interrupted:
        yield "a time limit stopped the runs; the next run continues them"
    for scenario in search.scenarios:
        if search.tests and not scenario.tests:
            example = f"  (by {scenario.exercised_by[0]})" if scenario.exercised_by else ""
            label = "gap" if scenario.state == "missing" else scenario.state
            yield f"{label:12}{scenario.kind} {scenario.subject}".rstrip() + example
    yield f"coverage: {search.coverage}"


def _describe_test(test: CommunityTest) -> str:
    """Return how `test` checks the API, its portability, its context unless plain, and its disabled variants.

    An observed `fault_detection` replaces the inferred roles, except `raises`.
    """
    observed = _FAULT_DETECTION_MESSAGES.get(test.fault_detection)
    roles = [_ROLE_MESSAGES[role] for role in test.roles if not observed or role == "raises"]
    context = test.context.replace("_", " ") if test.context != "plain" else ""
    disabled = f"variants disabled by torch_npu: {len(test.disabled_variants)}" if test.disabled_variants else ""
    failures = (
        f"variants failing on ci-test as of {item.date}: {len(item.variants)}" for item in test.recorded_failures
    )
    return "; ".join(filter(None, [observed, ", ".join(roles), test.portability, context, disabled, *failures]))


def _describe_doc_entries(record: Record) -> Iterator[str]:
    """Yield the location and hardware support of each docs entry, or the searched versions if there is none."""
    for entry in record.docs:
        support = (f"{hardware} {'yes' if supported else 'no'}" for hardware, supported in entry.support.items())
        yield f"{entry.path}:{entry.lines[0]}-{entry.lines[1]}  {'; '.join(support)}"
    if record.docs_scope and not record.docs:
        yield f"no entry found in the docs of {', '.join(record.docs_scope.versions) or 'any version'}"


def describe_audit(version: str, entry_count: int, problem_kinds: Sequence[str], has_source: bool) -> str:
    """Return the summary line of one version's docs audit. `has_source` is whether the workspace has the version."""
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(problem_kinds).items()) or "no fault found"
    caveat = "" if has_source else "; the workspace lacks this version, so absent, dtypes and no_entry were not checked"
    return f"{version}: {entry_count} entries, {counts}{caveat}"
