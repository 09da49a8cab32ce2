"""`load_record` on older and newer record formats."""

import pytest

from npubook import load_record
from npubook.errors import NpubookError
from npubook.report.issue import render_issue
from npubook.report.templating import Renderer
from support import ROOT


def test_load_record_reads_format_1():
    record = load_record(ROOT / "tests" / "expected" / "record_format_1.json")
    assert record.search.calls
    assert record.runs[0].status == "passed"
    assert "1.2②" in render_issue([record], Renderer())


def test_load_record_reads_release_0_2_with_its_patch():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_2.json")
    assert record.find_test(record.plan.upstream_test).is_reliable
    assert record.patch.change.splitlines()[-1].strip() in render_issue([record], Renderer())


def test_load_record_names_unknown_field(tmp_path):
    (tmp_path / "record.json").write_text('{"format": 1, "api": "a", "asked": "a", "version": "v1", "schedule": 1}')
    with pytest.raises(NpubookError, match=r"unknown record field or value at `schedule`.*upgrade npubook"):
        load_record(tmp_path / "record.json")


def test_load_record_reads_release_0_3_with_its_script():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_3.json")
    assert record.forecast is None
    assert record.plan.script.cases[0].name in render_issue([record], Renderer())


def test_load_record_reads_release_0_4_with_its_forecast():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_4.json")
    assert record.forecast.operators
    assert record.plan.script.cases[0].name in render_issue([record], Renderer())


def test_load_record_reads_release_0_5_with_its_explanation():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_5.json")
    assert record.source.explanation.example
    assert record.source.explanation.summary in render_issue([record], Renderer())


def test_load_record_reads_release_0_6_with_its_script():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_6.json")
    assert not record.plan.script.is_brief
    assert record.plan.script.cases[0].name in render_issue([record], Renderer())


def test_load_record_reads_release_0_7_with_its_brief_script():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_7.json")
    assert record.plan.script.is_brief
    assert record.required_test.test_id.path in render_issue([record], Renderer())


def test_load_record_reads_release_0_8_with_its_score():
    record = load_record(ROOT / "tests" / "expected" / "record_release_0_8.json")
    assert record.plan.script.body_score.survivors
    assert record.plan.script.cases[0].name in render_issue([record], Renderer())
