"""What the runs on real NPUs found: refused dtypes, and results that differ from the CPU's."""

from typing import NamedTuple

from npubook.model.names import Release
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.model.support import assess_npu_support, has_dropped_failure


class DtypeMeasurement(NamedTuple):
    """The dtypes with which an operator's plainest call ran on the NPU hardware that shows support."""

    parameter: str
    """The name of the argument that had the dtypes."""
    passed: tuple[str, ...]
    refused: tuple[str, ...]
    is_complete: bool
    """Whether every dtype that the CPU accepts is in `passed` or `refused`."""


def _list_npu_runs(record: Record) -> list[Run]:
    """Return the runs of `record` on a real NPU with its torch release, including those of a previous file."""
    release = Release.from_version((record.source and record.source.origin.torch) or "")
    runs = ((run, run.environment.get("torch")) for run in record.runs if run.device == "npu")
    return [run for run, torch in runs if not torch or release.includes_release(Release.from_version(torch))]


def _list_tested_dtypes(record: Record) -> tuple[str, ...]:
    """Return the dtypes of the plainest case in the operator file of `record`; none if it has no such file."""
    table = record.plan and record.plan.script and record.plan.script.operator_table
    return next((case.dtypes for case in table.cases if case.name == "basic"), ()) if table else ()


def group_refused_dtypes(record: Record) -> dict[str, list[str]]:
    """Return the dtypes that each NPU hardware refused, also if the file has lost them since.

    A refusal in a previous file no longer counts once the current file has passed with that dtype on the hardware.
    """
    runs, tested_dtypes = _list_npu_runs(record), _list_tested_dtypes(record)
    script = record.plan and record.plan.script
    current_runs = [
        run for run in runs if script and not script.original and run.subject == script.name and not run.stale
    ]
    passing_hardware = {run.hardware for run in current_runs if run.status == "passed"}
    groups: dict[str, list[str]] = {}
    for run in runs:
        overruled_dtypes = tested_dtypes if run.stale and run.hardware in passing_hardware else ()
        for dtype in run.refused_dtypes:
            if dtype not in overruled_dtypes and dtype not in groups.get(run.hardware, ()):
                groups.setdefault(run.hardware, []).append(dtype)
    return groups


def list_refused_dtypes(record: Record) -> list[str]:
    """Return the dtypes that a real NPU refused in a run of the current file of `record`."""
    return list(dict.fromkeys(dtype for run in _list_npu_runs(record) if not run.stale for dtype in run.refused_dtypes))


def list_wrong_results(record: Record) -> list[Run]:
    """Return the real NPU runs of `record` that call for a bug report.

    Such a run has a reproducer, or failed a generated comparison with the CPU; any other failure may be the test's.
    A stale one counts until the current file has a result on its hardware, and longer if a note dropped its case.
    """
    script, retested_hardware = record.plan and record.plan.script, assess_npu_support(record).keys()
    compares_with_cpu = bool(script and script.operator_table and not script.original)
    authored_tests = {case.name for case in script.cases if case.origin == "author"} if script else set()
    return [
        run
        for run in _list_npu_runs(record)
        if not run.stale or run.hardware not in retested_hardware or has_dropped_failure(record, run)
        if run.reproducers or (compares_with_cpu and {name.split()[0] for name in run.failed_cases} - authored_tests)
    ]


def measure_dtypes(record: Record) -> DtypeMeasurement | None:
    """Return the measured dtypes of `record`; None unless a run of its unedited operator file shows NPU support."""
    script, supports = record.plan and record.plan.script, assess_npu_support(record).values()
    if not (script and (table := script.operator_table) and (passed := _list_tested_dtypes(record))) or script.original:
        return None
    passing_runs = (run for support in supports if support.state == "passed" for run in support.runs)
    if any(item.state == "failed" for item in supports) or all(run.subject != script.name for run in passing_runs):
        return None
    refused = tuple(dict.fromkeys(dtype for dtypes in group_refused_dtypes(record).values() for dtype in dtypes))
    shapes = next(case.shapes for case in table.cases if case.name == "basic")
    parameter = "self" if record.api.startswith("torch.Tensor.") else next(iter(shapes), "dtype")
    is_complete = {*table.refused_dtypes, *table.excluded_dtypes} <= set(refused)
    return DtypeMeasurement(parameter, tuple(item for item in passed if item not in refused), refused, is_complete)
