"""Rendering `bug_report.md`, an issue in the form of torch_npu's bug template, from the failures on real NPUs."""

from collections.abc import Sequence

from npubook.model.npu_findings import list_wrong_results
from npubook.model.record import Record
from npubook.report.markdown import normalize_spacing
from npubook.report.templating import Renderer


def render_bug_report(records: Sequence[Record], renderer: Renderer) -> str:
    """Return the bug report for `records`, which are of one API; empty if no real NPU gave a wrong result."""
    failures = [(record, run) for record in records for run in list_wrong_results(record)]
    if not failures:
        return ""
    # A script that failed on the NPU is better evidence than one that was derived from a log.
    failures.sort(key=lambda failure: not any(item.output for item in failure[1].reproducers or ()))
    return normalize_spacing(renderer.get_macros("npu_findings").render_bug_report(failures))
