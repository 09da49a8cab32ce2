"""Import of the output of real unittest and pytest processes, and of a log of several megabytes."""

import subprocess
import sys

import pytest

from npubook.model.record import Record
from npubook.verify.log_import import import_log

RECORD = Record(api="torch.neg", asked="neg", version="v2.7.1")
SUITE = """
import unittest
class TestA(unittest.TestCase):
    def test_pass(self):
        "A docstring."
        print("ok")
    def test_skip(self): self.skipTest("FAILED")
    @unittest.expectedFailure
    def test_xfail(self): self.fail()
    def test_subtests(self):
        for index in range(2):
            with self.subTest(index=index): self.assertEqual(index, 0)
"""


@pytest.mark.parametrize("arguments", ["unittest -v", "pytest -v -s", "pytest -q -rA"])
def test_import_reads_real_runner_output(arguments, tmp_path):
    (tmp_path / "test_a.py").write_text(SUITE)
    command = [sys.executable, "-m", *arguments.split(), "test_a.py"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    run, _ = import_log(RECORD, output, "Ascend910B3", own_script=True)
    expected = {"test_pass": "passed", "test_subtests": "failed", "test_xfail": "expected_failure"}
    assert run.status == "failed"
    assert expected.items() <= run.results.items(), output


def test_import_reads_middle_of_long_log():
    padding = ("x" * 9999 + "\n") * 110
    warning = "Warning: kernel [neg] is not supported by NPU currently. Now this kernel is running on CPU.\n"
    text = f"{padding}{warning}{padding}Ran 3 tests in 1.5s\n\nOK\n"
    run, log = import_log(RECORD, text, "910B3", own_script=True)
    assert run.caveats == ("cpu_fallback",)
    assert warning in log
