"""Tests of device APIs: their generation from invariants, their strength, and their runs on torch_npu."""

import sys
from pathlib import Path

import pytest

from npubook.deliver.edited_files import apply_script_edit
from npubook.execution import runner
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.generation.mutation_check import run_mutation_tests
from npubook.runtime.device_apis import get_npu_form
from npubook.workspace.interpreter import Interpreter
from replacement_runner import run_with_replacements

INTERPRETER = Interpreter(Path(sys.executable))
PEAK_API = "torch.cuda.max_memory_allocated"
# Each replacement of the API's NPU form is source in which `original` is that form.
WRONG_IMPLEMENTATIONS = {
    PEAK_API: "torch.npu.memory_allocated",
    "torch.cuda.Stream.wait_stream": "lambda self, stream: original(self, self)",
    "torch.cuda.synchronize": "lambda device=None: torch.npu.current_stream(device).synchronize()",
    "torch.cuda.manual_seed_all": "torch.npu.manual_seed",
    "torch.cuda.device": "type('Device', (original,), {'__exit__': lambda *args: None})",
    "torch.cuda.CUDAGraph.replay": "lambda self: [original(self), original(self)]",
    "torch.cuda.amp.GradScaler.step": "lambda self, optimizer: [self.unscale_(optimizer), optimizer.step()]",
    "torch.Tensor.pin_memory": "lambda self: original(self.clone())",
}


@pytest.fixture(scope="module")
def rehearsal_selection():
    selection = runner.select_requested_device(INTERPRETER, "rehearsal")
    assert selection.problem is None, selection.log
    with INTERPRETER.share_device("rehearsal", selection):
        yield selection


@pytest.fixture(scope="module")
def scripts(rehearsal_selection):
    return generate_scripts(INTERPRETER, list(map(GenerationJob, WRONG_IMPLEMENTATIONS)))


def test_device_api_gets_validated_invariants(scripts):
    for script in scripts.values():
        assert (script.strength, script.needs_npu, script.dropped) == ("behaviour", True, {})
        assert all(case.origin == "invariant" and case.faults for case in script.cases)
        assert script.body_score is None  # the source on the rehearsal device is not torch_npu's
    assert "device_module = torch.get_device_module(device_type)" in scripts[PEAK_API].code


def test_wrong_implementations_fail(scripts, rehearsal_selection):
    rows = [
        (get_npu_form(api), replacement, scripts[api].code)
        for api, wrong_replacement in WRONG_IMPLEMENTATIONS.items()
        for replacement in ("original", wrong_replacement)
    ]
    variables = {**rehearsal_selection.variables, "NPUBOOK_REHEARSAL_CARDS": "2"}
    assert run_with_replacements(rows, **variables) == ["True", "False"] * len(WRONG_IMPLEMENTATIONS)


def test_edited_test_is_mutated_in_npu_form(scripts, rehearsal_selection):
    script = scripts[PEAK_API]
    edited_script = apply_script_edit(script, script.code.replace("for _ in range(2)", "for _ in range(3)"))
    validated_script = run_mutation_tests(INTERPRETER, PEAK_API, edited_script, lambda: rehearsal_selection)
    assert not any(doubt == "blind: noop" or doubt.startswith("fails") for doubt in validated_script.doubts.values())


@pytest.mark.torch_npu
def test_files_pass_on_torch_npu_and_reach_npu_form(scripts, torch_npu_interpreter, monkeypatch):
    monkeypatch.setenv("MOCK_CANN_CARD_COUNT", "1")
    interpreter = torch_npu_interpreter
    selection = runner.select_requested_device(interpreter, "npu")
    for api in (PEAK_API, "torch.cuda.CUDAGraph.replay"):
        run, log = runner.run_target(interpreter, selection, runner.build_script_target(scripts[api], api))
        assert (run.status, run.caveats, run.reach, run.used_device) == ("passed", (), "device_call", True), log
