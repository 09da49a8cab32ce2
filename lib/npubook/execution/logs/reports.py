"""Extracts the failure reports of unittest and pytest from a log, in the format of a Python traceback."""

import re

_REPORT_START = re.compile(r"(?:ERROR|FAIL): [\w.]+(?: \(|$)|_+ (?!_ )\S.* _+$")
_REPORT_END = re.compile(r"Ran \d+ tests?|=+ \S.* =+$|-+ Captured |FAILED \(")
_SHORT_SUMMARY = re.compile(r"(?m)^ *(?:FAILED|ERROR) (?:\[[\d.]+s\] )?\S+\.py\S* - .*")
_PYTEST_LOCATION = re.compile(r"(\S+\.py):(\d+):(?: in (\S+)| \w+)?$")


def split_reports(text: str) -> list[str]:
    """Return the report of each failed test in `text`, which `lines.normalize_text` has normalized.

    If there is no full report, return the failure lines of pytest's short summary.
    """
    reports: list[list[str]] = []
    is_in_report = False
    for line in text.split("\n"):
        if _REPORT_START.match(line.lstrip()):
            reports.append([])
            is_in_report = True
        elif _REPORT_END.match(line.lstrip()):
            is_in_report = False
        if is_in_report:
            reports[-1].append(line)
    return ["\n".join(_convert_to_traceback(lines)) + "\n" for lines in reports] or _SHORT_SUMMARY.findall(text)


def _convert_to_traceback(lines: list[str]) -> list[str]:
    """Convert the `lines` of a pytest report to traceback frames and exceptions; return other reports unchanged.

    pytest's source listing is dropped, because its string literals could be mistaken for errors.
    """
    if not (exceptions := [line[1:].strip() for line in lines if line.startswith("E  ")]):
        return lines
    function, statement, frames = "", "", []
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        if definition := re.match(r" +def (\w+)\(", line):
            function = definition[1]
        elif line.startswith(">"):
            statement = line[1:]
        elif location := _PYTEST_LOCATION.match(line):
            frames.append(f'  File "{location[1]}", line {location[2]}, in {location[3] or function or "?"}')
            frames.append(f"    {(next_line if location[3] else statement).strip()}")
    return frames + exceptions
