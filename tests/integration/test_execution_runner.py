"""Running a script on the CPU: its status, the time and output limits, and process cleanup."""

import os
import re
import sys
from pathlib import Path

import pytest

from execution_helpers import create_script_target
from npubook.execution import runner
from npubook.workspace.interpreter import Interpreter

SCRIPT_TEMPLATE = "import ctypes, time, unittest\nclass T(unittest.TestCase):\n    def {}\nunittest.main()\n"


@pytest.mark.parametrize(
    ("method", "status", "test_count"),
    [
        ("test_a(self): self.assertEqual(1, 2)", "failed", 1),
        ("test_a(self):\n        with self.subTest(): self.fail()", "failed", 1),
        ("test_a(self): self.skipTest('no')", "skipped", 0),
        ("helper(self): pass", "skipped", 0),
        ("test_a(self): import os; os._exit(0)", "crashed", 0),
    ],
)
def test_run_status_of_script_without_passed_test(method, status, test_count):
    code = SCRIPT_TEMPLATE.format(method)
    target = create_script_target(code)
    run, _ = runner.run_target(Interpreter(Path(sys.executable)), runner.DeviceSelection("cpu"), target)
    assert run.status == status
    assert run.tests == test_count


def test_traceback_omits_installation_directory():
    target = create_script_target("raise ValueError('at import')")
    _, log = runner.run_target(Interpreter(Path(sys.executable)), runner.DeviceSelection("cpu"), target)
    assert 'File "<npubook>/tasks/run_tests.py"' in log
    assert str(Path(runner.__file__).parents[1]) not in log


def test_fallback_warning_adds_caveat():
    code = SCRIPT_TEMPLATE.format(
        "test_a(self): print('aten::x is not supported and will fall back to run on the CPU')"
    )
    target = create_script_target(code)
    run, _ = runner.run_target(Interpreter(Path(sys.executable)), runner.DeviceSelection("cpu"), target)
    assert run.status == "passed"
    assert run.caveats == ("cpu_fallback",)


SPAWNING_METHOD = """test_a(self):
        import os, subprocess
        if (child := os.fork()) == 0:
            os.setsid()
            time.sleep(99)
        daemon = subprocess.Popen(["sleep", "99"], start_new_session=True, env={})
        print("PIDS", os.getpid(), child, daemon.pid)
        """


@pytest.mark.parametrize(
    ("last_statement", "problem"),
    [
        ("pass", ""),
        ("ctypes.string_at(0)", "killed by SIGSEGV"),
        ("ctypes.PyDLL(None).sleep(99)", "stopped at the time limit"),
        ("while True: print('x' * 100000)", "stopped after 20 MB"),
    ],
    ids=["returns", "segfaults", "hangs holding the GIL", "exceeds the output limit"],
)
@pytest.mark.usefixtures("private_processes")
def test_run_leaves_no_process(last_statement, problem):
    code = SCRIPT_TEMPLATE.format(SPAWNING_METHOD + last_statement)
    target = create_script_target(code)
    timeout_seconds = 8 if "time limit" in problem else 120
    run, log = runner.run_target(
        Interpreter(Path(sys.executable)), runner.DeviceSelection("cpu"), target, timeout_seconds
    )
    assert run.status == ("crashed" if problem else "passed")
    assert (run.problem or "").startswith(problem)
    assert len(run.log) < 100_000
    for pid in re.search(r"PIDS (\d+) (\d+) (\d+)", log).groups():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.mark.usefixtures("private_processes")
def test_new_process_collects_garbage_of_script_and_skips_objects_of_torch():
    code = (
        "import gc, torch\nown_list = []\ntracked_ids = set(map(id, gc.get_objects()))\n"
        "print(gc.isenabled(), id(own_list) in tracked_ids, id(torch.nn.Module) in tracked_ids)"
    )
    target = create_script_target(code)
    _, log = runner.run_target(Interpreter(Path(sys.executable)), runner.DeviceSelection("cpu"), target)
    assert log.split() == ["True", "True", "False"]
