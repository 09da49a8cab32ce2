"""Stops a forked process that loops or blocks, by limits that do not depend on the load of the host.

The work of the process is divided into steps. A step is limited by its CPU time and by the time in which all threads,
also of its descendants, sleep. The time in which a thread waits for a core or for the disk counts towards neither.
"""

from __future__ import annotations

import contextlib
import glob
import os
import select
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .isolation import start_child

MAX_CPU_SECONDS = 20
"""The default limit on the CPU time of a step."""
MAX_SLEEP_SECONDS = 8
"""The limit on the total time that a step sleeps."""
POLL_SECONDS = 0.1
_MESSAGE_FORMAT = struct.Struct("d")
"""A message starts a step. It is the new limit on the idle time, or 0 to keep the limit."""
_watchdog_descriptors: list[int] = []
"""The last one is the pipe to the watchdog of this process."""


class ThreadUsage(NamedTuple):
    """Whether a thread sleeps, as opposed to running or waiting for a core or the disk, and its CPU time in ticks."""

    is_sleeping: bool
    tick_count: int


def read_thread_usage(process_ids: Iterable[int | str]) -> list[ThreadUsage]:
    """Return the usage of each living thread of `process_ids`. Outside Linux, an entry is a process, without ticks."""
    usage = []
    for process_id in process_ids:
        if sys.platform != "linux":
            with contextlib.suppress(OSError):
                state = subprocess.run(["ps", "-o", "state=", "-p", str(process_id)], capture_output=True).stdout
                usage.append(ThreadUsage(state.lstrip()[:1] in (b"S", b"I"), 0))
        for path in sorted(glob.glob(f"/proc/{process_id}/task/*/stat")):
            with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                if fields[0] != b"Z":
                    usage.append(ThreadUsage(fields[0] in b"ST", int(fields[11]) + int(fields[12])))
    return usage


def _list_process_tree(process_id: int) -> list[int]:
    """Return `process_id` and its descendants, as far as the kernel lists them."""
    process_ids = [process_id]
    for parent_id in process_ids:  # breadth first: the list grows
        for path in sorted(glob.glob(f"/proc/{parent_id}/task/*/children")):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                process_ids += map(int, file.read().split())
    return process_ids


class SleepTimer:
    """Measures from samples of their usage how long a group of threads sleeps.

    Attributes:
        sleep_seconds: The total time before samples in which all threads sleep.
        idle_seconds: The time for which they have been sleeping without using the CPU.
    """

    def __init__(self) -> None:
        """Start both times at zero."""
        self.sleep_seconds = self.idle_seconds = 0.0
        self._previous_usage: list[ThreadUsage] = []
        self._previous_time = time.monotonic()

    def add_sample(self, usage: list[ThreadUsage]) -> None:
        """Update both times with the current `usage`. A sample that is late counts as at most two poll intervals."""
        now = time.monotonic()
        is_sleeping = bool(usage) and all(item.is_sleeping for item in usage)
        seconds = min(now - self._previous_time, 2 * POLL_SECONDS) * is_sleeping
        self.sleep_seconds += seconds
        self.idle_seconds = self.idle_seconds + seconds if is_sleeping and usage == self._previous_usage else 0
        self._previous_usage, self._previous_time = usage, now


def limit_cpu_time(seconds: float) -> None:
    """Terminate this process once it has used a further `seconds` of CPU time. Its forks do not inherit the limit."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def _restart_sleep_timer() -> None:
    """Have the watchdog of this process, if it has one, measure its sleep from now."""
    if _watchdog_descriptors:
        os.write(_watchdog_descriptors[-1], _MESSAGE_FORMAT.pack(0))


def start_step(cpu_seconds: float = MAX_CPU_SECONDS) -> None:
    """Start the next step of this process, which `run_with_watchdog` forked, with a limit of `cpu_seconds`."""
    limit_cpu_time(cpu_seconds)
    _restart_sleep_timer()


def limit_idle_time(seconds: float) -> None:
    """Have this process, which `run_with_watchdog` forked, killed once it sleeps for `seconds` without CPU use."""
    os.write(_watchdog_descriptors[-1], _MESSAGE_FORMAT.pack(seconds))


def run_with_watchdog(function: Callable[[], object]) -> int:
    """Call `function` as the first step of a forked process, and wait until that exits or exceeds a limit.

    Return the exit code as `run_in_child` does: `-SIGPROF` after the CPU limit, and `-SIGKILL` after a sleep limit.
    """
    read_descriptor, write_descriptor = os.pipe()

    def run_first_step() -> object:
        """Register the pipe, limit the CPU time, and return the result of `function`."""
        _watchdog_descriptors.append(write_descriptor)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)  # an inherited Python handler cannot stop native code
        limit_cpu_time(MAX_CPU_SECONDS)
        return function()

    child_id = start_child(run_first_step)
    os.close(write_descriptor)
    timer, max_idle_seconds = SleepTimer(), float(MAX_SLEEP_SECONDS)
    with open(read_descriptor, "rb", buffering=0) as pipe:
        while timer.sleep_seconds < MAX_SLEEP_SECONDS and timer.idle_seconds < max_idle_seconds:
            if select.select([pipe], [], [], POLL_SECONDS)[0]:
                if not (messages := pipe.read(256 * _MESSAGE_FORMAT.size)):
                    break
                for (seconds,) in _MESSAGE_FORMAT.iter_unpack(messages):
                    max_idle_seconds = seconds or max_idle_seconds
                timer = SleepTimer()
            elif (status := os.waitpid(child_id, os.WNOHANG))[0]:  # a descendant keeps the pipe open
                return os.waitstatus_to_exitcode(status[1])
            else:
                timer.add_sample(read_thread_usage(_list_process_tree(child_id)))
                _restart_sleep_timer()  # waiting for a child that has its own limits is not being blocked
        else:
            os.kill(child_id, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
