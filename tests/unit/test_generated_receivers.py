"""Receivers, keywords and constants that the generator derives, and results that it must be able to observe."""

import ast

import pytest
import torch

from npubook.generation.client import load_recipes
from npubook.runtime.testgen.api_body import ApiBody
from npubook.runtime.testgen.arrangement import arrange_bodies
from npubook.runtime.testgen.assertions import build_line_assertions
from npubook.runtime.testgen.call_spec import choose_variable_name
from npubook.runtime.testgen.cases import CandidateCase
from npubook.runtime.testgen.collector import AssertionCollector
from npubook.runtime.testgen.distributed import generator as distributed
from npubook.runtime.testgen.distributed.calls import CallBuilder
from npubook.runtime.testgen.executor import SnippetEnvironment, SnippetExecutor, run_in_isolation
from npubook.runtime.testgen.feedback.protocols import generate_transfer_cases
from npubook.runtime.testgen.feedback.values import iter_named_constants
from npubook.runtime.testgen.inputs.candidates import CallGenerator
from npubook.runtime.testgen.inputs.recipes import Recipes
from npubook.runtime.testgen.live_api import LiveApi
from npubook.runtime.testgen.setup_search.instances import INIT_PROCESS_GROUP


def create_generator(api_name):
    recipes = Recipes(load_recipes())
    return CallGenerator(LiveApi(api_name), recipes, SnippetEnvironment(recipes.data["helpers"]))


def test_forwarded_keywords_replace_guessed_signatures():
    generator = create_generator("torch.nn.Module.compile")
    assert [[item.name for item in signature][:3] for signature in generator.signatures] == [
        ["fullgraph", "dynamic", "backend"]
    ]
    assert next(generator.generate_calls()).expression == 'module.compile(backend="eager")'


def test_receiver_comes_from_the_values_of_its_type():
    assert create_generator("torch.SymFloat.hex").receiver_setups == [("sym_float = symbolic_int(4) / 2",)]


def test_constants_of_a_namespace_class_are_passed_by_name():
    body = ApiBody(LiveApi("torch.utils.data.dataloader._DatasetKind.create_fetcher"))
    names = iter_named_constants(body, next(body.iter_nodes(ast.Compare)))
    assert {name.rpartition("data.")[2] for name in names} == {"0", "_DatasetKind.Map", "_DatasetKind.Iterable"}


def test_object_whose_attribute_lookup_raises_is_observed():
    class Record:
        def __init__(self):
            self.size = 3

        def __getattr__(self, name):
            raise KeyError(name) if name.endswith("fields") else AttributeError(name)

    collector = AssertionCollector("cpu")
    collector.add_value("record", Record(), 3)
    assert [item.line for item in collector.assertions] == ["self.assertEqual(record.size, 3)"]


@pytest.mark.parametrize(
    ("api", "path"), [("torch.nn.utils.rnn.PackedSequence.cpu", "data"), ("torch.jit.ScriptModule.cpu", "weight")]
)
def test_transfer_case_checks_the_moved_tensors(api, path):
    generator = create_generator(api)
    cases = run_in_isolation(generate_transfer_cases, generator.environment, next(generator.generate_calls()))
    assert f'self.assertEqual(result.{path}.device.type, "cpu")' in cases[0].body


def test_leaking_test_is_dropped_instead_of_its_victims():
    bodies = {
        "test_reads": ('self.assertFalse(hasattr(torch.nn, "leaked"))',),
        "test_leaks": ("torch.nn.leaked = True",),
        "test_reads_again": ('self.assertIsNone(getattr(torch.nn, "leaked", None))',),
    }
    cases = {name: CandidateCase("basic", body, (), ()) for name, body in bodies.items()}
    generator = create_generator("torch.neg")
    methods, conflicts = arrange_bodies(generator.api, generator.recipes, generator.environment, cases)
    assert (list(methods), conflicts) == (["test_reads", "test_reads_again"], {"test_leaks": "leaks"})
    assert not hasattr(torch.nn, "leaked")


def test_variable_named_like_a_module_keeps_its_value():
    with SnippetExecutor(SnippetEnvironment({})) as executor:
        executor.run_lines(["types = [int]"])
        assert executor.eval_expression("types") == [int]
    assert choose_variable_name("operator", "") == "operator_value"


def test_single_process_draft_omits_tests_that_start_a_group(monkeypatch):
    bodies = {"make_group": (INIT_PROCESS_GROUP,), "test_group": ("self.make_group()",), "test_alone": ("pass",)}
    draft = {"bodies": bodies, "cases": [{"name": "test_group"}, {"name": "test_alone"}]}
    monkeypatch.setattr(distributed.general, "generate_test_file", lambda *_: draft)
    builder = CallBuilder(LiveApi("torch.distributed.checkpoint.state_dict_saver._save_state_dict"))
    assert distributed._generate_single_process_draft(builder, None, None, None)["cases"] == [{"name": "test_alone"}]


def test_text_of_a_tensor_is_expected_without_its_closing_parenthesis():
    (assertion,) = build_line_assertions("result", f"scale({torch.tensor([0.5, 2.0])})")
    assert assertion.line == 'self.assertIn("scale(tensor([0.5000, 2.0000]", result)'
