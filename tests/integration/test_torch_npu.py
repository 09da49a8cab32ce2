"""Running tests with the real torch_npu wheel on the mock of CANN."""

import textwrap

import pytest

from execution_helpers import create_script_target
from npubook.execution import runner

pytestmark = pytest.mark.torch_npu


@pytest.fixture(scope="module")
def interpreter(torch_npu_interpreter):
    return torch_npu_interpreter


@pytest.fixture(scope="module")
def npu_selection(interpreter):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOCK_CANN_CARD_COUNT", "1")
        return runner.select_requested_device(interpreter, "npu")


def run_methods(interpreter, npu_selection, methods, preamble=""):
    body = textwrap.indent(textwrap.dedent(methods), "    ")
    code = f"import unittest\nimport torch\n{preamble}\nclass Test(unittest.TestCase):{body}\nunittest.main()\n"
    return runner.run_target(interpreter, npu_selection, create_script_target(code))


def test_run_fails_tests_after_launch_error(interpreter, npu_selection, monkeypatch):
    monkeypatch.setenv("MOCK_CANN_LAUNCH_ERRORS", "aclnnAbs")
    methods = """
    def test_a_before(self):
        self.assertEqual(torch.ones(2, device="npu").neg().tolist(), [-1, -1])
    def test_b_shape_only(self):
        self.assertEqual(torch.ones(2, device="npu").abs().shape, (2,))
    def test_c_after(self):
        self.assertEqual(torch.ones(2, device="npu").neg().shape, (2,))
    """
    run, log = run_methods(interpreter, npu_selection, methods)
    assert run.results == {"test_a_before": "passed", "test_b_shape_only": "error", "test_c_after": "error"}, log
    assert run.status == "failed"
    assert ("asynchronous", "aclnnAbs") in [(finding.kind, finding.operator) for finding in run.findings]


def test_run_reports_silent_cpu_fallback_and_no_other_copy(interpreter, npu_selection):
    methods = """
    def test_transfers(self):
        values = torch.ones(2)
        for device in ("npu", "cpu", "npu", "cpu"):
            values = values.to(device)
        self.assertEqual(values.npu().neg().sum().item(), -2)
    def test_amax(self):
        values, index = torch.tensor([1.0, 5.0]).npu(), torch.tensor([0, 0]).npu()
        self.assertEqual(values.scatter_reduce(0, index, values, "amax").tolist(), [5, 5])
    def test_without_device(self):
        self.assertEqual(torch.cond(torch.tensor(True), torch.neg, torch.abs, (torch.ones(()),)), -1)
        self.assertEqual(torch.ones(2).sum(), 2)
    """
    run, log = run_methods(interpreter, npu_selection, methods)
    assert run.status == "passed", log
    assert run.caveats == ("cpu_fallback",), log
    assert run.synchronized, log
    assert [finding.operator for finding in run.findings] == ["scatter_reduce"]
    assert run.on_device == ("test_amax", "test_transfers")


def test_run_ignores_silencing_variable_and_sees_crash_at_exit(interpreter, npu_selection, monkeypatch):
    monkeypatch.setenv("TORCH_NPU_DISABLED_WARNING", "1")
    methods = """
    def test_fallback(self):
        torch.special.bessel_j0(torch.ones(2).npu())
    """
    run, log = run_methods(interpreter, npu_selection, methods, "import atexit, os; atexit.register(os.abort)")
    assert "will fall back to run on the CPU" in log
    assert run.results == {"test_fallback": "passed"}
    assert run.status == "crashed"


def test_cpu_run_cannot_see_device(interpreter):
    methods = """
    def test_hidden(self):
        self.assertFalse(torch.npu.is_available())
    """
    run, log = run_methods(interpreter, runner.DeviceSelection("cpu"), methods, "import torch_npu")
    assert run.device == "cpu", log
    assert run.status == "passed", log


def test_run_retries_on_next_device_after_start_failure(interpreter, npu_selection, monkeypatch):
    monkeypatch.setenv("MOCK_CANN_FAILING_CARDS", "0")
    two_devices = runner.DeviceSelection(
        "npu", npu_selection.details, variables=npu_selection.variables, cards=("0", "1")
    )
    run, log = run_methods(interpreter, two_devices, "\ndef test_device(self): torch.ones(1).npu()")
    assert run.status == "passed", log
    assert run.used_device, log
