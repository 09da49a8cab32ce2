"""Adds a case with tensors on the device under test, if the API accepts any."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from ..call_spec import CallSpec
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, run_in_isolation
from ..literals import TO_DEVICE
from ..live_api import LiveParameter, get_public_name
from ..variations import substitute_source
from .selected_cases import CallValidator, SelectedCases

MAX_OBSERVED_COUNT = 3
FIRST_TENSOR, SECOND_TENSOR = (f"torch.tensor({elements}){TO_DEVICE}" for elements in ([0.5, -1.5], [2.0, 0.25]))
_CPU_TENSOR = r"(torch\.(?:tensor|ones|zeros|arange|linspace)\([^()]*\))(?!\S*\.to\()"
_RECORDING_CALLBACK = r"(?s)^calls = \[\]\nlambda \*args: .*"
_GENERIC_ANNOTATION = re.compile(r"^$|\b(Any|object|PyTree|Argument\w*|_?[A-Z]|_?T_\w+)\b|^(list|tuple|dict)$")
_DATA_NAME = re.compile(r"(\w+_)?((py)?trees?|batch|args?|inputs?)|data|obj|object|val|values?|items?|elem|state|[adx]")
_TENSOR_STRUCTURES = {
    "tensor": FIRST_TENSOR,
    "tensors": f"[{FIRST_TENSOR}, {SECOND_TENSOR}]",
    "nested_tensors": f'{{"weight": {FIRST_TENSOR}, "layers": [({SECOND_TENSOR}, 3)]}}',
}
"""For the words in a test's name, the source of a value that holds tensors."""


def is_generic(parameter: LiveParameter) -> bool:
    """Return whether `parameter` takes the caller's data, of any type, judging by its name and its annotation."""
    is_callable = "Callable" in parameter.annotation
    return bool(_DATA_NAME.fullmatch(parameter.name) and _GENERIC_ANNOTATION.search(parameter.annotation)) > is_callable


def uses_device(environment: SnippetEnvironment, call: CallSpec) -> bool:
    """Return whether `call`, or a helper that it uses, refers to the device under test."""
    helpers = (environment.helper_sources.get(name, "") for name in re.findall(r"\w+", call.source))
    return call.uses_device or any("device_type" in source for source in helpers)


def _list_structures(traits: frozenset[str]) -> list[str]:
    """Return the keys of `_TENSOR_STRUCTURES` that suit an input with `traits`, best first."""
    return ["nested_tensors", "tensors"] if traits & {"sequence", "mapping"} else ["tensor"]


def _iter_device_calls(selected: SelectedCases) -> Iterator[tuple[CallSpec, str]]:
    """Yield variants of the calls of `selected` with tensors on the device, and a label for each.

    There are none if a call already has one, unless a generic parameter gets only containers without tensors.
    """
    generator = selected.generator
    tensor_calls = [item.call for item in selected.traced_calls if any("tensor" in row for row in item.traits.values())]
    if tensor_calls and not any(uses_device(generator.environment, call) for call in tensor_calls):
        for call in tensor_calls[:MAX_OBSERVED_COUNT]:
            yield substitute_source(call, _CPU_TENSOR, rf"\1{TO_DEVICE}"), "with_tensors_on_device"
    bases = [substitute_source(call, _RECORDING_CALLBACK, "lambda x: x * 2") for call in selected.list_calls()[:1]]
    for call, parameter in itertools.product(bases, selected.parameters):
        traits = selected.collect_traits(parameter.name)
        lacks_tensors = not (selected.checks_device or "tensor" in traits) and (
            not tensor_calls or "sequence" in traits
        )
        if is_generic(parameter) and lacks_tensors:
            for words in _list_structures(traits):
                yield call.bind_argument(parameter.name, _TENSOR_STRUCTURES[words]), f"with_{words}_in_{parameter.name}"
        elif parameter.name == "device" and parameter.default == "None" and not _passes_device(selected):
            yield call.bind_argument("device", "device_type"), "with_device"


def _passes_device(selected: SelectedCases) -> bool:
    """Return whether a case of `selected` passes the device under test as the argument `device`."""
    return any("device=device_type" in line for case in selected.cases for line in case.body)


def generate_device_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case in which a tensor on the device reaches the result or the state, if `selected` needs one."""
    generator = selected.generator
    labels = {} if generator.recipes.is_tested_on_cpu(generator.api) else dict(_iter_device_calls(selected))
    for item in selected.trace_calls(call for call in labels if call.uses_device)[:MAX_OBSERVED_COUNT]:
        for case, behavior in generator.observe_calls("special_values", [item.call]):
            checks = [check for check in (*behavior.result, *behavior.effects) if check.line in case.assertion_lines]
            if labels[item.call] == "with_device" and "device" not in case.checks:
                continue
            identities = (re.split(r"\W", check.expected)[0] for check in checks if check.kind == "identity")
            variables = (name for name, traits in item.traits.items() if "tensor" in traits)
            sources = dict(zip(item.call.argument_names, item.call.argument_sources), self=item.call.receiver)
            if any(check.tensor_expression for check in checks) or set(map(sources.get, variables)) & set(identities):
                yield replace(case, label=labels[item.call])
                return


def _iter_calls_returning_tensors(selected: SelectedCases, calls: Sequence[CallSpec]) -> Iterator[CallSpec]:
    """Yield the valid ones of `calls` whose result is a tensor. Run it in a forked process."""
    for call in filter(CallValidator(selected).is_valid, calls):
        with contextlib.suppress(Exception), SnippetExecutor(selected.generator.environment) as executor:
            executor.run_lines(call.setup_lines)
            yield from [call] * isinstance(executor.eval_expression(call.expression), torch.Tensor)


def generate_tensor_lookup_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case in which another string argument selects a tensor, if the calls of `selected` return only others."""
    generator = selected.generator
    if selected.checks_device or any(case.checks_variable("torch.tensor(") for case in selected.cases):
        return
    calls = [
        call.bind_argument(parameter.name, value)
        for call in selected.list_calls()[:1]
        if call.uses_device and "identity" in selected.cases[0].checks
        for parameter in selected.parameters
        if any(item.name == parameter.name and item.value.startswith('"') for item in call.arguments or ())
        for value in generator.list_values(parameter)[:MAX_OBSERVED_COUNT]
    ]
    calls = run_in_isolation(_iter_calls_returning_tensors, selected, calls)[:1] if calls else []
    yield from (case for case, _ in generator.observe_calls("other_inputs", calls))


def generate_metaclass_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case for the classes of torch whose metaclass is the API, and for the class of a tensor if it is one."""
    api = selected.generator.api
    if not (isinstance(api.callee, type) and issubclass(api.callee, type)):
        return
    scopes = (torch, torch.nn, sys.modules[api.callee.__module__])
    classes = (item for scope in scopes for item in vars(scope).values() if type(item) is api.callee)
    names = sorted(set(filter(None, map(get_public_name, classes))), key=lambda name: (len(name), name))
    lines = [f"self.assertIs(type({name}), {api.expression})" for name in names[:MAX_OBSERVED_COUNT]]
    if type(torch.Tensor) is api.callee:
        lines[:0] = (f"x = {FIRST_TENSOR}", "", f"self.assertIsInstance(type(x), {api.expression})")
    if lines:
        yield CandidateCase("protocol", tuple(lines), ("type",), (), label="is_metaclass_of_torch_classes")
