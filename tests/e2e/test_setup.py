"""`npubook init`, `npubook doctor`, and an installation outside the checkout."""

import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from support import ROOT, commit_files, format_docs_entry, run_git, run_npubook, write_workspace

TORCH_NPU_FILES = {
    "torch_npu/__init__.py": "",
    "docs/zh/api/native_api/pytorch_1-0-0/torch.md": format_docs_entry("torch.Box.open"),
}


def test_init_finds_environments_and_clones(tiny_clone, tmp_path):
    npu_clone = commit_files(tmp_path / "ascend", TORCH_NPU_FILES, branch="master")
    result = run_npubook("init", "--search", sys.prefix, "--search", tiny_clone, "--search", tmp_path, cwd=tmp_path)
    assert result.code == 0, result.err
    assert yaml.safe_load((tmp_path / "npubook.yaml").read_text()) == {
        "pytorch": str(tiny_clone),
        "torch_npu": str(npu_clone),
        "versions": {"v2.7.1": {"python": str(Path(sys.prefix, "bin", "python"))}},
    }
    assert "exists; edit it" in run_npubook("init", cwd=tmp_path).err


def test_init_makes_shallow_clones(tiny_clone, tmp_path):
    npu_clone = commit_files(tmp_path / "remote", TORCH_NPU_FILES, branch="master")
    (working_directory := tmp_path / "work").mkdir()
    urls = ("--pytorch-url", tiny_clone.as_uri(), "--torch-npu-url", npu_clone.as_uri(), "--search", working_directory)
    assert (
        "cannot fetch v3.0.0" in run_npubook("init", "--clone", *urls, "--version", "3.0.0", cwd=working_directory).err
    )
    result = run_npubook("init", "--clone", *urls, "--version", "1.0.0", "--version", "master", cwd=working_directory)
    assert result.code == 0, result.err
    assert run_git(working_directory / ".npubook" / "pytorch.git", "rev-list", "--count", "master") == "1"
    records = run_npubook("run", "--json", "torch.Box.open", cwd=working_directory).records
    assert {(record["version"], record["source"]["lines"][0], record["docs"][0]["version"]) for record in records} == {
        ("v1.0.0", 2, "v1.0.0"),
        ("master", 4, "v1.0.0"),
    }


def test_doctor_reports_each_version_with_its_fix(tiny_clone, tmp_path):
    versions = {"v2.7.1": {"python": sys.executable, "tests": tiny_clone / "test"}, "v1.0.0": {}, "v3.0.0": {}}
    result = run_npubook(
        "doctor", "--json", "--config", write_workspace(tmp_path, pytorch=tiny_clone, versions=versions)
    )
    states = {row["version"]: {check["name"]: check["state"] for check in row["checks"]} for row in result.records}
    assert result.code == 2
    assert states == {
        None: {"docs": "missing", "rehearsal": "ok"},
        "v2.7.1": {"source": "ok", "tests": "ok", "forecast": "missing", "interpreter": "ok", "npu": "missing"},
        "v1.0.0": {"source": "ok", "tests": "ok", "forecast": "missing", "interpreter": "missing"},
        "v3.0.0": {"source": "broken"},
    }
    problems = [check for row in result.records for check in row["checks"] if check["state"] != "ok"]
    assert [check for check in problems if not check["fix"]] == []


@pytest.mark.parametrize("install_method", ["wheel", "git"])
def test_installed_package_runs_outside_checkout(source_only_config, tmp_path, install_method):
    """Install into a new venv that gets its dependencies from this environment through a .pth file."""
    files = [
        "pyproject.toml",
        "README.md",
        *run_git(ROOT, "ls-files", "-co", "--exclude-standard", "lib", "notebooks").split("\n"),
    ]
    source = commit_files(tmp_path / "source", {name: (ROOT / name).read_text(encoding="utf-8") for name in files})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(tmp_path / "venv")}))
    (site_packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    target = f"git+{source.as_uri()}"
    if install_method == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "-n", "-o", tmp_path / "dist", source], check=True, capture_output=True
        )
        (target,) = (tmp_path / "dist").glob("*.whl")
    pip_command = [
        tmp_path / "venv/bin/python",
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    subprocess.run([*pip_command, "--ignore-installed", target], check=True, capture_output=True)
    result = run_npubook("run", "torch.old", cwd=tmp_path, program=(str(tmp_path / "venv/bin/npubook"),), PYTHONPATH="")
    assert result.code == 0, result.err
    assert str(site_packages) in (tmp_path / "outputs/torch.old/issue.ipynb").read_text(encoding="utf-8")
