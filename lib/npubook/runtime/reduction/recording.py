"""Runs one test or subtest again, and records its calls of the API on the device."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pkgutil
import sys
import unittest
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from .failures import TestFailure
from .operands import Operand
from .script import RecordedCall, map_leaves

MAX_CALL_COUNT = 4


def list_tensor_paths(value: Any, path: str = "") -> list[str]:
    """Return the subscripts, after `path`, that select each tensor in the nested sequences of `value`."""
    if isinstance(value, (tuple, list)):
        return [found for index, item in enumerate(value) for found in list_tensor_paths(item, f"{path}[{index}]")]
    return [path] if isinstance(value, torch.Tensor) else []


def _copy_arguments(arguments: Any) -> Any:
    """Return the nested `arguments` with an `Operand` for each tensor; the same one if a tensor occurs twice."""
    operands: dict[int, Operand] = {}

    def copy_leaf(leaf: Any) -> Any:
        """Return the operand of the tensor `leaf`, or any other `leaf` itself."""
        return operands.setdefault(id(leaf), Operand.from_tensor(leaf)) if isinstance(leaf, torch.Tensor) else leaf

    return map_leaves(copy_leaf, arguments)


class CallRecorder:
    """Records the calls of `api` that one `failure` makes on the device."""

    def __init__(self, api: str, failure: TestFailure) -> None:
        """Start without calls."""
        self._api, self._failure = api, failure
        self._test: Any = None
        self._is_nested = False
        self.calls: list[RecordedCall] = []

    @contextlib.contextmanager
    def intercept_api(self) -> Iterator[None]:
        """Replace the API inside the block. Raises `TypeError` unless it is a function or a module class."""
        owner_name, _, name = self._api.rpartition(".")
        owner = pkgutil.resolve_name(owner_name)
        target = getattr(owner, name)
        if torch.nn.Module in getattr(target, "__mro__", ()):
            forward = mock.patch.object(target, "forward", self._wrap_function(target.forward, is_module=True))
            with forward, mock.patch.object(target, "__init__", _wrap_constructor(target.__init__)):
                yield
        elif inspect.isroutine(target) and (owner is torch.Tensor or inspect.ismodule(owner)):
            with mock.patch.object(owner, name, self._wrap_function(target, is_module=False)):
                yield
        else:
            raise TypeError(f"the calls of {self._api} cannot be recorded")

    def run_test(self, module: ModuleType) -> bool:
        """Run the failed test of the test file `module`, and return whether it passes now."""
        classes = (
            item for item in vars(module).values() if isinstance(item, type) and issubclass(item, unittest.TestCase)
        )
        self._test = next(item for item in classes if hasattr(item, self._failure.test))(self._failure.test)
        result = unittest.TestResult()
        unittest.TestSuite([self._test]).run(result)
        return not any(self._is_failed_case(test) for test, _ in result.failures + result.errors)

    def _is_failed_case(self, test: Any) -> bool:
        """Return whether the test or subtest `test` has the parameters of the failure, ignoring whitespace."""
        return "".join(str(test).split()).endswith("".join(self._failure.parameters.split()))

    def _wrap_function(self, function: Any, is_module: bool) -> Any:
        """Return a replacement of `function`, which is a module's `forward` if `is_module`."""

        @functools.wraps(function)
        def record_call(*args: Any, **kwargs: Any) -> Any:
            """Call `function`, and record the call if the failed case makes it."""
            if self._is_nested or self._test is None or "/torch/testing/" in sys._getframe(1).f_code.co_filename:
                return function(*args, **kwargs)
            if self._test._subtest and not self._is_failed_case(self._test._subtest):
                raise unittest.SkipTest("another subtest failed")
            self._is_nested = True
            try:
                is_recorded = self._append_call(args[0] if is_module else None, args[is_module:], kwargs)
                result = function(*args, **kwargs)
            finally:
                self._is_nested = False
            if is_recorded:
                self.calls[-1] = replace(self.calls[-1], result_paths=tuple(list_tensor_paths(result)) or ("",))
            return result

        return record_call

    def _append_call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Append the call of `module`, or of the API if that is None, if it uses the device. Return whether it does."""
        if len(self.calls) >= MAX_CALL_COUNT or not self._is_failed_case(self._test._subtest or self._test):
            return False
        try:
            call = RecordedCall(
                self._api, *_copy_arguments((args, kwargs, getattr(module, "recorded_arguments", None)))
            )
        except TypeError:
            return False
        if module is not None:
            dtypes = (
                item.dtype for item in module.state_dict().values() if item.is_floating_point() or item.is_complex()
            )
            call = replace(call, module_dtype=next(dtypes, None), is_training=module.training)
        if not (any(item.is_on_device for item in call.operands) or str(kwargs.get("device")).startswith("npu")):
            return False
        self.calls.append(call)
        return True


def _wrap_constructor(constructor: Any) -> Any:
    """Return a replacement of a module's `constructor` that stores its arguments as `recorded_arguments`."""

    @functools.wraps(constructor)
    def initialize_module(module: Any, *args: Any, **kwargs: Any) -> None:
        """Initialize `module`, and store `args` and `kwargs`."""
        constructor(module, *args, **kwargs)
        module.recorded_arguments = args, kwargs

    return initialize_module
