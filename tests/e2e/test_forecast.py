"""The forecast through the commands, on invented op-plugin and CANN repositories."""

import sys

import pytest
import yaml

from forecast_helpers import create_forecast_sources
from npubook import Overview
from support import (
    commit_files,
    format_docs_entry,
    needs_chromium,
    open_browser_page,
    run_git,
    run_npubook,
    write_workspace,
)

SUITE = """\
import torch
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, run_tests


class TestSin(TestCase):
    @dtypes(torch.float32, torch.float64)
    def test_sin(self, device, dtype):
        x = torch.tensor([0.0, 1.0], device=device, dtype=dtype)
        self.assertEqual(torch.sin(x).tolist(), [0.0, 0.84147098])


instantiate_device_type_tests(TestSin, globals())
if __name__ == "__main__":
    run_tests()
"""
DOCS_PAGE = format_docs_entry("torch.sin", "✔✔✘", "支持fp32，fp64") + format_docs_entry("torch.tanh", "✔✔✘")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forecast")
    commit_files(directory / "suite", {"test_sin.py": SUITE})
    commit_files(directory / "npu", {"docs/zh/api/native_api/pytorch_2-7-1/torch.md": DOCS_PAGE}, branch="master")
    run_git(directory / "npu", "branch", "v2.7.1")
    versions = {"v2.7.1": {"python": sys.executable, "tests": "suite"}}
    return write_workspace(directory, versions=versions, torch_npu="npu", **create_forecast_sources(directory))


def test_forecast_gives_cited_verdicts_for_operators_composites_and_modules(config):
    result = run_npubook(
        "forecast", "--json", "--config", config, "torch.sin", "Tensor.coalesce", "nn.Tanh", "torch.tril"
    )
    assert result.code == 0, result.err
    sin, coalesce, tanh, tril = (record["forecast"]["matrix"] for record in result.records)
    assert [sin[family]["float64"]["verdict"] for family in sin] == ["refused", "refused", "supported"]
    assert sin["A2"]["float64"]["citation"]["repository"] == "ops-math"
    assert (coalesce["A2"]["int64"]["verdict"], coalesce["A2"]["int64"]["overload"]) == ("refused", "_coalesce")
    assert (tanh["A3"]["float32"]["verdict"], tril["A3"]["float32"]["verdict"]) == ("cpu", "unknown")
    text = run_npubook("forecast", "--config", config, "torch.sin").out
    assert "not NPU evidence" in text
    assert "float64     refused     refused     supported" in text
    assert "at most 4 dimensions" in text


def test_forecast_without_sources_names_the_keys(source_only_config):
    result = run_npubook("forecast", "--config", source_only_config, "torch.old")
    assert (result.code, "`op_plugin:`" in result.err) == (2, True)


def test_run_patches_dtypes_for_the_emulated_family_and_stays_a_draft(config, tmp_path):
    (record,) = run_npubook("run", "--json", "--config", config, "--out", tmp_path, "torch.sin").records
    assert 'params["dtype"] in [torch.float64]' in record["patch"]["diff"]  # the file's first test cannot be decorated
    assert record["patch"]["before"]["results"] == {"test_sin_npu_float32": "passed", "test_sin_npu_float64": "error"}
    issue = (tmp_path / "torch.sin" / "issue.md").read_text(encoding="utf-8")
    assert "（草稿）" in issue
    assert "这一限制是对 A2 的预测" in issue
    assert "预测不支持" in (tmp_path / "torch.sin" / "v2.7.1" / "investigate.html").read_text(encoding="utf-8")
    assert not (tmp_path / "torch.sin" / "docs.patch").exists()
    (record,) = run_npubook(
        "run", "--json", "--config", config, "--out", tmp_path, "--emulate", "A5", "torch.sin"
    ).records
    assert (record["plan"]["outcome"], record["patch"]["before"]["emulation"]["family"]) == ("upstream_as_is", "A5")


@needs_chromium
def test_campaign_ranks_and_filters_contradicted_marks(config, tmp_path):
    result = run_npubook("campaign", "--survey", "--documented", "--json", "--config", config, "--out", tmp_path)
    assert {row["api"]: [*row["contradicted"]] for row in result.records} == {"torch.sin": ["A5"], "torch.tanh": []}
    expected_row = ["torch.sin", "v2.7.1", "A5", "float16 bfloat16 float32 float64"]
    assert Overview(tmp_path).list_contradictions().values.tolist() == [expected_row]
    with open_browser_page() as page:
        page.goto((tmp_path / "campaign.html").as_uri())
        page.select_option("#contradicted", "A5")
        assert page.inner_text("#count") == "1"


def test_init_makes_sparse_clones_with_the_pinned_commit_and_doctor_reports_them(tiny_clone, tmp_path):
    (remote := tmp_path / "remote").mkdir()
    sources = create_forecast_sources(remote, cann_files={"image.png": "unneeded"})
    pinned_commit = run_git(sources["op_plugin"], "rev-parse", "HEAD")
    commit_files(sources["op_plugin"], {"README.md": "newer"})
    for repository in (sources["op_plugin"], *sources["cann"]):
        run_git(repository, "config", "uploadpack.allowFilter", "true")
    npu_clone = commit_files(remote / "npu", {"torch_npu/__init__.py": ""}, branch="master")
    run_git(npu_clone, "update-index", "--add", "--cacheinfo", f"160000,{pinned_commit},third_party/op-plugin")
    run_git(npu_clone, "commit", "-qm", "pin")
    (directory := tmp_path / "work").mkdir()
    urls = ("--pytorch-url", tiny_clone, "--torch-npu-url", npu_clone, "--op-plugin-url", sources["op_plugin"])
    result = run_npubook(
        "init", "--clone", *urls, "--cann-url", remote, "--search", directory, "--version", "master", cwd=directory
    )
    assert result.code == 0, result.err
    assert "cannot fetch ops-nn" in result.err
    (cann_clone,) = yaml.safe_load((directory / "npubook.yaml").read_text())["cann"]
    assert run_git(cann_clone, "rev-list", "--objects", "--missing=print", "HEAD").count("?") == 1
    report = run_npubook("doctor", cwd=directory).out
    assert f"overloads from op-plugin {pinned_commit[:9]}" in report
    assert "no clone of ops-nn, ops-cv" in report
