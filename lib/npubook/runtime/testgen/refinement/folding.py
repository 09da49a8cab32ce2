"""Folds the cases that differ only in the arguments and the result of one call into one test with a line for each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ..cases import CandidateCase
from .tracing import Lines, split_setup

_SINGLE_ASSERTION = re.compile(r"\n?result = (.*)\n\n(self\.assert(?:Equal|Is|IsNone)\((?:str\()?)result(\)?[,)].*)")
_SINGLE_VALUE_OUTCOME = re.compile(r"^returns_(True|False|zero|none|empty_\w+|expected_number)$")
_VAGUE_LABEL = re.compile(r"with_other_|$")
"""Matches the labels that name no branch or boundary."""


def _split_case(case: CandidateCase) -> tuple[Lines, str] | None:
    """Return the setup of `case` and its only assertion with the call inlined, or None if it has another form."""
    setup, rest = ((), case.body) if case.body[0].startswith("result = ") else split_setup(case.body)
    match = _SINGLE_ASSERTION.fullmatch("\n".join(rest))
    return (setup, f"{match[2]}{match[1]}{match[3]}") if match and "result" not in match[3] else None


def fold_cases(cases: Sequence[CandidateCase]) -> list[CandidateCase]:
    """Return `cases` with each vaguely labelled one merged into the first that calls the same method on its setup."""
    folded: list[CandidateCase] = []
    hosts: dict[tuple[Lines, str], tuple[int, list[str]]] = {}
    for case in cases:
        parts = _split_case(case) if case.scenario in ("basic", "branch", "method", "other_inputs") else None
        if parts is None or case.summary or not _VAGUE_LABEL.match(case.label):
            folded.append(case)
            continue
        index, lines = hosts.setdefault((parts[0], case.subject), (len(folded), []))
        lines.append(parts[1])
        if index == len(folded):
            folded.append(case)
        else:
            body = (*parts[0], *[""] * bool(parts[0]), *dict.fromkeys(lines))
            outcome = _SINGLE_VALUE_OUTCOME.sub("returns_expected_values", folded[index].outcome)
            folded[index] = replace(folded[index], body=body, outcome=outcome)
    return folded
