"""The rehearsal device with emulation, on invented operator rules."""

import json
import sys
from pathlib import Path

import pytest

from execution_helpers import create_script_target
from npubook.execution import runner
from npubook.execution.failure_analysis import extract_findings
from npubook.model.run import LogFinding
from npubook.runtime.device_names import REHEARSAL_NOTICE
from npubook.runtime.emulation_rules import format_rules_file
from npubook.runtime.launcher import devices
from npubook.runtime.launcher.devices import RehearsalOptions
from npubook.workspace.interpreter import Interpreter

SELF = ["argument", "self", "tensor"]
COMPUTE = ["compute", "device", "ops/a.cpp:9", "aclnnAny"]
DECOMPOSE = ["compute", "decomposition", "ops/a.cpp:9", ""]


def require(condition, message, function=""):
    """Return the steps of an implementation that fails with `message` unless `condition` holds."""
    return [["check", condition, [message], "ops/a.cpp:1", function, ""], COMPUTE]


def refuse_float64(function):
    """Return the steps of a call of the aclnn `function` that takes only float32."""
    message = "Tensor self not implemented for DT_DOUBLE, should be in dtype support list [DT_FLOAT,]."
    return require(["not", ["==", ["dtype", SELF], "float64"]], message, function)


OPERATORS = {
    "dense": {
        "sin.out": refuse_float64("aclnnSin"),
        "mm": refuse_float64("aclnnMm"),
        "nonzero": refuse_float64("aclnnNonzero"),
        "matmul": require(["<", ["length", ["shape", SELF]], 3], "Too many dimensions.", "aclnnMatmul"),
        "linear": [DECOMPOSE],
        "copy_": require(["<", ["length", ["shape", SELF]], 5], "Too many dimensions.", "aclnnInplaceCopy"),
        "cumsum": require(["<", ["numel", ["shape", SELF]], 5], "Too many elements."),
        "leaky_relu": require(["<", ["argument", "negative_slope", "scalar"], 0.5], "Too steep."),
        "mul.Tensor": require(["==", ["result_dtype", SELF, ["argument", "other", "tensor"]], "float32"], "No float."),
        "abs": [["if", ["unknown", ""], require(False, "Never."), [COMPUTE]]],
        "cos": [["compute", "cpu", "ops/a.cpp:5", ""]],
        **{name: [] for name in ("index.Tensor", "sum.dim_IntList", "fill_.Scalar")},
    },
    "sparse": {
        name: [DECOMPOSE]
        for name in (
            *("_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors", "_coalesced_", "_indices"),
            *("_values", "_nnz", "indices", "values", "is_coalesced", "sparse_dim", "dense_dim", "sin"),
        )
    },
}
EXPECTED_RESULTS = {
    "single.sin().dtype": "torch.float32",
    "double.sin()": "call aclnnSin failed",
    "double.clone().sin_()": "call aclnnSin failed",
    "double.cpu().sin().dtype": "torch.float64",
    "double.mm(double)": "call aclnnMm failed",
    "(double @ double).dtype": "torch.float64",
    "single[None] @ single": "call aclnnMatmul failed",
    "torch.inference_mode()(torch.matmul)(single[None], single)": "call aclnnMatmul failed",
    "torch.autograd.grad((leaf @ single).sum(), leaf)[0].tolist()": "[[2.0, 2.0], [2.0, 2.0]]",
    "torch.nn.functional.linear(single[None], single)": "call aclnnMatmul failed",
    "single.cumsum(0).tolist()": "[[1.0, 1.0], [2.0, 2.0]]",
    "torch.ones(2, 3).npu().cumsum(0)": "Too many elements.",
    "torch.nn.functional.leaky_relu(single, 0.25).dtype": "torch.float32",
    "torch.nn.functional.leaky_relu(single, 0.75)": "Too steep.",
    "(single * 2.5).dtype": "torch.float32",
    "(single * torch.tensor(2.5, dtype=torch.float64)).dtype": "torch.float32",
    "single * double": "No float.",
    "single.abs().dtype": "torch.float32",
    "single.cos().dtype": "torch.float32",
    "single.digamma().dtype": "torch.float32",
    "torch.ones([1] * 5).npu().cpu().dim()": "5",
    "torch.ones([1] * 5).npu().clone()": "call aclnnInplaceCopy failed",
    "double.to_sparse()": "call aclnnNonzero failed",
    "single.to_sparse().sin().dtype": "torch.float32",
    "torch.sparse_coo_tensor([[0]], double[0, :1], [1]).sin()": "call aclnnSin failed",
    "single.to_sparse().tan()": "CAUTION: The operator 'aten::tan' is not currently supported on the NPU backend.",
    "single.half().tanh()": "call aclnnTanh failed",
    "single.double().dtype": "torch.float32",
    "single.to('npu', torch.float64).dtype": "torch.float64",
    "double.to(torch.float64, copy=True).dtype": "torch.float64",
    "image.contiguous(memory_format=torch.channels_last)": "NPU contiguous operator only supported contiguous",
    "image.to(memory_format=torch.channels_last)": "Only contiguous_format or preserve_format is supported.",
    "torch.empty(image.shape, device='npu', memory_format=torch.channels_last)": "Only c10::MemoryFormat::Contiguous",
    "image.clone().resize_as_(image, memory_format=torch.channels_last)": "NPU only support format is contiguous",
    "image.clone(memory_format=torch.channels_last).is_contiguous()": "True",
    "torch.empty_like(image, memory_format=torch.channels_last).is_contiguous()": "True",
    "torch.ones(1, dtype=torch.complex32).npu().item()": '"_local_scalar_dense_npu" not implemented for',
    "(module := torch.nn.Linear(1, 1)).weight is module.npu().weight and module.weight.is_npu": "True",
    "torch.npu.get_device_name()": "Ascend910_9391 (rehearsal)",
}
SCRIPT = f"""
import json, torch
single, double = torch.ones(2, 2).npu(), torch.ones(2, 2, dtype=torch.float64).npu()
image, leaf = torch.ones(2, 2, 2, 2).npu(), single.clone().requires_grad_()
results = {{}}
for code in {list(EXPECTED_RESULTS)}:
    try:
        results[code] = str(eval(code))
    except RuntimeError as error:
        results[code] = str(error)
print("RESULTS", json.dumps(results))
"""
NAME_SCRIPT = "import torch\nprint(torch.npu.get_device_name(), torch.ones(1).npu().double().dtype)"


@pytest.fixture(scope="module")
def emulated_runs(tmp_path_factory):
    """The run and the log of `SCRIPT` with rules, then of `NAME_SCRIPT` without, while fork servers are running."""
    rules_path = tmp_path_factory.mktemp("rules") / "A3.json"
    rules_path.write_text(format_rules_file("A3", OPERATORS))
    interpreter = Interpreter(Path(sys.executable))
    with interpreter.start_fork_servers(False):
        return [
            runner.run_target(interpreter, devices.select_device(interpreter, "rehearsal", options), target)
            for options, target in (
                (RehearsalOptions({"tanh": ["float16"]}, "A3", rules_path), create_script_target(SCRIPT)),
                (RehearsalOptions(family="A2"), create_script_target(NAME_SCRIPT)),
            )
        ]


@pytest.fixture(scope="module")
def results(emulated_runs):
    _, log = emulated_runs[0]
    assert "RESULTS" in log, log
    return json.loads(log.partition("RESULTS")[2].splitlines()[0])


@pytest.mark.parametrize("code", EXPECTED_RESULTS)
def test_call_has_forecast_result(results, code):
    assert results[code].startswith(EXPECTED_RESULTS[code])


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("double.sin()", {"kind": "unsupported_dtype", "operator": "aclnnSin", "dtype": "float64"}),
        ("single[None] @ single", {"operator": "aclnnMatmul", "detail": "Too many dimensions."}),
        ("single * double", {"kind": "unsupported_call", "operator": "aten::mul.Tensor", "detail": "No float."}),
        ("single.to_sparse().tan()", {"kind": "unsupported_call", "operator": "aten::tan"}),
    ],
)
def test_refusal_is_marked_and_recognized(results, code, fields):
    assert REHEARSAL_NOTICE in results[code]
    (finding,) = extract_findings(f"RuntimeError: {results[code]}\n", is_rehearsal=True)
    assert fields.items() <= finding.model_dump().items()


def test_run_records_forecast_fallbacks_and_is_no_evidence(emulated_runs):
    run, _ = emulated_runs[0]
    fallbacks = {finding.operator for finding in run.findings if finding.kind == "cpu_fallback"}
    assert fallbacks == {"aten::digamma.out", "cos"}
    assert LogFinding(kind="float64_downcast") in run.findings
    assert (run.emulation.family, run.emulation.has_operator_rules, len(run.emulation.rules_digest)) == ("A3", True, 16)
    assert (run.device, run.family, run.hardware) == ("rehearsal", None, "rehearsal")


def test_task_with_other_options_does_not_get_those_of_the_fork_server(emulated_runs):
    run, log = emulated_runs[1]
    assert "Ascend910B3 (rehearsal) torch.float32" in log
    assert (run.emulation.family, run.emulation.has_operator_rules, run.emulation.rules_digest) == ("A2", False, None)
