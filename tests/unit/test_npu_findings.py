"""Refused dtypes and wrong results: from a log to the record, the issue, the bug report and the docs' dtype note."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npubook.deliver.dtype_notes import apply_dtype_measurement
from npubook.execution.npu_failures import classify_failures
from npubook.execution.runner import parse_run_reply
from npubook.model.notes import AppliedNote
from npubook.model.npu_findings import (
    DtypeMeasurement,
    group_refused_dtypes,
    list_refused_dtypes,
    list_wrong_results,
    measure_dtypes,
)
from npubook.model.operator_table import OperatorCase, OperatorTable
from npubook.model.plan import GeneratedScript, Plan
from npubook.model.record import Record
from npubook.model.run import Reproducer, RunRequirement
from npubook.report.bug_report import render_bug_report
from npubook.report.templating import Renderer
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.runtime.launcher.process import TaskReply
from npubook.runtime.reduction.failures import parse_failure, select_failures, split_unittest_reports
from support import create_run

SOC = "Ascend910B3"
MISMATCH = "AssertionError: Tensor-likes are not close!\n\nMismatched elements: 1 / 15 (6.7%)"
FAILED_CASE = "test_erf (case='nan', dtype=torch.float16, layout='contiguous', backward=False)"


def format_refusal(cann_dtype):
    return f"RuntimeError: call aclnnErf failed, detail:EZ1001: self not implemented for DT_{cann_dtype}, should be"


def format_report(case, dtype, message, backward=False):
    parameters = f"(case='{case}', dtype=torch.{dtype}, layout='contiguous', backward={backward})"
    header = (
        f"{'FAIL' if message.startswith('Assertion') else 'ERROR'}: test_erf (__main__.TestErf.test_erf) {parameters}"
    )
    traceback = 'Traceback (most recent call last):\n  File "t.py", line 9, in test_erf\n    run_case(call, make)'
    return f"{'=' * 70}\n{header}\n{'-' * 70}\n{traceback}\n{message}\n\n"


def format_log(*reports):
    return "".join(reports) + f"{'-' * 70}\nRan 1 test in 0.1s\n\nFAILED (errors=1)\n"


def create_record(*runs, notes=(), dtypes=("float32", "float16"), **table_fields):
    case = OperatorCase(
        name="basic", call="", category="basic", input_class="basic", shapes={"input": (3,)}, dtypes=dtypes
    )
    table = OperatorTable(cases=(case,), dtypes=dtypes, **table_fields)
    script = GeneratedScript(name="t.py", code="", cases=(), strength="behaviour", on_device=True, operator_table=table)
    notes = tuple(AppliedNote(kind=kind, subject=subject) for kind, subject in notes)
    plan = Plan(outcome="new_test", script=script)
    return Record(api="torch.erf", asked="erf", version="v2.7.1", plan=plan, runs=runs, notes=notes)


def create_failed_run(**fields):
    return create_run("npu", SOC, status="failed", **fields)


def create_wrong_run(reproducers=(), **fields):
    return create_failed_run(failed_cases=(FAILED_CASE,), failed_case_count=1, reproducers=reproducers, **fields)


def render_findings(record):
    return str(Renderer().get_macros("npu_findings").render_findings(record))


def test_only_the_rejection_of_the_plainest_call_for_its_own_dtype_is_a_refused_dtype():
    log = format_log(
        format_report("basic", "float64", format_refusal("DOUBLE")),
        format_report("empty", "float64", "RuntimeError: call aclnnErf failed"),
        format_report("basic", "bfloat16", format_refusal("BF16"), backward=True),
        format_report("basic", "int8", format_refusal("INT64")),
        format_report("nan", "float16", MISMATCH),
    )
    assert classify_failures(log, "torch.erf") == (["float64"], [FAILED_CASE])


@pytest.mark.parametrize("device", ["npu", "rehearsal", "cuda", "cpu"])
def test_only_a_real_npu_gives_findings(device):
    log = format_log(
        format_report("basic", "float64", format_refusal("DOUBLE")), format_report("nan", "float16", MISMATCH)
    )
    requirement = RunRequirement(subject="t.py", script_hash="a", command="python t.py", api="torch.erf")
    reply = TaskReply({"results": {"test_erf": "error"}, "started": ""}, log, "", None)
    record = create_record(parse_run_reply(requirement, DeviceSelection(device), reply, None)[0])
    assert list_refused_dtypes(record) == ["float64"] * (device == "npu")
    assert bool(render_bug_report([record], Renderer())) == bool(render_findings(record).strip()) == (device == "npu")


@settings(max_examples=30, derandomize=True)
@given(st.from_regex(r"[a-z_]{1,12}", fullmatch=True), st.integers(45, 130), st.text(max_size=40))
def test_a_report_is_parsed_with_a_wrapped_header_and_any_text_is_accepted(case, width, text):
    (report,) = split_unittest_reports(format_log(format_report(case, "int8", MISMATCH)))
    header, _, body = report.partition("\n")
    failure = parse_failure(f"{header[: width + 5]}\n{header[width + 5 :]}\n{body}")
    assert failure == parse_failure(report) and failure.message == MISMATCH and f"case='{case}'" in failure.parameters
    assert parse_failure(text) is None and parse_failure(f"{report}{'=' * 70}\n") == failure


def test_one_failure_of_each_kind_is_reduced():
    reports = [
        format_report("backward", "float16", MISMATCH, backward=True),
        format_report("nan", "float16", MISMATCH),
        format_report("basic", "float64", format_refusal("DOUBLE")),
        format_report("empty", "float32", "RuntimeError: kernel 17 failed"),
        format_report("empty", "float16", "RuntimeError: kernel 18 failed"),
    ]
    failures = select_failures(split_unittest_reports(format_log(*reports)))
    assert [failure.parameters.split("'")[1] for failure in failures] == ["nan", "empty"]


def test_a_refusal_survives_the_drop_and_becomes_the_measured_list():
    refusal = create_failed_run(script_hash="old", refused_dtypes=("float64",), stale=True)
    options = {"notes": [("drop_dtype", "float64")], "excluded_dtypes": ("float64",)}
    record = create_record(create_run("npu", SOC), refusal, **options)
    assert record.passed_on_npu and not list_refused_dtypes(record) and "`float64`" in render_findings(record)
    assert measure_dtypes(record) == DtypeMeasurement("input", ("float32", "float16"), ("float64",), True)
    assert not measure_dtypes(create_record(create_run("npu", SOC), refusal, refused_dtypes=("bool",))).is_complete
    assert measure_dtypes(create_record(create_run("rehearsal"), refusal, **options)) is None


def test_a_later_pass_with_the_dtype_overrules_its_refusal():
    refusal = create_failed_run(script_hash="old", refused_dtypes=("float16",), stale=True)
    assert group_refused_dtypes(create_record(refusal)) == {"A2": ["float16"]}
    assert group_refused_dtypes(create_record(create_run("npu", SOC), refusal)) == {}


@pytest.mark.parametrize("note", [("drop", "nan"), ("drop", "test_erf"), ("drop_dtype", "float16")])
def test_dropping_a_wrong_case_does_not_show_support(note):
    runs = create_run("npu", SOC), create_wrong_run(script_hash="old", stale=True)
    record = create_record(*runs, notes=[note, ("bug", "https://example.org/1")])
    assert not record.passed_on_npu and list_wrong_results(record) and measure_dtypes(record) is None
    assert "不认定" in render_findings(record) and "<https://example.org/1>" in render_findings(record)
    assert create_record(*runs, notes=[("drop", "na")]).passed_on_npu


def test_a_wrong_result_of_a_previous_file_counts_until_the_hardware_has_a_new_result():
    previous_run = create_wrong_run(script_hash="old", stale=True)
    assert list_wrong_results(create_record(previous_run)) == [previous_run]
    assert list_wrong_results(create_record(create_run("npu", SOC), previous_run)) == []


def test_the_bug_report_says_whether_its_script_ran_on_the_npu():
    reproducer = Reproducer(
        test="test_erf", message=MISMATCH, symptom="value", script="import torch", output="actual: 3"
    )
    report = render_bug_report([create_record(create_wrong_run((reproducer,)))], Renderer())
    assert report.startswith("# [Bug]: torch.erf 在 Ascend910B3 上：计算结果与 CPU 不一致")
    assert "已在上述环境中复现" in report and "actual: 3" in report and FAILED_CASE in report
    derived = reproducer.copy_with(symptom="unknown", output=None, cpu_output="expected: 2")
    report = render_bug_report([create_record(create_wrong_run((derived,), basis="stated"))], Renderer())
    assert "尚未在 NPU 上运行" in report and "已在上述环境中复现" not in report
    assert "Mismatched elements" in report and "CANN 软件版本：日志中未给出" in report


@pytest.mark.parametrize(
    ("note", "is_complete", "expected"),
    [
        ("", True, "**限制与说明**： `input`仅支持bf16，fp32，uint8，int16\n\n"),
        ("", False, "**限制与说明**： `input`不支持fp64\n\n"),
        (
            "**限制与说明**： `input`仅支持fp32，fp64，bool\n\n",
            True,
            "**限制与说明**： `input`仅支持bf16，fp32，uint8，int16，bool\n\n",
        ),
        ("**限制与说明**： `input`不支持bf16\n\n", True, "**限制与说明**： `input`不支持fp64\n\n"),
        ("**限制与说明**： 其他\n\n", False, "**限制与说明**：\n\n- `input`不支持fp64\n- 其他\n\n"),
        ("**限制与说明**：\n\n- 其他\n\n", False, "**限制与说明**：\n\n- `input`不支持fp64\n- 其他\n\n"),
        ("**限制与说明**：\n\n- `input`仅支持fp32\n- `other`仅支持fp16\n\n", True, None),
        ("**限制与说明**： `index`仅支持int64\n\n", True, None),
    ],
)
def test_the_dtype_note_changes_only_as_far_as_was_measured(note, is_complete, expected):
    entry = "### torch.erf\n\n<div>\n\n- 支持\n\n{}</div>\n"
    measurement = DtypeMeasurement("input", ("int16", "float32", "uint8", "bfloat16"), ("float64",), is_complete)
    lines = apply_dtype_measurement(entry.format(note).splitlines(keepends=True), measurement)
    assert (lines and "".join(lines)) == (expected and entry.format(expected))
