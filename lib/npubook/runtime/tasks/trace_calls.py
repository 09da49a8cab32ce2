"""Task: run upstream tests on the CPU, each in its own process, and report their receivers and calls."""

from __future__ import annotations

import functools
import tempfile
import unittest
from pathlib import Path

from .. import isolation
from ..cpu_time import measure_cpu_seconds
from ..instrumentation.call_recorder import HOOK_NAME, CallRecorder, CallRecords, CallSiteRewriter, ReceiverRewriter
from ..instrumentation.pruning import prune_tests
from ..instrumentation.step_limit import STEP_LIMIT_EXIT_CODE, TIMEOUT_EXIT_CODES, StepCounter, run_with_step_limit
from ..instrumentation.upstream_files import ReadTracker, import_sandboxed_file, list_cpu_variants, prepare_process
from ..protocol import (
    TRACE_CALLS,
    ObservedTest,
    TaskContext,
    TraceCallsRequest,
    TracedFile,
    TraceOutcome,
    build_trace_id,
)

_PASSED, _SKIPPED, _FAILED = range(10, 13)
_OUTCOMES_BY_EXIT_CODE: dict[int, TraceOutcome] = {
    _PASSED: "passed",
    _SKIPPED: "skipped",
    STEP_LIMIT_EXIT_CODE: "step_limit",
    **dict.fromkeys(TIMEOUT_EXIT_CODES, "timeout"),
}
_FILE_TIMEOUT_SECONDS = 600
TraceContext = TaskContext[dict[str, ObservedTest]]


def trace_test(
    cases: list[unittest.TestCase], recorder: CallRecorder, counter: StepCounter
) -> tuple[TraceOutcome, CallRecords]:
    """Run `cases`, the variants of a test, in a forked process; return the outcome and the records of `recorder`."""

    def run_variants() -> int:
        """Run `cases`, and return the exit code for their result."""
        result = unittest.TestSuite(cases).run(unittest.TestResult())
        return _FAILED if not result.wasSuccessful() else _PASSED if result.testsRun > len(result.skipped) else _SKIPPED

    with tempfile.TemporaryFile() as file:

        def write_records() -> None:
            """Write the records of `recorder` to `file`."""
            isolation.write_item(file, recorder.list_records())

        exit_code = run_with_step_limit(run_variants, counter, write_records) if cases else _SKIPPED
        return _OUTCOMES_BY_EXIT_CODE.get(exit_code, "failed"), next(iter(isolation.read_items(file)), ([], []))


def trace_file(root: str, file: TracedFile, max_cpu_seconds: float, context: TraceContext) -> None:
    """Import `file` of the test directory `root`, and report each of its tests that starts within `max_cpu_seconds`.

    Call this in a forked process. If the file cannot be imported, its tests are reported as skipped.
    """
    path, lines = file["path"].partition("/")[2], file["lines"]
    tracker, counter = ReadTracker(root, context.temp_directory), StepCounter(file["max_step_count"])
    tree = prune_tests(Path(root, path).read_text("utf-8-sig"), [name.rpartition(".")[2] for name in file["tests"]])
    rewriter = CallSiteRewriter(file["name"], lines) if file["name"] else ReceiverRewriter()
    recorder = CallRecorder(counter.is_exceeded)
    module = import_sandboxed_file(root, path, rewriter.visit(tree), {HOOK_NAME: recorder}, context.temp_directory)
    recorder.clear_records()  # calls made while importing the file belong to no test
    reported_seconds = 0.0
    for test_name in file["tests"]:
        if reported_seconds > max_cpu_seconds:
            return
        outcome, (receivers, calls) = trace_test(list_cpu_variants(module, test_name), recorder, counter)
        cpu_seconds = measure_cpu_seconds() - reported_seconds
        reported_seconds += cpu_seconds
        observation = ObservedTest(
            outcome=outcome, receivers=receivers, calls=calls, read_paths=tracker.list_paths(), cpu_seconds=cpu_seconds
        )
        context.report({build_trace_id(file, test_name): observation})


@TRACE_CALLS.check_handler
def main(request: TraceCallsRequest, context: TraceContext) -> None:
    """Trace each file in a forked process, until they have used `max_cpu_seconds`."""
    prepare_process()
    cpu_deadline = measure_cpu_seconds() + request["max_cpu_seconds"]
    for file in request["files"]:
        if (remaining_seconds := cpu_deadline - measure_cpu_seconds()) <= 0:
            return
        trace = functools.partial(trace_file, request["root"], file, remaining_seconds, context)
        isolation.run_in_child(trace, _FILE_TIMEOUT_SECONDS)
