"""Generates the case of an API whose result differs between calls, such as a generator of identifiers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .call_spec import CallSpec
from .cases import CandidateCase
from .executor import SnippetEnvironment, SnippetExecutor

SAMPLE_COUNT = 64
_CHARACTER_CLASSES = ("[0-9]", "[0-9a-f]", "[0-9A-F]", "[0-9A-Za-z]")
_SEPARATOR = re.compile(r"([-_.:])")


def _infer_field_pattern(fields: Sequence[str]) -> str | None:
    """Return the narrowest pattern for the samples `fields` of one part of a string, or None if there is none."""
    lengths = set(map(len, fields))
    if len(set(fields)) == 1 and not re.search(r"[^A-Za-z_.:-]", fields[0]):
        return fields[0].replace(".", "[.]")
    quantifier = f"{{{lengths.pop()}}}" if len(lengths) == 1 and not "".join(fields).isdigit() else "+"
    patterns = (name + quantifier for name in _CHARACTER_CLASSES)
    return next((pattern for pattern in patterns if all(re.fullmatch(pattern, field) for field in fields)), None)


def infer_pattern(samples: Sequence[str]) -> str | None:
    """Return a regular expression that matches the whole of each of `samples`, or None if they have no common format.

    A decimal number may have any length, since it may be a counter, a time or a process ID.
    """
    rows = list(map(_SEPARATOR.split, samples))
    patterns = list(map(_infer_field_pattern, zip(*rows)))
    is_common = len(set(map(len, rows))) == 1 and None not in patterns
    return f"^{''.join(filter(None, patterns))}$" if is_common else None


def generate_varying_result_case(environment: SnippetEnvironment, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case for the format of the string from `call`, if each repetition gives another. Run it in a fork."""
    with SnippetExecutor(environment) as executor:
        executor.run_lines(call.setup_lines)
        samples = [executor.eval_expression(call.expression)]
        while isinstance(samples[-1], str) and len(set(samples)) == len(samples) < SAMPLE_COUNT:
            samples.append(executor.eval_expression(call.expression))
    if len(samples) == SAMPLE_COUNT and (pattern := infer_pattern(samples)):
        checks = (f'self.assertRegex(result, "{pattern}")', f"self.assertNotEqual({call.expression}, result)")
        body = (*call.setup_lines, *[""] * bool(call.setup_lines), f"result = {call.expression}", "", *checks)
        label = "returns_new_string_of_fixed_format"
        yield CandidateCase("basic", body, ("text",), ("noop", "wrong"), call.origin, label=label)
