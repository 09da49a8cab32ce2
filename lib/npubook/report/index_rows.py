"""The rows of the index page: for each API, its conclusions and runs in each version, and its open items."""

from collections.abc import Sequence

from npubook.model.base import FrozenModel
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.model.support import assess_npu_support
from npubook.report.summary import SummaryRow, build_summary_row
from npubook.report.templating import Renderer
from npubook.report.todo import list_open_items


class IndexRun(FrozenModel):
    """One current run, described as plain text."""

    device: str
    """The device's label, with its model and hardware family."""
    result: str
    subject: str
    """The kind of test that ran."""
    name: str
    """The name of the script or the ID of the upstream test."""
    date: str
    state: str
    """`failed`, the support state of an NPU pass, or empty for a run that says nothing about NPU support."""


class IndexVersion(FrozenModel):
    """The conclusions and the current runs of one version."""

    summary: SummaryRow
    runs: tuple[IndexRun, ...]
    stale_run_count: int


class IndexItem(FrozenModel):
    """One open item; see `TodoItem`."""

    kind: str
    detail: str
    versions: tuple[str, ...]
    command: str
    """The command that clears the item; empty if there is none."""
    is_blocking: bool


class IndexRow(FrozenModel):
    """The entry of one API. It is cached in `.rows.json` under these field names."""

    versions: tuple[IndexVersion, ...]
    items: tuple[IndexItem, ...]


def build_index_row(records: Sequence[Record]) -> IndexRow:
    """Return the index row of `records`, which are the versions of one API."""
    items = (
        IndexItem(
            kind=item.kind,
            detail=item.detail,
            versions=tuple(record.version for record in item.records),
            command=next(iter(item.format_commands()), ""),
            is_blocking=item.is_blocking,
        )
        for item in list_open_items(records)
    )
    return IndexRow(versions=tuple(map(_build_version, records)), items=tuple(items))


def _build_version(record: Record) -> IndexVersion:
    """Return the summary of `record` with its current runs, those on an NPU first."""
    current_runs = sorted((run for run in record.runs if not run.stale), key=lambda run: run.sort_key)
    runs = tuple(_describe_run(run, record) for run in current_runs)
    return IndexVersion(summary=build_summary_row(record), runs=runs, stale_run_count=len(record.runs) - len(runs))


def _describe_run(run: Run, record: Record) -> IndexRun:
    """Return the description of `run`. An NPU pass is `passed` only if the runs of `record` meet the support rule."""
    macros, support = Renderer().get_macros("runs"), assess_npu_support(record).get(run.hardware)
    npu_state = "" if not (support and run in support.runs) else "passed" if support.state == "passed" else "qualified"
    return IndexRun(
        device=Renderer().get_macros("notebook").render_plain_device(run),
        result=macros.render_result(run),
        subject=macros.render_subject(run),
        name=run.subject,
        date=run.started[:10],
        state="failed" if run.has_failed else npu_state,
    )
