"""Makes `time.sleep` in library code advance the clocks instead of waiting, so that a retry loop takes no time."""

from __future__ import annotations

import functools
import os
import sys
import time
import types
from collections.abc import Callable
from typing import Any

MAX_SKIPPED_SECONDS = 2
"""The limit on the skipped sleep of one test or trial call."""
_CLOCK_NAMES = ("time", "monotonic", "perf_counter")
_sleep = time.sleep


class SleepLimitError(BaseException):
    """The skipped sleep exceeds `MAX_SKIPPED_SECONDS`. It is no `Exception`, which a retry loop would catch."""


class _SkippedTime:
    """The `total_seconds` that this process has skipped, and those that it had skipped when its test started."""

    total_seconds = start_seconds = 0.0


def reset_sleep_limit() -> None:
    """Give the next test or trial call of this process `MAX_SKIPPED_SECONDS`."""
    _SkippedTime.start_seconds = _SkippedTime.total_seconds


def _offset_clock(read_clock: Callable[[], float]) -> Callable[[], float]:
    """Return a version of `read_clock` that includes the skipped time."""
    return functools.wraps(read_clock)(lambda: read_clock() + _SkippedTime.total_seconds)


def _has_one_thread() -> bool:
    """Return whether this process is known to have no other thread, Python or native, to wait for."""
    return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1


@functools.wraps(_sleep)
def _skip_sleep(seconds: Any) -> None:
    """Skip `seconds` if torch's code sleeps in the only thread, and otherwise sleep. Raises `SleepLimitError`."""
    is_library_code = str(sys._getframe(1).f_globals.get("__name__")).startswith("torch.")
    if not (is_library_code and isinstance(seconds, (int, float)) and seconds > 0 and _has_one_thread()):
        _sleep(seconds)
        return
    for name in () if _SkippedTime.total_seconds else _CLOCK_NAMES:
        if isinstance(read_clock := getattr(time, name), types.BuiltinFunctionType):  # unless a test has patched it
            setattr(time, name, _offset_clock(read_clock))
    _SkippedTime.total_seconds += seconds
    if _SkippedTime.total_seconds - _SkippedTime.start_seconds > MAX_SKIPPED_SECONDS:
        raise SleepLimitError(f"slept for more than {MAX_SKIPPED_SECONDS} s")


def install_sleep_skipping() -> None:
    """Replace `time.sleep` in this process, which must be unable to fork."""
    time.sleep = _skip_sleep
