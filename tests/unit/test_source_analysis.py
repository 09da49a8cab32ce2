"""Aliases, permalinks, C++ bindings and version differences, on small git repositories."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_workspace_helpers import write_npu_workspace
from npubook.model.record import Record
from npubook.model.search import ObservedCall, SearchResult
from npubook.source.cpp_bindings import parse_bindings
from npubook.source.version_diff import compute_version_diffs
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Workspace
from support import run_git


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(write_npu_workspace(tmp_path_factory.mktemp("npu")))


@pytest.fixture(scope="module")
def analyze_source(workspace):
    return VersionAnalysis(workspace.get_version("v1.0.0")).analyze_source


def test_source_lists_aliases_and_permalink(analyze_source, workspace):
    source = analyze_source("torch.Box.open")
    assert source.aliases == ("torch.boxes.Box.open",)
    assert source.exports[0].code == "from torch.boxes import Box"
    revision = run_git(workspace.settings.pytorch, "rev-parse", "v1.0.0")
    assert source.link == f"https://github.com/pytorch/pytorch/blob/{revision}/torch/boxes.py#L2-L4"
    assert analyze_source("torch.steps.step").aliases == ("torch.steps.stride",)


def test_binding_belongs_to_requested_class(analyze_source):
    assert [binding.line for binding in analyze_source("torch.Tensor.weigh").bindings] == [4]
    hum = analyze_source("torch._C._hum")
    assert [binding.line for binding in hum.bindings] == [8]
    assert hum.pure_python is False
    assert hum.hardware_related is False


BINDING_TEMPLATES = [
    'm.def("NAME", &f);',
    'm.def(\n  "NAME",\n  &f);',
    '.def_readonly("NAME", &A::x)',
    '.value("NAME", A::X)',
    'py::class_<A>(\n  m, "NAME")',
    '{"NAME",\n  f, METH_O, nullptr},',
    '"torch._C.NAME", /* tp_name */',
]
UNRELATED_CPP = ["", "\n", "\n\n", "int x = 1;\n", "// comment\n", "PyMethodDef methods[] = {\n"]


@given(st.lists(st.tuples(st.sampled_from(UNRELATED_CPP), st.sampled_from(BINDING_TEMPLATES)), min_size=1))
def test_parse_bindings_reports_line_of_each_name(fragments):
    text, expected_bindings = "", []
    for index, (prefix, template) in enumerate(fragments):
        text += prefix + template.replace("NAME", name := f"name_{index}")
        expected_bindings.append((name, text[: text.rindex(name)].count("\n") + 1))
    assert [(name, line) for name, (_, _, line, _) in parse_bindings(text, "a.cpp")] == expected_bindings


def test_version_diff_reports_callee_whose_name_extends_api_name(analyze_source):
    def create_record(version, digest):
        chain = ("torch.steps.step", "torch.steps.step_once")
        source = analyze_source("torch.steps.step").copy_with(chain=chain, chain_digests=(digest, digest))
        return Record(api="torch.steps.step", asked="step", version=version, source=source)

    (diff,) = compute_version_diffs([create_record("a", "1"), create_record("b", "2")])
    assert diff.changed_callees == ("torch.steps.step_once",)


def test_version_diff_reports_changed_call_outcome(analyze_source):
    def create_record(version, error):
        search = SearchResult(coverage="partial", calls=[ObservedCall(test="t", line=1, error=error)])
        return Record(api="torch.old", asked="old", version=version, source=analyze_source("torch.old"), search=search)

    unchanged_diff, changed_diff = compute_version_diffs(
        [create_record("a", None), create_record("b", None), create_record("c", "TypeError")]
    )
    assert unchanged_diff.behavior_differences == ()
    assert [(difference.old, difference.new) for difference in changed_diff.behavior_differences] == [
        ("returned", "TypeError")
    ]
