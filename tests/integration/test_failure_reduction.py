"""Reducing the failures of a mock NPU that has seeded faults."""

import shutil
import sys
from pathlib import Path

import pytest

from npubook.execution import runner
from npubook.execution.npu_failures import list_failure_reports
from npubook.model.plan import GeneratedScript
from npubook.runtime.launcher.devices import DeviceSelection, reduce_failures
from npubook.workspace.interpreter import Interpreter

FAULTS = """
def _add_with_faults(x, y, add=torch.add, **options):
    if x.is_npu and x.dtype == torch.int8 and x.numel() > 200:
        raise RuntimeError("call aclnnAdd failed, error 507018")
    result = add(x, y, **options)
    if x.is_npu and x.dtype == torch.float16 and x.storage_offset():
        result.view(-1)[-1] += 1
    return result.contiguous() if x.is_npu else result

torch.add = _add_with_faults
"""
TESTS = """\
import unittest

import torch


class TestAdd(unittest.TestCase):
    def test_values(self):
        for dtype, size in ((torch.float32, 5), (torch.float16, 5), (torch.int8, 301)):
            with self.subTest(dtype=dtype):
                x = torch.linspace(1, 9, 3 * size).view(3, size).to(dtype)
                actual = torch.add(x.npu()[1:], x[0].npu(), alpha=2)
                torch.testing.assert_close(actual.cpu(), torch.add(x[1:], x[0], alpha=2))

    def test_strides(self):
        x = torch.ones(4, 6)
        self.assertEqual(torch.add(x.npu().T, 1).stride(), torch.add(x.T, 1).stride())


if __name__ == "__main__":
    unittest.main()
"""
SCRIPT = GeneratedScript(name="test_add.py", code=TESTS, cases=(), strength="behaviour", on_device=True)
TARGET = runner.build_script_target(SCRIPT, "torch.add")
INTERPRETER = Interpreter(Path(sys.executable))


@pytest.fixture(scope="module")
def failed_run(mock_npu_setup, tmp_path_factory):
    """The run of `SCRIPT` on a mock NPU with `FAULTS`, and its log."""
    site = shutil.copytree(mock_npu_setup.parent, tmp_path_factory.mktemp("faulty") / "site")
    with (site / "torch_npu" / "__init__.py").open("a") as file:
        file.write(FAULTS)
    variables = {"PYTHONPATH": str(site), "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}
    return runner.run_target(INTERPRETER, DeviceSelection("npu", variables=variables, cards=["0"]), TARGET)


def test_each_failure_is_shrunk_to_what_triggers_it(failed_run):
    run, _ = failed_run
    reproducers = {reproducer.symptom: reproducer for reproducer in run.reproducers}
    assert (run.status, run.failed_case_count, set(reproducers)) == ("failed", 3, {"value", "stride", "error"})
    value, stride, error = (reproducers[symptom] for symptom in ("value", "stride", "error"))
    assert ".as_strided((1,), (1,), 1)" in value.script and "return torch.add(x, y)\n" in value.script
    assert "expected (CPU): tensor([5.]" in value.output and "actual (NPU):   tensor([6.]" in value.output
    assert "expected (CPU): (1, 2)\nactual (NPU):   (2, 1)" in stride.output
    assert "torch.randint(" in error.script and "Traceback" in error.output and "507018" in error.output


def test_a_script_from_a_log_has_the_failed_call_and_no_npu_output(failed_run, rehearsal_device):
    reports = list_failure_reports(failed_run[1])
    entries = reduce_failures(INTERPRETER, "rehearsal", rehearsal_device.variables, TARGET.request, reports, 120)
    entries = {entry["parameters"]: entry for entry in entries}
    assert len(entries) == 3 and not any("output" in entry for entry in entries.values())
    assert ".as_strided((2, 5), (5, 1), 5)" in entries["(dtype=torch.float16)"]["script"]
    assert "alpha=2" in entries["(dtype=torch.float16)"]["script"]
    assert not entries["(dtype=torch.int8)"]["has_test_values"]
