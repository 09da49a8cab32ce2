"""What reading shows about a test: its assertions, subject and context, and torch_npu's list of disabled tests."""

import ast
import json
import textwrap

import pytest

from npubook.model.community_test import CommunityTest
from npubook.model.coverage import CoverageScenario
from npubook.model.names import TestId
from npubook.model.search import SearchResult
from npubook.npu.disabled_tests import find_disabled_variants
from npubook.search.assertions import AssertionFinder
from npubook.search.named_tests import is_module_test_file
from npubook.search.ranking import TestAssessor, rank_tests
from npubook.search.scenarios import update_scenarios
from npubook.search.subjects import find_named_callees
from npubook.search.subsystems import classify_context, find_code_subsystems
from npubook.search.test_properties import StaticTestProperties
from npubook.source.target import ApiTarget
from npubook.util import python_ast
from npubook.workspace.trees import DirectoryTree


def create_test(name, **fields):
    defaults = {"roles": ("asserted",), "dedicated": True, "focus": "named", "portability": "generic"}
    return CommunityTest(id=f"test/test_a.py::TestA.{name}", line=1, runnable=True, **defaults | fields)


@pytest.mark.parametrize(
    ("body", "expected_role"),
    [
        ("self.assertEqual(m.api(), 1)", "asserted"),
        ("a = m.api()\nb = [a + 1]\nself.assertEqual(b, [2])", "asserted"),
        ("items = []\nitems.append(m.api())\nself.assertEqual(items, [1])", "asserted"),
        ("for f in (m.api, m.other):\n    y = f(1)\n    self.assertEqual(y, 1)", "asserted"),
        ("def f():\n    return m.api()\nself.assertEqual(f(), 1)", "asserted"),
        ("def f():\n    self.assertEqual(peak, 1)\npeak = m.api()\nf()", "asserted"),
        ("self._run_case(m.api, 1)", "asserted"),
        ("x.api()\nself.assertEqual(x.value, 0)", "asserted"),
        ("x.api()\nx.step()\nself.assertEqual(x.value, 0)", "scaffolding"),
        ("a = m.api()\nb = other(a)\nself.assertEqual(b, 1)", "scaffolding"),
        ("self.assertEqual(a, 1)\na = m.api()", "scaffolding"),
        ("m.api()._run_case()", "scaffolding"),
        ("m.gradcheck(f, x)", "scaffolding"),
        ("self._log(m.api())", "scaffolding"),
        ("size = m.api()\ntorch._check_is_size(size)", "scaffolding"),
        ("checkpoint(m.api(), x)", "scaffolding"),
        ("x.config = m.api()\nself.assertTrue(x.is_ready)", "scaffolding"),
        ("x.config = m.api()\nself.assertTrue(x.config)", "asserted"),
        ("text = m.api()\nFileCheck().check('a').run(text)", "asserted"),
        ("self.assertTrue(x, msg=m.api())", "scaffolding"),
    ],
)
def test_role_follows_value_to_assertion(body, expected_role):
    helpers = "def _run_case(self, f, x):\n    self.assertEqual(f(x), x)\ndef _log(self, x):\n    print(x)\n"
    text = helpers + "def test_it(self):\n" + textwrap.indent(body, "    ")
    tree = ast.parse(text)
    unit = tree.body[-1]
    usage = next(node for node in ast.walk(unit) if getattr(node, "attr", "") in ("api", "gradcheck"))
    enclosing = [node for node in python_ast.iter_statements([unit], True) if usage in list(ast.walk(node))]
    function = [node for node in enclosing if isinstance(node, ast.FunctionDef)][-1]
    assert AssertionFinder(tree, text.split("\n")).classify_role(unit, function, enclosing[-1], usage) == expected_role


def test_compound_attribute_is_a_subject():
    assert find_named_callees("test_input_nodes", "c = g.get_attr(); self.assertEqual(c.input_nodes, [])") == (
        "inputnodes",
    )


def test_named_callees_are_whole_called_names_in_order():
    code = "layer = nn.EncoderLayer(F.gelu(x)); F.log_softmax(x); F.softmax(x); self.large()"
    assert find_named_callees("test_encoderlayer_log_softmax_large_gelu", code) == (
        "encoderlayer",
        "logsoftmax",
        "gelu",
    )


@pytest.mark.parametrize(
    ("api", "path", "code", "expected_context"),
    [
        ("torch.minimum", "test/test_binary_ufuncs.py", "", "plain"),
        ("torch.minimum", "test/test_mps.py", "", "other_backend"),
        ("torch.mps.synchronize", "test/test_mps.py", "", "plain"),
        ("torch.sin", "test/lazy/test_ts_opinfo.py", "", "other_backend"),
        ("torch.nn.LazyLinear", "test/nn/test_lazy_modules.py", "", "plain"),
        ("torch.matmul", "test/test_nestedtensor.py", "", "other_layout"),
        ("torch.matmul", "test/test_linalg.py", "x.to_sparse()", "other_layout"),
        ("torch.matmul", "test/test_linalg.py", "torch.compile(f)", "other_subsystem"),
        ("torch.Tensor.coalesce", "test/test_sparse.py", "x.to_sparse()", "plain"),
        ("torch.optim.SGD", "test/profiler/test_profiler.py", "", "other_subsystem"),
        ("torch.distributed.all_reduce", "test/export/test_export.py", "", "other_subsystem"),
        ("torch.distributed.all_reduce", "test/distributed/test_c10d.py", "", "plain"),
        ("torch._C.DisableTorchFunction", "test/test_overrides.py", "", "plain"),
        ("torch._C._is_torch_function_enabled", "test/test_overrides.py", "", "plain"),
        ("torch._sym_cos", "test/test_dynamic_shapes.py", "", "plain"),
        ("torch.fx.Graph.lint", "test/test_fx.py", "torch.jit.script(m)", "plain"),
    ],
)
def test_context_depends_on_subsystem_of_api(api, path, code, expected_context):
    assert classify_context(path, find_code_subsystems(code), (api,))[0] == expected_context


@pytest.mark.parametrize(
    ("api", "method_name", "callees", "role", "expected_focus"),
    [
        ("torch.UntypedStorage.resize_", "test_storage_resize", ("storage", "resize"), "scaffolding", "named"),
        ("torch.UntypedStorage.tolist", "test_storage_byteswap", ("storage", "byteswap"), "asserted", "incidental"),
        ("torch.nn.functional.gelu", "test_encoderlayer_gelu", ("encoderlayer",), "asserted", "incidental"),
        ("torch.nn.functional.gelu", "test_addmm_gelu", (), "asserted", "incidental"),
        ("torch.softmax", "test_log_softmax", ("logsoftmax",), "asserted", "incidental"),
        ("torch.nn.ModuleDict.pop", "test_ModuleDict", ("moduledict",), "asserted", "checked"),
        ("torch.nn.ModuleDict.pop", "test_ModuleDict", ("moduledict",), "scaffolding", "incidental"),
        ("torch.Tensor.sparse_dim", "test_sparse_dense_dim", ("densedim",), "asserted", "checked"),
        ("torch.fx.get_first_node_name", "test_x_get_first_node_name", ("x",), "scaffolding", "checked"),
        ("torch.nanquantile", "test_quantile", ("quantile",), "asserted", "checked"),
        ("torch.Mesh.get_groups", "test_get_rank_and_get_groups", ("getrank", "getgroups"), "asserted", "named"),
        ("torch.cos", "test_sin_and_cos_gradient", ("sin", "cos"), "asserted", "incidental"),
        ("torch.fx.Node.prepend", "test_prepend_self", ("prepend",), "scaffolding", "named"),
        ("torch.fx.Store.port", "test_port_already_in_use", (), "scaffolding", "checked"),
        ("torch.fx.get_default_config", "test_bit_width", ("bitwidth",), "asserted", "checked"),
        ("torch.fx.Graph.get_config", "test_bit_width", ("bitwidth",), "asserted", "asserting"),
        ("torch.fx.get_default_qat_config", "test_prepare_qat", ("prepareqat",), "asserted", "asserting"),
        ("torch.log_and_record", "test_log_and_record", ("logandrecord",), "scaffolding", "named"),
        ("torch.fx.Env.simplify", "test_floordiv_simplify", ("floordiv", "simplify"), "asserted", "checked"),
        ("torch.fx.LetterA", "test_value", (), "asserted", "incidental"),
        ("torch.fx.TracingContext", "test_pickle_with_tracing", (), "asserted", "incidental"),
        ("torch.fx.StoreError", "test_connect_fails", ("connect",), "asserted", "checked"),
        ("torch.fx.Graph.inserting_before", "test_insertion_point", (), "scaffolding", "similar"),
        ("torch.fx.register_buffer_hook", "test_node_hook_of_buffer", ("node",), "scaffolding", "similar"),
        ("torch.minimum", "test_smaller_element_wins", (), "asserted", "checked"),
        ("torch.minimum", "test_smaller_element_wins", (), "scaffolding", "incidental"),
    ],
)
def test_focus_follows_first_subject_of_name(api, method_name, callees, role, expected_focus):
    properties = StaticTestProperties(1, 5, "generic", True, False, callees, {}, named_attributes=("bitwidth",))
    test_id = TestId.from_parts("test/test_a.py", f"TestA.{method_name}")
    operator_names = () if api.startswith("torch.fx.") else {"addmm"}
    assert TestAssessor(ApiTarget(api), operator_names).build_test(test_id, properties, [role]).focus == expected_focus


@pytest.mark.parametrize(
    ("api", "name", "expected_context"),
    [
        ("torch.Tensor.sparse_dim", "TestSparseMeta.test_to", "other_subsystem"),
        ("torch.minimum", "TestA.test_minimum_meta", "other_subsystem"),
        ("torch.minimum", "TestA.test_minimum_metadata", "plain"),
        ("torch.Tensor.is_meta", "TestA.test_is_meta", "plain"),
    ],
)
def test_name_marks_meta_tensor_test(api, name, expected_context):
    properties = StaticTestProperties(1, 5, "generic", True, False, (), ())
    test = TestAssessor(ApiTarget(api)).build_test(TestId.from_parts("test/test_a.py", name), properties, ["asserted"])
    assert test.context == expected_context


@pytest.mark.parametrize(("detection", "expected_coverage"), [("not_reached", "unknown"), ("detected", "full")])
def test_table_test_covers_api_only_if_it_may_call_it(detection, expected_coverage):
    test = create_test("test_variants", opinfo="lt", fault_detection=detection)
    scenario = CoverageScenario(kind="result", subject="", tests=(test.id,))
    search = SearchResult(coverage="full", origin=None, tests=(test,), scenarios=(scenario,))
    assert update_scenarios(search).coverage == expected_coverage


@pytest.mark.parametrize(
    ("name", "role", "is_runnable", "expected_focus"),
    [
        ("TestShapeEnv.test_solve", "scaffolding", True, "checked"),
        ("TestOther.test_solve", "scaffolding", True, "incidental"),
        ("TestOther.test_export", "asserted", True, "asserting"),
        ("ShapeEnvTest.test_export", "asserted", False, "checked"),
    ],
)
def test_class_name_shows_focus_of_unnamed_test(name, role, is_runnable, expected_focus):
    properties = StaticTestProperties(1, 5, "generic", is_runnable, False, ("solve",), {})
    test_id = TestId.from_parts("test/test_a.py", name)
    test = TestAssessor(ApiTarget("torch.fx.ShapeEnv.add")).build_test(test_id, properties, [role])
    assert test.focus == expected_focus


@pytest.mark.parametrize(("focus", "expected"), [("named", True), ("checked", False)])
def test_unrunnable_test_is_reliable_only_if_named_after_api(focus, expected):
    test = create_test("test_f", focus=focus, fault_detection="not_runnable")
    assert rank_tests([test], is_operator=False)[0].is_reliable is expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"fault_detection": "detected"}, True),
        ({"fault_detection": "undetected"}, False),
        ({"fault_detection": "not_runnable"}, False),
        ({}, False),
    ],
)
def test_asserting_test_is_conclusive_only_if_it_detects_fault(fields, expected):
    test = create_test("test_other", focus="asserting", dedicated=False, is_named_after_api=False, **fields)
    assert rank_tests([test], is_operator=False)[0].is_conclusive is expected


@pytest.mark.parametrize(("api", "expected"), [("torch.fx.optimize", True), ("torch.fx.Graph.optimize", False)])
def test_cuda_test_of_another_name_is_dedicated_only_to_asserted_function(api, expected):
    properties = StaticTestProperties(1, 5, "cuda_only", True, False, ("freeze",), {})
    test_id = TestId.from_parts("test/test_a.py", "TestA.test_freeze")
    assert TestAssessor(ApiTarget(api)).build_test(test_id, properties, ["asserted"]).dedicated is expected


@pytest.mark.parametrize(("path", "expected"), [("test/fx/test_passes.py", True), ("test/test_fx.py", False)])
def test_file_of_whole_package_is_no_module_test_file(path, expected):
    assert is_module_test_file(path, ApiTarget(api := "torch.fx.passes.split", static_key=api)) is expected


def test_detection_outranks_name_and_portability():
    tests = [
        create_test("test_blind", fault_detection="undetected"),
        create_test("test_untried"),
        create_test("test_other_backend", context="other_backend"),
        create_test("test_effective", focus="checked", portability="cpu_only", fault_detection="detected"),
    ]
    ranked = rank_tests(tests, is_operator=True)
    assert [(test.test_id.method_name, test.is_reliable) for test in ranked] == [
        ("test_effective", True),
        ("test_untried", False),
        ("test_blind", False),
        ("test_other_backend", False),
    ]


@pytest.mark.parametrize(("is_operator", "expected"), [(True, False), (False, True)])
def test_error_test_alone_does_not_verify_operator(is_operator, expected):
    assert rank_tests([create_test("test_f", roles=("raises",))], is_operator)[0].is_reliable is expected


@pytest.mark.parametrize(
    ("name", "opinfo", "expected_variants"),
    [
        ("test_add", None, ("test_add_npu_float64 (TestAPRIVATEUSE1)",)),
        ("test_ref", "sin", ("test_ref_sin_npu_float32 (TestAPRIVATEUSE1)",)),
        ("test_ref", "cos", ()),
    ],
)
def test_disabled_variants_belong_to_test_class_and_entry(tmp_path, name, opinfo, expected_variants):
    variants = ["test_add_npu_float64", "test_add_out_npu", "test_ref_sin_npu_float32", "test_ref_cosh_npu_float32"]
    keys = [f"{variant} (__main__.TestAPRIVATEUSE1)" for variant in variants] + ["test_add (__main__.TestB)"]
    for directory in ("test", "test_upstream"):
        (tmp_path / directory).mkdir()
    (tmp_path / "test_upstream/disabled_testcases.json").write_text(json.dumps(dict.fromkeys(keys, "")))
    (tmp_path / "test/test_a.py").write_text("def test_add(): ...\ndef test_add_out(): ...\ndef test_ref(): ...\n")
    tree = DirectoryTree(tmp_path)
    assert find_disabled_variants(tree, tree, create_test(name, opinfo=opinfo)) == expected_variants


@pytest.mark.parametrize(("undetected_count", "expected"), [(3, "test_untried"), (4, "test_error")])
def test_untried_test_is_unproven_once_several_peers_miss_the_fault(undetected_count, expected):
    peers = [create_test(f"test_{index}", fault_detection="undetected") for index in range(undetected_count)]
    tests = [*peers, create_test("test_untried"), create_test("test_error", roles=("raises",))]
    assert rank_tests(tests, is_operator=False)[0].test_id.method_name == expected


@pytest.mark.parametrize(
    ("api", "test_name", "expected"),
    [
        ("torch.fx.Policy.is_symbolic", "TestA.test_non_symbolic_node", True),
        ("torch.fx.CheckpointPolicy", "TestCheckpoint.test_policy_with_state", True),
        ("torch.fx.ModuleDict", "TestA.test_script_moduledict", True),
        ("torch.fx.Graph.graph_copy", "TestA.test_inline_graph", False),
    ],
)
def test_test_is_named_after_api_if_it_has_each_significant_word(api, test_name, expected):
    properties = StaticTestProperties(1, 5, "generic", True, False, (), {})
    test = TestAssessor(ApiTarget(api)).build_test(TestId.from_parts("test/a.py", test_name), properties, ["asserted"])
    assert test.is_named_after_api == expected
