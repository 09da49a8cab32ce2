"""Generates a test with literal inputs and results, which also detects an error that the CPU and the device share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..call_spec import choose_variable_name
from .calls import OperatorCall, TensorSpec, format_call
from .execution import compile_call, create_factory
from .probing import CaseProber, is_finite
from .variation import TableRow

MAX_ELEMENT_COUNT = 9
MAX_ASSERTION_COUNT = 3
_MAX_STATEMENT_LENGTH = 112
_TOLERANCE = 1e-4


def _round_values(value: Any, digit_count: int) -> Any:
    """Return the nested lists of the tensors and numbers in `value`, with floats rounded to `digit_count` digits."""
    value = value.tolist() if isinstance(value, torch.Tensor) else value
    if isinstance(value, (list, tuple)):
        return [_round_values(item, digit_count) for item in value]
    if isinstance(value, complex):
        return complex(round(value.real, digit_count), round(value.imag, digit_count))
    return round(value, digit_count) + 0.0 if isinstance(value, float) else value


def _iter_literal_calls(prober: CaseProber, call: OperatorCall, dtype: str) -> Iterator[OperatorCall]:
    """Yield forms of `call` whose tensors are small literals."""
    for max_sizes in ((3, 2), (2, 2), (4, 1), (2, 1)):

        def shrink_tensor(_: int, spec: TensorSpec, max_sizes: tuple[int, int] = max_sizes) -> TensorSpec:
            """Return `spec` with at most `max_sizes` along its last two axes, and size 1 along the others."""
            limits = (*(1,) * len(spec.shape), *max_sizes[::-1])[len(max_sizes) :]
            shape = tuple(map(min, spec.shape, limits))
            return spec if spec.data else spec.copy_with(shape=shape, bounds=(0, 2) if spec.is_index else spec.bounds)

        small_call, make = call.map_tensors(shrink_tensor), create_factory(dtype)
        values: list[Any] = []
        place = make.place
        make.place = lambda tensor, values=values, place=place, **options: place(
            values.append(tensor) or tensor, **options
        )
        if prober.try_call(small_call, dtype):
            compile_call(small_call)(make)
            if len(make.inputs) == len(call.tensors) and all(value.numel() <= MAX_ELEMENT_COUNT for value in values):
                literals = [TensorSpec(tuple(value.shape), data=str(_round_values(value, 1))) for value in values]
                yield small_call.map_tensors(lambda index, _, literals=literals: literals[index])  # type: ignore[misc]


def _format_assertion(
    prober: CaseProber, call: OperatorCall, dtype: str, names: Sequence[str]
) -> tuple[str, str] | None:
    """Return the assertion on the result of `call`, whose tensors are the variables `names`, and that result."""
    verdict = prober.probe_forward(call, [dtype], needs_finite_result=True)
    if not verdict.dtypes or max(verdict.tolerances.values(), default=0) > _TOLERANCE / 2:
        return None
    results = prober.run_call(call, dtype)["results"]
    if not (is_finite(results) and prober.is_accepted(call, dtype)) or any(
        getattr(item, "is_sparse", 0) for item in results
    ):
        return None
    result = compile_call(call)(create_factory(dtype))
    expected = str(_round_values(result, 4))
    source = re.sub(r"^make\.module\((.*)\)(?=\()", r"\1", format_call(call.map_tensors(lambda index, _: names[index])))
    source = source.replace("make.dtype", f"torch.{dtype}").replace("make.device", "device_type")
    if isinstance(result, (tuple, list)):
        source = f"[part.tolist() for part in {source}]"
    tolerance = ", atol=1e-4, rtol=1e-4" * ("." in expected)
    assertion = f"self.assertEqual({source}, {expected}{tolerance})"
    is_readable = len(assertion) - len("self.assertEqual()") <= _MAX_STATEMENT_LENGTH - 4 and "[]" not in expected
    return (
        (assertion, expected)
        if is_readable and "make" not in source and "drop_" not in source and "j" not in expected
        else None
    )


def generate_known_values_test(prober: CaseProber, rows: Sequence[TableRow]) -> tuple[str, ...]:
    """Return the body of a test of the first of `rows`, and of options that change its result. It may be empty."""
    basic_call, dtype = rows[0].call, rows[0].verdict.dtypes[0]
    if prober.traits.is_random or dtype not in ("float32", "int64"):
        return ()
    names: list[str] = []
    for name, _ in basic_call.named_tensors:
        names.append(choose_variable_name(name, "".join(f"{other} = \n" for other in names)))
    for call in _iter_literal_calls(prober, basic_call, dtype):
        assignments = [
            f"{name} = torch.tensor({spec.data}, device=device_type)" for name, spec in zip(names, call.tensors)
        ]
        basic_assertion = _format_assertion(prober, call, dtype, names)
        if not basic_assertion or len(names) > 3 or any(len(line) > _MAX_STATEMENT_LENGTH for line in assignments):
            continue
        assertions = {basic_assertion[1]: basic_assertion[0]}
        option_rows = [row for row in rows if row.category == "option" and row.subject not in ("dtype", "inplace")]
        is_repeatable = not call.function.endswith("_")
        for row in list({row.subject: row for row in reversed(option_rows)}.values())[::-1] if is_repeatable else ():
            argument = row.call.get_argument(row.subject)
            if argument and isinstance(argument.value, str) and len(assertions) < MAX_ASSERTION_COUNT:
                varied_call = call.bind_argument(argument.name, argument.value, argument.is_for_constructor)
                assertion = _format_assertion(prober, varied_call, dtype, names)
                if assertion and len(assertion[0]) <= _MAX_STATEMENT_LENGTH:
                    assertions.setdefault(assertion[1], assertion[0])
        return (*assignments, *assertions.values())
    return ()
