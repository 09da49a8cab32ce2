"""A batch executes only the jobs that were interrupted or whose inputs changed."""

import functools
import signal
import subprocess
import sys

import pytest

from npubook import load_record
from process_helpers import wait_until
from support import TINY_TORCH, commit_files, format_docs_entry, run_npubook, write_workspace

APIS = ("torch.old", "torch.Box.open", "torch.Crate.open", "torch.Tensor.spin")
PAGE_PATH = "docs/zh/api/native_api/pytorch_1-0-0/torch.md"


@pytest.fixture
def arguments(tmp_path):
    commit_files(tmp_path / "clone", TINY_TORCH, tag="v1.0.0")
    commit_files(tmp_path / "npu", {PAGE_PATH: format_docs_entry("torch.old")}, branch="master")
    versions = {"v1.0.0": {}, "master": {"ref": "main"}}
    config = write_workspace(tmp_path, pytorch="clone", torch_npu="npu", versions=versions)
    return "run", "--config", str(config), "--out", str(tmp_path / "out")


def list_executed_jobs(arguments, tmp_path):
    """Run `torch.old`, and return the directory names of the notebooks that were executed."""

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "out").glob("*/**/*.ipynb")}

    previous_times = get_modification_times()
    assert run_npubook(*arguments, "torch.old").code == 0
    return sorted(
        path.parent.name
        for path, modification_time in get_modification_times().items()
        if previous_times.get(path) != modification_time
    )


def test_only_jobs_with_changed_inputs_are_executed(arguments, tmp_path):
    assert list_executed_jobs(arguments, tmp_path) == ["master", "torch.old", "v1.0.0"]
    assert list_executed_jobs(arguments, tmp_path) == []
    commit_files(tmp_path / "clone", {"test/test_more.py": "import torch\n\ndef test_old():\n    assert torch.old()\n"})
    assert list_executed_jobs(arguments, tmp_path) == ["master", "torch.old"]
    assert load_record(tmp_path / "out/torch.old/master/record.json").search.coverage != "none"
    (tmp_path / "out/torch.old/issue.html").unlink()
    assert list_executed_jobs(arguments, tmp_path) == ["torch.old"]
    commit_files(tmp_path / "npu", {PAGE_PATH: format_docs_entry("torch.old", "✘✘✘")})
    assert list_executed_jobs(arguments, tmp_path) == ["master", "torch.old", "v1.0.0"]
    assert list_executed_jobs((*arguments, "--force"), tmp_path) == ["master", "torch.old", "v1.0.0"]


def read_issues(output_directory):
    return {path.parent.name: path.read_text(encoding="utf-8") for path in output_directory.glob("*/issue*.md")}


def count_finished_jobs(output_directory):
    return len(list(output_directory.rglob(".done")))


def interrupt_batch(arguments, output_directory, signal_number):
    """Start `npubook`, and send it `signal_number` once it has finished one more job and started the next."""
    initial_count = count_finished_jobs(output_directory)
    stale_drafts = set(output_directory.rglob(".running-*"))
    command = [sys.executable, "-m", "npubook", *arguments]
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=restore_sigint
    ) as process:
        wait_until(lambda: count_finished_jobs(output_directory) > initial_count)
        wait_until(lambda: set(output_directory.rglob(".running-*")) - stale_drafts)
        assert process.poll() is None
        process.send_signal(signal_number)
    assert process.returncode != 0


def test_repeatedly_interrupted_batch_matches_uninterrupted_batch(arguments, tmp_path):
    assert run_npubook(*arguments[:-1], tmp_path / "reference", *APIS).code == 0
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL):
        interrupt_batch((*arguments, "--jobs", "1", *APIS), tmp_path / "out", signal_number)
        assert count_finished_jobs(tmp_path / "out") < count_finished_jobs(tmp_path / "reference")
    assert run_npubook(*arguments, *APIS).code == 0
    assert read_issues(tmp_path / "out") == read_issues(tmp_path / "reference")
    assert [path.name for path in (tmp_path / "out").rglob("*.new.*")] == []


def test_write_error_is_reported_and_batch_resumes(arguments, tmp_path):
    size_limited_program = ("bash", "-c", 'ulimit -f 8; exec "$@"', "-", sys.executable, "-m", "npubook")
    result = run_npubook(*arguments, "torch.old", program=size_limited_program)
    assert result.code == 2
    assert "File too large" in result.err
    assert "Traceback" not in result.err
    assert list_executed_jobs(arguments, tmp_path) == ["master", "torch.old", "v1.0.0"]
