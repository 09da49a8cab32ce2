"""The search for a call's setup on the real PyTorch, in a child process because the generator imports torch."""

import json
import subprocess
import sys

import pytest

from npubook.generation.client import load_recipes

SEARCH_SCRIPT = """
import itertools, json, sys, time, torch, torch._dynamo
from npubook.runtime.testgen.executor import SnippetEnvironment, exit_when_blocked, run_in_isolation
from npubook.runtime.testgen.host_facts import generate_host_tests
from npubook.runtime.testgen.inputs.candidates import CallGenerator
from npubook.runtime.testgen.inputs.arguments import ArgumentGenerator
from npubook.runtime.testgen.inputs.recipes import Recipes
from npubook.runtime.testgen.live_api import LiveApi, LiveParameter
from npubook.runtime.testgen.scenarios import ScenarioGenerator
from npubook.runtime.testgen.setup_search.callers import slice_caller_arguments
from npubook.runtime.testgen.setup_search.carving import carve_slices
from npubook.runtime.testgen.setup_search.collaborators import build_delegation_calls
from npubook.runtime.testgen.setup_search.reduction import carve_workloads
from npubook.runtime.testgen.setup_search.replay import iter_replayed_calls

def construct_tcp_store():
    try:
        yield repr(torch.distributed.TCPStore("127.0.0.1", 0, 1, True))
    except PermissionError as error:
        yield str(error)

def compute_then_block():
    exit_when_blocked(0.5)
    while time.process_time() < 0.6:
        pass
    yield "computed"
    time.sleep(5)
    yield "resumed"

torch.set_num_threads(1)
data, names, test_directory = json.load(sys.stdin)
recipes, results = Recipes(data, test_directory), {}
environment = SnippetEnvironment(recipes.data["helpers"])
for name in names:
    recipes.search_counter = itertools.count()
    case = ScenarioGenerator(LiveApi(name), recipes, environment, [], []).generate_basic_case()
    results[name] = "\\n".join(case.body) if case else ""

api = LiveApi("torch.distributed.checkpoint.state_dict_saver._save_state_dict")
signature = (LiveParameter("state_dict", "dict"), LiveParameter("no_dist", "bool", "False"))
generator = ArgumentGenerator(recipes, api.name, api.callee)
rows = slice_caller_arguments(generator, api.short_name, signature)
results["caller_arguments"] = [f"{argument.name}={argument.value}" for row in rows for argument in row]
address = (LiveParameter("master_addr", "str"),)
results["address_arguments"] = generator.generate_arguments(address, 4, False, {"master_addr": ['"name"']})
results["blocked"] = run_in_isolation(compute_then_block)
results["tcp_store"] = run_in_isolation(construct_tcp_store)
generator = CallGenerator(LiveApi("torch.fx.Graph.lint"), recipes, environment)
results["slices"] = carve_slices(generator, "lint", "Graph")
results["carved"] = carve_workloads(generator, "lint", "Graph")

generator = ScenarioGenerator(LiveApi("torch.distributed.elastic.metrics.publish_metric"), recipes, environment, [], [])
calls = build_delegation_calls(generator.api, generator.generate_recipe_calls()[:1])
results["delegation"] = [case.body for case, _ in generator.observe_calls("basic", calls)]
generator = CallGenerator(LiveApi("torch.fx.Graph.create_node"), recipes, environment)
workload = ("unused = 1", "graph = torch.fx.Graph()", "node = graph.call_function(torch.neg, (2,))")
results["replayed"] = [call.source for call in run_in_isolation(iter_replayed_calls, generator, workload)]
for name in ("torch._meta_registrations.meta_angle_out", "torch.fx.graph._PyTreeInfo._replace"):
    signatures = CallGenerator(LiveApi(name), recipes, environment).signatures
    results[f"signatures of {name}"] = [[f"{item.name}: {item.annotation}" for item in row] for row in signatures]
generator = ArgumentGenerator(recipes, "example", torch.nn.modules.utils._reverse_repeat_tuple)
generator.add_observed_value("t", "(1, 0)")
results["observed_kind"] = generator.generate_values(LiveParameter("t"))
host_names = ("torch.backends.cudnn.is_available", "torch.get_num_threads")
results["host"] = [generate_host_tests(LiveApi(name), recipes, environment) for name in host_names]
print(json.dumps(results))
"""
UPSTREAM_TEST_SOURCE = """
from torch.fx import Graph
from some_package import load_graph

class TestGraph(TestCase):
    def setUp(self):
        self.g = Graph()

    def test_lint(self):
        unrelated = [1, 2]
        a = self.g.placeholder("x")
        self.assertEqual(a.op, "placeholder")
        self.assertIsNone(self.g.lint())

    def test_other_package(self):
        load_graph().lint()

    def test_path(self):
        self.g.placeholder("data/graph")
        self.g.lint()

    def test_forbidden_call(self):
        self.g.cuda()
        self.g.lint()
"""
EXPECTED_FRAGMENTS = {
    # An abstract method, through an implementation.
    "torch.distributed.checkpoint.staging.AsyncStager.stage": "BlockingAsyncStager(",
    # A stub for an abstract parameter, and a factory for the receiver.
    "torch.distributed.elastic.rendezvous.dynamic_rendezvous.DynamicRendezvousHandler.get_run_id": "MinimalRendezvous",
    # A call that populates the receiver, and a context manager that sets a global.
    "torch.fx.graph._FindNodesLookupTable.remove": "lookup_table.insert(node)",
    "torch.fx.traceback.has_preserved_node_meta": "enter_context(self, torch.fx.traceback.preserve_node_meta())",
    # An argument that is read from the receiver's setup.
    "torch.fx.passes.shape_prop.ShapeProp.run_node": "list(traced.graph.nodes)[1]",
    "torch.distributed.is_torchelastic_launched": 'patch_dict(self, os.environ, {"TORCHELASTIC_RUN_ID": "1"})',
    "torch.distributed.get_backend": "init_single_rank_group(self)",
    # Captured inputs: a receiver's history, a value that differs between runs, and a parameter without a type.
    "torch.distributed.checkpoint.LoadPlanner.resolve_tensor": 'StorageMeta(save_id="id1", load_id="id2")',
    "torch.nn.Module._named_members": "lambda module: module._parameters.items()",
    "torch._guards.TracingContext": "TracingContext(fake_mode)",
    "torch._utils._unflatten_dense_tensors": "produced = torch._utils._flatten_dense_tensors(tensors)",
    # Use cases: a function that pickle calls, a call in place of its statement, and the kind of an untyped argument.
    "torch._utils._rebuild_tensor_v3": "torch.TypedStorage(wrap_storage=",
    "torch.fx.experimental.symbolic_shapes._advise_is_size": "count = shape_env.create_unbacked_symint()",
    "torch.nn.modules.utils._reverse_repeat_tuple": "_reverse_repeat_tuple((1, 0), 2)",
    # An effect on a variable of another module, in a mode that the docstring quotes.
    "torch.compiler.set_stance": 'eval_frame._stance.stance, "force_eager"',
    # A global setting, a module variable, and an environment variable that an argument names.
    "torch.is_deterministic_algorithms_warn_only_enabled": "use_deterministic_algorithms(True, warn_only=True)",
    "torch.utils.data.get_worker_info": '"_worker_info", worker_info)',
    "torch.distributed.elastic.utils.api.get_env_variable_or_raise": 'os.environ, {"name": "1"}',
    # The recipe of a subclass, a legacy tensor type, and the signature of the function that gets `*args`.
    "torch.storage._StorageBase.clone": ".untyped_storage()",
    "torch.ByteTensor.dim_order": ".to(torch.uint8)",
    "torch.compiler.compile": 'backend="eager"',
    # The module's own instance of an abstract class.
    "torch.fx.graph_module._format_import_block": "importer.sys_importer",
    # A context manager as the receiver, and an address that is only stored.
    "torch.autograd.profiler.record_function._call_end_callbacks_on_future": "enter_context(self, record_function)",
    "torch.distributed.elastic.rendezvous.RendezvousParameters": '"localhost"',
    # A member of an enumeration, and a function of a module that another function shadows.
    "torch.fx.experimental.symbolic_shapes.DimDynamic.STATIC": '(result.name, result.value), ("STATIC", 2)',
    "torch.autograd.gradcheck._as_tuple": 'importlib.import_module("torch.autograd.gradcheck")',
    # Arguments that would hide a swap if they were equal.
    "torch.distributed.checkpoint.utils._element_wise_sub": "([2, 2], [1, 0])",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    test_directory = tmp_path_factory.mktemp("upstream_tests")
    (test_directory / "test_graph.py").write_text(UPSTREAM_TEST_SOURCE, encoding="utf-8")
    request = json.dumps([load_recipes(), list(EXPECTED_FRAGMENTS), str(test_directory)])
    process = subprocess.run([sys.executable, "-c", SEARCH_SCRIPT], input=request, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.parametrize("api", EXPECTED_FRAGMENTS)
def test_basic_case_has_expected_setup(results, api):
    assert EXPECTED_FRAGMENTS[api] in results[api]


def test_only_safe_statements_are_sliced_from_upstream_tests(results):
    expected_lines = ["self_g = torch.fx.Graph()", 'a = self_g.placeholder("x")', "site_result = self_g.lint()"]
    assert results["slices"] == [expected_lines]


def test_carved_slice_is_reduced_and_renamed(results):
    assert results["carved"] == [["graph = torch.fx.Graph()", "site_result = graph.lint()"]]


def test_option_is_sliced_from_caller(results):
    assert "no_dist=True" in results["caller_arguments"]


def test_registered_function_gets_types_of_operator_schema(results):
    assert results["signatures of torch._meta_registrations.meta_angle_out"] == [["self: Tensor", "out: Tensor"]]


def test_variadic_keywords_get_first_field_and_unknown_name(results):
    expected_signatures = [["orig_args: list[str]"], [], ["unknown: int"]]
    assert results["signatures of torch.fx.graph._PyTreeInfo._replace"] == expected_signatures


def test_untyped_parameter_gets_only_observed_kind_of_literal(results):
    assert results["observed_kind"] == ["(1, 0)", "[1, 2]"]


def test_address_parameter_gets_no_value(results):
    assert results["address_arguments"] == []


def test_tcp_store_is_blocked_in_isolation(results):
    assert results["tcp_store"] == ["refused by npubook: TCPStore"]


def test_process_exits_when_blocked_but_not_while_computing(results):
    assert results["blocked"] == ["computed"]


def test_mock_records_chained_calls_of_collaborator(results):
    (body,) = results["delegation"]
    assert body[-2:] == [
        'mock_get_stream.assert_called_once_with("name")',
        'mock_get_stream.return_value.add_value.assert_called_once_with("metric_name", 2)',
    ]


def test_replay_reads_receiver_and_arguments_from_spy(results):
    source, interrupted_source = results["replayed"]
    assert "side_effect=InterruptedError) as spy, self.assertRaises(InterruptedError):" in interrupted_source
    assert "unused" not in source
    assert "as spy:\n    graph.call_function(torch.neg, (2,))\ngraph = spy.call_args.args[0]\n" in source
    assert 'graph.create_node("call_function", target, args' in source


def test_host_fact_is_tested_only_against_its_source(results):
    python_result, native_result = results["host"]
    assert 'mock.patch.object(torch._C, "_has_cudnn", value)' in python_result["code"]
    assert native_result is None
