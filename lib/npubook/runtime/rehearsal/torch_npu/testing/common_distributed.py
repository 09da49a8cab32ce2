"""The helpers of `torch_npu.testing.common_distributed`."""

import contextlib
import functools
import unittest
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import npu


class TestSkip(NamedTuple):
    """The exit code with which a rank skips its test, and the reason."""

    exit_code: int
    message: str


TEST_SKIPS = {
    "multi-npu": TestSkip(75, "Multi-NPU condition not satisfied"),
    **{f"multi-npu-{count}": TestSkip(75, f"Need at least {count} ASCEND devices") for count in range(1, 9)},
    "hccl": TestSkip(76, "c10d not compiled with HCCL support"),
    "known_issues": TestSkip(77, "Test skipped due to known issues"),
}


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Any:
    """Return a decorator that skips a test if there are fewer than `npu_number_needed` devices."""
    reason = f"Multi-NPU {npu_number_needed} condition not satisfied"
    return unittest.skipIf(npu.device_count() < npu_number_needed, reason)


def init_pg(backend: str = "hccl", world_size: int = 1, rank: int = 0, file_name: str = "file://") -> None:
    """Join the default process group through the file `file_name`, and for `hccl` select the device `rank`.

    Raises `RuntimeError` for a `backend` other than `hccl` and `gloo`, or if HCCL has too few devices.
    """
    if backend not in ("hccl", "gloo"):
        raise RuntimeError(f"Backend {backend} not supported!")
    if backend == "hccl":
        if npu.device_count() < world_size:
            raise RuntimeError(TEST_SKIPS[f"multi-npu-{world_size}"].message)
        npu.set_device(rank)
    dist.init_process_group(backend, f"file://{file_name}", world_size=world_size, rank=rank)


def with_comms(test: Callable[..., None]) -> Callable[..., None]:
    """Run `test`, a method of a `DTensorTestBase`, in a process group: HCCL if there are enough devices, else gloo."""

    @functools.wraps(test)
    def run_in_group(self: Any, *args: Any, **kwargs: Any) -> None:
        """Set `device_type`, join the group, seed the device, run `test` and destroy the group."""
        has_devices = npu.device_count() >= self.world_size
        with contextlib.suppress(AttributeError):  # a read-only property in newer releases of torch
            self.device_type = "npu" if has_devices else "cpu"
        init_pg("hccl" if has_devices else "gloo", self.world_size, self.rank, self.file_name)
        npu.manual_seed(0)
        test(self, *args, **kwargs)
        self.destroy_pg()

    return run_in_group
