"""The functions of `torch_npu._C` that upstream patches substitute for those of CUDA."""

import torch

from . import npu

_npu_setDevice = npu.set_device


def _npu_setStream(stream_id: int, device_index: int, device_type: int) -> None:
    """Make the stream with the given ID, device index and device type the current stream."""
    npu.set_stream(torch.Stream(stream_id=stream_id, device_index=device_index, device_type=device_type))
