"""The mock of CANN itself, under the unmodified torch_npu wheel."""

import functools

import pytest

from mock_cann import run_python

pytestmark = pytest.mark.torch_npu

OPERATOR_TESTS = """
import gc, torch
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, run_tests

class TestOperators(TestCase):
    @dtypes(torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int8)
    def test_strided(self, device, dtype):
        expected = torch.tensor([[-1.5, 2, 0], [4, -5, 6.25]]).to(dtype)
        actual = expected.to(device)
        for function in (torch.abs, torch.neg, torch.sum, lambda x: x.sum(0), lambda x: x * 2 - x, lambda x: x > 1):
            self.assertEqual(function(actual.t()[1:]), function(expected.t()[1:]).to(device))
        self.assertEqual(actual.untyped_storage().tolist(), expected.untyped_storage().tolist())
        with self.assertRaisesRegex(AssertionError, "Mismatched elements: 2 / 6"):
            self.assertEqual(actual, actual.abs())

    def test_cpu_fallback(self, device):
        index, source = torch.tensor([0, 0, 1], device=device), torch.tensor([1.0, 3.0, 2.0], device=device)
        self.assertEqual(torch.zeros(2, device=device).scatter_reduce(0, index, source, "amax").tolist(), [3, 2])

instantiate_device_type_tests(TestOperators, globals(), only_for=["npu"])
gc.freeze()  # `TestCase` collects garbage around each test
run_tests()
"""
INJECTED_ERRORS = """
import unittest, torch, torch_npu
case = unittest.TestCase()
print(torch.npu.device_count(), torch_npu.npu.utils.get_cann_version())
with case.assertRaisesRegex(RuntimeError, "error code is 507033"):
    torch.npu.set_device(1)
torch.npu.set_device(0)
print(torch.npu.get_device_name(0), torch.ones(2, dtype=torch.int64, device="npu").abs().sum().item())
with case.assertRaisesRegex(RuntimeError, r"(?s)aclnnAbs failed, error code is 161002.*EZ1001.* for DT_FLOAT,"):
    torch.ones(2, device="npu").abs()
print(torch.ones(2, device="npu").neg().shape)
with case.assertRaisesRegex(RuntimeError, "current working operator name is aclnnNeg"):
    torch.npu.synchronize()
"""


@pytest.fixture(scope="module")
def mock_runner(torch_npu_interpreter):
    return functools.partial(run_python, torch_npu_interpreter.python, *torch_npu_interpreter.setup_scripts)


def test_operators_match_cpu_and_scatter_reduce_prints_no_fallback_warning(mock_runner):
    result = mock_runner(OPERATOR_TESTS)
    assert result.returncode == 0, result.stderr
    assert "Ran 6 tests" in result.stderr
    assert "CPU" not in result.stderr


def test_variables_configure_host_and_inject_errors(mock_runner):
    result = mock_runner(
        INJECTED_ERRORS,
        MOCK_CANN_SOC="Ascend910_9391",
        MOCK_CANN_VERSION="8.5.0",
        MOCK_CANN_CARD_COUNT="4",
        MOCK_CANN_FAILING_CARDS="0,3",
        ASCEND_RT_VISIBLE_DEVICES="1,3",
        MOCK_CANN_DTYPE_ERRORS="aclnnAbs:float32,int8",
        MOCK_CANN_LAUNCH_ERRORS="aclnnNeg",
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == ["2 8.5.0", "Ascend910_9391 2", "torch.Size([2])"]


def test_empty_visible_devices_hides_every_device(mock_runner):
    code = "import torch; print(torch.npu.is_available(), torch.npu.device_count())"
    assert mock_runner(code, ASCEND_RT_VISIBLE_DEVICES="").stdout == "False 0\n"
