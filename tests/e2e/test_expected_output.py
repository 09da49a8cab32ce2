"""Compare the issue, the PR text and the delivered files with the checked-in files in tests/expected/."""

import os
import re
import shutil

import pytest
import yaml

from npubook import Issue
from support import ROOT, run_npubook, write_workspace

EXAMPLE_APIS = ["torch.UntypedStorage.untyped", "torch.UntypedStorage.tolist", "torch.Tensor.indices"]
PATCH_TASK_SUITE = """\
import torch
from torch.testing._internal.common_utils import TestCase, run_tests


class TestShapeOps(TestCase):
    def test_flipud(self):
        matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        self.assertEqual(torch.flipud(matrix).tolist(), [[3, 4], [1, 2]])


if __name__ == "__main__":
    run_tests()
"""
VOLATILE_PATTERNS = {
    r"(?m)^(Environment: |运行环境：).*": r"\1ENVIRONMENT",
    r"(?<=Copyright \(c\) )\d{4}": "YEAR",
    r"(?<= in )\d+\.\d+s": "DURATION",
    r"(?<=torch_npu 2\.7\.1)\.post\d+": "",
}


def mask_volatile_values(text):
    for pattern, placeholder in VOLATILE_PATTERNS.items():
        text = re.sub(pattern, placeholder, text)
    return text


def render_deliverables(api, config, output_directory):
    """Return the text of each deliverable of `api` by file name, with the issue and the PR in both languages."""
    texts = {}
    for lang in ("zh", "en"):
        issue = Issue(api, config, output_directory, lang)
        texts[f"issue.{lang}.md"] = issue.write()
        for text in issue.pull_requests.values():
            texts[f"pr.{lang}.md"] = text
    (record,) = issue.records
    if record.plan.script:
        texts["script.py.txt"] = record.plan.script.code
    if record.patch and record.patch.diff:
        texts["upstream.diff"] = record.patch.diff
    return {name: mask_volatile_values(text) for name, text in texts.items()}


def assert_matches_expected_files(api, texts):
    expected_directory = ROOT / "tests" / "expected" / api
    if os.environ.get("NPUBOOK_UPDATE_EXPECTED"):
        shutil.rmtree(expected_directory, ignore_errors=True)
        expected_directory.mkdir()
        for name, text in texts.items():
            (expected_directory / name).write_text(text, encoding="utf-8")
    assert sorted(texts) == sorted(path.name for path in expected_directory.iterdir())
    for name, text in texts.items():
        assert text == (expected_directory / name).read_text(encoding="utf-8"), name


@pytest.fixture(scope="module")
def example_directory(torch_config, tmp_path_factory):
    """Run the examples with `confirm_seconds: 0`, since the tests that fit a time budget depend on the load."""
    directory = tmp_path_factory.mktemp("expected")
    config = write_workspace(directory, **yaml.safe_load(torch_config.read_bytes()), confirm_seconds=0)
    result = run_npubook("run", "--config", config, "--out", directory / "out", *EXAMPLE_APIS)
    assert result.code == 0, result.err
    return directory


@pytest.mark.parametrize("api", EXAMPLE_APIS)
def test_example_matches_expected_files(api, example_directory):
    texts = render_deliverables(api, example_directory / "npubook.yaml", example_directory / "out")
    assert_matches_expected_files(api, texts)


def test_patch_task_matches_expected_files(create_suite_config, tmp_path):
    api, config = "torch.flipud", create_suite_config({"test_shape_ops.py": PATCH_TASK_SUITE})
    result = run_npubook("run", "--config", config, "--out", tmp_path / "out", api)
    assert result.code == 0, result.err
    assert_matches_expected_files(api, render_deliverables(api, config, tmp_path / "out"))
