"""Task: run the tests of one upstream file on the CPU with an API intact and corrupted, and report which notice."""

from __future__ import annotations

import contextlib
import signal
import unittest
from pathlib import Path

from ..fault_injection import FaultInjector
from ..instrumentation.pruning import prune_tests
from ..instrumentation.step_limit import STEP_LIMIT_EXIT_CODE, TIMEOUT_EXIT_CODES, StepCounter, run_with_step_limit
from ..instrumentation.upstream_files import ReadTracker, import_sandboxed_file, list_cpu_variants, prepare_process
from ..protocol import INJECT_FAULTS, InjectFaultsReply, InjectFaultsRequest, TaskContext

MAX_VARIANT_COUNT = 3
"""The number of variants of one test, such as dtypes, that may pass without detecting a fault."""
MAX_STEP_COUNT = 1_000_000
"""The number of calls of Python functions after which one run of a variant is stopped."""
_MAX_ATTEMPT_COUNT = 8
_FAILED, _ERRORED, _SKIPPED, _NOT_REACHED = range(10, 14)
"""The exit codes of a process whose variant did not pass or did not call the API."""
_PASSED, _PASSED_WITH_TENSOR, _PASSED_WITH_LIST, _PASSED_WITH_GENERATOR, _PASSED_WITH_ONE_BOOLEAN = range(14, 19)
"""The exit codes of a process whose variant passed, by what the API returned."""


class FaultTester:
    """Runs tests with the faults of `injector`, and reports a timeout to `context`.

    With `requires_assertion`, only a failed assertion counts as a detection, and not an error.
    """

    def __init__(
        self, injector: FaultInjector, requires_assertion: bool, context: TaskContext[InjectFaultsReply]
    ) -> None:
        self._injector, self._context = injector, context
        self._detection_codes = (_FAILED,) if requires_assertion else (_FAILED, _ERRORED)

    def _run_variant(self, case: unittest.TestCase, fault: str | None) -> int:
        """Run `case` with `fault` in a forked process, and return its exit code."""
        injector = self._injector

        def run_case() -> int:
            """Run `case`, and return the exit code for its result."""
            result = unittest.TestResult()
            result.failfast = True
            injector.start_run(fault)
            with injector if injector.is_operator else contextlib.nullcontext():
                unittest.TestSuite([case]).run(result)
            if not result.wasSuccessful():
                return _FAILED if result.failures else _ERRORED
            if not injector.call_count or result.expectedFailures:
                return _SKIPPED if result.skipped or result.expectedFailures else _NOT_REACHED
            return self._classify_results()

        exit_code = run_with_step_limit(run_case, StepCounter(MAX_STEP_COUNT))
        if fault and exit_code == -signal.SIGKILL:  # it passed with the real API, and now blocks
            return _ERRORED
        if exit_code in TIMEOUT_EXIT_CODES:
            self._context.report({"timed_out": True})
        return exit_code

    def _classify_results(self) -> int:
        """Return the exit code of a passed variant. The methods of a class return unrelated values."""
        injector = self._injector
        if injector.has_returned_tensor:
            return _PASSED_WITH_TENSOR
        if injector.is_class:
            return _PASSED
        if len(injector.boolean_results) == 1 and not injector.is_mutator:
            return _PASSED_WITH_ONE_BOOLEAN
        if injector.has_returned_list:
            return _PASSED_WITH_LIST
        return _PASSED_WITH_GENERATOR if injector.has_returned_generator else _PASSED

    def _detects_fault(self, case: unittest.TestCase, baseline: int) -> bool:
        """Return whether `case`, which passes with the real API, fails if the API is wrong.

        `baseline` is the exit code of the run with the real API.
        """

        def fails_with(fault: str) -> bool:
            """Return whether `case` fails with `fault`."""
            return self._run_variant(case, fault) in self._detection_codes

        if baseline in (_PASSED_WITH_LIST, _PASSED_WITH_GENERATOR):  # even a test that gets no items fails on None
            return fails_with("empty_list" if baseline == _PASSED_WITH_LIST else "empty_iterator")
        if baseline == _PASSED_WITH_TENSOR or self._injector.computes_tensors:
            # Any use of a missing tensor fails, so skipping the call would show nothing about the test.
            return fails_with("wrong") and (not self._injector.is_operator or fails_with("wrong_kernel"))
        # A skipped call makes the caller in an indirect test raise an error, which does not count there.
        return fails_with("noop") or (_ERRORED not in self._detection_codes and fails_with("wrong"))

    def classify_test(self, cases: list[unittest.TestCase]) -> str:
        """Return the value for `InjectFaultsReply.detections` of the test whose variants are `cases`."""
        passed_count, detection = 0, "not_runnable"
        for case in sorted(cases, key=lambda case: not case.id().endswith("float32"))[:_MAX_ATTEMPT_COUNT]:
            baseline = self._run_variant(case, None)
            if baseline == _PASSED_WITH_ONE_BOOLEAN:
                passed_count, detection = passed_count + 1, "one_boolean"
            elif baseline in (_PASSED, _PASSED_WITH_TENSOR, _PASSED_WITH_LIST, _PASSED_WITH_GENERATOR):
                if self._detects_fault(case, baseline):
                    return "detected"
                passed_count, detection = passed_count + 1, "undetected"
            elif baseline == _NOT_REACHED and not passed_count:
                detection = "not_reached"
            elif baseline == STEP_LIMIT_EXIT_CODE:
                return detection if passed_count else "step_limit"
            if baseline < 0 or passed_count == MAX_VARIANT_COUNT:
                break
        return detection


@INJECT_FAULTS.check_handler
def main(request: InjectFaultsRequest, context: TaskContext[InjectFaultsReply]) -> None:
    """Classify the tests in order, until two have detected a fault or two have exceeded the step limit.

    No detections are reported for an API that cannot be corrupted, such as a constant.
    """
    prepare_process()
    injector = FaultInjector(request["api"])
    if not injector.is_installed:
        return
    root, path, tests = request["root"], request["path"].partition("/")[2], request["tests"]
    tracker = ReadTracker(root, context.temp_directory)
    tree = prune_tests(Path(root, path).read_text("utf-8-sig"), [name.rpartition(".")[2] for name in tests])
    module = import_sandboxed_file(root, path, tree, {}, context.temp_directory)
    tester, detections = FaultTester(injector, request["requires_assertion"], context), dict[str, str]()
    for name, opinfo in tests.items():
        detections[name] = tester.classify_test(list_cpu_variants(module, name, opinfo))
        context.report({"detections": detections, "read_paths": tracker.list_paths()})
        if any(list(detections.values()).count(value) == 2 for value in ("detected", "step_limit")):
            return
