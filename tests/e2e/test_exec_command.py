"""`npubook exec`."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support import run_npubook, write_workspace

REPORTING_SCRIPT = """
import json, os, signal, sys
variables = [os.getenv(name) for name in ("FROM_SETUP", "TORCH_DEVICE_BACKEND_AUTOLOAD", "PYTHONWARNINGS")]
print(json.dumps([__name__, sys.argv, sys.path[0], os.getcwd(), sys.stdin.read(), variables]), flush=True)
os.kill(os.getpid(), signal.SIGTERM)
"""
LOCK_SCRIPT = """
import fcntl, os, sys
device_id = os.environ["ASCEND_RT_VISIBLE_DEVICES"]
try:
    fcntl.flock(open(f"{os.environ['NPUBOOK_CACHE']}/devices/npu-{device_id}"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("locked", device_id)
"""


def write_config(directory, setup):
    """Write a workspace whose only version has this interpreter and the `setup` script, and return its path."""
    return write_workspace(directory, versions={"v2.7.1": {"python": sys.executable, "setup": setup}})


@pytest.fixture
def config(tmp_path):
    (tmp_path / "setup.sh").write_text("echo noise; read line; cd /; export FROM_SETUP=yes PYTHONPATH=/nowhere\n")
    return write_config(tmp_path, tmp_path / "setup.sh")


def test_script_gets_arguments_streams_directory_and_signal(config, tmp_path):
    (tmp_path / "report.py").write_text(REPORTING_SCRIPT)
    arguments = ["report.py", "--device", "a b", "--help", "--"]
    process = subprocess.run(
        [sys.executable, "-m", "npubook", "exec", "--config", config, "--device", "cpu", *arguments],
        input="typed\n",
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONWARNINGS": "error"},
    )
    variables = ["yes", "0", "error"]
    assert json.loads(process.stdout) == ["__main__", arguments, str(tmp_path), str(tmp_path), "typed\n", variables]
    assert process.returncode == -signal.SIGTERM


def test_emulation_is_announced_and_exit_code_passed_on(config, tmp_path):
    (tmp_path / "model.py").write_text("import torch\nprint(torch.npu.get_device_name())\nraise SystemExit(7)")
    result = run_npubook("exec", "--config", config, "--emulate", "A5", tmp_path / "model.py")
    assert (result.code, result.out) == (7, "Ascend950DT (rehearsal)\n")
    (notice,) = [line for line in result.err.splitlines() if line != "noise"]
    assert "forecast of A5" in notice
    assert "set `op_plugin:` and `cann:`" in notice


def test_real_device_stays_locked_while_script_runs(mock_npu_setup, tmp_path):
    (tmp_path / "lock.py").write_text(LOCK_SCRIPT)
    config = write_config(tmp_path, mock_npu_setup)
    result = run_npubook("exec", "--config", config, tmp_path / "lock.py", ASCEND_RT_VISIBLE_DEVICES="5")
    assert (result.code, result.out, result.err) == (0, "locked 5\n", "[npubook] Device: npu Ascend910B3\n")


def test_emulation_on_another_device_is_an_error(config):
    result = run_npubook("exec", "--config", config, "--device", "npu", "--emulate", "A3", "model.py")
    assert (result.code, result.err) == (2, "npubook: --emulate A3 needs --device rehearsal, not npu\n")
