"""Call-site search against the real torch: snippets with the expected verdict on the line marked `# here`."""

import ast
import copy
import textwrap

import pytest

from npubook.execution import runner
from npubook.inference.test_suite import TestSuite
from npubook.model.names import TestId
from npubook.search.opinfo import find_opinfo_entries, find_opinfo_tests
from npubook.search.shared_tests import find_entry_path
from npubook.search.table_entries import TableEntry
from npubook.search.table_filters import may_skip_entry
from npubook.workspace.trees import DirectoryTree
from search_helpers import IMPORT_HEADER, TOLIST_API


def search_source(analysis, directory, api, text):
    """Search for `api` in a test suite whose only file has `text`, reusing the torch source parsed by `analysis`."""
    (directory / "test_case.py").write_text(text, encoding="utf-8")
    analysis = copy.copy(analysis)
    analysis.test_suite = TestSuite(analysis.program, DirectoryTree(directory, mount="test/"))
    return analysis.search_tests({api: analysis.analyze_declaration(api)})[api]


def find_marked_site(analysis, directory, api, body):
    text = IMPORT_HEADER + "class T(TestCase):\n    def test_it(self):\n" + textwrap.indent(body, " " * 8) + "\n"
    line = next(number for number, code in enumerate(text.split("\n"), 1) if "# here" in code)
    return next(site for site in search_source(analysis, directory, api, text).sites if site.line == line)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (TOLIST_API, "(torch.ones(2) * 2)[0].tolist()  # here"),
        (TOLIST_API, "values, _ = torch.ones(2).sort()\nvalues.tolist()  # here"),
        (TOLIST_API, "def show(x):\n    return x.tolist()  # here\nshow(torch.ones(1))"),
        (TOLIST_API, "nn.Sequential(nn.Linear(1, 1))(torch.ones(1)).tolist()  # here"),
        (TOLIST_API, "items = []\nitems.append(torch.ones(1))\n[item.tolist() for item in items]  # here"),
        (TOLIST_API, "x = mystery()\nif isinstance(x, torch.Tensor):\n    x.tolist()  # here"),
        (TOLIST_API, "getattr(copy.deepcopy(torch.ones(1)), 'tolist')()  # here"),
        (TOLIST_API, "torch.ones(1).register_hook(lambda grad: grad.tolist())  # here"),
        (
            TOLIST_API,
            "x = None\nfor _ in range(2):\n    if x is not None:\n        x.tolist()  # here\n    x = torch.ones(1)",
        ),
        ("torch.optim.SGD.step", "for cls in (torch.optim.SGD, torch.optim.Adam):\n    cls([]).step()  # here"),
        ("torch.nn.Module.zero_grad", "class M(nn.Module): pass\nM().zero_grad()  # here"),
        ("torch.nn.functional.relu", "from torch.nn.functional import relu as act\nact(1)  # here"),
        ("torch.nn.Linear", "class Mine(torch.nn.modules.linear.Linear): pass  # here"),
        ("torch.no_grad", "@torch.no_grad()  # here\ndef f(): pass"),
        ("torch.fx.Node.kwargs", "for node in torch.fx.symbolic_trace(f).graph.nodes:\n    node.kwargs = {}  # here"),
        ("torch.Tensor.__matmul__", "torch.ones(1) @ torch.ones(1)  # here"),
        ("torch.fx.Graph.__init__", "torch.fx.Graph()  # here"),
        ("torch._dynamo.config.verbose", "with torch._dynamo.config.patch(verbose=True): pass  # here"),
        ("torch._functorch.config.patch", "torch._functorch.config.patch()  # here"),
    ],
)
def test_search_accepts_site(torch_analysis, tmp_path, api, body):
    site = find_marked_site(torch_analysis, tmp_path, api, body)
    assert site.verdict == "accepted"
    assert site.tests == ("test/test_case.py::T.test_it",)


@pytest.mark.parametrize(
    ("api", "body", "target"),
    [
        (TOLIST_API, "np.zeros(2).tolist()  # here", "numpy.ndarray.tolist"),
        (TOLIST_API, "x = torch.ones(1)\nx = x.numpy()\nx.tolist()  # here", "numpy.ndarray.tolist"),
        (TOLIST_API, "torch.IntStorage([1]).float().tolist()  # here", "torch.TypedStorage.tolist"),
        (TOLIST_API, "class Own:\n    def tolist(self): pass\nOwn().tolist()  # here", "test.Own.tolist"),
        ("torch.Tensor.rename", "import os\nos.rename('a', 'b')  # here", "os.rename"),
        ("torch.Tensor.indices", "torch.ones(2).max(dim=0).indices  # here", "torch.return_types.max.indices"),
        ("torch.Tensor.sum", "torch.sum(x)  # here", "torch.sum"),
        ("torch.jit.ScriptModule.children", "nn.ReLU().children()  # here", "torch.nn.Module.children"),
        ("torch._functorch.config.patch", "torch._dynamo.config.patch()  # here", "torch._dynamo.config.patch"),
    ],
)
def test_search_excludes_site(torch_analysis, tmp_path, api, body, target):
    site = find_marked_site(torch_analysis, tmp_path, api, body)
    assert site.verdict == "excluded"
    assert site.resolves_to == (target,)


@pytest.mark.parametrize(
    ("api", "body", "reason"),
    [
        (TOLIST_API, "mystery().tolist()  # here", "unknown_receiver"),
        (TOLIST_API, "[np.zeros(1), torch.ones(1)][pick()].tolist()  # here", "ambiguous"),
        (TOLIST_API, "run('''\nimport torch\ntorch.ones(1).tolist()  # here\n''')", "in_text"),
        ("torch.jit.ScriptModule.children", "def f(m: nn.Module):\n    m.children()  # here", "maybe_subclass"),
    ],
)
def test_search_leaves_site_unconfirmed(torch_analysis, tmp_path, api, body, reason):
    site = find_marked_site(torch_analysis, tmp_path, api, body)
    assert site.verdict == "unconfirmed"
    assert site.reason == reason


def test_helper_site_is_credited_to_tests_that_pass_api_receiver(torch_analysis, tmp_path):
    text = IMPORT_HEADER + textwrap.dedent("""\
        class Mixin:
            def show(self, x):
                return x.tolist()
        class T(Mixin, TestCase):
            def setUp(self):
                self.x = torch.ones(1)
            def test_tensor(self):
                self.show(self.x)
            def test_array(self):
                self.show(np.ones(1))
            @parametrize("make", [torch.ones, torch.zeros])
            def test_made(self, make):
                self.show(make(1))
        """)
    (site,) = search_source(torch_analysis, tmp_path, TOLIST_API, text).sites
    assert {test.rpartition(".")[2] for test in site.tests} == {"test_tensor", "test_made"}
    assert site.resolves_to == ("numpy.ndarray.tolist", TOLIST_API)


@pytest.mark.parametrize(
    ("text", "coverage"),
    [
        ("# x.untyped() in a comment\nuntyped = 1\nprint(untyped)\n", "none"),
        ("def test_a(x):\n    x.untyped()\n", "unknown"),
        ("def broken(:\n    x.untyped()\n", "unknown"),
    ],
)
def test_coverage_none_requires_every_site_excluded(torch_analysis, tmp_path, text, coverage):
    result = search_source(torch_analysis, tmp_path, "torch.UntypedStorage.untyped", text)
    assert result.coverage == coverage
    assert result.unreadable == (("test/test_case.py",) if "broken" in text else ())


def test_operator_with_opinfo_has_unknown_coverage(torch_analysis, tmp_path):
    result = search_source(torch_analysis, tmp_path, "torch.lgamma", "pass\n")
    assert result.coverage == "unknown"
    assert result.tables[0].startswith("torch/testing/_internal/common_methods_invocations.py:")


@pytest.mark.parametrize(
    ("api", "method", "entry", "role"),
    [
        ("torch.tan", "test_reference_numerics_normal", "tan", "asserted"),
        ("torch.tan", "test_noncontiguous_samples", "tan", "scaffolding"),
        ("torch.tan", "test_numpy_ref", "tan", None),
        ("torch.arctan", "test_variant_consistency_eager", "atan", "scaffolding"),
        ("torch.arctan", "test_reference_numerics_normal", "atan", None),
        ("torch.Tensor.tan", "test_variant_consistency_eager", "tan", "scaffolding"),
        ("torch.Tensor.tan_", "test_variant_consistency_eager", "tan", "scaffolding"),
        ("torch.Tensor.tan_", "test_noncontiguous_samples", "tan", None),
        ("torch.minimum", "test_reference_numerics", "minimum", "asserted"),
        ("torch.argmax", "test_ref_small_input", "argmax", "asserted"),
        ("torch.argmax", "test_dim_multi", "argmax", None),
        ("torch.fft.fft", "test_reference_1d", "fft_fft", "asserted"),
        ("torch.fft.fft", "test_reference_nd", "fft_fft", None),
        ("torch.nn.functional.gelu", "test_numpy_ref", "nn_functional_gelu", "asserted"),
        ("torch.nn.functional.gelu", "test_errors", "nn_functional_gelu", "raises"),
        ("torch.nn.functional.soft_margin_loss", "test_non_standard_bool_values", "", None),
        ("torch.nn.functional.soft_margin_loss", "test_complex_half_reference_testing", "", None),
        ("torch.tan", "test_non_standard_bool_values", "tan", "scaffolding"),
        ("torch.bitwise_not", "test_reference_numerics_extremal", "", None),
        ("torch.signal.windows.hann", "test_numpy_ref", "signal_windows_hann", "asserted"),
        ("torch.tan", "test_neg_view", "tan", "scaffolding"),
        ("torch.matmul", "test_numpy_ref", "matmul", None),
        ("torch._foreach_add_", "test_parity", "_foreach_add", "asserted"),
        ("torch.nn.Linear", "test_forward", "nn_Linear", "asserted"),
        ("torch.nn.BatchNorm1d", "test_forward", "nn_BatchNorm1d", "scaffolding"),
        ("torch.optim.SGD.step", "test_forloop_goes_right_direction", "SGD", "asserted"),
        ("torch.optim.SGD.step", "test_foreach_matches_forloop", "SGD", "scaffolding"),
        ("torch.optim.LBFGS.step", "test_foreach_matches_forloop", "LBFGS", None),
    ],
)
def test_table_test_is_asserted_only_with_independent_reference(torch_analysis, api, method, entry, role):
    suite, target = torch_analysis.test_suite, torch_analysis.resolve_target(api)
    tests = find_opinfo_tests(suite, target, find_opinfo_entries(suite, target))
    actual = [(test.opinfo, test.roles, test.dedicated) for test in tests if test.test_id.method_name == method]
    assert actual == ([(entry, (role,), role == "asserted")] if role else [])


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("not op.test_neg_view", True),
        ("not op.supports_out", False),
        ("not op.supports_dtype(dtype, device)", True),
        ("TEST_WITH_ROCM and op.full_name == 'f'", False),
        ("dtype is torch.bool", False),
    ],
)
def test_body_skips_entry_unless_condition_is_known_false(torch_analysis, condition, expected):
    entry = TableEntry(torch_analysis.program, "", 1, "operator", "op_db", "OpInfo", "f", "f(test_neg_view=False)\n")
    function = ast.parse(f"def test(self, op):\n    if {condition}:\n        self.skipTest('')").body[0]
    assert may_skip_entry(function, entry) == expected


@pytest.mark.parametrize(
    ("skip", "is_disabled"),
    [
        ("DecorateInfo(unittest.skip('x'), 'TestCommon', 'test_out')", True),
        ("DecorateInfo(unittest.expectedFailure, 'TestCommon')", True),
        ("DecorateInfo(unittest.skip('x'), test_name='test_out')", True),
        ("onlyCUDA", True),
        ("DecorateInfo(unittest.skip('x'), 'TestCommon', 'test_out_warning')", False),
        ("DecorateInfo(unittest.skip('x'), 'TestOther', 'test_out')", False),
        ("DecorateInfo(unittest.skip('x'), 'TestCommon', 'test_out', device_type='mps')", False),
        ("DecorateInfo(unittest.skip('x'), 'TestCommon', 'test_out', dtypes=(torch.half,))", False),
        ("DecorateInfo(toleranceOverride({}), 'TestCommon', 'test_out')", False),
    ],
)
def test_entry_disables_only_unconditionally_skipped_test(torch_analysis, skip, is_disabled):
    text = f"OpInfo('f', skips=({skip},)),\n    "
    entry = TableEntry(torch_analysis.program, "", 1, "operator", "op_db", "OpInfo", "f", text)
    assert entry.is_test_disabled("TestCommon", "test_out") == is_disabled


@pytest.mark.parametrize(
    ("api", "method", "entry"),
    [("torch.nn.BatchNorm1d", "test_forward", "nn_BatchNorm1d"), ("torch.optim.Adam", "test_errors", "Adam")],
)
def test_table_test_runs_only_variants_of_module_or_optimizer(torch_analysis, api, method, entry):
    result = torch_analysis.search_tests({api: torch_analysis.analyze_declaration(api)})[api]
    test = next(test for test in result.tests if test.opinfo == entry and test.test_id.method_name == method)
    run, _ = runner.run_target(
        torch_analysis.version.interpreter,
        runner.DeviceSelection("cpu"),
        runner.build_upstream_target(torch_analysis.version.tests, test),
    )
    assert run.status == "passed"
    assert all(f"_{entry}_" in name for name in run.results)


@pytest.mark.parametrize(
    ("api", "table", "expected_verdict"),
    [
        ("torch.optim.ASGD.zero_grad", "optim_db", "accepted"),
        ("torch.optim.ASGD.zero_grad", "[o for o in optim_db if 'fused' in o.supported_impls]", "unconfirmed"),
        ("torch.optim.Optimizer.zero_grad", "[o for o in optim_db if 'fused' in o.supported_impls]", "accepted"),
    ],
)
def test_filtered_table_does_not_prove_use_of_one_entry(torch_analysis, tmp_path, api, table, expected_verdict):
    text = IMPORT_HEADER + textwrap.dedent(f"""\
        from torch.testing._internal.common_optimizers import optim_db, optims
        class T(TestCase):
            @optims({table})
            def test_it(self, device, dtype, optim_info):
                optim_info.optim_cls([]).zero_grad()
        """)
    assert [site.verdict for site in search_source(torch_analysis, tmp_path, api, text).sites] == [expected_verdict]


def test_name_imported_in_two_branches_is_not_attributed_to_first(torch_analysis, tmp_path):
    imports = "if TEST_WITH_TORCHDYNAMO:\n    from numpy import hsplit\nelse:\n    from torch._numpy import hsplit\n"
    (site,) = search_source(torch_analysis, tmp_path, "torch.hsplit", f"{imports}def test_it():\n    hsplit(1)\n").sites
    assert (site.verdict, site.resolves_to) == ("excluded", ("torch._numpy.hsplit",))


def test_search_classifies_roles_and_portability(torch_analysis, tmp_path):
    text = IMPORT_HEADER + textwrap.dedent("""\
        class T(TestCase):
            def test_tolist(self, device):
                result = torch.ones(1, device=device).tolist()
                self.assertEqual(result, [1])
            @onlyCUDA
            def test_raises(self, device):
                with self.assertRaises(TypeError):
                    torch.ones(1, device=device).tolist(1)
            def test_other(self):
                fetch("https://example.invalid", torch.ones(1).tolist())
        instantiate_device_type_tests(T, globals())
        """)
    tests = search_source(torch_analysis, tmp_path, TOLIST_API, text).tests
    assert [
        (test.id.rpartition(".")[2], test.roles, test.portability, test.dedicated, test.runnable) for test in tests
    ] == [
        ("test_tolist", ("asserted",), "generic", True, True),
        ("test_raises", ("raises",), "cuda_only", True, True),
        ("test_other", ("scaffolding",), "cpu_only", False, False),
    ]


def test_asserting_test_has_no_scaffolding_role(torch_analysis):
    api = "torch.nn.utils.clip_grad_value_"
    result = torch_analysis.search_tests({api: torch_analysis.analyze_source(api)})[api]
    assert [test.roles for test in result.tests] == [("asserted",)]


@pytest.mark.parametrize(
    ("test_id", "expected_path"),
    [
        ("test/optim/test_lrscheduler.py::TestLRScheduler.test_step_lr", "test/test_optim.py"),
        ("test/jit/test_tracer.py::TestTracer.test_simple", "test/test_jit.py"),
        ("test/nn/test_pooling.py::TestPoolingNN.test_max_unpool", "test/nn/test_pooling.py"),
    ],
)
def test_entry_path_is_file_that_starts_runner(torch_analysis, test_id, expected_path):
    assert find_entry_path(torch_analysis.version.tests, TestId(test_id)) == expected_path


def test_local_variable_hides_module_variable_that_uses_api(torch_analysis, tmp_path):
    text = """
import torch, unittest
values = torch.flipud(torch.ones(2, 2))
class TestA(unittest.TestCase):
    def test_reads(self):
        self.assertIsNotNone(values)
    def test_hides(self):
        values = 1
        self.assertTrue(values)
"""
    tests = search_source(torch_analysis, tmp_path, "torch.flipud", text).tests
    assert [test.test_id.method_name for test in tests] == ["test_reads"]
