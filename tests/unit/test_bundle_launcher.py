"""The launcher of a bundle on simulated cards: order, parallelism, the time limit, and resuming."""

import json
import sys
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.model.docs import DocEntry
from npubook.model.plan import Plan
from npubook.model.run import RunRequirement
from npubook.runtime.launcher import bundle_jobs, bundle_main, devices
from npubook.runtime.launcher.devices import VISIBILITY_VARIABLES, DeviceSelection
from npubook.runtime.launcher.process import TaskReply
from npubook.runtime.launcher.result_file import ResultFile, ResultFileError
from npubook.runtime.protocol import FIND_TORCH
from npubook.verify.bundle_priority import compute_job_priority
from npubook.verify.result_import import parse_bundle_results
from page_helpers import create_record

INSTALLATION = {"prefix": "/env", "python": "3.11", "site": "/env/site", "torch": "2.7.1", "missing": []}


class SimulatedHost:
    """A bundle of six jobs, and a host whose tests pass after calling `on_test` with their index."""

    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch, self.result_path = root, monkeypatch, root / "results.json"
        self.cards, self.started, self.on_test = ["0"], [], lambda index: None
        entry = {"version": "v2.7.1", "subject": "t.py", "file": "t.py", "name_only": False, "release": [2, 7, 1]}
        requests = ({"name": str(index), "needs": None} for index in range(6))
        jobs = [{**entry, "api": f"torch.f{item['name']}", "root": None, "request": item} for item in requests]
        (root / "manifest.json").write_text(json.dumps({"jobs": jobs}))
        (root / "t.py").touch()
        monkeypatch.setattr(devices, "get_cache_directory", lambda: root)
        monkeypatch.setattr(bundle_main, "select_device", lambda *_: DeviceSelection("npu", cards=self.cards))
        monkeypatch.setattr(bundle_main.signal, "signal", lambda *_: None)
        monkeypatch.setattr(bundle_jobs.DeadlineLauncher, "run_task", self.run_task)

    def run_task(self, task, request, timeout_seconds, variables=None):
        if task is FIND_TORCH:
            return TaskReply(INSTALLATION, "", "", None)
        index = int(request["target"]["name"])
        self.started.append((index, variables[VISIBILITY_VARIABLES["npu"]]))
        return self.on_test(index) or TaskReply({"results": {"test_a": "passed"}}, "", "", None)

    def run_bundle(self, *options):
        self.started.clear()
        self.monkeypatch.setattr(sys, "argv", ["bundle.zip", "--out", str(self.result_path), *options])
        return bundle_main.main(str(self.root))


@pytest.fixture
def host(tmp_path, monkeypatch):
    return SimulatedHost(tmp_path, monkeypatch)


def test_jobs_run_concurrently_on_all_cards(host):
    barrier = threading.Barrier(3, timeout=30)

    def wait_for_other_cards(index):
        barrier.wait()

    host.cards, host.on_test = ["0", "1", "2"], wait_for_other_cards
    assert host.run_bundle() == 0
    assert sorted(card for _, card in host.started) == ["0", "0", "1", "1", "2", "2"]
    assert parse_bundle_results(host.result_path.read_text()).count_missing_results() == 0


def test_time_limit_lists_skipped_jobs_and_resuming_runs_only_those(host, capsys, monkeypatch):
    def exceed_deadline(index):
        if index == 2:
            monkeypatch.setattr(time, "monotonic", lambda clock=time.monotonic: clock() + 600)
            return TaskReply({}, "", "", "stopped at the time limit of 1 s")
        return TaskReply({"host_problem": "the card is busy"}, "", "", None) if index == 1 else None

    host.on_test = exceed_deadline
    host.run_bundle("--minutes", "5")
    skipped_jobs = json.loads(host.result_path.read_bytes())["not_run"]
    assert [(job["api"], job["reason"]) for job in skipped_jobs] == [(f"torch.f{n}", "time limit") for n in range(2, 6)]
    assert "Not run (time limit): 4\n  torch.f2 v2.7.1 t.py" in capsys.readouterr().err
    assert parse_bundle_results(host.result_path.read_text()).count_missing_results() == 4
    host.on_test = lambda index: None
    assert host.run_bundle() == 0
    assert [index for index, _ in host.started] == [1, 2, 3, 4, 5]
    assert json.loads(host.result_path.read_bytes())["not_run"] == []


def test_existing_file_of_another_origin_is_not_modified(host, capsys):
    host.result_path.write_text("notes")
    assert host.run_bundle() == 2
    assert "is not a result file of this bundle" in capsys.readouterr().err
    assert (host.result_path.read_text(), host.started) == ("notes", [])


@given(logs=st.lists(st.text(max_size=5), max_size=3), removed_count=st.integers(0, 60))
def test_truncated_result_file_keeps_its_complete_entries(tmp_path_factory, logs, removed_count):
    path, entries = tmp_path_factory.getbasetemp() / "truncated.json", [{"log": log} for log in logs]
    with path.open("w+b") as file:
        result_file = ResultFile(file, "digest", 4)
        for entry in entries:
            result_file.append_result(entry)
        with path.open("r+b") as other_file, pytest.raises(ResultFileError, match="another process"):
            ResultFile(other_file, "digest", 4)
    header, _, body = path.read_bytes().partition(b"\n")
    body = body[: max(0, len(body) - removed_count)]
    path.write_bytes(header + b"\n" + body)
    with path.open("r+b") as file:
        ResultFile(file, "digest", 4).append_result({"log": "resumed"})
    assert json.loads(path.read_bytes())["results"] == [*entries[: body.count(b"\n")], {"log": "resumed"}]


def test_jobs_are_ordered_by_what_their_result_can_change():
    requirement = RunRequirement(subject="t.py", script_hash="new", command="")
    entry = DocEntry(version="v2.7.1", name="f", path="", lines=(1, 1), support={"*": True})
    record = create_record("torch.f").copy_with(runs=(), docs=(entry,), plan=Plan(outcome="issue_only"))
    related, unrelated = (record.copy_with(source=record.source.copy_with(hardware_related=x)) for x in (True, False))
    failure = next(run for run in create_record("torch.f", Ascend910B3="failed").runs if run.device == "npu")
    expected_order = [
        (unrelated.copy_with(runs=(failure.copy_with(stale=True),)), requirement),
        (related.replace_plan(files=("t.py",)), requirement),
        (related.copy_with(docs=()), requirement),
        (related, requirement),
        (unrelated, requirement),
        (
            related.copy_with(runs=(failure,)),
            requirement.copy_with(**failure.model_dump(include={"subject", "script_hash"})),
        ),
        (related, requirement.copy_with(calls_api=False)),
    ]
    priorities = [compute_job_priority(*job) for job in expected_order]
    assert priorities == sorted(set(priorities))
