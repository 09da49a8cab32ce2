"""Running a batch in a child process."""

from execution_helpers import GENERIC_NEG_TEST
from npubook.storage.output_directory import OutputDirectory
from npubook.workflow.child_process import run_child_batch


def test_run_child_batch_returns_error_of_invalid_input(source_only_config, tmp_path):
    result = run_child_batch(source_only_config, "a/../b", [f"--out={tmp_path / 'outputs'}"])
    assert "'a/../b' is not an API name" in result.error
    assert not result.has_records


def test_run_child_batch_returns_no_error_for_failed_test(create_suite_config, tmp_path):
    config = create_suite_config({"test_ops.py": GENERIC_NEG_TEST.replace("[-1]", "[1]")}, confirm_seconds=0)
    outputs = OutputDirectory(tmp_path / "outputs")
    result = run_child_batch(config, "torch.Tensor.neg", [f"--out={outputs.root}", "--device=cpu"])
    assert result.error is None
    assert result.has_records
    assert "failed" in [run.status for run in outputs.load_record("torch.Tensor.neg", "v2.7.1").runs]
