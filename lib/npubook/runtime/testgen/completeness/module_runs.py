"""Runs the module that an API has changed or returned, since a broken one may still have the expected attributes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch

from ..assertions import build_tensor_assertions
from ..call_spec import CallSpec, choose_variable_name
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, exit_when_blocked, run_in_isolation
from ..literals import TO_DEVICE
from ..naming import name_case
from .device_tensors import uses_device
from .selected_cases import SelectedCases

_MODULE_INPUT = f"torch.tensor([[0.5, -1.5], [2.0, 0.25]]){TO_DEVICE}"


def _find_changed_module(executor: SnippetExecutor, call: CallSpec) -> str | None:
    """Return the variable of the input module of `call`, which `executor` has run, if it returns that or None."""
    result = executor.namespace.get(call.result_name)
    modules = {
        name: value
        for name in (call.receiver, *call.argument_sources)
        if isinstance(value := executor.namespace.get(name or ""), torch.nn.Module)
    }
    return next((name for name, value in modules.items() if result is None or result is value), None)


def _iter_run_lines(environment: SnippetEnvironment, case: CandidateCase, call: CallSpec) -> Iterator[tuple[str, ...]]:
    """Yield, for two seeds, the lines that run the module that `call` has changed in `case`. Run it in a fork."""
    exit_when_blocked()
    variable = choose_variable_name("x", "\n".join(case.body))
    for seed in range(2):
        with SnippetExecutor(environment, seed=seed) as executor:
            executor.run_test_body(case.body)
            if not (name := _find_changed_module(executor, call)):
                return
            statements = (f"{variable} = {_MODULE_INPUT}", f"output = {name}({variable})")
            executor.run_lines(statements)
            assertions = build_tensor_assertions("output", executor.namespace["output"])
        if values := [item.line for item in assertions if item.has_tensor_literal and not item.mentions_nan]:
            yield ("", *statements, *values, "self.assertEqual(output.device.type, device_type)")


def _get_base_case(selected: SelectedCases) -> CandidateCase | None:
    """Return the first case of `selected`. If all have a test double, return a new one that only makes a real call."""
    generator = selected.generator
    if not all(case.uses_test_double for case in selected.cases):
        return next(case for case in selected.cases if not case.uses_test_double)
    for call in [call for call in generator.valid_calls if "mock" not in call.source][:1]:
        body = (*call.setup_lines, "", f"{call.result_name} = {call.expression}")
        case = CandidateCase("protocol", body, (), (), call.origin, label="keeps_module_working", call=call)
        return name_case(generator.api.short_name, case)
    return None


def add_module_run(selected: SelectedCases) -> list[CandidateCase]:
    """Return the cases of `selected`, of which one also runs the module on the device that the API has changed.

    Nothing is added if a case already checks an output, or if the API may move the module.
    """
    generator, api = selected.generator, selected.generator.api
    may_move = api.short_name == "to" or generator.recipes.matches_rule("about_devices", api.short_name)
    is_checked = any("output" in line for case in selected.cases for line in case.body)
    is_applicable = api.is_callable and not (api.is_constructor or api.is_operator or may_move or is_checked)
    base = _get_base_case(selected) if is_applicable else None
    if not (base and (call := base.call) and base.scenario != "raises" and uses_device(generator.environment, call)):
        return selected.cases
    is_plain = not (call.is_context or call.follow_up)
    runs = run_in_isolation(_iter_run_lines, generator.environment, base, call) if is_plain else []
    if len(runs) < 2 or runs[0] != runs[1]:
        return selected.cases
    checks = tuple(dict.fromkeys((*base.checks, "value", "device")))
    cases = selected.cases if base in selected.cases else [base, *selected.cases]
    return [replace(base, body=(*base.body, *runs[0]), checks=checks) if case is base else case for case in cases]
