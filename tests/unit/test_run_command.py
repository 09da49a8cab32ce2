"""The command that reproduces a run."""

import pytest

from npubook import load_record
from npubook.execution.runner import _format_command
from npubook.model.patch import UpstreamPatch
from npubook.report.verification import _select_npu_variants, build_run_command
from npubook.search.shared_tests import build_test_command
from npubook.workspace.trees import DirectoryTree
from support import ROOT, create_run


@pytest.mark.parametrize(
    ("selected", "expected_arguments"),
    [
        ([], "-k test_sum"),
        (["TestANPU.test_sum_npu_float32"], "TestANPU.test_sum_npu_float32"),
        ([f"TestANPU.test_sum_npu_{index}" for index in range(7)], "-k test_sum_npu_"),
    ],
)
def test_command_selects_only_tests_that_ran(selected, expected_arguments):
    command = _format_command("python test/test_a.py -v -k test_sum", {"selected": selected}, is_npu_hidden=False)
    assert command == f"python test/test_a.py -v {expected_arguments}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run_tests()", "python test/test_a.py -v -k test_sum"),
        ("", "pytest test/test_a.py -v -s --noconftest -k test_sum"),
    ],
)
def test_file_without_a_runner_is_run_with_pytest(tmp_path, text, expected):
    (tmp_path / "test_a.py").write_text(text)
    assert build_test_command(DirectoryTree(tmp_path, mount="test/"), "test/test_a.py", "test_sum") == expected


def test_pytest_command_keeps_its_arguments():
    command = "pytest test/test_a.py -v -s --noconftest -k test_sum"
    assert _format_command(command, {"selected": ["TestA.test_sum"]}, is_npu_hidden=False) == command


def test_upstream_test_that_cannot_run_locally_gets_the_command_of_the_plan():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_2.json").copy_with(
        runs=(), checks=(), patch=None
    )
    command = "pytest test/test_a.py -v -s --noconftest -k test_sum"
    record = record.replace_plan(upstream_command=command)
    assert command in build_run_command(record, record.plan.upstream_test)


@pytest.mark.parametrize(
    ("variant", "expected"), [("test_sum_npu", "'*test_sum*_npu*'"), ("test_sum_cuda", "test_sum")]
)
def test_command_for_redirected_file_selects_the_variants_of_the_trial_run(variant, expected):
    trial_run = create_run("rehearsal", results={variant: "passed"})
    patch = UpstreamPatch(state="on_device", test="test/test_a.py::A.test_sum", before=trial_run)
    assert _select_npu_variants("python test/test_a.py -v -k test_sum", patch).endswith(f"-k {expected}")
