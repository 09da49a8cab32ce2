"""Scripts and upstream tests for npubook to execute."""

from npubook.execution import runner

DEVICE_TESTS = """\
import copy, unittest, torch

class T(unittest.TestCase):
    def test_views_alias(self):
        base = torch.zeros(4, device=torch.accelerator.current_accelerator())
        base.view(2, 2).t()[0].add_(1)
        self.assertEqual((base.device.type, base.tolist()), ("npu", [1, 0, 1, 0]))

    def test_gradients_match_cpu(self):
        for layer, shape in ((torch.nn.Conv1d(2, 2, 2), (1, 2, 3)), (torch.nn.LSTM(2, 2), (3, 2)),
                             (torch.nn.GRU(2, 2), (3, 2))):
            npu_layer, data = copy.deepcopy(layer).npu(), torch.rand(shape)
            layer(data)[0].sum().backward()
            npu_layer(data.npu())[0].sum().backward()
            gradients = [parameter.grad.cpu() for parameter in npu_layer.parameters()]
            torch.testing.assert_close(gradients, [parameter.grad for parameter in layer.parameters()])

    def test_mixed_devices(self):
        with self.assertRaisesRegex(RuntimeError, "same device"):
            torch.cat([torch.ones(2).npu(), torch.ones(2)])
        self.assertEqual((torch.ones(2).npu()[torch.tensor([0])] * torch.tensor(3)).item(), 3)

    def test_unsupported_dtype(self):
        sparse = torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], device="npu")
        self.assertEqual(sparse.coalesce().values().tolist(), [3])
        with self.assertRaisesRegex(RuntimeError, "not implemented for DT_DOUBLE, should be in dtype support list"):
            sparse.double().coalesce()

    def test_z_transfer(self):
        from torch_npu.contrib import transfer_to_npu
        types = [tensor.device.type for tensor in (torch.ones(1).cuda(), torch.ones(1, device="cuda"), torch.ones(1))]
        self.assertEqual(types, ["npu", "npu", "cpu"])

    def test_stays_on_cpu(self):
        self.assertEqual(torch.ones(2).sum(), 2)

unittest.main()
"""
GENERIC_NEG_TEST = """\
import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase

class TestOps(TestCase):
    def test_neg(self, device):
        self.assertEqual(torch.ones(1, device=device).neg().tolist(), [-1])

instantiate_device_type_tests(TestOps, globals())
"""


def create_script_target(code):
    """Return a target that runs `code` as the script `t.py`."""
    return runner.TestTarget("t.py", "python t.py", code, {"kind": "script", "name": "t.py", "code": code})
