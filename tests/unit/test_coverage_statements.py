"""Gaps, indirect chains and existing work of chapter 2, in miniature clones without an interpreter."""

import difflib
import textwrap

import pytest

from npubook.errors import NpubookError
from npubook.model.base import SourceLine
from npubook.model.docs import DocEntry, DocsScope
from npubook.model.npu import MonkeyPatch, NpuAnalysis
from npubook.model.plan import Plan
from npubook.model.record import Record
from npubook.npu.commits import index_commits_by_api
from npubook.report import show
from npubook.report.cited_tests import list_relevant_scenarios
from npubook.report.templating import Renderer
from npubook.report.terminal import format_chapter
from npubook.report.todo import list_open_items
from npubook.search.scenarios import update_scenarios
from npubook.support_docs.conclusion import build_docs_conclusion
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.trees import GitTree
from npubook.workspace.versions import Workspace
from support import TINY_TORCH, commit_files, run_git, write_workspace

API = "torch.ops_lib.scale"
TORCH_FILES = TINY_TORCH | {
    "torch/ops_lib.py": "def scale(value, factor=1):\n    return value\n\nclass Base:\n    pass\n",
    "torch/cuda/__init__.py": "def get_peak():\n    return 1\n",
}
UPSTREAM_TEST = """\
import torch.ops_lib

class TestOps:
    def test_before(self):
        pass

    def test_scale(self):
        value = 1
        self.assertEqual(torch.ops_lib.scale(value), 1)

    def test_after(self):
        pass
"""
MACROS, CHAPTER = map(Renderer().get_macros, ("search", "coverage_chapter"))


def build_record(directory, files, api=API, npu_files=None):
    """Return a record with the full search for `api` in a clone that has `files`, and a torch_npu with `npu_files`."""
    settings = {"pytorch": commit_files(directory / "pytorch", TORCH_FILES | files)}
    if npu_files:
        settings["torch_npu"] = commit_files(directory / "ascend", {"test/empty.py": ""} | npu_files, branch="master")
    config = write_workspace(directory, versions={"main": {}}, **settings)
    analysis = VersionAnalysis(Workspace(config).select_single_version("main"))
    source = analysis.analyze_declaration(api)
    search = analysis.run_full_search(api, source, 0, {})
    return Record(api=api, asked=api, version="main", source=source, search=search)


def build_test_file(body, decorator=""):
    header = f"import unittest\nfrom torch.ops_lib import scale\n\nclass TestOps:\n    {decorator}\n"
    return {"test/test_lib.py": header + "    def test_it(self):\n" + textwrap.indent(body, " " * 8) + "\n"}


def get_scenario_state(search, kind):
    return next(scenario.state for scenario in search.scenarios if scenario.kind == kind)


@pytest.mark.parametrize(
    ("body", "decorator", "expected"),
    [
        ("self.assertEqual(scale(1, 2), 1)", "", "covered"),
        ("scale(1, factor=2)", "", "exercised"),
        ("self.assertEqual(scale(1, 2), 1)", "@unittest.skip('slow')", "exercised"),
        ("self.assertEqual(scale(1), 1)", "", "missing"),
        ("scale(*self.inputs)", "", "unchecked"),
        ("scale(1, **self.options)", "", "unchecked"),
        ("self.compare(scale)", "", "unchecked"),
    ],
)
def test_parameter_is_missing_only_if_no_site_can_pass_it(tmp_path, body, decorator, expected):
    record = build_record(tmp_path, build_test_file(body, decorator))
    assert get_scenario_state(record.search, "parameter") == expected
    assert ("均未涉及：传入参数 `factor`" in MACROS.render_coverage(record)) == (expected == "missing")


def test_helper_without_tests_exercises_parameter(tmp_path):
    files = build_test_file("scale(1)") | {"test/tools.py": "import torch.ops_lib\n\ntorch.ops_lib.scale(1, 2)\n"}
    assert "exercised   parameter factor  (by test/tools.py:3)" in format_chapter(build_record(tmp_path, files))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("scale(1)", "missing"),
        ("with self.assertRaises(TypeError):\n    scale()", "covered"),
        ("for function in [scale]:\n    self.verify(function)", "unchecked"),
        ("self.verify(lambda: scale(None))", "unchecked"),
        ("try:\n    scale(None)\nexcept TypeError:\n    pass", "unchecked"),
    ],
)
def test_error_path_is_missing_only_if_no_site_can_expect_error(tmp_path, body, expected):
    assert get_scenario_state(build_record(tmp_path, build_test_file(body)).search, "error") == expected


@pytest.mark.parametrize(
    ("body", "fault_detection", "state", "check"),
    [
        ("scale(1)", "detected", "covered", "实测能发现错误"),
        ("self.assertEqual(scale(1), 1)", "undetected", "exercised", "实测未发现注入的错误"),
        ("self.assertEqual(scale(1), 1)", "not_runnable", "covered", "与断言相关"),
    ],
)
def test_fault_detection_overrides_inferred_role(tmp_path, body, fault_detection, state, check):
    record = build_record(tmp_path, build_test_file(body))
    fields = {"fault_detection": fault_detection, "context": "other_backend", "disabled_variants": ("a (T)", "b (T)")}
    search = update_scenarios(record.search.copy_with(tests=(record.search.tests[0].copy_with(**fields),)))
    assert get_scenario_state(search, "result") == state
    table = MACROS.render_tests(record.copy_with(search=search))
    assert f"| {check} |" in table
    assert "涉及其他后端；TorchNPU 的禁用清单至少列有其 2 个 NPU 变体 |" in table


@pytest.mark.parametrize(
    ("api", "definition", "expected"),
    [
        (API, "def user():\n    return scale(1)", ["call"]),
        (API, "def user():\n    return {scale}", []),
        (API, "class user:\n    def __init__(self):\n        scale(1)", ["method_call"]),
        ("torch.ops_lib.Base", "class user(Base):\n    pass", ["subclass"]),
        ("torch.ops_lib.Base", "def user(value: Base = None):\n    return isinstance(value, Base)", []),
    ],
)
def test_chain_needs_call_or_inheritance(tmp_path, api, definition, expected):
    files = {
        "torch/users.py": f"from torch.ops_lib import Base, scale\n\n{definition}\n",
        "test/test_users.py": "from torch.users import user\n\ndef test_user():\n    user()\n",
    }
    record = build_record(tmp_path, files, api)
    assert [link for usage in record.search.indirect for link in usage.links] == expected
    assert bool(CHAPTER.render_indirect_uses(record).strip()) == (expected == ["call"])
    assert ("继承" in MACROS.render_indirect_uses(record)) == (expected == ["subclass"])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("value = 1", "value = 2", True),
        ("    def test_scale", "    @skip\n    def test_scale", True),
        ("(value), 1)\n", "(value), 1)\n        self.synchronize()\n", True),
        ("test_before(self):\n        pass", "test_before(self):\n        return", False),
        ("    def test_scale", "    @skip\n    def test_new(self):\n        return\n\n    def test_scale", False),
        ("    def test_after", "    @skip\n    def test_after", False),
    ],
)
def test_patch_counts_only_if_it_changes_the_test(tmp_path, old, new, expected):
    original, patched = ("\n" * 9 + text for text in (UPSTREAM_TEST, UPSTREAM_TEST.replace(old, new)))
    patch = "".join(difflib.unified_diff(original.splitlines(True), patched.splitlines(True), "a/x", "b/x"))
    npu_files = {"test_upstream/test/test_lib.py.patch": patch}
    record = build_record(tmp_path, {"test/test_lib.py": UPSTREAM_TEST}, npu_files=npu_files)
    assert record.search.existing.may_be_done == expected
    assert ("改动了社区用例" in MACROS.render_existing_tests(record)) == expected


def test_copy_of_upstream_test_is_not_prior_work(tmp_path):
    files = {"test/test_lib.py": UPSTREAM_TEST}
    record = build_record(tmp_path, files, npu_files=files)
    assert not record.search.existing.may_be_done
    assert "副本" in MACROS.render_existing_tests(record)


@pytest.mark.parametrize("module", ["torch.npu", "torch_npu.npu", "torch.cuda"])
def test_existing_test_of_cuda_api_may_use_npu_form(tmp_path, module):
    text = f"import torch, torch_npu\n\ndef test_value():\n    assert {module}.get_peak() == 0\n"
    record = build_record(tmp_path, {}, "torch.cuda.get_peak", {"test/npu/test_cuda_get_peak.py": text})
    assert record.search.existing.dedicated == ("test/npu/test_cuda_get_peak.py::test_value",)
    assert record.search.existing.npu_form == (None if module == "torch.cuda" else "torch.npu.get_peak")


def test_existing_test_of_cuda_method_may_use_npu_class(tmp_path):
    text = "import torch_npu\n\ndef test_query():\n    event = torch_npu.npu.Event()\n    assert event.query()\n"
    files = {"torch/cuda/__init__.py": "class Event:\n    def query(self):\n        return True\n"}
    record = build_record(tmp_path, files, "torch.cuda.Event.query", {"test/test_own.py": text})
    assert record.search.existing.tests == ("test/test_own.py::test_query",)


@pytest.mark.parametrize("outcome", ["new_test", "issue_only"])
@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"unproven": True, "fault_detection": "undetected"}, "注入错误后仍然通过"),
        ({"unproven": True, "fault_detection": "not_runnable"}, "无法检验"),
        ({"unproven": True}, "未经注入错误的运行证实"),
        ({"context": "other_subsystem", "fault_detection": "detected"}, "涉及其他子系统"),
        ({"portability": "skipped"}, "被跳过或预期失败"),
    ],
)
def test_plan_states_why_dedicated_test_is_rejected(tmp_path, outcome, fields, expected_reason):
    record = build_record(tmp_path, {"test/test_lib.py": UPSTREAM_TEST})
    search = record.search.copy_with(tests=(record.search.tests[0].copy_with(**fields),))
    text = (
        Renderer()
        .get_macros("plan_evidence")
        .render_evidence(record.copy_with(search=search, plan=Plan(outcome=outcome)))
    )
    assert "- 未沿用视为专项用例的 `test/test_lib.py::TestOps.test_scale`：" in text
    assert expected_reason in text


def test_exception_of_ambiguous_receiver_is_not_reported_as_coverage(tmp_path):
    record = build_record(tmp_path, build_test_file("with self.assertRaises(TypeError):\n    scale()"))
    sites = tuple(site.copy_with(resolves_to=(API, "torch.other.scale")) for site in record.search.sites)
    ambiguous = record.copy_with(search=record.search.copy_with(sites=sites))
    assert "涉及的场景有：异常场景" in CHAPTER.render_scenarios(record)
    assert "涉及的场景" not in CHAPTER.render_scenarios(ambiguous)
    assert "可能是本 API" in CHAPTER.render_sites(ambiguous)
    tests = tuple(test.copy_with(context="other_subsystem") for test in ambiguous.search.tests)
    assert not CHAPTER.render_tests(ambiguous.copy_with(search=ambiguous.search.copy_with(tests=tests))).strip()


@pytest.mark.parametrize(("code", "is_unmentioned"), [("x.items()", True), ("x = _table\nx.items()", False)])
def test_method_of_unmentioned_variable_has_no_direct_test(tmp_path, code, is_unmentioned):
    record = build_record(
        tmp_path, build_test_file(code) | {"torch/tables.py": "_table = {}\n"}, "torch.tables._table.items"
    )
    record = record.copy_with(source=record.source.copy_with(kind="method", canonical="builtins.dict.items"))
    assert ("没有出现 `_table`" in CHAPTER.render_conclusion(record)) == is_unmentioned


def test_mock_is_reported_as_mock(tmp_path):
    body = "with unittest.mock.patch('torch.ops_lib.scale'):\n    pass"
    record = build_record(tmp_path, build_test_file(body))
    assert "用 mock 替换本 API" in CHAPTER.render_sites(record)
    assert MACROS.render_coverage(record).startswith("无覆盖。1 处使用点均已排除，其中 1 处只是用 mock")


def test_commit_index_maps_npu_form_and_raises_if_git_log_fails(tmp_path):
    root = commit_files(tmp_path / "ascend", {"a.py": ""})
    parent = run_git(root, "rev-parse", "HEAD")
    run_git(root, "commit", "-q", "--allow-empty", "-m", "test: cover torch_npu.npu.get_peak")
    assert list(index_commits_by_api(GitTree(root, "main"))) == ["torch.cuda.get_peak"]
    (root / ".git" / "objects" / parent[:2] / parent[2:]).unlink()
    with pytest.raises(NpubookError, match="cannot read the history of main"):
        index_commits_by_api(GitTree(root, "main"))


def test_views_accept_record_without_source():
    record = Record(api=API, asked=API, version="main", finished=True)
    assert "没有这一步的结果" in show.coverage(record).html
    assert "没有这一步的结果" in show.verified([record]).html
    assert "main" in show.overview([record]).html


def test_callable_of_expected_raises_assertion_raises(tmp_path):
    record = build_record(tmp_path, build_test_file("self.assertExpectedRaisesInline(KeyError, lambda: scale(1), '')"))
    assert record.search.tests[0].roles == ("raises",)


def test_undecided_sites_are_located_without_a_claim(tmp_path):
    body = "self.other.scale(1)\nexpected = '''\ndef forward(x):\n    return x.scale(1)'''"
    text = CHAPTER.render_sites(build_record(tmp_path, build_test_file(body)))
    assert "1 行是字符串中的代码文本" in text
    assert "1 行未确认所指的对象，不计入覆盖，位于 `test/test_lib.py`（L7）" in text


@pytest.mark.parametrize(
    ("name", "expected_lines"),
    [("append", [("test/test_a.py", 4)]), ("__init__", [("test/test_a.py", 4), ("test/test_a.py", 8)])],
)
def test_common_member_is_searched_only_in_files_that_mention_its_class(tmp_path, name, expected_lines):
    subclass = "class Child({}):\n    def __init__(self):\n        super().__init__()\n"
    files = {
        "torch/stores.py": "class KeyStore:\n    def __init__(self): pass\n    def append(self): pass\n",
        "test/test_a.py": "from torch.stores import KeyStore\n\ndef test_a():\n    KeyStore().append()\n\n"
        + subclass.format("KeyStore"),
        "test/test_b.py": "def test_b(items):\n    items.append(1)\n\n" + subclass.format("dict"),
    }
    search = build_record(tmp_path, files, f"torch.stores.KeyStore.{name}").search
    assert [(site.file, site.line) for site in search.sites] == expected_lines


def test_member_that_a_stub_omits_is_accepted_on_declared_receiver(tmp_path):
    files = {
        "torch/_C/_native.pyi": "class Store: ...\n\ndef create() -> Store: ...\n",
        "test/test_a.py": "from torch._C._native import create\n\ndef test_a():\n    assert create().timeout\n",
    }
    search = build_record(tmp_path, files, "torch._C._native.Store.timeout").search
    assert [site.verdict for site in search.sites] == ["accepted"]


def test_alias_is_linked_to_the_class_that_it_annotates(tmp_path):
    files = {
        "torch/layers.py": "class Layer:\n    Shape = tuple[int]\n\n    def __init__(self, shape: Shape): pass\n",
        "test/test_a.py": "from torch.layers import Layer\n\ndef test_layer():\n    Layer((1,))\n",
    }
    text = CHAPTER.render_indirect_uses(build_record(tmp_path, files, "torch.layers.Layer.Shape"))
    assert "`torch.layers.Layer` 的类型注解用到 `Shape`" in text
    assert "`test/test_a.py::test_layer` 使用 `Layer`" in text


def test_expected_exception_class_is_asserted(tmp_path):
    files = build_test_file("from torch.ops_lib import Base\nwith self.assertRaises(Base):\n    scale(1)")
    assert build_record(tmp_path, files, "torch.ops_lib.Base").search.tests[0].roles == ("asserted",)


@pytest.mark.parametrize(
    ("call", "expected"), [("assertRaises(E, item.run)", "unconfirmed"), ("assertTrue(item.run())", "accepted")]
)
def test_exception_that_may_come_from_override_is_unconfirmed(tmp_path, call, expected):
    files = build_test_file(f"from torch.jobs import Job, Remote\nfor item in (Job(), Remote()):\n    self.{call}")
    files["torch/jobs.py"] = "class Job:\n    def run(self): pass\n\nclass Remote(Job):\n    def run(self): raise E\n"
    assert [site.verdict for site in build_record(tmp_path, files, "torch.jobs.Job.run").search.sites] == [expected]


@pytest.mark.parametrize(("devices", "expected"), [("('cuda', 'hpu')", "cuda_only"), ("('xpu',)", "other_device")])
def test_only_for_variable_is_resolved(tmp_path, devices, expected):
    footer = f"\ndevices = {devices}\ninstantiate_device_type_tests(TestOps, globals(), only_for=devices)\n"
    assert build_record(tmp_path, {"test/test_lib.py": UPSTREAM_TEST + footer}).search.tests[0].portability == expected


def render_decision(record, **plan_fields):
    return Renderer().get_macros("decision").render_decision(record.copy_with(plan=Plan(**plan_fields)))


@pytest.mark.parametrize(
    ("decorator", "expected"),
    [("@skipIfNoFBGEMM", True), ("@skipIfTorchDynamo()", False), ("@unittest.skipIf(IS_WINDOWS, 'flaky')", False)],
)
def test_skip_decorator_is_a_stated_prerequisite(tmp_path, decorator, expected):
    record = build_record(tmp_path, build_test_file("self.assertEqual(scale(1), 1)", decorator))
    text = render_decision(record, outcome="upstream_as_is", upstream_test=record.search.tests[0].id)
    assert ("跳过条件" in text) == (decorator in text) == expected


def test_star_import_respects_all(tmp_path):
    files = {
        "torch/package/__init__.py": "from .core import *\nfrom .mapping import *\n",
        "torch/package/core.py": "def scale(): pass\n",
        "torch/package/mapping.py": "from .core import scale\n__all__ = ['other']\nother = 1\n",
        "test/test_a.py": "",
    }
    config = write_workspace(
        tmp_path, versions={"main": {}}, pytorch=commit_files(tmp_path / "clone", TORCH_FILES | files)
    )
    source = VersionAnalysis(Workspace(config).select_single_version("main")).analyze_source("torch.package.scale")
    assert [line.code for line in source.exports] == ["from .core import *"]


def test_scenario_of_uncited_test_is_omitted(tmp_path):
    record = build_record(tmp_path, build_test_file("self.assertEqual(scale(1, 2), 1)"))
    scenarios = tuple(item.copy_with(tests=("test/test_b.py::test_b",)) for item in record.search.scenarios)
    text = CHAPTER.render_scenarios(record.copy_with(search=record.search.copy_with(scenarios=scenarios)))
    assert "上述用例涉及的场景有：传入参数 `factor`" in CHAPTER.render_scenarios(record)
    assert not text.strip()


def test_tests_with_different_assertions_are_described_separately(tmp_path):
    template = "    def test_scale_{0}(self):\n        setup()\n        self.assertEqual(x, {0})\n"
    tests = template.format(1) + template.format(2)
    text = f"from torch.ops_lib import scale\ndef setup():\n    scale(1)\nclass T:\n{tests}"
    record = build_record(tmp_path, {"test/test_lib.py": text})
    record = record.copy_with(plan=Plan(outcome="upstream_as_is", upstream_test=record.search.tests[0].id))
    assert "test_scale_2" not in CHAPTER.render_tests(record).strip().splitlines()[0]


def test_api_without_raise_has_no_error_gap(tmp_path):
    record = build_record(tmp_path, build_test_file("scale(1, 2)"))
    assert get_scenario_state(record.search, "error") == "missing"
    assert "异常" not in CHAPTER.render_scenarios(record)


def test_site_counts_add_up_to_the_hits_of_the_printed_command(tmp_path):
    body = "scale(1)\nself.compare(scale)\nself.other.scale(2)\nself.other.scale\n# scale(3)\nupscale(4)"
    record = build_record(tmp_path, build_test_file(body))
    assert "检索 `scale(` 命中的 4 行中：" in CHAPTER.render_hits(record)
    assert [
        line.partition("，")[0].partition("为")[0] for line in CHAPTER.render_sites(record).strip().split("\n")
    ] == [
        "- 1 行是本 API",
        "- 1 行未确认所指的对象",
        "- 其余 2 行未识别",
        "- 1 行是本 API（不在检索 `scale(` 的结果中）",
    ]


def test_call_of_override_is_named_in_the_conclusion(tmp_path):
    files = build_test_file("from torch.jobs import Other, Remote\nRemote().run()\nOther().run()")
    classes = ("Job", "Remote(Job)", "Other")
    files["torch/jobs.py"] = "".join(f"class {name}:\n    def run(self): pass\n" for name in classes)
    record = build_record(tmp_path, files, "torch.jobs.Job.run")
    assert [site.reason for site in record.search.sites] == ["override", "namesake"]
    assert "子类对它的重写 `torch.jobs.Remote.run`，" in CHAPTER.render_conclusion(record)


def test_usage_in_test_body_outranks_fixture_and_class_attribute_is_not_quoted(tmp_path):
    text = """\
from torch.ops_lib import scale
class A:
    def setUp(self):
        scale(1)
    def test_rule(self):
        pass
class B:
    table = {scale: 1}
    def test_table(self):
        print(self.table)
class C:
    def test_disabled(self):
        scale(0)
"""
    record = build_record(tmp_path, {"test/test_lib.py": text})
    first_line, *other_lines = CHAPTER.render_tests(record).strip().split("\n")
    assert "C.test_disabled" in first_line
    assert any("B.test_table" in line and "见 `test/test_lib.py`（L8）" in line for line in other_lines)


def test_wrapper_with_receiver_named_after_class_is_a_caller(tmp_path):
    files = {
        "torch/envs.py": "class ShapeEnv:\n    def bind(self): pass\n\ndef run(module):\n    module.shape_env.bind()\n",
        "test/test_a.py": "from torch.envs import run\n\ndef test_run():\n    run(None)\n",
    }
    record = build_record(tmp_path, files, "torch.envs.ShapeEnv.bind")
    assert "有用例使用依赖它的 `torch.envs.run`" in CHAPTER.render_conclusion(record)


def test_call_whose_receiver_may_have_an_unrelated_class_is_no_link(tmp_path):
    classes = "".join(f"class {name}:\n    def bind(self): pass\n" for name in ("Local", "Remote"))
    files = {
        "torch/envs.py": f"{classes}def run():\n    for item in (Local(), Remote()):\n        item.bind()\n",
        "test/test_a.py": "from torch.envs import run\n\ndef test_run():\n    run()\n",
    }
    assert not build_record(tmp_path, files, "torch.envs.Local.bind").search.indirect


def test_steps_between_assertions_on_the_same_input_are_mentioned(tmp_path):
    body = "x = [1]\nself.assertTrue(scale(x))\nx.clear()\nself.assertFalse(scale(x))"
    assert "经过其他操作后，断言 `scale(x)` 为假" in CHAPTER.render_tests(build_record(tmp_path, build_test_file(body)))


def test_usage_in_script_function_is_described_as_compiled(tmp_path):
    record = build_record(tmp_path, build_test_file("@torch.jit.script\ndef f(x):\n    return scale(x)"))
    assert "在由 TorchScript 编译的 `f` 中" in CHAPTER.render_tests(record)


def test_detected_fault_in_setup_code_is_indirect_coverage(tmp_path):
    test = build_record(tmp_path, build_test_file("self.run_model(scale(1))")).search.tests[0]
    assert not test.copy_with(fault_detection="detected").checks_api


def test_inherited_and_method_forms_are_not_called_namesakes(tmp_path):
    record = build_record(tmp_path, build_test_file("scale(1)"))
    site = record.search.sites[0].copy_with(verdict="excluded")
    sites = site.copy_with(reason="other_class"), site.copy_with(reason="namesake", resolves_to=("torch.Tensor.scale",))
    source, search = record.source.model_copy(update={"operators": ("scale",)}), record.search.copy_with(sites=sites)
    text = CHAPTER.render_sites(record.model_copy(update={"api": "torch.scale", "source": source, "search": search}))
    assert "经其他类调用的同一方法" in text
    assert "另一种调用形式 `torch.Tensor.scale`" in text
    assert "同名" not in text


def test_named_test_of_another_subsystem_is_acknowledged(tmp_path):
    body = "def f(x):\n    return scale(x)\nself.assertEqual(f(1), 1)\nself.assertEqual(2, 2)"
    (text,) = build_test_file(body).values()
    record = build_record(tmp_path, {"test/dynamo/test_lib.py": text.replace("test_it", "test_scale")})
    assert "已有用到本 API 的用例" in CHAPTER.render_conclusion(record)
    assert "断言 `f(1)` 与 `1` 相等" in CHAPTER.render_tests(record)
    assert "`TestOps.test_scale` 涉及 `dynamo`" in render_decision(record, outcome="new_test")


def test_api_that_torch_npu_adds_is_not_reported_as_missing(tmp_path):
    record = build_record(tmp_path, build_test_file("pass"))
    origin, line = record.source.origin, SourceLine(file="torch_npu/a.py", line=1, code="")
    npu = NpuAnalysis(origin=origin, replacements=(MonkeyPatch(target=API, where=line, opt_in=False, own=True),))
    record = record.copy_with(
        version="v2.7.1",
        source=record.source.copy_with(status="absent", npu=npu),
        plan=Plan(outcome="absent"),
        docs=(DocEntry(version="v2.7.1", name=API, path="a.md", lines=(1, 2), support={}),),
        docs_scope=DocsScope(origin=origin, versions=("v2.7.1",)),
        finished=True,
    )
    assert "未找到" not in CHAPTER.render_conclusion(record)
    assert "本次未提供用例" in render_decision(record, outcome="absent")
    assert not build_docs_conclusion([record]).absent_api_versions
    assert [item.kind for item in list_open_items([record])] == ["npu_extension"]


def test_annotated_reexport_is_the_same_function(tmp_path):
    files = {
        "torch/loader.py": "from torch import ops_lib\n\nscale: object = ops_lib.scale\n",
        "test/test_a.py": "import torch.loader\n\ndef test_a():\n    torch.loader.scale(1)\n",
    }
    assert [site.verdict for site in build_record(tmp_path, files).search.sites] == ["accepted"]


@pytest.mark.parametrize(
    ("detection", "expected_text"),
    [("detected", "断言失败"), ("undetected", "会执行到本 API"), (None, "未确认"), ("not_reached", "未确认")],
)
def test_indirect_test_is_cited_by_its_run(tmp_path, detection, expected_text):
    files = {
        "torch/users.py": "from torch.ops_lib import scale\n\ndef user():\n    scale(1)\n",
        "test/test_users.py": "from torch.users import user\n\ndef test_user():\n    user()\n",
    }
    record = build_record(tmp_path, files)
    (usage,) = record.search.indirect
    usage = usage.copy_with(best=(usage.best[0].copy_with(fault_detection=detection),))
    record = record.copy_with(search=record.search.copy_with(indirect=(usage,)))
    assert expected_text in MACROS.render_indirect_uses(record)
    assert bool(CHAPTER.render_indirect_uses(record).strip()) == (detection != "not_reached")
    is_reached = detection in ("detected", "undetected")
    assert ("间接执行到" in render_decision(record, outcome="issue_only")) == is_reached
    assert bool(list_relevant_scenarios(record)) == (detection == "not_reached")


@pytest.mark.parametrize(
    ("decorator", "usage", "expected_reason"),
    [
        ("@torch.jit.script_method", "M()", "scripted"),
        ("", "torch.jit.script(M())", "scripted"),
        ("", "torch.jit.script(M()), M()", "reaches"),
        ("@torch.jit.ignore", "torch.jit.script(M())", "reaches"),
    ],
)
def test_module_method_is_excluded_in_code_that_runs_only_as_torchscript(tmp_path, decorator, usage, expected_reason):
    definition = f"class M(Module):\n    {decorator}\n    def forward(self):\n        return self.list_layers()\n"
    files = build_test_file(f"from torch.nn.modules.module import Module\n{definition}{usage}")
    files |= dict.fromkeys(("torch/nn/__init__.py", "torch/nn/modules/__init__.py"), "")
    files["torch/nn/modules/module.py"] = "class Module:\n    def list_layers(self): pass\n"
    search = build_record(tmp_path, files, "torch.nn.modules.module.Module.list_layers").search
    assert [site.reason for site in search.sites] == [expected_reason]
