"""The limits on loops and on library sleeps, which end a runaway test by a count instead of a timeout."""

import ast
import subprocess
import sys

import pytest

from npubook.runtime.testgen.loop_limits import MAX_ITERATION_COUNT, limit_loops

RETRY_PROGRAM = """
import time
from npubook.runtime.testgen.skipped_sleep import SleepLimitError, install_sleep_skipping

install_sleep_skipping()
library = {"__name__": "torch.retry", "time": time, "attempts": []}
start_seconds, start_nanoseconds = time.monotonic(), time.monotonic_ns()
try:
    exec("while True:\\n    attempts.append(None)\\n    time.sleep(0.75)", library)
except SleepLimitError:
    real_seconds = (time.monotonic_ns() - start_nanoseconds) / 1e9
    print(len(library["attempts"]), round(time.monotonic() - start_seconds - real_seconds, 1))
"""


def compile_limited_function(body):
    module, namespace = ast.parse(f"def run(items):\n    {body}"), {}
    limit_loops(module.body[0])
    exec(compile(ast.fix_missing_locations(module), "<test>", "exec"), namespace)
    return namespace["run"]


@pytest.mark.parametrize("body", ["while items: items.append(0)", "for item in items: items.append(item)"])
def test_infinite_loop_raises(body):
    items = [0]
    with pytest.raises(RecursionError):
        compile_limited_function(body)(items)
    assert len(items) - MAX_ITERATION_COUNT in (1, 2)


def test_loop_over_long_list_is_complete():
    items = list(range(3 * MAX_ITERATION_COUNT))
    assert compile_limited_function("for item in items: pass\n    return item")(items) == items[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_library_sleep_advances_clock_until_limit():
    attempt_count, skipped_seconds = subprocess.check_output([sys.executable, "-c", RETRY_PROGRAM], text=True).split()
    assert (int(attempt_count), float(skipped_seconds)) == (3, pytest.approx(2.25, abs=0.2))
