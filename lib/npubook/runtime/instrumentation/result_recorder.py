"""Reports each test's outcome as soon as it is known, whichever unittest runner the script uses."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import unittest
from collections.abc import Callable
from typing import Any

from ..protocol import RunTestsReply
from .child_processes import ChildMonitor

_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "error",
    "addSkip": "skipped",
    "addExpectedFailure": "expected_failure",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
}


class ResultRecorder:
    """Reports test outcomes, and which tests allocated device memory.

    `device_module` is that of the accelerator, such as `torch.npu`, or None on the CPU.
    """

    def __init__(
        self, report: Callable[[RunTestsReply], None], device: str, device_module: Any, children: ChildMonitor
    ) -> None:
        """Start with no results. `report` is called with all results so far after each outcome.

        `device_module` is the module of `device`, such as `torch.npu`, or None on the CPU. The allocations of
        `children` count for the test that is running.
        """
        self._children = children
        self._report, self._device, self._device_module = report, device, device_module
        self._sentinel = 1000.0
        self._process_id = os.getpid()
        self._results: dict[str, str] = {}
        self._names_by_test_id: dict[str, str] = {}
        self._tests_on_device: dict[str, None] = {}
        self._allocations_at_start = 0
        self._is_test_synchronized = False
        self._are_all_synchronized = True

    def install_hooks(self) -> None:
        """Patch `unittest.TestResult`, so that the start and the outcome of every test are recorded."""
        for method_name in ("startTest", *_OUTCOMES):
            self._wrap_method(method_name)

    def _wrap_method(self, method_name: str) -> None:
        """Replace the method `method_name` of `unittest.TestResult` with a wrapper that records the event first."""
        original = getattr(unittest.TestResult, method_name)

        @functools.wraps(original)
        def record_event(result: Any, test: Any, *details: Any) -> Any:
            """Record the test's start or outcome, except for a passed subtest, then call the original method."""
            if method_name == "startTest":
                self._start_test(test)
            elif method_name != "addSubTest" or details[-1] is not None:
                self._record_outcome(getattr(test, "test_case", test), _OUTCOMES[method_name])
            return original(result, test, *details)

        setattr(unittest.TestResult, method_name, record_event)

    def _start_test(self, test: Any) -> None:
        """Record the allocation count before `test`, and make it synchronize the accelerator when it ends."""
        self._allocations_at_start = self._count_allocations()
        self._is_test_synchronized = False
        if self._device_module:
            # A launch error surfaces only on synchronization. The first cleanup runs last, and fails the test.
            test.addCleanup(self._synchronize_test)

    def _synchronize_test(self) -> None:
        """Synchronize the device, and mark the current test as synchronized if that succeeds."""
        self._synchronize_device()
        self._is_test_synchronized = True

    def _synchronize_device(self) -> None:
        """Wait for the device, and raise `RuntimeError` if an NPU no longer executes operators.

        torch_npu raises a launch error once, and then drops every operator. A test may have caught that error.
        """
        self._device_module.synchronize()
        if self._device == "npu":
            allocation_count = self._count_allocations()
            self._sentinel += 1
            if sys.modules["torch"].full((1,), self._sentinel, device="npu").item() != self._sentinel:
                raise RuntimeError("the NPU no longer executes operators, after an error earlier in this process")
            self._allocations_at_start += self._count_allocations() - allocation_count

    def _count_allocations(self) -> int:
        """Return the cumulative number of allocations on the accelerator; 0 on the CPU or after a device error."""
        if self._device_module:
            with contextlib.suppress(RuntimeError):  # a device error shows in the test's own result
                own_count = int(self._device_module.memory_stats().get("allocation.all.allocated", 0))
                return own_count + len(self._children.read_events("allocation"))
        return 0

    def _record_outcome(self, test: Any, outcome: str) -> None:
        """Record `outcome` for `test`, unless it has already failed, and report all results so far.

        A test is named by its method, or as `Class.method` if that name is taken. A forked process reports nothing. The
        report also lists the tests that allocated device memory, and whether every passed test synchronized the device.
        """
        parts = test.id().split(".") if isinstance(test, unittest.TestCase) else [test.id()]
        unique_name = ".".join(parts[-2:]) if parts[-1] in self._results else parts[-1]
        name = self._names_by_test_id.setdefault(test.id(), unique_name)
        if self._results.get(name) not in ("failed", "error"):
            self._results[name] = outcome
        if outcome != "skipped" and self._count_allocations() > self._allocations_at_start:
            self._tests_on_device[name] = None
        if outcome == "passed" and not self._is_test_synchronized:
            self._are_all_synchronized = False
        if os.getpid() == self._process_id:
            is_synced = self._are_all_synchronized if self._device_module else None
            self._report({"results": self._results, "on_device": [*self._tests_on_device], "synchronized": is_synced})

    def check_pending_errors(self) -> None:
        """Synchronize the device to raise any pending operator error. Do nothing on the CPU or after a failed test."""
        if self._device_module and not {"failed", "error"} & set(self._results.values()):
            self._synchronize_device()
