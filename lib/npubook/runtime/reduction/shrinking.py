"""Runs reproducer scripts, and shrinks a failing call to a smaller one that fails in the same way."""

from __future__ import annotations

import contextlib
import functools
import io
import linecache
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from .failures import format_message_template
from .operands import Operand
from .script import Check, RecordedCall, format_script

MAX_ATTEMPT_COUNT = 200
SCRIPT_NAME = "reproduce.py"


class ScriptResult(NamedTuple):
    """What a script did."""

    stage: str
    """Where it raised: on the `cpu`, on the `device` or in the `comparison`; `passed` if it did not."""
    message_template: str
    output: str
    """What it printed, with the traceback."""


def run_script(source: str) -> ScriptResult:
    """Execute the script `source` in this process."""
    namespace: dict[str, object] = {"__name__": "__main__"}
    linecache.cache[SCRIPT_NAME] = len(source), None, source.splitlines(keepends=True), SCRIPT_NAME
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output):
            exec(compile(source, SCRIPT_NAME, "exec", dont_inherit=True), namespace)
    except Exception as error:
        script_frames = error.__traceback__ and error.__traceback__.tb_next
        text = output.getvalue() + "".join(traceback.format_exception(type(error), error, script_frames))
        stage = "comparison" if "actual (NPU):" in output.getvalue() and "actual = " not in text else "device"
        stage = stage if "expected" in namespace else "cpu"
        return ScriptResult(stage, f"{type(error).__name__}: {format_message_template(str(error))}", text)
    return ScriptResult("passed", "", output.getvalue())


def shows_failure(result: ScriptResult, check: Check) -> bool:
    """Return whether `result` is the failure that `check` looks for: an error on the device, or a failed comparison."""
    if check.kind == "error":
        return result.stage == "device"
    return result.stage == "comparison" and result.message_template.startswith("AssertionError")


def is_device_working() -> bool:
    """Return whether the device still executes operators; after a launch error, torch_npu drops them."""
    try:
        return list((torch.arange(3, device="npu") + 4).tolist()) == [4, 5, 6]
    except RuntimeError:
        return False


def depends_on_seed(call: RecordedCall) -> bool:
    """Return whether `call` draws random numbers on the CPU, so that its values may differ between devices."""
    source = format_script(call, Check("value", "torch.equal(state, torch.get_rng_state())"))
    source = source.replace("    result = ", "    state = torch.get_rng_state()\n    result = ", 1)
    return run_script(source).output.startswith("expected (CPU): False")


def _narrow_operand(operand: Operand, size: int, new_size: int, is_end: bool, dim: int | None = None) -> Operand:
    """Return `operand` with the first or last `new_size` elements of each dimension of `size`, or only of `dim`."""
    values = operand.tensor
    for axis in range(values.dim()):
        if values.size(axis) == size and dim in (None, axis):
            values = values.narrow(axis, (size - new_size) * is_end, new_size)
    return operand.replace_values(values) if values is not operand.tensor else operand


def _iter_smaller_shapes(call: RecordedCall) -> Iterator[RecordedCall]:
    """Yield `call` with a size reduced in all operands, or in one dimension, or with a leading dimension removed."""
    sizes = {(size, dim) for item in call.operands for dim, size in enumerate(item.tensor.shape) if size > 1}
    for size, dim in sorted(sizes, reverse=True):
        for new_size in dict.fromkeys([1, size // 2, size * 3 // 4]):
            for chosen_dim in (None, dim):
                for is_end in (False, True):
                    options = {"size": size, "new_size": new_size, "is_end": is_end, "dim": chosen_dim}
                    yield call.map_operands(functools.partial(_narrow_operand, **options))
    yield call.map_operands(_remove_leading_dimension)


def _remove_leading_dimension(operand: Operand) -> Operand:
    """Return `operand` without its first dimension if that has the size 1 and is not the only one."""
    tensor = operand.tensor
    return replace(operand, tensor=tensor[0]) if tensor.dim() > 1 and tensor.size(0) == 1 else operand


def _round_values(operand: Operand, digit_count: int) -> Operand:
    """Return `operand` with its values rounded to `digit_count` decimals, unless that creates ties or zeros."""
    if not operand.tensor.is_floating_point():
        return operand
    values = operand.tensor.double()
    rounded = values.round(decimals=digit_count)
    is_equivalent = len(rounded.unique()) == len(values.unique()) and torch.equal(rounded == 0, values == 0)
    return operand.replace_values(rounded.to(operand.tensor.dtype)) if is_equivalent else operand


def iter_simpler_calls(call: RecordedCall) -> Iterator[RecordedCall]:
    """Yield variants of `call` that each lack one thing: a keyword, a layout, a gradient, elements or digits."""
    for name in (name for name in call.kwargs if name not in ("device", "dtype")):
        yield replace(call, kwargs={key: value for key, value in call.kwargs.items() if key != name})
    for operand in call.operands:
        for simpler in (operand.make_contiguous(), replace(operand, requires_grad=False)):
            yield call.map_operands(lambda item, old=operand, new=simpler: new if item is old else item)  # type: ignore[misc]
    yield from _iter_smaller_shapes(call)
    for digit_count in (0, 1, 2):
        yield call.map_operands(functools.partial(_round_values, digit_count=digit_count))


def shrink_call(call: RecordedCall, check: Check, result: ScriptResult) -> tuple[RecordedCall, ScriptResult]:
    """Return the simplest variant of `call` that was found to fail `check` like `result`, and its own result.

    It runs at most `MAX_ATTEMPT_COUNT` scripts, and stops once the device no longer works.
    """
    tried_sources, candidates = {format_script(call, check)}, iter_simpler_calls(call)
    while len(tried_sources) <= MAX_ATTEMPT_COUNT and (candidate := next(candidates, None)):
        if (source := format_script(candidate, check)) in tried_sources:
            continue
        tried_sources.add(source)
        candidate_result = run_script(source)
        if not is_device_working():
            break
        if candidate_result[:2] == result[:2]:
            call, result, candidates = candidate, candidate_result, iter_simpler_calls(candidate)
    return call, result
