"""Corrupting APIs of the real torch in a small test suite: which tests notice, and which one the plan relies on."""

from npubook.plan.decision import decide_plan
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Workspace
from search_helpers import IMPORT_HEADER

SUITE = """
from torch.nn.utils import prune
from torch.utils.checkpoint import CheckpointPolicy

class T(TestCase):
    def test_minimum(self):
        x, y = torch.tensor([1.0, 4.0]), torch.tensor([2.0, 3.0])
        self.assertEqual(torch.minimum(x, y), x.minimum(y))

    def test_minimum_shape(self):
        self.assertEqual(torch.minimum(torch.ones(2), torch.ones(1)).shape, (2,))

    def test_smaller_element_wins(self):
        self.assertEqual(torch.minimum(torch.tensor(1), torch.tensor(2)), 1)

    def test_addmm_minimum(self):
        self.assertEqual(self.reference(), torch.minimum(torch.tensor(1), torch.tensor(2)))

    def test_isclose(self):
        with self.assertRaises(RuntimeError):
            torch.isclose(torch.ones(1), torch.ones(1), rtol=-1)
        self.assertEqual(torch.ones(1), torch.ones(1))

    def test_neg(self):
        torch.ones(1).neg()
        self.assertEqual(torch.neg(torch.ones(1)).item(), -1)

    def test_mul_(self):
        x = torch.ones(2)
        x.mul_(3)
        self.assertEqual(x.tolist(), [3, 3])

    def test_zero_grad(self):
        model = nn.Linear(1, 1)
        model(torch.ones(1)).backward()
        model.zero_grad()
        self.assertIsNone(model.weight.grad)

    def test_global_pruning(self):
        layers = [nn.Linear(2, 1)]
        prune.global_unstructured(parameters=[(layers[0], "weight")], pruning_method=prune.L1Unstructured, amount=1)
        self.assertEqual(layers[0].weight.count_nonzero(), 1)

    def test_callback_runs(self):
        calls = []
        def callback_runs():
            calls.append(1)
        x = torch.ones(1, requires_grad=True)
        x.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(callback_runs))
        x.backward()
        self.assertEqual(calls, [1])

    def test_mask_keeps_weights(self):
        layer = prune.identity(nn.Linear(1, 1), "weight")
        self.assertEqual(layer.weight, layer.weight_orig)

    def test_policy_name(self):
        self.assertEqual(CheckpointPolicy.MUST_SAVE.name, "MUST_SAVE")

    def test_loader_ends(self):
        list(torch.utils.data.DataLoader([1]))

    def test_initial_seed(self):
        generator = torch.Generator()
        generator.manual_seed(5)
        self.assertEqual(generator.initial_seed(), 5)

    def test_softsign(self):
        self.assertEqual(nn.Softsign()(torch.ones(1)), torch.tensor([0.5]))

    def test_is_leaf(self):
        self.assertTrue(torch.ones(1).is_leaf)
        self.assertFalse(torch.ones(1, requires_grad=True).exp().is_leaf)

    def test_is_tracing(self):
        self.assertFalse(torch.jit.is_tracing())

    def test_buffers(self):
        self.assertEqual(tuple(nn.ReLU().buffers()), ())

    def test_replace_all_uses_with(self):
        graph = torch.fx.Graph()
        x, y = graph.placeholder("x"), graph.placeholder("y")
        output = graph.output(x)
        torch.fx.Node.replace_all_uses_with(x, y)
        self.assertIs(output.args[0], y)

    def test_eliminate_dead_code(self):
        graph = torch.fx.Graph()
        graph.call_function(torch.neg, (graph.placeholder("x"),))
        graph.eliminate_dead_code()
        self.assertEqual(len(graph.nodes), 1)

    def test_set_result(self):
        future = torch.futures.Future()
        future.set_result(3)
        self.assertEqual(future.wait(), 3)

    def test_flatten(self):
        import missing_package
        self.assertEqual(nn.Flatten(0)(torch.ones(1, 1)), torch.ones(1))
"""
EXPECTED_DETECTIONS = {
    "torch.minimum": {
        "test_smaller_element_wins": "detected",
        "test_minimum": "undetected",
        "test_minimum_shape": "undetected",
        "test_addmm_minimum": None,
    },
    "torch.isclose": {"test_isclose": "undetected"},
    "torch.Tensor.neg": {"test_neg": "undetected"},
    "torch.Tensor.mul_": {"test_mul_": "detected"},
    "torch.nn.Module.zero_grad": {"test_zero_grad": "detected"},
    "torch.nn.utils.prune.global_unstructured": {"test_global_pruning": "detected"},
    "torch.autograd.Variable._execution_engine.queue_callback": {"test_callback_runs": "detected"},
    "torch.Generator.initial_seed": {"test_initial_seed": "detected"},
    "torch.nn.Softsign": {"test_softsign": "detected"},
    "torch.Tensor.is_leaf": {"test_is_leaf": "detected"},
    "torch.jit.is_tracing": {"test_is_tracing": "one_boolean"},
    "torch.nn.Module.buffers": {"test_buffers": "undetected"},
    "torch.fx.Node.replace_all_uses_with": {"test_replace_all_uses_with": "detected"},
    "torch.fx.Graph.eliminate_dead_code": {"test_eliminate_dead_code": "detected"},
    "torch.futures.Future.set_result": {"test_set_result": "detected"},
    "torch.nn.Flatten": {"test_flatten": "not_runnable"},
    "torch.utils.checkpoint.CheckpointPolicy": {"test_policy_name": "detected"},
}


def test_plan_relies_only_on_test_that_detects_fault(create_suite_config):
    workspace = Workspace(create_suite_config({"test_case.py": IMPORT_HEADER + SUITE}))
    analysis = VersionAnalysis(workspace.select_single_version(""))
    sources = {api: analysis.analyze_source(api, include_details=False) for api in EXPECTED_DETECTIONS}
    with analysis.version.interpreter.start_fork_servers(preload_test_tables=False):
        searches = analysis.search_tests(sources, confirm_seconds=5)
    for api, expected in EXPECTED_DETECTIONS.items():
        tests = [test for test in searches[api].tests if test.test_id.path == "test/test_case.py"]
        detections = {test.test_id.method_name: test.fault_detection for test in tests}
        assert list(detections.items()) == list(expected.items()), api
    assert not any(search.is_interrupted for search in searches.values())
    plans = {api: decide_plan(sources[api], searches[api], workspace.settings.labels) for api in sources}
    assert plans["torch.minimum"].upstream_test == "test/test_case.py::T.test_smaller_element_wins"
    assert plans["torch.nn.utils.prune.global_unstructured"].outcome == "patch_upstream"
    assert plans["torch.isclose"].outcome == "new_test"
    assert plans["torch.nn.Flatten"].upstream_test == "test/test_case.py::T.test_flatten"


def test_indirect_test_of_class_must_fail_an_assertion(create_suite_config):
    workspace = Workspace(create_suite_config({"test_case.py": IMPORT_HEADER + SUITE}))
    analysis = VersionAnalysis(workspace.select_single_version(""))
    expected_tests = {
        "torch.nn.utils.prune.Identity": "test/test_case.py::T.test_mask_keeps_weights",
        "torch.utils.data.dataloader._SingleProcessDataLoaderIter": None,
    }
    with analysis.version.interpreter.start_fork_servers(preload_test_tables=False):
        for api, expected_test in expected_tests.items():
            source = analysis.analyze_source(api, include_details=False)
            search = analysis.run_full_search(api, source, 1, {})
            assert search.indirect
            assert decide_plan(source, search, workspace.settings.labels).upstream_test == expected_test


PYTREE_SUITE = """
from torch.utils import _pytree

class T(TestCase):
    def test_flatten_dict(self):
        self.assertEqual(_pytree.tree_flatten({"a": 1})[0], [1])

    def test_flatten_list(self):
        self.assertEqual(_pytree.tree_flatten((1,))[0], [1])
"""


def test_test_named_after_registered_callback_counts_only_if_it_detects_fault(create_suite_config):
    workspace = Workspace(create_suite_config({"test_pytree.py": IMPORT_HEADER + PYTREE_SUITE}))
    analysis = VersionAnalysis(workspace.select_single_version(""))
    with analysis.version.interpreter.start_fork_servers(preload_test_tables=False):
        for name, expected in (("_dict_flatten", ["test_flatten_dict"]), ("_list_flatten", [])):
            api = f"torch.utils._pytree.{name}"
            search = analysis.run_full_search(api, analysis.analyze_declaration(api), 1, {})
            assert [test.test_id.method_name for test in search.adaptable_tests if test.is_reliable] == expected


MEMOIZED_SUITE = """
from torch.overrides import get_ignored_functions

get_ignored_functions()

class T(TestCase):
    def test_get_ignored_functions(self):
        self.assertIn(torch.typename, get_ignored_functions())
"""


def test_fault_reaches_memoized_api_whose_result_is_cached(create_suite_config):
    workspace = Workspace(create_suite_config({"test_overrides.py": IMPORT_HEADER + MEMOIZED_SUITE}))
    analysis, api = VersionAnalysis(workspace.select_single_version("")), "torch.overrides.get_ignored_functions"
    search = analysis.run_full_search(api, analysis.analyze_declaration(api), 1, {})
    assert [test.fault_detection for test in search.tests] == ["detected"]


PROTOCOL_SUITE = """
from torch.nn.utils import parametrize

class T(TestCase):
    def test_assignment(self):
        class Negation(nn.Module):
            def forward(self, x):
                return -x
            def right_inverse(self, x):
                return -x
        layer = parametrize.register_parametrization(nn.Linear(1, 1), "bias", Negation())
        layer.bias = torch.tensor([5.0])
        self.assertEqual(layer.bias.item(), 5)
"""


def test_plan_relies_on_test_that_implements_protocol_of_api(create_suite_config):
    workspace = Workspace(create_suite_config({"test_parametrization.py": IMPORT_HEADER + PROTOCOL_SUITE}))
    analysis = VersionAnalysis(workspace.select_single_version(""))
    api = "torch.nn.utils.parametrize.ParametrizationList.right_inverse"
    search = analysis.run_full_search(api, analysis.analyze_declaration(api), 1, {})
    assert [test.test_id.method_name for test in search.adaptable_tests if test.is_conclusive] == ["test_assignment"]
