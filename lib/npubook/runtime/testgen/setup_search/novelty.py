"""Selects the valid calls that are worth observing, which costs many times more than running them."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

from ..attempts import CallAttempt, attempt_call
from ..call_spec import CallSpec
from ..executor import SnippetEnvironment, SnippetExecutor, map_in_isolation
from ..live_api import LiveApi

MAX_TRACED_FRAME_COUNT, MAX_REPEAT_COUNT = 4, 12
MAX_FIRST_COUNT, MAX_TOTAL_COUNT = 4, 10
"""The limits on the calls with one path: in the first list that has it, and in all, of which each other adds one."""


class _TracedAttempt(NamedTuple):
    """An `attempt`, the `path` that it took, and whether it is valid and within the limit for that path."""

    attempt: CallAttempt
    path: Hashable
    is_selected: bool
    is_counted: bool = False
    """It counts towards the end of the run: it is selected, or `MAX_REPEAT_COUNT` others took its path before."""


def _trace_expression(executor: SnippetExecutor, expression: str) -> Hashable:
    """Evaluate `expression`, and return the lines of the first frames of torch that it runs with its kind of result.

    A generator that it returns is run, and so is a context manager that wraps one.
    """
    lines, frame_counter = set(), itertools.count()

    def record_line(frame: Any, *_: Any) -> Any:
        """Add the current line of `frame` to `lines`."""
        lines.add((frame.f_code.co_name, frame.f_lineno))
        return record_line

    def select_frame(frame: Any, *_: Any) -> Any:
        """Return `record_line` for one of the first frames of torch, otherwise None."""
        is_own = str(frame.f_globals.get("__name__")).startswith("torch")
        return record_line if is_own and next(frame_counter) < MAX_TRACED_FRAME_COUNT else None

    sys.settrace(select_frame)
    try:
        value = executor.eval_expression(expression)
        with contextlib.suppress(Exception):
            if inspect.isgenerator(value):
                value = list(itertools.islice(value, 50))
            elif isinstance(value, contextlib._GeneratorContextManager):
                with value:
                    pass
    finally:
        sys.settrace(None)
    is_empty = type(value) in (bool, int, str, list, tuple, dict, set) and not value
    return frozenset(lines), type(value).__name__, is_empty


class PathLimiter:
    """Runs calls of the Python function `api`, and limits how many of those that take one path are selected."""

    def __init__(self, api: LiveApi, environment: SnippetEnvironment) -> None:
        """Store the arguments. No path is known yet."""
        self.api, self.environment = api, environment
        self._counts: Counter[Hashable] = Counter()

    def forget_paths(self) -> None:
        """Select the next calls as if none had been run."""
        self._counts.clear()

    def run_calls(self, calls: list[CallSpec], max_count: int) -> list[CallAttempt]:
        """Run `calls` in a forked process until `max_count` are counted, and return the selected and failed ones."""
        new_counts: Counter[Hashable] = Counter()

        def run_call(call: CallSpec) -> _TracedAttempt:
            """Run `call`, and count its path if it is valid."""
            paths = []
            attempt = attempt_call(
                self.api, self.environment, call, lambda *args: paths.append(_trace_expression(*args))
            )
            if attempt.error is not None:
                return _TracedAttempt(attempt, None, False)
            new_counts[paths[0]] += 1
            old_count, new_count = self._counts[paths[0]], new_counts[paths[0]]
            limit = min(1, MAX_TOTAL_COUNT - old_count) if old_count else MAX_FIRST_COUNT
            return _TracedAttempt(attempt, paths[0], new_count <= limit, not limit < new_count <= MAX_REPEAT_COUNT)

        attempts = map_in_isolation(run_call, calls, lambda item: item.is_counted, max_count)
        self._counts.update(item.path for item in attempts if item.is_selected)
        return [item.attempt for item in attempts if item.is_selected or item.attempt.error is not None]
