"""Adds the assertions that the selected cases lack: on the device of a tensor, and on what a getter returns."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ..assertions import build_tensor_assertions
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, get_other_device, run_in_isolation
from ..literals import format_literal
from ..portability import remove_value_assertions
from ..scenarios import ScenarioGenerator
from .device_tensors import uses_device
from .selected_cases import SelectedCases

MAX_CHECKED_CASE_COUNT = 3
_EXISTENCE_ASSERTION = re.compile(r"self\.assertIsNotNone\((\w+\.[a-z]\w*)\)")


def _list_checked_expressions(case: CandidateCase) -> list[str]:
    """Return the members of variables that the final assertions of `case` compare, and then `result`."""
    lines = itertools.takewhile(lambda line: line.startswith("self.assert"), reversed(case.body))
    calls = [ast.parse(line, mode="eval").body for line in lines if re.match(r"self\.assert(Equal|Is)\(", line)]
    expressions = [ast.unparse(call.args[0]).replace("'", '"') for call in calls if isinstance(call, ast.Call)]
    expressions[:0] = ["result"] * (bool(expressions) and any(line.startswith("result = ") for line in case.body))
    return [item for item in reversed(expressions) if re.fullmatch(r"\w+(\.\w+|\[[^]]+\])*", item)]


def _evaluate_checked_tensors(environment: SnippetEnvironment, case: CandidateCase, device: str) -> dict[str, Any]:
    """Run `case` on `device` without its assertions, and return the tensors on that device that they check."""
    with SnippetExecutor(environment, device) as executor:
        executor.run_lines(remove_value_assertions(case.body))
        values = {item: executor.eval_expression(item) for item in _list_checked_expressions(case)}
    return {
        key: value for key, value in values.items() if isinstance(value, torch.Tensor) and value.device.type == device
    }


def _keeps_device(generator: ScenarioGenerator) -> bool:
    """Return whether the API is an operator, or a method of tensors or modules, whose name mentions no device."""
    api = generator.api
    is_computation = api.is_operator or issubclass(api.owner_class or object, (torch.Tensor, torch.nn.Module))
    return is_computation and not generator.recipes.matches_rule("about_devices", api.short_name)


def _iter_device_assertions(generator: ScenarioGenerator, case: CandidateCase) -> Iterator[str]:
    """Yield assertions on the device, and on any unchecked elements, of the first device tensor that `case` checks.

    A run on another device finds that tensor, if the API supports that device. Run it in a forked process.
    """
    tensors = _evaluate_checked_tensors(generator.environment, case, "cpu")
    try:
        expressions = list(tensors and _evaluate_checked_tensors(generator.environment, case, get_other_device()))
    except Exception:
        expressions = [item for item in tensors if item == "output" or _keeps_device(generator)]
    for expression in expressions[:1]:
        yield f"self.assertEqual({expression}.device.type, device_type)"
        if not any("torch.tensor(" in line for line in case.assertion_lines):
            for assertion in build_tensor_assertions(expression, tensors[expression]):
                yield from [assertion.line] * (
                    assertion.has_tensor_literal and assertion.expected in "".join(case.body)
                )


def add_device_assertions(selected: SelectedCases) -> list[CandidateCase]:
    """Return the cases of `selected`, of which one checks the device of a tensor if one has a tensor on the device."""
    environment = selected.generator.environment
    cases = [case for case in selected.cases if case.call and uses_device(environment, case.call)]
    for case in (
        [] if selected.checks_device else list(filter(_list_checked_expressions, cases))[:MAX_CHECKED_CASE_COUNT]
    ):
        if lines := run_in_isolation(_iter_device_assertions, selected.generator, case):
            extended_case = replace(case, body=(*case.body, *lines), checks=(*case.checks, "device"))
            return [extended_case if other is case else other for other in selected.cases]
    return selected.cases


def _iter_getter_assertion(environment: SnippetEnvironment, lines: tuple[str, ...], getter: str) -> Iterator[str]:
    """Yield an assertion on the result of `getter` after `lines`, if it is a function without parameters."""
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        function = executor.eval_expression(getter)
        if inspect.isfunction(function) and not inspect.signature(function).parameters:
            actual = f"{getter}()" + "._asdict()" * hasattr(function(), "_fields")
            if expected := format_literal(executor.eval_expression(actual)):
                yield f"self.assertEqual({actual}, {expected})"


def call_getters(environment: SnippetEnvironment, case: CandidateCase) -> CandidateCase:
    """Return `case` with an assertion on the result of a function attribute, if its last one is only that it exists."""
    match = _EXISTENCE_ASSERTION.fullmatch(case.body[-1])
    lines = run_in_isolation(_iter_getter_assertion, environment, case.body, match[1]) if match else []
    return replace(case, body=(*case.body[:-1], *lines)) if lines else case
