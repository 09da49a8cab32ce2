"""Compares a record's forecast and emulated runs with its runs on real NPUs, which overrule them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from npubook.model.api_forecast import ApiForecast
from npubook.model.names import DTYPE_IN_TEST_NAME
from npubook.model.record import Record
from npubook.model.run import Run

_FAILED_OUTCOMES = ("failed", "error")


class Disagreement(NamedTuple):
    """A result on an NPU of `family` that contradicts the forecast."""

    kind: Literal["dtype_refused", "dtype_passed", "fell_back", "test_failed", "test_passed"]
    """What the NPU did."""
    family: str
    subject: str
    """The dtype, the operator that fell back, or the name of the test."""


def list_disagreements(record: Record) -> list[Disagreement]:
    """Return each distinct result of the current NPU runs of `record` that its forecast or an emulated run missed."""
    patch = record.patch
    trial_runs = filter(None, (patch.before, patch.refusal, patch.after) if patch else ())
    runs = [run for run in (*record.runs, *trial_runs) if not run.stale]
    disagreements: list[Disagreement] = []
    for run in (run for run in runs if run.device == "npu" and run.family):
        disagreements += _compare_with_matrix(run, record.forecast) if record.forecast else ()
        for emulated_run in (other for other in runs if other.emulation and other.has_same_file(run)):
            disagreements += _compare_results(run, emulated_run)
    return list(dict.fromkeys(disagreements))


def _compare_with_matrix(run: Run, forecast: ApiForecast) -> Iterator[Disagreement]:
    """Yield the refusals, passes and fallbacks of the API in the NPU `run` that contradict `forecast`."""
    family = str(run.family)
    accepted_dtypes, operators = forecast.list_dtypes(family, "supported"), set(forecast.operators)
    is_forecast_on_npu = accepted_dtypes and not forecast.list_dtypes(family, "cpu")
    functions = {call.function for overload in forecast.overloads for call in overload.calls}
    for finding in run.findings:
        is_own_error = finding.raised_by == "api" or (finding.raised_by is None and finding.operator in functions)
        operator = (finding.operator or "").removeprefix("aten::").partition(".")[0]
        if finding.kind == "unsupported_dtype" and is_own_error and finding.dtype in accepted_dtypes:
            yield Disagreement("dtype_refused", family, str(finding.dtype))
        elif finding.kind == "cpu_fallback" and operator in operators and is_forecast_on_npu:
            yield Disagreement("fell_back", family, operator)
    if run.reach in (None, "device") and not run.caveats:
        for name, outcome in run.results.items():
            dtypes = DTYPE_IN_TEST_NAME.findall(name)
            is_refused = len(dtypes) == 1 and dtypes[0] in forecast.list_dtypes(family, "refused")
            if outcome == "passed" and is_refused and "raises" not in name and "error" not in name:
                yield Disagreement("dtype_passed", family, dtypes[0])


def _compare_results(run: Run, emulated_run: Run) -> Iterator[Disagreement]:
    """Yield the tests that passed in only one of the NPU `run` and the `emulated_run` of the same file."""
    emulated_outcomes = {name.rpartition(".")[2]: outcome for name, outcome in emulated_run.results.items()}
    for name, outcome in run.results.items():
        emulated_outcome = emulated_outcomes.get(short_name := name.rpartition(".")[2])
        if outcome == "passed" and emulated_outcome in _FAILED_OUTCOMES:
            yield Disagreement("test_passed", str(run.family), short_name)
        elif outcome in _FAILED_OUTCOMES and emulated_outcome == "passed":
            yield Disagreement("test_failed", str(run.family), short_name)
