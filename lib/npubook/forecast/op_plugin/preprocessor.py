"""Removes comments, directives and the code of other torch releases from op-plugin's C++, keeping line numbers."""

import re

from npubook.forecast.cpp.lexer import keep_line_breaks, remove_comments
from npubook.forecast.cpp.syntax import MalformedSourceError
from npubook.model.names import Release

_DIRECTIVE_PATTERN = re.compile(r"\n[ \t]*#[ \t]*(\w*)((?:[^\n\\]|\\.?)*)", re.DOTALL)
_VERSION_RANGE_PATTERN = re.compile(r"(!?)\s*VERSION_BETWEEN\(\s*(\w+)\s*,\s*(\w+)\s*\)")
_NEWEST_SERIES = (999, 0)


def _parse_version_macro(name: str) -> tuple[int, ...]:
    """Return the series of a macro such as `V2R7`; any other name stands for the newest series."""
    match = re.fullmatch(r"V(\d{1,3})R(\d{1,3})", name)
    return (int(match[1]), int(match[2])) if match else _NEWEST_SERIES


def _evaluate_directive(directive: str, condition: str, release: Release) -> bool:
    """Return whether the branch of `#directive condition` is compiled. Only 0 and other releases exclude one."""
    if directive == "ifdef" or condition.strip() == "0":
        return False
    match = _VERSION_RANGE_PATTERN.fullmatch(condition.strip())
    if match is None:
        return True
    series = release.series or _NEWEST_SERIES
    return (_parse_version_macro(match[2]) <= series <= _parse_version_macro(match[3])) != bool(match[1])


def preprocess_source(text: str, release: Release) -> str:
    """Return the code in `text` that is compiled for `release`, or for the newest one if it is empty.

    Raises `MalformedSourceError` if the conditional directives are unbalanced.
    """
    text = "\n" + remove_comments(text, keep_literals=True)
    parts: list[str] = []
    branches: list[list[bool]] = []  # for each open `#if`, whether each of its branches so far is compiled
    offset = 0
    for match in _DIRECTIVE_PATTERN.finditer(text):
        code, offset = text[offset : match.start()], match.end()
        parts += code if all(group[-1] for group in branches) else keep_line_breaks(code), keep_line_breaks(match[0])
        if match[1] in ("if", "ifdef", "ifndef"):
            branches.append([_evaluate_directive(match[1], match[2], release)])
        elif match[1] in ("elif", "else", "endif") and not branches:
            raise MalformedSourceError(f"#{match[1]} has no #if")
        elif match[1] in ("elif", "else"):
            branches[-1].append(not any(branches[-1]) and _evaluate_directive(match[1], match[2], release))
        elif match[1] == "endif":
            branches.pop()
    if branches:
        raise MalformedSourceError("#if has no #endif")
    return "".join([*parts, text[offset:]])[1:]
