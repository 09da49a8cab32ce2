"""A file must pass each parameter, use the device, and cover the kinds of input and the errors of its API."""

import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from npubook.generation.client import load_recipes
from npubook.runtime.testgen.api_body import ApiBody
from npubook.runtime.testgen.attempts import attempt_call
from npubook.runtime.testgen.call_spec import ArgumentSpec, CallSpec
from npubook.runtime.testgen.collector import AssertionCollector
from npubook.runtime.testgen.completeness.device_tensors import is_generic
from npubook.runtime.testgen.completeness.errors import list_documented_errors
from npubook.runtime.testgen.completeness.pipeline import complete_cases
from npubook.runtime.testgen.completeness.selected_cases import find_traits
from npubook.runtime.testgen.executor import SnippetEnvironment
from npubook.runtime.testgen.inputs.recipes import Recipes
from npubook.runtime.testgen.live_api import LiveApi, LiveParameter
from npubook.runtime.testgen.scenarios import ScenarioGenerator

TENSOR = "torch.tensor([0.5, -1.5]).to(device_type)"


def complete_call(api_name: str, arguments: dict[str, str], setup: tuple[str, ...] = ()) -> str:
    """Return the names and bodies of the completed cases of a file that has only the case of one call."""
    api, recipes = LiveApi(api_name), Recipes(load_recipes())
    generator = ScenarioGenerator(api, recipes, SnippetEnvironment(recipes.data["helpers"]), [], [])
    receiver = setup[0].partition(" = ")[0] if setup else None
    function = f"{receiver}.{api.short_name}" if receiver else api_name
    call = CallSpec(function, tuple(map(ArgumentSpec, arguments, arguments.values())), setup, receiver)
    ((case, generator.basic_behavior),) = generator.observe_calls("basic", [call])
    generator.basic_call = call
    cases = complete_cases(generator, ApiBody(api), [case], list)
    return "\n".join(line for case in cases for line in (case.name, *case.body))


@pytest.mark.parametrize(
    ("api", "arguments", "setup", "expected_texts"),
    [
        ("torch.nn.Buffer", {"data": TENSOR}, (), ["persistent=False)", "assertIs(tensor.persistent, False)"]),
        ("torch.nn.Parameter", {"data": TENSOR}, (), ["requires_grad=False)", ".requires_grad, False)"]),
        (
            "torch._utils._rebuild_parameter",
            {"data": TENSOR, "requires_grad": "True", "backward_hooks": "{}"},
            (),
            ["_rebuild_parameter(data, False, backward_hooks)"],
        ),
        ("torch.utils._pytree.tree_leaves", {"tree": "[1, 2]"}, (), ["nested_tensors", ".device.type, device_type)"]),
        ("torch.nn.modules.utils._ntuple", {"n": "3"}, (), ["assertEqual(function(2), (2, 2, 2))"]),
        ("torch.set_warn_always", {"b": "True"}, (), ["addCleanup", 'torch.set_warn_always("invalid")']),
        (
            "torch._guards.GuardSource.is_fsdp_module",
            {},
            ("source = torch._guards.GuardSource.LOCAL",),
            ["GLOBAL_FSDP_MODULE):\n    self.assertIs(member.is_fsdp_module(), True)"],
        ),
        (
            "torch.nn.Module.half",
            {},
            ("module = Scale().to(device_type)",),
            ["output = module(x)\nself.assertEqual(output, torch.tensor([[0.75, 2.75], [1.25, 0.5]]))"],
        ),
    ],
    ids=["parameter", "requires_grad", "required_flag", "device", "closure", "native_error", "enum", "module_run"],
)
def test_missing_case_is_added(api, arguments, setup, expected_texts):
    text = complete_call(api, arguments, setup)
    assert [item for item in expected_texts if item not in text] == []


def test_large_function_list_is_checked_by_membership():
    collector = AssertionCollector("cpu", is_result=True)
    collector.add_value("result", {torch.Tensor: [torch.Tensor.add] * 40}, 3)
    lines = [item.line for item in collector.assertions if "result[" in item.line]
    assert lines == ["self.assertIn(torch.Tensor.add, result[torch.Tensor])"]


def test_identity_function_is_no_valid_predicate():
    api, environment = LiveApi("torch.utils._pytree.tree_leaves"), SnippetEnvironment({})
    call = CallSpec(api.name, (ArgumentSpec("tree", "[1, 2]"), ArgumentSpec("is_leaf", "lambda x: x")))
    assert attempt_call(api, environment, call).message == "invalid call: is_leaf does not return its annotated type"


def test_complete_file_is_unchanged():
    assert "test_" not in complete_call("torch.fx.graph._format_target", {"base": '"self"', "target": '"weight"'})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2, set()),
        ([1], {"sequence"}),
        ({"layers": [torch.ones(1)], "step": 3}, {"mapping", "several", "nested", "tensor"}),
    ],
)
def test_find_traits(value, expected):
    assert find_traits(value) == expected


@pytest.mark.parametrize(
    ("name", "annotation", "expected"),
    [("tree", "PyTree", True), ("batch", "", True), ("name", "", False), ("value", "int", False)],
)
def test_is_generic(name, annotation, expected):
    assert is_generic(LiveParameter(name, annotation)) is expected


@seed(0)
@settings(max_examples=25, deadline=None)
@given(st.lists(st.from_regex(r"[A-Z][a-z]{1,6}Error", fullmatch=True), unique=True, max_size=3))
def test_list_documented_errors_reads_only_raises_section(names):
    entries = "".join(f"    {name}: If the size is negative.\n" for name in names)
    docstring = f"Ignore an OSError.\n\nRaises:\n{entries}\nExample::\n    >>> raise EOFError\n"
    assert list_documented_errors(docstring) == names
