"""Test generation on the real PyTorch: assertions, obstacles, mutation checks and file placement."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from npubook.generation.client import GenerationJob, generate_scripts
from npubook.generation.mutation_check import run_mutation_tests
from npubook.generation.placement import assign_script_path, extend_test_file
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.trees import DirectoryTree

INTERPRETER = Interpreter(Path(sys.executable))
EXPECTED_OBSTACLES = {
    "torch.hub.list": "never_call",
    "torch.Tensor.share_memory_": "never_call",
    "torch.xpu.memory_allocated": "needs_device",
    "torch.get_num_threads": "of_host",
    "torch.autograd.profiler.parse_nvprof_trace": "no_call",
}
APIS = [
    "torch.Tensor.cpu",
    "torch.Tensor.numpy",
    "torch.manual_seed",
    "torch.narrow",
    "torch.nn.Module.register_forward_hook",
    "torch.set_default_dtype",
    "torch.fx.Graph.find_nodes",
    *EXPECTED_OBSTACLES,
]
AUTHORED_TESTS = """\
def test_values(self):
    self.assertEqual(torch.neg(torch.tensor([math.pi]).to(device_type)), torch.tensor([-math.pi]))

def test_blind(self):
    self.assertIsNotNone(torch.neg(torch.ones(1)))

def test_elsewhere(self):
    self.assertEqual(torch.ones(1).neg().item(), -1)

def test_wrong(self):
    self.assertEqual(torch.neg(torch.ones(1)).item(), 1)

def test_leaks(self):
    torch.set_warn_always(True)
    self.assertEqual(torch.neg(torch.ones(1)).item(), -1)

def test_escapes(self):
    open(FORBIDDEN_PATH, "w").close()
"""


@pytest.fixture(scope="module")
def forbidden_path(tmp_path_factory):
    """A path outside the temporary directory of the generated tests, which they must not write."""
    return tmp_path_factory.mktemp("outside") / "file"


@pytest.fixture(scope="module")
def scripts(forbidden_path):
    tensor = {"type": "Tensor", "shape": [2, 3], "dtype": "torch.float32", "layout": "torch.strided"}
    call = {"receiver": None, "arguments": [tensor], "keywords": {}, "error": None}
    recorded_job = GenerationJob("torch.numel", [call])
    header = f"FORBIDDEN_PATH = {str(forbidden_path)!r}\n"
    authored_job = GenerationJob("torch.neg", authored_tests=header + AUTHORED_TESTS)
    return generate_scripts(INTERPRETER, [*map(GenerationJob, APIS), recorded_job, authored_job])


def get_checks_by_scenario(script):
    return {case.subject or case.scenario: set(case.checks) for case in script.cases}


def test_cpu_specific_behavior_is_not_asserted(scripts):
    assert get_checks_by_scenario(scripts["torch.Tensor.cpu"])["basic"] == {"value", "device"}
    assert "device_type" not in scripts["torch.manual_seed"].code
    assert "result = tensor.numpy()" not in scripts["torch.Tensor.numpy"].code


def test_hook_is_triggered(scripts):
    code = scripts["torch.nn.Module.register_forward_hook"].code
    assert code.index('self.assertEqual(calls, ["called"])') < code.index("handle.remove()")
    assert "self.assertIs(hook_module, module)" in code
    assert "lambda module, args, output: output * 2" in code


def test_global_state_is_restored(scripts):
    assert (
        "self.addCleanup(torch.set_default_dtype, torch.get_default_dtype())" in scripts["torch.set_default_dtype"].code
    )


def test_recorded_call_becomes_scenario(scripts):
    assert "recorded_inputs" in get_checks_by_scenario(scripts["torch.numel"])
    assert "reshape(2, 3)" in scripts["torch.numel"].code


@pytest.mark.parametrize("api", EXPECTED_OBSTACLES)
def test_untestable_api_reports_obstacle(scripts, api):
    assert scripts[api].strength == "exists"
    assert scripts[api].obstacle == EXPECTED_OBSTACLES[api]
    assert scripts[api].cases == ()


def test_authored_tests_are_mutation_tested(scripts, forbidden_path):
    script = run_mutation_tests(
        INTERPRETER, "torch.neg", scripts["torch.neg"], lambda: DeviceSelection("rehearsal", problem="not built")
    )
    assert [case.name for case in script.cases if case.origin == "author" and case.faults] == ["test_values"]
    assert script.cases[0].origin != "author"
    assert script.code.count("def test_") == len(script.cases)
    assert {name: reason.partition(":")[0] for name, reason in script.doubts.items()} == {
        "test_blind": "blind",
        "test_elsewhere": "blind",
        "test_wrong": "fails",
        "test_leaks": "leaks",
        "test_escapes": "fails",
    }
    assert not forbidden_path.exists()


def test_generated_files_follow_torch_npu_conventions(scripts, tmp_path):
    for index, (api, script) in enumerate(scripts.items()):
        if script.cases:
            tree = ast.parse(script.code)
            assert ast.get_docstring(tree).startswith(f"Add validation cases for {api}:")
            assert not any(isinstance(node, ast.Try | ast.Assert) for node in ast.walk(tree))
            assert not any(word in script.code.replace(str(tmp_path.parent), "") for word in ("npubook", "torch_npu"))
            (tmp_path / f"test_{index}.py").write_text(script.code)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--line-length=120", "--select=E,F,W", tmp_path]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "All checks passed!\n"


EXISTING_TEST_FILE = '''\
"""
Add validation cases for torch.fx.Graph:
1. Existing cases.
"""
import torch
from torch.testing._internal.common_utils import TestCase, run_tests


class TestExisting(TestCase):
    def test_graph(self):
        self.assertEqual(len(torch.fx.Graph().nodes), 0)


if __name__ == "__main__":
    run_tests()
'''


def test_operator_table_extends_file_with_its_comments(scripts):
    code = scripts["torch.narrow"].code
    text = extend_test_file(EXISTING_TEST_FILE, code, "torch.narrow")
    assert code[code.index("FLOATS = ") : code.index("if __name__")] in text


def test_placement_extends_file_for_same_class(scripts, tmp_path):
    api, path = "torch.fx.Graph.find_nodes", tmp_path / "test/fx/test_fx_graph_api.py"
    path.parent.mkdir(parents=True)
    path.write_bytes(EXISTING_TEST_FILE.replace("\n", "\r\n").encode())
    path.with_name("test_graph_module.py").write_text(EXISTING_TEST_FILE)
    script = assign_script_path(api, scripts[api], DirectoryTree(tmp_path), None)
    assert script.path == "test/fx/test_fx_graph_api.py"
    assert script.selection == ("TestGraphFindNodes",)
    lines = iter(script.file_text.split("\r\n"))
    assert all(line in lines for line in EXISTING_TEST_FILE.split("\n"))
    assert f"2. This file also validates {api}." in script.file_text
    path.write_bytes(script.file_text.encode())
    process = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0
    assert f"Ran {len(scripts[api].cases) + 1} tests" in process.stderr


@pytest.mark.parametrize(
    ("api", "file_name", "is_extended"),
    [
        ("torch.fx.experimental.symbolic_shapes.ShapeEnv.replace", "test_symbolic_shapes.py", True),
        ("torch.fx.experimental.symbolic_shapes.UnbackedSymInts.run", "test_fx_unbacked_symints.py", True),
        ("torch.fx.experimental.symbolic_shapes.ShapeEnv.replace", "test_symbolic_shapes_export.py", False),
        ("torch.fx.Tracer.trace", "test_fx_api.py", False),
    ],
)
def test_placement_of_a_method_considers_its_class_and_module(scripts, tmp_path, api, file_name, is_extended):
    (tmp_path / "test/fx").mkdir(parents=True)
    (tmp_path / "test/fx" / file_name).write_text(f"{EXISTING_TEST_FILE}# {api}\n")
    script = assign_script_path(api, scripts["torch.fx.Graph.find_nodes"], DirectoryTree(tmp_path), None)
    assert (script.path == f"test/fx/{file_name}") == is_extended


@pytest.mark.parametrize(
    ("listed_api", "is_extended"), [("torch.fx.Tracer.iter", True), ("torch.fx.Proxy.keys", False)]
)
def test_placement_extends_file_that_lists_member_of_class(scripts, tmp_path, listed_api, is_extended):
    path = "test/fx/test_tracer_transformer.py"
    (tmp_path / "test/fx").mkdir(parents=True)
    (tmp_path / path).write_text(f'"""Cases of torch.fx.Tracer:\n   - {listed_api}\n"""\n{EXISTING_TEST_FILE}')
    script = assign_script_path("torch.fx.Tracer.trace", scripts["torch.narrow"], DirectoryTree(tmp_path), None)
    assert (script.path == path) == is_extended


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("torch.testing._internal.common_utils", "torch_npu.testing.testcase"),
        ("import torch\n", "import torch\ndevice_type = 'cuda'\n"),
        ("class TestExisting", "klass TestExisting"),
    ],
)
def test_placement_does_not_extend_incompatible_file(scripts, tmp_path, old_text, new_text):
    script = scripts["torch.narrow"]
    assert extend_test_file(EXISTING_TEST_FILE.replace(old_text, new_text), script.code, "torch.narrow") is None
    (tmp_path / "test").mkdir()
    (tmp_path / "test/test_narrow.py").write_text(EXISTING_TEST_FILE.replace(old_text, new_text) + "# torch.narrow")
    assert assign_script_path("torch.narrow", script, DirectoryTree(tmp_path), None).path == "test/test_narrow_api.py"
