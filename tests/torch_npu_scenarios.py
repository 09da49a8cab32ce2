"""Prints each scenario's observations of the importable torch_npu (the wheel or the rehearsal package) as JSON.

Scenarios patch torch, so each runs in its own fork. An exception is observed as its class name.
"""

import gc
import importlib
import json
import os
import sys
import traceback
import unittest

import numpy
import torch
import torch._dynamo

FRAMEWORK = "torch.testing._internal.common_device_type"
TESTING = "torch_npu.testing"
TRANSFER = "torch_npu.contrib.transfer_to_npu"

TRANSFER_EXPRESSIONS = """\
torch.cuda.is_available()
torch.cuda.current_device()
torch.cuda.get_device_capability()
torch.ones(1).device
torch.ones(1).cuda().device
torch.ones(1).cuda().is_cuda
torch.ones(1, device="cuda").device
torch.ones(1, device=torch.device("cuda", 0)).device
torch.ones(1, device=0).device
torch.ones(1).to(0).device
torch.ones_like(torch.ones(1), device="cuda").device
torch.empty_permuted((1,), (0,), device="cuda").device
torch.scalar_tensor(1, device="cuda").device
torch.fft.fftfreq(2, device="cuda").device
torch.device("cuda").type
torch.UntypedStorage(1, device="cuda").device
torch.ones(1).cuda().storage().is_cuda
torch.nn.Linear(1, 1).to("cuda").weight.device
torch.nn.Linear(1, 1).cuda().weight.device
torch.Generator("cuda").device.type
isinstance(torch.default_generator, torch.Generator)
torch.Generator().device.type
torch.Event("cuda").device.type
torch.autocast("cuda").device
torch.cuda.amp.autocast().device
torch.get_autocast_dtype("cuda")
(torch.set_autocast_enabled(True), torch.is_autocast_enabled("npu"), torch.is_autocast_enabled("cuda"))
(torch.set_autocast_enabled("cuda", False), torch.is_autocast_enabled())
torch.cuda.set_device("cuda:0")
torch.cuda.synchronize("cuda")
torch.cuda.host_empty_cache()
torch.cuda.current_stream("cuda:0").device
torch.cuda.Stream("cuda").device
torch.cuda.device("cuda:0").idx
torch.cuda.memory_cached("cuda")
torch.cuda.CUDAGraph is torch.npu.NPUGraph
torch.cuda.random.manual_seed(1) or torch.npu.initial_seed()
torch.get_device_module("cuda") is torch.npu
torch._utils._get_available_device_type()
torch.jit.script(len) is len
"""
HELPER_EXPRESSIONS = """\
case.npu_device
case.assertEqual(on_npu([1.0, nan]), torch.tensor([1.000001, nan]))
case.assertEqual(on_npu([1.0]), on_npu([1.001]))
case.assertEqual(on_npu([1.0]), on_npu([1.001]), 0.01)
case.assertEqual(on_npu([1.0]), on_npu([1.0]), atol=0.01)
case.assertEqual(on_npu([1.0]), on_npu([1.0]), msg="text")
case.assertEqual(on_npu([1.0]), on_npu([nan]))
case.assertEqual(on_npu([1.0]), on_npu([1]))
case.assertEqual(on_npu([1.0]), on_npu([1]), exact_dtype=True)
case.assertEqual(on_npu([1.0]), on_npu([[1.0]]))
case.assertEqual(on_npu([inf]), on_npu([inf]))
case.assertEqual(on_npu([True]), on_npu([False]))
case.assertEqual(on_npu(2), 2, "text")
case.assertEqual(inf, inf)
case.assertEqual(inf, inf, allow_inf=True)
case.assertEqual({"key": [1, "text", None]}, {"key": (1.000001, "text", None)})
case.assertEqual([1, 2], [1])
case.assertEqual(on_npu([1, 2]), [1, 2])
case.assertAlmostEqual(1.0, 1.001, places=2)
case.assertNotEqual(on_npu([1.0]), on_npu([1.000001]))
case.assertNotEqual(on_npu([1.0]), on_npu([2.0]))
case.assertRtolEqual(on_npu([1000.0, nan]), on_npu([1000.01, nan]))
case.assertRtolEqual(on_npu([1.0]), on_npu([1.01]))
case.assertRtolEqual(on_npu([1.0]), on_npu([1]))
case.assertRtolEqual(on_npu([1.0]), on_npu([1]), auto_trans_dtype=True)
case.assertRtolEqual(on_npu([1.0]), [1.0])
case.assertRtolEqual(on_npu([inf]), on_npu([inf]))
case.assertRtolEqual(on_npu([1j]), on_npu([1j]))
case.assertRtolEqual(on_npu([0.1]).half(), on_npu([0.1005]).half())
case.assertRtolEqual(on_npu([1.0]).bfloat16(), on_npu([1.1]).bfloat16())
case.assertRtolEqual(numpy.arange(20000), numpy.arange(20000).clip(1))
case.assertRtolEqual(numpy.arange(20000), numpy.arange(20000).clip(3))
[(x.device.type, x.dtype, x.shape) for x in utils.create_common_tensor([numpy.float16, -1, (2,)], 0, 1)]
utils.SupportedDevices(["Ascend910B"])(str)(1)
distributed.skipIfUnsupportMultiNPU(1)(lambda self: "called")(case)
distributed.skipIfUnsupportMultiNPU(8)(lambda self: "called")(case)
"""


def import_modules(*names):
    for name in names:
        importlib.import_module(name)


def evaluate_lines(expressions, **names):
    observations = {}
    for expression in expressions.splitlines():
        try:
            observations[expression] = str(eval(expression, {"torch": torch, **names}))
        except Exception as error:
            traceback.print_exc()
            observations[expression] = type(error).__name__
    return observations


def run_test_classes(classes):
    """Return the outcome of each test by its method name."""
    tests = [test for cls in classes for test in unittest.defaultTestLoader.loadTestsFromTestCase(cls)]
    outcomes = {test._testMethodName: "passed" for test in tests}
    result = unittest.TextTestRunner().run(unittest.TestSuite(tests))
    for outcome, entries in (("skipped", result.skipped), ("failed", result.failures), ("error", result.errors)):
        outcomes.update({getattr(test, "_testMethodName", test.id()): outcome for test, _ in entries})
    return outcomes


def observe_variants(*module_names, redirect_streams=False):
    """Import the modules in order, then run device-generic classes."""
    import_modules(*module_names)
    from torch.testing._internal import common_cuda, common_device_type, common_utils

    if redirect_streams:  # as torch_npu's patches do
        import torch_npu

        torch._C._cuda_setStream, torch._C._cuda_setDevice = torch_npu._C._npu_setStream, torch_npu._C._npu_setDevice
    tensor_devices = {}

    class TestGeneric(common_utils.TestCase):
        def test_any(self, device):
            tensor_devices[self._testMethodName] = torch.ones(1, device=device).device.type

        @common_device_type.onlyCUDA
        def test_only_cuda(self, device):
            pass

    class TestForCpu(common_utils.TestCase):
        def test_for_cpu(self, device):
            pass

    scope = {"TestGeneric": TestGeneric, "TestForCpu": TestForCpu}
    common_device_type.instantiate_device_type_tests(TestForCpu, scope, only_for=["cpu"])
    common_device_type.instantiate_device_type_tests(TestGeneric, scope)
    return {
        **run_test_classes(scope.values()),
        "tensor_devices": tensor_devices,
        "common_utils.TEST_CUDA": common_utils.TEST_CUDA,
        "common_cuda.TEST_CUDA": common_cuda.TEST_CUDA,
    }


def observe_transfer():
    import_modules(TRANSFER)
    return evaluate_lines(TRANSFER_EXPRESSIONS)


def observe_helpers():
    from torch_npu.testing import common_distributed, common_utils, testcase

    testcase.TestCase.setUpClass()
    return evaluate_lines(
        HELPER_EXPRESSIONS,
        case=testcase.TestCase(),
        utils=common_utils,
        distributed=common_distributed,
        on_npu=lambda values: torch.tensor(values).npu(),
        numpy=numpy,
        inf=numpy.inf,
        nan=numpy.nan,
    )


SCENARIOS = {
    "plain": observe_variants,
    "testing_after_framework": lambda: observe_variants(FRAMEWORK, TESTING),
    "transfer": lambda: observe_variants(TRANSFER),
    "transfer_with_streams": lambda: observe_variants(TRANSFER, redirect_streams=True),
    "transfer_after_framework": lambda: observe_variants(FRAMEWORK, TRANSFER),
    "transfer_and_testing": lambda: observe_variants(TRANSFER, TESTING),
    "transfer_calls": observe_transfer,
    "helpers": observe_helpers,
}


def run_in_fork(scenario):
    gc.freeze()  # `TestCase` collects garbage around each test, which would scan and copy the inherited heap
    read_descriptor, write_descriptor = os.pipe()
    if os.fork() == 0:
        try:
            observations = scenario()
        except BaseException as error:
            traceback.print_exc()
            observations = type(error).__name__
        os.write(write_descriptor, json.dumps(observations).encode())
        os._exit(0)
    os.close(write_descriptor)
    with open(read_descriptor) as pipe:
        return json.load(pipe)


if __name__ == "__main__":
    os.environ["TORCH_NPU_DEVICE_CAPABILITY"] = "0.0"  # the framework cannot compare the default, None
    print(json.dumps({name: run_in_fork(SCENARIOS[name]) for name in sys.argv[1:] or SCENARIOS}))
