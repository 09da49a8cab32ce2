"""Properties of the host that invalidate a finished job."""

from npubook.batch.runner import BatchRunner
from npubook.execution import runner
from npubook.storage.output_directory import OutputDirectory
from npubook.workflow.context import BatchContext
from npubook.workspace.versions import Workspace


def test_job_fingerprint_includes_cann_version(create_suite_config, tmp_path, monkeypatch):
    workspace = Workspace(create_suite_config({"test_none.py": ""}))

    def list_unchanged_versions(cann_version):
        selection = runner.DeviceSelection("npu", {"device_name": "Ascend910B3", "CANN": cann_version}, cards=("0",))
        monkeypatch.setattr("npubook.batch.runner.select_requested_device", lambda *_: selection)
        batch = BatchRunner(
            BatchContext(workspace),
            workspace.select_versions(),
            {"torch.abs": "abs"},
            OutputDirectory(tmp_path / "outputs"),
            "npu",
        )
        return [result.version for result in batch.run_jobs() if result.is_unchanged]

    def mark_jobs_done(batch, pending_jobs):
        for job in pending_jobs:
            job.mark_done(job.compute_fingerprint())
        return iter(())

    monkeypatch.setattr(BatchRunner, "_execute_jobs", mark_jobs_done)
    assert "v2.7.1" not in list_unchanged_versions("8.3")
    assert "v2.7.1" in list_unchanged_versions("8.3")
    assert "v2.7.1" not in list_unchanged_versions("9.0")
