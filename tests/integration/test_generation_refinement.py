"""Generated files must rule out trivial stubs, exercise the purpose of the API, and have no unused setup."""

import sys
from pathlib import Path

import pytest

from npubook.generation.client import GenerationJob, generate_scripts
from npubook.workspace.interpreter import Interpreter

FREEZE = "torch.fx.experimental.symbolic_shapes.ShapeEnv.freeze"
EXPECTED_LINES = {
    "torch.nn.utils.rnn.PackedSequence.index": ["(None), 2)", "(packed.data), 0)", "assertRaises(ValueError)"],
    "torch.fx.Interpreter.get_attr": [", (), {})"],
    "torch.jit.is_tracing": ["self.assertEqual(results, [True])"],
    "torch.autograd.profiler.KinetoStepTracker.init_step_count": [
        'output = KinetoStepTracker.erase_step_count("trainer")'
    ],
    "torch.fx.experimental.symbolic_shapes.lru_cache": ["self.assertEqual(calls, [3, 4])"],
    "torch.distributed.checkpoint.staging.BlockingAsyncStager.stage": ['result["weight"].is_pinned(), True)'],
    "torch._utils._get_available_device_type": ['self.assertEqual(result, "npu")'],
    FREEZE: ["assertIs(shape_env.frozen, False)", "assertIs(shape_env.frozen, True)"],
}


@pytest.fixture(scope="module")
def scripts():
    return generate_scripts(Interpreter(Path(sys.executable)), list(map(GenerationJob, EXPECTED_LINES)))


@pytest.mark.parametrize("api", EXPECTED_LINES)
def test_file_has_expected_lines(scripts, api):
    assert [line for line in EXPECTED_LINES[api] if line not in scripts[api].code] == []


def test_unused_setup_is_removed(scripts):
    assert "create_symbol" not in scripts[FREEZE].code
