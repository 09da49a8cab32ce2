"""Run a directory of generated test files on the accelerator that torch finds, and print the failures.

    cd benchmarks && python -m fault_seeding.run_files DIRECTORY [--device cuda]

It needs only torch and what PyTorch's test framework imports: expecttest and numpy.
"""

import argparse
import importlib
import sys
import time
import types
import unittest
from pathlib import Path

from .processes import map_in_forks

FILE_TIMEOUT_SECONDS = 300


def load_tests(path):
    """Execute the test file at `path` as a module, and return its test cases."""
    module = sys.modules["generated"] = types.ModuleType("generated")
    module.__file__ = str(path)
    exec(compile(Path(path).read_text(encoding="utf-8"), str(path), "exec"), vars(module))
    return [test for suite in unittest.defaultTestLoader.loadTestsFromModule(module) for test in suite]


def run_file(path):
    """Run the file at `path`. Return its `cpu_seconds`, its `test_count`, and its `failures`: messages by test name."""
    start_time, result = time.process_time(), unittest.TestResult()
    unittest.TestSuite(load_tests(path)).run(result)
    failures = {
        test.id().split(".", 2)[-1]: _summarize_traceback(text) for test, text in result.failures + result.errors
    }
    test_count = result.testsRun - len(result.skipped)
    return {"cpu_seconds": time.process_time() - start_time, "test_count": test_count, "failures": failures}


def _summarize_traceback(text):
    """Return the last exception of the traceback `text` on one line, truncated to 300 characters."""
    lines = text.rpartition("Traceback (most recent call last):")[2].partition("\nTo execute this test")[0].splitlines()
    return " ".join(line for line in lines if line and not line.startswith(" "))[:300]


def print_run_results(title, results):
    """Print how many of `results`, the result of `run_file` or None by name, passed, and the others' failures."""
    failures = {name: result["failures"] if result else {"": "crash or timeout"} for name, result in results.items()}
    failures = {name: messages for name, messages in failures.items() if messages}
    seconds, slowest = max(((item["cpu_seconds"], name) for name, item in results.items() if item), default=(0, ""))
    print(f"{title}: {len(results) - len(failures)} of {len(results)} files pass; {slowest} takes {seconds:.1f} s")
    for name, messages in failures.items():
        for test_name, message in list(messages.items())[:3]:
            print(f"  {name} ({len(messages)} failed) {test_name}: {message}")


def _run_on_accelerator(path, device):
    """Return `run_file(path)`, with `is_fatal` if `device` is unusable afterwards. Raises if torch finds another."""
    torch = importlib.import_module("torch")
    found_device = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"
    if found_device != device:
        raise RuntimeError(f"--device is {device}, but torch finds {found_device}")
    result = run_file(path)
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        result["failures"].setdefault("after the last test", str(error)[:300])
        result["is_fatal"] = True
    return result


def main():
    """Run the files in one child process, which imports torch itself because a GPU context does not survive a fork."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--device", default="cuda", help="the accelerator that torch must find")
    options = parser.parse_args()
    del sys.argv[1:]  # the test framework parses them on import
    paths = sorted(options.directory.glob("*.py"))
    results = map_in_forks(lambda path: _run_on_accelerator(path, options.device), paths, FILE_TIMEOUT_SECONDS)
    print_run_results(options.device, {path.stem: result for path, result in results})


if __name__ == "__main__":
    main()
