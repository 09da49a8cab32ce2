"""The variations of a call's operands: their values, layouts and dtypes, scalars in their place, and `out`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .calls import OperatorCall, TensorSpec
from .execution import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS, CallTrace, get_dtype_name, is_inexact
from .probing import CaseProber
from .shapes import iter_reshaped_calls
from .traits import OperatorTraits
from .variation import Variation

_SIGNED_DTYPES = [dtype for dtype in ALL_DTYPES if dtype not in ("uint8", "bool")]
_INTEGER_LIMIT = "[torch.iinfo(make.dtype).{}]"


def iter_value_variations(call: OperatorCall, traits: OperatorTraits) -> Iterator[Variation]:
    """Yield variations of the values of the operands of `call`, whose operator has `traits`."""
    has_many_algorithms = traits.has_many_algorithms
    indices = [index for index in call.operand_indices if not call.tensors[index].prepare]

    def build_variation(name: str, input_class: str, priority: float, dtypes: Sequence[str], *values: Any) -> Variation:
        """Return the variation that gives two operands or one a scale or special values from `values`."""
        changes = [{"special" if isinstance(value, str) else "scale": value} for value in values]
        calls: list[OperatorCall] = []
        for change in changes:
            selected = call.operand_indices if "scale" in change else indices
            groups = [selected[:2], selected[:1], *[selected[-1:]] * ("special" in change)]
            calls += (call.update_tensors(group, **change) for group in groups if group)
        is_extreme = input_class in ("nan", "infinity", "huge", "tiny")
        dtypes = [dtype for dtype in dtypes if dtype != "float16" or input_class != "huge"]
        return Variation(name, input_class, priority, calls, "", dtypes, [] if is_extreme else None)

    if mask_indices := [index for index, spec in enumerate(call.tensors) if spec.dtype == "bool" and not spec.data]:
        yield Variation("all_false_mask", "zeros", 2, [call.update_tensors(mask_indices, scale=0)])
    if not call.operand_indices:
        return
    low, high = call.tensors[call.operand_indices[0]].bounds
    yield build_variation("nan", "nan", 1, FLOATS, "[nan]", *[math.nan] * has_many_algorithms)
    yield build_variation("infinity", "infinity", 1, FLOATS, "[inf, -inf]")
    if not traits.is_pointwise:  # infinities of both signs cancel to NaN in a reduction
        yield build_variation("positive_infinity", "infinity", 1.7, FLOATS, "[inf]")
        yield build_variation("negative_infinity", "infinity", 2, FLOATS, "[-inf]")
    yield build_variation("zeros", "zeros", 1.3, ALL_DTYPES, "[0, -0.0]")
    yield build_variation("beyond_32_bits", "large_integers", 1.2, ["int64"], 2**38)
    yield build_variation("beyond_24_bits", "large_integers", 2.8, ["int32"], 2**24)
    yield build_variation("beyond_53_bits", "large_integers", 3.3, ["int64"], "[2**53 + 1]")
    yield build_variation("integer_max", "integer_limits", 2.3, INTEGERS, _INTEGER_LIMIT.format("max"))
    yield build_variation("integer_min", "integer_limits", 3.4, INTEGERS[:4], _INTEGER_LIMIT.format("min"))
    yield build_variation("wide_range", "wide_range", 2.1, ALL_DTYPES, *[int(125 / max(high, -low))] * (high < 60), 8)
    yield build_variation("huge_values", "huge", 1.4, FLOATS, *(1e6, 1e4) if has_many_algorithms else (1e30, 1e15, 1e6))
    yield build_variation(
        "tiny_values", "tiny", 1.8, FLOATS, *(1e-12, 1e-6) if has_many_algorithms else (1e-30, 1e-15, 1e-6)
    )
    yield build_variation("near_float16_max", "wide_range", 2.7, ["float16"], 1e4, 100)
    yield build_variation("repeated_values", "repeated", 1.9, ALL_DTYPES, "[1, 2.5]" if low < 0 and high > 1 else "[1]")
    if positive_indices := [index for index in indices if call.tensors[index].bounds[0] >= 0]:
        calls = [call.update_tensors(group, scale=-1) for group in (positive_indices, positive_indices[:1])]
        yield Variation("negative_values", "negative", 1.5, calls, dtypes=_SIGNED_DTYPES)


def iter_signed_zero_variations(call: OperatorCall, prober: CaseProber) -> Iterator[Variation]:
    """Yield a variation that shows the sign of zero results, if `call` is an odd function that preserves it."""
    indices = call.operand_indices[:1]
    signed_call = call.update_tensors(indices, special="[0.0, -0.0]")
    runs = [
        prober.try_call(item, "float32")
        for item in (signed_call, call.update_tensors(indices, special="[-0.0, 0.0]", scale=-1))
    ]
    results = [result for run in runs if run for result in run["results"] if is_inexact(result)]
    if indices and len(results) == 2 and results[0].dtype == torch.float32 and not results[0].is_sparse:
        is_odd = torch.equal(results[0].reciprocal(), -results[1].reciprocal())
        if is_odd and not (results[0].all() or prober.traits.selects_elements):
            calls = [signed_call.copy_with(wrapper="1 / {}")]
            yield Variation("sign_of_zero", "zeros", 2, calls, dtypes=FLOATS, gradient_dtypes=[])


def iter_layout_variations(call: OperatorCall, is_pointwise: bool) -> Iterator[Variation]:
    """Yield variations of the strides and view flags of the tensors of `call`."""
    pairs = [(index, name.lower(), spec) for index, (name, spec) in enumerate(call.named_tensors) if not spec.data]
    pairs = [pair for pair in pairs if not (pair[2].unique_prepare or pair[2].prepare) and pair[2].element_count > 1][
        :2
    ]
    for position, (index, name, spec) in enumerate(pairs):
        axis = next(axis for axis, size in enumerate(spec.shape) if size > 1)
        label = f"{name}_{position}" if len(pairs) > 1 and pairs[0][1] == pairs[1][1] else name
        calls = [call.update_tensors([index], expanded_axis=axis)]
        yield Variation(f"expanded_{label}", "expanded", 1.3 + 1.2 * position, calls, name)
        if len(pairs) > 1 and len(spec.shape) > 1:
            calls = [call.update_tensors([index], layout="transposed")]
            yield Variation(f"transposed_{label}", "transposed", 2.9 - position / 2, calls, name)
    if not ((primary := call.primary) and primary.shape):
        return
    rank, calls = len(primary.shape), []
    for reshaped in [call] if rank in (4, 5) else iter_reshaped_calls(call, (2, 3, 2)[: max(4 - rank, 0)], 0):
        indices = [index for index, spec in enumerate(reshaped.tensors) if len(spec.shape) in (4, 5) and not spec.data]
        calls += [reshaped.update_tensors(indices[:1], layout="channels_last")] if indices else []
    yield Variation("channels_last", "channels_last", 1.4, calls)
    if indices := call.operand_indices:
        calls = [call.update_tensors(indices[:1], template=f"{call.tensors[indices[0]].template}.conj()")]
        yield Variation("conjugate_view", "conjugate", 2.5, calls, dtypes=COMPLEX)
        calls = [call.update_tensors(indices[:1], template=f"{call.tensors[indices[0]].template}._neg_view()")]
        # A kernel that writes to the view must apply its negative bit itself.
        yield Variation(
            "negative_view", "negative_view", 2.3 if call.function.endswith("_") else 2.6, calls, dtypes=FLOATS[:1]
        )
    if len(indices) == 2 and call.tensors[indices[0]].shape == call.tensors[indices[1]].shape:
        shared_call = call.update_tensors(indices[:1], template="x := {}").replace_tensor(indices[1], "x")
        is_in_place = call.function.endswith("_") and not is_pointwise
        yield Variation("same_tensor", "same_tensor", 2.3, [] if is_in_place else [shared_call])


def iter_scalar_variations(call: OperatorCall, prober: CaseProber, dtypes: Sequence[str]) -> Iterator[Variation]:
    """Yield variations of `call` with a Python number, a 0-dim tensor or a CPU tensor for one of its first operands."""
    indices, named_tensors = call.operand_indices, call.named_tensors
    for position, index in enumerate(indices[:3] if len(indices) > 1 else ()):
        name, spec = named_tensors[index]
        if sum(other_name == name for other_name, _ in named_tensors) > 1:
            continue
        label, delay = name.lower(), {0: 1.2, 1: 0, 2: 0.8}[position]
        scalar_call = call.update_tensors([index], shape=(), prepare="")
        yield Variation(f"zero_dim_{label}", "zero_dim_operand", 1.4 + delay, [scalar_call], name)
        numbers = {"int": "3", "float": "2.5" if spec.bounds[1] > 2.5 else "0.5", "bool": "True", "negative": "-2"}
        numbers = {} if position == 0 and call.form == "method" else numbers
        for order, (kind, number) in enumerate(numbers.items()):
            priority, case_dtypes = (1.1, 1.3, 3.3, 3)[order] + delay, _SIGNED_DTYPES if kind == "negative" else None
            calls = [call.replace_tensor(index, number)]
            yield Variation(f"python_{kind}_{label}", "python_scalar", priority, calls, name, case_dtypes)
        # Accelerators accept a CPU scalar in the kernels that are written for Python numbers or for type promotion.
        takes_number = prober.try_call(call.replace_tensor(indices[-1], "3"), dtypes[0])
        is_pointwise = prober.traits.is_pointwise or CallTrace(call, dtypes[0]).is_pointwise
        if is_pointwise and len(indices) == 2 and (takes_number or {"float32", "int64"} <= {*dtypes}):
            calls = [scalar_call.update_tensors([index], is_on_cpu=True)]
            yield Variation(f"cpu_scalar_{label}", "cpu_scalar", 1.2 + delay, calls, name)
        elif position and prober.traits.converts_dtype and prober.device != "cpu" and len(spec.shape) > 1:
            calls = [call.update_tensors([index], shape=spec.shape[1:], is_on_cpu=True)]
            yield Variation(f"broadcast_cpu_{label}", "cpu_scalar", 1.5, calls, name)
    for argument in call.arguments:
        if type(argument.literal) is float and call.primary and not argument.is_for_constructor:
            calls = [call.bind_argument(argument.name, TensorSpec(call.primary.shape, bounds=call.primary.bounds))]
            yield Variation(f"{argument.name.lower()}_tensor", "option", 1.1, calls, argument.name)
        if argument.name in ("value", "other", "exponent") and type(argument.literal) in (int, float):
            for label, is_on_cpu in (("zero_dim", False), ("cpu_scalar", True)):
                calls = [call.bind_argument(argument.name, TensorSpec((), bounds=(1, 5), is_on_cpu=is_on_cpu))]
                input_class = "cpu_scalar" if is_on_cpu else "zero_dim_operand"
                yield Variation(f"{label}_{argument.name}", input_class, 1.5, calls, argument.name)


def iter_dtype_variations(call: OperatorCall, prober: CaseProber, dtypes: Sequence[str]) -> Iterator[Variation]:
    """Yield variations of `call` in which one tensor has a fixed dtype, if the operator promotes in both directions."""
    index_positions = [index for index, spec in enumerate(call.tensors) if spec.is_index]
    if index_positions:
        yield Variation("int32_indices", "index_dtype", 2, [call.update_tensors(index_positions, dtype="int32")])
        low, high = call.tensors[index_positions[0]].bounds
        if low == 0 and not call.tensors[index_positions[0]].unique_prepare:
            calls = [call.update_tensors(index_positions[:1], bounds=(-high, 0))]
            yield Variation("negative_indices", "negative", 1.5, calls)
            calls = [call.update_tensors(index_positions[:1], bounds=(0, min(high, 2)))]
            yield Variation("repeated_indices", "repeated", 1.3, calls)
    if len(indices := call.operand_indices) < 2:
        return
    pair = ("float32", "float64") if dtypes[0] == "float32" else ("int32", "int64")
    mixed_runs = ((call.update_tensors(indices[1:2], dtype=other), dtype) for dtype, other in (pair, pair[::-1]))
    if not all(prober.try_call(*run) for run in mixed_runs):
        return
    fixed_operands = [(1, "float32", 1.1), (1, "int32", 1.5), (0, "float16", 1.7), (0, "int64", 2.7), (1, "uint8", 3.1)]
    for position, dtype, priority in [*fixed_operands, (1, "bool", 3.2)]:
        name = call.named_tensors[indices[position]][0]
        calls = [call.update_tensors([indices[position]], dtype=dtype)]
        if dtype not in prober.traits.unlisted_dtypes | prober.traits.non_cuda_dtypes:
            yield Variation(f"{dtype}_{name.lower()}", "mixed_dtypes", priority, calls, name)
    name = call.named_tensors[indices[1]][0]
    for dtype, special, priority in (("int64", "[2]", 1.8), ("float32", "[2.5]", 2.9)):
        calls = [call.update_tensors(indices[1:2], shape=(), dtype=dtype, special=special, prepare="")]
        yield Variation(f"zero_dim_{dtype}_{name.lower()}", "mixed_dtypes", priority, calls, name)


def iter_out_variations(call: OperatorCall, prober: CaseProber, dtypes: Sequence[str]) -> Iterator[Variation]:
    """Yield variations of the function call `call` with `out`: fitting, resized, strided, and of another dtype."""
    if call.form != "function" or call.wrapper != "{}" or not (observation := prober.try_call(call, dtypes[0])):
        return
    if not all(hasattr(result, "shape") for result in observation["results"]) or len(observation["results"]) > 4:
        return
    last_results = (prober.try_call(call, "float16" if "float16" in dtypes else dtypes[-1]) or observation)["results"]
    specs, bounds = [], call.primary.bounds if call.primary and call.primary.is_operand else TensorSpec(()).bounds
    for result, last_result in zip(observation["results"], last_results):
        dtype_name = get_dtype_name(result.dtype)
        is_fixed = dtype_name != dtypes[0] or (len(dtypes) > 1 and result.dtype == last_result.dtype)
        specs.append(TensorSpec(tuple(result.shape), dtype_name * is_fixed, bounds))

    def build_variation(name: str, input_class: str, priority: float, **changes: Any) -> Variation:
        """Return the variation whose `out` tensors have `changes`."""
        out = tuple(spec.copy_with(**changes) for spec in specs)
        calls = [call.bind_argument("out", out if len(out) > 1 else out[0])]
        return Variation(name, input_class, priority, calls, "out", None, [])

    yield build_variation("out", "out", 1)
    yield build_variation("out_empty", "out_resized", 1.3, shape=(0,))
    yield build_variation("out_of_other_shape", "out_resized", 2.2, shape=(2, 1))
    if len(specs[0].shape) > 1:
        yield build_variation("out_transposed", "out_layout", 1.9, layout="transposed")
    if prober.traits.is_pointwise and len(specs) == 1:
        yield build_variation("out_float32", "out_dtype", 2.4, dtype="float32")
        if call.operand_indices:
            aliased_call = call.update_tensors(call.operand_indices[:1], template="x := {}").bind_argument("out", "x")
            yield Variation("out_is_input", "out", 3, [aliased_call], "out", None, [])
