"""Tasks that are forked from a server which has imported torch."""

import sys
from pathlib import Path
from unittest import mock

import pytest

from npubook.runtime.protocol import RUN_TESTS
from npubook.runtime.tasks import fork_server
from npubook.workspace.interpreter import Interpreter


def test_forked_tasks_share_imports_but_no_state():
    interpreter = Interpreter(Path(sys.executable))
    code = "import os, sys, torch\nprint(hasattr(torch, 'leaked'), 'torch._dynamo' in sys.modules)\ntorch.leaked = 1\n"

    def run_script(code, timeout_seconds):
        target = {"kind": "script", "name": "test_state.py", "code": code}
        return interpreter.run_task(RUN_TESTS, {"target": target, "device": "cpu"}, timeout_seconds)

    with interpreter.start_fork_servers(preload_test_tables=False):
        logs = [run_script(code, 120).log for _ in range(2)]
        crash_reply = run_script("import ctypes; ctypes.string_at(0)", 60)
        timeout_reply = run_script("import time; time.sleep(60)", 0.5)
    assert logs == ["False True\n"] * 2
    assert crash_reply.problem == "killed by SIGSEGV"
    assert timeout_reply.problem == "stopped at the time limit of 0.5 s"


@pytest.mark.parametrize(
    ("task_names", "expected_call_count"),
    [(["run_tests"] * 10, 0), (["run_tests"] * 12, 1), (["generate_tests", "trace_calls"], 1)],
)
def test_server_uses_huge_pages_only_for_many_forks(monkeypatch, task_names, expected_call_count):
    monkeypatch.setattr(fork_server, "use_huge_pages", use_huge_pages := mock.Mock())
    server = fork_server._ForkServer(None, [])
    for task_name in task_names:
        server._prepare_heap(task_name)
    assert use_huge_pages.call_count == expected_call_count
