"""Interprets the trial runs of a test that did not work: whether they decide anything, and what to report."""

import re

from npubook.model.patch import AttemptFailure, FailedAttempt, TrialObstacle, UpstreamPatch
from npubook.model.run import Run

_SANDBOX_REFUSAL = re.compile(r"refused by npubook: starting a program")
_MULTI_DEVICE_SKIP = re.compile(r"(?i)skipped .*(multi.?[gn]pu|one gpu|(2|two) (gpus|devices))")
_SKIP_REASON = re.compile(r"""(?m)\bskipped ['"](.+)['"]$""")
_DEVICE_WORD = re.compile(r"(?i)cuda|cudnn|[cgnx]pu|mps|rocm|[hn]ccl|triton|device|accelerator|privateuse|sm\d")
_CUDA_ERROR = re.compile(r"not compiled with CUDA|without ATen_cuda|'CUDA' backend")
_MISSING_LIBRARY = re.compile(r"OSError: .*cannot open shared object file")
_ERROR_LINE = re.compile(r"(?m)^[\w.]+(?:Error|Exception|Unsupported): .*")


def find_trial_obstacle(run: Run, uses_device_module: bool = False) -> TrialObstacle | None:
    """Return why `run` says nothing about the test's result on an NPU; None if it passed or failed by its own fault.

    `uses_device_module` means that the test calls `torch.npu`, directly or redirected. The rehearsal device only
    approximates that module, so there any failure but a leftover CUDA or CPU tensor is inconclusive.
    """
    if run.status == "passed":
        return None
    if run.missing_package or run.fault == "missing_package":
        return "missing_package"
    if _MISSING_LIBRARY.search(run.log):
        return "missing_library"
    if run.status == "skipped" and (reason := find_skip_reason(run)) and not _DEVICE_WORD.search(reason):
        return "skipped_on_host"
    if run.device != "rehearsal":
        return "no_device" if run.status == "host_error" else None
    kinds = {finding.kind for finding in run.findings}
    is_edit_incomplete = "mixed_devices" in kinds or _CUDA_ERROR.search(run.log)
    is_approximated = uses_device_module and run.status == "failed" and not is_edit_incomplete
    is_unimplemented = "rehearsal_limit" in kinds or is_approximated
    is_restricted = _SANDBOX_REFUSAL.search(run.log) or _MULTI_DEVICE_SKIP.search(run.log)
    return "rehearsal_limit" if is_unimplemented or is_restricted or run.status in ("crashed", "host_error") else None


def find_skip_reason(run: Run) -> str:
    """Return the reason of the first skipped test in the log of `run`; empty if there is none."""
    return match[1] if (match := _SKIP_REASON.search(run.log)) else ""


def describe_failure(result: UpstreamPatch) -> FailedAttempt:
    """Return why the search for one test ended with the unusable `result`, with the error of its last failed run."""
    errors = (_find_error(run) for run in (result.after, result.before) if run and run.status != "passed")
    detail = next(errors, "") if result.state == "no_edit_works" else ""
    return FailedAttempt(test=result.test, reason=_classify_failure(result), detail=detail)


def _classify_failure(result: UpstreamPatch) -> AttemptFailure:
    """Return the reason for the unusable `result`, from its state, its obstacle or its run without edits."""
    if result.state == "existing_broken":
        return "existing_broken"
    if result.obstacle or not result.before:
        return result.obstacle or "no_device"
    if result.refusal:
        return "dtypes"
    if result.before.status == "passed":
        return "not_reached" if result.before.reach == "not_seen" else "cpu_data"
    return "skipped" if result.before.status == "skipped" else "fails"


def _find_error(run: Run) -> str:
    """Return the start of the last exception message in the log of `run`, or else its `problem`, or an empty string."""
    messages: list[str] = _ERROR_LINE.findall(run.log)
    return (messages[-1] if messages else run.problem or "").partition("\\n")[0][:160]
