"""Faults of other kinds than those of `catalog`, which show how well the tests generalize.

The test generator must not be tuned on their results.
"""

from dataclasses import replace

import torch

from .calls import list_tensors, map_tensors
from .catalog import create_gradient_fault, has_float_value, has_operand, is_permuted
from .effects import (
    corrupt_operand,
    corrupt_result,
    corrupt_tensor,
    map_operand_values,
    map_result_values,
    map_results,
    raise_error,
)
from .injection import Fault
from .transforms import cast_sample, fill_alternate_elements, map_float_operand, map_operands, resize_dimension


def _has_integer_value(predicate):
    """Return a trigger that is true if `predicate(values, limits)` holds somewhere in a signed integer operand."""
    dtypes = (torch.int8, torch.int16, torch.int32, torch.int64)
    return lambda call: any(
        predicate(item, torch.iinfo(item.dtype)).any() for item in call.values if item.dtype in dtypes
    )


def _has_equal_operands(call):
    """Return whether the first two operands are distinct tensors with an equal element at the same index."""
    first, second = call.values[:2] if len(call.values) > 1 else (None, None)
    return call.operands[0] is not call.operands[1] and first.shape == second.shape and (first == second).any()


def _has_ties(call):
    """Return whether the first operand is floating-point, and repeats a finite value."""
    values = call.values[0][call.values[0].isfinite()]
    return values.is_floating_point() and len(values.float().unique()) < len(values)


def _write_beyond_view(call):
    """Change the storage element before the first operand, which the call must leave alone."""
    corrupt_tensor(call, call.first.detach().as_strided((1,), (1,), call.first.storage_offset() - 1))
    return call.result


def _accumulate_into_out(call):
    """Add the previous content of `out` to the result. This is an effect of the stage `before`."""
    previous, result = call.out[0].clone(), call.run()
    if previous.shape == call.out[0].shape:
        call.out[0].data.add_(previous)
    return result


def _restore_buffers(call):
    """Run the module, and undo its updates of its buffers. This is an effect of the stage `before`."""
    saved_buffers, result = [buffer.clone() for buffer in call.module.buffers()], call.run()
    for buffer, saved in zip(call.module.buffers(), saved_buffers, strict=True):
        buffer.data.copy_(saved)
    return result


def _pass_first_operand_twice(sample):
    """Return `sample` with its first tensor also in place of the second, which must have the same shape and dtype."""
    first, second = list_tensors(sample.args)[:2]
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        raise ValueError("the first two operands differ in shape or dtype")
    return replace(sample, args=map_tensors(lambda tensor: first if tensor is second else tensor, sample.args))


HELD_OUT_FAULTS = [
    Fault("held out: rank 1", lambda call: call.first.dim() == 1 and call.first.numel() > 1, corrupt_result),
    Fault("held out: rank 3", lambda call: call.first.dim() == 3, corrupt_result),
    Fault("held out: last size 1", lambda call: call.first.dim() > 1 and call.first.shape[-1] == 1, corrupt_result),
    Fault(
        "held out: last size a multiple of 16",
        lambda call: call.first.numel() and call.first.shape[-1] % 16 == 0,
        corrupt_result,
    ),
    Fault("held out: last size over 256", lambda call: call.first.shape[-1] > 256, corrupt_result),
    Fault("held out: first size over 32", lambda call: call.first.dim() > 1 and len(call.first) > 32, corrupt_result),
    Fault("held out: square", lambda call: call.first.shape[-1] == call.first.shape[-2] > 1, corrupt_result),
    Fault("held out: all negative", lambda call: call.first.numel() > 1 and (call.values[0] < 0).all(), corrupt_result),
    Fault("held out: exact zero", has_float_value(lambda values: values == 0), corrupt_result),
    Fault("held out: halfway value", has_float_value(lambda values: values % 1 == 0.5), corrupt_result),
    Fault(
        "held out: 20 to 1000",
        has_float_value(lambda values: (values.abs() > 20) & (values.abs() < 1e3)),
        corrupt_result,
    ),
    Fault("held out: ties", _has_ties, corrupt_result),
    Fault("held out: equal operands", _has_equal_operands, corrupt_result),
    Fault("held out: same tensor twice", lambda call: call.operands[0] is call.operands[1], corrupt_result),
    Fault("held out: negative integer", _has_integer_value(lambda values, limits: values < 0), corrupt_result),
    Fault("held out: minimum integer", _has_integer_value(lambda values, limits: values == limits.min), corrupt_result),
    Fault(
        "held out: int32 through float32",
        lambda call: call.first.dtype == torch.int32,
        map_operand_values(lambda values: values.float().int() if values.dtype == torch.int32 else values),
        "before",
    ),
    Fault(
        "held out: float64 at float32 precision",
        lambda call: call.results[0].dtype == torch.float64 and not call.injector.is_random,
        map_result_values(lambda values: values * (1 + 1e-6)),
    ),
    Fault(
        "held out: bias of 0.1%",
        lambda call: call.results[0].dtype == torch.float32 and not call.injector.is_random,
        map_result_values(lambda values: values * 1.001),
    ),
    Fault("held out: conjugate bit", has_operand(torch.Tensor.is_conj), corrupt_result),
    Fault(
        "held out: transposed bfloat16",
        has_operand(lambda item: item.dtype == torch.bfloat16 and is_permuted(item)),
        corrupt_result,
    ),
    Fault(
        "held out: large float16",
        has_operand(lambda item: item.dtype == torch.float16 and item.numel() > 1024),
        corrupt_result,
    ),
    Fault(
        "held out: 0-dim integer", lambda call: call.first.dim() == 0 and call.first.dtype == torch.int32, raise_error
    ),
    Fault(
        "held out: second operand modified", lambda call: call.strided_operands[1] is not call.first, corrupt_operand(1)
    ),
    Fault(
        "held out: write beyond the view",
        lambda call: call.is_in_place and call.first.storage_offset(),
        _write_beyond_view,
    ),
    Fault("held out: out accumulated", lambda call: call.out[0].is_floating_point(), _accumulate_into_out, "before"),
    Fault("held out: out returned as a copy", lambda call: call.out, map_results(torch.clone)),
    Fault("held out: evaluation mode", lambda call: not call.module.training, corrupt_result),
    Fault("held out: buffers not updated", lambda call: list(call.module.buffers()), _restore_buffers, "before"),
    Fault("held out: forward with requires_grad", lambda call: call.first.requires_grad, corrupt_result),
    create_gradient_fault(
        "held out: backward in bfloat16", lambda call: call.first, lambda call: call.first.dtype == torch.bfloat16
    ),
    create_gradient_fault(
        "held out: backward when transposed", lambda call: call.first, lambda call: is_permuted(call.first)
    ),
]
HELD_OUT_TRANSFORMS = [
    *(lambda sample, size=size: resize_dimension(sample, -1, size) for size in (1, 16, 259)),
    lambda sample: resize_dimension(sample, 0, 35),
    lambda sample: map_operands(sample, torch.flatten),
    lambda sample: map_operands(sample, lambda item: item[None]),
    lambda sample: map_float_operand(sample, lambda item: -item.abs() - 0.1),
    *(
        lambda sample, value=value: map_float_operand(sample, lambda item: fill_alternate_elements(item, value))
        for value in (0, 0.5, 30)
    ),
    *(
        lambda sample, value=value: map_operands(
            cast_sample(sample, torch.int32), lambda item: fill_alternate_elements(item, value), 0
        )
        for value in (-3, -(2**31), 2**24 + 1)
    ),
    _pass_first_operand_twice,
    lambda sample: map_operands(_pass_first_operand_twice(sample), torch.clone),
    lambda sample: map_operands(cast_sample(sample, torch.complex64), torch.conj, 0),
    lambda sample: map_operands(cast_sample(sample, torch.bfloat16), lambda item: item.mT.contiguous().mT, 0),
    lambda sample: resize_dimension(cast_sample(sample, torch.float16), 0, 259),
    lambda sample: map_operands(cast_sample(sample, torch.int32), lambda item: item.flatten()[0].clone()),
    lambda sample: replace(sample, is_training=False),
    lambda sample: replace(cast_sample(sample, torch.bfloat16), runs_backward=True),
    lambda sample: replace(map_operands(sample, lambda item: item.mT.contiguous().mT, 0), runs_backward=True),
]
