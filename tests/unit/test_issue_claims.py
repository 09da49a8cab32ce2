"""Facts and sentences of the issue that must not claim more than the analysis checked."""

import ast
import json

import pytest

from npubook.deliver.pull_request_template import load_pull_request_template
from npubook.execution.failure_analysis import extract_findings
from npubook.model.base import TreeOrigin
from npubook.model.community_test import CommunityTest
from npubook.model.record import Record
from npubook.model.search import SearchResult
from npubook.model.source import SourceAnalysis
from npubook.npu.disabled_tests import find_disabled_variants
from npubook.report.templating import Renderer
from npubook.source import signatures
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.trees import DirectoryTree
from npubook.workspace.versions import Workspace
from support import TINY_TORCH, commit_files, write_workspace

UPSTREAM_LIST = "test_upstream/disabled_testcases.json"
COPIES_LIST = "test/unsupported_test_cases/.pytorch-disabled-tests.json"
PLACEHOLDER_TEST = """\
from torch.layers import Layer

class Child(Layer):
    pass

class TestLayer:
    def test_result(self):
        layer = Layer()
        self.assertEqual(layer.forward(), 1)

    def test_error(self):
        with self.assertRaises(NotImplementedError):
            Layer().forward()
        with self.assertRaises(ValueError):
            Child().forward()
"""


def create_tree(directory, files):
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text, encoding="utf-8")
    return DirectoryTree(directory)


def create_record(search=None, **source_fields):
    origin = TreeOrigin.model_construct(kind="installed")
    source = SourceAnalysis(status="active", basis="inferred", origin=origin, public=True, **source_fields)
    return Record(api="torch.Tensor.flip", asked="torch.Tensor.flip", version="main", source=source, search=search)


@pytest.mark.parametrize(
    ("body", "expected_reasons"),
    [("raise NotImplementedError", ["maybe_overridden", "reaches", "maybe_overridden"]), ("return 1", ["reaches"] * 3)],
)
def test_placeholder_is_accepted_only_where_it_is_expected_to_raise(tmp_path, body, expected_reasons):
    files = {
        "torch/layers.py": f"class Layer:\n    def forward(self):\n        {body}\n",
        "test/test_layers.py": PLACEHOLDER_TEST,
    }
    config = write_workspace(
        tmp_path, pytorch=commit_files(tmp_path / "clone", TINY_TORCH | files), versions={"main": {}}
    )
    analysis, api = VersionAnalysis(Workspace(config).select_single_version("main")), "torch.layers.Layer.forward"
    result = analysis.search_tests({api: analysis.analyze_declaration(api)})[api]
    assert [site.reason for site in result.sites] == expected_reasons


@pytest.mark.parametrize(("list_paths", "expected_count"), [((UPSTREAM_LIST, COPIES_LIST), 1), ((COPIES_LIST,), 2)])
def test_disabled_variants_come_from_one_list_without_duplicates(tmp_path, list_paths, expected_count):
    suffixes = {UPSTREAM_LIST: ["npu_int8", "privateuse1_int8"], COPIES_LIST: ["npu_int8", "npu_int16"]}
    files = {
        path: json.dumps({f"test_add_{suffix} (__main__.TestAPRIVATEUSE1)": "" for suffix in suffixes[path]})
        for path in list_paths
    }
    tree = create_tree(tmp_path, files | {"test/test_a.py": "def test_add(): ...\n"})
    test = CommunityTest(
        id="test/test_a.py::TestA.test_add", line=1, roles=(), dedicated=True, portability="generic", runnable=True
    )
    assert len(find_disabled_variants(tree, tree, test)) == expected_count


@pytest.mark.parametrize(
    ("schemas", "expected"),
    [
        (["f(Tensor x, *, float? scale=None, bool flag=False) -> Tensor"], "f(x, *, scale=None, flag=False)"),
        (
            ["f(Tensor x, *, float scale) -> Tensor", "f.a(Tensor x, int scale) -> Tensor"],
            "f(x, scale=None, flag=False)",
        ),
        ([], "f(x, scale=None, flag=False)"),
    ],
)
def test_schema_makes_stub_parameters_keyword_only(schemas, expected):
    parameters = signatures.get_parameters(ast.parse("def f(x, scale=None, flag=False): ...").body[0], False)
    assert signatures.format_signature("f", signatures.mark_keyword_only(parameters, schemas), None) == expected


def test_missing_kernel_is_a_limit_of_the_rehearsal_device():
    log = "RuntimeError: false INTERNAL ASSERT FAILED. DispatchStub: missing kernel for npu\n"
    assert [finding.kind for finding in extract_findings(log, is_rehearsal=True)] == ["rehearsal_limit"]
    assert not extract_findings(log)


def test_chinese_pull_request_template_is_preferred(tmp_path):
    files = {".gitcode/PULL_REQUEST_TEMPLATE.md": "English", ".gitcode/PULL_REQUEST_TEMPLATE.zh-CN.md": "中文"}
    assert load_pull_request_template(create_tree(tmp_path, files), "master") == "中文"


def test_method_is_not_called_an_alias_of_itself():
    assert "同名函数的别名" in Renderer().get_macros("source").render_aliases(create_record(alias_of="flip"))


def test_table_sentence_is_limited_to_tests_that_omit_the_name():
    record = create_record(SearchResult(coverage="unknown", tables=("db.py:1",)))
    assert "由该表驱动而不写出 API 名称的用例" in Renderer().get_macros("search").render_tests(record)
