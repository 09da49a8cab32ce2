"""Replaces the captured literals that differ between two runs of a workload, such as times and random identifiers."""

from __future__ import annotations

import re
from dataclasses import replace

from ..call_spec import CallSpec, Setup
from .capture import Capture

_LITERAL = re.compile(r'("[^"\n]*"|(?<![\w.])\d+(?:\.\d+)?(?:e-?\d+)?)')


def _merge_sources(first: Setup, second: Setup) -> Setup | None:
    """Return `first` with a counted value for each literal that `second` has otherwise; None if other text differs."""
    first_parts, second_parts = (_LITERAL.split("\0".join(sources)) for sources in (first, second))
    if first_parts[::2] != second_parts[::2]:
        return None
    ordinals: dict[tuple[str, str], int] = {}
    for index, pair in enumerate(zip(first_parts, second_parts)):
        if pair[0] != pair[1]:
            ordinal = ordinals.setdefault(pair, len(ordinals) + 1)
            first_parts[index] = f'"id{ordinal}"' if pair[0][0] == '"' else str(ordinal * 10)
    return tuple("".join(first_parts).split("\0")) if first else ()


def _merge_calls(first: CallSpec, second: CallSpec) -> CallSpec | None:
    """Return `first` with its setup and arguments merged with those of `second`, or None if they do not correspond."""
    sources = [(*call.setup, *(argument.value for argument in call.arguments or ())) for call in (first, second)]
    if (merged := _merge_sources(*sources)) is None:
        return None
    setup, values = merged[: len(first.setup)], merged[len(first.setup) :]
    arguments = tuple(replace(argument, value=value) for argument, value in zip(first.arguments or (), values))
    return first.copy_with(setup=setup, arguments=first.arguments and arguments)


def has_unstable_literal(capture: Capture, workload: Setup) -> bool:
    """Return whether `capture` has a literal with several digits that `workload` lacks, which may differ by run."""
    calls = [*capture.calls, *capture.resumed_calls, *capture.dependent_calls]
    code = "\n".join([*(call.source for call in calls), *map("\n".join, capture.receiver_setups)])
    literals = set(_LITERAL.findall(code)).difference(_LITERAL.findall("\n".join(workload)))
    return any(sum(map(str.isdigit, literal)) > 2 for literal in literals)


def merge_captures(first: Capture, second: Capture) -> Capture:
    """Return the inputs that `first` and `second`, from two runs of one workload, have in common."""
    return replace(
        first,
        calls=list(filter(None, map(_merge_calls, first.calls, second.calls))),
        resumed_calls=list(filter(None, map(_merge_calls, first.resumed_calls, second.resumed_calls))),
        dependent_calls=list(filter(None, map(_merge_calls, first.dependent_calls, second.dependent_calls))),
        receiver_setups=list(filter(None, map(_merge_sources, first.receiver_setups, second.receiver_setups))),
    )
