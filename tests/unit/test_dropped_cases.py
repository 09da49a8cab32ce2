"""Notes that drop generated cases, with generated, pinned, edited and shared files."""

import pytest

from notes_helpers import SCRIPT, TEST_FILE, create_planned_record
from npubook.deliver.dropped_cases import CaseDropper
from npubook.deliver.edited_files import apply_script_edit
from npubook.generation.client import GenerationJob
from npubook.model.notes import AppliedNote
from npubook.model.operator_table import OperatorCase, OperatorTable
from npubook.model.plan import ScriptCase
from npubook.report.templating import Renderer
from npubook.report.todo import list_todo_items
from npubook.storage.output_directory import OutputDirectory
from support import create_run


@pytest.fixture
def outputs(tmp_path):
    return OutputDirectory(tmp_path)


def create_dropper(*names, kind="drop"):
    return CaseDropper([AppliedNote(kind=kind, subject=name) for name in names])


def apply_drops(dropper, outputs, kept=None, generated=SCRIPT, previous=None, **fields):
    """Return the record that the plan step makes from `generated` and the pinned or edited script `kept`."""
    generated = dropper.drop_tests(generated, None)
    kept = dropper.release_script(kept, generated, previous or create_planned_record(kept), outputs)
    record = create_planned_record(kept or generated, **fields).replace_plan(newer=("test/t.py",) if kept else ())
    return dropper.add_note_states(record, generated)


def list_states(record):
    return [note.state for note in record.notes]


def test_drop_removes_test_and_its_helper_and_reports_unknown_name(outputs):
    record = apply_drops(create_dropper("test_ones", "test_typo"), outputs)
    assert [case.name for case in record.plan.script.cases] == ["test_basic"]
    assert "make_input" not in record.plan.script.code
    assert list_states(record) == ["current", "unmatched"]
    assert next((item.kind, item.detail) for item in list_todo_items([record])) == ("unmatched", "test_typo")


def test_name_that_matches_in_one_version_is_not_reported(outputs):
    matched = apply_drops(create_dropper("test_ones"), outputs)
    unmatched = apply_drops(create_dropper("test_ones"), outputs, generated=matched.plan.script, version="master")
    assert list_states(unmatched) == ["unmatched"]
    assert "unmatched" not in [item.kind for item in list_todo_items([matched, unmatched])]


def test_dropping_every_test_is_contradicted(outputs):
    record = apply_drops(create_dropper("test_ones", "test_basic"), outputs, kept=SCRIPT)
    assert record.plan.script == SCRIPT
    assert list_states(record) == ["contradicted"] * 2


def test_pinned_file_is_replaced_after_saving_copy(outputs):
    record = apply_drops(create_dropper("test_ones"), outputs, kept=SCRIPT)
    assert "test_ones" not in record.plan.script.code
    assert [path.read_text() for path in outputs.root.glob("*/*/replaced/*/t.py")] == [TEST_FILE]


def test_pinned_file_without_target_is_kept_when_generator_changes(outputs):
    previous = apply_drops(create_dropper("test_ones"), outputs)
    kept = previous.plan.script
    record = apply_drops(create_dropper("test_ones"), outputs, kept, kept.copy_with(code=f"{kept.code}# new"), previous)
    assert record.plan.script == kept
    assert list_states(record) == ["current"]


@pytest.mark.parametrize(
    ("text", "state"), [(TEST_FILE + "# edit\n", "pending"), (TEST_FILE.replace("_ones", "_b"), "current")]
)
def test_edited_file_is_kept(outputs, text, state):
    record = apply_drops(create_dropper("test_ones"), outputs, kept=apply_script_edit(SCRIPT, text))
    assert record.plan.script.code == text
    assert list_states(record) == [state]


def test_authored_test_missing_from_pinned_file_keeps_draft(outputs):
    authored_case = ScriptCase(name="test_own", scenario="authored", checks=(), origin="author")
    code = f"{TEST_FILE}\n    def test_own(self):\n        pass\n"
    generated = SCRIPT.copy_with(code=code, cases=(*SCRIPT.cases, authored_case))
    record = apply_drops(create_dropper(), outputs, SCRIPT, generated, runs=(create_run("npu", "Ascend910B3"),))
    assert [item.format_commands()[0] for item in list_todo_items([record]) if item.is_blocking] == [
        "npubook run torch.abs --regenerate --version v2.7.1"
    ]
    assert apply_drops(create_dropper(), outputs, generated, SCRIPT).undelivered_tests == ("test_own",)


def test_issue_discloses_dropped_test_that_failed_on_npu(outputs):
    failure = create_run("npu", status="failed", stale=True, failed_cases=("test_ones",))
    render_drops = Renderer().get_macros("notes").render_drops
    assert render_drops(apply_drops(create_dropper("test_ones"), outputs, runs=(failure,))).strip() == (
        "- 未包含用例 `test_ones`（此前在 NPU 上未通过）。"
    )
    assert not render_drops(apply_drops(create_dropper("test_basic"), outputs, runs=(failure,))).strip()


def test_donor_is_rejected_if_it_lacks_a_case_that_this_version_keeps(outputs):
    donor = apply_drops(create_dropper("test_ones"), outputs)
    assert create_dropper("test_ones").accepts_donor(donor, can_generate=True)
    assert not create_dropper().accepts_donor(donor, can_generate=False)
    dropper = create_dropper("test_ones", "test_basic")
    assert [dropper.accepts_donor(donor, can_generate) for can_generate in (False, True)] == [True, False]


def create_operator_script(dtypes, case_names, **fields):
    cases = tuple(OperatorCase(name=name, call="", category="basic", input_class="basic") for name in case_names)
    rows = "".join(f'"{name}": 0, ' for name in case_names)
    code = f"DTYPES = [{', '.join(f'torch.{name}' for name in dtypes)}]\nCASES = {{{rows}}}\n{TEST_FILE}"
    return SCRIPT.copy_with(code=code, operator_table=OperatorTable(cases=cases, dtypes=dtypes, **fields))


def test_table_case_and_dtype_are_dropped_from_pinned_file_but_pending_in_edited_file(outputs):
    notes = [AppliedNote(kind="drop", subject="nan"), AppliedNote(kind="drop_dtype", subject="int8")]
    job = CaseDropper(notes).exclude_from_job(GenerationJob("torch.abs"))
    assert (job.excluded_cases, job.excluded_dtypes) == (("nan",), ("int8",))
    pinned = create_operator_script(("float32", "int8"), ("basic", "nan"))
    generated = create_operator_script(("float32",), ("basic",), excluded_cases=("nan",), excluded_dtypes=("int8",))
    record = apply_drops(CaseDropper(notes), outputs, pinned, generated)
    assert (record.plan.script, list_states(record)) == (generated, ["current", "current"])
    edited = apply_script_edit(pinned, pinned.code.replace(", torch.int8", ""))
    assert list_states(apply_drops(CaseDropper(notes), outputs, edited, generated)) == ["pending", "current"]


def test_dropping_test_method_updates_operator_table_but_keeps_comparison(outputs):
    script = create_operator_script(
        ("float32",), ("basic",), gradient_dtypes=("float32",), checks=("value", "gradient")
    )
    cases = SCRIPT.cases[0].copy_with(scenario="matches_cpu"), SCRIPT.cases[1].copy_with(scenario="gradient")
    record = apply_drops(create_dropper("test_basic", "test_ones"), outputs, generated=script.copy_with(cases=cases))
    assert list_states(record) == ["contradicted", "current"]
    assert (record.plan.script.operator_table.gradient_dtypes, record.plan.script.operator_table.checks) == (
        (),
        ("value",),
    )
