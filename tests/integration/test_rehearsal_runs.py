"""Running scripts and upstream tests on the rehearsal device."""

import sys
from pathlib import Path

import pytest

from execution_helpers import DEVICE_TESTS, GENERIC_NEG_TEST, create_script_target
from npubook.execution import runner
from npubook.model.community_test import CommunityTest
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.trees import DirectoryTree
from support import SHARED, needs_shared

INTERPRETER = Interpreter(Path(sys.executable))


def test_rehearsal_device_runs_tests_and_tracks_device_use(rehearsal_device):
    run, log = runner.run_target(INTERPRETER, rehearsal_device, create_script_target(DEVICE_TESTS))
    assert run.device == "rehearsal", log
    assert run.status == "passed", log
    assert run.tests == 6, log
    assert set(run.results) - set(run.on_device) == {"test_stays_on_cpu"}


@needs_shared
def test_reference_example_script_passes_unchanged(rehearsal_device):
    code = (SHARED / "examples/issue_untyped.txt").read_text(encoding="utf-8").split("PY'\n")[1].split("\nPY\n")[0]
    run, _ = runner.run_target(INTERPRETER, rehearsal_device, create_script_target(code))
    assert run.status == "passed"
    assert run.tests == 4
    assert run.used_device


def test_generic_test_runs_as_npu_and_error_is_attributed_to_setup(torch_analysis, rehearsal_device):
    fields = {"line": 1, "roles": (), "dedicated": True, "portability": "generic", "runnable": True}
    test = CommunityTest(id="test/test_sparse.py::TestSparse.test_basic", **fields)
    run, _ = runner.run_target(
        INTERPRETER,
        rehearsal_device,
        runner.build_upstream_target(torch_analysis.version.tests, test, "torch.Tensor.indices"),
    )
    assert run.results == {"test_basic_npu_complex128": "passed", "test_basic_npu_float64": "error"}
    (finding,) = run.findings
    assert finding.operator == "aclnnCoalesce"
    assert finding.dtype == "float64"
    assert finding.raised_by == "setup"
    assert run.reach == "device"


def test_cuda_variants_run_on_npu_under_transfer_to_npu(rehearsal_device, tmp_path):
    preamble = (
        "import torch_npu\nfrom torch_npu.contrib import transfer_to_npu\n"
        "torch._C._cuda_setStream, torch._C._cuda_setDevice = torch_npu._C._npu_setStream, torch_npu._C._npu_setDevice"
    )
    text = GENERIC_NEG_TEST.replace("import torch\n", f"import torch\n{preamble}\n")
    text = text.replace("globals())", "globals(), only_for=['cuda'])")
    (tmp_path / "test_ops.py").write_text(text)
    fields = {"line": 1, "roles": (), "dedicated": True, "portability": "generic", "runnable": True}
    test = CommunityTest(id="test/test_ops.py::TestOps.test_neg", **fields)
    target = runner.build_upstream_target(DirectoryTree(tmp_path, mount="test/"), test, "torch.Tensor.neg", text)
    run, log = runner.run_target(INTERPRETER, rehearsal_device, target)
    assert run.results == {"test_neg_cuda": "passed"}, log
    assert run.reach == "device", log


@pytest.mark.parametrize(
    ("api", "statement", "expected_reach"),
    [
        ("torch.Tensor.adjoint", "getattr(torch.ones(2, 2, device='npu'), names[0])()", "device"),
        ("torch.Tensor.adjoint", "getattr(torch.ones(2, 2, device='npu'), names[1])()", "not_seen"),
        ("torch.nn.PReLU.__init__", "torch.nn.PReLU(device='npu')", "device"),
    ],
)
def test_getattr_and_class_call_reach_only_their_api(rehearsal_device, tmp_path, api, statement, expected_reach):
    text = (
        "import torch\nimport torch_npu\nimport unittest\n\nclass TestOps(unittest.TestCase):\n"
        f"    def test_it(self):\n        names = 'adjoint', 'neg'\n        {statement}\n\n"
        "if __name__ == '__main__':\n    unittest.main()\n"
    )
    (tmp_path / "test_ops.py").write_text(text)
    fields = {"line": 1, "roles": (), "dedicated": True, "portability": "cpu_only", "runnable": True}
    test = CommunityTest(id="test/test_ops.py::TestOps.test_it", **fields)
    target = runner.build_upstream_target(DirectoryTree(tmp_path, mount="test/"), test, api, text)
    run, log = runner.run_target(INTERPRETER, rehearsal_device, target)
    assert (run.status, run.reach) == ("passed", expected_reach), log
