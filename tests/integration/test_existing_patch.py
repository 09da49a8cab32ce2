"""Applying the patch that torch_npu already has for a test file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.patching.existing_patch import load_patch_base
from npubook.workspace.diffs import create_temporary_repository
from npubook.workspace.trees import DirectoryTree

ORIGINAL_TEXT = "".join(f"line {number}\n" for number in range(40))
PATCHED_TEXT = ORIGINAL_TEXT.replace("line 5\n", "line 5\nadded\n").replace("line 30\n", "changed\n")
OTHER_FILE_DIFF = "diff --git a/test/b.py b/test/b.py\n--- a/test/b.py\n+++ b/test/b.py\n@@ -1 +1 @@\n-a\n+b\n"


def load_modified_patch(directory, modify_patch, name="a.py.patch", patched_text=PATCHED_TEXT):
    with create_temporary_repository("test/a.py", ORIGINAL_TEXT) as repository:
        (directory / "test_upstream/test").mkdir(parents=True)
        (directory / "test_upstream/test" / name).write_bytes(
            modify_patch(repository.create_diff(patched_text)).encode()
        )
        return load_patch_base(repository, DirectoryTree(directory))


@pytest.mark.parametrize(
    ("modify_patch", "name", "repairs"),
    [
        (lambda patch: patch + OTHER_FILE_DIFF, "a.py.patch", ()),
        (lambda patch: "\ufeff" + patch.replace("\n", "\r\n"), "a.diff", ("crlf",)),
        (lambda patch: patch.replace("-4,6 +4,7", "-4,9 +4,9"), "a.py.patch", ("hunks",)),
        (lambda patch: patch.rstrip("\n"), "a.py.patch", ("hunks",)),
        (lambda patch: patch.replace(" line 3\n", " line three\n"), "a.py.patch", ("fuzz",)),
    ],
)
def test_existing_patch_is_repaired_and_fully_applied(tmp_path, modify_patch, name, repairs):
    base = load_modified_patch(tmp_path, modify_patch, name)
    assert base.text == PATCHED_TEXT
    assert base.existing_patch.repairs == repairs
    assert base.existing_patch.path == f"test_upstream/test/{name}"
    assert base.other_files_diff == (OTHER_FILE_DIFF if not repairs else "")


@given(st.integers(0, 30), st.sampled_from(["", "+more\n", "\n", "-gone\n", "text\n"]), st.booleans())
def test_damaged_patch_is_never_partially_applied(tmp_path_factory, position, line, replaces_line):
    patch_lines = []

    def modify_patch(patch):
        patch_lines.extend(patch.splitlines(keepends=True))
        patch_lines[position : position + replaces_line] = [line]
        return "".join(patch_lines)

    base = load_modified_patch(tmp_path_factory.mktemp("branch"), modify_patch)
    added_lines = {
        patch_line[1:] for patch_line in patch_lines if patch_line.startswith("+") and not patch_line.startswith("+++")
    }
    if base.is_broken:
        assert base.text == ORIGINAL_TEXT
    else:
        assert added_lines <= set(base.text.splitlines(keepends=True))


def test_only_names_that_the_patch_leaves_undefined_are_listed(tmp_path):
    text = "import os\nos.open(missing_upstream)\n"
    with create_temporary_repository("test/a.py", text) as repository:
        (tmp_path / "test_upstream/test").mkdir(parents=True)
        (tmp_path / "test_upstream/test/a.py.patch").write_text(repository.create_diff(f"{text}layer = typo(os)\n"))
        assert load_patch_base(repository, DirectoryTree(tmp_path)).existing_patch.undefined_names == ("typo",)
