"""Parses unittest's failure reports, and selects those to reduce. It does not import torch."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_REDUCED_FAILURE_COUNT = 3
_MAX_MESSAGE_LINE_COUNT = 12
_REPORT = re.compile(r"(?ms)^(?:FAIL|ERROR): .*?(?=^={70}$|^-{70}\nRan \d|\Z)")
_HEADER = re.compile(r"\s*(?:FAIL|ERROR): (\w+) \([\w.]+\) ?((?:\[.*\] ?)?(?:\(.*\))?)")
_MESSAGE_END = re.compile(r"\n(?:To execute this test|={20}|-{20})")
_EXCEPTION_LINE = re.compile(r"[\w.]*(?:Error|Exception)\b(?::|$)")
_REFUSED_DTYPE = re.compile(r"not\s+implemented\s+for\s+(?:DT_|')")


class TestFailure(NamedTuple):
    """One failed test or subtest."""

    test: str
    """The name of the test method."""
    parameters: str
    """The subtest's description, such as `(case='nan', dtype=torch.float16)`; empty for a whole test."""
    message: str
    """The start of the last exception, with its type."""

    @property
    def is_assertion(self) -> bool:
        """Whether an assertion failed, rather than a call raising an exception."""
        return self.message.startswith("AssertionError")

    @property
    def compared_part(self) -> str | None:
        """`results`, `inputs` or `gradients` if the message, as in an operator's test file, says which differ."""
        match = re.search(r"The (results|inputs|gradients) differ", self.message)
        return match[1] if match else None

    @property
    def is_refused_dtype(self) -> bool:
        """Whether the message says that an operator is not implemented for a dtype."""
        return not self.is_assertion and bool(_REFUSED_DTYPE.search(self.message))


def split_unittest_reports(log: str) -> list[str]:
    """Return the failure reports in `log`, which is unmodified output of unittest."""
    return _REPORT.findall(log)


def parse_failure(report: str) -> TestFailure | None:
    """Return the failure that unittest's `report` describes, or None if it lacks the header or an exception."""
    header, _, body = re.sub(r"(?m)^ *-{20,}$", "\0", report, count=1).partition("\0")
    lines = _MESSAGE_END.split(body.rpartition("Traceback (most recent call last):")[2])[0].split("\n")
    start = next((index for index, line in enumerate(lines) if _EXCEPTION_LINE.match(line)), None)
    first_line, _, other_lines = header.partition("\n")
    # A terminal may have wrapped the header. Otherwise its second line is the test's docstring.
    is_wrapped = first_line.count("(") > first_line.count(")")
    match = _HEADER.match(first_line + other_lines.replace("\n", "") * is_wrapped)
    if not match or start is None:
        return None
    return TestFailure(match[1], match[2].strip(), "\n".join(lines[start : start + _MAX_MESSAGE_LINE_COUNT]).strip())


def format_message_template(message: str) -> str:
    """Return the first line of `message` without its numbers, which is equal for failures of the same kind."""
    return re.sub(r"\[[^\]]*\]|\([^)]*\)|-?\d[\d.e+-]*", "", message.partition("\n")[0])


def select_failures(reports: Iterable[str]) -> list[TestFailure]:
    """Return one failure of `reports` for each kind of message, except refused dtypes, plainest subtest first."""
    failures = [failure for failure in map(parse_failure, reports) if failure and not failure.is_refused_dtype]
    failures.sort(key=lambda failure: ("=True" in failure.parameters, "'contiguous'" not in failure.parameters))
    failures_by_kind: dict[tuple[str, str | None], TestFailure] = {}
    for failure in failures:
        failures_by_kind.setdefault((format_message_template(failure.message), failure.compared_part), failure)
    return list(failures_by_kind.values())[:MAX_REDUCED_FAILURE_COUNT]
