"""Run variants of one upstream test file, each in a fork, for `forecast_tests.py`.

    PYTHON run_variants.py TEST_DIRECTORY PATH < REQUEST

REQUEST is a JSON object that maps each variant's name to that of its test function. For each variant that exists, one
JSON line is printed, with its `name`, `outcome` (`passed`, `failed` or `skipped`), `message` and CPU `seconds`.
"""

import gc
import importlib
import json
import os
import signal
import sys
import time
import unittest
from pathlib import Path

from npubook.runtime import audit_hook
from npubook.runtime.instrumentation.pruning import prune_tests
from npubook.runtime.instrumentation.upstream_files import import_test_file

TIMEOUT_SECONDS = 60
MAX_MESSAGE_LENGTH = 700


def run_variant(test: unittest.TestCase) -> dict:
    """Run `test` in this process, and return its result."""
    start_time, result = time.process_time(), unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    reports = [report for _, report in result.errors + result.failures] + [reason for _, reason in result.skipped]
    lines = [line for line in "".join(reports[:1]).splitlines() if line and not line.startswith((" ", "Traceback"))]
    outcome = "failed" if not result.wasSuccessful() else "skipped" if result.skipped else "passed"
    message = " ".join(lines).partition("The above exception")[0][:MAX_MESSAGE_LENGTH]
    return {"outcome": outcome, "message": message, "seconds": time.process_time() - start_time}


def run_in_fork(test: unittest.TestCase) -> dict:
    """Run `test` in a child process, and return its result. A crash is a failure, and a timeout is a skip."""
    read_end, write_end = os.pipe()
    if not (process_id := os.fork()):
        try:
            signal.alarm(TIMEOUT_SECONDS)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(1, 2)
            audit_hook.install_hook(os.getcwd())
            os.write(write_end, json.dumps(run_variant(test)).encode())
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        reply = pipe.read()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    outcome = "skipped" if exit_code == -signal.SIGALRM else "failed"
    return json.loads(reply) if reply else {"outcome": outcome, "message": f"exit code {exit_code}", "seconds": 0}


def main() -> None:
    """Import the test file, and run the requested variants."""
    root, path = sys.argv[1:]
    methods_by_name = json.load(sys.stdin)
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    audit_hook.install_hook()
    sys.dont_write_bytecode = True
    importlib.import_module("torch._dynamo")  # once, before the forks
    tree = prune_tests(Path(root, path).read_text(encoding="utf-8"), set(methods_by_name.values()))
    module = import_test_file(root, path, tree, {})
    classes = [cls for cls in vars(module).values() if isinstance(cls, type) and issubclass(cls, unittest.TestCase)]
    gc.freeze()
    for name in methods_by_name:
        if test_class := next((cls for cls in classes if hasattr(cls, name)), None):
            print(json.dumps({"name": name, **run_in_fork(test_class(name))}), file=output, flush=True)


if __name__ == "__main__":
    main()
