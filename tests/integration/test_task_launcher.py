"""Host resources of a task: device locks, shared memory, temporary directories and setup scripts."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from execution_helpers import create_script_target
from npubook.execution import runner
from npubook.runtime.directories import get_cache_directory
from npubook.runtime.launcher import devices
from npubook.workspace.interpreter import Interpreter
from process_helpers import wait_until
from support import commit_files

SLEEPING_TASK = """
import sys
from pathlib import Path
from npubook.runtime.launcher.process import TaskLauncher
from npubook.runtime.protocol import RUN_TESTS
code = "import time; open('started', 'w'); time.sleep(99)"
request = {"device": "cpu", "target": {"kind": "script", "name": "t.py", "code": code}}
TaskLauncher(Path(sys.executable)).run_task(RUN_TESTS, request, timeout_seconds=99)
"""


def test_run_duration_excludes_wait_for_device_lock(mock_npu_setup, tmp_path):
    selection = runner.DeviceSelection("npu", variables={"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}, cards=("7",))
    interpreter, runs = Interpreter(Path(sys.executable), (mock_npu_setup,)), []
    thread = threading.Thread(
        target=lambda: runs.append(runner.run_target(interpreter, selection, create_script_target(""))[0])
    )
    with devices.lock_device(get_cache_directory(), "npu", ["7"]):
        thread.start()
        time.sleep(1)
        release_time = time.monotonic()
    thread.join()
    assert 0 < runs[0].duration_seconds <= time.monotonic() - release_time + 0.01


@pytest.mark.usefixtures("private_processes")
def test_forked_task_leaves_no_shared_memory_file():
    code = (
        "import glob, os, torch\ntorch.set_num_threads(2)\ntorch.ones(10**6).exp()\n"
        "print('FILES', *glob.glob(f'/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_*'))"
    )
    log = runner.run_target(
        Interpreter(Path(sys.executable)), runner.DeviceSelection("cpu"), create_script_target(code)
    )[1]
    paths = log.partition("FILES")[2].split()
    if not paths:
        pytest.skip("this build of torch does not use LLVM's OpenMP runtime")
    assert list(filter(os.path.exists, paths)) == []


def test_killed_launcher_leaves_no_temporary_directory(tmp_path):
    abandoned_directory = tmp_path / "npubook-tmp-4194305-abandoned"  # above the largest process id
    abandoned_directory.mkdir()
    with subprocess.Popen([sys.executable, "-c", SLEEPING_TASK], env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        wait_until(lambda: list(tmp_path.glob("*/work/started")))
        process.kill()
    wait_until(lambda: list(tmp_path.iterdir()) == [])


def test_setup_scripts_are_sourced_in_order(tmp_path):
    commit_files(tmp_path, {"a b.sh": 'export ORDER="first$#"', "c.sh": 'export ORDER="$ORDER second"'})
    interpreter = Interpreter(Path(sys.executable), (tmp_path / "a b.sh", tmp_path / "c.sh"))
    log = runner.run_target(
        interpreter, runner.DeviceSelection("cpu"), create_script_target("import os; print(os.environ['ORDER'])")
    )[1]
    assert log.strip() == "first0 second"
