"""Task lists passed to the command with `--params`."""

import re

import pytest

from support import run_npubook


def run_source(config, directory, text, *arguments):
    (directory / "tasks.txt").write_text(text, encoding="utf-8")
    result = run_npubook("source", "--config", config, "--json", "--params", directory / "tasks.txt", *arguments)
    return result, [f"{record['api']} {record['version']}" for record in result.records]


def test_source_merges_version_spellings_and_continues_after_warning(source_only_config, tmp_path):
    result, records = run_source(source_only_config, tmp_path, "版本：1.0.0，v1.0.0，V1.0.0\n待定\ntorch.old\n")
    assert result.code == 0
    assert records == ["torch.old v1.0.0"]
    assert "line 2: no API name in '待定'" in result.err


def test_source_prints_resolved_range(source_only_config, tmp_path):
    result, records = run_source(source_only_config, tmp_path, "分支：0.9及以上（master 除外）\ntorch.old\n")
    assert result.code == 0
    assert records == ["torch.old v1.0.0"]
    assert re.search(r"line 1: .* selects v1\.0\.0\n", result.err)


@pytest.mark.parametrize("expression", ["3.0~3.1", "待定", "v9.0.0"])
def test_source_version_option_overrides_invalid_versions(source_only_config, tmp_path, expression):
    text = f"torch.old\n版本：{expression}\n"
    result, records = run_source(source_only_config, tmp_path, text)
    assert result.code == 2
    assert records == []
    assert "line 2: " in result.err
    result, records = run_source(source_only_config, tmp_path, text, "--version", "v1.0.0")
    assert result.code == 0
    assert records == ["torch.old v1.0.0"]


def test_source_chooses_existing_spelling(source_only_config, tmp_path):
    result, records = run_source(source_only_config, tmp_path, "版本：1.0.0\ntorch.Box/open\nCrate.open、old、alice\n")
    expected_apis = ["torch.Box", "torch.Box.open", "torch.Crate.open", "torch.old"]
    assert result.code == 0
    assert records == [f"{api} v1.0.0" for api in expected_apis]
    assert "line 3: not used as an API: alice" in result.err


def test_source_reports_line_of_invalid_yaml_entry(source_only_config, tmp_path):
    (tmp_path / "tasks.yaml").write_text("apis:\n  - torch.Box\n  - torch..old\n")
    result = run_npubook("source", "--config", source_only_config, "--json", "--params", tmp_path / "tasks.yaml")
    assert result.code == 2
    assert "line 3: 'torch..old' is not an API name" in result.err
