"""Loads the compiled device, and registers the operators that have no CPU kernel, autocast and emulation."""

import ctypes
import functools
import os
from typing import Any

import torch

from . import emulation

library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "device.so"))
emulator = emulation.create_emulator()


class Counter(ctypes.Structure):
    """One memory statistic, with the layout of `Counter` in `runtime.cpp`."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("current", "peak", "allocated", "freed"))


library.rehearsal_get_counters.restype = ctypes.POINTER(Counter)

_AUTOCAST_OPS = ("addbmm", "addmm", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d", "linear", "matmul", "mm", "mv")
# Module-level, because destroying a `Library` removes its registrations.
_aten_library, _fallback_library = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")


def register_backend() -> None:
    """Register the device, its fused RNN cell kernels, autocast and emulation with torch's dispatcher. Call it once."""
    if emulator:
        emulation.register_callbacks(library, emulator)
    library.rehearsal_start()
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        _aten_library.impl("_thnn_fused_lstm_cell", _compute_lstm_cell, key)
        _aten_library.impl("_thnn_fused_gru_cell", _compute_gru_cell, key)
    for key in ("Conjugate", "Negative"):  # resolving these bits is itself a copy
        _aten_library.impl("_copy_from", torch.library.fallthrough_kernel, key)
    _fallback_library.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in _AUTOCAST_OPS:
        _aten_library.impl(name, functools.partial(_call_with_autocast, name), "AutocastPrivateUse1")
    if emulator:
        emulation.intercept_operators(library, emulator)


def _call_with_autocast(name: str, *args: Any, **kwargs: Any) -> Any:
    """Call the aten operator `name` with its floating-point NPU tensors, except float64, cast to the autocast dtype."""
    dtype = torch.get_autocast_dtype("npu")

    def cast_argument(value: Any) -> Any:
        """Return `value` cast to `dtype` if it is a floating-point NPU tensor other than float64, else unchanged."""
        is_eligible = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64
        return value.to(dtype) if is_eligible and value.is_npu else value

    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
        return getattr(torch.ops.aten, name).default(*map(cast_argument, args), **kwargs)


def _add_bias(gates: Any, bias: Any) -> Any:
    """Return `gates` plus `bias`, or `gates` if `bias` is None."""
    return gates if bias is None else gates + bias


def _compute_lstm_cell(inputs: Any, hidden: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    """Implement `aten::_thnn_fused_lstm_cell`: return the new hidden state, the new cell state and a workspace.

    `inputs` and `hidden` are the input and the hidden state, each already multiplied by its weights.
    """
    gates = _add_bias(inputs, input_bias) + _add_bias(hidden, hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell, gates


def _compute_gru_cell(inputs: Any, hidden: Any, state: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    """Implement `aten::_thnn_fused_gru_cell`: return the new hidden state and a workspace.

    `inputs` and `hidden` are the input and the hidden `state`, each already multiplied by its weights.
    """
    input_gates, hidden_gates = _add_bias(inputs, input_bias).chunk(3, 1), _add_bias(hidden, hidden_bias).chunk(3, 1)
    reset, update = (input_gates[0] + hidden_gates[0]).sigmoid(), (input_gates[1] + hidden_gates[1]).sigmoid()
    candidate = (input_gates[2] + reset * hidden_gates[2]).tanh()
    return candidate + update * (state - candidate), candidate
