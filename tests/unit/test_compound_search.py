"""The searches for the last surviving mutants: tensor edits, immutable inputs, nested state and shared variables."""

import re
from collections import namedtuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")

import torch

from npubook.generation.client import load_recipes
from npubook.runtime.testgen.api_body import ApiBody
from npubook.runtime.testgen.call_spec import ArgumentSpec, CallSpec
from npubook.runtime.testgen.cases import CandidateCase
from npubook.runtime.testgen.executor import SnippetEnvironment, SnippetExecutor, map_in_isolation
from npubook.runtime.testgen.feedback.injection.records import is_immutable_record, rebuild_record
from npubook.runtime.testgen.feedback.shared_variables import add_variable_cleanups, select_named_variables
from npubook.runtime.testgen.feedback.source_mutants import generate_mutants
from npubook.runtime.testgen.feedback.state_differences import list_differing_lines
from npubook.runtime.testgen.feedback.tensor_edits import has_tensor_input, iter_tensor_edits, list_neighbour_shapes
from npubook.runtime.testgen.feedback.values import iter_enclosing_sequences
from npubook.runtime.testgen.global_state import iter_variable_accessors
from npubook.runtime.testgen.inputs.definitions import find_required_type
from npubook.runtime.testgen.live_api import LiveApi
from npubook.runtime.testgen.tensor_properties import iter_tensor_property_assertions
from npubook.runtime.testgen.varying_results import generate_varying_result_case, infer_pattern

MATRIX = "torch.tensor([[1.0, 2.0], [3.0, 4.0]]).to(device_type)"
Range = namedtuple("Range", ["start", "stop", "step"], defaults=[1])


@pytest.fixture
def environment():
    return SnippetEnvironment(load_recipes()["helpers"])


def build_case(*lines):
    return CandidateCase("basic", lines, ("value",), ("noop",))


def test_neighbour_shapes_change_one_dimension_or_the_rank():
    shapes = list_neighbour_shapes((2, 3))
    assert {(3, 3), (2, 4), (), (3,), (2, 3, 2), (1, 3), (2, 0)} <= set(shapes)
    assert (2, 3) not in shapes


def test_tensor_edits_change_each_input_and_equal_inputs_together(environment):
    call = CallSpec("torch.add", (ArgumentSpec("a", "x"), ArgumentSpec("b", MATRIX)), (f"x = {MATRIX}",))
    descriptions = set()
    for edited in iter_tensor_edits(environment, call, [torch.int64]):
        executor = SnippetExecutor(environment)
        executor.run_lines(edited.setup_lines)
        a, b = map(executor.eval_expression, edited.argument_sources)
        descriptions.add((tuple(a.shape), tuple(b.shape), a.is_contiguous(), b.dtype))
    assert has_tensor_input(call)
    assert {
        ((2, 3), (2, 2), True, torch.float32),
        ((2, 3), (2, 3), True, torch.float32),
        ((2, 2), (2, 2), False, torch.float32),
        ((2, 2), (2, 2), True, torch.int64),
    } <= descriptions


def test_sequence_encloses_only_a_single_item():
    assert list(iter_enclosing_sequences("x = 1\nx", True)) == ["x = 1\n(x, x)", "x = 1\n(x,)"]
    assert not list(iter_enclosing_sequences("[1]", False))


@pytest.mark.parametrize(
    ("name", "expected"), [("stop", "bounds = Range(0, size)"), ("step", "bounds = Range(0, 4, step=size)")]
)
def test_immutable_record_gets_field_in_its_constructor(name, expected):
    call = CallSpec("len", (), ("bounds = Range(0, 4)", "items = [bounds]"))
    assert is_immutable_record(Range(0, 4))
    assert rebuild_record(call, "bounds", Range(0, 4), name, "size = 2\nsize").setup == (
        "size = 2",
        expected,
        "items = [bounds]",
    )


def test_record_from_factory_is_not_rebuilt():
    assert rebuild_record(CallSpec("len", (), ("bounds = parse(0, 4)",)), "bounds", Range(0, 4), "stop", "2") is None


def test_callee_decides_type_of_untyped_parameter():
    function = torch._utils._rebuild_device_tensor_from_numpy
    assert [find_required_type(function, name) for name in ("data", "dtype")] == ["ndarray", ""]


def test_requires_grad_is_asserted_only_if_body_sets_it():
    tensor = torch.ones(2, requires_grad=True)
    setter, other = (
        ApiBody(LiveApi(f"torch._utils.{name}")) for name in ("_rebuild_tensor_v2", "_flatten_dense_tensors")
    )
    assert [item.line for item in iter_tensor_property_assertions(setter, "result", [tensor])] == [
        "self.assertIs(result[0].requires_grad, True)"
    ]
    assert not list(iter_tensor_property_assertions(other, "result", tensor))


def test_nested_difference_of_mutant_is_asserted(environment):
    body = ApiBody(LiveApi("torch._utils._set_obj_state"))
    mutants = [item for item in generate_mutants(body) if item.operator == "delete statement"]
    case = build_case(
        "tree = {'leaves': [types.SimpleNamespace()]}", "torch._utils._set_obj_state(tree['leaves'][0], {'size': 3})"
    )
    results = map_in_isolation(lambda item: list_differing_lines(body, environment, mutants, item), [case], bool, 1)
    assert results == [['self.assertEqual(tree["leaves"][0].size, 3)']]


def test_only_case_that_changes_shared_variable_gets_cleanup(environment):
    api = LiveApi("torch.autograd.profiler.KinetoStepTracker.init_step_count")
    accessors = select_named_variables(ApiBody(api), iter_variable_accessors(api))
    writer, reader = build_case(f'{api.name}("trainer")'), build_case(f"{api.parent_name}.current_step()")
    cleaned_writer, cleaned_reader = add_variable_cleanups(environment, accessors, [writer, reader])
    assert cleaned_writer.body[0] == f"patch_dict(self, {api.parent_name}._step_dict)"
    assert cleaned_reader == reader


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (["0AF3", "9B11"], "^[0-9A-F]{4}$"),
        (["run.12", "run.13"], "^run[.][0-9]+$"),
        (["ab-1", "ab"], None),
        (["/tmp/a", "/tmp/b"], None),
    ],
)
def test_pattern_is_narrowest_common_format(samples, expected):
    assert infer_pattern(samples) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("09aFz-._:(", max_size=5), min_size=1, max_size=3))
def test_pattern_matches_all_samples(samples):
    pattern = infer_pattern(samples)
    assert pattern is None or all(re.fullmatch(pattern, sample) for sample in samples)


def test_only_result_that_differs_between_calls_gets_format_case(environment):
    (case,) = generate_varying_result_case(environment, CallSpec("os.urandom(8).hex", ()))
    assert 'self.assertRegex(result, "^[0-9a-f]{16}$")' in case.body
    assert not list(generate_varying_result_case(environment, CallSpec("str", ())))
