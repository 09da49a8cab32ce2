"""Separates the failures of a script on a real NPU into refused dtypes and possible bugs."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from npubook.execution.failure_analysis import extract_findings, is_host_failure
from npubook.execution.logs.lines import normalize_text
from npubook.execution.logs.reports import split_reports
from npubook.model.run import Reproducer
from npubook.runtime.reduction.failures import parse_failure
from npubook.util.lint import format_code

_MAX_OUTPUT_LENGTH = 6000
_PLAINEST_CASE = re.compile(r"\(case='basic',dtype=torch\.(\w+)(?:,layout='contiguous')?(?:,backward=False)?\)")
_CASE_DTYPE = re.compile(r"\bdtype=torch\.(\w+)")


def list_failure_reports(log: str) -> list[str]:
    """Return the failure reports of `log`, which may be pasted, except those that show a problem of the host."""
    return [report for report in split_reports(normalize_text(log)) if not is_host_failure(report)]


def classify_failures(log: str, api: str | None) -> tuple[list[str], list[str]]:
    """Return the dtypes that `api` refused in `log`, and the names of the tests and subtests that failed otherwise.

    A dtype is refused if the plainest case of an operator's file is rejected for that very dtype, and not by the
    test's own setup. Neither list has the rejection of a dtype in another case, or an error with a refused dtype.
    """
    failures = {failure: report for report in list_failure_reports(log) if (failure := parse_failure(report))}
    refused_dtypes, other_failures = [], []
    for failure, report in failures.items():
        plainest_case = _PLAINEST_CASE.fullmatch("".join(failure.parameters.split()))
        if not failure.is_refused_dtype:
            other_failures.append(failure)
        elif plainest_case:
            findings = (finding for finding in extract_findings(report, api) if finding.kind == "unsupported_dtype")
            if all(finding.dtype == plainest_case[1] and finding.raised_by != "setup" for finding in findings):
                refused_dtypes.append(plainest_case[1])
    return refused_dtypes, [
        f"{failure.test} {failure.parameters}".strip()
        for failure in other_failures
        if failure.is_assertion or set(refused_dtypes).isdisjoint(_CASE_DTYPE.findall(failure.parameters))
    ]


def parse_reproducers(entries: Iterable[Mapping[str, Any]], redact: Callable[[str], str]) -> tuple[Reproducer, ...]:
    """Convert the runtime's `entries` to reproducers, with `redact` applied to the text that the host printed."""
    return tuple(
        item.copy_with(
            parameters=redact(item.parameters),
            script=item.script if item.output else format_code(item.script),  # a traceback has line numbers
            message=redact(item.message),
            output=item.output and redact(item.output)[-_MAX_OUTPUT_LENGTH:],
        )
        for item in map(Reproducer.model_validate, entries)
    )
