"""The inputs of generated tests must distinguish the behavior that the tests claim to check."""

import sys
import types

import pytest
import yaml

import npubook.generation
from npubook.runtime.testgen.call_spec import ArgumentSpec, CallSpec
from npubook.runtime.testgen.defining_cases import uses_overriding_subclass
from npubook.runtime.testgen.discrimination import iter_shape_variants
from npubook.runtime.testgen.executor import HELPER_MODULE_NAME, SnippetEnvironment, SnippetExecutor
from npubook.runtime.testgen.live_api import LiveApi
from npubook.runtime.testgen.numeric import generate_cpu_parity_case
from npubook.runtime.testgen.setup_search.callers import iter_caller_files
from npubook.runtime.testgen.variations import vary_last_symbolic_size

MATRIX = "torch.tensor([[0.5, -1.5], [2.0, 0.25]]).to(device_type)"
SYMBOLIC_SHAPES = "torch.fx.experimental.symbolic_shapes"
STAGING = "torch.distributed.checkpoint.staging"


@pytest.fixture(scope="module")
def environment():
    with open(f"{npubook.generation.__path__[0]}/recipes.yaml", encoding="utf-8") as file:
        yield SnippetEnvironment(yaml.safe_load(file)["helpers"])
    del sys.modules[HELPER_MODULE_NAME]


def build_call(function, *values, setup=()):
    return CallSpec(function, tuple(map(ArgumentSpec, "xy", values)), setup)


def evaluate_call(environment, call):
    with SnippetExecutor(environment) as executor:
        executor.run_lines(call.setup_lines)
        return executor.eval_expression(call.expression)


def test_symbolic_sizes_are_distinct_symbols_with_equal_or_unequal_hints(environment):
    call = build_call("operator.eq", "symbolic_int(4)", "symbolic_int(4)")
    equal, unequal = (evaluate_call(environment, item).node for item in (call, vary_last_symbolic_size(call)))
    assert (equal.hint, unequal.hint) == (True, False)
    assert len(equal.expr.free_symbols) == len(unequal.expr.free_symbols) == 2


def test_symbolic_values_use_shape_env_of_setup():
    setup = (f"shape_env = {SYMBOLIC_SHAPES}.ShapeEnv()",)
    call = build_call("f", "symbolic_int(4)", f"{SYMBOLIC_SHAPES}.ShapeEnv().create_unbacked_symint()", setup=setup)
    expected = [*setup, 'x = create_size(shape_env, "size0", 4)', "y = shape_env.create_unbacked_symint()"]
    assert call.setup_lines == expected


def test_single_symbolic_size_is_unchanged():
    call = build_call("f", "symbolic_int(4)")
    assert (call.setup_lines, vary_last_symbolic_size(call)) == (["x = symbolic_int(4)"], None)


@pytest.mark.parametrize(
    ("member", "expected"), [("should_synchronize_after_execute", True), ("synchronize_staging", False)]
)
def test_overridden_class_attribute_is_detected(member, expected):
    call = CallSpec(f"stager.{member}", None, (f"stager = {STAGING}.BlockingAsyncStager()",), "stager")
    assert uses_overriding_subclass(LiveApi(f"{STAGING}.AsyncStager.{member}"), call) is expected


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("torch._shape_as_tensor", []),
        ("torch.argsort", ["self.assertEqual(result.cpu(), expected)"]),
        ("torch.neg", ["self.assertEqual(result.cpu(), expected, atol=tolerance, rtol=tolerance)"]),
    ],
)
def test_cpu_comparison_depends_on_result(environment, function, expected):
    cases = generate_cpu_parity_case(environment, build_call(function, MATRIX))
    assert [case.body[-1].strip() for case in cases] == expected


@pytest.mark.parametrize(("function", "expected"), [("torch.numel", [6, 8, 1]), ("torch.sum", [])])
def test_only_shape_dependent_operator_gets_other_shapes(environment, function, expected):
    variants = iter_shape_variants(environment, build_call(function, MATRIX))
    assert [evaluate_call(environment, variant) for _, variant in variants] == expected


@pytest.mark.parametrize(("name", "file_name"), [("backend", "__init__.py"), ("backend.flags", "flags.py")])
def test_callers_are_found_for_module_proxy_without_package(tmp_path, name, file_name):
    (tmp_path / file_name).write_text("")
    (tmp_path / "user.py").write_text("get_flag()")
    proxy = types.ModuleType(name)
    proxy.__file__ = str(tmp_path / file_name)
    assert list(iter_caller_files(proxy, ["get_flag("])) == [(tmp_path / "user.py", "backend.user")]
