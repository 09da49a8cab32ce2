"""Computes the device's floating-point results in a second process, with another instruction set and thread count.

The CPU reference of a test stays in the test's process, so the two differ in rounding and summation order.
"""

import contextlib
import os
import pickle
import subprocess
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import DEVICE, is_strided, list_tensors, map_tensors

SERVER_VARIABLES = {
    "ATEN_CPU_CAPABILITY": "default",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
    "MKL_CBWR": "COMPATIBLE",
    "OMP_NUM_THREADS": "3",
    "MKL_NUM_THREADS": "3",
    "OMP_WAIT_POLICY": "passive",
}
_COPY_OPERATORS = {"_to_copy", "copy_", "clone", "_local_scalar_dense", "resize_", "set_", "fill_", "zero_"}


def start_server():
    """Start and return the process that computes operators."""
    command = [sys.executable, "-W", "ignore", "-m", __name__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | SERVER_VARIABLES)


def _encode_tensor(tensor):
    """Return a picklable copy of the strided `tensor`."""
    values = tensor.detach().cpu().resolve_conj().resolve_neg()
    return _EncodedTensor(values.contiguous().flatten().clone(memory_format=torch.contiguous_format), tensor)


class _EncodedTensor:
    """Unpickles as a CPU tensor with the values and strides of the original. It is faster than torch's pickling."""

    def __init__(self, values, tensor):
        """Store the flat `values` of `tensor`, and its metadata. Some kernels branch on contiguity."""
        data = values.view(torch.uint8).numpy().tobytes() if values.numel() else b""
        may_overlap = torch._debug_has_internal_overlap(tensor) == 1
        strides = torch.empty(tensor.shape, device="meta").stride() if may_overlap else tensor.stride()
        self._arguments = data, tensor.dtype, tuple(tensor.shape), strides

    def __reduce__(self):
        """Return the call that rebuilds the tensor."""
        return decode_tensor, self._arguments


def decode_tensor(data, dtype, shape, strides):
    """Return the CPU tensor with the row-major bytes `data`, and with `dtype`, `shape` and `strides`."""
    tensor = torch.empty_strided(shape, strides, dtype=dtype)
    return tensor.copy_(torch.frombuffer(bytearray(data), dtype=dtype).reshape(shape)) if data else tensor


def _is_computed_remotely(operator, tensors):
    """Return whether `operator` is deterministic arithmetic on floating-point `tensors` of the device."""
    name = operator.overloadpacket.__name__
    if name in _COPY_OPERATORS or "empty" in name or operator.is_view:
        return False
    if {torch.Tag.nondeterministic_seeded, torch.Tag.inplace_view} & set(operator.tags):
        return False
    has_floats = any(item.device.type == DEVICE and (item.is_floating_point() or item.is_complex()) for item in tensors)
    # Inside a dispatch mode, a copy ignores these lazy attributes.
    is_lazy = any(item.is_conj() or item.is_neg() or item._is_zerotensor() for item in tensors)
    return has_floats and not is_lazy and all(map(is_strided, tensors))


class RemoteComputation(TorchDispatchMode):
    """Overwrites the results of the device's operators with those that `server` computes."""

    def __init__(self, server):
        """Use `server`, a result of `start_server`."""
        super().__init__()
        self.server, self.operator_count = server, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        """Run `operator` here for its errors and metadata, and take its values from the server."""
        kwargs = kwargs or {}
        if not _is_computed_remotely(operator, list_tensors((args, kwargs))):
            return operator(*args, **kwargs)
        request = pickle.dumps((str(operator), *map_tensors(_encode_tensor, (args, kwargs))))
        result = operator(*args, **kwargs)
        self.server.stdin.write(request)
        self.server.stdin.flush()
        for local, remote in zip(list_tensors(result), pickle.load(self.server.stdout), strict=False):
            if is_strided(local) and (local.shape, local.dtype) == (remote.shape, remote.dtype):
                with contextlib.suppress(RuntimeError):  # an expanded result cannot be written
                    local.data.copy_(remote)
                    self.operator_count += 1
        return result


def serve_requests():
    """Answer each pickled operator call on standard input with its result tensors, or none if it raises."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # LAPACK prints errors on standard output
    while sys.stdin.buffer.peek(1):
        name, args, kwargs = pickle.load(sys.stdin.buffer)
        namespace, packet, overload = name.split(".")
        try:
            operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
            results = list_tensors(operator(*args, **kwargs | ({"device": "cpu"} if kwargs.get("device") else {})))
            reply = pickle.dumps(list(map(_encode_tensor, results)))
        except Exception:
            reply = pickle.dumps([])
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    from fault_seeding import instruction_set  # so that `decode_tensor` is not pickled under `__main__`

    instruction_set.serve_requests()
