"""The parts of the search that target surviving mutants: written state, derived inputs and restored classes."""

import ast

import pytest

pytest.importorskip("torch")

from npubook.generation.client import load_recipes
from npubook.runtime.preloading import preload_lazy_state
from npubook.runtime.testgen.api_body import ApiBody, is_check_call
from npubook.runtime.testgen.assertions import Assertion
from npubook.runtime.testgen.call_spec import ArgumentSpec, CallSpec
from npubook.runtime.testgen.cases import CandidateCase
from npubook.runtime.testgen.class_patches import restore_patched_classes
from npubook.runtime.testgen.executor import SnippetEnvironment, run_in_isolation
from npubook.runtime.testgen.feedback.edits import iter_integer_edits
from npubook.runtime.testgen.feedback.source_mutants import generate_mutants
from npubook.runtime.testgen.feedback.stored_values import StoreSite, add_store_assertions, find_store_site
from npubook.runtime.testgen.inputs.candidates import CallGenerator
from npubook.runtime.testgen.inputs.recipes import Recipes
from npubook.runtime.testgen.live_api import LiveApi
from npubook.runtime.testgen.offloading import iter_offload_assertions
from npubook.runtime.testgen.setup_search.hill_climbing import iter_climbed_calls
from npubook.runtime.testgen.variations import iter_converted_calls

TENSOR = "torch.tensor([1.0, 2.0]).to(device_type)"


@pytest.fixture(scope="module")
def recipes():
    preload_lazy_state()  # the imports would count towards the CPU limit of a trial call
    return Recipes(load_recipes())


@pytest.fixture
def environment(recipes):
    return SnippetEnvironment(recipes.data["helpers"])


def build_call(function, **values):
    return CallSpec(function, tuple(ArgumentSpec(name, value) for name, value in values.items()))


def build_case(*lines):
    return CandidateCase("basic", lines, ("value",), ("noop",))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("self.table[key] = 1", StoreSite("self", ".table", "key")),
        ("del cache.entries[make_key()]", StoreSite("cache", ".entries")),
        ("result.meta.count += 1", StoreSite("result", ".meta.count")),
        ("self.names.add(name)", StoreSite("self", ".names", "name")),
        ("total = 1", None),
        ("get_table().size = 1", None),
    ],
)
def test_store_site_is_part_of_variable(source, expected):
    assert find_store_site(ast.parse(source).body[0]) == expected


def test_surviving_assignment_gets_assertion(environment):
    body = ApiBody(LiveApi("torch._utils._rebuild_parameter"))
    survivors = frozenset(mutant for mutant in generate_mutants(body) if mutant.operator == "delete statement")
    case = build_case(
        "hooks = collections.OrderedDict()", "result = torch._utils._rebuild_parameter(torch.ones(1), True, hooks)"
    )

    cases, remaining = add_store_assertions(body, environment, [case], [case], survivors)

    assert [item.body[2:] for item in cases] == [("self.assertIs(result._backward_hooks, hooks)",)]
    assert (len(survivors), remaining) == (1, frozenset())


def test_hill_climbing_satisfies_shape_checks(recipes, environment):
    generator = CallGenerator(LiveApi("torch._meta_registrations._pad2d_common"), recipes, environment)
    (call,) = run_in_isolation(iter_climbed_calls, generator)
    assert len(ast.literal_eval(call.argument_sources[1])) == 4


def test_integer_edits_change_list_items_and_no_index():
    body = ApiBody(LiveApi("torch._meta_registrations._pad2d_common"))
    calls = iter_integer_edits(body, build_call("f", padding="[1, 2]", node="nodes[1]", x=TENSOR))
    assert [call.argument_sources[:2] for call in calls] == [
        [padding, "nodes[1]"] for padding in ("[9, 2]", "[1, 9]", "[-9, 2]", "[1, -9]")
    ]


def test_converted_tensor_keeps_all_inputs_on_cpu():
    calls = list(iter_converted_calls(build_call("f", x=TENSOR, y=TENSOR), ["{it}.to_sparse()"]))
    assert [(call.source.count(".to_sparse()"), call.uses_device) for call in calls] == [(1, False)] * 2


@pytest.mark.parametrize(("function", "expected_count"), [("torch.Tensor.cpu", 1), ("torch.clone", 0)])
def test_only_copy_to_cpu_gets_device_assertion(environment, function, expected_count):
    assertions = [Assertion("shape", "result.shape", "", tensor_expression="result")]
    offloads = run_in_isolation(iter_offload_assertions, environment, build_call(function, x=TENSOR), assertions)
    assert [item.line for item in offloads] == ['self.assertEqual(result.device.type, "cpu")'] * expected_count


def test_patched_class_is_restored(environment):
    case = build_case('setattr(torch.nn.Tanh, "forward", abs)', 'setattr(torch.nn.Tanh, "tag", 1)')
    assert restore_patched_classes(environment, case).body[:2] == (
        'self.addCleanup(setattr, torch.nn.Tanh, "forward", torch.nn.Tanh.forward)',
        'self.addCleanup(delattr, torch.nn.Tanh, "tag")',
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("torch.Tensor.is_shared", True),
        *((name, False) for name in ("torch.nn.Module.xpu", "torch.nn.Module.cuda", "torch.xpu.Stream.wait_event")),
    ],
)
def test_only_method_without_npu_form_is_tested_on_cpu(recipes, name, expected):
    assert recipes.is_tested_on_cpu(LiveApi(name)) is expected


def test_check_calls_are_torch_assertions_only():
    names = ["torch._check", "torch._check_is_size", "self._check_frozen", "_check_box_overlap"]
    assert list(map(is_check_call, names)) == [True, True, False, False]


def test_inner_function_does_not_hide_unconditional_raise():
    assert ApiBody(LiveApi("torch.Tensor.reinforce")).always_raises
