"""Converting a task's reply to a run."""

import pytest

from execution_helpers import create_script_target
from npubook.execution import runner
from npubook.runtime.launcher.process import TaskReply


def test_parse_run_reply_classifies_log_before_redaction():
    reply = TaskReply({"started": ""}, "RuntimeError: Failed to start the device on start", "", "exit code 1")
    run, log = runner.parse_run_reply(
        create_script_target("").requirement, runner.DeviceSelection("npu"), reply, None, host_name="start"
    )
    assert run.status == "host_error"
    assert run.fault == "device_start"
    assert "on <host>" in log


@pytest.mark.parametrize("output", ["x" * 110_000, ("x" * 99 + "\n") * 1100], ids=["long line", "many lines"])
def test_parse_run_reply_truncates_log_in_record(output):
    reply = TaskReply({"started": ""}, f"first line\n{output}\nlast line", "", "exit code 1")
    requirement = create_script_target("").requirement
    run, log = runner.parse_run_reply(requirement, runner.DeviceSelection("cpu"), reply, None, host_name="npu-07")
    assert len(run.log) < 100_000 < len(log)
    assert run.log.startswith("first line\n")
    assert run.log.endswith("\nlast line")
