"""Chooses the basic call of an operator, from which the other cases are derived, and the ranges of its inputs."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from .calls import DEFAULT_BOUNDS, Bounds, OperatorCall, Shape, TensorSpec, format_constructor
from .execution import ALL_DTYPES, COMPLEX, FLOATS, create_factory, is_inexact, run_reference
from .harness import MIN_SAMPLE_SIZE, load_harness
from .probing import CaseProber, Verdict, is_finite
from .shapes import iter_reshaped_calls, iter_resized_calls
from .traits import is_random_call

BOUNDS: tuple[Bounds, ...] = (DEFAULT_BOUNDS, (-1, 1), (1, 5), (1, 3), (0.1, 0.9), (3, 9))
"""The ranges that are tried for an operand, in order of preference."""
DISTINCT_BOUNDS: Bounds = (-64, 64)
"""A range in which the integers of a small tensor are distinct."""
MATRIX_FUNCTIONS = ("add_diagonal", "to_positive_definite")
_PRIMARY_DTYPES = ("float32", "int64", "complex64", "bool")
_UNSPECIFIED_OPTIONS = {"sorted": False, "assume_unique": True, "sparse": True, "sparse_grad": True}
"""The argument values with which the order or the layout of a result depends on the backend."""
_PORTABLE_DRIVER = "gels"
"""The only LAPACK driver that accelerators have too. The default one depends on the backend."""


def has_unspecified_option(call: OperatorCall) -> bool:
    """Return whether an option of `call` leaves its result to the backend."""
    is_unspecified = any(call.get_literal(name) is value for name, value in _UNSPECIFIED_OPTIONS.items())
    return is_unspecified or call.get_literal("driver") not in (NotImplemented, None, _PORTABLE_DRIVER)


def _rank_call(call: OperatorCall) -> tuple[float, ...]:
    """Return a sort key that prefers a call with few options and with tensors of a few dozen elements."""
    primary = call.primary or TensorSpec((3, 5))
    is_degenerate = any(spec.element_count == 0 for spec in call.tensors) or primary.element_count < 2
    has_scalar_operand = any(
        item.name in ("other", "exponent") and isinstance(item.value, str) for item in call.arguments
    )
    is_trivial = any(item.literal in ((), 0) and item.name != "dim" for item in call.arguments if not item.by_keyword)
    shape_penalty = sum(size == 1 for spec in call.tensors for size in spec.shape) + 2 * (len(primary.shape) < 2)
    shape_penalty += sum(not spec.shape for spec in call.tensors) + (primary.element_count > 300) + 2 * is_trivial
    shape_penalty += sum(len(call.tensors[index].shape) == 1 for index in call.operand_indices[1:2])
    is_fixed = any((spec.dtype not in ("", "bool") and not spec.data) or spec.template != "{}" for spec in call.tensors)
    has_one_item = any(isinstance(item.value, tuple) and len(item.value) < 2 for item in call.arguments)
    size_penalty = abs(primary.element_count - 40) - 8 * len(set(primary.shape))
    return is_degenerate, is_fixed, has_scalar_operand + has_one_item, len(call.arguments) + shape_penalty, size_penalty


def _replace_shape(call: OperatorCall, old_shape: Shape, new_shape: Shape) -> OperatorCall:
    """Return `call` with `new_shape` for each generated tensor that has `old_shape`."""
    indices = [index for index, spec in enumerate(call.tensors) if spec.shape == old_shape and not spec.data]
    return call.update_tensors(indices, shape=new_shape)


def _iter_standard_shapes(call: OperatorCall) -> Iterator[OperatorCall]:
    """Yield `call` with small and mostly distinct sizes: first one shape for all tensors, then each size replaced."""
    tensors = call.tensors
    if not tensors or any(spec.data or spec.is_index for spec in tensors):
        return
    if not any(isinstance(argument.literal, tuple) for argument in call.arguments):
        indices = [index for index, spec in enumerate(tensors) if spec.shape or not index]
        yield call.update_tensors(indices, shape=(3, 5))
    sizes = list(dict.fromkeys(size for spec in tensors for size in reversed(spec.shape) if size > 1))
    if max(sizes, default=0) > 8 and len(sizes) < 6:
        new_sizes = dict(zip(sizes, (5, 3, 4, 2, 6)))
        yield call.map_tensors(
            lambda _, spec: spec.copy_with(shape=tuple(new_sizes.get(size, size) for size in spec.shape))
        )


def _is_mostly_zero(result: object) -> bool:
    """Return whether `result` is a floating-point tensor of which less than a quarter is not zero."""
    tensor: Any = result
    return is_inexact(tensor) and bool(tensor.to_dense().count_nonzero() < tensor.numel() / 4)


def _has_same_module(call: OperatorCall, other_call: OperatorCall) -> bool:
    """Return whether the constructors of two module calls give modules with the same description."""
    try:
        sources = (format_constructor(item) for item in (call, other_call))
        return len({repr(eval(source, load_harness())) for source in sources}) == 1
    except Exception:
        return False


class BasisFinder:
    """Finds the basic call with `prober`, whose `traits` and `limits` it needs and sets."""

    def __init__(self, prober: CaseProber) -> None:
        """Store `prober`."""
        self.prober = prober

    def iter_valid_calls(self, samples: Iterable[OperatorCall]) -> Iterator[tuple[OperatorCall, str]]:
        """Yield simplified forms of the best of `samples` that run on the CPU, each with a dtype for which it does.

        Those without any element in their results come last: they would hide that an operator leaves them unset.
        """
        ranked_samples = sorted(dict.fromkeys(samples), key=_rank_call)
        ranked_samples = list(itertools.islice(itertools.filterfalse(has_unspecified_option, ranked_samples), 80))
        empty_calls = []
        for dtype, sample in itertools.product(_PRIMARY_DTYPES, ranked_samples):
            call = self._find_first_valid([sample, _apply_hints(sample), *_iter_matrix_variants(sample)], dtype)
            if call and self.prober.is_portable(call, dtype):
                call = self._widen_indices(self._standardize_shapes(self._omit_options(call, dtype), dtype), dtype)
                results = self.prober.run_call(call, dtype)["results"]
                if results and all(isinstance(item, torch.Tensor) and not item.numel() for item in results):
                    empty_calls.append((call, dtype))
                else:
                    yield call, dtype
        yield from empty_calls

    def _omit_options(self, call: OperatorCall, dtype: str) -> OperatorCall:
        """Return `call` without the options that it can omit, and with a constructor's other arguments by position."""
        for argument in reversed(call.arguments):
            shorter = call.copy_with(arguments=tuple(item for item in call.arguments if item is not argument))
            is_last = argument is call.arguments[-1] and isinstance(argument.value, str)
            is_optional = (argument.by_keyword or is_last) and not str(argument.value).startswith("make.")
            if is_optional and shorter.arguments and self._is_simpler(shorter, call, dtype):
                call = shorter
        call = self._find_first_valid([call.bind_argument("driver", f'"{_PORTABLE_DRIVER}"')], dtype) or call
        for argument in call.arguments:
            if isinstance(argument.value, tuple) and len(argument.value) > 2:
                call = self._find_first_valid([call.bind_argument(argument.name, argument.value[:2])], dtype) or call
        if call.form == "module":
            arguments = (
                replace(item, by_keyword=item.by_keyword and not item.is_for_constructor) for item in call.arguments
            )
            positional_call = call.copy_with(arguments=tuple(arguments))
            is_same = _has_same_module(call, positional_call) and self._is_simpler(positional_call, call, dtype)
            call = positional_call if is_same else call
        return call

    def _is_simpler(self, shorter_call: OperatorCall, call: OperatorCall, dtype: str) -> bool:
        """Return whether `shorter_call` is valid. For a module, it must be no larger or more random than `call`."""
        observation = self.prober.try_call(shorter_call, dtype)
        if not (observation and call.has_parameters):
            return bool(observation)
        inputs = observation["inputs"], self.prober.run_call(call, dtype)["inputs"]
        new_size, old_size = (sum(tensor.numel() for tensor in tensors) for tensors in inputs)
        return new_size <= 2 * old_size + 64 and is_random_call(shorter_call, dtype) <= is_random_call(call, dtype)

    def _standardize_shapes(self, call: OperatorCall, dtype: str) -> OperatorCall:
        """Return `call` with a batch axis if it has an optional one, and with small, distinct sizes where it can."""
        call = self._find_first_valid(_iter_standard_shapes(call), dtype) or call
        if not ((primary := call.primary) and primary.shape):
            return call
        batched_calls = [
            self._find_first_valid(iter_reshaped_calls(call, prefix, 0), dtype) for prefix in ((2,), (2, 2))
        ]
        if batched_calls[0] and not batched_calls[1]:
            call = batched_calls[0]
        for axis in reversed(range(len((call.primary or primary).shape))):
            shape = (call.primary or primary).shape
            if shape[axis] < 2 + (axis > 0) or shape.count(shape[axis]) > 1 or math.prod(shape) < 10:
                size = next(size for size in range(max(shape[axis], 2) + 1, shape[axis] + 9) if size not in shape)
                resized_calls = (
                    item
                    for item in iter_resized_calls(call, axis, size)
                    if item.primary and item.primary.shape.count(size) == 1
                )
                call = self._find_first_valid(resized_calls, dtype) or call
        return call

    def _widen_indices(self, call: OperatorCall, dtype: str) -> OperatorCall:
        """Return `call` with the range of each index extended to the largest size of its tensors that is valid."""
        sizes = {size for spec in call.tensors for size in spec.shape}
        sizes |= {argument.literal for argument in call.arguments if type(argument.literal) is int}
        for index, spec in enumerate(call.tensors):
            for size in sorted(sizes, reverse=True) if spec.is_index else ():
                highest_call = call.update_tensors([index], bounds=(size - 1, size), unique_prepare="")
                if size > spec.bounds[1] and self.prober.try_call(highest_call, dtype):
                    call = call.update_tensors([index], bounds=(spec.bounds[0], size))
                    break
        return call

    def _find_first_valid(self, calls: Iterable[OperatorCall], dtype: str) -> OperatorCall | None:
        """Return the first of `calls` that runs on the CPU with `dtype`, or None."""
        return next((call for call in dict.fromkeys(calls) if self.prober.try_call(call, dtype)), None)

    def wrap_uninitialized_result(self, call: OperatorCall, dtype: str) -> OperatorCall:
        """Return `call`, followed by a fill if its only result is uninitialized memory."""
        try:
            (result,) = run_reference(call, create_factory(dtype))["results"]
            return call.copy_with(wrapper="{}.fill_(1)") if result.numel() and result.isnan().all() else call
        except Exception:
            return call

    def wrap_factorization(self, call: OperatorCall, dtype: str) -> OperatorCall:
        """Return `call` on square matrices, without the signs of its factors or the order of complex eigenvalues."""
        results, primary = self.prober.run_call(call, dtype)["results"], call.primary
        has_complex_roots = results[0].is_complex() and dtype in FLOATS
        if not (primary and len(primary.shape) > 1 and (has_complex_roots or len(results) > 1)):
            return call
        square_call = _replace_shape(call, primary.shape, (*primary.shape[:-2], 4, 4))
        return square_call.copy_with(wrapper="drop_order({})" if has_complex_roots else "drop_signs({})")

    def enlarge_random_call(self, call: OperatorCall, dtype: str) -> OperatorCall:
        """Return the random `call` with a result that is large enough to compare its distribution, if there is one."""
        candidates = []
        if (primary := call.primary) and primary.shape:
            batch_size = 8000 * primary.shape[0] // primary.element_count + 1
            for size in (batch_size, 8 * batch_size, 8000):
                candidates.append(_replace_shape(call, primary.shape, (size, *primary.shape[1:])))
        for argument in reversed(call.arguments):
            if type(argument.literal) in (tuple, int) and re.match("size|shape|n$|num_samples", argument.name):
                candidates.append(call.bind_argument(argument.name, "8191" if argument.name[0] == "n" else "(101, 83)"))
        for candidate in candidates:
            results = (self.prober.try_call(candidate, dtype) or {}).get("results", ())
            is_large = any(result.numel() >= MIN_SAMPLE_SIZE for result in results)
            if is_large and self.prober.probe_forward(candidate, [dtype]).dtypes:
                return candidate
        return call

    def fit_ranges(self, call: OperatorCall, dtype: str) -> tuple[OperatorCall, Verdict]:
        """Return `call` with the ranges that make `dtype` and most other dtypes testable, and its verdict."""
        traits, prober = self.prober.traits, self.prober
        dtypes = [dtype, *(name for name in ALL_DTYPES if name != dtype and name not in traits.unlisted_dtypes)]
        if call.form == "module" and prober.run_call(call, dtype)["inputs"][len(call.tensors) :]:
            dtypes = [name for name in dtypes if name not in COMPLEX]  # complex parameters are experimental
        best_call, best_verdict, best_score = call, Verdict(), (False, 0)
        for is_basic in (False, True):
            prober.set_limits(is_basic)
            candidates = dict.fromkeys(self._iter_range_variants(call))
            valid_calls = (item for item in candidates if prober.probe_forward(item, [dtype], True).dtypes)
            for candidate in itertools.islice(valid_calls, 6):
                verdict = prober.probe_forward(candidate, dtypes)
                score = not _is_mostly_zero(prober.run_call(candidate, dtype)["results"][0]), len(verdict.dtypes)
                if score > best_score:
                    best_call, best_verdict, best_score = candidate, verdict, score
                if (score[0] and not set(verdict.unspecified_dtypes) - {"bool", "uint8"}) or traits.is_random:
                    break
            if best_verdict.dtypes:
                break
        prober.set_limits(is_basic=True)
        verdict = prober.probe_forward(best_call, dtypes) if best_verdict.unspecified_dtypes else best_verdict
        return best_call, verdict

    def _iter_range_variants(self, call: OperatorCall) -> Iterator[OperatorCall]:
        """Yield `call` with other ranges for all operands, and then for each one."""
        indices, traits = call.operand_indices, self.prober.traits
        if traits.selects_elements:
            yield call.update_tensors(indices[:1], bounds=DISTINCT_BOUNDS)
        if traits.uses_reduced_precision:
            yield call.update_tensors(indices, bounds=(-1, 1))
        if traits.is_linear_algebra:
            yield from _iter_matrix_variants(call)
        yield call
        if len(indices) > 1:  # a divisor or an exponent often needs a narrower range than the other operands
            yield from (call.update_tensors(indices[-1:], bounds=bounds) for bounds in BOUNDS[2:4])
        yield from (call.update_tensors(indices, bounds=bounds) for bounds in BOUNDS)
        yield _apply_hints(call)
        yield from (call.update_tensors([index], bounds=bounds) for bounds in BOUNDS[1:] for index in indices[:4])

    def find_constant_parameters(self, call: OperatorCall, dtype: str) -> set[str]:
        """Return the parameters of `call` whose tensors must not require a gradient, if that makes backward work."""
        if dtype not in (*FLOATS, *COMPLEX) or self.prober.try_call(call, dtype, backward=True):
            return set()
        names = list(dict.fromkeys(name for name, spec in call.named_tensors if not (spec.is_index or spec.data)))
        failing_names = set()
        for name in names[1:]:
            isolated_call = mark_constant_parameters(call, set(names[1:]) - {name})
            if not self.prober.try_call(isolated_call, dtype, backward=True):
                failing_names.add(name)
        is_repaired = self.prober.try_call(mark_constant_parameters(call, failing_names), dtype, backward=True)
        return failing_names if is_repaired else set()

    def adapt_sample(self, sample: OperatorCall, basic_call: OperatorCall, dtype: str) -> Iterator[OperatorCall]:
        """Yield forms of `sample` whose operands have the ranges of those of `basic_call`, or those of the sample."""
        specs = {name: spec for name, spec in basic_call.named_tensors if spec.is_operand}
        names = [name for name, _ in sample.named_tensors]

        def copy_range(index: int, spec: TensorSpec) -> TensorSpec:
            """Return `spec` with the range of the basic call's operand for the same parameter, or of its first one."""
            model = specs.get(names[index])
            if not (spec.is_operand and specs):
                return spec
            if model is None:
                return spec.copy_with(bounds=next(iter(specs.values())).bounds)
            return spec.copy_with(bounds=model.bounds, prepare=model.prepare or spec.prepare)

        call = sample.map_tensors(copy_range).copy_with(wrapper=basic_call.wrapper)
        for candidate in dict.fromkeys([call, _apply_hints(call, specs)]):
            observation = self.prober.try_call(candidate, dtype)
            if observation and is_finite(observation["results"]):
                yield candidate


def mark_constant_parameters(call: OperatorCall, names: Iterable[str]) -> OperatorCall:
    """Return `call` with the tensors of the parameters `names` not requiring a gradient."""
    indices = [index for index, (name, _) in enumerate(call.named_tensors) if name in names]
    return call.update_tensors(indices, is_differentiable=False) if indices else call


def _apply_hints(call: OperatorCall, skipped_names: Sequence[str] | dict[str, TensorSpec] = ()) -> OperatorCall:
    """Return `call` with the values that its sample suggests, except for the parameters `skipped_names`."""
    names = [name for name, _ in call.named_tensors]

    def apply_hint(index: int, spec: TensorSpec) -> TensorSpec:
        """Return the hint of `spec` if it has one that fits its shape, otherwise `spec`."""
        if spec.hint is None or names[index] in skipped_names:
            return spec
        return spec.copy_with(bounds=spec.hint.bounds) if spec.is_operand else spec.hint

    return call.map_tensors(apply_hint)


def _iter_matrix_variants(call: OperatorCall) -> Iterator[OperatorCall]:
    """Yield `call` with well-conditioned matrices, and then with positive definite ones."""
    tensors = call.tensors
    indices = [index for index in call.operand_indices if len(tensors[index].shape) > 1]
    square_indices = [index for index in indices if tensors[index].shape[-1] == tensors[index].shape[-2]]
    for prepare, matrix_indices in zip(MATRIX_FUNCTIONS, (square_indices or indices[:1], square_indices)):
        if len(matrix_indices) > 1 and prepare == MATRIX_FUNCTIONS[0]:
            yield call.update_tensors(call.operand_indices, bounds=(-1, 1)).update_tensors(
                matrix_indices[:1], prepare=prepare
            )
        if matrix_indices:
            yield call.update_tensors(call.operand_indices, bounds=(-1, 1)).update_tensors(
                matrix_indices, prepare=prepare
            )


def returns_tensor(results: Sequence[object]) -> bool:
    """Return whether one of `results` is a tensor."""
    return any(isinstance(result, torch.Tensor) for result in results)
