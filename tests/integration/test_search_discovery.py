"""The search through wrappers, mocks, tables of classes and the test classes in `torch/testing/_internal`."""

import copy
import textwrap

import pytest

from npubook.inference.constants import FALSE, NONE, TRUE, make_const
from npubook.inference.test_suite import TestSuite
from npubook.model.names import TestId
from npubook.runtime.variants import build_variant_pattern
from npubook.search.module_test_dicts import find_module_dict_tests
from npubook.search.opinfo import find_opinfo_entries
from npubook.search.shared_tests import find_instantiating_paths
from npubook.workspace.trees import DirectoryTree

UNIQUE_API = "torch.distributed.fsdp.FSDPModule.set_unshard_in_backward"
SHARED_PATH = "torch/testing/_internal/distributed/sample_test.py"
SHARED_FILES = {
    SHARED_PATH: """
        import torch
        class Namespace:
            class _Base:
                def _compute(self):
                    return torch.ones(1).tolist()
                def test_values(self):
                    self.assertEqual(self._compute(), [1])
        class Other:
            def test_other(self):
                pass
        """,
    "torch/testing/_internal/distributed/suites.py": """
        from torch.testing._internal.distributed.sample_test import Other
        OTHER_TESTS = [Other]
        """,
    "test/test_spawn.py": "from torch.testing._internal.distributed.sample_test import (\n    Namespace,\n)\n",
    "test/test_other.py": "from torch.testing._internal.distributed.suites import OTHER_TESTS\n",
}


def write_tree(directory, files):
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(textwrap.dedent(text), encoding="utf-8")
    return DirectoryTree(directory)


def search_tree(analysis, tree, api):
    analysis = copy.copy(analysis)
    analysis.test_suite = TestSuite(analysis.program, tree)
    return analysis.search_tests({api: analysis.analyze_declaration(api)})[api]


def search_statement(analysis, directory, api, statement):
    """Search a test whose body is `statement`; return the result and the site on the last line."""
    header = "import torch\nfrom unittest import mock\nfrom torch.testing._internal import common_utils\n"
    text = header + "def test_it():\n" + textwrap.indent(statement, "    ")
    result = search_tree(analysis, write_tree(directory, {"test/test_case.py": text}), api)
    return result, next(site for site in result.sites if site.line == text.count("\n") + 1)


@pytest.mark.parametrize(
    ("api", "statement", "verdict", "reason"),
    [
        ("torch.autograd.gradcheck", "common_utils.gradcheck(f, x)", "accepted", "forwarded"),
        ("torch.autograd.gradcheck", "torch.autograd.gradcheck(f, x)", "accepted", "reaches"),
        ("torch.cuda.is_available", "mock.patch('torch.cuda.is_available')", "excluded", "mocked"),
        ("torch.cuda.is_available", "mock.patch.object(torch.cuda, 'is_available')", "excluded", "mocked"),
        ("torch.cuda.is_available", "mock.patch('torch.xpu.is_available')", "excluded", "namesake"),
        ("torch.nn.Module.train", "mock.patch.object(torch.nn.ReLU(), attribute='train')", "excluded", "mocked"),
        ("torch.nn.Module.train", "mock.patch('torch.nn.Module.train')", "excluded", "mocked"),
        (
            "torch.distributed.elastic.metrics.put_metric",
            "mock.patch('torch.distributed.elastic.agent.server.api.put_metric')",
            "excluded",
            "mocked",
        ),
        ("torch._dynamo.config.verbose", "mock.patch('torch._dynamo.config.verbose', True)", "accepted", "reaches"),
        ("torch._dynamo.config.verbose", "mock.patch.object(torch._dynamo.config, 'verbose')", "accepted", "reaches"),
    ],
)
def test_wrapper_counts_as_coverage_and_mock_does_not(torch_analysis, tmp_path, api, statement, verdict, reason):
    result, site = search_statement(torch_analysis, tmp_path, api, statement)
    assert (site.verdict, site.reason) == (verdict, reason)
    assert bool(result.tests) == (verdict == "accepted")


@pytest.mark.parametrize(
    ("api", "statement", "reason"),
    [
        ("torch.Tensor.tolist", "[mystery(), torch.ones(1)][~0].tolist()", "reaches"),
        (
            "torch.Tensor.tolist",
            "x = [None] * 2\nx[0] = mystery()\nx[1] = torch.ones(1)\nx[-1].tolist()",
            "reaches",
        ),
        ("torch.jit.ScriptFunction.save", "@torch.jit.script\ndef f(): pass\nf.save('path')", "reaches"),
        ("torch.distributed.rpc.PyRRef.to_here", "torch.distributed.rpc.remote(0, f).to_here()", "reaches"),
        ("torch.export.ExportedProgram.parameters", "import inspect\ninspect.signature(f).parameters", "namesake"),
        (
            "torch.distributed.GradBucket.buffer",
            "class M(torch.nn.Module):\n    def __init__(self):\n        self.register_buffer('buffer', x)\nM().buffer",
            "namesake",
        ),
        (UNIQUE_API, "mystery().set_unshard_in_backward(False)", "unique_name"),
        (UNIQUE_API, "def set_unshard_in_backward(): pass\nmystery().set_unshard_in_backward()", "unknown_receiver"),
        ("torch.distributed.fsdp.FSDPModule.unshard", "mystery().unshard()", "unknown_receiver"),
        ("torch.nn.Module.load_state_dict", "mystery().load_state_dict({})", "unknown_receiver"),
        ("torch.nn.Linear.register_forward_hook", "mystery().register_forward_hook(f)", "unknown_receiver"),
    ],
)
def test_inference_settles_receiver(torch_analysis, tmp_path, api, statement, reason):
    _, site = search_statement(torch_analysis, tmp_path, api, statement)
    assert site.reason == reason


def test_mixin_test_is_evaluated_in_each_subclass(torch_analysis, tmp_path):
    text = """
        import torch
        import unittest
        class Mixin:
            def test_values(self):
                self.make().tolist()
                with self.assertRaises(ValueError) as context:
                    context.tolist()
        class TensorTest(unittest.TestCase, Mixin):
            def make(self):
                return torch.ones(1)
        class StorageTest(unittest.TestCase, Mixin):
            def make(self):
                return torch.UntypedStorage(1)
        """
    result = search_tree(torch_analysis, write_tree(tmp_path, {"test/test_case.py": text}), "torch.Tensor.tolist")
    assert [site.verdict for site in result.sites] == ["accepted", "excluded"]
    assert result.sites[0].resolves_to == ("torch.Tensor.tolist", "torch.UntypedStorage.tolist")
    assert [test.id for test in result.tests] == ["test/test_case.py::Mixin.test_values"]


@pytest.mark.parametrize(("member", "has_entry"), [("step", True), ("add_param_group", False)])
def test_optimizer_entry_counts_only_for_member_that_generic_tests_call(torch_analysis, member, has_entry):
    target = torch_analysis.resolve_target(f"torch.optim.Adam.{member}")
    assert bool(find_opinfo_entries(torch_analysis.test_suite, target)) == has_entry


@pytest.mark.parametrize(
    ("api", "name", "role"),
    [
        ("torch.nn.Linear", "test_Linear_no_bias", "asserted"),
        ("torch.nn.Conv1d.forward", "test_Conv1d_stride", "scaffolding"),
        ("torch.nn.functional.kl_div", "test_KLDivLoss_no_reduce", "asserted"),
    ],
)
def test_module_dictionary_gives_generated_test(torch_analysis, api, name, role):
    tests = find_module_dict_tests(torch_analysis.test_suite, torch_analysis.resolve_target(api))
    actual = [(test.roles, test.is_reliable) for test in tests if test.id == f"test/test_nn.py::TestNN.{name}"]
    assert actual == [((role,), False)]


def test_variant_pattern_matches_parametrized_foreach_entry():
    pattern = build_variant_pattern("", "test_parity", "_foreach_log", ["cpu"])
    assert pattern.match("test_parity__foreach_log_fastpath_inplace_cpu_float32")
    assert not pattern.match("test_parity__foreach_log1p_fastpath_inplace_cpu_float32")


def test_bool_and_none_constants_are_shared_atoms():
    assert [make_const(value) for value in (None, True, False)] == [NONE, TRUE, FALSE]
    assert make_const(1) != TRUE


def test_shared_test_is_listed_but_not_runnable(torch_analysis, tmp_path):
    result = search_tree(torch_analysis, write_tree(tmp_path, SHARED_FILES), "torch.Tensor.tolist")
    assert [(test.id, test.runnable) for test in result.tests] == [(f"{SHARED_PATH}::_Base.test_values", False)]
    assert [site.file for site in result.shared_sites] == [SHARED_PATH]
    assert not result.sites


@pytest.mark.parametrize(
    ("test_id", "expected_path"),
    [
        (f"{SHARED_PATH}::_Base.test_values", "test/test_spawn.py"),
        (f"{SHARED_PATH}::Other.test_other", "test/test_other.py"),
        ("test/test_other.py::T.test_it", "test/test_other.py"),
    ],
)
def test_find_instantiating_paths(tmp_path, test_id, expected_path):
    assert find_instantiating_paths(write_tree(tmp_path, SHARED_FILES), TestId(test_id)) == [expected_path]


def test_test_tree_of_version_reads_shared_files(torch_analysis):
    path = "torch/testing/_internal/distributed/distributed_test.py"
    assert path in torch_analysis.test_suite.shared_paths
    assert "class _DistTestBase" in torch_analysis.version.tests.read_text(path)
