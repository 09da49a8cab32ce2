"""The limits on a forked process, which count CPU time and sleep instead of wall-clock time."""

import signal
import subprocess
import sys

import pytest

from npubook.runtime import watchdog
from npubook.runtime.watchdog import SleepTimer, ThreadUsage

PROGRAM = """
import time
from npubook.runtime import watchdog

def compute_beyond_idle_limit():
    watchdog.limit_idle_time(0.1)
    while time.process_time() < 0.3:
        pass
    return 7

def loop():
    watchdog.start_step(0.05)
    while True:
        pass

def block():
    watchdog.limit_idle_time(0.1)
    time.sleep(60)

print(*map(watchdog.run_with_watchdog, (compute_beyond_idle_limit, loop, block)))
"""
ASLEEP, RUNNABLE = ThreadUsage(True, 5), ThreadUsage(False, 5)


def test_exit_code_shows_which_limit_was_exceeded():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert list(map(int, output.split())) == [7, -signal.SIGPROF, -signal.SIGKILL]


@pytest.mark.parametrize(
    ("samples", "expected_seconds"),
    [
        ([[ASLEEP]] * 3, (0.6, 0.4)),
        ([[RUNNABLE]] * 3, (0, 0)),
        ([[ASLEEP, RUNNABLE]] * 3, (0, 0)),
        ([[ASLEEP], [ASLEEP], [ThreadUsage(True, 6)]], (0.6, 0)),
    ],
    ids=["blocked", "starved", "starved worker thread", "polling"],
)
def test_waiting_for_a_core_is_not_sleep(monkeypatch, samples, expected_seconds):
    late_times = iter(range(0, 100, 10))
    monkeypatch.setattr(watchdog, "time", type("Clock", (), {"monotonic": late_times.__next__}))
    timer = SleepTimer()
    for usage in samples:
        timer.add_sample(usage)
    assert (timer.sleep_seconds, timer.idle_seconds) == pytest.approx(expected_seconds)
