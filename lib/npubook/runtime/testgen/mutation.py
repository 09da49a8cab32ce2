"""Mutation testing: a test must pass twice, leak no global state or files, and fail when the API is broken."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import dis
import inspect
import os
import re
import sys
import tempfile
import types
import unittest
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from ..instrumentation.rewriting import loads_identifier, wrap_in_hook
from ..introspection import format_root_cause, iter_test_cases
from ..watchdog import start_step
from .assertions import STORAGE_TYPES
from .executor import SnippetEnvironment, SnippetExecutor, reset_test_limits, run_in_isolation
from .global_state import GlobalStateAccessor, get_setting_accessors, snapshot_state
from .inputs.recipes import Recipes
from .live_api import LiveApi

UNFINISHED_REASON = "fails: it did not finish"
_SITE_HOOK_NAME = "__site__"
_TEST_MODULE_NAME = "__test_file__"
"""It sorts like `__main__` and unlike the helpers' module, so a test that depends on either name is rejected."""
_STUB_FAULTS = ("noop", "idle", "inert", "not_none")
"""The faults that skip the call."""
_CORE_COUNTS = (1, 64)
"""The numbers of cores that the two baseline runs of a test see, so that it does not depend on the host's."""


def mutate_value(value: Any, depth: int = 3) -> Any:
    """Return a value that differs from `value`, of the same kind if possible, mutating `depth` levels of members.

    None stays None, and a `RemovableHandle` is removed and returned.
    """
    if isinstance(value, torch.Tensor):
        if value.is_quantized or value.is_nested or value.layout != torch.strided or not value.numel():
            return torch.ones(1)
        return ~value if value.dtype == torch.bool else value.masked_fill(~value.isfinite(), 0) + 1
    if isinstance(value, STORAGE_TYPES):
        return torch.UntypedStorage(value.nbytes() + 1).fill_(1)
    if isinstance(value, bool):
        return not value
    if type(value) in (int, float, complex, str):
        return "wrong" if isinstance(value, str) else value + 1
    if isinstance(value, torch.nn.Module):
        module = copy.copy(value)
        forward = _mutate_function(module.forward)
        vars(module)["_modules"] = {**dict(module._modules.items()), "wrong": torch.nn.Identity()}
        vars(module).update(_mutate_attributes(module, 1), forward=forward)
        return module
    if isinstance(value, torch.utils.hooks.RemovableHandle):
        value.remove()
        return value
    if hasattr(type(value), "__enter__"):
        return contextlib.nullcontext()
    if inspect.isroutine(value):
        return _mutate_function(value)
    return None if value is None else _mutate_object(value, depth) if depth else object()


def _mutate_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `function` and mutates its result."""
    return lambda *args, **kwargs: mutate_value(function(*args, **kwargs))


def _mutate_attributes(value: Any, depth: int) -> dict[str, Any]:
    """Return mutated instance attributes of `value` by name: all if `depth` exceeds 1, else those of simple types."""
    types = (object,) if depth > 1 else (torch.Tensor, bool, int, float, str, tuple, torch.dtype)
    member_depth = max(depth - 1, 1)
    return {name: mutate_value(item, member_depth) for name, item in vars(value).items() if isinstance(item, types)}


def _mutate_object(value: Any, depth: int) -> Any:
    """Return a copy of `value` with mutated items or attributes, or a new `object()` if that is not possible."""
    if isinstance(value, Mapping):
        return {**{key: mutate_value(item, depth - 1) for key, item in value.items()}, "wrong": 1}
    if isinstance(value, Collection):
        items = [mutate_value(item, depth - 1) for item in value]
        is_changed = any(item is not None for item in items)
        return type(value)(*items) if hasattr(value, "_fields") else items if is_changed else [1]
    if isinstance(value, Iterator):
        return (mutate_value(item, depth - 1) for item in value)
    with contextlib.suppress(Exception):
        duplicate: Any = value if isinstance(value, type) else copy.copy(value)
        if duplicate is not value and (attributes := _mutate_attributes(value, depth)):
            vars(duplicate).update(attributes)
            return duplicate
    return object()


class ApiMutant:
    """The hook that replaces `api` at each site in a test, with a `fault` that `model.plan.ScriptCase` describes."""

    def __init__(self, api: LiveApi, fault: str) -> None:
        """Store `api` and the name of the `fault` to apply, such as `noop` or `wrong`, with no use recorded yet."""
        self.api, self.fault = api, fault
        self.call_count = 0
        self.has_returned_value = False

    def __call__(self, target: Any, attribute: str | None = None) -> Any:
        """Return the `attribute` of `target`, or `target` itself without one. If that is the API, return its mutant."""

        def get_original() -> Any:
            """Return the `attribute` of `target`, or `target` itself without one, with no fault applied."""
            return getattr(target, attribute) if attribute else target

        def call_mutant(*args: Any, **kwargs: Any) -> Any:
            """Return the result of the API call with the fault applied; a stub fault skips the original call."""
            return self._apply_fault(lambda: get_original()(*args, **kwargs), target, (target, *args))

        if not (self.api.is_reached_through(target) if attribute else target is self.api.callee):
            return get_original()
        return call_mutant if self.api.is_callable else self._apply_fault(get_original, target, ())

    def _apply_fault(self, run_original: Callable[[], Any], receiver: Any, inputs: Sequence[Any]) -> Any:
        """Record one use of the API, whose real result `run_original` computes, and return its result with `fault`.

        `noop`, `idle`, `inert` and `not_none` skip `run_original`, and return None, `receiver`, a null context and a
        new object. `misshapen` returns a 7x7 tensor. Other faults mutate the result, `wrong_once` only on the first
        use, and in place if it is a tensor among `inputs`.
        """
        self.call_count += 1
        stub_results = dict(zip(_STUB_FAULTS, (None, receiver, contextlib.nullcontext(), object())))
        if self.fault in stub_results:
            self.has_returned_value = True
            return stub_results[self.fault]
        value = run_original()
        self.has_returned_value |= value is not None
        if self.fault == "wrong_once" and self.call_count > 1:
            return value
        if self.fault == "misshapen":
            return torch.ones(7, 7)
        if isinstance(value, torch.Tensor) and any(value is input_value for input_value in inputs):
            with contextlib.suppress(RuntimeError):
                value.detach().copy_(mutate_value(value))
                return value
        return mutate_value(value)


class _MutationSiteRewriter(ast.NodeTransformer):
    """Routes each call of the API, or each read if it is not callable, through the `ApiMutant`."""

    def __init__(self, api: LiveApi) -> None:
        """Store the last component of the expression of `api`, which marks its sites, and whether it is callable."""
        self.name, self.is_callable = api.expression.rpartition(".")[2], api.is_callable

    def visit(self, node: Any) -> Any:
        """Return `node` with the API's callees, or its reads if it is not callable, routed through the `ApiMutant`."""
        self.generic_visit(node)
        if self.is_callable and isinstance(node, ast.Call):
            node.func = self._wrap_site(node.func)
        return node if self.is_callable else self._wrap_site(node)

    def _wrap_site(self, node: Any) -> Any:
        """Return `node`, routed through the `ApiMutant` if it reads the API's name."""
        if not loads_identifier(node, [self.name]):
            return node
        if isinstance(node, ast.Attribute):
            return wrap_in_hook(_SITE_HOOK_NAME, node.value, self.name)
        return wrap_in_hook(_SITE_HOOK_NAME, node)


def load_test_module(environment: SnippetEnvironment, code: str, mutant: ApiMutant | None = None) -> Any:
    """Write `code` to a temporary file that is kept, execute it as the module `_TEST_MODULE_NAME`, and return that.

    Unless `mutant` is None, it replaces the API in definitions and assignments, except in the `environment` helpers.
    """
    with tempfile.NamedTemporaryFile("w", suffix=".py", encoding="utf-8", delete=False) as file:
        file.write(code)
    tree = ast.parse(code)
    for node in tree.body:
        is_helper = getattr(node, "name", None) in environment.helper_sources
        if mutant and isinstance(node, (ast.ClassDef, ast.FunctionDef, ast.Assign)) and not is_helper:
            _MutationSiteRewriter(mutant.api).visit(node)
    module = sys.modules[_TEST_MODULE_NAME] = type(sys)(_TEST_MODULE_NAME)
    vars(module).update({_SITE_HOOK_NAME: mutant, "__file__": file.name})
    exec(compile(tree, file.name, "exec", dont_inherit=True), vars(module))
    return module


def run_test(module: Any, name: str) -> str | None:
    """Run the test `name`, which is `Class.method` or a method of the last test class of `module`.

    Return None if it passes, otherwise a short reason. A skip or an expected failure is not a pass.
    """
    reset_test_limits()
    result = unittest.TestResult()
    if "." in name:
        device = "npu" if hasattr(torch, "npu") and torch.npu.is_available() else "cpu"
        unittest.TestSuite(iter_test_cases(module, name, device)).run(result)
    else:
        classes = [value for value in vars(module).values() if isinstance(value, type)]
        test_class = next(cls for cls in reversed(classes) if issubclass(cls, unittest.TestCase))
        function = inspect.unwrap(getattr(test_class, name))
        for undefined_name in _find_undefined_lambda_names(module, function.__code__):
            return f"NameError: name '{undefined_name}' is not defined"
        test_class(name).run(result)
    for _, text in (*result.errors, *result.failures, *result.skipped):
        return str([text, *re.findall(r"(?m)^[\w.]+(?:Error|Exception)\b.*", text)][-1])[:200]
    return "an expected failure" if result.expectedFailures else None if result.testsRun else "it was not collected"


def _snapshot_process(executor: SnippetExecutor, accessors: list[GlobalStateAccessor]) -> object:
    """Return the state that `accessors` read, and the entries of the working directory."""
    return snapshot_state(executor, accessors), set(os.listdir())


def _find_undefined_lambda_names(module: Any, code: types.CodeType) -> Iterator[str]:
    """Yield the global names that the lambdas in `code` read and `module` lacks. A test may never call a lambda."""
    for item in dis.get_instructions(code) if code.co_name == "<lambda>" else ():
        if item.opname == "LOAD_GLOBAL" and not (hasattr(module, item.argval) or hasattr(builtins, item.argval)):
            yield item.argval
    for constant in code.co_consts:
        yield from _find_undefined_lambda_names(module, constant) if isinstance(constant, types.CodeType) else ()


def _patch_core_count(core_count: int) -> contextlib.AbstractContextManager[object]:
    """Return a context in which `os` reports `core_count` cores."""
    functions = {"cpu_count": lambda: core_count, "sched_getaffinity": lambda _: set(range(core_count))}
    return mock.patch.dict(vars(os), functions)


def _run_baseline_tests(
    environment: SnippetEnvironment, code: str, names: Sequence[str], accessors: list[GlobalStateAccessor]
) -> Iterator[tuple[str, str | None]]:
    """Run the tests `names` of `code` on the real API, in order and then in reverse, and yield each with its problem.

    The problem is None, `fails: DETAIL`, or `leaks` if the test changes the state that `accessors` read or the entries
    of the working directory. If `code` cannot be imported, each test is yielded once, as failed.
    """
    try:
        module = load_test_module(environment, code)
    except Exception as error:
        yield from ((name, f"fails: {format_root_cause(error)}") for name in names)
        return
    executor = SnippetExecutor(environment)
    for ordered_names, core_count in zip((names, names[::-1]), _CORE_COUNTS):
        for name in ordered_names:
            previous_state = _snapshot_process(executor, accessors)
            with _patch_core_count(core_count):
                failure = run_test(module, name)
            has_leak = previous_state != _snapshot_process(executor, accessors)
            yield name, f"fails: {failure}" if failure else "leaks" if has_leak else None


def _find_detecting_tests(
    environment: SnippetEnvironment, code: str, names: Sequence[str], mutant: ApiMutant
) -> Iterator[str]:
    """Yield those of the tests `names` that use `mutant` and fail, or in which the API returns no value to mutate."""
    module = load_test_module(environment, code, mutant) if names else None
    for name in names:
        start_step()
        mutant.call_count, mutant.has_returned_value = 0, False
        failure = run_test(module, name)
        if mutant.call_count and (failure or not mutant.has_returned_value):
            yield name


def get_rejection_reasons(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, code: str, faults: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Mutation-test the file `code`. `faults` maps each test to run to the faults of `api` that it must detect.

    Return the reason for each rejected test: `fails: DETAIL`, `leaks`, or `blind: FAULT` for an undetected fault.
    """
    # The test framework sets the seed itself, which is not a leak.
    accessors = [item for item in get_setting_accessors(api, recipes) if not re.search("seed|rng", item.expression)]
    all_faults = list(dict.fromkeys(fault for test_faults in faults.values() for fault in test_faults))

    def list_tests(fault: str) -> list[str]:
        """Return the tests that must detect `fault`, and are not rejected in `reasons`."""
        return [name for name in faults if fault in faults[name] and name not in reasons]

    def run_all_tests() -> Iterator[tuple[str, str | None] | list[str]]:
        """Yield each baseline outcome, and then the detecting tests of each fault while no state has leaked."""
        executor = SnippetExecutor(environment)
        initial_state = _snapshot_process(executor, accessors)
        for name, problem in _run_baseline_tests(environment, code, list(faults), accessors):
            reasons.update({name: problem} if problem else {})  # changes only the child's copy
            yield name, problem
        for fault in all_faults:
            if _snapshot_process(executor, accessors) != initial_state:
                return
            yield list(_find_detecting_tests(environment, code, list_tests(fault), ApiMutant(api, fault)))

    reasons: dict[str, str] = {}
    items = run_in_isolation(run_all_tests)
    outcomes = [item for item in items if isinstance(item, tuple)]
    reasons.update({name: UNFINISHED_REASON for name in faults if outcomes.count((name, None)) < 2})
    reasons.update({name: problem for name, problem in outcomes if problem})
    detections = dict(zip(all_faults, items[len(outcomes) :]))
    for fault in all_faults:
        names = [name for name in list_tests(fault) if name not in detections.get(fault, ())]
        # A test may pass without the call only because an earlier one has had its effect, so a new process decides.
        if names and (fault not in detections or fault in _STUB_FAULTS):
            detecting_tests = run_in_isolation(_find_detecting_tests, environment, code, names, ApiMutant(api, fault))
            names = [name for name in names if name not in detecting_tests]
        reasons.update(dict.fromkeys(names, f"blind: {fault}"))
    return reasons
