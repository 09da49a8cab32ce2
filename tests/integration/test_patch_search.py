"""The search for an upstream patch on the rehearsal device."""

import runpy
import sys
import types
from pathlib import Path

import pytest

from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.model.run import LogFinding
from npubook.patching.selection import select_candidate_tests
from npubook.plan.decision import decide_plan
from npubook.report.templating import Renderer
from npubook.report.verification import list_pending_commands
from npubook.runtime import introspection
from npubook.runtime.launcher.devices import DeviceSelection, run_tests
from npubook.storage.output_directory import OutputDirectory
from npubook.verify.adaptation import PlanFinalizer
from npubook.verify.test_runner import MemoizedTestRunner
from npubook.verify.verification import merge_previous_runs, verify_record
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.diffs import apply_diff, create_temporary_repository
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.versions import Workspace
from support import commit_files, create_run, write_workspace


def verify_api(config, api, device, output_directory, adapt=None):
    workspace, outputs = Workspace(config), OutputDirectory(output_directory)
    version = workspace.select_single_version("v2.7.1")
    analysis = VersionAnalysis(version)
    source = analysis.analyze_source(api)
    search = analysis.run_full_search(api, source, 0, {})
    plan = decide_plan(source, search, workspace.settings.labels)
    previous = outputs.load_record(api, "v2.7.1")
    record = Record(api=api, asked=api, version="v2.7.1", source=source, search=search, plan=plan)
    record = record.copy_with(adapt=adapt or (previous and previous.adapt))
    runner = MemoizedTestRunner(version, version.interpreter, device)
    finalizer = PlanFinalizer(workspace.settings, version, outputs, runner, previous)
    record = finalizer.finalize_plan(record, lambda _: None, None)
    record = merge_previous_runs(verify_record(record, version, runner, outputs), previous)
    outputs.save_record(record)
    return record


def test_search_reproduces_example_pull_request(torch_analysis, tmp_path):
    tests = torch_analysis.version.tests
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/test_sparse.py").write_bytes(tests.read_bytes("test/test_sparse.py"))
    versions = {"v2.7.1": {"python": sys.executable, "tests": "suite"}}
    config = write_workspace(tmp_path, versions=versions, rehearsal_refuses={"coalesce": "float64, complex128"})
    record = verify_api(config, "torch.Tensor.indices", "rehearsal", tmp_path)
    patch = record.patch
    assert patch.before.results == {"test_basic_npu_complex128": "error", "test_basic_npu_float64": "error"}
    assert record.runs[0].results == {"test_basic_npu_float32": "passed"}
    assert record.runs[0].reach == "device"
    assert patch.on_cpu.status == "passed"
    assert patch.on_cpu.tests == 2
    assert not record.passed_on_npu
    (file,) = record.plan.files
    assert file.endswith("/v2.7.1/test_upstream/test/test_sparse.py.patch")
    assert "\n+    @dtypesIfPRIVATEUSE1(torch.float)\n     def test_basic(" in (tmp_path / file).read_text()
    assert "不是 NPU 的实测结果" in Renderer().get_macros("patch").render_delivery(record)
    assert select_candidate_tests(record.replace_plan(target="master"), True) == []


FLIP_TEST = """\
import torch
from torch.testing._internal.common_utils import TestCase


class TestOps(TestCase):
    def test_other(self):
        self.assertTrue(torch.ones(1))

    def test_flip(self):
        data = torch.arange(3)
        result = data.flip(0)
        self.assertEqual(result + data, torch.full((3,), 2))
"""


@pytest.mark.parametrize("is_broken", [False, True])
def test_existing_patch_is_extended_unless_broken(create_suite_config, tmp_path, is_broken):
    patched_text = FLIP_TEST.replace("ones(1)", "ones(1).npu()").replace(
        "import torch\n", "import torch\nimport torch_npu\n"
    )
    with create_temporary_repository("test/test_ops.py", FLIP_TEST) as repository:
        existing_diff = (
            repository.create_diff(patched_text)
            .replace("\n-  ", "\n-# " if is_broken else "\n-  ")
            .replace("\n", "\r\n")
        )
    clone = commit_files(tmp_path / "clone", {"test_upstream/test/test_ops.diff": existing_diff}, branch="v2.7.1")
    record = verify_api(
        create_suite_config({"test_ops.py": FLIP_TEST}, torch_npu=clone), "torch.Tensor.flip", "cpu", tmp_path
    )
    assert record.patch.before.reach == "cpu"
    assert record.patch.after.reach == "device"
    if is_broken:
        assert record.plan.outcome == "new_test"
        assert record.patch.state == "existing_broken"
        assert record.plan.files == ()
        assert "请先修复该 patch" in Renderer().get_macros("patch_evidence").render_search(record)
    else:
        assert [(run.device, run.status, run.patched) for run in record.runs] == [("cpu", "passed", False)]
        (file,) = record.plan.files
        text = apply_diff("test/test_ops.py", FLIP_TEST, (tmp_path / file).read_text())
        assert Path(file).name == "test_ops.diff"
        for part in ("import torch_npu", "ones(1).npu()", 'arange(3, device="npu")'):
            assert part in text


def test_patch_adapts_and_runs_sibling_test(create_suite_config, tmp_path):
    sibling = "\n    def test_flip_matrix(self):\n        self.assertEqual(torch.eye(2).flip(0).tolist()[0], [0, 1])\n"
    config = create_suite_config({"test_ops.py": FLIP_TEST + sibling})
    record = verify_api(config, "torch.Tensor.flip", "rehearsal", tmp_path)
    assert [(run.subject, run.status, run.reach) for run in record.runs] == [
        (f"test/test_ops.py::TestOps.{name}", "passed", "device") for name in ("test_flip", "test_flip_matrix")
    ]
    assert 'eye(2, device="npu")' in record.patch.change
    (command,) = list_pending_commands(record, delivered_only=False)
    assert [command.text.count(part) for part in ("git apply", "test/test_ops.py -v")] == [1, 2]


MAP_TEST = """\
import torch
from torch.fx.node import map_aggregate
from torch.testing._internal.common_utils import TestCase


class TestMap(TestCase):
    def test_map_aggregate(self):
        function = map_aggregate
        self.assertEqual(function([torch.ones(2)], len), [2])
"""


def test_tensors_that_reach_a_pure_python_api_through_a_variable_are_moved(create_suite_config, tmp_path):
    config = create_suite_config({"test_map.py": MAP_TEST})
    record = verify_api(config, "torch.fx.node.map_aggregate", "rehearsal", tmp_path)
    assert (record.source.hardware_related, record.plan.outcome) == (False, "patch_upstream")
    assert 'torch.ones(2, device="npu")' in record.patch.change


GENERIC_TEST = """\
import torch
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase


class TestLayers(TestCase):
    # torch 2.7 ignores dtypesIfPRIVATEUSE1 on whichever test of a class it instantiates first.
    test_a = test_b = test_c = test_d = lambda self, device: None

    @dtypes(torch.float, torch.double)
    def test_bias(self, device, dtype):
        layer = torch.nn.Linear(1, 1).to(device, dtype)
        self.assertEqual(layer(torch.zeros(1, device=device, dtype=dtype)), layer.bias)


instantiate_device_type_tests(TestLayers, globals())
"""


def test_imported_npu_dtype_error_determines_patch(create_suite_config, tmp_path):
    test, finding = "test/test_layers.py::TestLayers.test_bias", LogFinding(kind="unsupported_dtype", dtype="float64")
    results = {"test_bias_npu_float32": "passed", "test_bias_npu_float64": "error"}
    failed_run = create_run("npu", "Ascend910B3", subject=test, status="failed", results=results, findings=(finding,))
    OutputDirectory(tmp_path).save_record(
        Record(api="torch.nn.Linear", asked="", version="v2.7.1", runs=(failed_run,), adapt="best")
    )
    record = verify_api(create_suite_config({"test_layers.py": GENERIC_TEST}), "torch.nn.Linear", "rehearsal", tmp_path)
    assert record.patch.edits == ("dtypes",)
    assert record.patch.refusal.device == "npu"
    assert len(record.plan.files) == 1
    assert record.runs[0].results == {"test_bias_npu_float32": "passed"}
    assert record.runs[0].reach == "device"
    assert [(run.device, run.stale) for run in record.runs] == [("rehearsal", False), ("npu", True)]


INDIRECT_TEST = """\
import torch
from torch.nn.utils import prune
from torch.testing._internal.common_utils import TestCase


class TestPrune(TestCase):
    def test_mask(self):
        layer = torch.nn.Linear(2, 2)
        {statement}
        self.assertEqual(layer.weight.shape, (2, 2))
"""


@pytest.mark.parametrize(
    ("statement", "state", "reach"),
    [
        ("prune.identity(layer, 'weight')", "written", "cpu"),
        ("self.assertTrue(layer or prune.identity(layer, 'weight'))", "no_edit_works", "not_seen"),
    ],
)
def test_indirect_test_is_adapted_only_if_it_reaches_api(create_suite_config, tmp_path, statement, state, reach):
    config = create_suite_config({"test_prune.py": INDIRECT_TEST.format(statement=statement)})
    record = verify_api(config, "torch.nn.utils.prune.Identity", "rehearsal", tmp_path, adapt="best")
    assert record.search.tests == ()
    assert select_candidate_tests(record.copy_with(adapt=None), True) == []
    assert record.patch.state == state
    assert len(record.plan.files) == (state == "written")
    assert record.patch.before.reach == reach
    text = Renderer().get_macros("patch_evidence").render_search(record)
    assert ("不直接调用本 API" in text) == (state == "written")
    assert ("未观察到它调用本 API" in text) == (state != "written")


UNLISTED_TESTS = """\
import torch
from torch.testing._internal.common_utils import TestCase


class TestOps(TestCase):
    def test_computed_name(self):
        self.assertEqual(getattr(torch, "".join(["flip", "ud"]))(torch.arange(2)).tolist(), [1, 0])

    def test_other(self):
        pass
"""


def test_unlisted_test_is_adapted_only_if_its_run_reaches_api(create_suite_config, tmp_path):
    config, prefix = create_suite_config({"test_ops.py": UNLISTED_TESTS}), "test/test_ops.py::TestOps."
    with pytest.raises(NpubookError, match=r"its run .* was not seen to reach the API"):
        verify_api(config, "torch.flipud", "rehearsal", tmp_path, adapt=f"{prefix}test_other")
    record = verify_api(config, "torch.flipud", "rehearsal", tmp_path, adapt=f"{prefix}test_computed_name")
    assert record.search.tests == ()
    assert (record.patch.state, record.runs[0].reach) == ("written", "device")


SHARED_MODULE = """\
import multiprocessing


class SharedTests:
    @classmethod
    def run_child(cls):
        pass

    def test_spawn(self):
        process = multiprocessing.get_context("spawn").Process(target=self.run_child)
        process.start()
        process.join()
        self.assertEqual(process.exitcode, 0)
"""
INSTANTIATING_FILE = """\
import unittest

from torch.testing._internal.static_module import SharedTests


class TestSpawn(SharedTests, unittest.TestCase):
    pass
"""


def test_patched_shared_module_replaces_installed_one_in_spawned_child(tmp_path):
    (tmp_path / "test_spawn.py").write_text(INSTANTIATING_FILE)
    request = {"kind": "upstream", "root": str(tmp_path), "path": "test_spawn.py", "test": "SharedTests.test_spawn"}
    request |= {"opinfo": None, "indirect": False, "multiprocess": True, "text": SHARED_MODULE}
    request["shared_path"] = "torch/testing/_internal/static_module.py"
    reply = run_tests(Interpreter(Path(sys.executable)), DeviceSelection("cpu"), request, None, 120)
    assert reply.data.get("results") == {"test_spawn": "passed"}, reply.log


SPAWNING_TEST = """\
import multiprocessing
import unittest

import torch


class TestTolist(unittest.TestCase):
    @staticmethod
    def check_tolist():
        assert torch.ones(3, device="cuda").tolist() == [1] * 3

    def test_tolist(self):
        self.assertEqual(torch.ones(1).tolist(), [1])
        process = multiprocessing.get_context("fork").Process(target=self.check_tolist)
        process.start()
        process.join()
        self.assertEqual(process.exitcode, 0)
"""


def test_trial_run_verifies_patch_of_multiprocess_test(create_suite_config, tmp_path):
    config = create_suite_config({"test_tolist.py": SPAWNING_TEST}, confirm_seconds=0)
    patch = verify_api(config, "torch.Tensor.tolist", "rehearsal", tmp_path).patch
    assert (patch.state, patch.obstacle, patch.after.reach) == ("written", None, "device")


VARIANTS_FILE = """\
import unittest

class TestOpsNPU(unittest.TestCase):
    device_type = "npu"
    test_a_npu = lambda self: None

class TestOpsCUDA(unittest.TestCase):
    device_type = "cuda"
    test_a_cuda = lambda self: None

SOURCE = '''
    {decorator}
    def test_a(self, device): pass
'''
"""


@pytest.mark.parametrize(("decorator", "expected"), [("", ["npu"]), ("@onlyCUDA", ["npu", "cuda"])])
def test_redirected_cuda_variant_runs_only_for_cuda_test(tmp_path, monkeypatch, decorator, expected):
    monkeypatch.setattr(introspection, "list_variant_names", lambda device: ["npu", "cuda"])
    (path := tmp_path / "test_ops.py").write_text(VARIANTS_FILE.format(decorator=decorator))
    module = types.SimpleNamespace(**runpy.run_path(str(path)))
    cases = introspection.iter_test_cases(module, "TestOps.test_a", "npu")
    assert [case.device_type for case in cases] == expected
