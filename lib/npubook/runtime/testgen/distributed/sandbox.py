"""Runs code that forks ranks or starts a server, collects what all its processes report, and detects deadlocks."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ... import audit_hook, isolation, watchdog
from ...loopback import restrict_to_loopback

MAX_CPU_SECONDS = MAX_SLEEP_SECONDS = 40
"""The limits on the CPU time of each process, and on the time in which all of them sleep."""
MAX_IDLE_SECONDS = 1
"""The time without a runnable thread or any CPU usage that counts as a deadlock."""
_POLL_SECONDS = 0.02
Report = Callable[[Any], object]


def run_in_sandbox(function: Callable[[Report], object], starts_program: bool) -> list[Any]:
    """Call `function` in a forked process, and return the items that it and its forks pass to its argument.

    The processes can reach only loopback, and signal only each other. Unless `starts_program`, they cannot start
    programs, nor write outside a temporary directory.
    All are killed when `function` ends, deadlocks or exceeds a limit.
    """
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("a+b") as file:
        id_path = Path(directory, "process-ids")
        id_path.touch()
        if (child_id := os.fork()) == 0:
            try:
                _enter_sandbox(os.path.realpath(directory), id_path, starts_program)
                function(lambda item: isolation.write_item(file, item))
            finally:
                os._exit(0)
        # A server program is not observed, so its clients may be idle for longer.
        _wait_for_exit(child_id, id_path, MAX_IDLE_SECONDS * (3 if starts_program else 1))
        return isolation.read_items(file)


def _enter_sandbox(directory: str, id_path: Path, starts_program: bool) -> None:
    """Give this process its own process group and `directory`, restrict it, and list its forks in `id_path`."""
    os.setpgid(0, 0)
    isolation.discard_output(1, 2)
    os.mkdir(working_directory := os.path.join(directory, "work"))
    os.chdir(working_directory)
    tempfile.tempdir = directory
    audit_hook.install_hook(None if starts_program else directory)
    sys.addaudithook(_deny_foreign_signal)
    isolation.limit_resources()
    watchdog.limit_cpu_time(MAX_CPU_SECONDS)
    os.register_at_fork(after_in_child=lambda: watchdog.limit_cpu_time(MAX_CPU_SECONDS))
    restrict_to_loopback("cpu")
    descriptor = os.open(id_path, os.O_WRONLY | os.O_APPEND)
    os.register_at_fork(after_in_child=lambda: os.write(descriptor, f"{os.getpid()} ".encode()))


def _deny_foreign_signal(event: str, arguments: tuple[Any, ...]) -> None:
    """Raise `PermissionError` if the audit `event` sends a signal to anything but one process of this process group."""
    if event == "os.killpg" or (event == "os.kill" and (arguments[0] <= 0 or os.getpgid(arguments[0]) != os.getpgrp())):
        raise PermissionError(f"refused by npubook: {event} of {arguments[0]}")


def _wait_for_exit(child_id: int, id_path: Path, max_idle_seconds: float) -> None:
    """Wait until `child_id` exits, sleeps for `MAX_SLEEP_SECONDS` or is idle for `max_idle_seconds`; kill its group.

    If it has living forks, which `id_path` lists, they decide whether it is idle, because their parent polls them.
    """
    timer = watchdog.SleepTimer()
    while not os.waitid(os.P_PID, child_id, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if timer.sleep_seconds >= MAX_SLEEP_SECONDS or timer.idle_seconds >= max_idle_seconds:
            break
        time.sleep(_POLL_SECONDS)
        process_ids = id_path.read_text().split()
        timer.add_sample(watchdog.read_thread_usage(process_ids) or watchdog.read_thread_usage([child_id]))
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child_id, signal.SIGKILL)
    os.waitpid(child_id, 0)
