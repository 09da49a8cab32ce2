"""The seeded faults: one for each class of input that the operator tests are meant to cover."""

import math
import os
import re

import torch

from .calls import NO_DEFAULT, list_leaves, shares_storage
from .effects import (
    accept_invalid_call,
    corrupt_gradient,
    corrupt_operand,
    corrupt_result,
    ignore_option,
    map_operand_values,
    map_result_values,
    map_results,
    raise_error,
    skip_out_write,
)
from .injection import Fault

INEXACT_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.complex64)
EXACT_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def has_operand(predicate):
    """Return a trigger that is true if `predicate` holds for a strided operand."""
    return lambda call: any(map(predicate, call.strided_operands))


def has_float_value(predicate):
    """Return a trigger that is true if the elementwise `predicate` holds somewhere in a floating-point operand."""
    return lambda call: any(predicate(values).any() for values in call.values if values.is_floating_point())


def replace_float_values(predicate, replacement):
    """Return an effect that reads `replacement` for the floating-point elements for which `predicate` holds."""

    def replace_values(values):
        """Return `values` with the replacements, or `values` itself if there are none."""
        is_affected = values.is_floating_point() and predicate(values).any()
        return values.masked_fill(predicate(values), replacement) if is_affected else values

    return map_operand_values(replace_values)


def is_permuted(tensor):
    """Return whether `tensor` is dense but not contiguous, as after a transposition."""
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
    return not tensor.is_contiguous() and tensor.permute(order).is_contiguous()


def is_expanded(tensor):
    """Return whether a dimension of `tensor` repeats its elements with the stride 0."""
    return any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def is_broadcast(call, index):
    """Return whether the operand at `index`, 0 or 1, has dimensions and is broadcast to the shape of the other."""
    shapes = [tensor.shape for tensor in call.operands[:2]]
    is_pair = len(shapes) == 2 and not isinstance(call.args[0], (tuple, list))
    return is_pair and len(shapes[index]) > 0 and torch.broadcast_shapes(*shapes) != shapes[index]


def has_broadcast_result(call, index):
    """Return whether `is_broadcast` holds and the result has the broadcast shape."""
    shapes = [tensor.shape for tensor in call.operands[:2]]
    return is_broadcast(call, index) and call.results[0].shape == torch.broadcast_shapes(*shapes)


def needs_gradient(tensor):
    """Return whether autograd records an operation on `tensor`."""
    return torch.is_grad_enabled() and tensor.requires_grad


def is_negative_zero(values):
    """Return a mask of the elements of `values` that are -0.0."""
    return (values == 0) & values.signbit()


def format_error_template(error):
    """Return the start of the message of `error`, without the numbers, shapes and names that vary between calls."""
    text = re.sub(r"\[.*?\]|\(.*?\)|-?\d[\d.e]*|'.*?'|(?i:cpu|npu)", "", str(error).partition("\n")[0])
    return " ".join(text.split()[:5])


def _has_dtype(dtype):
    """Return a trigger for calls that compute in `dtype`; int64 indices and bool masks of other data do not count."""
    if dtype in (torch.int64, torch.bool):
        return lambda call: dtype in call.dtypes and not call.dtypes & set(INEXACT_DTYPES)
    return lambda call: dtype in call.dtypes


def _is_promoted(call):
    """Return whether the result has the promoted dtype of the first two operands, and the first has another."""
    first, second = call.operands[:2] if len(call.operands) > 1 else (call.first, call.first)
    return first.dtype != call.results[0].dtype == torch.promote_types(first.dtype, second.dtype)


def _has_scalar_operand(call):
    """Return whether a Python number is passed for a parameter that usually takes a tensor."""
    return any(isinstance(call.get_value(name), (int, float)) for name in ("other", "exponent", "input"))


def _list_dims(call):
    """Return the integers that the call passes as dimensions."""
    values = [item.value for name, item in call.arguments.items() if re.fullmatch(r"(\w+_)?dims?\d?", name)]
    return [leaf for leaf in list_leaves(values) if type(leaf) is int]


def _has_no_dim(call):
    """Return whether the call passes None for `dim`."""
    return call.get_value("dim", NO_DEFAULT) is None


def _is_view(call):
    """Return whether the first result is a new view of the first operand."""
    return call.results[0] is not call.first and shares_storage(call.results[0], call.first)


def _is_plain_copy(call):
    """Return whether the only result is a new tensor that equals the first operand, which has several values."""
    result = call.result
    is_new = not call.out and not shares_storage(result, call.first) and result.dtype == call.first.dtype
    return is_new and torch.equal(result.cpu(), call.values[0]) and len(call.values[0].unique()) > 3


def _run_unseeded(call):
    """Run `call` with the device's generator in a state that the test did not choose."""
    torch.npu.manual_seed(int.from_bytes(os.urandom(4), "little"))
    return call.run()


def _truncate_to_int32(values):
    """Return the int64 `values` wrapped to 32 bits, or other `values` unchanged."""
    return values.int().long() if values.dtype == torch.int64 else values


def _create_value_fault(name, predicate, replacement):
    """Return the fault `name`, which reads `replacement` for the elements for which `predicate` holds."""
    return Fault(name, has_float_value(predicate), replace_float_values(predicate, replacement), "before")


def create_gradient_fault(name, select_tensor, condition=lambda call: True):
    """Return the fault `name`, which corrupts the gradient of `select_tensor(call)` if `condition(call)` holds."""
    effect = corrupt_gradient(select_tensor)
    return Fault(name, lambda call: needs_gradient(select_tensor(call)) and condition(call), effect, "before")


_DTYPE_FAULTS = [
    *(Fault(f"dtype: {str(dtype)[6:]}", _has_dtype(dtype), corrupt_result) for dtype in INEXACT_DTYPES + EXACT_DTYPES),
    Fault("dtype: no promotion", _is_promoted, lambda call: map_results(lambda item: item.to(call.first.dtype))(call)),
    Fault("dtype: mixed floating point", lambda call: len(call.dtypes & set(INEXACT_DTYPES)) > 1, corrupt_result),
    Fault(
        "dtype: int64 result as int32",
        lambda call: any(result.dtype == torch.int64 for result in call.results) and not call.is_in_place,
        map_results(lambda result: result.int() if result.dtype == torch.int64 else result),
    ),
    Fault(
        "dtype: float16 result as float32",
        lambda call: call.results[0].dtype == torch.float16 and not call.is_in_place,
        map_results(lambda result: result.float() if result.dtype == torch.float16 else result),
    ),
    Fault(
        "dtype: float32 at float16 precision",
        lambda call: call.results[0].dtype == torch.float32 and not call.injector.is_random,
        map_result_values(lambda values: torch.where(values.abs() < 6e4, values.half().to(values.dtype), values)),
    ),
]
_VALUE_FAULTS = [
    Fault(
        "value: integer beyond 32 bits",
        lambda call: any(
            not torch.equal(values, _truncate_to_int32(values)) for values in call.values if values.dtype == torch.int64
        ),
        map_operand_values(_truncate_to_int32),
        "before",
    ),
    _create_value_fault("value: NaN", torch.isnan, 0),
    _create_value_fault("value: positive infinity", lambda values: values == math.inf, 0),
    _create_value_fault("value: negative infinity", lambda values: values == -math.inf, 0),
    _create_value_fault("value: negative zero", is_negative_zero, 0),
    Fault("value: huge", has_float_value(lambda values: values.isfinite() & (values.abs() > 1e5)), corrupt_result),
    _create_value_fault("value: tiny", lambda values: (values != 0) & (values.abs() < 1e-8), 0),
]
_LAYOUT_FAULTS = [
    Fault("layout: transposed", has_operand(is_permuted), corrupt_result),
    Fault(
        "layout: sliced with a step",
        has_operand(lambda item: not (item.is_contiguous() or is_permuted(item) or is_expanded(item))),
        corrupt_result,
    ),
    Fault("layout: storage offset", has_operand(lambda item: item.storage_offset() > 0), corrupt_result),
    Fault("layout: expanded", has_operand(is_expanded), corrupt_result),
    Fault(
        "layout: channels last",
        has_operand(lambda item: not item.is_contiguous() and item.is_contiguous(memory_format=torch.channels_last)),
        corrupt_result,
    ),
    Fault("layout: second operand", lambda call: not call.strided_operands[1].is_contiguous(), corrupt_result),
    Fault(
        "layout: strides not preserved",
        lambda call: is_permuted(call.first) and call.results[0].stride() == call.first.stride(),
        map_results(torch.Tensor.contiguous),
    ),
]
_SHAPE_FAULTS = [
    Fault("shape: 0-dim", lambda call: call.first.dim() == 0, corrupt_result),
    Fault("shape: empty first dimension", lambda call: call.first.shape[0] == 0, raise_error),
    Fault("shape: empty later dimension", lambda call: 0 in call.first.shape[1:], raise_error),
    Fault("shape: rank 5 or more", has_operand(lambda item: item.dim() >= 5), corrupt_result),
    Fault("shape: over 4096 elements", has_operand(lambda item: item.numel() > 4096), corrupt_result),
    Fault(
        "shape: unaligned tail",
        has_operand(lambda item: item.numel() > 1024 and item.numel() % 16),
        lambda call: corrupt_result(call, element=-1),
    ),
    Fault("shape: first operand broadcast", lambda call: has_broadcast_result(call, 0), corrupt_result),
    Fault("shape: second operand broadcast", lambda call: has_broadcast_result(call, 1), corrupt_result),
    Fault("shape: result squeezed", lambda call: 1 in call.results[0].shape, map_results(torch.Tensor.squeeze)),
    Fault("shape: 0-dim result as 1-dim", lambda call: call.results[0].dim() == 0, map_results(torch.atleast_1d)),
    Fault("scalar: Python number", _has_scalar_operand, corrupt_result),
    Fault("scalar: CPU tensor", has_operand(lambda item: item.is_cpu and item.dim() == 0), raise_error),
]
_ARGUMENT_FAULTS = [
    Fault("dim: negative", lambda call: any(dim < 0 for dim in _list_dims(call)), corrupt_result),
    Fault("dim: None", _has_no_dim, corrupt_result),
    Fault("dim: list", lambda call: len(call.get_value("dim")) > 1, corrupt_result),
    Fault("out: not written", lambda call: call.out, skip_out_write, "before"),
    Fault("out: other shape", lambda call: call.out_shapes[0] != call.out[0].shape, raise_error),
    Fault(
        "out: not contiguous",
        lambda call: call.out_shapes[0] == call.out[0].shape and not call.out[0].is_contiguous(),
        corrupt_result,
    ),
    Fault("error: no validation", lambda call: not isinstance(call.error, TypeError), accept_invalid_call, "error"),
]
_GRADIENT_FAULTS = [
    create_gradient_fault("backward: first operand", lambda call: call.first),
    create_gradient_fault("backward: second operand", lambda call: call.operands[1]),
    create_gradient_fault("backward: third operand", lambda call: call.operands[2]),
    create_gradient_fault("backward: first parameter", lambda call: call.parameters[0]),
    create_gradient_fault("backward: last parameter", lambda call: call.parameters[1:][-1]),
    create_gradient_fault("backward: broadcast", lambda call: call.operands[1], lambda call: is_broadcast(call, 1)),
    create_gradient_fault("backward: with an option", lambda call: call.first, lambda call: call.options),
]
_EFFECT_FAULTS = [
    Fault(
        "result: last output", lambda call: len(call.results) > 1, lambda call: corrupt_result(call, output_index=-1)
    ),
    Fault("result: on the CPU", lambda call: call.results and not call.is_in_place, map_results(torch.Tensor.cpu)),
    Fault("aliasing: input modified", lambda call: call.operands and not call.is_in_place, corrupt_operand(0)),
    Fault("aliasing: view copied", _is_view, map_results(torch.clone)),
    Fault("aliasing: copy elided", _is_plain_copy, lambda call: call.first),
    Fault(
        "aliasing: in-place copied",
        lambda call: call.is_in_place and call.result is call.first,
        map_results(torch.clone),
    ),
    Fault("random: seed ignored", lambda call: call.injector.is_random, _run_unseeded, "before"),
    Fault("random: scale", lambda call: call.injector.is_random, map_result_values(lambda values: values / 2)),
]
FAULTS = (
    _DTYPE_FAULTS
    + _VALUE_FAULTS
    + _LAYOUT_FAULTS
    + _SHAPE_FAULTS
    + _ARGUMENT_FAULTS
    + _GRADIENT_FAULTS
    + _EFFECT_FAULTS
)


def list_specific_fault_names(call):
    """Return the names of the faults that concern the options or the error of `call`, for `create_specific_fault`."""
    if call.error:
        return (
            []
            if isinstance(call.error, TypeError)
            else [f"error: upstream check / {format_error_template(call.error)}"]
        )
    names = []
    for name, option in call.options.items():
        is_literal = isinstance(option.value, (str, bool))
        names.append(f"option: literal / {name}={option.value}" if is_literal else f"option: ignored / {name}")
        names += [f"option: zero / {name}"] if not is_literal and _is_zero(option.value) else []
    return names


def _is_zero(value):
    """Return whether `value` is the Python number 0."""
    return type(value) in (int, float) and value == 0


def create_specific_fault(name):
    """Return the fault with a `name` from `list_specific_fault_names`, which is `KIND / SUBJECT`."""
    kind, _, subject = name.partition(" / ")
    if kind == "error: upstream check":
        return Fault(name, lambda call: format_error_template(call.error) == subject, accept_invalid_call, "error")
    return Fault(
        name, lambda call: name in list_specific_fault_names(call), ignore_option(subject.partition("=")[0]), "before"
    )
