"""Selecting the device of a run, and runs for which no device is available."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from execution_helpers import DEVICE_TESTS, create_script_target
from npubook.execution import runner
from npubook.model.record import Record
from npubook.verify.test_targets import _get_required_backend
from npubook.workspace.interpreter import Interpreter

INTERPRETER = Interpreter(Path(sys.executable))


def test_missing_compiler_is_host_error(monkeypatch, tmp_path):
    monkeypatch.setenv("NPUBOOK_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    run, _ = runner.run_target(
        INTERPRETER, runner.select_requested_device(INTERPRETER, "rehearsal"), create_script_target(DEVICE_TESTS)
    )
    assert run.status == "host_error"
    assert run.fault == "no_compiler"


def test_npu_request_rejects_cpu_and_rehearsal_device(rehearsal_device, monkeypatch):
    run, _ = runner.run_target(
        INTERPRETER, runner.select_requested_device(INTERPRETER, "npu"), create_script_target(DEVICE_TESTS)
    )
    assert run.device == "npu"
    assert run.status == "host_error"
    assert run.fault == "no_torch_npu"
    monkeypatch.setenv("PYTHONPATH", rehearsal_device.variables["PYTHONPATH"])
    assert "is not that of the npu device" in runner.select_requested_device(INTERPRETER, "npu").problem


def test_parallel_runs_get_separate_devices(mock_npu_setup, monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")  # if inherited, a test would pass on the CPU
    interpreter = Interpreter(Path(sys.executable), (mock_npu_setup,))
    selection = runner.select_requested_device(interpreter, "auto")
    expected = {"device_name": "Ascend910B3", "npu-smi": "25.2.0", "CANN": "9.1.mock", "torch_npu": "2.7.1.mock"}
    assert selection.device == "npu"
    assert selection.details == expected
    barrier_code = (
        f"import os, time\nos.mkdir(os.path.join({str(tmp_path)!r}, os.environ['ASCEND_RT_VISIBLE_DEVICES']))\n"
        f"while len(os.listdir({str(tmp_path)!r})) < 2: time.sleep(0.05)\n"
    )
    with ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(
                lambda _: runner.run_target(interpreter, selection, create_script_target(barrier_code), 60)[0], range(2)
            )
        )
    assert sorted(os.listdir(tmp_path)) == ["4", "6"]
    assert [run.problem for run in runs] == [None, None]


@pytest.mark.parametrize(
    ("api", "code", "backend"),
    [
        ("torch.cuda.memory_allocated", '"""For the NPU."""\ntorch.cuda.memory_allocated()', "cuda"),
        ("torch.cuda.memory_allocated", "torch.npu.memory_allocated()", "cuda or npu"),
        ("torch.mps.synchronize", "", "mps"),
        ("torch.Tensor.is_cuda", "", None),
    ],
)
def test_api_of_missing_backend_is_skipped(api, code, backend):
    assert _get_required_backend(Record(api=api, asked=api, version="v2.7.1"), create_script_target(code)) == backend
    if backend:
        run, _ = runner.run_target(
            INTERPRETER,
            runner.DeviceSelection("cpu"),
            runner.TestTarget("t.py", "", code, {"kind": "script"}, required_backend=backend),
        )
        assert run.status == "skipped"
        assert run.needs == backend
        assert run.tests == 0
