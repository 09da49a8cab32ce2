"""A forecast against real runs and against the support docs."""

import pytest

from npubook.forecast.disagreements import list_disagreements
from npubook.model.api_forecast import FORECAST_DTYPES, ApiForecast, ForecastCell, SourceRevision
from npubook.model.docs import DocEntry
from npubook.model.forecast import Citation, CpuPath, OverloadSupport
from npubook.model.patch import UpstreamPatch
from npubook.model.record import Record
from npubook.model.run import Emulation, LogFinding
from npubook.model.support import assess_npu_support
from npubook.report.templating import Renderer
from npubook.support_docs.forecast_conflicts import describe_dtype_conflicts, find_contradicted_marks, parse_dtype_note
from support import create_run

CITATION = Citation(repository="op-plugin", file="spin.cpp", line=3)
A2 = "Ascend910B3"


def create_forecast(verdict="supported", **changes):
    """Return a forecast that gives float16 and float32 `verdict` on each family, and refuses the other dtypes."""
    verdicts = dict.fromkeys(FORECAST_DTYPES, "refused") | {"float16": verdict, "float32": verdict}
    cells = {dtype: ForecastCell(verdict=verdicts[dtype], overload="spin", citation=CITATION) for dtype in verdicts}
    sources, matrix = (
        (SourceRevision(repository="op-plugin", commit="a" * 40),),
        dict.fromkeys(("A2", "A3", "A5"), cells),
    )
    return ApiForecast(sources=sources, operators=("spin",), covers_api=True, matrix=matrix).copy_with(**changes)


def create_record(*runs, forecast=None):
    return Record(api="torch.spin", asked="", version="v2.7.1", forecast=forecast or create_forecast(), runs=runs)


def create_refusal(dtype, raised_by="api"):
    return {"status": "failed", "findings": [LogFinding(kind="unsupported_dtype", dtype=dtype, raised_by=raised_by)]}


@pytest.mark.parametrize(
    ("device", "fields", "expected"),
    [
        ("npu", create_refusal("float16"), [("dtype_refused", "A2", "float16")]),
        ("npu", create_refusal("float16", "setup"), []),
        ("npu", create_refusal("float64"), []),
        ("npu", {**create_refusal("float16"), "stale": True}, []),
        ("rehearsal", create_refusal("float16"), []),
        ("npu", {"results": {"test_a_npu_int8": "passed"}, "reach": "device"}, [("dtype_passed", "A2", "int8")]),
        ("npu", {"results": {"test_a_npu_int8": "passed"}, "reach": "cpu"}, []),
        ("npu", {"results": {"test_a_npu_float64": "passed"}, "caveats": ["float64_downcast"]}, []),
        (
            "npu",
            {"findings": [LogFinding(kind="cpu_fallback", operator="aten::spin.out")]},
            [("fell_back", "A2", "spin")],
        ),
    ],
)
def test_only_current_npu_results_of_the_api_contradict_the_matrix(device, fields, expected):
    assert list_disagreements(create_record(create_run(device, A2, **fields))) == expected


def test_outcomes_of_the_same_file_are_compared_with_emulation():
    emulated_results = {"test_a": "error", "test_b": "passed", "test_c": "passed"}
    emulated_run = create_run("rehearsal", results=emulated_results, emulation=Emulation(family="A2"))
    results = {"test_a": "passed", "test_b": "failed", "test_c": "passed"}
    record = create_record(emulated_run, create_run("npu", A2, results=results))
    assert list_disagreements(record) == [("test_passed", "A2", "test_a"), ("test_failed", "A2", "test_b")]
    assert "`test_a`：模拟运行未通过，实测通过" in Renderer().get_macros("forecast").render_disagreements(record)
    assert list_disagreements(create_record(emulated_run, create_run("npu", A2, "other", results=results))) == []


@pytest.mark.parametrize(
    ("verdict", "warns", "expected"),
    [("cpu", False, "qualified"), ("cpu", True, "passed"), ("supported", False, "passed")],
)
def test_silent_cpu_path_qualifies_real_pass(verdict, warns, expected):
    overload = OverloadSupport(overload="spin", family="A2", cpu_paths=[CpuPath(citation=CITATION, warns=warns)])
    record = create_record(create_run("npu", A2), forecast=create_forecast(verdict, overloads=(overload,)))
    assert assess_npu_support(record)["A2"].state == expected


@pytest.mark.parametrize(("dtype", "expected"), [("int8", "passed"), ("float16", "qualified")])
def test_only_skips_that_the_patch_makes_leave_a_pass_unqualified(dtype, expected):
    run = create_run("npu", A2, results={f"test_a_npu_{dtype}": "skipped"}, caveats=["skipped_tests"])
    refusal = create_run("rehearsal", **create_refusal("int8"))
    patch = UpstreamPatch(
        state="written", test="", edits=["skip_dtypes"], refusal=refusal, after=create_run("rehearsal")
    )
    assert assess_npu_support(create_record(run).copy_with(patch=patch))["A2"].state == expected


def test_forecast_and_emulated_pass_show_no_support():
    assert not create_record(create_run("rehearsal", A2, emulation=Emulation(family="A2"))).passed_on_npu


def test_only_crosses_of_operators_with_supported_dtypes_are_contradicted():
    support = {"*": True, "Ascend 950DT": False}
    assert find_contradicted_marks(support, create_forecast()) == {"A5": ("float16", "float32")}
    assert find_contradicted_marks(support, create_forecast("unknown")) == {}
    assert find_contradicted_marks(support, create_forecast(covers_api=False)) == {}


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ("支持bf16，fp32，bool", ["bfloat16", "float32", "bool"]),
        ("- 仅支持2.9以上版本\n- 支持fp16、int8。", ["float16", "int8"]),
        ("支持fp64<br>其他说明", ["float64"]),
        ("- `input`仅支持fp32，fp64\n- `target`仅支持int64", ["float32", "float64"]),
        ("`index`仅支持int64", []),
        ("不支持fp64", []),
        ("支持fp8模式下的排布", []),
    ],
)
def test_parse_dtype_note(note, expected):
    assert parse_dtype_note(note) == expected


def test_dtype_note_is_compared_on_supported_families():
    entry = DocEntry(version="v2.7.1", name="spin", path="", lines=(1, 2), support={"*": True, "Ascend 950DT": False})
    assert describe_dtype_conflicts(entry.copy_with(note="支持fp16，fp32"), create_forecast()) == ""
    assert describe_dtype_conflicts(entry.copy_with(note="支持fp32，int8"), create_forecast()) == (
        "its note lists int8, forecast as refused; omits float16, forecast as supported on A2, A3"
    )
