"""A real scheduler and real workers, on loopback."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from npubook import load_record
from npubook.notes.store import NoteStore
from support import commit_files, link_rehearsal_builds, run_npubook, write_workspace


@contextlib.contextmanager
def start_node(*arguments, **variables):
    """Start `npubook` with `arguments`, and yield the process and its first output line, which reports readiness."""
    command = [sys.executable, "-m", "npubook", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.kill()


def start_worker(address, config, hardware, cache_directory, *extra_options):
    options = ("--config", config, "--hardware", hardware, "--device", "cpu", *extra_options)
    link_rehearsal_builds(Path(cache_directory))
    return start_node("worker", address, *options, NPUBOOK_CACHE=str(cache_directory))


def build_run_options(config, directory):
    """Return the options of `npubook run` for one API, ending in `--scheduler`, whose address the caller appends."""
    return "--config", config, "--version", "v1.0.0", "--out", directory / "out", "torch.old", "--scheduler"


def test_job_runs_on_every_hardware_type_and_is_retried_after_worker_loss(source_only_config, tmp_path):
    arguments = ("run", *build_run_options(source_only_config, tmp_path))
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(start_node("scheduler", "tcp://127.0.0.1:0"))[1].split()[-1]
        killed_worker, _ = stack.enter_context(start_worker(address, source_only_config, "A2", tmp_path / "killed"))
        stack.enter_context(start_worker(address, source_only_config, "A5", tmp_path / "a5"))
        assert "no worker has declared A3 v1.0.0" in run_npubook(*arguments, address, "--hardware", "A3").err
        client = subprocess.Popen(
            [sys.executable, "-m", "npubook", *map(str, arguments), address], stdout=subprocess.PIPE
        )
        while not (tmp_path / "killed" / "directories").exists():
            assert client.poll() is None
            time.sleep(0.02)
        killed_worker.kill()
        stack.enter_context(start_worker(address, source_only_config, "A2", tmp_path / "a2"))
        client.communicate(timeout=120)
    assert client.returncode == 0
    for name in ("a2", "a5"):
        assert list((tmp_path / name).rglob("record.json"))
    assert load_record(tmp_path / "out/torch.old/v1.0.0/record.json").plan.outcome == "issue_only"
    assert "六、功能验证" in (tmp_path / "out/torch.old/issue.md").read_text(encoding="utf-8")


def test_runs_over_tls_are_returned_without_duplicates(create_suite_config, tmp_path):
    tls_directory = tmp_path / "tls"
    tls_directory.mkdir()
    openssl_command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=npubook"]
    subprocess.run(
        [*openssl_command, "-keyout", tls_directory / "key.pem", "-out", tls_directory / "cert.pem"],
        check=True,
        capture_output=True,
    )
    (tls_directory / "ca.pem").write_bytes((tls_directory / "cert.pem").read_bytes())
    config = create_suite_config({"test_none.py": ""})
    with start_node("scheduler", "tls://127.0.0.1:0", "--tls", tls_directory) as (_, ready_line):
        address = ready_line.split()[-1]
        with start_worker(address, config, "box", tmp_path / "cache", "--tls", tls_directory):
            options = ("--config", config, "--out", tmp_path / "out", "--scheduler", address, "--tls", tls_directory)
            results = [run_npubook("run", *options, "--json", "torch.UntypedStorage.untyped") for _ in range(2)]
    assert [result.code for result in results] == [0, 0], results[0].err
    first_runs, second_runs = (result.records[0]["runs"] for result in results)
    assert first_runs == second_runs
    assert [(run["device"], run["status"]) for run in first_runs] == [("cpu", "passed")]
    assert "OK" in (tmp_path / "out" / first_runs[0]["log_file"]).read_text()


def test_worker_with_other_workspace_runs_client_files(create_suite_config, tmp_path):
    """The worker's suite would give the API a patch, and the client has an edited generated test."""
    api, config = "torch.Tensor.neg", create_suite_config({"test_none.py": ""}, confirm_seconds=0)
    NoteStore(tmp_path / "params/notes", api).add_note(decision="new_test", reason="no community test")
    (local_record,) = run_npubook("run", "--config", config, "--json", api, cwd=tmp_path).records
    test_file = tmp_path / "outputs" / local_record["plan"]["files"][0]
    test_file.write_text(edited_text := test_file.read_text().replace("test_neg_known_values", "test_renamed"))
    test_code = (
        "import torch\nclass TestNeg:\n    def test_neg(self):\n        self.assertEqual(torch.ones(1).neg(), -1)\n"
    )
    commit_files(tmp_path / "host", {"test_neg.py": test_code})
    version = {"python": sys.executable, "tests": "."}
    worker_config = write_workspace(tmp_path / "host", confirm_seconds=0, versions={"v2.7.1": version})
    with start_node("scheduler", "tcp://127.0.0.1:0") as (_, ready_line):
        address = ready_line.split()[-1]
        with start_worker(address, worker_config, "A2", os.environ["NPUBOOK_CACHE"]):
            result = run_npubook("run", "--config", config, "--scheduler", address, "--json", api, cwd=tmp_path)
    assert result.code == 0, result.err
    (record,) = result.records
    assert record["search"] == local_record["search"]
    assert test_file.read_text() == edited_text
    assert [run["results"]["test_renamed"] for run in record["runs"] if not run["stale"]] == ["passed"]


def test_job_survives_lost_workers_and_scheduler_loss_is_reported(source_only_config, tmp_path):
    options = build_run_options(source_only_config, tmp_path)
    with contextlib.ExitStack() as stack:
        scheduler, ready_line = stack.enter_context(start_node("scheduler", "tcp://127.0.0.1:0"))
        address, client = ready_line.split()[-1], None
        for index in range(5):
            with start_worker(address, source_only_config, "A2", tmp_path / str(index)):
                command = [sys.executable, "-m", "npubook", "run", *map(str, options), address]
                client = client or stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
                while not (tmp_path / str(index) / "directories").exists():
                    assert client.poll() is None
                    time.sleep(0.02)
        scheduler.kill()
        error_output = client.communicate(timeout=120)[1]
    assert client.returncode == 2
    assert "the scheduler is gone" in error_output
    assert "Traceback" not in error_output
