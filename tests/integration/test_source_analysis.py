"""Source analysis and API name resolution on the real torch."""

import pytest

from npubook.errors import NpubookError
from npubook.workflow.analysis import VersionAnalysis
from npubook.workflow.context import BatchContext
from npubook.workspace.versions import Workspace

EXPECTED_DEFINITIONS = {
    "torch.Tensor.indices": ("method", True, "torch/_C/__init__.pyi"),
    "torch.UntypedStorage.nbytes": ("method", True, None),
    "torch.nn.functional.max_pool2d": ("function", False, "torch/nn/functional.py"),
    "torch.fx.Node.kwargs": ("property", False, "torch/fx/node.py"),
    "torch.jit.ScriptModule.add_module": ("method", False, "torch/nn/modules/module.py"),
    "torch.autograd.gradcheck": ("function", False, "torch/autograd/gradcheck.py"),
    "torch._functorch.config.patch": ("function", False, "torch/utils/_config_module.py"),
    "torch._dynamo.config.skip_fsdp_hooks": ("attribute", False, "torch/_dynamo/config.py"),
    "torch.autograd.profiler_util.StringTable.values": ("method", False, None),
    "torch.nn.UninitializedParameter.cls_to_become": ("attribute", False, "torch/nn/parameter.py"),
    "torch.utils.data.default_collate": ("function", False, "torch/utils/data/_utils/collate.py"),
    "torch.nn.Linear": ("class", False, "torch/nn/modules/linear.py"),
}
EXPECTED_HARDWARE_RELEVANCE = {
    "torch.UntypedStorage.untyped": False,
    "torch.utils._pytree._dict_flatten": False,
    "torch.nn.Module.named_children": False,
    "torch.nn.Module.add_module": False,
    "torch.nn.Module.named_parameters": True,
    "torch.UntypedStorage.tolist": True,
    "torch.distributions.Normal.entropy": True,
    "torch.cuda.memory_allocated": True,
    "torch._utils._get_device_index": True,
    "torch._C._set_warnAlways": False,
    "torch.distributed.Store.get": False,
    "torch._C._set_float32_matmul_precision": True,
    "torch.numel": True,
    "torch.nn.functional.tanh": True,
    "torch.distributions.Normal.support": True,
    "torch.backends.cuda.enable_flash_sdp": True,
    "torch.distributions.Independent.variance": True,
    "torch.distributed.is_nccl_available": None,
    "torch.distributions.Uniform.mode": True,
    "torch.fx.Graph.erase_node": False,
    "torch.fx.experimental.symbolic_shapes.statically_known_true": False,
    "torch.distributed.elastic.timer.LocalTimerClient": False,
    "torch.utils.data.BatchSampler": False,
    "torch._tensor._rebuild_from_type_v2": True,
    "torch.jit.ScriptModule.save": None,
}
EXPECTED_DEPRECATIONS = {
    "torch.QUInt8Storage": True,
    "torch.cuda.amp.GradScaler": True,
    "torch.accelerator.set_device_idx": True,
    "torch.accelerator.set_device_index": False,
    "torch.UntypedStorage": False,
    "torch.autograd.Function": False,
}
EXPECTED_ABSENCE_CAUSES = {
    "torch.os.system": ("torch", None, None),
    "torch.hub.urlopen": ("torch", None, None),
    "torch.nn.Module.__init__.__globals__.clear": ("torch", None, None),
    "torch._C._storage_Use_Count": ("build", None, None),
    "torch.fx.graph._format_args": ("version", None, "torch/fx/graph.py"),
    "torch.utils.tensorboard.nothing": (None, "tensorboard", None),
}
OTHER_APIS = [
    "torch.distributed.FileStore.__init__",
    "torch.jit.istracing",
    "torch.onnx.OnnxRegistry",
    "torch.TypedStorage.dtype",
    *EXPECTED_ABSENCE_CAUSES,
]


@pytest.fixture(scope="module")
def inspected_analysis(torch_analysis):
    """The analysis after one interpreter task has inspected all APIs of this module."""
    torch_analysis.inspect_apis([*EXPECTED_DEFINITIONS, *EXPECTED_HARDWARE_RELEVANCE, *OTHER_APIS])
    return torch_analysis


@pytest.mark.parametrize("api", EXPECTED_DEFINITIONS)
def test_source_reports_kind_and_file(inspected_analysis, api):
    source = inspected_analysis.analyze_source(api)
    assert source.status == "active"
    assert source.basis == "observed"
    assert (source.kind, source.native, source.file) == EXPECTED_DEFINITIONS[api]


@pytest.mark.parametrize("api", EXPECTED_HARDWARE_RELEVANCE)
def test_source_reports_hardware_relevance(inspected_analysis, api):
    assert inspected_analysis.analyze_source(api).hardware_related is EXPECTED_HARDWARE_RELEVANCE[api]


@pytest.mark.parametrize("api", EXPECTED_ABSENCE_CAUSES)
def test_source_reports_cause_of_absence(inspected_analysis, api):
    source = inspected_analysis.analyze_source(api)
    assert (
        source.absent_from,
        source.needs_package,
        source.nested_at and source.nested_at.file,
    ) == EXPECTED_ABSENCE_CAUSES[api]


def test_mistyped_name_is_absent_with_suggestions(inspected_analysis):
    source = inspected_analysis.analyze_source("torch.jit.istracing")
    assert source.status == "absent"
    assert source.suggestions[0] == "torch.jit.is_tracing"


def test_instance_attribute_is_active(inspected_analysis):
    source = inspected_analysis.analyze_source("torch.TypedStorage.dtype")
    assert source.status == "active"
    assert source.basis == "inferred"
    assert source.file == "torch/storage.py"


def test_deprecated_api_reports_message(inspected_analysis):
    source = inspected_analysis.analyze_source("torch.onnx.OnnxRegistry")
    assert source.status == "deprecated"
    assert "deprecated since 2.7" in source.deprecation


@pytest.mark.parametrize(
    ("requested_name", "expected_api"),
    [
        ("`Tensor.indices()`", "torch.Tensor.indices"),
        ("fx.tracer.create_arg", "torch.fx.Tracer.create_arg"),
        ("torch_npu.npu.BoolStorage", "torch.cuda.BoolStorage"),
        ("rebind_unbacked", "torch.fx.experimental.symbolic_shapes.rebind_unbacked"),
        ("symbolic_shapes.DimConstraints.add", "torch.fx.experimental.symbolic_shapes.DimConstraints.add"),
        ("KinetoStepTracker.init_step_count", "torch.autograd.profiler.KinetoStepTracker.init_step_count"),
    ],
)
def test_resolve_api_name_expands_short_name(torch_config, requested_name, expected_api):
    assert BatchContext(Workspace(torch_config)).resolve_api_name(requested_name) == expected_api


def test_resolve_api_name_lists_candidates_of_ambiguous_name(torch_config):
    with pytest.raises(NpubookError, match=r"ambiguous.*torch\.nn\.Conv2d"):
        BatchContext(Workspace(torch_config)).resolve_api_name("Conv2d")


@pytest.mark.parametrize("api", EXPECTED_DEPRECATIONS)
def test_deprecation_follows_constructor_and_helper(inspected_analysis, api):
    assert (inspected_analysis.analyze_declaration(api).status == "deprecated") is EXPECTED_DEPRECATIONS[api]


@pytest.mark.parametrize(
    ("api", "expected_signature"),
    [
        ("torch.set_warn_always", "set_warn_always(b: builtins.bool, /) -> None"),
        ("torch.nn.Parameter", "Parameter(data=None, requires_grad=True)"),
    ],
)
def test_signature_matches_source(torch_analysis, api, expected_signature):
    assert torch_analysis.analyze_declaration(api).signature == expected_signature


def test_export_path_ignores_imports_of_stubs(torch_analysis):
    exports = torch_analysis.analyze_declaration("torch.Generator.clone_state").exports
    assert [export.code for export in exports] == ["from torch._C import *"]


def test_privateuse1_check_is_first_finding(torch_analysis):
    finding = torch_analysis.analyze_source("torch._utils._get_device_index").findings[0]
    assert "privateuse1" in finding.code


def test_undecided_api_has_doubt_with_location(inspected_analysis):
    doubt = inspected_analysis.analyze_source("torch.ao.quantization.enable_observer").hardware_doubt
    assert (doubt.reason, doubt.location.code, doubt.recommended) == ("unresolved", "mod.enable_observer()", True)


@pytest.mark.parametrize("first_api", ["torch.istft", "torch.functional.istft"])
def test_native_function_alias_resolves_in_either_order(torch_analysis, first_api):
    analysis = VersionAnalysis(torch_analysis.version)
    keys = {analysis.resolve_target(api).key for api in (first_api, "torch.istft", "torch.functional.istft")}
    assert keys == {"torch._C._VariableFunctions.istft"}


def test_signature_skips_legacy_overloads(torch_analysis):
    assert torch_analysis.analyze_source("torch.addr").signature.startswith("addr(input: Tensor, vec1: Tensor, vec2")


def test_call_graph_omits_method_that_is_only_wrapped(torch_analysis):
    source = torch_analysis.analyze_source("torch.optim.Adagrad.zero_grad")
    assert source.hardware_related
    assert "torch.optim.adagrad.Adagrad.step" not in source.chain
    assert "_fused_adagrad_" not in source.chain_ops


def test_constructor_has_the_names_of_its_binding_and_the_text_of_its_class(inspected_analysis):
    explanation = inspected_analysis.analyze_source("torch.distributed.FileStore.__init__").explanation
    assert [parameter.name for parameter in explanation.parameters if parameter.description] == [
        "file_name",
        "world_size",
    ]
    assert explanation.documented_by == "FileStore"


def test_native_member_in_call_chain_is_named(torch_analysis):
    assert torch_analysis.analyze_source("torch.fx.Node.next").native_names == ["torch._C._NodeBase._next"]
