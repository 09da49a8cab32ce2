"""A generated file loses the cases that fail on the rehearsal device, and whatever only they use."""

import sys
from pathlib import Path

import pytest

from npubook.generation.client import drop_failed_cases, validate_on_device
from npubook.model.plan import GeneratedScript, ScriptCase
from npubook.workspace.interpreter import Interpreter

CODE = """\
import math

import torch
from torch.testing._internal.common_utils import TestCase, run_tests

device_type = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"


def get_root():
    return math.sqrt(4)


class TestCpu(TestCase):
    def make_tensor(self):
        return torch.tensor([get_root()]).to(device_type)

    def test_values(self):
        self.assertEqual(torch.ones(1).to(device_type).cpu().tolist(), [1.0])

    def test_identity(self):
        tensor = self.make_tensor()
        self.assertIs(tensor.cpu(), tensor)


if __name__ == "__main__":
    run_tests()
"""
CASES = tuple(ScriptCase(name=name, scenario="basic", checks=()) for name in ("test_values", "test_identity"))
SCRIPT = GeneratedScript(name="test_cpu.py", code=CODE, cases=CASES, strength="behaviour", on_device=True)


def test_cpu_only_case_is_dropped_with_its_helpers(rehearsal_device):
    api = "torch.Tensor.cpu"
    script = validate_on_device(Interpreter(Path(sys.executable)), {api: SCRIPT}, lambda: rehearsal_device)[api]
    assert (script.cases, list(script.dropped)) == (CASES[:1], ["test_identity"])
    assert [name for name in ("test_identity", "make_tensor", "get_root", "math") if name in script.code] == []
    assert script.on_device
    assert script.body_score.mutant_count == 0


@pytest.mark.parametrize(
    "problems", [{}, {"test_identity": "leaks"}, dict.fromkeys(["test_values", "test_identity"], "fails: DT_DOUBLE")]
)
def test_file_is_kept_if_no_case_or_every_case_fails(problems):
    assert drop_failed_cases(SCRIPT, problems) is SCRIPT


def test_authored_case_is_never_dropped():
    script = SCRIPT.copy_with(cases=(CASES[0], CASES[1].copy_with(origin="author")))
    assert drop_failed_cases(script, {"test_identity": "fails: AssertionError"}) is script
