"""The fingerprints of a version that has an interpreter change with each of their inputs."""

import sys

import pytest

from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.versions import Workspace
from support import write_workspace


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUBOOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


FINGERPRINT_INPUTS = [
    ("torch_source", "site/torch/extra.py"),
    ("environment", "site/sympy-1.0.dist-info/METADATA"),
    ("environment", "setup.sh"),
    ("tests", "suite/helpers.py"),
    ("tests", "suite/expect/data.expect"),
    ("torch_npu_source", "torch_npu/torch_npu/csrc/aten/npu_native_functions.yaml"),
    ("torch_npu_tests", "torch_npu/test/test_a.py"),
    ("torch_npu_tests", "torch_npu/test_upstream/test/test_a.py.diff"),
]


@pytest.mark.parametrize(("name", "changed_path"), FINGERPRINT_INPUTS)
def test_fingerprint_changes_with_its_input(tmp_path, name, changed_path):
    def append_text(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / path).open("a") as file:
            file.write(text)

    for path in ("site/torch/__init__.py", "suite/test_a.py", "torch_npu/readme.md"):
        append_text(path, "")
    append_text("site/torch/version.py", "__version__ = '1.0.0'\n")
    append_text("setup.sh", f"export PYTHONPATH='{tmp_path}/site'\n")
    version = {"python": sys.executable, "setup": "setup.sh", "tests": "suite"}
    config = write_workspace(tmp_path, torch_npu="torch_npu", versions={"v1.0.0": version})

    def compute_fingerprint():
        return getattr(Fingerprints(Workspace(config).select_single_version("")), name)

    initial_fingerprint = compute_fingerprint()
    assert compute_fingerprint() == initial_fingerprint
    append_text(changed_path, "# changed\n")
    assert compute_fingerprint() != initial_fingerprint
