"""Generates the cases specific to APIs that return a tensor: gradients, parity with the CPU, and randomness."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import torch

from .assertions import build_tensor_assertions
from .call_spec import CallSpec, find_assigned_names
from .cases import CandidateCase
from .executor import SnippetEnvironment, SnippetExecutor
from .literals import TO_DEVICE

SAMPLE_COUNT = 300
_INPUT_ASSIGNMENT = re.compile(
    rf"(\w+) = (torch\.(?:tensor|linspace)\([^()]*\)(?:\.reshape\([^()]*\))?){re.escape(TO_DEVICE)}"
)
_FLOAT32_COMPARISON = (
    'result, expected = compute(device_type), compute("cpu")',
    "self.assertEqual(result.cpu(), expected, atol=1e-3, rtol=1e-3)",
)
_EXACT_COMPARISON = (_FLOAT32_COMPARISON[0], "self.assertEqual(result.cpu(), expected)")
_PER_DTYPE_COMPARISON = (
    "for dtype, tolerance in ((torch.float32, 1e-3), (torch.float16, 1e-2)):",
    "    with self.subTest(dtype=dtype):",
    '        result, expected = compute(device_type, dtype), compute("cpu", dtype)',
    "        self.assertEqual(result.cpu(), expected, atol=tolerance, rtol=tolerance)",
)


def _split_call(call: CallSpec) -> tuple[list[str], str]:
    """Return the statements that precede the final value of `call`, its `output` or its result, and its expression."""
    if call.output_expression:
        assignment = f"{call.result_name} = {call.wrapped_expression}"
        return [*call.setup_lines, assignment, *call.follow_up[:-1]], call.output_expression
    return call.setup_lines, call.wrapped_expression


def generate_gradient_case(environment: SnippetEnvironment, call: CallSpec) -> Iterator[CandidateCase]:
    """Run `call` and a backward pass on the CPU, and yield a case for the gradient of its first floating-point input.

    Nothing is yielded if there is no such input, the run raises, or the gradient is not finite or is within 1e-3 of
    zero.
    """
    lines, expression = _split_call(call)
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        input_names = [match[1] for match in map(_INPUT_ASSIGNMENT.fullmatch, lines) if match]
        name, *_ = (name for name in input_names if executor.eval_expression(name).is_floating_point())
        lines = [line + ".requires_grad_()" * (line.partition(" = ")[0] == name) for line in lines]
        lines += ["", f"{expression}.square().sum().backward()", ""]
        executor.run_lines(lines)
        grad = executor.eval_expression(f"{name}.grad")
        if grad.isfinite().all() and grad.abs().max() > 1e-3:
            assertion = build_tensor_assertions(f"{name}.grad", grad)[-1]
            yield CandidateCase("gradient", (*lines, assertion.line), ("gradient",), ("noop", "wrong"))


def generate_cpu_parity_case(environment: SnippetEnvironment, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield at most one case that compares `call` on the device with the CPU, on random inputs.

    The inputs are enlarged if the API accepts that, and float16 is included if it agrees with float32 on the CPU. There
    is no case if `call` has a `device` argument, no float32 input to randomize, or no finite, non-empty result.
    The result must depend on the seed, and a boolean one must have both values, for which the inputs may be rounded to
    integers. An integer or boolean result is compared exactly.
    """
    if call.has_device_argument:
        return  # weights that are initialized on two devices differ
    helpers = (source for name, source in environment.helper_sources.items() if re.search(rf"\b{name}\b", call.source))
    if any("device_type" in source for source in helpers):
        return  # such a helper would use the device in the CPU run too
    lines, expression = _split_call(call)
    lines = [line for line in lines if not re.match(r"for parameter in|    parameter\.", line)]
    for is_rounded, scale, with_half in itertools.product((False, True), (8, 1), (True, False)):
        with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
            body = [_randomize_input(line, executor, scale, with_half) for line in lines]
            body = [re.sub(r"uniform_\([^()]*\)", r"\g<0>.round()", line) if is_rounded else line for line in body]
            if not any("uniform_" in line for line in body):
                return
            body = ["torch.manual_seed(0)", *body, f"return {expression}"]
            function = [f"def compute(device{', dtype' * with_half}):"]
            function += (f"    {line}".replace("device_type", "device") for line in body)
            executor.run_lines(function)
            dtype_arguments = (", torch.float32", ", torch.float16") if with_half else ("",)
            results = [executor.eval_expression(f'compute("cpu"{argument})') for argument in dtype_arguments]
            if not all(result.isfinite().all() and result.numel() for result in results):
                continue
            single, half = results[0], results[-1]
            if single.dtype == torch.bool and single.numel() > 1 and (single.all() or not single.any()):
                continue
            if with_half and not (half.dtype == torch.float16 and torch.allclose(half.float(), single, 5e-3, 5e-3)):
                continue
            executor.run_lines(line.replace("manual_seed(0)", "manual_seed(1)") for line in function)
            if torch.equal(single, executor.eval_expression(f'compute("cpu"{dtype_arguments[0]})')):
                continue
            is_exact = not (single.is_floating_point() or single.is_complex())
            comparison = _PER_DTYPE_COMPARISON if with_half else _EXACT_COMPARISON if is_exact else _FLOAT32_COMPARISON
            yield CandidateCase("matches_cpu", (*function, "", *comparison), ("cpu",), ("noop", "wrong_once"))
            return


def _randomize_input(line: str, executor: SnippetExecutor, scale: int, with_dtype: bool) -> str:
    """Return `line` with an assigned, non-constant float32 input replaced by uniform random values in the same range.

    Each dimension of a tensor of up to 8 elements is multiplied by `scale`. With `with_dtype`, the input or an assigned
    `module` is also converted to the variable `dtype`. Any other line is returned unchanged.
    """
    match = _INPUT_ASSIGNMENT.fullmatch(line)
    if not match:
        return line.replace(TO_DEVICE, ".to(device, dtype)") if with_dtype and line.startswith("module = ") else line
    tensor = executor.eval_expression(match[2])
    if tensor.dtype != torch.float32 or not tensor.min() < tensor.max():
        return line
    shape = ", ".join(str(size * scale if tensor.numel() <= 8 else size) for size in tensor.shape)
    bounds = f"{tensor.min().item():.2g}, {tensor.max().item():.2g}"
    return f"{match[1]} = torch.empty({shape}).uniform_({bounds}).to(device{', dtype' * with_dtype})"


def generate_random_cases(environment: SnippetEnvironment, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case that a seed reproduces the random `call`, and one for its statistics if they are stable on CPU."""
    lines, expression = _split_call(call)
    with SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        value = executor.eval_expression(expression)
        is_in_place = any(value is executor.namespace[name] for name in find_assigned_names("\n".join(lines)))
    expression += ".clone()" * is_in_place
    seeded_calls = [line for name in ("first", "second") for line in ("torch.manual_seed(0)", f"{name} = {expression}")]
    shape_assertion = f"self.assertEqual(first.shape, {tuple(value.shape)})"
    body = (*lines, "", *seeded_calls, "", shape_assertion, "self.assertEqual(first, second)")
    yield CandidateCase("same_seed", body, ("seed",), ("noop", "wrong_once"))

    sampling = f"draws = torch.stack([{expression} for _ in range({SAMPLE_COUNT})]).cpu().double()"
    samples = []
    for seed in range(6):
        with SnippetExecutor(environment, seed=seed) as executor:
            executor.run_lines([*lines, sampling])
            samples.append(executor.namespace["draws"])
    for statistics in (("mean", "std"), ("median",)):  # a heavy-tailed distribution has no stable mean
        assertions = {}
        for name in statistics:
            values = torch.stack([getattr(sample, name)() for sample in samples])
            margin = max(10 * values.std().item(), 0.3 * samples[0].std().item() * (name != "median"), 0.01)
            if margin < 0.9:
                expected = round(values.mean().item(), 2) + 0.0
                assertions[name] = f"self.assertAlmostEqual(draws.{name}().item(), {expected}, delta={margin:.1g})"
        if statistics[0] in assertions:
            body = (*lines, "", sampling, "", *assertions.values())
            yield CandidateCase("statistics", body, ("statistics",), ("noop", "wrong"))
            return


def relax_convolution_tolerance(case: CandidateCase) -> CandidateCase:
    """Return `case` with a tolerance of 1e-3 for its tensor literals if it runs a convolution.

    By default, accelerators compute float32 convolutions in reduced precision: HF32 on an NPU, TF32 on CUDA.
    """
    if not re.search(r"[cC]onv(\dd|olution|_?[tT]ranspose|_tbc)", "\n".join(case.body)):
        return case
    comparison = re.compile(r"(self\.assertEqual\(.*, torch\.tensor\(.*\.\d{4}.*\))\)$")
    return replace(case, body=tuple(comparison.sub(r"\1, atol=1e-3, rtol=1e-3)", line) for line in case.body))
