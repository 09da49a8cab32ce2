"""Generates the cases of an API that registers a hook: its arguments, the effect of its result, and the order."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch

from .assertions import Assertion, build_tensor_assertions
from .call_spec import CallSpec, choose_variable_name, find_assigned_names
from .cases import CandidateCase, list_hook_setup_lines
from .collector import AssertionCollector
from .executor import SnippetEnvironment, SnippetExecutor, run_in_isolation
from .literals import format_literal
from .observer import ObservedBehavior
from .scenarios import ScenarioGenerator

_DOCUMENTED_SIGNATURE = re.compile(r"\bhook\((\w+(?:,\s+\w+)*)\)")
_REPLACEMENTS = ("{} * 2", "tuple(item * 2 for item in {})")
"""Templates of values that a hook returns in place of an argument."""


def generate_hook_cases(generator: ScenarioGenerator, behavior: ObservedBehavior) -> Iterator[CandidateCase]:
    """Yield the cases for the hook that the call of `behavior` registers and its follow-up triggers."""
    call, environment = behavior.call, generator.environment
    documented = [re.split(r",\s+", text) for text in _DOCUMENTED_SIGNATURE.findall(_find_documentation(generator))]
    yield from run_in_isolation(_generate_signature_cases, environment, call, documented)
    parameters = [parameter.name for parameter in generator.call_generator.get_omitted_parameters(call)]
    if "with_kwargs" in parameters:
        cases = _generate_signature_cases(environment, call.bind_argument("with_kwargs", "True"), documented)
        for case in run_in_isolation(itertools.islice, cases, 1):
            yield dataclasses.replace(case, subject="with_kwargs", label="passes_kwargs_to_hook")
    if "always_call" in parameters:
        yield _build_failing_forward_case(call)
    for prepends in (False, True)[: 1 + ("prepend" in parameters)]:
        yield from run_in_isolation(_generate_order_case, environment, call, prepends)


def _find_documentation(generator: ScenarioGenerator) -> str:
    """Return the docstring of the API, and for a global hook that of the most similarly named method of a module."""
    api = generator.api
    names = [] if api.owner_class else difflib.get_close_matches(api.short_name, dir(torch.nn.Module), 1, 0.8)
    return "\n".join(str(item.__doc__) for item in (api.callee, *(getattr(torch.nn.Module, name) for name in names)))


def _bind_hook(call: CallSpec, source: str) -> CallSpec:
    """Return `call` with the function `source` in place of its recording hook."""
    hook = next(argument for argument in call.arguments or () if "calls.append" in argument.value)
    return call.bind_argument(hook.name, source)


def _list_registration_lines(call: CallSpec, source: str) -> list[str]:
    """Return the setup of `call`, and its registration of the hook `source` with a cleanup."""
    call = _bind_hook(call, source)
    return [*list_hook_setup_lines(call), f"handle = {call.expression}", "self.addCleanup(handle.remove)", ""]


def _generate_signature_cases(
    environment: SnippetEnvironment, call: CallSpec, documented: list[list[str]]
) -> Iterator[CandidateCase]:
    """Yield the cases for the arguments and the result of the hook, whose parameters may be among `documented`."""
    lines = [*_list_registration_lines(call, "calls = []\nlambda *args: calls.append(args)"), *call.follow_up]
    with SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        calls = executor.namespace["calls"]
        default_names = [f"arg{index}" for index in range(len(calls[-1]))]
        parameters = next((names for names in documented if len(names) == len(default_names)), default_names)
        names = [choose_variable_name(name, "\n".join(lines)).replace("other_", "hook_") for name in parameters]
        names = [re.sub(r"^(\w+)_value$", r"hook_\1", name) for name in names]
        variables = {id(executor.namespace[name]): name for name in find_assigned_names("\n".join(lines))}
        assertions = [line for item in zip(names, calls[-1]) for line in _list_argument_assertions(*item, variables)]
        counts = (
            f"self.assertEqual(len(calls), {len(calls)})",
            f"{', '.join(names)}{',' * (not names[1:])} = calls[-1]",
        )
    if assertions:
        body = (*lines, "", *counts, *assertions)
        yield CandidateCase("basic", body, ("effect",), ("noop",), call.origin, label="passes_arguments_to_hook")
    yield from itertools.islice(_iter_result_cases(environment, call, parameters), 1)


def _list_argument_assertions(name: str, value: Any, variables: dict[int, str]) -> list[str]:
    """Return up to two assertions on the hook's argument `name`, whose `value` may be one of `variables`, by `id`."""
    collector = AssertionCollector("cpu", variables, is_result=True)
    collector.add_value(name, value, 0 if isinstance(value, torch.nn.Module) else 1)
    assertions = [item for item in collector.assertions if item.kind in ("identity", "value", "none", "length", "type")]
    if isinstance(value, torch.nn.Module) and not assertions:
        return [f"self.assertIsInstance({name}, torch.nn.Module)"]
    return [item.line for item in assertions if not item.is_private][:2]


def _observe_trigger(environment: SnippetEnvironment, lines: list[str]) -> list[Assertion]:
    """Run `lines`, and return assertions on the elements of `output`, or else of the gradients of the variables."""
    with SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        leaves = {name: item for name, item in executor.namespace.items() if getattr(item, "is_leaf", None) is True}
        values = {
            "output": executor.namespace["output"],
            **{f"{name}.grad": item.grad for name, item in leaves.items()},
        }
    tensors = [(name, value) for name, value in values.items() if isinstance(value, torch.Tensor)]
    return [item for pair in tensors[:1] for item in build_tensor_assertions(*pair) if item.kind == "value"]


def _iter_result_cases(
    environment: SnippetEnvironment, call: CallSpec, parameters: list[str]
) -> Iterator[CandidateCase]:
    """Yield cases in which the result of a hook with `parameters` replaces a tensor, then one that rejects it."""
    header, trigger = f"lambda {', '.join(parameters)}: ", [*call.follow_up[:-1], f"output = {call.follow_up[-1]}"]
    control = _observe_trigger(environment, [*_list_registration_lines(call, f"{header}None"), *trigger])
    results = (template.format(name) for name in reversed(parameters) for template in _REPLACEMENTS)
    for result in results if control else ():
        lines = _list_registration_lines(call, header + result)
        with contextlib.suppress(Exception):
            for item in set(_observe_trigger(environment, [*lines, *trigger])).difference(control):
                body = (*lines, *(trigger if item.reads_output else call.follow_up), "", item.line)
                label = f"result_changes_{'output' if item.reads_output else 'gradient'}"
                yield CandidateCase("basic", body, ("value",), ("noop",), call.origin, label=label)
    lines = [*_list_registration_lines(call, f"{header}{{}}"), *call.follow_up[:-1]]
    with SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        try:
            executor.run_lines(call.follow_up[-1:])
        except (AssertionError, RuntimeError) as error:
            if match := re.search("must return None|return of new values", str(error)):
                block = (
                    f'with self.assertRaisesRegex({type(error).__name__}, "{match[0]}"):',
                    f"    {call.follow_up[-1]}",
                )
                yield CandidateCase(
                    "raises",
                    (*lines, *block),
                    ("error",),
                    ("noop",),
                    call.origin,
                    type(error).__name__,
                    outcome="rejects_returned_value",
                )


def _build_failing_forward_case(call: CallSpec) -> CandidateCase:
    """Build the case that of two hooks, only the one registered with `always_call` runs if `forward` raises."""
    always = _bind_hook(call, 'lambda *args: calls.append("always")').bind_argument("always_call", "True")
    lines = list_hook_setup_lines(call)
    lines += (f"self.addCleanup({item.expression}.remove)" for item in (call, always))
    lines += ["", "with self.assertRaises(TypeError):", f"    {call.receiver or 'torch.nn.ReLU()'}()"]
    body, label = (*lines, 'self.assertEqual(calls, ["always"])'), "always_call_runs_hook_when_forward_raises"
    return CandidateCase("hook_order", body, ("effect",), ("noop",), subject="always_call", label=label)


def _generate_order_case(environment: SnippetEnvironment, call: CallSpec, prepends: bool) -> Iterator[CandidateCase]:
    """Yield a case for the order in which two hooks run. With `prepends`, the second is registered with `prepend`."""
    lines = list_hook_setup_lines(call)
    for label in ("first", "second"):
        registration = _bind_hook(call, f'lambda *args: calls.append("{label}")')
        if prepends and label == "second":
            registration = registration.bind_argument("prepend", "True")
        lines += [f"{label} = {registration.expression}", f"self.addCleanup({label}.remove)"]
    lines += ["", *call.follow_up]
    with SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        body = (*lines, "", f"self.assertEqual(calls, {format_literal(executor.namespace['calls'])})")
    label = "prepend_runs_hook_first" if prepends else "runs_hooks_in_order"
    yield CandidateCase("hook_order", body, ("effect",), ("noop",), subject="prepend" * prepends, label=label)
