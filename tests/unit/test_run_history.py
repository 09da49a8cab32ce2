"""Merging a new run with the stored runs."""

from npubook.model.record import Record
from npubook.model.run import RunRequirement
from npubook.verify.run_history import add_runs
from support import create_run


def merge_runs(previous_runs, new_run):
    requirements = (RunRequirement(subject="t.py", script_hash=new_run.script_hash, command=""),)
    return add_runs(
        Record(api="torch.abs", asked="abs", version="v2.7.1", checks=requirements), previous_runs, [new_run]
    ).runs


def test_add_runs_keeps_runs_of_other_devices():
    npu_run = create_run("npu", "Ascend910B3")
    assert merge_runs([create_run("cpu"), npu_run], create_run("cpu")) == (create_run("cpu"), npu_run)
    assert merge_runs([npu_run], create_run("cpu", script_hash="b"))[1].stale
    for other_run in (
        create_run("rehearsal"),
        create_run("npu", "Ascend910B3", status="host_error"),
        create_run("npu", "Ascend910B3", status="skipped"),
        create_run("npu", "Ascend950PR_9579", status="failed"),
        create_run("npu", "Ascend910B3", status="failed", basis="stated"),
    ):
        assert npu_run in merge_runs([npu_run], other_run)
    assert npu_run not in merge_runs([npu_run], create_run("npu", "Ascend910B3", status="failed"))
