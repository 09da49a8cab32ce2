"""Finding interpreters and clones on the host."""

import os
import sys
from pathlib import Path

from npubook.workspace import discovery
from support import TINY_TORCH, commit_files


def test_discovery_uses_python_on_path_and_reports_clone_of_other_user(tmp_path, monkeypatch):
    clone = commit_files(tmp_path / "clone", TINY_TORCH)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python-without-torch"))
    monkeypatch.setenv("HOME", str(tmp_path))
    discovered = discovery.discover_resources([tmp_path], include_system=True)
    assert list(discovered.python_paths) == ["v2.7.1"]
    (warning,) = discovered.warnings
    assert f"safe.directory {clone}" in warning
