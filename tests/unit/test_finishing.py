"""`npubook status`, `npubook note` and the draft notice, on constructed records."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from notes_helpers import SCRIPT, TEST_FILE, create_planned_record
from npubook.cli import main
from npubook.deliver.pins import add_pins
from npubook.model.explanation import Explanation
from npubook.model.notes import AppliedNote
from npubook.model.operator_table import OperatorTable
from npubook.model.plan import Plan
from npubook.notes.resolution import NoteResolver, snapshot_previous_evidence
from npubook.notes.store import NoteStore
from npubook.report.i18n import load_labels
from npubook.report.templating import Renderer
from npubook.report.todo import ADVICE_KINDS, BLOCKING_KINDS, list_open_items, list_todo_items
from npubook.storage.output_directory import OutputDirectory
from support import create_run

OPTIONS = ["--config", "my workspace.yaml", "--out", "输出 it's"]
NPU_PASS = create_run("npu", "Ascend910B3")
FINISHING_PAGE = (Path(__file__).parents[2] / "docs" / "finishing.md").read_text(encoding="utf-8")


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NPUBOOK_NOTES", raising=False)
    monkeypatch.setattr("shutil.which", lambda name: None)
    Path(OPTIONS[1]).write_text("notes: notes\nversions: {v2.7.1: {}}\n")
    outputs = OutputDirectory(OPTIONS[3])
    outputs.save_record(create_planned_record())
    outputs.write_file(outputs.get_directory("torch.abs", "v2.7.1") / SCRIPT.path, TEST_FILE)
    outputs.write_file(outputs.get_issue_path("torch.abs"), "issue")
    return outputs


@pytest.fixture
def store(outputs):
    return NoteStore(outputs.root.parent / "notes", "torch.abs")


def invoke_command(*arguments, stdin=""):
    return CliRunner().invoke(main, [*arguments, *OPTIONS], input=stdin, catch_exceptions=False)


def save_note(*arguments, stdin=""):
    result = invoke_command("note", "abs", "--no-run", *arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr


def get_status():
    result = invoke_command("status", "abs", "--json")
    return result.exit_code, json.loads(result.stdout)


def list_blocking_kinds():
    return [item["kind"] for item in get_status()[1]["items"] if item["blocking"]]


def test_status_has_documented_fields_and_exit_codes(outputs):
    exit_code, status = get_status()
    item = status["items"][0]
    fields = [
        *status,
        *(f"items[].{key}" for key in item),
        *(f"items[].commands[].{key}" for key in item["commands"][0]),
    ]
    assert sorted(fields) == sorted(re.findall(r"(?m)^\| `(\S+)` \| (?:integer|string|object|boolean)", FINISHING_PAGE))
    assert (exit_code, status["state"], item["kind"]) == (1, "draft", "no_npu")
    outputs.save_record(create_planned_record(runs=(NPU_PASS,)))
    exit_code, status = get_status()
    assert (exit_code, status["state"], status["next"]) == (0, "ready", None)
    assert "no_task_link" in [item["kind"] for item in status["items"]]
    assert invoke_command("status", "torch.unknown").exit_code == 2


def test_every_kind_has_label_and_is_documented():
    assert set(load_labels("zh")["todo"]) == {*BLOCKING_KINDS, *ADVICE_KINDS}
    assert [kind for kind in (*BLOCKING_KINDS, *ADVICE_KINDS) if f"`{kind}`" not in FINISHING_PAGE] == []


def test_next_command_is_bundle_and_then_import_without_npu_driver(outputs):
    assert shlex.split(get_status()[1]["next"]) == ["npubook", "bundle", "torch.abs", "--version", "v2.7.1", *OPTIONS]
    record = create_planned_record()
    add_pins(record, record.checks, "bundle", outputs)
    assert shlex.split(get_status()[1]["next"]) == ["npubook", "import", "-", "torch.abs", *OPTIONS]


def test_next_command_saves_recommended_decision_with_reason_from_stdin(outputs, store):
    outputs.save_record(create_planned_record(plan=Plan(outcome="undecided", without_tests="issue_only")))
    arguments = [*shlex.split(get_status()[1]["next"])[1:], "--no-run"]
    assert CliRunner().invoke(main, arguments, input="").exit_code == 2
    assert not store.notes_path.exists()
    assert CliRunner().invoke(main, arguments, input="原因：\r\n\r\n- `a: b` #1\r\n".encode("gbk")).exit_code == 0
    assert [(note.decision, note.reason) for note in store.read_notes()] == [("issue_only", "原因：\n\n- `a: b` #1")]


def test_status_reports_changes_since_last_run(outputs, store):
    save_note("--scenario", "empty")
    assert list_blocking_kinds() == ["notes_changed", "no_npu"]
    outputs.save_record(
        create_planned_record(runs=(NPU_PASS,), notes_digest=NoteResolver(store, "v2.7.1").compute_digest())
    )
    assert list_blocking_kinds() == []
    (outputs.get_directory("torch.abs", "v2.7.1") / SCRIPT.path).write_text("# edited\n")
    store.notes_path.write_text("- scenario: [")
    assert list_blocking_kinds() == ["invalid_notes", "file_changed"]


def test_note_sets_lists_and_removes_notes_and_tests(store):
    save_note("--description", "first", "--task", "https://a.example/1", "--drop", "TestAbs.test_ones")
    save_note("--description", "second", "--add-test", "-", stdin=TEST_FILE + "\nif __name__ == '__main__':\n    run()")
    entries = list(map(json.loads, invoke_command("note", "abs", "--json").stdout.splitlines()))
    assert [entry["subject"] for entry in entries] == [
        "https://a.example/1",
        "test_ones",
        "second",
        "test_basic",
        "test_ones",
    ]
    assert "class" not in store.read_tests()
    assert "__main__" not in store.read_tests()
    save_note("--remove", entries[0]["id"], "--remove", "drop", "--remove", "test_basic")
    assert ([note.subject for note in store.read_notes()], store.list_test_names()) == (["second"], ["test_ones"])
    assert "# - description: first" in store.notes_path.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--drop", "test_one"], "nearest: test_ones"),
        (["--drop-dtype", "bf16"], "bfloat16 is not a dtype"),
        (["--site", "test/test_a.py:1", "--verdict", "accepted", "--reason", "r"], "is not a call site"),
        (["--decision", "new_test"], "--decision needs --reason"),
        (["--decision", "patch_upstream", "--reason", "r"], "needs an upstream test"),
        (["--dismiss", "no_npu"], "is not a kind of advice"),
        (["--remove", "description"], "names none of your notes"),
        (["--issue", "javascript:x"], "expected one URL"),
        (["--add-test", "-"], "only the test methods of class T"),
    ],
)
def test_invalid_change_saves_nothing(store, arguments, message):
    test_class = "class T(TestCase):\n    def setUp(self): pass\n    def test_a(self): pass"
    result = invoke_command("note", "abs", "--scenario", "valid", *arguments, stdin=test_class)
    assert (result.exit_code, store.notes_path.exists()) == (2, False)
    assert message in result.stderr


def test_confirm_makes_stale_note_current_and_keeps_earlier_evidence(outputs, store):
    save_note("--description", "text")
    old_record = create_planned_record()
    snapshot_previous_evidence(store, [old_record])
    new_record = old_record.copy_with(source=old_record.source.copy_with(code="y"))

    def resolve_note(record):
        return NoteResolver(store, "v2.7.1").resolve_notes(record, "description")[0][1]

    outputs.save_record(new_record := new_record.copy_with(notes=(resolve_note(new_record),)))
    save_note(*shlex.split(list_todo_items([new_record])[0].format_commands()[0])[3:])
    assert [resolve_note(record).state for record in (old_record, new_record)] == ["current", "current"]


@pytest.mark.parametrize("lang", ["zh", "en"])
def test_notice_is_one_quote_with_commands_and_is_absent_without_blocking_item(lang):
    render_todo = Renderer(lang).get_macros("notes").render_todo
    stale_note = AppliedNote(kind="scenario", subject="a\n## b", state="stale", difference="-x\n\n```\n+y", id="1234")
    items = list_todo_items([create_planned_record(notes=(stale_note,))])
    notice = render_todo(items)
    assert all(line.startswith(">") for line in notice.splitlines())
    assert [line for item in items for line in item.format_commands() if f"`{line}`" not in notice] == []
    assert "npubook import LOG torch.abs --version v2.7.1 --soc SOC" in notice
    assert "`-`" in notice
    assert "`-`" not in render_todo([item for item in items if item.is_blocking])
    assert render_todo(list_todo_items([create_planned_record(runs=(NPU_PASS,))])) == ""


def test_dismiss_hides_advice_but_no_blocking_item():
    notes = tuple(AppliedNote(kind="dismiss", subject=kind) for kind in ("no_npu", *ADVICE_KINDS))
    assert [item.kind for item in list_open_items([create_planned_record(notes=notes)])] == ["no_npu"]


def test_item_asks_for_interpreter_instead_of_test_and_explains_stale_npu_run():
    record = create_planned_record(plan=Plan(outcome="new_test"), runs=(NPU_PASS.copy_with(stale=True),))
    assert [(item.kind, item.causes) for item in list_open_items([record]) if item.is_blocking] == [
        ("not_importable", ()),
        ("no_npu", (("ignored_run", "stale"),)),
    ]


def list_first_commands(*runs, notes=()):
    notes = tuple(AppliedNote(kind=kind, subject=subject) for kind, subject in notes)
    table = OperatorTable(cases=(), dtypes=("float64",))
    items = list_open_items([create_planned_record(SCRIPT.copy_with(operator_table=table), runs=runs, notes=notes)])
    return [item.format_commands()[0].removeprefix("npubook note torch.abs ") for item in items if item.is_blocking]


def test_refused_dtype_needs_one_note():
    assert list_first_commands(NPU_PASS.copy_with(status="failed", refused_dtypes=("float64",))) == [
        "--drop-dtype float64"
    ]


def test_wrong_result_needs_bug_link_even_after_its_case_is_dropped():
    failure = NPU_PASS.copy_with(status="failed", failed_cases=("test_basic (case='nan', dtype=torch.float16)",))
    bug_note, drop_note = ("bug", "https://a.example/1"), ("drop", "nan")
    assert list_first_commands(failure)[0] == "--bug -"
    assert list_first_commands(failure, notes=[bug_note]) == ["--drop nan"]
    runs = NPU_PASS, failure.copy_with(stale=True)
    assert list_first_commands(*runs, notes=[drop_note]) == ["--bug -"]
    assert list_first_commands(*runs, notes=[drop_note, bug_note]) == []
    record = create_planned_record(runs=runs, notes=(AppliedNote(kind="drop", subject="test_basic"),))
    assert list_todo_items([record])[0].kind == "dropped_failure"


def test_missing_purpose_keeps_the_draft_until_a_description_is_given():
    record = create_planned_record()
    record = record.copy_with(source=record.source.copy_with(explanation=Explanation(form="native")), runs=(NPU_PASS,))
    assert "no_description" in [item.kind for item in list_open_items([record]) if item.is_blocking]
    record = record.copy_with(notes=(AppliedNote(kind="description", subject="Returns the magnitude."),))
    assert "no_description" not in [item.kind for item in list_open_items([record])]
