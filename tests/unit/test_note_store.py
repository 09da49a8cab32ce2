"""Reading and writing the author's notes and tests."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from npubook import NpubookError
from npubook.notes.note import Note
from npubook.notes.store import NoteStore


@pytest.fixture
def store(tmp_path):
    return NoteStore(tmp_path, "torch.abs")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("description: x\n", "must be a list"),
        ("- site: test/test_it.py:6\n  verdict: accepted\n", "note 1: give the `reason`"),
        ("- description: x\n- descripton: y\n", "note 2: unknown key 'descripton'; did you mean 'description'"),
        ("- task: javascript:alert(1)\n", "note 1: task"),
        ("- description: `x` is\n", "line 1: .* put `|` after the key"),
        ("- scenario: 参数：空\n- description：文本\n", "line 2 has a fullwidth colon"),
        ("- drop: [test_a, test_b]\n", "write a separate note for each"),
    ],
)
def test_read_notes_names_invalid_note(store, text, message):
    store.notes_path.write_text(text)
    with pytest.raises(NpubookError, match=message):
        store.read_notes()


def test_issue_reference_is_text_only_in_prose(store):
    store.notes_path.write_text("- drop: test_a #1 of 2\n  reason: see #12 and #13\n- description: text # comment\n")
    drop, description = store.read_notes()
    assert (drop.drop, drop.reason, description.description) == ("test_a", "see #12 and #13", "text")


def test_update_tests_keeps_replaced_test_as_comment(store):
    first_code, second_code = "def test_a(self):\n    assert 1", "def test_a(self):\n    assert 2"
    for code in (first_code, first_code, "def test_b(self):\n    pass", second_code, second_code):
        store.update_tests(code)
    assert (
        store.read_tests()
        == f"# def test_a(self):\n#     assert 1\n\n\ndef test_b(self):\n    pass\n\n\n{second_code}\n"
    )


def test_add_note_appends_repeated_note_unless_it_is_last(store):
    for text in ("A", "B", "A", "A"):
        store.add_note(description=text)
    assert [note.description for note in store.read_notes()] == ["A", "B", "A"]


def test_update_tests_drops_deleted_lines_and_removed_tests(store):
    short_test = "def test_a(self):\n    first()"
    store.update_tests(f"{short_test}\n\n    second()")
    store.update_tests(short_test)
    assert "\n    second()" not in store.read_tests()
    store.update_tests("def test_b(self):\n    first()", ["test_a"])
    assert store.list_test_names() == ["test_b"]


def test_read_notes_rejects_yaml_alias_expansion(store):
    levels = "".join(f"  - &l{level + 1} [{', '.join([f'*l{level}'] * 9)}]\n" for level in range(12))
    store.notes_path.write_text(f"- scenario: x\n  versions:\n  - &l0 v1\n{levels}")
    with pytest.raises(NpubookError, match="aliases expand"):
        store.read_notes()


COMMENTED_NOTES = """\
---
# first
  - description: |   # inline
      a

      - b
  # about the scenario
  -
    scenario: plain
      continued
    versions:
    - v1.0.0

  - {task: "https://a.example/1", checked: old}  # flow
# last
...
"""


@pytest.mark.parametrize("index", range(3))
def test_edits_keep_comments_line_endings_and_other_notes(store, index):
    store.notes_path.write_bytes(COMMENTED_NOTES.replace("\n", "\r\n").encode("utf-8-sig"))
    notes = store.read_notes()
    store.set_checked(notes[index - 1], "2027-01-02 03:04:05")
    store.remove_notes([notes[index]])
    store.add_note(drop_dtype="torch.half")
    notes[index - 1] = notes[index - 1].copy_with(checked="2027-01-02 03:04:05")
    assert store.read_notes() == [*notes[:index], *notes[index + 1 :], Note(drop_dtype="float16")]
    text = store.notes_path.read_bytes().decode()
    assert text.count("\n") == text.count("\r\n")
    assert [line for line in COMMENTED_NOTES.split("\n") if line not in text and "checked" not in line] == []


@settings(max_examples=40, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.text("a中 \n\t-#:|.'\"\x85\u2028", max_size=8).map(lambda text: f"{text}x{text}"), min_size=2, max_size=2
    )
)
def test_added_text_is_read_back_and_can_be_removed(store, texts):
    store.notes_path.write_text("[]")
    store.add_note(description=texts[0])
    store.add_note(scenario=texts[1])
    assert [note.subject for note in store.read_notes()] == texts
    store.remove_notes(store.read_notes()[:1])
    assert [note.subject for note in store.read_notes()] == texts[1:]
