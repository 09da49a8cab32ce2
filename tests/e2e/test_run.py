"""`npubook run` with invalid input, unusual paths, and processes that crash or are killed."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from npubook import load_record
from process_helpers import wait_until
from support import ROOT, TINY_TORCH, commit_files, run_git, run_npubook, write_workspace


def test_issue_merges_versions_and_absent_api_does_not_stop_run(source_only_config, tiny_clone, tmp_path):
    status, refs = run_git(tiny_clone, "status", "--porcelain", "--branch"), run_git(tiny_clone, "for-each-ref")
    result = run_npubook(
        "run", "--config", source_only_config, "--out", tmp_path / "out", "--json", "torch.Box.open", "torch.old"
    )
    assert result.code == 0, result.err
    outcomes = {(record["api"], record["version"]): record["plan"]["outcome"] for record in result.records}
    assert outcomes["torch.old", "v1.0.0"] == "issue_only"
    assert outcomes["torch.old", "master"] == "absent"
    (path,) = (tmp_path / "out").glob("torch.Box.open-*/issue.md")
    text = path.read_text(encoding="utf-8")
    for version in ("v1.0.0", "main"):
        revision = run_git(tiny_clone, "rev-parse", version)
        text = text.replace(revision, "COMMIT").replace(revision[:10], "COMMIT")
    expected_path = ROOT / "tests" / "expected" / "box_open.md"
    if os.environ.get("NPUBOOK_UPDATE_EXPECTED"):
        expected_path.write_text(text, encoding="utf-8")
    assert text == expected_path.read_text(encoding="utf-8")
    assert run_git(tiny_clone, "status", "--porcelain", "--branch") == status
    assert run_git(tiny_clone, "for-each-ref") == refs


def test_unknown_api_error_suggests_nearest_names(source_only_config, tmp_path):
    result = run_npubook(
        "run", "--config", source_only_config, "--out", tmp_path / "out", "torch.Box.opne", "os.system('x')", "a/../b"
    )
    assert result.code == 2
    assert "torch.Box.opne was not found in v1.0.0, master; nearest: torch.Box.open" in result.err
    assert "'a/../b' is not an API name" in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pytorch: CLONE\nversions: {v9.9.9: }", "has no ref 'v9.9.9'"),
        ("pytorch: /nowhere\nversions: {v1.0.0: }", "is not a git clone"),
        ("versions: {v1.0.0: {python: /nowhere/python}}", "is not an executable file"),
        ("versions: {v1.0.0: {python: /bin/false}}", "did not start as Python"),
        ("versions: {v2.6.0: {python: PYTHON}}", "has torch 2.7.1"),
        ("versions: {v2.7.1: {python: PYTHON, tests: /nowhere}}", "holds no Python file"),
        ("versions: {v1.0.0: {pyhton: x}}", "unknown key 'pyhton'; did you mean 'python'?"),
        ("versions:\n  2.10: {}\n  V2.10: {}", "version v2.10 is given twice"),
        ("pytorch: a\npytorch: b", "line 2: 'pytorch' is given twice"),
        ("versions: [", "line 1"),
        ("versions:\u00a0\n  v1.0.0:\n    ref: main", "line 1 has a no-break space"),
    ],
)
def test_invalid_workspace_gives_one_error_line(tiny_clone, tmp_path, text, message):
    config = tmp_path / "npubook.yaml"
    config.write_text(text.replace("CLONE", str(tiny_clone)).replace("PYTHON", sys.executable))
    result = run_npubook("run", "torch.Box.open", cwd=tmp_path)
    assert result.code == 2
    assert result.err.count("\n") == 1
    assert message in result.err


def test_run_supports_spaces_braces_and_chinese_in_path_under_c_locale(tiny_clone, tmp_path):
    directory = tmp_path / "我的 {api} 目录"
    directory.mkdir()
    write_workspace(directory, pytorch=tiny_clone, versions={"1.0.0": {}})
    result = run_npubook("run", "torch.Box", "torch.boxes", cwd=directory, LANG="C", LC_ALL="C")
    assert result.code == 0, result.err
    assert len(list(directory.glob("outputs/*/v1.0.0/investigate.html"))) == 2


def test_rerun_keeps_edited_issue(source_only_config, tmp_path):
    arguments = ("run", "--config", source_only_config, "--out", tmp_path, "torch.old")
    run_npubook(*arguments)
    issue_path = tmp_path / "torch.old" / "issue.md"
    generated_content = issue_path.read_bytes()
    issue_path.write_bytes(b"edited text")
    result = run_npubook(*arguments, "--force")
    assert issue_path.read_bytes() == b"edited text"
    assert issue_path.with_name("issue.new.md").read_bytes() == generated_content
    assert f"{issue_path} is kept" in result.out
    issue_path.unlink()
    run_npubook(*arguments)
    assert [path.name for path in issue_path.parent.glob("*.md")] == ["issue.md"]
    assert issue_path.read_bytes() == generated_content


def test_workspace_overrides_labels(tiny_clone, tmp_path):
    labels = {"issue_only": {"number": "7.10", "wording": "新的措辞"}}
    config = write_workspace(tmp_path, pytorch=tiny_clone, versions={"v1.0.0": {}}, labels=labels)
    run_npubook("run", "--config", config, "--out", tmp_path, "torch.old")
    assert "**7.10 新的措辞**，" in (tmp_path / "torch.old" / "issue.md").read_text(encoding="utf-8")


KILL_KERNEL = """\
import glob, os, pathlib, time
while not glob.glob("OUT/*/broken/.running-*"):
    time.sleep(0.1)
time.sleep(1)
runs = [path.parent for path in pathlib.Path("/proc").glob("[0-9]*/cmdline") if b"OUT" in path.read_bytes()]
parents = {run.name: (run / "stat").read_text().rpartition(")")[2].split()[1] for run in runs}
os.kill(int(next(pid for pid, parent in parents.items() if parent in parents)), 9)
raise SystemExit
"""


def create_failing_workspace(tmp_path, clone, import_code):
    """Write a workspace file whose `broken` version executes `import_code` when it imports torch."""
    site_directory = tmp_path / "site"
    commit_files(
        site_directory, TINY_TORCH | {"torch/version.py": "__version__ = '1.0.0'\n", "torch/__init__.py": import_code}
    )
    (tmp_path / "setup.sh").write_text(f"export PYTHONPATH='{site_directory}'\n")
    versions = {"broken": {"python": sys.executable, "setup": "setup.sh"}, "v1.0.0": {}}
    return write_workspace(tmp_path, pytorch=clone, versions=versions)


@pytest.mark.parametrize(
    ("import_code", "message"),
    [
        ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
        (KILL_KERNEL, "process was killed by SIGKILL"),
    ],
    ids=["crashed task", "killed kernel"],
)
@pytest.mark.usefixtures("private_processes")
def test_crash_fails_one_notebook_and_leaves_it_readable(tiny_clone, tmp_path, import_code, message):
    output_directory = tmp_path / "out"
    config = create_failing_workspace(tmp_path, tiny_clone, import_code.replace("OUT", str(output_directory)))
    result = run_npubook("run", "--config", config, "--out", output_directory, "--jobs", 1, "torch.old")
    assert result.code == 2
    assert message in result.err
    assert load_record(output_directory / "torch.old/v1.0.0/record.json").finished
    assert not load_record(output_directory / "torch.old/broken/record.json").finished
    notebook = nbformat.read(output_directory / "torch.old/broken/investigate.ipynb", 4)
    assert message in notebook.cells[0].source
    assert any(cell.get("outputs") for cell in notebook.cells)
    assert "broken：调查没有完成" in (output_directory / "torch.old/issue.md").read_text(encoding="utf-8")


def is_process_alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_second_run_waits_for_lock_and_killed_run_leaves_no_process(tiny_clone, tmp_path):
    pid_file = tmp_path / "pid"
    import_code = f"import os, time; print(os.getpid(), file=open({str(pid_file)!r}, 'w'), flush=True); time.sleep(60)"
    arguments = [
        "run",
        "--config",
        str(create_failing_workspace(tmp_path, tiny_clone, import_code)),
        "--out",
        str(tmp_path / "out"),
        "torch.old",
    ]
    with subprocess.Popen([sys.executable, "-m", "npubook", *arguments], stderr=subprocess.DEVNULL) as first_process:
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        command = [sys.executable, "-m", "npubook", *arguments, "--version", "v1.0.0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as second_process:
            assert any("another run is writing" in line for line in second_process.stderr)
            first_process.send_signal(signal.SIGKILL)
            second_process.stderr.read()
    wait_until(lambda: not is_process_alive(int(pid_file.read_text())))
    assert second_process.returncode == 0


def test_missing_npu_is_host_error(create_suite_config, tmp_path):
    config = create_suite_config({"test_none.py": ""})
    result = run_npubook("run", "--config", config, "--out", tmp_path, "--json", "--device", "npu", "Tensor.ndim")
    assert result.code == 1
    assert [(run["device"], run["status"]) for run in result.records[0]["runs"]] == [("npu", "host_error")]
    assert "torch_npu is not installed" in result.err


def test_record_of_newer_format_is_rejected_and_kept(source_only_config, tmp_path):
    path = tmp_path / "torch.old" / "master" / "record.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"format": 99}))
    result = run_npubook("run", "--config", source_only_config, "--out", tmp_path, "torch.old")
    assert "upgrade npubook" in result.err
    assert json.loads(path.read_text()) == {"format": 99}
