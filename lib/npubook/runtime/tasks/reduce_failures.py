"""Task: derive standalone scripts from the failures that a test file had on an NPU.

On the NPU, each failing call is repeated and shrunk. On the rehearsal device, which serves for a failure on another
host, the call is only written out, provided that its test passes here.
"""

from __future__ import annotations

import ast
import contextlib
import os
from typing import Any

from .. import audit_hook
from ..instrumentation.upstream_files import import_test_file
from ..loopback import restrict_to_loopback
from ..protocol import REDUCE_FAILURES, ReduceFailuresReply, ReduceFailuresRequest, TaskContext
from ..reduction.checks import build_combined_check, list_checks
from ..reduction.failures import TestFailure, format_message_template, select_failures
from ..reduction.recording import CallRecorder
from ..reduction.script import RecordedCall, format_script
from ..reduction.shrinking import depends_on_seed, is_device_working, run_script, shows_failure, shrink_call
from .run_tests import prepare_device


def reduce_call(call: RecordedCall, failure: TestFailure) -> dict[str, Any] | None:
    """Return the fields of a `Reproducer` for the shrunk `call`; None unless it fails on the NPU as in `failure`."""
    is_random = depends_on_seed(call)
    for check in list_checks(call, failure):
        if is_random and check.tolerances and check.kind != "error":
            continue
        result = run_script(format_script(call, check))
        is_same_error = result.message_template.endswith(format_message_template(failure.message.partition(": ")[2]))
        if shows_failure(result, check) and (failure.is_assertion or is_same_error):
            if check.kind != "missing_error" and is_device_working():  # other invalid calls could harm the device
                call, result = shrink_call(call, check, result)
            return {"symptom": check.kind, "script": format_script(call, check), "output": result.output}
    return None


def describe_call(call: RecordedCall, failure: TestFailure) -> dict[str, Any] | None:
    """Return the fields of a `Reproducer` for `call` as it is; None unless its script passes on this device."""
    check = build_combined_check(call, failure)
    if check.kind == "unknown" and check.tolerances and depends_on_seed(call):
        return None
    result = run_script(script := format_script(call, check))
    if result.stage != "passed":
        return None
    return {
        "symptom": check.kind,
        "script": script,
        "cpu_output": result.output.partition("actual (NPU):")[0],
        "has_test_values": not call.module_dtype and all(operand.has_literal_values for operand in call.operands),
    }


def derive_reproducer(request: ReduceFailuresRequest, failure: TestFailure) -> dict[str, Any] | None:
    """Run the test of `failure` again, and return the fields of a `Reproducer` for one of its calls, or None."""
    recorder = CallRecorder(request["api"], failure)
    with recorder.intercept_api():
        has_passed = recorder.run_test(import_test_file(os.getcwd(), request["name"], ast.parse(request["code"]), {}))
    if request["device"] == "npu":
        results = (reduce_call(call, failure) for call in recorder.calls if is_device_working())
    else:  # among several calls, the log does not show which one failed
        results = (describe_call(call, failure) for call in recorder.calls if has_passed and len(recorder.calls) == 1)
    fields = next(filter(None, results), None)
    return fields and {**failure._asdict(), **fields}


@REDUCE_FAILURES.check_handler
def main(request: ReduceFailuresRequest, context: TaskContext[ReduceFailuresReply]) -> None:
    """Report the distinct reproducers after each failure, so that a crash loses only the later ones.

    An empty list is reported only if the device still works, since otherwise the attempts show nothing.
    """
    audit_hook.install_hook()
    prepare_device(request["device"])
    restrict_to_loopback(request["device"])
    with open(request["name"], "w", encoding="utf-8", newline="") as file:
        file.write(request["code"])
    reproducers: dict[str, dict[str, Any]] = {}
    for failure in select_failures(request["failure_reports"]):
        with contextlib.suppress(TypeError):  # the API or an argument has no source form
            if reproducer := derive_reproducer(request, failure):
                reproducers.setdefault(reproducer["script"], reproducer)
                context.report({"reproducers": list(reproducers.values())})
    if is_device_working():
        context.report({"reproducers": list(reproducers.values())})
