"""The explanation of real APIs, and the observation of their calls on the CPU."""

from npubook.model.plan import GeneratedScript

SCRIPT = """
import unittest

import torch


def fail():
    raise KeyError("raised by the test")


class TestFlip(unittest.TestCase):
    def test_random(self):
        self.assertEqual(torch.flip(torch.rand(40), [0]).sum(), 0)

    def test_address(self):
        self.assertEqual(torch.flip(torch.ones(40), [0]).data_ptr(), 0)

    def test_table(self):
        for dims in ([0], [3]):
            with self.subTest(dims=dims):
                torch.flip(torch.tensor([1, 2]), dims)

    def test_broken_on_this_host(self):
        torch.flip(torch.ones(2, 2), [0, 0])

    def test_namesake(self):
        flip = fail
        flip()
"""


def explain_api(analysis, api):
    """Return the explanation of `api` that `analysis` derives without calling it."""
    analysis.inspect_apis([api])
    return analysis.analyze_source(api).explanation


def test_native_apis_are_explained_from_stubs_schemas_and_docstrings(torch_analysis):
    torch_analysis.inspect_apis(
        ["torch.Tensor.add_", "torch.Tensor.indices", "torch.Size", "torch.flip", "torch._C._set_warnAlways"]
    )
    in_place = explain_api(torch_analysis, "torch.Tensor.add_")
    assert (in_place.aliasing, in_place.is_in_place_variant, in_place.documented_by) == (
        "in_place",
        True,
        "torch.Tensor.add",
    )
    assert [(item.name, item.default, item.is_keyword_only) for item in in_place.parameters] == [
        ("other", None, False),
        ("alpha", "1", True),
    ]
    assert in_place.parameters[1].description == "the multiplier for `other`."
    assert any("coalesced" in error.message for error in explain_api(torch_analysis, "torch.Tensor.indices").errors)
    assert explain_api(torch_analysis, "torch.Size").parameters is None
    wrapped = explain_api(torch_analysis, "torch._C._set_warnAlways")
    assert (wrapped.documented_by, wrapped.parameters[0].name) == ("torch.set_warn_always", "arg")
    assert wrapped.parameters[0].description.startswith("If True")


def test_observation_keeps_only_the_calls_of_the_api_and_a_reproducible_example(torch_analysis):
    script = GeneratedScript(name="test_flip.py", code=SCRIPT, cases=(), strength="behaviour", on_device=False)
    source = torch_analysis.observe_api("torch.flip", torch_analysis.analyze_source("torch.flip"), script)
    explanation = source.explanation
    assert [(error.exception, error.call) for error in explanation.errors] == [
        ("IndexError", "flip(<int64 Tensor [2]>, [3])"),
    ]
    assert explanation.parameters[0].none_error == "TypeError"
    assert explanation.observed_types == ("Tensor",)
    assert explanation.example == ">>> import torch\n>>> torch.flip(torch.tensor([1, 2]), [0])\ntensor([2, 1])"


def observe_statement(analysis, api, statement):
    """Return the explanation of `api` after observing a script that only runs `statement`."""
    analysis.inspect_apis([api])
    script = GeneratedScript(
        name="test_a.py", code=f"import torch\n{statement}", cases=(), strength="behaviour", on_device=False
    )
    return analysis.observe_api(api, analysis.analyze_source(api), script).explanation


def test_example_of_the_docstring_is_preferred(torch_analysis):
    explanation = observe_statement(torch_analysis, "torch.fliplr", "torch.fliplr(torch.ones(1, 2))")
    assert explanation.is_example_documented
    assert explanation.example.startswith(">>> import torch\n>>> x = torch.arange(4)")


def test_unknown_option_shows_its_error(torch_analysis):
    statement = "torch.nn.functional.gelu(torch.ones(1))"
    errors = observe_statement(torch_analysis, "torch.nn.functional.gelu", statement).errors
    assert [error.call for error in errors] == ["gelu(<float32 Tensor [1]>, approximate='unknown')"]


def test_subclass_that_rejects_the_method_is_reported(torch_analysis):
    errors = observe_statement(torch_analysis, "torch.jit.ScriptModule.register_state_dict_pre_hook", "").errors
    assert [(error.exception, error.subclass) for error in errors] == [("RuntimeError", "RecursiveScriptModule")]


def test_setting_that_a_context_manager_changes_is_observed(torch_analysis):
    statement = "with torch._C.DisableTorchFunction():\n    torch._C._is_torch_function_enabled()"
    (switch,) = observe_statement(torch_analysis, "torch._C.DisableTorchFunction", statement).observed_switches
    assert (switch.getter, switch.scoped_value) == ("torch._C._is_torch_function_enabled()", "False")
