"""Generated tests must fail on plausible wrong implementations, and report their coverage and mutation score."""

import re
import sys
from pathlib import Path

import pytest

from npubook.deliver.edited_files import apply_script_edit
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.generation.mutation_check import run_mutation_tests
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.workspace.interpreter import Interpreter
from replacement_runner import run_with_replacements

INTERPRETER = Interpreter(Path(sys.executable))
LIST_WITH_DEFAULT = "torch.nn.modules.utils._list_with_default"
METADATA_INDEX = "torch.distributed.checkpoint.metadata.MetadataIndex"
REGISTER_BUILTIN = "torch.fx.graph._register_custom_builtin"
ELAPSED_TIME = "torch.distributed.elastic.metrics.api.get_elapsed_time_ms"
INITIALIZER_SIZE = "torch.onnx._internal.exporter._onnx_program._count_initializer_size"
CHECKPOINT_SEQUENTIAL = "torch.utils.checkpoint.checkpoint_sequential"
# Each replacement is source in which `original` is the API.
WRONG_IMPLEMENTATIONS = [
    ("torch._utils._get_device_index", "lambda device, *args, **kwargs: device"),
    ("torch.is_conj", "torch.is_complex"),
    ("torch.set_warn_always", "lambda flag: original(True)"),
    ("torch.Generator.clone_state", "lambda self: self"),
    (REGISTER_BUILTIN, "lambda name, source, value: torch.fx.graph._illegal_names.update({name: value})"),
    (INITIALIZER_SIZE, "lambda graph: 0"),
    ("torch.overrides.get_ignored_functions", "set"),
    ("torch._guards.Guard.inner_create_fn", "lambda self: self.create_fn"),
    ("torch.autograd.graph.Node.name", "lambda self: ''"),
    (LIST_WITH_DEFAULT, "lambda size, defaults: (original(size, defaults), size)[1]"),
    (ELAPSED_TIME, "lambda start_seconds: original(start_seconds) // 1000"),
    ("torch.nn.Module.get_submodule", "lambda self, target: original(self, target) if target else None"),
    (METADATA_INDEX, "type('Index', (original,), {'__eq__': lambda self, other: vars(self) == vars(other)})"),
    ("torch.nn.Module.register_forward_hook", "lambda *args, prepend=False, **kwargs: original(*args, **kwargs)"),
]


@pytest.fixture(scope="module")
def scripts():
    other_apis = ["torch.fx.Graph.erase_node", "torch.Tensor.__len__", "torch.no_grad", CHECKPOINT_SEQUENTIAL]
    other_apis.append("torch.UntypedStorage.cpu")
    apis = dict.fromkeys([*(api for api, _ in WRONG_IMPLEMENTATIONS), *other_apis])
    return generate_scripts(INTERPRETER, list(map(GenerationJob, apis)))


@pytest.fixture(scope="module")
def passes(scripts):
    """Whether the file of each API passes, by the API and the replacement, which may be `original`."""
    keys = [*WRONG_IMPLEMENTATIONS, *dict.fromkeys((api, "original") for api, _ in WRONG_IMPLEMENTATIONS)]
    rows = [(api, replacement, scripts[api].code) for api, replacement in keys]
    return dict(zip(keys, run_with_replacements(rows), strict=True))


@pytest.mark.parametrize(("api", "replacement"), WRONG_IMPLEMENTATIONS)
def test_wrong_implementation_fails(passes, api, replacement):
    assert (passes[api, "original"], passes[api, replacement]) == ("True", "False")


def test_conditions_give_inputs_and_error_messages(scripts):
    code = scripts["torch._utils._get_device_index"].code
    assert '_get_device_index("meta:1")' in code
    assert 'assertRaisesRegex(ValueError, "Expected a non cpu device' in code
    assert 'assertWarnsRegex(UserWarning, "on an already erased node")' in scripts["torch.fx.Graph.erase_node"].code


def test_result_that_depends_on_host_accelerator_is_not_asserted(scripts):
    code = scripts["torch._utils._get_device_index"].code
    assert "device_type" not in code
    assert not re.search(r'(None|"meta"\)?), optional=True', code)


def test_surviving_mutant_adds_assertion(scripts):
    assert "self.assertIsInstance(instance.offset, torch.Size)" in scripts[METADATA_INDEX].code


def test_calling_convention_is_not_tested(scripts):
    assert not any("unexpected=" in script.code for script in scripts.values())


def test_names_state_outcome_and_cause(scripts):
    names = [case.name for script in scripts.values() for case in script.cases]
    assert not [name for name in names if name.endswith(("_basic", "_2"))]
    assert "test_get_device_index_reports_expected_non_cpu_device" in names


def test_context_manager_restores_state_after_exception(scripts):
    assert "test_no_grad_restores_state_after_exception" in [case.name for case in scripts["torch.no_grad"].cases]


def test_private_call_gets_no_spy_if_effect_is_visible(scripts):
    assert "as spy" not in scripts["torch.fx.Graph.erase_node"].code


def test_global_setting_is_observed_through_its_consumer(scripts):
    assert "self.assertEqual(count_repeated_warnings(), 2)" in scripts["torch.set_warn_always"].code
    assert "self.assertIs((x * 2).requires_grad, False)" in scripts["torch.no_grad"].code


def test_python_method_dispatches_to_override(scripts):
    assert "override" in {case.scenario for case in scripts["torch.Tensor.__len__"].cases}
    assert "override" not in {case.scenario for case in scripts["torch.is_conj"].cases}


def test_error_that_later_code_also_raises_is_matched_by_longer_text(scripts):
    assert '" has no attribute `"' in scripts["torch.nn.Module.get_submodule"].code


def test_transfer_to_cpu_returns_receiver_that_is_there_already(scripts):
    code = scripts["torch.UntypedStorage.cpu"].code
    _, separator, test_source = code.partition("def test_cpu_returns_self_if_already_on_cpu")
    assert separator
    assert "device_type" not in test_source.partition("assertIs")[0]


def test_registry_is_checked_by_key(scripts):
    code = scripts[REGISTER_BUILTIN].code
    assert 'self.assertIn("name", graph._custom_builtins)' in code
    assert "len(" not in code
    assert '"inf"' not in code


def test_argument_of_missing_package_is_inferred_from_body(scripts):
    assert "types.SimpleNamespace(initializers=" in scripts[INITIALIZER_SIZE].code


def test_cpu_comparison_is_omitted_if_helper_uses_device(scripts):
    assert "matches_cpu" not in {case.scenario for case in scripts[CHECKPOINT_SEQUENTIAL].cases}


def test_native_api_has_no_mutants(scripts):
    assert scripts["torch.is_conj"].body_score.mutant_count == 0


def test_score_follows_edit_that_deletes_error_test(scripts):
    script = scripts[LIST_WITH_DEFAULT]
    assert (script.body_score.covered_branch_count, script.body_score.branch_count) == (6, 6)
    assert not any("delete statement" in survivor for survivor in script.body_score.survivors)
    error_case = next(case for case in script.cases if case.scenario == "raises")
    edited = apply_script_edit(script, script.code.replace(error_case.name, "skipped"))
    edited = run_mutation_tests(INTERPRETER, LIST_WITH_DEFAULT, edited, lambda: DeviceSelection("cpu"))
    assert edited.body_score.covered_branch_count == 5
    assert any(survivor.startswith("utils.py:") and "delete" in survivor for survivor in edited.body_score.survivors)


def test_case_that_depends_on_core_count_is_rejected(scripts):
    script = scripts[LIST_WITH_DEFAULT]
    header = f"    def {script.cases[0].name}(self):\n"
    code = script.code.replace(header, f"{header}        self.assertLess(__import__('os').cpu_count(), 8)\n")
    edited = apply_script_edit(script, code)
    edited = run_mutation_tests(INTERPRETER, LIST_WITH_DEFAULT, edited, lambda: DeviceSelection("cpu"))
    assert edited.doubts == {script.cases[0].name: "fails: AssertionError: 64 not less than 8"}
