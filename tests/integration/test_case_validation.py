"""The checks that a generated case passes besides its own assertions."""

import subprocess
import sys

PROGRAM = """\
import unittest
from npubook.runtime.testgen.mutation import run_test

SIZE = 3

class TestLambdas(unittest.TestCase):
    def test_defined(self):
        scale = 2
        id(lambda x: len(x) * SIZE * scale)

    def test_undefined(self):
        id(lambda x: x * rate)

for name in ("test_defined", "test_undefined"):
    print(run_test(__import__("__main__"), name))
"""


def test_uncalled_lambda_with_undefined_name_fails():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.stdout.splitlines() == ["None", "NameError: name 'rate' is not defined"], process.stderr
