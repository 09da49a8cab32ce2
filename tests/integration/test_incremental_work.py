"""What a batch and a kernel reuse or overlap: cached steps, script runs, chunks of APIs and the batch server."""

import contextlib
import subprocess
from types import SimpleNamespace

import pytest

from npubook.batch import runner
from npubook.runtime.tasks.fork_server import TASK_NAMES
from npubook.storage.cache.store import refresh_entries
from npubook.storage.output_directory import OutputDirectory
from npubook.workflow import child_process, server_session
from npubook.workflow.analysis import VersionAnalysis
from npubook.workflow.context import BatchContext
from npubook.workflow.investigation import Investigation
from npubook.workflow.server_session import ServerSession
from npubook.workflow.step_cache import StepCache
from npubook.workspace.interpreter import Interpreter
from page_helpers import create_record

API = "torch.Box.open"


def test_note_does_not_repeat_the_source_analysis(source_only_config, tmp_path, monkeypatch):
    study = Investigation(API, "v1.0.0", source_only_config, out=tmp_path / "out")
    source = study.source().source
    monkeypatch.setattr(VersionAnalysis, "analyze_source", lambda *_: pytest.fail("the source was analyzed again"))
    record = study.note(description="Opens the box.")
    assert (record.source, [note.kind for note in record.notes]) == (source, ["description"])


def test_only_passed_local_script_runs_of_the_previous_record_are_restored(source_only_config):
    context = BatchContext.open_workspace(source_only_config)
    cache = StepCache(context.get_analysis(context.workspace.get_version("v1.0.0")), API)
    record = create_record(API, Ascend910B3="passed")
    run = record.runs[0].copy_with(device="cpu", subject="t.py")
    changes = {"passed": {}, "failed": {"status": "failed"}, "npu": {"device": "npu"}, "withdrawn": {}}
    results = {name: (run.copy_with(log=name, **fields), "") for name, fields in changes.items()}
    cache.save_script_runs(SimpleNamespace(results=results))
    test_runner = SimpleNamespace(results={})
    previous_runs = tuple(run for run, _ in results.values() if run.log != "withdrawn")
    cache.restore_script_runs(test_runner, record.copy_with(runs=previous_runs))
    assert list(test_runner.results) == ["passed"]


def test_large_batch_finishes_its_first_apis_before_it_preloads_the_others(source_only_config, tmp_path, monkeypatch):
    events = []

    def finish_jobs(pending, *_):
        while pending:
            yield pending.popleft(), None

    monkeypatch.setattr(runner, "MAX_SINGLE_CHUNK_API_COUNT", 2)
    monkeypatch.setattr(runner, "FIRST_CHUNK_API_COUNT", 1)
    monkeypatch.setattr(runner, "start_runtimes", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(runner, "preload_analyses", lambda _, apis, __: events.extend(apis.values()) or {})
    monkeypatch.setattr(runner, "run_in_processes", finish_jobs)
    monkeypatch.setattr(runner, "write_index", lambda _: None)
    context, apis = BatchContext.open_workspace(source_only_config), ["torch.a", "torch.b", "torch.c"]
    versions = context.workspace.select_versions(["v1.0.0"])
    batch = runner.BatchRunner(context, versions, {api: api for api in apis}, OutputDirectory(tmp_path / "out"))
    for result in batch.run_jobs():
        events += [] if result.version else [result.api]
    assert events == [["torch.a"], "torch.a", ["torch.b", "torch.c"], "torch.b", "torch.c"]


def test_preloading_estimates_each_job_by_the_length_of_its_definition(source_only_config):
    context = BatchContext.open_workspace(source_only_config)
    apis_by_version = {context.workspace.get_version("v1.0.0"): ["torch.Box", API, "torch.missing"]}
    with refresh_entries():
        line_counts = runner.preload_analyses(context, apis_by_version, 1)
    assert line_counts == {"torch.Box": 2, API: 3, "torch.missing": 0}


def test_exports_in_a_kernel_fork_from_one_server(source_only_config, tmp_path, monkeypatch):
    monkeypatch.setattr(child_process, "get_kernel", object)
    monkeypatch.setattr(ServerSession, "_active", None)
    study, commands = Investigation(API, "v1.0.0", source_only_config, out=tmp_path / "out"), []

    class RecordingPopen(subprocess.Popen):
        def __init__(self, command, **options):
            commands.append(command)
            super().__init__(command, **options)

    monkeypatch.setattr(subprocess, "Popen", RecordingPopen)
    try:
        for description in ("Opens the box.", "Lifts the lid."):
            study.note(description=description)
            study.export()
            assert description in study.outputs.get_issue_path(API).read_text(encoding="utf-8")
    finally:
        ServerSession.get_current().close()
    assert [command[2] for command in commands if command[1] == "-m"] == [server_session.BATCH_SERVER_MODULE]


@pytest.mark.usefixtures("private_processes")
def test_investigations_of_python_program_share_one_fork_server(create_suite_config, tmp_path, monkeypatch):
    config, task_names, start_process = create_suite_config({"test_none.py": ""}), [], Interpreter.start_process

    def record_task_name(self, task_name, *arguments, **options):
        task_names.append(task_name)
        return start_process(self, task_name, *arguments, **options)

    monkeypatch.setattr(Interpreter, "start_process", record_task_name)
    with refresh_entries():
        for api in ("torch.nn.modules.utils._pair", "torch.get_default_dtype"):
            assert Investigation(api, config=config, out=tmp_path / "out").source().source.basis == "observed"
    ServerSession.get_current().close()
    assert [name for name in task_names if name in ("fork_server", *TASK_NAMES)] == ["fork_server"]
