"""A finished test has a minimal setup, no accidental expectation, and a name that is true of its body."""

import ast
import functools

import pytest

from npubook.runtime.testgen.assertions import build_line_assertions
from npubook.runtime.testgen.cases import CandidateCase
from npubook.runtime.testgen.executor import SnippetEnvironment
from npubook.runtime.testgen.feedback.branch_names import Condition
from npubook.runtime.testgen.naming import name_case
from npubook.runtime.testgen.refinement.call_features import observe_call
from npubook.runtime.testgen.refinement.expectations import (
    iter_copy_assertions,
    iter_evaluated_inputs,
    iter_shared_symbols,
    iter_state_assertions,
    iter_symbolic_comparisons,
)
from npubook.runtime.testgen.refinement.renaming import finalize_names
from npubook.runtime.testgen.refinement.simplification import _list_removable_keywords, _remove_from_setup
from npubook.runtime.testgen.refinement.tracing import run_test_body
from npubook.runtime.testgen.refinement.variables import rename_variable, rename_variables
from npubook.runtime.testgen.shared_setup import extract_shared_setup

TABLE_SOURCE = """\
class Table(dict):
    def load(self, items=(), strict=True):
        return list(items)"""
BASIC_BODY = "table = Table()\n\nresult = table.load([1, 2])\n\nself.assertEqual(len(result), 2)"


@pytest.fixture(scope="module")
def environment():
    return SnippetEnvironment({"Table": TABLE_SOURCE})


def build_case(source, label="", outcome="returns_expected_list", scenario="branch"):
    body = tuple(source.split("\n"))
    return name_case("load", CandidateCase(scenario, body, (), (), subject="ValueError", label=label, outcome=outcome))


def build_names(environment, *cases):
    cases = {f"test_{index}": case for index, case in enumerate(cases)}
    calls = {name: observe_call(environment, case) for name, case in cases.items()}
    return list(finalize_names(cases, calls, local_names={"k", "t", "count"}))


@pytest.mark.parametrize(
    ("old_text", "new_text", "label", "expected"),
    [
        ("[1, 2]", "[1, 2], False", "when_k_not_in_cache", "with_strict_false"),
        ("[1, 2]", "[]", "with_negative_items", "with_empty_items"),
        ("[1, 2]", "[1, None]", "", "with_none_in_items"),
        ("[1, 2]", "Table()", "", "with_dict_subclass_items"),
        ("[1, 2]", "", "", "without_items"),
        ("[1, 2]", "[3, 4]", "when_t_is_none", "with_other_items"),
        ("Table()", "Table()\ntable.clear()", "with_other_table", "after_clear"),
        ("Table()", "Table()\ntable.load()", "", "on_second_call"),
        ("Table()", "Table()\ntable.cache = {}", "", "with_empty_cache"),
        ("Table()", "Table(frozen=True)", "", "with_frozen_true"),
        ("table = Table()", "source = dict(mode=1)\ntable = Table(source)", "with_mode", "with_other_table"),
    ],
)
def test_name_has_difference_of_final_body(environment, old_text, new_text, label, expected):
    case = build_case(BASIC_BODY.replace(old_text, new_text), label)
    assert build_names(environment, build_case(BASIC_BODY), case)[1] == f"test_load_{expected}"


@pytest.mark.parametrize(
    ("outcome", "assertion", "expected"),
    [
        ("updates_cache", "self.assertEqual(table.cache, {1: 2})", "updates_cache"),
        ("updates_cache", "self.assertEqual(table.ranges[1], 2)", "updates_ranges"),
        ("returns_Plan", "self.assertIsInstance(result, Plan)", "returns_plan"),
        ("returns_Plan", "self.assertEqual(result.size, 2)", "returns_expected_values"),
        ("returns_expected_list", "self.assertEqual(result, [1, 2])", "returns_input_unchanged"),
    ],
)
def test_name_has_only_asserted_outcome(environment, outcome, assertion, expected):
    case = build_case(BASIC_BODY.replace("self.assertEqual(len(result), 2)", assertion), outcome=outcome)
    assert build_names(environment, case) == [f"test_load_{expected}"]


@pytest.mark.parametrize(
    ("arguments", "outcome", "expected"),
    [
        ("[]", "raises_when_count_is_0", "rejects_empty_items"),
        ("2", "raises_when_items_is_not_list", "raises_when_items_is_not_list"),
        ("[], False", "raises_ValueError", "raises_value_error_with_strict_false"),
    ],
)
def test_error_name_blames_only_single_difference(environment, arguments, outcome, expected):
    source = f"table = Table()\n\nwith self.assertRaises(ValueError):\n    table.load({arguments})"
    case = build_case(source, outcome=outcome, scenario="raises")
    assert build_names(environment, build_case(BASIC_BODY), case)[1] == f"test_load_{expected}"


def test_main_use_precedes_empty_result(environment):
    empty_case = build_case(BASIC_BODY.replace("[1, 2]", "[]"), outcome="returns_empty_list", scenario="basic")
    names = build_names(environment, empty_case, build_case(BASIC_BODY))
    assert names == ["test_load_returns_expected_list", "test_load_returns_empty_list_with_empty_items"]


def test_condition_on_equally_named_operands_is_no_tautology():
    assert Condition(ast.parse("a.ndim != b.ndim", mode="eval").body, True).words == "ndim_differs"


def test_optional_constructor_keywords_are_removable():
    body = ("plan = torch.fx.Plan(keys=[1, 2], offsets=offsets, device=device_type)", "", "run(plan, keys=[1, 2])")
    assert _list_removable_keywords("test_run", body) == ["keys=[1, 2]", "offsets=offsets"]
    assert _list_removable_keywords("test_run_with_keys", body) == ["offsets=offsets"]
    reduced = ("plan = torch.fx.Plan(offsets=offsets, device=device_type)", *body[1:])
    assert _remove_from_setup(body, "keys=[1, 2]") == reduced


@pytest.mark.parametrize(
    ("iter_replacements", "source", "expected"),
    [
        (iter_shared_symbols, 'size = sympy.Symbol("s0")\ns0 = sympy.Symbol("s0")', "s0 = size"),
        (
            functools.partial(iter_state_assertions, reference=["self.assertEqual(set(queue.items), {2})"]),
            "queue = types.SimpleNamespace(items=[])\nresult = False\nself.assertIs(result, False)",
            "self.assertEqual(set(queue.items), set())",
        ),
        (iter_evaluated_inputs, "expr = sympy.Ne(2, 1)", "expr = sympy.true"),
        (
            iter_symbolic_comparisons,
            'result = sympy.Symbol("s1")\nsizes = {sympy.Symbol("s0"): 4, result: 5}\n'
            'self.assertEqual({str(key): str(value) for key, value in sizes.items()}, {"s0": "4", "s1": "5"})',
            "self.assertEqual(sizes[result], 5)",
        ),
        (
            iter_copy_assertions,
            "x = [torch.tensor([2.0])]\n\nresult = copy.deepcopy(x)\nself.assertEqual(result[0], torch.tensor([2.0]))",
            "self.assertNotEqual(result[0].untyped_storage().data_ptr(), x[0].untyped_storage().data_ptr())",
        ),
    ],
)
def test_first_replacement_states_contract(environment, iter_replacements, source, expected):
    body = tuple(source.split("\n"))
    with run_test_body(environment, body) as executor:
        assert next(iter_replacements(executor, body))[1].endswith(expected)


def test_shared_setup_returns_variable_of_block():
    setup = ("with Writer() as writer:", f"    writer.save({'0' * 200})", "reader = Reader()", "")
    bodies = extract_shared_setup({"test_a": (*setup, "reader.load()"), "test_b": (*setup, "reader.load(writer)")})
    assert bodies["make_reader"][-1] == "return reader, writer"


def test_stack_trace_is_not_asserted():
    text = 'The call has failed:\n  File "runner.py", line 3, in main\n    dispatch_task(name)'
    assert [item.line for item in build_line_assertions("text", text)] == [
        'self.assertIn("The call has failed:", text)'
    ]


def test_only_references_to_variable_are_renamed():
    source = 'weight = f("é", weight=1)\ng(weight, "weight", x.weight, weight=weight)'
    assert rename_variable(source, "weight", "w") == 'w = f("é", weight=1)\ng(w, "weight", x.weight, weight=w)'


def test_variable_that_holds_no_tensor_is_not_named_like_one(environment):
    case = build_case("weight = torch.fx.Graph()\ntuple_value = (weight,)\n\nresult = Table().load(tuple_value)")
    renamed = rename_variables({"test": case}, {"test": observe_call(environment, case)})
    assert renamed["test"].body[:2] == ("weight_graph = torch.fx.Graph()", "items = (weight_graph,)")
