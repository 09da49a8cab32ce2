"""The rehearsal device's `torch_npu` package, and its parity with the real wheel on the mock of CANN."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mock_cann import run_python
from npubook.execution import runner
from npubook.workspace.interpreter import Interpreter
from support import ROOT

SCENARIOS = (ROOT / "tests/torch_npu_scenarios.py").read_text(encoding="utf-8")
EXECUTION_TRACE = """
import json, torch
torch.set_num_threads(1)
matrix, index = torch.ones(2, 2).npu(), torch.zeros(2, 2, dtype=torch.int64).npu()
image, sparse = torch.ones(1, 1, 3, 3).npu(), matrix.to_sparse()
observer = torch.profiler.ExecutionTraceObserver().register_callback("trace.json")
observer.start()
matrix.scatter_reduce(0, index, matrix, "amax").sum(), matrix.half(), torch.conv2d(image, image), sparse @ matrix
observer.stop()
observer.unregister_callback()
with open("trace.json") as file:
    nodes = [node for node in json.load(file)["nodes"] if node["name"].startswith("aten::")]
print(json.dumps([[node["name"], str([node["inputs"]["values"], node["outputs"]["values"]])] for node in nodes]))
"""


@pytest.fixture(scope="module")
def rehearsal_runner(tmp_path_factory):
    """Return a function that runs code on the rehearsal device and parses the JSON that it prints."""
    selection = runner.select_requested_device(Interpreter(Path(sys.executable)), "rehearsal")
    assert selection.problem is None, selection.log

    def run_code(code, **variables):
        result = subprocess.run(
            [sys.executable, "-c", code],
            cwd=tmp_path_factory.mktemp("rehearsal"),
            env={**os.environ, **selection.variables, **variables},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run_code


@pytest.fixture(scope="module")
def observations(rehearsal_runner):
    return rehearsal_runner(SCENARIOS, ASCEND_RT_VISIBLE_DEVICES="")


def get_passed_tests(scenario):
    return {name for name, outcome in scenario.items() if outcome == "passed"}


def test_empty_visible_devices_does_not_hide_rehearsal_device(observations):
    assert observations["plain"]["tensor_devices"] == {"test_any_cpu": "cpu", "test_any_npu": "npu"}


@pytest.mark.parametrize("scenario", ["testing_after_framework", "transfer_and_testing"])
def test_torch_npu_testing_instantiates_only_npu_variants(observations, scenario):
    assert get_passed_tests(observations[scenario]) == {"test_any_npu", "test_only_cuda_npu", "test_for_cpu_npu"}
    assert observations[scenario]["common_utils.TEST_CUDA"]


def test_cuda_variants_use_device_after_streams_are_redirected(observations):
    assert observations["transfer"]["test_any_cuda"] == "error"
    assert observations["transfer_with_streams"]["tensor_devices"]["test_any_cuda"] == "npu"
    assert observations["transfer_with_streams"]["test_only_cuda_cuda"] == "passed"
    assert "test_any_cuda" not in observations["transfer_after_framework"]


def test_transfer_redirects_same_functions_as_torch_npu(observations):
    calls = observations["transfer_calls"]
    assert calls['torch.UntypedStorage(1, device="cuda").device'] == "npu:0"
    assert calls['torch.empty_permuted((1,), (0,), device="cuda").device'].endswith("Error")


def test_test_case_has_torch_npu_assertions(observations):
    calls = observations["helpers"]
    assert calls["case.assertEqual(on_npu([1.0]), on_npu([1]))"] == "None"
    assert calls["case.assertEqual(on_npu([1.0]), on_npu([1.0]), atol=0.01)"] == "TypeError"
    assert calls["case.assertRtolEqual(on_npu([1.0]), on_npu([1.01]))"] == "AssertionError"


def test_derivative_that_is_a_zero_tensor_gives_zeros(rehearsal_runner):
    code = "import torch\nx = torch.ones(2, requires_grad=True)\nx.npu().sgn().sum().backward()\nprint(x.grad.tolist())"
    assert rehearsal_runner(code) == [0, 0]


def test_execution_trace_shows_no_cpu_tensor_in_device_kernel(rehearsal_runner):
    nodes = rehearsal_runner(EXECUTION_TRACE)
    assert {"aten::scatter_reduce", "aten::sum", "aten::convolution"} <= {name for name, _ in nodes}
    assert [name for name, values in nodes if "'cpu'" in values] == []


@pytest.mark.torch_npu
def test_rehearsal_package_matches_real_wheel(request, torch_npu_interpreter):
    result = run_python(torch_npu_interpreter.python, *torch_npu_interpreter.setup_scripts, SCENARIOS)
    assert result.returncode == 0, result.stderr
    assert "mock of CANN does not implement" not in result.stderr
    assert request.getfixturevalue("observations") == json.loads(result.stdout)
