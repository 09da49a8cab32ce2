"""The join of op-plugin with CANN, and the rules file, on invented repositories."""

import json

import pytest

from forecast_helpers import (
    OP_PLUGIN_FILES,
    REAL_CANN,
    REAL_OP_PLUGIN,
    REGISTRY,
    create_forecast_sources,
    needs_real_sources,
)
from npubook.forecast import support as support_module
from npubook.forecast.device_rules import ensure_rules_file
from npubook.forecast.op_plugin.registry import REGISTRY_PATH
from npubook.forecast.support import OperatorSupport
from npubook.runtime.operator_rules import evaluate_steps
from npubook.runtime.operator_rules.values import TensorValue
from npubook.workspace.versions import Workspace
from support import commit_files, write_workspace

NATIVE_FUNCTIONS = """\
- func: shared(Tensor self) -> Tensor
  dispatch:
    SparseCPU, SparseCUDA: shared_sparse
- func: separate(Tensor self) -> Tensor
  dispatch:
    SparseCPU: separate_cpu
    SparseCUDA: separate_cuda
"""


def open_version(directory, **settings):
    files = {"torch/__init__.py": "", "aten/src/ATen/native/native_functions.yaml": NATIVE_FUNCTIONS}
    pytorch = commit_files(directory / "pytorch", files, tag="v2.7.1")
    workspace = write_workspace(directory, pytorch=pytorch, versions={"v2.7.1": {}}, **settings)
    return Workspace(workspace).get_version("v2.7.1")


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    return open_version(directory, **create_forecast_sources(directory))


def list_dtypes(overload, verdict):
    return {dtype for dtype, item in overload.dtypes.items() if item.verdict == verdict}


def load_rules(version, family="A3"):
    operators = json.loads(ensure_rules_file(version, family).read_text())["operators"]
    return {layout: {name: json.loads(text) for name, text in rules.items()} for layout, rules in operators.items()}


def test_generated_overloads_get_the_limits_of_their_family(version):
    support = OperatorSupport(version)
    for overload in (*support.find_overloads("sin", "A3"), *support.find_overloads("sin_", "A2")):
        assert list_dtypes(overload, "supported") == {"float32", "float16", "bfloat16"}
        assert len(list_dtypes(overload, "refused")) == 9
    assert support.find_overloads("sin", "A5")[0].dtypes["float64"].verdict == "supported"
    assert support.problems == ()


def test_each_fact_cites_its_line(version):
    overload = OperatorSupport(version).find_overloads("sin", "A3")[0]
    lines = REGISTRY.splitlines()
    assert lines[overload.citation.line - 1] == "  - func: sin(Tensor self) -> Tensor"
    assert lines[overload.calls[0].citation.line - 1] == "      exec: aclnnSin"
    parameter = overload.calls[0].parameters[0]
    assert (parameter.name, parameter.dtypes, parameter.max_rank) == ("self", ("float32", "float16", "bfloat16"), 4)
    verdict = overload.dtypes["int32"]
    assert (verdict.function, verdict.parameter) == ("aclnnSin", "self")
    assert verdict.citation.source == "ops-math/math/sin/op_api/aclnn_sin.cpp:6"


def test_cpu_paths_have_their_condition_and_warning(version):
    support = OperatorSupport(version)
    (cosine,), (tangent,) = support.find_overloads("cos", "A3"), support.find_overloads("tanh", "A3")
    paths = [(path.condition, path.warns, path.citation.line) for path in cosine.cpu_paths + tangent.cpu_paths]
    assert paths == [("self.scalar_type() == at::kDouble", False, 4), ("", True, 13)]
    assert (list_dtypes(cosine, "cpu"), list_dtypes(cosine, "supported")) == ({"float64"}, {"float32", "float16"})


def test_a_function_that_cann_lacks_is_unknown(version):
    (overload,) = OperatorSupport(version).find_overloads("tril", "A3")
    assert list_dtypes(overload, "unknown") == set(overload.dtypes)


def test_a_shortcut_for_few_elements_does_not_hide_a_refusal(version):
    (overload,) = OperatorSupport(version).find_overloads("_coalesce", "A2")
    assert overload.layout == "sparse_coo"
    assert list_dtypes(overload, "supported") == {"float32", "float16", "int32"}
    assert overload.dtypes["float64"].verdict == "refused"


def test_a_warm_lookup_reads_no_source(version, monkeypatch):
    expected = OperatorSupport(version).find_overloads("add", "A3")
    monkeypatch.setattr(support_module, "read_op_plugin", None)
    monkeypatch.setattr(support_module, "read_cann_functions", None)
    assert OperatorSupport(version).find_overloads("add", "A3") == expected


def test_the_rules_file_lists_the_registered_overloads(version):
    rules = load_rules(version)
    assert set(rules["dense"]) == OperatorSupport(version).registered_overloads | {"copy_"}
    assert set(rules["sparse"]) == {"_coalesce", "shared"}
    assert evaluate_steps(rules["sparse"]["shared"], {}).route == "decomposition"


@pytest.mark.parametrize(
    ("other", "expected_route"),
    [(TensorValue("complex64", (2,), "npu"), "refused"), (TensorValue("int64", (2,), "npu"), "device")],
)
def test_the_rules_check_the_promoted_dtype(version, other, expected_route):
    arguments = {"self": TensorValue("float32", (2,), "npu"), "other": other, "alpha": 1}
    outcome = evaluate_steps(load_rules(version)["dense"]["add.Tensor"], arguments)
    assert (outcome.route, outcome.function) == (expected_route, "aclnnAdd")
    assert ("not implemented for DT_COMPLEX64" in outcome.message) == (expected_route == "refused")


def test_the_rules_do_not_check_the_mask_of_a_backward_operator(tmp_path):
    entry = """\
  - func: spin_backward(Tensor grad, Tensor mask) -> Tensor
    op_api: all_version
    gen_opapi:
      exec: aclnnCos, CHECKED, grad
"""
    entries = entry.replace("CHECKED", "mask") + entry.replace("CHECKED", "grad").replace("spin", "turn")
    files = {REGISTRY_PATH: REGISTRY.replace("custom:", f"{entries}custom:")}
    rules = load_rules(open_version(tmp_path, **create_forecast_sources(tmp_path, files)))["dense"]
    arguments = dict.fromkeys(("grad", "mask"), TensorValue("bool", (2,), "npu"))
    routes = [evaluate_steps(rules[name], arguments).route for name in ("spin_backward", "turn_backward")]
    assert routes == ["device", "refused"]


def test_a_check_of_the_shape_refuses_no_dtype(tmp_path):
    path = "op_plugin/ops/opapi/Tril.cpp"
    files = {path: OP_PLUGIN_FILES[path].replace("self.dim() <= 2", "self.numel() == 1")}
    support = OperatorSupport(open_version(tmp_path, **create_forecast_sources(tmp_path, files)))
    assert {item.verdict for item in support.find_overloads("tril", "A3")[0].dtypes.values()} == {"unknown"}


def test_without_cann_only_op_plugin_refuses(tmp_path):
    version = open_version(tmp_path, op_plugin=create_forecast_sources(tmp_path)["op_plugin"])
    assert list_dtypes(OperatorSupport(version).find_overloads("sin", "A3")[0], "refused") == set()
    outcome = evaluate_steps(load_rules(version)["dense"]["tril"], {"self": TensorValue("int8", (2, 2, 2), "npu")})
    assert outcome[:3] == (
        "refused",
        "tril takes one matrix, not 3 dimensions",
        "op-plugin/op_plugin/ops/opapi/Tril.cpp:3",
    )


def test_a_truncated_file_costs_only_its_own_facts(tmp_path):
    path = "op_plugin/ops/opapi/Trigonometry.cpp"
    truncated = {path: OP_PLUGIN_FILES[path].partition("TORCH_NPU_WARN_ONCE")[0]}
    support = OperatorSupport(open_version(tmp_path, **create_forecast_sources(tmp_path, truncated)))
    assert [(problem.file, problem.reason) for problem in support.problems] == [
        (path, "the brace on line 11 is not closed")
    ]
    assert support.find_overloads("tanh", "A3")[0].dtypes["float32"].verdict == "unknown"
    assert support.find_overloads("cos", "A3")[0].dtypes["float32"].verdict == "supported"


def test_a_truncated_registry_makes_no_overload_unregistered(tmp_path):
    truncated = {REGISTRY_PATH: REGISTRY.partition("  - func: tanh")[0]}
    version = open_version(tmp_path, **create_forecast_sources(tmp_path, truncated))
    support = OperatorSupport(version)
    assert [problem.file for problem in support.problems] == [REGISTRY_PATH]
    assert support.find_overloads("sin", "A3")[0].dtypes["int8"].verdict == "refused"
    assert load_rules(version) == {}


@needs_real_sources
def test_the_real_sources_refuse_to_coalesce_float64(tmp_path):
    support = OperatorSupport(open_version(tmp_path, op_plugin=REAL_OP_PLUGIN, cann=REAL_CANN))
    dtypes = support.find_overloads("_coalesce", "A3")[0].dtypes
    assert (dtypes["float32"].verdict, dtypes["float64"].verdict) == ("supported", "refused")
    assert len(support.registered_overloads) > 900
