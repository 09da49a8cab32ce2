"""Emulations of bugs that were fixed in, or reported against, op-plugin and torch_npu. Each name cites its source.

Each bug has a sample call that must show it, which checks the emulation itself.
"""

from typing import NamedTuple

import torch

from .calls import map_tensors
from .catalog import is_permuted, needs_gradient
from .effects import corrupt_gradient, map_results, raise_error
from .injection import Fault
from .samples import Sample


class RealBug(NamedTuple):
    """A `fault` of `api`, and a `sample` call that shows it."""

    api: str
    fault: Fault
    sample: Sample


def _create_tensor(*shape, dtype=torch.float32):
    """Return a tensor of `shape` with distinct values."""
    return (torch.arange(torch.Size(shape).numel()).reshape(shape) * 1.5 + 1).to(dtype)


def _create_cpu_scalar():
    """Return a 0-dim tensor that is not moved to the device."""
    scalar = torch.tensor(2.0)
    scalar.stays_on_cpu = True
    return scalar


def _run_with_integer_correction(call):
    """Run `call` with its `correction` truncated."""
    return call.run(*call.replace_argument("correction", int(call.get_value("correction"))))


def _run_without_resize(call):
    """Compute into a new tensor, and return `out` with its original shape."""
    call.run(kwargs=call.kwargs | {"out": call.out[0].new_empty(0)})
    return call.out[0]


def _run_sequence_first(call):
    """Run the recurrent module as if its batch-first input had the sequence first."""
    call.module.batch_first = False
    try:
        return call.run()
    finally:
        call.module.batch_first = True


def _copy_without_broadcast(call):
    """Copy the source's elements to the start of the destination, and leave the rest."""
    destination, source = call.operands
    destination.view(-1)[: source.numel()].copy_(source.view(-1))
    return destination


def _is_host_copy_with_broadcast(call):
    """Return whether `call` copies between the host and the device, contiguously, in one dtype, to more elements."""
    destination, source = call.operands[:2] if len(call.operands) > 1 else (call.first, call.first)
    is_plain = destination.dtype == source.dtype and destination.is_contiguous() and source.is_contiguous()
    return is_plain and destination.is_cpu != source.is_cpu and source.numel() < destination.numel()


_MATRIX = _create_tensor(2, 3)
REAL_BUGS = [
    RealBug(
        "torch.argmax",
        Fault(
            "op-plugin 29e63c4d: keepdim is ignored without dim",
            lambda call: call.get_value("dim") is None and call.get_value("keepdim"),
            map_results(lambda result: result.reshape(())),
        ),
        Sample((_MATRIX,), {"dim": None, "keepdim": True}),
    ),
    RealBug(
        "torch.nanmean",
        Fault(
            "op-plugin ab405cfa: no backward pass",
            lambda call: needs_gradient(call.first),
            map_results(torch.Tensor.detach),
        ),
        Sample((_MATRIX,), runs_backward=True),
    ),
    RealBug(
        "torch.ceil",
        Fault(
            "op-plugin 02ca067f: integers are rejected", lambda call: not call.first.is_floating_point(), raise_error
        ),
        Sample((_MATRIX.int(),)),
    ),
    RealBug(
        "torch.sort",
        Fault(
            "op-plugin 76edcb82: contiguous results for a permuted input",
            lambda call: is_permuted(call.first) and not call.out,
            map_results(torch.Tensor.contiguous),
        ),
        Sample((_MATRIX.T,)),
    ),
    RealBug(
        "torch.Tensor.clone",
        Fault(
            "pytorch 5a798156e: contiguous result for a permuted input",
            lambda call: is_permuted(call.first) and call.kwargs.get("memory_format") in (None, torch.preserve_format),
            map_results(torch.Tensor.contiguous),
        ),
        Sample((_MATRIX.T,)),
    ),
    RealBug(
        "torch.isclose",
        Fault(
            "op-plugin e63a2be7: equal_nan fails if the first operand is broadcast",
            lambda call: (
                call.first.is_floating_point()
                and call.get_value("equal_nan")
                and call.first.numel() < call.result.numel()
            ),
            raise_error,
        ),
        Sample((_MATRIX[0], _MATRIX), {"equal_nan": True}),
    ),
    RealBug(
        "torch.topk",
        Fault(
            "op-plugin 97394051: indices in the input's dtype for a 0-dim input and k=0",
            lambda call: call.first.dim() == 0 and call.get_value("k") == 0,
            lambda call: map_tensors(lambda result: result.to(call.first.dtype), call.result),
        ),
        Sample((torch.tensor(2.0), 0)),
    ),
    RealBug(
        "torch.matmul",
        Fault(
            "op-plugin 302a2800: wrong gradient of a matrix times a batch",
            lambda call: needs_gradient(call.first) and call.first.dim() == 2 and call.operands[1].dim() >= 3,
            corrupt_gradient(lambda call: call.first),
            "before",
        ),
        Sample((_MATRIX, _create_tensor(2, 3, 2)), runs_backward=True),
    ),
    RealBug(
        "torch.std",
        Fault(
            "op-plugin d53ed98b: correction is truncated",
            lambda call: call.get_value("correction") % 1,
            _run_with_integer_correction,
            "before",
        ),
        Sample((_MATRIX,), {"correction": 0.5}),
    ),
    RealBug(
        "torch.isin",
        Fault(
            "op-plugin 35c606b1: out is not resized",
            lambda call: call.out[0].shape != call.first.shape and len(call.operands) == 2,
            _run_without_resize,
            "before",
        ),
        Sample((_MATRIX, _MATRIX[0]), {"out": torch.empty(0, dtype=torch.bool)}),
    ),
    RealBug(
        "torch.minimum",
        Fault(
            "op-plugin 0aeb31c0: a CPU scalar is rejected",
            lambda call: any(operand.is_cpu and operand.dim() == 0 for operand in call.operands),
            raise_error,
        ),
        Sample((_MATRIX, _create_cpu_scalar())),
    ),
    RealBug(
        "torch.bitwise_right_shift",
        Fault(
            "triton-ascend issue 472: a 0-dim int64 shift on the device fails",
            lambda call: (
                (call.operands[1].dim(), call.operands[1].dtype, call.operands[1].is_cpu) == (0, torch.int64, False)
            ),
            raise_error,
        ),
        Sample((_MATRIX.long(), torch.tensor(1))),
    ),
    RealBug(
        "torch.stft",
        Fault(
            "op-plugin ca5d102b: an empty batch loses its dimension",
            lambda call: call.first.dim() == 2 and call.first.shape[0] == 0,
            map_results(lambda result: result.new_zeros(result.shape[1:])),
        ),
        Sample((torch.empty(0, 16), 4), {"return_complex": True, "center": False}),
    ),
    RealBug(
        "torch._chunk_cat",
        Fault(
            "op-plugin 1d9378ad: wrong shape for a negative dim",
            lambda call: call.get_value("dim") < 0,
            map_results(torch.flatten),
        ),
        Sample(([_MATRIX, _MATRIX + 1], -1, 2)),
    ),
    RealBug(
        "torch.linalg.solve_triangular",
        Fault("op-plugin 8ea759b6: mixed dtypes fail", lambda call: len(call.dtypes) > 1, raise_error),
        Sample((_create_tensor(2, 2), _MATRIX.double()), {"upper": True}),
    ),
    RealBug(
        "torch.nn.LSTM",
        Fault(
            "op-plugin 89db7984: batch_first is ignored with several layers",
            lambda call: call.module.batch_first and call.module.num_layers > 1 and call.args[0].dim() == 3,
            _run_sequence_first,
            "before",
        ),
        Sample((_create_tensor(2, 2, 3) / 9,), {}, ((3, 2, 2), {"batch_first": True})),
    ),
    RealBug(
        "torch.Tensor.coalesce",
        Fault("op-plugin fb6261d8: bfloat16 values fail", lambda call: call.first.dtype == torch.bfloat16, raise_error),
        Sample((torch.sparse_coo_tensor([[0, 0]], [1, 2], (2,), dtype=torch.bfloat16),)),
    ),
    RealBug(
        "torch.Tensor.copy_",
        Fault(
            "pytorch d0a18e3e8: the destination's negative bit is ignored",
            lambda call: call.first.is_neg(),
            lambda call: call.result.neg_(),
        ),
        Sample((_MATRIX._neg_view(), _MATRIX + 1)),
    ),
    RealBug(
        "torch.Tensor.copy_",
        Fault(
            "pytorch eca968617: no broadcast from the host",
            _is_host_copy_with_broadcast,
            _copy_without_broadcast,
            "before",
        ),
        Sample((_MATRIX, _create_cpu_scalar())),
    ),
    RealBug(
        "torch.Tensor.copy_",
        Fault(
            "sglang issue 14159: over 8 dimensions fail on the device",
            lambda call: call.first.dim() > 8 and not any(operand.is_cpu for operand in call.operands),
            raise_error,
        ),
        Sample((_create_tensor(*[1] * 8, 2), _create_tensor(*[1] * 8, 2) + 1)),
    ),
]
