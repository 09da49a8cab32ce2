"""Forked workers of a batch."""

import sys
from collections import deque

from npubook.batch.process_pool import run_in_processes
from npubook.workflow.progress import report_step
from support import run_npubook

INTERRUPTED_FORK = """
import os, signal
from npubook.batch.process_pool import map_parallel
signal.signal(signal.SIGINT, signal.default_int_handler)
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
print(list(map_parallel([1], str)))
"""


def test_interrupt_during_fork_stops_batch():
    result = run_npubook(INTERRUPTED_FORK, program=(sys.executable, "-c"))
    assert result.out == ""
    assert result.err.endswith("KeyboardInterrupt\n")


def test_steps_of_a_worker_reach_the_parent_and_end_with_it():
    @report_step("planning")
    def double_item(item):
        with report_step("generating"):
            return item * 2

    displays = []
    assert list(run_in_processes(deque([4]), double_item, 1, 60, displays.append)) == [(4, 8)]
    assert [step for display in displays for _, step in display][:3] == ["planning", "generating", "planning"]
    assert displays[-1] == []
