"""The order of a bundle's jobs: those whose result on an NPU can change the most come first."""

from typing import NamedTuple

from npubook.model.record import Record
from npubook.model.run import RunRequirement


class JobPriority(NamedTuple):
    """The sort key of a job. Most fields are per record, since support needs all of its files to pass."""

    is_name_only: bool
    has_npu_result: bool
    """Whether the current file has passed or failed on an NPU."""
    lacks_npu_failure: bool
    """False if a run on an NPU has failed, so that a changed file may be its fix."""
    is_hardware_independent: bool
    lacks_delivery: bool
    """Whether no test file or patch waits for the result."""
    is_documented_as_supported: bool
    """Whether the docs have entries and none with ✘, so that a pass does not add support to them."""
    local_seconds: float
    """The duration of the record's current runs."""


def compute_job_priority(record: Record, requirement: RunRequirement) -> JobPriority:
    """Return the sort key of the job that runs `requirement` of `record`. The lowest runs first."""
    npu_runs = [run for run in record.runs if run.device == "npu"]
    results = (run for run in npu_runs if not run.stale and (run.has_failed or run.status == "passed"))
    return JobPriority(
        is_name_only=not requirement.calls_api,
        has_npu_result=any(run.has_same_file(requirement) for run in results),
        lacks_npu_failure=not any(run.has_failed for run in npu_runs),
        is_hardware_independent=record.source is not None and record.source.hardware_related is False,
        lacks_delivery=not (record.plan and record.plan.files),
        is_documented_as_supported=bool(record.docs) and all(all(entry.support.values()) for entry in record.docs),
        local_seconds=sum(run.duration_seconds for run in record.runs if not run.stale),
    )
