"""`npubook run`."""

from __future__ import annotations

import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from npubook.cli.options import (
    BatchOptions,
    CommandRequest,
    add_batch_options,
    format_location_options,
    get_suggestions,
    read_request,
)
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from rich.console import Console

    from npubook.batch.runner import JobResult
    from npubook.model.record import Record
    from npubook.model.run import Run
    from npubook.report.summary import SummaryRow
    from npubook.storage.output_directory import OutputDirectory

EXIT_TEST_FAILED = 1
MAX_ROW_COUNT = 60


@click.command()
@add_batch_options
@click.option("--adapt", metavar="TEST", help="Always patch this upstream test (ID or `best`); `auto` resets it.")
def run(**options: Any) -> None:
    """Investigate each API in each version, and write its notebooks, pages and issue.

    A finished notebook whose inputs have not changed is skipped, so the same command resumes a run.
    The exit code is 1 if a test did not pass, and 2 for bad input or a notebook that failed.
    """
    batch = BatchOptions.pop_options(options)
    request = read_request(**options)
    if request.requested_names:
        run_batch(request, batch)
        apis = list(request.spelling_by_api) if len(request.spelling_by_api) == 1 else []
        command = ["npubook", "status", *apis, *format_location_options(options["config"], batch.outputs)]
        click.echo(f"Open items: {shlex.join(command)}", err=batch.as_json)
    request.exit_command()


def run_batch(
    request: CommandRequest, options: BatchOptions, prints_records: bool = True, updates_campaign: bool = True
) -> None:
    """Run the notebooks of `request` with a progress bar, report failures, and print a summary table.

    `prints_records` is whether `--json` prints the records, and `updates_campaign` whether a campaign's page follows.
    """
    from rich.console import Console

    from npubook.campaign.publishing import refresh_campaign
    from npubook.cli.progress import BatchProgress
    from npubook.report.notices import describe_bug_report, describe_edits, describe_pins
    from npubook.report.summary import build_summary_row

    outputs, apis = options.outputs, request.spelling_by_api
    rows: dict[tuple[str, str], SummaryRow] = {}
    auto_devices: dict[str, str] = {}
    pin_notices: dict[tuple[str, str], list[str]] = {}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    progress = BatchProgress()
    progress.job_count, results = _start_batch(request, options, progress.set_steps)
    with progress.show_on(Console(stderr=True)):
        for api, version, error, is_unchanged in results:
            if error:
                request.report_error(f"{api} {version or 'issue'}: {error}")
            if version and (record := outputs.load_record(api, version)):
                start_time = record.runs[0].started if record.runs and (is_unchanged or options.scheduler) else now
                new_runs = _list_new_runs(record, start_time, options.device)
                _report_failures(request, record, new_runs)
                if options.device == "auto" and not options.scheduler:
                    auto_devices |= _describe_auto_device(record, new_runs)
                request.record_lookup(api, get_suggestions(record))
                rows[api, version] = build_summary_row(record)
                pin_notices[api, version] = list(describe_pins(record, outputs))
                if options.as_json and prints_records:
                    click.echo(record.model_dump_json())
            progress.count_job(is_unchanged)
    if updates_campaign:
        refresh_campaign(outputs)
    console = Console(stderr=options.as_json, markup=False, highlight=False, soft_wrap=True)
    for version_name, device in auto_devices.items():
        console.print(f"{version_name}: --device auto chose {device}")
    keys = ((api, version.name) for api in apis for version in request.versions)
    _print_summary(console, [rows[key] for key in keys if key in rows], outputs)
    if progress.skipped_count:
        console.print(
            f"{progress.skipped_count} of {progress.job_count} notebooks were up to date; --force runs them again"
        )
    file_notices = (describe(api, outputs) for api in apis for describe in (describe_bug_report, describe_edits))
    for notice in itertools.chain(*file_notices, *pin_notices.values()):
        console.print(notice)


def _start_batch(
    request: CommandRequest, options: BatchOptions, show_steps: Callable[[Mapping[str, str]], None]
) -> tuple[int, Iterator[JobResult]]:
    """Return the number of jobs, and an iterator that runs them locally or on a cluster and yields their results.

    With a scheduler, it connects immediately. `--hardware` without a scheduler, or a `--device` other than `auto` with
    one, raises `NpubookError`.
    """
    from npubook.batch.runner import BatchRunner

    batch = BatchRunner(request.context, request.versions, request.spelling_by_api, options.outputs, options.device)
    batch.worker_count, batch.force, batch.regenerate = options.jobs, options.force, options.regenerate
    batch.adapt, batch.lang, batch.show_steps = options.adapt, options.lang, show_steps
    if not options.scheduler:
        if options.hardware:
            raise NpubookError("--hardware chooses among the workers of a --scheduler; for this host, use --device")
        return len(batch.apis) * (len(batch.versions) + 1), batch.run_jobs()
    if options.device != "auto":
        raise NpubookError("with --scheduler, each worker has its own --device; choose workers with --hardware")
    from npubook.cluster.client import ClusterRunner

    remote = ClusterRunner(batch, options.scheduler, options.tls, options.hardware)
    return len(batch.apis) * (len(batch.versions) * len(remote.hardware_types) + 1), remote.run_jobs()


def _list_new_runs(record: Record, start_time: str, requested_device: str) -> list[Run]:
    """Return the observed, current runs of `record` that a batch on `requested_device` has made or reused.

    They started at or after the ISO `start_time` or, since a cached run keeps its time, are on the CPU or the rehearsal
    device that the batch selected. Return [] if `record` is unfinished.
    """
    runs = [run for run in record.runs if record.finished and run.basis == "observed" and not run.stale]
    has_accelerator = any(run.is_on_accelerator and run.started >= start_time for run in runs)
    device = "cpu" if requested_device == "auto" and not has_accelerator else requested_device
    return [run for run in runs if run.started >= start_time or (run.device == device and not run.is_on_accelerator)]


def _report_failures(request: CommandRequest, record: Record, new_runs: Sequence[Run]) -> None:
    """Report an edited patch of `record` that does not apply, and each of `new_runs` that did not pass."""
    if record.finished and (patch := record.patch) and patch.original and patch.problem:
        request.report_error(f"{record.api} {record.version}: your edited {patch.file} does not apply: {patch.problem}")
    for run in new_runs:
        if run.status != "passed":
            detail = f"it needs a {run.needs} device" if run.needs else run.problem or f"see {run.log_file}"
            fix = f"; fix: {run.fix}" if run.status == "host_error" or run.missing_package else ""
            message = f"{record.api} {record.version}: {run.subject} on {run.device}: {run.status}: {detail}{fix}"
            request.report_error(message, EXIT_TEST_FAILED)


def _describe_auto_device(record: Record, new_runs: Sequence[Run]) -> dict[str, str]:
    """Return {version: description of the device} for the first non-rehearsal run in `new_runs` of `record`.

    The description of a CPU includes why no NPU was used. Return {} if there is no such run.
    """
    for run in (run for run in new_runs if run.device != "rehearsal"):
        npu_problem = run.npu_problem and f"the NPU does not work: {run.npu_problem}; fix: {run.fix}"
        reason = npu_problem or "no torch_npu there"
        return {record.version: f"cpu ({reason})" if run.device == "cpu" else " ".join(run.device_key)}
    return {}


def _print_summary(console: Console, rows: Sequence[SummaryRow], outputs: OutputDirectory) -> None:
    """Print up to `MAX_ROW_COUNT` of `rows` as a table, then the paths of the index and of the first issues."""
    from rich.table import Column, Table

    from npubook.report.terminal import describe_outcome, summarize_runs

    headings = ("API", "Version", "Status", "Coverage", "Outcome", "Runs")
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows[:MAX_ROW_COUNT]:
        cells = (row.status, row.coverage or "-", describe_outcome(row), summarize_runs(row))
        table.add_row(row.api, row.version, *(("error", "", "", "") if row.error else cells))
    if not console.is_terminal:
        console.width = 250
    console.print(table, soft_wrap=False)
    if len(rows) > MAX_ROW_COUNT:
        counts = Counter(row.outcome or "error" for row in rows).most_common()
        console.print(f"... {len(rows)} in all: " + ", ".join(f"{count} {outcome}" for outcome, count in counts))
    console.print(f"\nIndex: {outputs.index_path}")
    for api in list(dict.fromkeys(row.api for row in rows))[:10]:
        console.print(f"Issue: {outputs.get_issue_path(api)}")
