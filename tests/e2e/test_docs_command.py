"""`npubook docs`: the audit, and the lookup of entries under other names."""

import pytest

from support import TINY_TORCH, commit_files, format_docs_entry, run_npubook, write_workspace

MANUAL_URL = "https://pytorch.org/docs/{}/generated/{}.html"


@pytest.fixture
def docs_config(tmp_path):
    extra_definitions = 'def fresh():\n    """New."""\n\ndef _hidden():\n    """Private."""\n\nformer = old\n'
    commit_files(
        tmp_path / "pytorch",
        {**TINY_TORCH, "torch/boxes.py": TINY_TORCH["torch/boxes.py"] + extra_definitions},
        tag="v1.0.0",
    )
    page = (
        format_docs_entry("torch.boxes.Box", "✔✔✘")
        + format_docs_entry("torch.boxes.Box.open", "✔✔✔", note="支持fp32")
        + format_docs_entry("torch.boxes.former").replace("page.html", MANUAL_URL.format("0.9", "x"))
        + format_docs_entry("torch.boxes.gone")
        + format_docs_entry("Crate.open").replace("page.html", MANUAL_URL.format("1.0", "torch.boxes.Crate.open"))
    )
    directory_prefix = "docs/zh/api/native_api/pytorch_"
    pages = {
        f"{directory_prefix}1-0-0/boxes.md": page,
        f"{directory_prefix}2-0-0/boxes.md": format_docs_entry("torch.gone") * 2,
    }
    commit_files(tmp_path / "ascend", pages, branch="master")
    return write_workspace(tmp_path, pytorch="pytorch", torch_npu="ascend", versions={"v1.0.0": {}})


def test_audit_reports_every_problem_kind(docs_config):
    result = run_npubook("docs", "--audit", "--config", docs_config, "--json")
    assert {(problem["kind"], problem["version"], problem["api"]) for problem in result.records} == {
        ("link", "v1.0.0", "torch.boxes.former"),
        ("conflict", "v1.0.0", "torch.boxes.Box.open"),
        ("dtypes", "v1.0.0", "torch.boxes.Box.open"),
        ("absent", "v1.0.0", "torch.boxes.gone"),
        ("no_entry", "v1.0.0", "torch.boxes.fresh"),
        ("duplicate", "v2.0.0", "torch.gone"),
    }
    assert result.code == 1
    assert "v2.0.0: 2 entries, 1 duplicate; the workspace lacks this version" in result.err


def test_audit_rejects_version_without_docs(docs_config):
    result = run_npubook("docs", "--audit", "--config", docs_config, "--version", "3.0")
    assert result.code == 2
    assert result.err == "npubook: the docs have no directory for v3.0; they have v1.0.0, v2.0.0\n"


def test_docs_finds_entry_by_alias_and_by_link(docs_config):
    records = run_npubook("docs", "--config", docs_config, "--json", "torch.boxes.old", "torch.Crate.open").records
    assert [[entry["name"] for entry in record["docs"]] for record in records] == [
        ["torch.boxes.former"],
        ["Crate.open"],
    ]
