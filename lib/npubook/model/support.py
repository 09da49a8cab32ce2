"""The rule for NPU support, shared by the draft mark, the docs edits, the pull requests and the campaign."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from npubook.model.api_forecast import ApiForecast
from npubook.model.names import DTYPE_IN_TEST_NAME
from npubook.model.notes import AppliedNote
from npubook.model.patch import UpstreamPatch
from npubook.model.plan import Plan
from npubook.model.run import Caveat, Run, RunRequirement
from npubook.model.source import SourceAnalysis

SupportObstacle = (
    Literal["failed", "other_file", "not_synchronized", "device_unused", "api_not_reached", "silent_cpu_path"] | Caveat
)
"""A reason why the runs on some hardware do not show support."""


class SupportEvidence(Protocol):
    """The fields of `Record` that the rule reads. `Record` imports this module, so it cannot be named here."""

    source: SourceAnalysis | None
    forecast: ApiForecast | None
    plan: Plan | None
    patch: UpstreamPatch | None
    checks: tuple[RunRequirement, ...]
    runs: tuple[Run, ...]
    notes: tuple[AppliedNote, ...]


@dataclass(frozen=True)
class SupportAssessment:
    """What the current runs on one hardware show."""

    state: Literal["passed", "qualified", "failed"]
    """`passed`: support is shown. `qualified`: the runs passed, but with `obstacles`. `failed`: a run failed."""
    obstacles: tuple[SupportObstacle, ...]
    """The reasons why `state` is not `passed`."""
    runs: tuple[Run, ...]
    """The assessed runs."""


def assess_support(record: SupportEvidence) -> dict[str, SupportAssessment]:
    """Group the record's runs by `Run.hardware` and return the support assessment of each group.

    Only runs that call the API, are not stale, and passed, failed or crashed are included.
    """
    runs_by_hardware: dict[str, list[Run]] = {}
    for run in record.runs:
        if run.calls_api and not run.stale and (run.has_failed or run.status == "passed"):
            runs_by_hardware.setdefault(run.hardware, []).append(run)
    return {hardware: _assess_runs(record, runs) for hardware, runs in runs_by_hardware.items()}


def assess_npu_support(record: SupportEvidence) -> dict[str, SupportAssessment]:
    """Return the entries of `assess_support` whose hardware is an NPU."""
    return {name: support for name, support in assess_support(record).items() if support.runs[0].device == "npu"}


def has_dropped_failure(record: SupportEvidence, run: Run) -> bool:
    """Return whether a note of `record` removes a test, case or dtype that is among the `failed_cases` of `run`."""
    patterns = {"drop": r"^{0}\b|\bcase='{0}'", "drop_dtype": r"\bdtype=torch\.{0}\b"}
    notes = (note for note in record.notes if note.kind in patterns and note.state == "current")
    expressions = [patterns[note.kind].format(re.escape(note.subject)) for note in notes]
    return any(re.search(expression, name) for expression in expressions for name in run.failed_cases)


def _assess_runs(record: SupportEvidence, runs: Sequence[Run]) -> SupportAssessment:
    """Assess the `runs` on one hardware: `failed` if any failed, `qualified` if obstacles remain, otherwise `passed`.

    On an NPU, each delivered file contributes the obstacles of its run that has the fewest, or `other_file` if it has
    no run. On other hardware, or if no file is delivered, the run with the fewest obstacles decides. A CPU fallback in
    any run is an obstacle, and a wrong result still counts as a failure after a note has dropped its case.
    """
    dropped_failures = (run for run in record.runs if has_dropped_failure(record, run))
    if any(run.has_failed for run in runs) or any(run.hardware == runs[0].hardware for run in dropped_failures):
        return SupportAssessment("failed", ("failed",), tuple(runs))
    required_subjects = _list_delivered_subjects(record) if runs[0].device == "npu" else []
    groups = [[run for run in runs if run.subject == subject] for subject in required_subjects] or [list(runs)]
    # A pasted log cannot show a silent fallback, so a fallback in any run is an obstacle.
    obstacles: list[SupportObstacle] = ["cpu_fallback"] if any("cpu_fallback" in run.caveats for run in runs) else []
    for group in groups:
        candidates = sorted((list(_find_obstacles(record, run)) for run in group), key=len)
        obstacles += candidates[0] if candidates else ["other_file"]
    return SupportAssessment("qualified" if obstacles else "passed", tuple(dict.fromkeys(obstacles)), tuple(runs))


def _list_delivered_subjects(record: SupportEvidence) -> list[str]:
    """Return the `Run.subject` of each delivered file: the script's name and the ID of the patched test."""
    plan, patch = record.plan, record.patch
    subjects = [plan.script.name] if plan and plan.script and len(plan.files) > len(plan.patch_paths) else []
    return subjects + ([patch.test] if plan and patch and plan.patch_paths else [])


def _find_obstacles(record: SupportEvidence, run: Run) -> Iterator[SupportObstacle]:
    """Yield each reason why the passed `run` does not show support: its caveats and, except on the CPU, the following.

    `other_file`: an NPU run of a substitute file. `not_synchronized`: the device was not synchronized.
    `api_not_reached`: no call was seen, or the script passes when the API does nothing. `device_unused`: the data
    stayed off the device, and the API is not known to be hardware-independent. `silent_cpu_path`: op-plugin
    computes the API on the CPU without a warning, which a log cannot show.
    """
    yield from (
        caveat for caveat in run.caveats if caveat != "skipped_tests" or not _has_only_planned_skips(record, run)
    )
    if run.device == "cpu":
        return
    requirements = [requirement for requirement in record.checks if run.has_same_file(requirement)]
    if run.device == "npu" and requirements and all(requirement.is_substitute for requirement in requirements):
        yield "other_file"
    if run.device == "npu" and record.forecast and record.forecast.computes_on_cpu_silently(run.hardware):
        yield "silent_cpu_path"
    if run.synchronized is False:
        yield "not_synchronized"
    if run.reach == "not_seen" or _is_ineffective_script(record, run):
        yield "api_not_reached"
    is_hardware_related = record.source is None or record.source.hardware_related is not False
    if is_hardware_related and (not run.used_device or run.reach == "cpu" or _is_contradicted(record, run)):
        yield "device_unused"


def _has_only_planned_skips(record: SupportEvidence, run: Run) -> bool:
    """Return whether `run` is of the patched test, and skipped only variants whose dtype the patch excludes."""
    patch = record.patch
    if not (
        patch and patch.refusal and patch.after and "skip_dtypes" in patch.edits and run.has_same_file(patch.after)
    ):
        return False
    excluded_dtypes = {finding.dtype for finding in patch.refusal.findings if finding.kind == "unsupported_dtype"}
    skipped_names = [name for name, outcome in run.results.items() if outcome == "skipped"]
    return bool(skipped_names) and all(excluded_dtypes & {*DTYPE_IN_TEST_NAME.findall(name)} for name in skipped_names)


def _is_contradicted(record: SupportEvidence, run: Run) -> bool:
    """Return whether `run` is a pasted log of a file that an observed run showed to keep the API off the device."""
    passed_runs = (other for other in record.runs if other.status == "passed" and other.basis == "observed")
    off_device_runs = (
        other for other in passed_runs if other.reach == "cpu" or (other.device != "cpu" and not other.used_device)
    )
    return run.basis == "stated" and any(map(run.has_same_file, off_device_runs))


def _is_ineffective_script(record: SupportEvidence, run: Run) -> bool:
    """Return whether `run` is of the plan's script, and all of its tests are taken to pass when the API does nothing.

    That applies to a test without `faults` whose doubt is `blind: noop`, which is the default in an edited script. The
    result is False for a script without tests.
    """
    script = record.plan and record.plan.script
    if not (script and script.name == run.subject and script.cases):
        return False
    default_doubt = "blind: noop" if script.original else ""
    doubts = ("" if case.faults else script.doubts.get(case.name, default_doubt) for case in script.cases)
    return all(doubt == "blind: noop" for doubt in doubts)
