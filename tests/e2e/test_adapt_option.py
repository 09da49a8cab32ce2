"""The `--adapt` option of `npubook run`."""

import nbformat

from execution_helpers import GENERIC_NEG_TEST
from npubook.storage.output_directory import OutputDirectory
from support import run_npubook


def test_adapt_is_notebook_parameter_and_persists_until_auto(source_only_config, tmp_path):
    outputs = OutputDirectory(tmp_path / "outputs")
    arguments = ("run", "--config", source_only_config, "--out", outputs.root, "--version", "v1.0.0", "torch.old")
    for options, expected_parameter, expected_adapt in (
        (["--adapt", "best"], "best", "best"),
        (["--force"], "", "best"),
        (["--adapt", "auto"], "auto", None),
    ):
        result = run_npubook(*arguments, *options)
        assert result.code == 0, result.err
        notebook = nbformat.read(outputs.get_notebook_path("torch.old", "v1.0.0"), 4)
        (cell,) = (cell for cell in notebook.cells if "injected-parameters" in cell.metadata.get("tags", ()))
        assert f'adapt = "{expected_parameter}"' in cell.source.splitlines()
        assert outputs.load_record("torch.old", "v1.0.0").adapt == expected_adapt


def test_invalid_adapt_value_does_not_break_next_run(create_suite_config, tmp_path):
    create_suite_config({"test_ops.py": GENERIC_NEG_TEST}, confirm_seconds=0)
    arguments = ("run", "--device", "cpu", "--json", "torch.Tensor.neg")
    result = run_npubook(*arguments, "--adapt", "test/test_ops.py::TestOps.test_missing", cwd=tmp_path)
    assert result.code == 2
    assert "--adapt test/test_ops.py::TestOps.test_missing" in result.err

    result = run_npubook(*arguments, cwd=tmp_path)
    assert result.code == 0, result.err
    (record,) = result.records
    assert record["finished"]
    assert record["adapt"] is None
