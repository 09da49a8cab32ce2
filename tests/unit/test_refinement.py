"""The rewriting of generated test bodies, and the words for their names."""

import ast

import pytest
import sympy

from npubook.runtime.testgen.attempts import CallAttempt
from npubook.runtime.testgen.call_spec import ArgumentSpec, CallSpec
from npubook.runtime.testgen.cases import CandidateCase, build_error_case
from npubook.runtime.testgen.feedback.branch_names import Condition
from npubook.runtime.testgen.file_docstring import describe_purpose
from npubook.runtime.testgen.import_order import format_imports
from npubook.runtime.testgen.naming import describe_difference, name_case
from npubook.runtime.testgen.refinement.expectations import format_with_variables
from npubook.runtime.testgen.refinement.folding import fold_cases
from npubook.runtime.testgen.refinement.repetition import trim_assertions
from npubook.runtime.testgen.refinement.simplification import rewrite_body

DICT_PATCH = ("patch_dict(self, registry)",)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ((*DICT_PATCH, "clear()"), ("patch_dict(self, registry)", "clear()")),
        ((*DICT_PATCH, "patch_dict(self, registry, values)"), ("patch_dict(self, registry, values)",)),
        (
            ("state = {}", "state[3] = 4", "state[5] = 6", "run(state)"),
            ("state = {3: 4, 5: 6}", "run(state)"),
        ),
        (
            ("env = Env()", "env.add()", "env = Env()", "", "env.run()"),
            ("other_env = Env()", "other_env.add()", "env = Env()", "", "env.run()"),
        ),
        (("other_item = Item()", "run(other_item)"), ("item = Item()", "run(item)")),
        (
            ("with self.assertRaises(KeyError) as caught:", "    run()"),
            ("with self.assertRaises(KeyError):", "    run()"),
        ),
        (("first = Env()", "env = first", "env.run()"), ("first = Env()", "first.run()")),
        (("self.assertIs(isinstance(x, Sub), False)",), ("self.assertNotIsInstance(x, Sub)",)),
        (("kwargs = {}", "", "run(1, kwargs=kwargs)"), ("run(1, kwargs={})",)),
        (("env = Env()", "size = env.create().node.expr"), ("env = Env()", "env.create()")),
        (("env = Env()", "size = env.create()", "env.freeze()"), ("env = Env()", "env.create()", "env.freeze()")),
        (('self.assertEqual(store.get("a") if store.check() else None, 1)',), ('self.assertEqual(store.get("a"), 1)',)),
    ],
)
def test_verbose_construct_is_rewritten(body, expected):
    assert rewrite_body(body) == expected


def test_inspected_dict_keeps_its_variable():
    body = ("memo = {}", "", "fill(memo)", "self.assertEqual(len(memo), 1)")
    assert rewrite_body(body) == body


@pytest.mark.parametrize(
    ("source", "outcome", "expected"),
    [
        ("dtype.is_signed or dtype.is_complex", False, "dtype_is_not_signed_and_dtype_is_not_complex"),
        ("len(node.users) > 0", True, "users_is_not_empty"),
        ("is_scripting()", True, "is_scripting"),
        ("self._hooks is not None", True, "hooks_is_not_None"),
    ],
)
def test_condition_words_state_whole_cause(source, outcome, expected):
    assert Condition(ast.parse(source, mode="eval").body, outcome).words == expected


@pytest.mark.parametrize(
    ("old_value", "new_value", "expected"),
    [("{}", "-1", "with_numeric_state"), ("2", "-1", "with_negative_state"), ("2", "[1]", "with_list_state")],
)
def test_difference_names_kind_of_value(old_value, new_value, expected):
    reference = CallSpec("load", (ArgumentSpec("state", old_value),))
    assert describe_difference(reference.bind_argument("state", new_value), reference).words == expected


@pytest.mark.parametrize(
    "source",
    ["2 * size - 1", "size < 10", "sympy.Lt(2, size)", "{size: 4}", "[(source, size + 1)]", "(sympy.Eq(size, 4),)"],
)
def test_symbolic_value_is_written_with_variables(source):
    variables = {"size": sympy.Symbol("s77", integer=True), "source": object()}
    assert format_with_variables(eval(source, {"sympy": sympy, **variables}), variables) == source


def test_symbol_without_variable_has_no_source():
    with pytest.raises(LookupError):
        format_with_variables([sympy.Symbol("s0") + 1], {})


def test_only_vaguely_labelled_calls_on_one_setup_are_folded():
    def build_case(argument, label):
        body = ("table = Table()", "", f"result = table.get({argument})", "", f"self.assertEqual(result, {argument})")
        return CandidateCase("branch", body, ("value",), (), label=label, outcome="returns_expected_number")

    boundary_case = build_case(0, "with_zero_key")
    folded, other = fold_cases([build_case(2, ""), boundary_case, build_case(5, "with_other_key")])
    assert folded.body[2:] == ("self.assertEqual(table.get(2), 2)", "self.assertEqual(table.get(5), 5)")
    assert (folded.outcome, other) == ("returns_expected_values", boundary_case)


def test_imports_are_merged_and_sorted_in_blocks():
    statements = ["from torch.nn import init, Linear", "import torch, os", "from torch.nn import ReLU", "import os"]
    assert format_imports(statements) == "import os\n\nimport torch\nfrom torch.nn import Linear, ReLU, init"


def build_named_case(label, *body, outcome="returns_expected_list", scenario="branch"):
    return name_case("load", CandidateCase(scenario, body, ("value",), (), label=label, outcome=outcome))


def test_repeated_and_implied_assertions_are_trimmed():
    shared = ('self.assertEqual(result.op, "call")', "self.assertIs(result.graph, graph)")
    own = ("self.assertEqual(result.args, (1, 2))", "self.assertEqual(len(result.args), 2)")
    bodies = {"first": ("", *shared), "second": ("", *shared, *own), "third": ("", *shared)}
    cases = {name: build_named_case("", *body) for name, body in bodies.items()}
    assert trim_assertions(cases, bodies) == bodies | {"second": ("", own[0])}


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        (["dedicated"], "No test dedicated to this API was found"),
        (["verbose", "strict"], "that covers `verbose`, so this file is added."),
        (["strict"], "This file is added so that the NPU test suite"),
    ],
)
def test_docstring_gives_reason_that_cases_support(gaps, expected):
    case = CandidateCase("parameter", ("run(verbose=True)",), ("value",), (), subject="verbose")
    purpose = describe_purpose([case], gaps, is_abstract=False)
    assert expected in purpose
    assert purpose.endswith("The cases check the result and the parameter `verbose`.")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("load expects a list of the items, but got 2", "reports_expects_list_of_items"),
        ("the batch number of src and tgt must be equal", "raises_ValueError"),
        ("the version is supported only in", "raises_ValueError"),
    ],
)
def test_error_name_is_complete_phrase(message, expected):
    assert build_error_case(CallAttempt(CallSpec("load", ()), "ValueError"), message).outcome == expected
