"""Derives calls with other dtypes, values, layouts, shapes and arguments from a sample call."""

import functools
import inspect
import math
from dataclasses import replace

import torch

from .calls import NO_DEFAULT, is_strided, list_tensors, map_tensors
from .catalog import EXACT_DTYPES, INEXACT_DTYPES

MAX_ELEMENT_COUNT = 60_000


def map_operands(sample, function, index=None):
    """Return `sample` with `function` applied to its strided tensors, or only to the one at `index`."""
    chosen = list_tensors((sample.args, sample.kwargs))[index] if index is not None else None

    def map_operand(tensor):
        """Return `function(tensor)` if `tensor` is chosen."""
        return function(tensor) if is_strided(tensor) and (chosen is None or tensor is chosen) else tensor

    args, kwargs = map_tensors(map_operand, (sample.args, sample.kwargs))
    return replace(sample, args=args, kwargs=kwargs)


def cast_sample(sample, dtype):
    """Return `sample` with its data in `dtype`: the floating-point tensors, or all if there are none."""
    tensors = list_tensors((sample.args, sample.kwargs))
    has_floats = any(tensor.is_floating_point() for tensor in tensors)
    is_module = sample.constructor != ((), {}) and not has_floats and dtype in INEXACT_DTYPES
    if not is_module:
        sample = map_operands(
            sample, lambda item: item.to(dtype) if item.is_floating_point() or not has_floats else item
        )
    kwargs = sample.kwargs | ({"dtype": dtype} if "dtype" in sample.kwargs or not tensors else {})
    return replace(sample, kwargs=kwargs, module_dtype=dtype if dtype in INEXACT_DTYPES else torch.float32)


def fill_alternate_elements(tensor, value):
    """Return a copy of `tensor` with `value` in every other element."""
    return tensor.masked_fill(torch.arange(tensor.numel()).reshape(tensor.shape) % 2 == 0, value)


def resize_dimension(sample, dim, new_size):
    """Return `sample` with each dimension that has the size of the first tensor's `dim` repeated to `new_size`."""
    size = list_tensors((sample.args, sample.kwargs))[0].shape[dim]

    def resize_tensor(tensor):
        """Return `tensor` with the matching dimensions resized."""
        for axis in (axis for axis in range(tensor.dim()) if tensor.shape[axis] == size):
            if tensor.numel() // size * new_size > MAX_ELEMENT_COUNT:
                raise ValueError(f"more than {MAX_ELEMENT_COUNT} elements")
            tensor = tensor.index_select(axis, torch.arange(new_size) % size)
        return tensor

    return map_operands(sample, resize_tensor)


def _enlarge_sample(sample, dim):
    """Return `sample` resized in `dim`, and in dimensions of the same size, to somewhat over 4096 elements."""
    shape = list_tensors((sample.args, sample.kwargs))[0].shape
    other_count = math.prod(size for size in shape if size != shape[dim])
    return resize_dimension(sample, dim, math.ceil((4200 / other_count) ** (1 / shape.count(shape[dim]))) | 1)


def map_float_operand(sample, function):
    """Return `sample` with `function` applied to its first floating-point tensor. Raises `ValueError` without one."""
    is_floating = [tensor.is_floating_point() for tensor in list_tensors((sample.args, sample.kwargs))]
    return map_operands(sample, function, is_floating.index(True))


def _mismatch_second_operand(sample):
    """Return `sample` as an invalid one, with two more elements in the last dimension of its second operand."""
    return replace(map_operands(sample, lambda item: torch.cat([item, item[..., :2]], -1), 1), is_invalid=True)


def _broadcast_operand(sample, index):
    """Return `sample` with only the first row of its operand at `index`."""
    return replace(map_operands(sample, lambda item: item[:1].clone(), index), is_broadcast=True)


def _convert_to_cpu_scalar(tensor):
    """Return the first element of `tensor` as a 0-dim tensor that is not moved to the device."""
    scalar = tensor.flatten()[0].clone()
    scalar.stays_on_cpu = True
    return scalar


_VALUE_TRANSFORMS = (
    *(functools.partial(fill_alternate_elements, value=value) for value in (math.nan, math.inf, -math.inf, -0.0)),
    lambda item: item * 1e7,
    lambda item: item * 1e-12,
)
_FIRST_OPERAND_TRANSFORMS = (
    lambda item: item.expand(2, 3, *item.shape).contiguous(memory_format=torch.channels_last),
    lambda item: item.mT.contiguous().mT,
    lambda item: torch.stack([item, item], -1)[..., 0],
    lambda item: torch.stack([item, item])[1],
    lambda item: item[:1].expand(item.shape),
    lambda item: item.contiguous(memory_format=torch.channels_last),
    lambda item: item.half(),
    lambda item: item.int(),
)
_SECOND_OPERAND_TRANSFORMS = (
    lambda item: torch.stack([item, item], -1)[..., 0],
    lambda item: item.flatten()[0].item(),
)


def list_tensor_transforms(is_pointwise):
    """Return functions that derive a sample with other tensors from a sample, or raise if they cannot.

    Only a pointwise operator is required to accept a CPU scalar.
    """
    second_transforms = _SECOND_OPERAND_TRANSFORMS + (_convert_to_cpu_scalar,) * is_pointwise
    return [
        *(lambda sample, dtype=dtype: cast_sample(sample, dtype) for dtype in INEXACT_DTYPES + EXACT_DTYPES),
        *(functools.partial(map_float_operand, function=function) for function in _VALUE_TRANSFORMS),
        _mismatch_second_operand,
        *(lambda sample, item=item: map_operands(sample, item, 0) for item in _FIRST_OPERAND_TRANSFORMS),
        *(lambda sample, item=item: map_operands(sample, item, 1) for item in second_transforms),
        lambda sample: map_operands(cast_sample(sample, torch.int64), lambda item: item + 2**33, 0),
        lambda sample: map_operands(sample, lambda item: item.flatten()[0].clone()),
        lambda sample: map_operands(sample, lambda item: item.reshape((1,) * (5 - item.dim()) + item.shape)),
        *(lambda sample, dim=dim: resize_dimension(sample, dim, 0) for dim in (0, -1)),
        *(lambda sample, dim=dim: _enlarge_sample(sample, dim) for dim in (0, -1)),
        lambda sample: replace(sample, runs_backward=True),
        *(lambda sample, index=index: _broadcast_operand(sample, index) for index in (0, 1)),
        lambda sample: replace(_broadcast_operand(sample, 1), runs_backward=True),
    ]


def _replace_argument(sample, key, value):
    """Return `sample` with `value` for its argument at the index or keyword `key`."""
    if isinstance(key, str):
        return replace(sample, kwargs=sample.kwargs | {key: value})
    return replace(sample, args=(*sample.args[:key], value, *sample.args[key + 1 :]))


def _list_constructor_variants(sample, module_class):
    """Return `sample` with each boolean default of the constructor of `module_class` negated, or integer one raised."""
    (args, kwargs), variants = sample.constructor, []
    for name, parameter in inspect.signature(module_class).parameters.items():
        if isinstance(default := parameter.default, int):
            value = not default if isinstance(default, bool) else default + 1
            variants.append(replace(sample, constructor=(args, kwargs | {name: value})))
    return variants


def list_argument_variants(sample, call):
    """Return `sample`, whose completed call is `call`, with other values of its options, its `dim` and `out`."""
    variants = [replace(sample, runs_backward=True)] if call.options else []
    variants += _list_constructor_variants(sample, call.injector.module_class) if call.module else []
    for name, (value, default, key) in call.arguments.items():
        if name == "dim" and key is not None:
            variants += [_replace_argument(sample, key, dim) for dim in (-1, None, (0, -1))]
            variants.append(replace(_replace_argument(sample, key, 9), is_invalid=True))
        elif key is not None and default is not NO_DEFAULT and isinstance(value, (int, float)):
            variants.append(_replace_argument(sample, key, not value if isinstance(value, bool) else 0))
    if call.results and all(map(is_strided, call.results)) and not call.module:
        for create_out in (
            lambda result: torch.ones(result.shape, dtype=result.dtype),
            lambda result: torch.zeros(0, dtype=result.dtype),
            lambda result: torch.zeros((*result.shape, 2), dtype=result.dtype)[..., 0],
        ):
            out = tuple(map(create_out, call.results))
            variants.append(replace(sample, kwargs=sample.kwargs | {"out": out if len(out) > 1 else out[0]}))
    return variants
