"""Check whether upstream tests fail when an operator's result is corrupted. It runs in a version's interpreter.

    python benchmarks/corrupt_operator.py TEST_FILE < ROWS

ROWS is a JSON list with `api`, the test's `id` and `opinfo`. The file is imported unchanged, and the operator is
replaced by assignment: in its namespace, in the OpInfo table, and in the test's decorators.
"""

import gc
import importlib
import json
import os
import re
import signal
import sys
import tempfile
import unittest

import torch

MAX_VARIANT_COUNT = 40


def corrupt_result(value, operands):
    """Return `value` with each number scaled and shifted, or negated if boolean; in place if it is in `operands`."""
    if isinstance(value, (tuple, list)):
        return type(value)([corrupt_result(item, operands) for item in value])
    if isinstance(value, torch.Tensor):
        is_inexact = value.is_floating_point() or value.is_complex()
        wrong = value * 1.25 + 0.25 if is_inexact else ~value if value.dtype == torch.bool else value - 1
        if any(value is operand for operand in operands):
            value.data.copy_(wrong)
            return value
        return wrong
    return not value if isinstance(value, bool) else value - 1 if isinstance(value, (int, float)) else value


def replace_operator(api):
    """Replace the operator `api` with a corrupted one in its namespace and in each dictionary or list that holds it."""
    parent_name, _, name = api.rpartition(".")
    parent = torch.Tensor if parent_name == "torch.Tensor" else importlib.import_module(parent_name)
    original = getattr(parent, name)

    def call_corrupted(*args, **kwargs):
        """Call the operator, and corrupt its result unless the test framework's comparison is the caller."""
        result = original(*args, **kwargs)
        is_comparison = sys._getframe(1).f_code.co_filename.endswith(("_comparison.py", "_creation.py"))
        return result if is_comparison else corrupt_result(result, [*args[:1], kwargs.get("out")])

    for holder in gc.get_referrers(original):
        attributes = holder if isinstance(holder, dict) else getattr(holder, "__dict__", None)
        if isinstance(attributes, dict) and "__new__" not in attributes:
            attributes.update({key: call_corrupted for key, value in attributes.items() if value is original})
    setattr(parent, name, call_corrupted)


def is_passing(case, api=None):
    """Return whether `case` passes in a forked process, with the operator `api` corrupted if it is given."""
    if (process_id := os.fork()) == 0:
        signal.alarm(120)
        if api:
            replace_operator(api)
        result = unittest.TestResult()
        unittest.TestSuite([case]).run(result)
        os._exit(not result.wasSuccessful())
    return os.waitpid(process_id, 0)[1] == 0


def main(path):
    """Print `result API fails` or `result API passes` for each row on standard input."""
    rows = json.load(sys.stdin)
    sys.path[:0], sys.argv[1:], sys.dont_write_bytecode = (
        [os.path.dirname(path), path.rpartition("/test/")[0] + "/test"],
        [],
        True,
    )
    torch.set_num_threads(1)
    module = importlib.import_module(os.path.basename(path).removesuffix(".py"))
    classes = [cls for cls in vars(module).values() if isinstance(cls, type) and issubclass(cls, unittest.TestCase)]
    with open(path, encoding="utf-8") as file:
        methods = set(re.findall(r"def (test\w+)", file.read()))
    for row in rows:
        class_name, _, method = row["id"].partition("::")[2].rpartition(".")
        prefix = f"{method}_{row['opinfo']}_cpu" if row["opinfo"] else method
        longer_methods = tuple(f"{name}_" for name in methods if name.startswith(f"{method}_"))
        cases = [
            cls(name)
            for cls in classes
            if any(base.__name__ in (class_name, f"{class_name}CPU") for base in cls.__mro__)
            for name in dir(cls)
            if f"{name}_".startswith(f"{prefix}_") and not f"{name}_".startswith(longer_methods)
        ]
        cases.sort(key=lambda case: "float32" not in case.id())
        fails = any(not is_passing(case, row["api"]) and is_passing(case) for case in cases[:MAX_VARIANT_COUNT])
        print("\nresult", row["api"], "fails" if fails else "passes", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        os.chdir(temp_directory)
        main(sys.argv[1])
