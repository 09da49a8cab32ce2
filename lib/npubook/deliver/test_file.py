"""Choosing between a newly generated script and a pinned or edited one, and writing the delivered test file."""

import ast
import re
from pathlib import Path

from npubook.deliver.edited_files import apply_script_edit, read_delivered_file, write_delivered_file
from npubook.deliver.patch_file import has_edited_patch
from npubook.deliver.pins import find_pin, save_replaced_file
from npubook.generation.placement import assign_script_path
from npubook.generation.test_parser import parse_tests
from npubook.model.plan import GeneratedScript, Plan
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory
from npubook.util.lint import find_new_violations
from npubook.util.python_ast import FUNCTION_NODES
from npubook.workspace.versions import Version

_DECISION_FIELDS = (
    "outcome",
    "label",
    "gaps",
    "without_tests",
    "waived_gaps",
    "upstream_test",
    "decided_for",
    "provisional_outcome",
    "provisional_test",
)
_COPYRIGHT_LINE = re.compile(r"\A# Copyright \(c\) \d{4} ")


def find_kept_script(previous: Record | None, authored_code: str, outputs: OutputDirectory) -> GeneratedScript | None:
    """Return the script of the `previous` record if it is pinned or edited, otherwise None.

    A script that is pinned only because npubook 0.1 wrote it is released when `authored_code`, the tests in the
    author's notes, has changed.
    """
    if not (previous and previous.plan and (script := previous.plan.script)):
        return None
    directory = outputs.get_directory(previous.api, previous.version)
    if script.original and script.path and outputs.is_edited(directory / script.path):
        return script
    reason = find_pin(previous, script.name, outputs)
    return script if reason and (reason != "earlier_release" or _has_authored_tests(script, authored_code)) else None


def _has_authored_tests(script: GeneratedScript, authored_code: str) -> bool:
    """Return whether the authored tests of `script` are exactly the test functions in `authored_code`."""
    functions = [node for node in ast.parse(authored_code).body if isinstance(node, FUNCTION_NODES)]
    expected = {node.name: ast.dump(node) for node in functions if node.name.startswith("test")}
    authored = {case.name for case in script.cases if case.origin == "author"}
    return authored == expected.keys() and set(expected.values()) <= set(parse_tests(script.code)[0].values())


def keep_decision(
    decision: Plan, previous: Record | None, kept_script: GeneratedScript | None, outputs: OutputDirectory
) -> Plan:
    """Return `decision`, with the `previous` outcome if that delivers `kept_script` or relies on a pinned test.

    `decision` is provisional: it precedes the patch search. Its outcome is stored in `current_outcome` if it differs
    from what `previous` started with. It is not overridden if it is `absent` or if either plan comes from the author's
    notes. Unless it is `absent`, previous upstream tests that are pinned or have an edited patch become `pinned_tests`.
    """
    if not (previous and (plan := previous.plan)) or decision.outcome == "absent":
        return decision
    test = previous.required_test
    if test and (has_edited_patch(previous, outputs) or find_pin(previous, test.id, outputs)):
        pinned_tests = filter(None, dict.fromkeys([test, previous.find_test(plan.upstream_test)]))
        decision = decision.copy_with(pinned_tests=tuple(pinned_tests))
    delivers_kept_script = kept_script and kept_script.path and plan.outcome == "new_test"
    is_pinned = delivers_kept_script or (plan.upstream_test and decision.pinned_tests)
    choice = decision.outcome, decision.upstream_test
    if decision.reason or plan.reason or choice == (plan.outcome, plan.upstream_test) or not is_pinned:
        return decision
    is_same_start = choice == (plan.provisional_outcome, plan.provisional_test)
    fields = {name: getattr(plan, name) for name in _DECISION_FIELDS}
    return decision.copy_with(**fields, current_outcome=None if is_same_start else decision.outcome)


def deliver_script(
    record: Record,
    generated: GeneratedScript | None,
    kept: GeneratedScript | None,
    version: Version,
    outputs: OutputDirectory,
) -> Record:
    """Return `record` with `kept`, or else `generated`, as its plan's script, and write its test file if it has a path.

    `kept` is a pinned or edited script. If `generated` tests behaviour and differs from it, that is written as
    `NAME.new.SUFFIX`. An unedited brief script is instead saved in `replaced/` once there is a full one. The plan lists
    the file only for the outcome `new_test`. Other unedited test files in the record's directory are removed.
    """
    assert record.plan
    directory, is_delivered = outputs.get_directory(record.api, record.version), record.plan.outcome == "new_test"
    has_full_script = generated and generated.strength == "behaviour" and not generated.is_brief
    if kept and kept.is_brief and has_full_script and not kept.original:
        save_replaced_file(directory, kept.name, kept.delivered_text.encode())
        kept = None
    if generated and generated.strength == "behaviour" and (is_delivered or (kept and kept.path)):
        generated = assign_script_path(record.api, generated, version.npu_branch, version.tests)
    if kept and is_delivered and not kept.path:  # extending a file would make its runs stale
        kept = assign_script_path(record.api, kept, version.npu_branch, version.tests, extend=False)
    script, newer_script = kept or generated, None
    if kept and generated and generated.strength == "behaviour":
        if _has_same_text(generated, kept):
            script = kept if not kept.original or generated.delivered_text != kept.code else generated
        else:
            newer_script = generated
    path = directory / script.path if script and script.path else None
    for other_path in set(directory.glob("test/**/*.py")) - {path}:
        outputs.remove_generated(other_path)
    if script and path:
        script = _write_script(script, newer_script, path, outputs)
    is_newer = newer_script and kept and not _has_same_text(newer_script, kept.original or kept)
    return record.replace_plan(
        script=script,
        files=(outputs.get_relative_path(path),) if path and is_delivered else (),
        extends=bool(script and script.selection and is_delivered),
        newer=(script.path or script.name,) if script and is_newer else (),
    )


def _has_same_text(first: GeneratedScript, second: GeneratedScript) -> bool:
    """Return whether both scripts deliver the same text, ignoring the copyright year."""
    return _COPYRIGHT_LINE.sub("", first.delivered_text) == _COPYRIGHT_LINE.sub("", second.delivered_text)


def _write_script(
    script: GeneratedScript, newer_script: GeneratedScript | None, path: Path, outputs: OutputDirectory
) -> GeneratedScript:
    """Write `script` to `path` unless the author has edited the file, and return the script as it is on disk.

    `newer_script`, or else the original of an edited script, is written as `NAME.new.SUFFIX`.
    """
    if not script.original:
        write_delivered_file(path, script.delivered_text, outputs)
        script = apply_script_edit(script, read_delivered_file(path, script.delivered_text))
    if alternative := newer_script or script.original:
        outputs.write_alternative(path, alternative.delivered_text)
    return script if script.original else script.copy_with(lint_violations=tuple(find_new_violations(script.code)))


def keep_copyright_year(generated: GeneratedScript | None, previous: Record | None) -> GeneratedScript | None:
    """Return `generated` with the copyright year of the `previous` script, so that a new year changes no file.

    `generated` is returned unchanged if it is None, there is no previous script, or either lacks a copyright line.
    """
    script = previous and previous.plan and previous.plan.script
    if not (generated and script and (header := _COPYRIGHT_LINE.match(script.code))):
        return generated
    return generated.copy_with(code=_COPYRIGHT_LINE.sub(header[0], generated.code))
