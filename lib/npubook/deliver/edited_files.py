"""Reading the author's edits of delivered files into a record.

The file in the output directory is the source of truth.
"""

import re
from collections.abc import Callable
from pathlib import Path

from npubook.errors import NpubookError
from npubook.generation.test_parser import get_case_names, is_selected, parse_tests
from npubook.model.names import TestId
from npubook.model.patch import UpstreamPatch
from npubook.model.plan import GeneratedScript, ScriptCase
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory
from npubook.util import lint
from npubook.util.files import decode_bytes, read_input_file
from npubook.workspace.diffs import apply_diff
from npubook.workspace.trees import Tree

MAX_FILE_BYTES = 5_000_000


def get_delivered_texts(record: Record) -> dict[str, str]:
    """Return the text of the record's test file and patch, by their paths in torch_npu's repository."""
    script, patch = record.plan and record.plan.script, record.patch
    texts = {script.path: script.delivered_text} if script and script.path else {}
    return texts | ({patch.target: patch.diff} if patch and patch.target else {})


def is_edited(record: Record) -> bool:
    """Return whether the record contains a test file or a patch that the author has edited."""
    return any(part and part.original for part in (record.plan and record.plan.script, record.patch))


def read_delivered_file(path: Path, generated_text: str) -> str | None:
    """Return the decoded text of `path` with the line endings of `generated_text`, or None if the file is missing."""
    if not path.is_file():
        return None
    content = read_input_file(path, MAX_FILE_BYTES)
    if content == generated_text.encode():
        return generated_text
    text = decode_bytes(content, path)
    return text.replace("\n", "\r\n") if "\r\n" in generated_text else text


def write_delivered_file(path: Path, text: str, outputs: OutputDirectory) -> None:
    """Write `text` to `path` unless the author has edited it. A change of encoding or line endings is not an edit."""
    if read_delivered_file(path, text) == text:
        outputs.mark_unedited(path)
    outputs.write_file(path, text)


def list_unknown_files(record: Record, outputs: OutputDirectory) -> list[Path]:
    """Return the tests and patches in the record's directory that the record does not deliver, such as renamed ones."""
    directory = outputs.get_directory(record.api, record.version)
    paths = (path for pattern in ("test/**/*.py", "test_upstream/**/*.patch") for path in directory.glob(pattern))
    delivered_paths = [directory / path for path in get_delivered_texts(record)]
    return sorted(path for path in paths if path not in delivered_paths and ".new." not in path.name)


def has_unread_edit(record: Record, outputs: OutputDirectory) -> bool:
    """Return whether a test file or patch in `outputs` is missing or differs from the record's."""
    directory = outputs.get_directory(record.api, record.version)
    texts = get_delivered_texts(record)
    return any(read_delivered_file(directory / path, text) != text for path, text in texts.items())


def read_edits(record: Record, outputs: OutputDirectory, get_tests: Callable[[], Tree | None]) -> Record:
    """Return `record` with its script and patch as they are on disk; a deleted file reverts to the generated text.

    `get_tests` returns the upstream test tree, or None if there is none. It is called only to validate an edited patch.
    """
    directory = outputs.get_directory(record.api, record.version)
    if record.plan and (script := record.plan.script) and script.path:
        text = read_delivered_file(directory / script.path, script.unedited.delivered_text)
        record = record.replace_plan(script=apply_script_edit(script, text))
    if (patch := record.patch) and patch.target:
        text = read_delivered_file(directory / patch.target, (patch.original or patch).diff)
        record = record.copy_with(patch=_apply_patch_edit(patch, text, get_tests))
    return record


def apply_script_edit(script: GeneratedScript, text: str | None) -> GeneratedScript:
    """Return `script` with `text` as its file, and with its cases, selection and lint violations updated.

    New and changed tests become authored cases. If `text` is None, for a deleted file, or equals the generated text,
    the generated script is returned.
    """
    original = script.unedited
    if text is None or text == original.delivered_text:
        return original
    if text == script.delivered_text:
        return script
    (tests, context), (original_tests, original_context) = parse_tests(text), parse_tests(original.delivered_text)
    changed = [name for name in tests if tests[name] != original_tests.get(name)]
    selected = [name for name in tests if name in changed or is_selected(name, original.selection)]
    original_cases, cases = {case.name: case for case in original.cases}, {}
    for name, case_name in get_case_names(selected).items():
        method = name.rpartition(".")[2]
        if name in changed or method not in original_cases:
            cases[case_name] = ScriptCase(name=case_name, scenario="authored", checks=(), origin="author")
        else:  # a changed helper invalidates the mutation results of the test
            changes = {"name": case_name} | ({} if context == original_context else {"faults": ()})
            cases[case_name] = original_cases[method].copy_with(**changes)
    base_text = original.delivered_text if original.selection else ""
    missing_tests = [name for name in original_tests if name not in tests]
    return GeneratedScript(
        name=original.name,
        code=text,
        cases=tuple(cases.values()),
        strength="behaviour",
        on_device="device" in text or "npu" in text,
        needs_npu=original.needs_npu,
        doubts={name: doubt for name, doubt in original.doubts.items() if cases.get(name) == original_cases.get(name)},
        path=original.path,
        selection=(_shorten_selection(selected, list(tests)) or original.selection) if original.selection else (),
        lint_violations=tuple(lint.find_new_violations(text, base_text)),
        removed_tests=tuple(name for name in missing_tests if not is_selected(name, original.selection)),
        original=original,
    )


def _shorten_selection(selected: list[str], all_tests: list[str]) -> tuple[str, ...]:
    """Return the `selected` tests, with a class name replacing its tests if all of them in `all_tests` are selected."""
    partly_selected = {test.partition(".")[0] for test in all_tests if test not in selected}
    class_names = {test: test.partition(".")[0] for test in selected}
    names = (test if class_name in partly_selected else class_name for test, class_name in class_names.items())
    return tuple(dict.fromkeys(names))


def _apply_patch_edit(patch: UpstreamPatch, text: str | None, get_tests: Callable[[], Tree | None]) -> UpstreamPatch:
    """Return `patch` with `text` as its diff and without the results that applied to the generated diff.

    `problem` is set if `text` does not apply, changes nothing or changes another file. If `text` is None, for a deleted
    file, or equals the generated diff, the generated patch is returned.
    """
    original = patch.original or patch
    if text is None or text == original.diff:
        return original.copy_with(optional=patch.optional)
    if text == patch.diff:
        return patch
    path, test_tree, problem = TestId(patch.test).path, get_tests(), None
    try:
        if test_tree is None or not test_tree.has_path(path):
            raise NpubookError(f"the workspace has no {path}")
        if apply_diff(path, test_tree.read_text(path), text) == test_tree.read_text(path):
            raise NpubookError(f"it does not change {path}")
        for section in re.split(r"(?m)^(?=diff --git )", text):  # only the test's own file is checked and run
            other_paths = set(re.findall(r"(?m)^\+\+\+ b/(\S+)", section)) - {path}
            if other_paths and section not in original.diff:
                raise NpubookError(f"it also changes {min(other_paths)}, which needs a patch of its own")
    except NpubookError as error:
        problem = str(error)
    cleared_fields = {"change": "", "edits": (), "edits_helpers": False, "after": None, "on_cpu": None}
    return patch.copy_with(diff=text, problem=problem, original=original, **cleared_fields)
