"""The differential test files of tensor operators: their form, the device faults that they detect, and exclusions."""

import re
import sys
from pathlib import Path

import pytest

from npubook.deliver.edited_files import apply_script_edit
from npubook.execution import runner
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.generation.mutation_check import run_mutation_tests
from npubook.runtime.launcher.devices import RehearsalOptions
from npubook.workspace.interpreter import Interpreter
from replacement_runner import run_with_replacements

INTERPRETER = Interpreter(Path(sys.executable))
GELU, TOPK, PRELU, DROPOUT = "torch.nn.functional.gelu", "torch.topk", "torch.nn.PReLU", "torch.nn.functional.dropout"
FRAC_METHOD, FRAC_FUNCTION, NEW_EMPTY = "torch.Tensor.frac_", "torch.frac_", "torch.Tensor.new_empty"
# Each fault is a condition on the device input `x`, and the wrong result in terms of the correct one, `y`.
DEVICE_FAULTS = [
    (GELU, "True", "original(x, approximate='tanh')"),
    (GELU, "x.dtype == torch.bfloat16 and x.storage_offset()", "y * 1.1"),
    (GELU, "not x.is_contiguous()", "y.contiguous()"),
    (GELU, "x.requires_grad and x.dtype == torch.float16", "y + 0.1 * (x - x.detach())"),
    (TOPK, "x.dim() == 0 and args[0] == 0", "(y[0], y[1].to(x.dtype))"),
    (DROPOUT, "not kwargs", "original(x, p=0.4)"),
]


@pytest.fixture(scope="module")
def rehearsal_selection():
    options = RehearsalOptions(refused_dtypes={"gelu": ["float64"]})
    selection = runner.select_requested_device(INTERPRETER, "rehearsal", options)
    assert selection.problem is None, selection.log
    with INTERPRETER.share_device("rehearsal", selection):
        yield selection


@pytest.fixture(scope="module")
def scripts(rehearsal_selection):
    jobs = list(map(GenerationJob, (GELU, TOPK, PRELU, DROPOUT, FRAC_METHOD)))
    jobs.append(GenerationJob(FRAC_FUNCTION, excluded_dtypes=("bfloat16", "int8"), excluded_cases=("nan", "unknown")))
    return generate_scripts(INTERPRETER, jobs, lambda: rehearsal_selection)


def get_cases(script):
    return {case.name: case for case in script.operator_table.cases}


def test_file_defines_only_the_features_that_its_cases_use(scripts):
    for script in scripts.values():
        tables = script.code[script.code.index("\nCASES = ") : script.code.index("class InputFactory")]
        assert ("exclude" in script.code) == ("exclude=" in tables)
        assert ("prepare" in script.code) == bool(re.search(r"prepare=|make\.permutation", tables))
        assert "TOLERANCES = {}\nGRAD_TOLERANCES = {}" not in script.code


def test_file_is_short_and_its_record_describes_it(scripts):
    for script in scripts.values():
        lines = script.code.splitlines()
        assert len(lines) < 200
        assert max(map(len, lines)) <= 120
        assert re.findall(r'(?m)^    "(\w+)": (?:Case)?\(', script.code) == list(get_cases(script))
        assert [case.name for case in script.cases if case.faults] == re.findall(r"def (test_\w+)", script.code)
        assert not script.dropped


def test_uninitialized_result_is_filled_although_the_first_sample_is_empty(rehearsal_selection):
    scripts = generate_scripts(INTERPRETER, [GenerationJob(NEW_EMPTY)], lambda: rehearsal_selection)
    assert re.search(r'"basic": .*new_empty\(\([1-9].*\.fill_\(1\)', scripts[NEW_EMPTY].code)


def test_table_has_modes_and_classes_of_input(scripts):
    cases = get_cases(scripts[GELU])
    assert cases["approximate_tanh"].options == {"approximate": '"tanh"'}
    assert cases["empty_dim_0"].shapes == {"input": (0, 5)}
    assert cases["invalid_approximate"].error == "RuntimeError"
    assert {"nan", "infinity", "expanded", "channels_last", "high_rank"} <= {c.input_class for c in cases.values()}


def test_refused_dtype_is_omitted(scripts):
    table = scripts[GELU].operator_table
    assert (table.dtypes, table.refused_dtypes) == (("float32", "float16", "bfloat16"), ("float64",))


def test_tolerance_is_widened_only_for_inexact_results(scripts):
    assert scripts[TOPK].operator_table.tolerances == {}
    assert scripts[GELU].operator_table.tolerances.keys() == {"float16", "bfloat16"}


def test_indices_of_equal_elements_are_not_compared(scripts):
    cases = get_cases(scripts[TOPK])
    assert not cases["basic"].call.endswith("[0]")
    assert cases["repeated_values"].call.endswith("[0]")
    assert cases["repeated_values"].gradient_dtypes == ()
    assert not any("sorted" in case.options for case in cases.values())


def test_module_parameters_are_initialized_and_differentiated(scripts):
    basic_case = get_cases(scripts[PRELU])["basic"]
    assert basic_case.call.startswith("make.module(nn.PReLU(")
    assert "float32" in basic_case.gradient_dtypes


def test_random_operator_is_checked_by_seed_and_distribution(scripts):
    checks = scripts[DROPOUT].operator_table.checks
    assert {"seed", "statistics"} <= set(checks)
    assert "value" not in checks


def test_file_detects_fault_of_device_only(scripts, rehearsal_selection):
    template = "lambda x, *args, **kwargs: (lambda y: {} if x.is_npu and ({}) else y)(original(x, *args, **kwargs))"
    rows = [(api, template.format(result, condition), scripts[api].code) for api, condition, result in DEVICE_FAULTS]
    rows.append((GELU, template.format("y", "True"), scripts[GELU].code))
    assert run_with_replacements(rows, **rehearsal_selection.variables) == ["False"] * len(DEVICE_FAULTS) + ["True"]


def test_exclusions_leave_other_cases_unchanged(scripts):
    script = scripts[FRAC_FUNCTION]
    assert (script.operator_table.excluded_dtypes, script.operator_table.excluded_cases) == (("bfloat16",), ("nan",))
    assert "bfloat16" not in script.code
    expected = {name: {*case.dtypes} - {"bfloat16"} for name, case in get_cases(scripts[FRAC_METHOD]).items()}
    del expected["nan"]
    assert {name: {*case.dtypes} for name, case in get_cases(script).items()} == expected


def test_edited_table_passes_mutation_testing(scripts, rehearsal_selection):
    code = re.sub(r'(?ms)(^    "basic": [^\n]*\n).*?^\}', r"\1}", scripts[FRAC_METHOD].code, count=1)
    edited_script = apply_script_edit(scripts[FRAC_METHOD], code)
    script = run_mutation_tests(INTERPRETER, FRAC_METHOD, edited_script, lambda: rehearsal_selection)
    assert script.doubts == {}
    assert all(case.faults for case in script.cases)
