"""The properties of an operator that decide which of its results PyTorch specifies."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..live_api import LiveApi
from .calls import OperatorCall
from .execution import ALL_DTYPES, CallTrace, create_factory, get_dtype_name, run_call

_SELECTION = re.compile(r"\b(arg)?(max|min|m?sort)\b|topk|kthvalue|\bmode\b|median|\bcumm|max_pool|embedding_bag")
_LINEAR_ALGEBRA = re.compile(r"linalg_(?!cross|vec|diag)|cholesky|solve|inverse|\blu\b|det\b|svd|qr|matrix_exp")
_MANY_ALGORITHMS = re.compile(
    r"conv(?!ert)|_fft_|stft|attention|transformer|rnn|lstm|gru|upsample|grid_sampl|hist|[cp]dist|ctc|batch_norm|(std|var)_mean"
    r"|searchsorted|bucketize|unique|\bmode\b|bincount|embedding_bag"
)
_REDUCED_PRECISION = re.compile(r"convolution|conv_tbc|\b(rnn_\w+|lstm|gru)\b(?<!_cell)")
_SCATTERED_GRADIENT = re.compile(r"upsample|grid_sampl|pool|(reflection|replication)_pad|index|unfold|col2im|im2col")
_OVERWRITING = re.compile(r"\b(scatter|index_put|index_copy|put)_?\b|unpool")


@dataclass(frozen=True)
class OperatorTraits:
    """What a traced call shows about an operator."""

    is_pointwise: bool = False
    is_random: bool = False
    selects_elements: bool = False
    """It picks elements by their order, so that its indices and gradients are unspecified for equal elements."""
    selects_first_tie: bool = False
    """Its documentation promises the index of the first of several equal elements."""
    is_linear_algebra: bool = False
    has_many_algorithms: bool = False
    """Backends differ in how it treats non-finite and extreme values, and values at a discontinuity."""
    uses_reduced_precision: bool = False
    """By default, accelerators compute it with float32 operands rounded to TF32 or HF32."""
    converts_dtype: bool = False
    scatters_gradients: bool = False
    """Accelerators may accumulate its gradient with atomic additions, in the precision of the input."""
    is_fft: bool = False
    """MKL and cuFFT reject the empty batch that other FFT libraries accept."""
    non_cuda_dtypes: frozenset[str] = frozenset()
    """The dtypes that upstream's tables list for the CPU and not for CUDA."""
    unlisted_dtypes: frozenset[str] = frozenset()
    """The dtypes that they list for no device, so that the CPU accepts them only by accident."""
    cpu_only_gradient_dtypes: frozenset[str] = frozenset()


def overwrites_indexed_elements(name: str) -> bool:
    """Return whether the operator `name` can assign to indexed elements, which is unspecified for duplicate indices."""
    return bool(_OVERWRITING.search(name.lower()))


def _compare_dtype_tables(infos: Sequence[Any], method: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the dtypes that `method` of one of `infos` lists for the CPU only, and those that no variant lists."""
    cpu_only_names: set[str] = set()
    unlisted_names: set[str] = set()
    for _, variants in itertools.groupby(infos, lambda info: info.name):
        listed_names: set[str] = set()
        for info in variants:
            cpu_names, cuda_names = ({*map(get_dtype_name, getattr(info, method)(name))} for name in ("cpu", "cuda"))
            if "float16" in cuda_names:  # the table lists bfloat16 only on a host that has a recent GPU
                cuda_names.add("bfloat16")
            cpu_only_names |= cpu_names - cuda_names if cuda_names else set()
            listed_names |= cpu_names | cuda_names
        unlisted_names |= set(ALL_DTYPES) - listed_names if listed_names else set()
    return frozenset(cpu_only_names), frozenset(unlisted_names)


def is_random_call(call: OperatorCall, dtype: str) -> bool:
    """Return whether the result of `call` depends on the seed of the default generator."""
    results = []
    for seed in range(4):
        torch.default_generator.manual_seed(seed)
        state = torch.get_rng_state()
        results.append(run_call(call, create_factory(dtype))["results"])
        if torch.equal(state, torch.get_rng_state()):
            return False
        with contextlib.suppress(TypeError):
            if any(not torch.allclose(*pair, equal_nan=True) for pair in zip(results[0], results[-1])):
                return True
    return False


def find_traits(
    api: LiveApi, call: OperatorCall, dtype: str, infos: Sequence[Any], op_db: Sequence[Any]
) -> OperatorTraits:
    """Return the `OperatorTraits` of `api` from its valid `call` with `dtype`.

    The dtype tables are those of its OpInfos `infos`, or else those in `op_db` of the functions that it calls.
    """
    trace = CallTrace(call, dtype)
    names = {api.short_name.lower(), *trace.functions, *(item.overloadpacket.__name__ for item in trace.operators)}
    has_extremum_index = any(re.match(r"aten\.(max|min)\.dim", str(operator)) for operator in trace.operators)
    text = " ".join(names if has_extremum_index else names - {"max", "min"} | {api.short_name.lower()})
    has_ufunc_info = bool(infos) and all(type(info).__name__.endswith("UfuncInfo") for info in infos)
    infos = infos or [info for info in op_db if info.name.removeprefix("nn.functional.") in names]
    docstring = " ".join(str(getattr(torch, api.short_name, api.callee).__doc__).split())
    is_linear_algebra = bool(_LINEAR_ALGEBRA.search(text.replace("linalg_vector_norm", "")))
    non_cuda_dtypes, unlisted_dtypes = _compare_dtype_tables(infos, "supported_dtypes")
    has_kernel = any("Tensor" in str(operator._schema).rpartition("->")[2] for operator in trace.operators)
    return OperatorTraits(
        is_pointwise=has_ufunc_info or trace.is_pointwise,
        is_random=is_random_call(call, dtype),
        selects_elements=bool(_SELECTION.search(text)),
        selects_first_tie="indices of the first" in docstring,
        is_linear_algebra=is_linear_algebra,
        has_many_algorithms=is_linear_algebra or bool(_MANY_ALGORITHMS.search(text)),
        uses_reduced_precision=bool(_REDUCED_PRECISION.search(text)),
        converts_dtype=bool(names & {"_to_copy", "copy_"}),
        scatters_gradients=any(spec.is_index for spec in call.tensors) or bool(_SCATTERED_GRADIENT.search(text)),
        is_fft="_fft_" in text,
        non_cuda_dtypes=non_cuda_dtypes,
        unlisted_dtypes=unlisted_dtypes if has_kernel else frozenset(),
        cpu_only_gradient_dtypes=frozenset().union(*_compare_dtype_tables(infos, "supported_backward_dtypes")),
    )


def preserves_strides(call: OperatorCall, dtype: str) -> bool:
    """Return whether the first result of `call` has the strides of its first input, both contiguous and transposed."""
    with contextlib.suppress(Exception):
        runs = [run_call(call, create_factory(dtype, layout=layout)) for layout in ("contiguous", "transposed")]
        input_strides = [run["inputs"][0].stride() for run in runs]
        return input_strides[0] != input_strides[1] and input_strides == [run["results"][0].stride() for run in runs]
    return False
