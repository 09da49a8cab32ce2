"""The most used helpers of `torch_npu.testing.common_utils`."""

import contextlib
import functools
import os
import re
import unittest
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import torch

from .. import npu


def get_npu_device() -> str:
    """Return the device string for the index in `SET_NPU_DEVICE`, by default `npu:0`."""
    return f"npu:{os.environ.get('SET_NPU_DEVICE', '0')}"


def set_npu_device() -> str:
    """Select the device from `get_npu_device` and return its device string."""
    npu.set_device(get_npu_device())
    return get_npu_device()


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    """Restore the CPU generator's state when the `with` block exits."""
    with torch.random.fork_rng(devices=[]):
        yield


def create_common_tensor(item: Sequence[Any], minValue: float, maxValue: float, device: Any = None) -> tuple[Any, Any]:
    """Return equal tensors on the CPU and on `device`, with uniform random values from `minValue` to `maxValue`.

    `item` holds a NumPy dtype, an NPU format that is ignored, and a shape.
    """
    cpu_tensor = torch.from_numpy(numpy.random.uniform(minValue, maxValue, item[2]).astype(item[0]))
    return cpu_tensor, cpu_tensor.to(device or get_npu_device())


def SupportedDevices(supported_devices: Sequence[str]) -> Any:
    """Return a decorator that skips a test on an Ascend SoC family that is not in `supported_devices`.

    Without emulation, the rehearsal device belongs to no family and runs every test.
    """

    def decorate_test(test: Any) -> Any:
        """Return a wrapper of `test` that checks the SoC family when it is called."""

        @functools.wraps(test)
        def run_if_supported(*args: Any, **kwargs: Any) -> Any:
            """Call `test`, or raise `SkipTest` if device 0 is of an Ascend family not in `supported_devices`."""
            family = re.match(r"Ascend(950|910_\d\d|.{,4})", npu.get_device_name(0))
            if family and family[0] not in supported_devices:
                raise unittest.SkipTest(f"Only run on {supported_devices!r}, current device is {family[0]}.")
            return test(*args, **kwargs)

        return run_if_supported

    return decorate_test


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Any:
    """Return a decorator that never skips, because the rehearsal device has no CANN version."""
    return lambda test: test
