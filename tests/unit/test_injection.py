"""The static parts of the search with injected state: data flow, inferred values, and the check of annotations."""

import ast
import types
from collections.abc import Sequence
from unittest import mock

import pytest

pytest.importorskip("torch")

from npubook.generation.client import load_recipes
from npubook.runtime.testgen.call_spec import ArgumentSpec, CallSpec
from npubook.runtime.testgen.feedback.branch_names import Condition, convert_to_membership
from npubook.runtime.testgen.feedback.injection.data_flow import DataFlow, get_access_path
from npubook.runtime.testgen.feedback.injection.inferred_values import (
    ValueInference,
    get_value_name,
    is_untyped_placeholder,
)
from npubook.runtime.testgen.feedback.injection.search import has_tensor_double, is_forced_error
from npubook.runtime.testgen.inputs.arguments import ArgumentGenerator
from npubook.runtime.testgen.inputs.recipes import Recipes
from npubook.runtime.testgen.literals import format_literal
from npubook.runtime.testgen.live_api import LiveParameter
from npubook.runtime.testgen.plausibility import matches_annotation
from npubook.runtime.testgen.refinement.simplification import rewrite_body

SOURCE = """
def summarize(shelf, sink, host):
    entries = shelf.entries
    total = 0
    for title, entry in entries.items():
        if getattr(entry, "is_listed", False):
            total += entry.copies * 3
    sink.report(total)
    return [tag.upper() for tag in shelf.tags], host.strip()
"""


def infer_source(path):
    flow = DataFlow(ast.parse(SOURCE).body[0])
    return ValueInference(flow, ArgumentGenerator(Recipes(load_recipes()), "summarize", None)).list_values(path)


def evaluate_source(source):
    *statements, expression = source.split("\n")
    namespace = {"types": types, "mock": mock}
    exec("\n".join(statements), namespace)
    return eval(expression, namespace)


def test_locals_and_loop_variables_are_expressed_by_parameters():
    root = ast.parse(SOURCE).body[0]
    condition = DataFlow(root).expand_locals(next(node.test for node in ast.walk(root) if isinstance(node, ast.If)))
    assert ast.unparse(condition) == "list(shelf.entries.values())[0].is_listed"
    assert get_access_path(condition) == "shelf.entries[].is_listed"


def test_inferred_doubles_run_every_statement_of_function():
    namespace = {}
    exec(SOURCE, namespace)
    shelf, sink = (evaluate_source(infer_source(name)[-1]) for name in ("shelf", "sink"))
    assert namespace["summarize"](shelf, sink, "")[0] == ["TAG"]
    assert isinstance(shelf, types.SimpleNamespace)
    sink.report.assert_called_once_with(6)


def test_host_parameter_gets_no_inferred_value():
    assert infer_source("host") == []


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ([], bool, False),
        (2, str | None, False),
        ([1, "a"], Sequence[int], False),
        (2, float, True),
        ((1, 2), list[int], True),
        (types.SimpleNamespace(), dict, True),
        (2, "Unresolved", True),
    ],
)
def test_annotation_rejects_only_values_of_another_kind(value, annotation, expected):
    assert matches_annotation(value, annotation) is expected


def test_double_attributes_become_keywords_except_name_of_mock():
    body = ("a = types.SimpleNamespace()", "a.x = 1", "a.name = 2", "b = mock.Mock()", "b.name = 3", "", "f(a, b)")
    assert rewrite_body(body)[:3] == ("a = types.SimpleNamespace(x=1, name=2)", "b = mock.Mock()", "b.name = 3")


def test_assertion_is_repeated_only_after_another_statement():
    check = "self.assertTrue(ready)"
    assert rewrite_body((check, check, "reset()", check)) == (check, "reset()", check)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("graph.nodes[]", "node"),
        ("classes[]", "classes_item"),
        ("status[]", "status_item"),
        ("entries[]", "entries_item"),
    ],
)
def test_item_name_strips_only_regular_plural(path, expected):
    assert get_value_name(path) == expected


def test_placeholder_is_untyped_unless_name_denotes_string():
    assert is_untyped_placeholder("self.stack", '"stack"')
    assert not is_untyped_placeholder("self.prefix", '"prefix"')


@pytest.mark.parametrize(
    ("setup_line", "statement", "expected"),
    [
        ('stub = patch_with_mock(self, owner, "load")', "raise ValueError", True),
        ("value = mock.Mock()", "assert value", True),
        ("value = mock.Mock()", "raise ValueError", False),
        ("value = 0", "assert value", False),
    ],
)
def test_error_from_stub_or_assert_on_double_is_forced(setup_line, statement, expected):
    assert is_forced_error(CallSpec("run", (), (setup_line,)), ast.parse(statement).body[0]) is expected


def test_identity_with_loop_variable_is_named_for_iterable():
    loop = ast.parse("for n, p in root.named_buffers():\n    if a is p: break").body[0]
    condition = Condition(loop.body[0].test, True)
    assert condition.words == ""
    assert convert_to_membership(condition, [loop]).words == "a_in_named_buffers"


def test_generic_alias_has_literal():
    assert format_literal((tuple[str, int],)) == "(tuple[str, int],)"


@pytest.mark.parametrize(("annotation", "expected"), [("Optional[Tensor]", True), ("torch.Tensor", True), ("", False)])
def test_mock_is_detected_only_for_tensor_parameter(annotation, expected):
    call = CallSpec("function", (ArgumentSpec("offsets", "offsets"),), ("offsets = mock.Mock()",))
    assert has_tensor_double(call, [(LiveParameter("offsets", annotation),)]) is expected
