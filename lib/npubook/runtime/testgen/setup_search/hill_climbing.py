"""Finds a valid call by changing one argument at a time, for as long as the API runs more lines before it fails."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any

from ..attempts import attempt_call
from ..call_spec import CallSpec
from ..executor import SnippetExecutor, exit_when_blocked
from ..inputs.candidates import CallGenerator
from ..literals import format_range_tensor
from ..live_api import LiveParameter

MAX_ATTEMPT_COUNT, MAX_START_COUNT = 600, 12
_SHAPES = ((2,), (4,), (2, 2), (2, 4), (4, 4), (2, 2, 4), (2, 4, 4), (2, 2, 4, 4), (2, 2, 2, 2), (2, 2, 4, 4, 4))
_SEQUENCES = tuple(str([item] * count) for item in (1, 2) for count in (1, 2, 3, 4, 6))
_SEQUENCE_TYPE = re.compile(r"(?i)list|sequence|tuple|shape|size|dims")


def list_replacements(generator: CallGenerator, parameter: LiveParameter) -> list[str]:
    """Return the generated values of `parameter`, and the tensors and integer lists that its annotation allows."""
    arguments, annotation = generator.argument_generator, parameter.annotation
    values = arguments.generate_values(parameter)[:12]
    if arguments.is_excluded(parameter) or set(values) == {"True", "False"}:
        return values
    if "Tensor" in annotation or any(value.startswith("torch.tensor(") for value in values):
        values += (str(format_range_tensor(shape)) for shape in _SHAPES)
    if not annotation or _SEQUENCE_TYPE.search(annotation):
        values += _SEQUENCES
    return list(dict.fromkeys(values))


def _measure_progress(generator: CallGenerator, call: CallSpec) -> float:
    """Run `call`, and return the last line of the API that it reaches, or infinity if it succeeds.

    A fraction is added for each line of the API's file that it runs.
    """
    code, lines = generator.api.code_object, set()

    def record_line(frame: Any, *_: Any) -> Any:
        """Add the current line of `frame` to `lines`, if it is in the file of the API."""
        if frame.f_code.co_filename != code.co_filename or frame.f_code.co_name == "<lambda>":
            return None
        lines.add((frame.f_code is code, frame.f_lineno))
        return record_line

    def trace_expression(executor: SnippetExecutor, expression: str) -> None:
        """Evaluate `expression` in `executor` with `record_line` as the trace function."""
        sys.settrace(record_line)
        try:
            executor.eval_expression(expression)
        finally:
            sys.settrace(None)

    if attempt_call(generator.api, generator.environment, call, trace_expression).error is None:
        return float("inf")
    own_lines = [line for is_own, line in lines if is_own]
    return max(own_lines, default=0) + len(lines) / 1000


def iter_climbed_calls(generator: CallGenerator) -> Iterator[CallSpec]:
    """Yield the first valid call that the generated calls lead to, if there is one. Run it in a forked process."""
    exit_when_blocked()
    starts = itertools.islice(generator.generate_calls(), MAX_START_COUNT)
    scores = {call: _measure_progress(generator, call) for call in starts if call.has_tensor_literal}
    columns = {item.name: list_replacements(generator, item) for item in generator.signatures[0]}
    expanded: set[CallSpec] = set()
    while len(scores) < MAX_ATTEMPT_COUNT and (calls := [call for call in scores if call not in expanded]):
        best = max(calls, key=scores.__getitem__)
        expanded.add(best)
        for name in filter(columns.__contains__, best.argument_names):
            for call in (best.bind_argument(name, value) for value in columns[name]):
                if call not in scores:
                    scores[call] = _measure_progress(generator, call)
                if scores[call] == float("inf"):
                    yield call
                    return
