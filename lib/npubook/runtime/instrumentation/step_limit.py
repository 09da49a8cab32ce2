"""Runs an upstream test in a forked process, limited by a count that does not depend on the host's speed or load."""

from __future__ import annotations

import _thread
import functools
import os
import random
import signal
import sys
import time
from collections.abc import Callable

import torch

from ..watchdog import MAX_CPU_SECONDS, limit_cpu_time, run_with_watchdog

STEP_LIMIT_EXIT_CODE = 9
TIMEOUT_EXIT_CODES = (-signal.SIGPROF, -signal.SIGKILL)
"""The exit codes after a time limit of the watchdog, or after the host ran out of memory."""
_MAX_SECONDS_PER_STEP = 20e-6
"""Raises the limit on the CPU time, a safety net against native code, for a high step limit."""
_POLL_SECONDS = 0.02
_STOP_MARGIN = 1000
"""The steps beyond the limit before the test is stopped, within which it completes what it was recording."""


class StepCounter:
    """Counts the steps of one thread, which are its calls of Python functions, against `max_step_count`."""

    def __init__(self, max_step_count: int) -> None:
        self.max_step_count = max_step_count
        # A native trace function is faster than one in Python, and Dynamo does not compile it. An `lru_cache` without
        # entries counts its calls, and the `__init__` of a tuple accepts any arguments and returns None.
        self._trace_function = functools.lru_cache(maxsize=0)(().__init__)  # type: ignore[misc]

    def is_exceeded(self, margin: int = 0) -> bool:
        """Return whether more than `max_step_count` plus `margin` steps were counted."""
        return self._trace_function.cache_info().misses > self.max_step_count + margin

    def start_counting(self, on_stop: Callable[[], None]) -> None:
        """Count this thread's steps. Soon after the limit, another thread calls `on_stop` and exits the process."""

        def stop_at_limit() -> None:
            """Wait until the limit is exceeded, call `on_stop`, and exit with `STEP_LIMIT_EXIT_CODE`."""
            while not self.is_exceeded(_STOP_MARGIN):
                time.sleep(_POLL_SECONDS)
            on_stop()
            os._exit(STEP_LIMIT_EXIT_CODE)

        _thread.start_new_thread(stop_at_limit, ())  # a test may inspect the threads that `threading` knows
        sys.settrace(self._trace_function)


def seed_generators() -> None:
    """Seed the default generators of `random`, torch's CPU backend and, if it is imported, NumPy."""
    random.seed(0)
    torch.default_generator.manual_seed(0)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(0)


def run_with_step_limit(
    function: Callable[[], int], counter: StepCounter, on_stop: Callable[[], None] = lambda: None
) -> int:
    """Call `function` with fixed seeds in a forked process, and return the exit code, which is normally its result.

    If the call exceeds the limit of `counter`, the code is `STEP_LIMIT_EXIT_CODE` even if it finished. The forked
    process calls `on_stop` before it exits, unless it crashes or times out. Then the code is negative.
    """

    def run_counted() -> int:
        """Call `function` under the limits, then `on_stop`; return the exit code."""
        limit_cpu_time(max(MAX_CPU_SECONDS, _MAX_SECONDS_PER_STEP * counter.max_step_count))
        seed_generators()
        counter.start_counting(on_stop)
        exit_code = function()
        sys.settrace(None)
        on_stop()
        return STEP_LIMIT_EXIT_CODE if counter.is_exceeded() else exit_code

    return run_with_watchdog(run_counted)
