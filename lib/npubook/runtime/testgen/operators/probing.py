"""Finds the dtypes and layouts for which every correct device must agree with the CPU on a call, and how closely."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...device_names import REHEARSAL_NOTICE
from .calls import OperatorCall, format_call
from .execution import (
    COMPLEX,
    FLOATS,
    MAX_ELEMENT_COUNT,
    Observation,
    create_factory,
    get_dtype_name,
    is_inexact,
    run_call,
    run_reference,
)
from .harness import DISTRIBUTION_TOLERANCE, LAYOUTS, MIN_SAMPLE_SIZE, load_harness
from .traits import OperatorTraits, is_random_call

Tolerances = dict[tuple[bool, str], float]
"""Tolerances by whether they are for gradients, and by the dtype of the compared tensor."""

MAX_RESULT_COUNT = 100
"""The most results of one call. A file compares them one by one, which is slow."""
SAFETY_FACTORS = {False: 4, True: 6}
"""The tolerance as a multiple of the measured error, for results and for gradients."""
CASE_LIMITS = {"float32": 1e-4, "complex64": 1e-4, "float16": 8e-3, "bfloat16": 6e-2}
"""The largest tolerance for the results of a case, unless the basic case needs more. Gradients get twice as much."""
BASIC_LIMIT_FACTORS = {"float32": 20, "complex64": 20, "float16": 4, "bfloat16": 2}
"""How much more the basic case may need."""
_SINGLE_PRECISION = {"float64": "float32", "complex128": "complex64"}


class UnspecifiedResultError(Exception):
    """A correct device may give another result than the CPU."""


@dataclass
class Verdict:
    """How a call can be tested."""

    dtypes: list[str] = field(default_factory=list)
    gradient_dtypes: list[str] = field(default_factory=list)
    has_layouts: bool = False
    tolerances: Tolerances = field(default_factory=dict)
    unspecified_dtypes: list[str] = field(default_factory=list)
    """The dtypes that the CPU accepts, but which need other values."""


def merge_tolerances(all_tolerances: Iterable[Tolerances]) -> Tolerances:
    """Return the largest of `all_tolerances` for each key."""
    merged: Tolerances = {}
    for tolerances in all_tolerances:
        merged.update({key: max(tolerance, merged.get(key, 0)) for key, tolerance in tolerances.items()})
    return merged


def measure_error(value: Any, reference: Any) -> float:
    """Return the largest error of `value` relative to 1 + |`reference`|, which is infinite for a discrete mismatch."""
    if not (isinstance(value, torch.Tensor) and isinstance(reference, torch.Tensor)):
        is_close = isinstance(value, (float, complex)) or value == reference
        return 0.0 if is_close else math.inf
    if value.shape != reference.shape:
        return math.inf
    value, reference = value.detach().to_dense(), reference.detach().to_dense()
    if not is_inexact(value):  # unlike signed overflow, unsigned wraparound is defined
        reference = reference.to(value.dtype) if value.dtype == torch.uint8 else reference
        return 0.0 if (value == reference).all() else math.inf
    if not value.numel():
        return 0.0
    errors = (value - reference).abs() / (1 + reference.abs())
    if math.isfinite(error := errors.max().item()) and error < 0.99:
        return float(error)
    is_equal = (value == reference.to(value.dtype)) | (value.isnan() & reference.isnan())
    is_equal |= (value.abs() == torch.finfo(value.dtype).max) & (reference.abs() == torch.finfo(torch.float64).max)
    return float(errors.masked_fill(is_equal, 0).nan_to_num(math.inf).max().item())


def _perturb_values(values: Any) -> Any:
    """Return `values` changed by about one float32 ulp. Equal values stay equal, and round ones are unchanged."""
    real_values = values.real if values.is_complex() else values
    if not is_inexact(values):
        return values
    noise = torch.where(real_values == real_values.bfloat16(), 0, (real_values * 12345.678).sin()).nan_to_num()
    return values * (1 + noise * 2**-23)


def _round_to_tf32(values: Any) -> Any:
    """Return `values` with the 11 significant bits of TF32 and HF32."""
    if values.is_complex():
        return torch.complex(_round_to_tf32(values.real), _round_to_tf32(values.imag))
    return values.half().double() if values.is_floating_point() else values


def _has_duplicates(tensor: Any) -> bool:
    """Return whether the real `tensor` has two equal elements or two NaNs."""
    return bool(tensor.detach().double().nan_to_num(1e300).unique().numel() < tensor.numel())


def is_finite(values: Iterable[Any]) -> bool:
    """Return whether the floating-point tensors among `values` have only finite elements."""
    return all(value.detach().to_dense().isfinite().all() for value in values if is_inexact(value))


class CaseProber:
    """Runs calls of one operator on the CPU and on `device`.

    Attributes:
        traits: Those of the operator, once they are known.
        limits: The largest acceptable tolerances.
    """

    def __init__(self, device: str, announce_call: Callable[[str], None]) -> None:
        """Store `announce_call`, which gets a description of each call first, and raises if it must not run."""
        self.device, self._announce_call = device, announce_call
        self.traits = OperatorTraits()
        self.limits: Tolerances = {}
        self._last_call: OperatorCall | None = None
        self._last_mode = "cpu", False

    def set_limits(self, is_basic: bool, needed: Tolerances | None = None) -> None:
        """Set `limits` to those of the basic case or else of the others, and at least to 2.5 times `needed`."""
        for is_gradient in (False, True):
            for dtype in CASE_LIMITS:
                name = "float16" if self.traits.uses_reduced_precision and dtype in ("float32", "complex64") else dtype
                limit = CASE_LIMITS[name] * (1 + is_gradient) * (BASIC_LIMIT_FACTORS[name] if is_basic else 1)
                self.limits[is_gradient, dtype] = max(limit, 2.5 * (needed or {}).get((is_gradient, dtype), 0))

    def run_call(self, call: OperatorCall, dtype: str, **options: Any) -> Observation:
        """Announce `call`, and run it with `dtype` and the `options` of `create_factory`."""
        mode = options.get("device", "cpu"), options.get("backward", False)
        if call is not self._last_call or mode != self._last_mode:
            self._announce_call(f"{format_call(call)} {mode}")
            self._last_call, self._last_mode = call, mode
        return run_call(call, create_factory(dtype, **options))

    def try_call(self, call: OperatorCall, dtype: str, **options: Any) -> Observation | None:
        """Return what `run_call` returns, or None if it raises."""
        try:
            return self.run_call(call, dtype, **options)
        except Exception:
            return None

    def is_accepted(self, call: OperatorCall, dtype: str, backward: bool = False) -> bool:
        """Return whether the device runs `call` with `dtype`, and has the results."""
        observation = self.try_call(call, dtype, device=self.device, backward=backward)
        descriptions = (item for item in (observation or {}).get("metadata", ()) if isinstance(item, dict))
        return observation is not None and all(description["on_device"] for description in descriptions)

    def is_portable(self, call: OperatorCall, dtype: str) -> bool:
        """Return whether the device accepts `call` with `dtype`, or refuses it only by a rule of its emulation."""
        try:
            self.run_call(call, dtype, device=self.device)
        except Exception as error:
            return REHEARSAL_NOTICE in str(error)
        return self.is_accepted(call, dtype)

    def probe_forward(self, call: OperatorCall, dtypes: Sequence[str], needs_finite_result: bool = False) -> Verdict:
        """Return the verdict on the forward pass of `call` on the CPU. `needs_finite_result` applies to `dtypes[0]`."""
        verdict = Verdict()
        for dtype in dtypes:
            try:
                if dtype in (*FLOATS, *COMPLEX) and "float32" in verdict.unspecified_dtypes:
                    raise UnspecifiedResultError
                observation = self.run_call(call, dtype)
                if needs_finite_result and dtype == dtypes[0] and not is_finite(observation["results"]):
                    raise UnspecifiedResultError
                self._add_dtype(verdict, call, dtype, observation, backward=False)
            except Exception as error:
                if isinstance(error, UnspecifiedResultError) or "ZeroDivision" in str(error):
                    verdict.unspecified_dtypes.append(dtype)
        return verdict

    def probe_backward(self, call: OperatorCall, verdict: Verdict, dtypes: Sequence[str]) -> None:
        """Add to `verdict` those of `dtypes` for which the backward pass of `call` can be tested."""
        for dtype in filter(verdict.dtypes.__contains__, dtypes):
            observation = self.try_call(call, dtype, backward=True)
            if not any(getattr(result, "requires_grad", False) for result in (observation or {}).get("results", ())):
                observation = None
            if observation is None and not verdict.gradient_dtypes:
                return
            with contextlib.suppress(Exception):
                if observation and is_finite([*observation["results"], *observation["gradients"]]):
                    self._add_dtype(verdict, call, dtype, observation, backward=True)

    def probe_layouts(self, call: OperatorCall, verdict: Verdict) -> None:
        """Set in `verdict` whether `call` has tensors, and gives the same result for each of `LAYOUTS`."""
        if not (verdict.dtypes and call.tensors):
            return
        dtype = verdict.dtypes[0]
        backward = dtype in verdict.gradient_dtypes
        with contextlib.suppress(Exception):
            expected = self.run_call(call, dtype, backward=backward)["results"]
            for layout in LAYOUTS:
                results = self.run_call(call, dtype, layout=layout, backward=backward)["results"]
                if not self.traits.is_random and max(map(measure_error, results, expected), default=0) > 1e-2:
                    return
            verdict.has_layouts = True

    def _add_dtype(
        self, verdict: Verdict, call: OperatorCall, dtype: str, observed: Observation, backward: bool
    ) -> None:
        """Add `dtype` and its tolerances to `verdict`, or raise `UnspecifiedResultError`."""
        valid_dtypes = verdict.gradient_dtypes if backward else verdict.dtypes
        result_size = sum(result.numel() for result in observed["results"] if isinstance(result, torch.Tensor))
        if result_size > MAX_ELEMENT_COUNT or not 0 < len(observed["results"]) <= MAX_RESULT_COUNT:
            raise ValueError(f"the {len(observed['results'])} results have {result_size} elements")
        if self.traits.is_random:
            if not valid_dtypes:
                self._check_distribution(call, dtype, observed, backward)
        else:
            if not valid_dtypes and not backward and is_random_call(call, dtype):
                raise UnspecifiedResultError
            self._check_inputs(call, dtype, observed, backward)
            tolerances = self._measure_tolerances(call, dtype, observed, backward)
            # An error cannot be measured in double precision, so conditioning is judged by single precision.
            is_ill_conditioned = _SINGLE_PRECISION.get(dtype) in verdict.unspecified_dtypes
            is_ill_conditioned |= backward and dtype in _SINGLE_PRECISION and not valid_dtypes
            if is_ill_conditioned or any(value > self.limits.get(key, 1e-7) for key, value in tolerances.items()):
                raise UnspecifiedResultError
            verdict.tolerances = merge_tolerances([verdict.tolerances, tolerances])
        valid_dtypes.append(dtype)

    def _check_inputs(self, call: OperatorCall, dtype: str, observed: Observation, backward: bool) -> None:
        """Raise `UnspecifiedResultError` if the result depends on a tie, a choice of basis or an overflowing cast."""
        results = [result for result in observed["results"] if isinstance(result, torch.Tensor)]
        if self.traits.selects_elements and (backward or self._returns_unspecified_indices(call, dtype, results)):
            is_expanded = any(spec.expanded_axis is not None for spec in call.tensors)
            if is_expanded or any(map(_has_duplicates, observed["inputs"][:1])):
                raise UnspecifiedResultError
        if call.wrapper.startswith("drop_"):  # a basis that completes the factors of a matrix is arbitrary
            rank = min(observed["inputs"][0].shape[-2:])
            if any(result.dim() == observed["inputs"][0].dim() and min(result.shape[-2:]) > rank for result in results):
                raise UnspecifiedResultError
        integer_dtypes = {result.dtype for result in results if not is_inexact(result)} - {torch.bool}
        if self.traits.converts_dtype or call.get_argument("dtype"):
            for limits in map(torch.iinfo, integer_dtypes):
                for tensor in filter(is_inexact, observed["inputs"]):
                    if not ((tensor.real.double() >= limits.min) & (tensor.real.double() < limits.max)).all():
                        raise UnspecifiedResultError

    def _returns_unspecified_indices(self, call: OperatorCall, dtype: str, results: list[Any]) -> bool:
        """Return whether the `results` of `call` for `dtype` include indices that are unspecified for a tie."""
        if self.traits.selects_first_tie or call.get_literal("stable") is True:
            return False
        if dtype == "int64" and len(results) == 1:
            results = (self.try_call(call, "float32") or {}).get("results", results)
        return any(result.dtype == torch.int64 for result in results)

    def _measure_tolerances(self, call: OperatorCall, dtype: str, observed: Observation, backward: bool) -> Tolerances:
        """Return the tolerances that the errors of `observed` against float64 need."""
        if dtype in _SINGLE_PRECISION and all(map(self._is_double, observed["results"])):
            return {}
        transform = _round_to_tf32 if self.traits.uses_reduced_precision else _perturb_values
        try:
            make = create_factory(dtype, backward=backward)
            reference = run_reference(call, make, transform if dtype in ("float32", "complex64") else None)
        except Exception:
            if dtype in (*FLOATS, *COMPLEX):
                raise
            return {}
        key = "gradients" if backward else "results"
        if len(observed[key]) != len(reference[key]):
            raise UnspecifiedResultError
        pairs = [*zip(observed[key], reference[key])]
        if not backward and (call.form == "module" or len(call.tensors) > 2):  # it may update running statistics
            pairs += (pair for pair in zip(observed["inputs"], reference["inputs"]) if pair[0].dim() == 1)
        tolerances: Tolerances = {}
        for value, exact_value in pairs:
            entry = backward, get_dtype_name(getattr(value, "dtype", ""))
            tolerance = SAFETY_FACTORS[backward] * measure_error(value, exact_value)
            if tolerance > tolerances.get(entry, 0) and (entry in self.limits or tolerance > 1e-2):
                tolerances[entry] = tolerance
        if dtype == "int64":
            self._check_overflow(call, observed)
        return tolerances

    @staticmethod
    def _is_double(result: Any) -> bool:
        """Return whether `result` is a tensor in double precision."""
        return get_dtype_name(getattr(result, "dtype", "")) in _SINGLE_PRECISION

    @staticmethod
    def _check_overflow(call: OperatorCall, observed: Observation) -> None:
        """Raise `UnspecifiedResultError` if an int64 result of `observed` is out of range when computed in float64."""
        try:
            references = run_reference(call, create_factory("int64"), torch.Tensor.double)["results"]
        except Exception:
            return
        for result, reference in zip(observed["results"], references):
            if getattr(result, "dtype", None) == torch.int64 and result.shape == reference.shape:
                is_out_of_range = reference.double().abs() >= 2**63
                if (is_out_of_range & ((result - reference).abs() > 2**32)).any():
                    raise UnspecifiedResultError

    def _check_distribution(self, call: OperatorCall, dtype: str, observed: Observation, backward: bool) -> None:
        """Raise `UnspecifiedResultError` if the large tensors of further runs are not distributed as `observed`."""
        get_distribution = load_harness()["get_distribution"]
        key = "gradients" if backward else "results"
        for seed in range(3) if any(value.numel() >= MIN_SAMPLE_SIZE for value in observed[key]) else ():
            torch.default_generator.manual_seed(seed + 10)
            for value, reference in zip(self.run_call(call, dtype, backward=backward)[key], observed[key]):
                if value.numel() >= MIN_SAMPLE_SIZE:
                    difference = get_distribution(value, reference) - get_distribution(reference, reference)
                    if difference.abs().max() > DISTRIBUTION_TOLERANCE / 2.5:
                        raise UnspecifiedResultError
