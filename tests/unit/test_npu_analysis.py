"""torch_npu's kernels, monkey patches, commits and test patches, on small git repositories."""

import pytest

from npu_workspace_helpers import write_npu_workspace
from npubook.inference.native_functions import OperatorSchema
from npubook.model.community_test import CommunityTest
from npubook.model.search import SearchResult
from npubook.model.source import TrialSummary
from npubook.npu.kernels import KernelRegistry
from npubook.npu.patch_files import find_existing_patches
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.trees import DirectoryTree
from npubook.workspace.versions import Workspace
from support import commit_files


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(write_npu_workspace(tmp_path_factory.mktemp("npu")))


@pytest.fixture(scope="module")
def analyze_source(workspace):
    return VersionAnalysis(workspace.get_version("v1.0.0")).analyze_source


@pytest.mark.parametrize(
    ("name", "dispatch_keys", "expected_route"),
    [
        ("spin", (), "kernel"),
        ("twirl", ("CompositeImplicitAutograd",), "composite"),
        ("whirl", ("CPU",), "fallback"),
        ("curl", ("SparseCPU", "CompositeExplicitAutograd"), "unlisted"),
    ],
)
def test_operator_route_follows_kernel_list_and_dispatch_keys(analyze_source, name, dispatch_keys, expected_route):
    source = analyze_source(f"torch.Tensor.{name}")
    assert source.operators[0].dispatch == dispatch_keys
    assert source.npu.operators[0].route == expected_route


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("torch.Box.open", [("torch.Box.open", 5, True, False)]),
        ("torch.Crate.open", []),
        ("torch.steps.step", [("torch.steps.helper", 6, False, False)]),
        ("torch.old", [("torch.old", 3, True, True)]),
        ("torch.Box.npu", [("torch.Box.npu", 7, True, False)]),
    ],
)
def test_replacements_list_assignments_to_api_and_call_chain(analyze_source, api, expected):
    replacements = analyze_source(api).npu.replacements
    assert [(item.target, item.where.line, item.own, item.opt_in) for item in replacements] == expected


def test_npu_form_is_set_only_if_torch_npu_exports_name(analyze_source):
    tick, tock = analyze_source("torch.cuda.tick").npu, analyze_source("torch.cuda.tock").npu
    assert tick.npu_form == "torch_npu.npu.tick"
    assert tick.transferred is True
    assert tock.npu_form is None


def test_merged_commit_is_matched_by_alias(analyze_source):
    assert [commit.subject for commit in analyze_source("torch.Crate.open").npu.commits] == [
        "test: cover torch.boxes.Crate.open"
    ]
    assert analyze_source("torch.old").npu.commits == ()


def test_composite_lists_operators_that_it_called(workspace):
    analysis = VersionAnalysis(workspace.get_version("v1.0.0"))
    calls = (("aten::twirl", "aten::spin"), ("aten::spin", "aten::whirl"))
    trial = TrialSummary(device="cpu", call_count=1, decompositions=calls)
    source = analysis.analyze_source("torch.Tensor.twirl").copy_with(trial=trial)
    npu = analysis.add_npu_analysis("torch.Tensor.twirl", source).npu
    assert [(item.name, item.route, item.called_by) for item in npu.operators[1:]] == [("spin", "kernel", "twirl")]
    assert npu.has_full_kernel_list is True


@pytest.mark.parametrize(
    ("registered", "expected_routes"),
    [("f.out", ["kernel"] * 3), ("f_", ["fallback", "kernel", "fallback"]), ("g", ["fallback"] * 3)],
)
def test_route_follows_structured_delegate_per_overload(tmp_path, registered, expected_routes):
    commit_files(
        tmp_path, {"torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml": f"supported:\n- {registered}\n"}
    )
    delegate = "  structured_delegate: f.out\n"
    bodies = {"f": delegate, "f_": delegate, "f.out": "  dispatch:\n    CPU: f_out\n"}
    schemas = [OperatorSchema(f"{name}()", "", 1, body) for name, body in bodies.items()]
    operators = KernelRegistry(DirectoryTree(tmp_path), {"f": schemas}).resolve_overloads(bodies)
    assert [operator.route for operator in operators] == expected_routes


def test_kernels_include_quant_section(tmp_path):
    commit_files(
        tmp_path, {"torch_npu/csrc/aten/npu_native_functions.yaml": "quant:\n- func: int_repr(Tensor self) -> Tensor\n"}
    )
    registry = KernelRegistry(DirectoryTree(tmp_path), {})
    assert registry.registered_overloads == {"int_repr"}
    assert registry.is_complete is False


@pytest.mark.parametrize("name", ["test_a.py.patch", "test_a.py.diff", "test_a.patch", "test_a.diff"])
def test_find_existing_patches_accepts_every_suffix(tmp_path, name):
    commit_files(tmp_path, {f"test_upstream/test/{name}": ""})
    fields = {"line": 1, "roles": (), "dedicated": True, "portability": "generic", "runnable": True}
    search = SearchResult(coverage="full", tests=[CommunityTest(id="test/test_a.py::T.test_a", **fields)])
    assert [
        patch.path for patch in find_existing_patches(DirectoryTree(tmp_path), DirectoryTree(tmp_path), search)
    ] == [f"test_upstream/test/{name}"]
