"""Removes the assertions that another one implies, or that an earlier test of the file already makes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence

from ..cases import CandidateCase
from .tracing import Lines

MIN_REPEATED_COUNT = 2
"""The number of a test's assertions that must repeat earlier ones for them to be removed."""
_ESSENTIAL_ASSERTION = re.compile(
    r"self\.assert(?!IsInstance)\w+\((len\()?(result|output)(\[\d\])?[,)]|.*(device.type|\(result.*torch\.tensor)"
)
"""An assertion on the result as a whole, on one of its items or tensors, or on a device, which belongs to each test."""


def _split_assertions(body: Lines) -> tuple[Lines, Lines]:
    """Return `body` without the assertions with which it ends, and those assertions."""
    count = len(list(itertools.takewhile(lambda line: line.startswith("self.assert"), reversed(body))))
    return body[: len(body) - count], body[len(body) - count :]


def _is_implied(line: str, assertions: Sequence[str]) -> bool:
    """Return whether `line` checks a container's length, item or `repr`, and `assertions` its value."""
    match = re.match(r"self\.assertEqual\((?:(?:len|repr)\(([\w.]+)\)|([\w.]+)\[\d\]),", line)
    if not match:
        return False
    name = re.escape(match[1] or match[2])
    views = [name, rf"(str|list)\({name}\)", *[rf"\[.* in {name}\]"] * bool(match[1])]
    return any(re.match(rf"self\.assertEqual\({view},", other) for view in views for other in assertions)


def trim_assertions(cases: Mapping[str, CandidateCase], bodies: Mapping[str, Lines]) -> dict[str, Lines]:
    """Return the `bodies` of `cases`, by name, without implied assertions and without blocks of repeated ones.

    A test keeps its repeated assertions if it has no others, and always those that were added to kill a mutant.
    """
    trimmed: dict[str, Lines] = {}
    earlier_lines: set[tuple[str, str]] = set()
    for name, case in cases.items():
        statements, lines = _split_assertions(bodies[name])
        needed = [line for line in lines if line in case.spare_assertions or not _is_implied(line, lines)]
        repeated = [line for line in needed if (case.callee_name, line) in earlier_lines]
        removed = [line for line in repeated if not (_ESSENTIAL_ASSERTION.match(line) or line in case.spare_assertions)]
        if len(removed) >= MIN_REPEATED_COUNT and len(repeated) < len(needed):
            needed = [line for line in needed if line not in removed]
        earlier_lines.update((case.callee_name, line) for line in needed)
        trimmed[name] = (*statements, *needed)
    return trimmed
