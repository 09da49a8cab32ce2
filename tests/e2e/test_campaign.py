"""`npubook campaign`: API selection, surveys, exports, and the overview page in a browser."""

import csv

import pytest
from openpyxl import load_workbook

from npubook import Overview
from support import (
    TINY_TORCH,
    commit_files,
    format_docs_entry,
    run_npubook,
    write_workspace,
)


@pytest.fixture
def run_campaign(tmp_path):
    """Return a function that runs `npubook campaign` on a tiny clone and returns its rows by API."""
    commit_files(tmp_path / "clone", TINY_TORCH, tag="v1.0.0")
    page = (
        format_docs_entry("torch.old", "✔✔✔")
        + format_docs_entry("torch.Crate.open", "✔✔✘")
        + format_docs_entry("torch.Box", "✔✘✘")
    )
    commit_files(tmp_path / "npu", {"docs/zh/api/native_api/pytorch_1-0-0/torch.md": page}, branch="master")
    config = write_workspace(tmp_path, pytorch="clone", torch_npu="npu", versions={"master": {"ref": "main"}})

    def run_command(*arguments):
        result = run_npubook("campaign", "--config", config, "--out", tmp_path / "out", "--json", *arguments)
        assert result.code == 0, result.err
        return {row["api"]: row for row in result.records}

    return run_command


@pytest.mark.parametrize(
    ("arguments", "expected_apis"),
    [
        (["--documented"], {"torch.old", "torch.Crate.open", "torch.Box"}),
        (["--unsupported", "A5"], {"torch.Crate.open", "torch.Box"}),
        (["torch.*.open", "Tensor.spin"], {"torch.Crate.open", "torch.Tensor.spin"}),
    ],
)
def test_campaign_selects_apis(run_campaign, arguments, expected_apis):
    assert run_campaign("--survey", *arguments).keys() == expected_apis


def test_survey_matches_investigation_without_api_notebooks(run_campaign, tmp_path):
    surveyed = run_campaign("--survey", "--documented")
    assert [path.name for path in (tmp_path / "out").rglob("*.ipynb")] == ["campaign.ipynb"]
    investigated = run_campaign("--documented")
    for api, row in investigated.items():
        for key in ("status", "coverage", "outcome", "tests"):
            assert row[key] == surveyed[api][key], (api, key)
        assert (tmp_path / "out" / row["report"]).exists()
    assert surveyed["torch.Crate.open"]["coverage"] == "partial"
    assert surveyed["torch.old"]["coverage"] == "none"


def test_campaign_exports_rows_and_lists_changes(run_campaign, tmp_path):
    run_campaign("--survey", "--documented")
    commit_files(tmp_path / "clone", {"test/test_more.py": "import torch\n\ndef test_old():\n    assert torch.old()\n"})
    run_campaign("--survey", "--documented")
    changes = Overview(tmp_path / "out").changes().values.tolist()
    assert ["torch.old", "master", "方案", "仅提 Issue", "沿用社区用例"] in changes
    content = (tmp_path / "out/campaign.csv").read_bytes()
    rows = list(csv.reader(content.decode("utf-8-sig").splitlines()))
    sheet = load_workbook(tmp_path / "out/campaign.xlsx").active
    assert content[:3] == b"\xef\xbb\xbf"
    assert rows[0][:3] == ["API", "模块", "版本"]
    assert len(rows) == 4
    assert [[str(cell) for cell in row] for row in sheet.values] == rows


def test_campaign_without_arguments_keeps_surveyed_rows(run_campaign, tmp_path):
    surveyed = run_campaign("--survey", "--documented")
    assert run_npubook("run", "torch.old", "--out", "out", cwd=tmp_path).code == 0
    rows = run_campaign()
    assert rows.keys() == surveyed.keys()
    assert [api for api, row in rows.items() if row["report"]] == ["torch.old"]


def test_docs_rejects_mistyped_api(run_campaign, tmp_path):
    result = run_npubook("docs", "torch.oldd", "torch.Crate", cwd=tmp_path)
    assert result.code == 2
    assert [line.split()[1] for line in result.err.splitlines()] == ["torch.oldd"]
