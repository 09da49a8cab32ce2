"""A patch for a multi-process test: written unverified, run by the bundle on a mock NPU host, and imported."""

import subprocess
import sys

from npubook import load_record
from support import run_npubook

MULTIPROCESS_TEST = """\
import multiprocessing
import unittest

import torch


class TestTolist(unittest.TestCase):
    transport = "rpc"  # keeps the test out of trial runs

    @staticmethod
    def check_tolist():
        assert torch.ones(3, device="cuda").tolist() == [1] * 3

    @unittest.skipIf(not torch.cuda.is_available(), "no CUDA")
    def test_tolist(self):
        self.assertEqual(torch.ones(1).tolist(), [1])
        process = multiprocessing.get_context("spawn").Process(target=self.check_tolist)
        process.start()
        process.join()
        self.assertEqual(process.exitcode, 0)
"""


def test_bundle_verifies_patch_of_multiprocess_test(create_suite_config, mock_npu_setup, tmp_path):
    create_suite_config({"test_tolist.py": MULTIPROCESS_TEST}, confirm_seconds=0)
    (record,) = run_npubook("run", "--json", "Tensor.tolist", cwd=tmp_path).records
    issue_path = tmp_path / "outputs" / record["plan"]["issue"]
    assert (record["plan"]["outcome"], record["patch"]["obstacle"]) == ("patch_upstream", "multiprocess")
    assert record["patch"]["test"] not in [run["subject"] for run in record["runs"]]
    assert "该 patch 尚未经运行验证" in issue_path.read_text(encoding="utf-8")

    assert run_npubook("bundle", cwd=tmp_path).code == 0
    command = [sys.executable, "outputs/bundle.zip", "--setup", mock_npu_setup, "--out", "results.json"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert (result := run_npubook("import", "results.json", cwd=tmp_path)).code == 0, result.err
    imported_record = load_record(next(tmp_path.glob("outputs/*/v2.7.1/record.json")))
    assert imported_record.patch_verification == "verified"
    assert imported_record.passed_on_npu
    assert "未经运行验证" not in issue_path.read_text(encoding="utf-8")
