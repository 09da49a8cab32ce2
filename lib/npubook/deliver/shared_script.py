"""Reusing the generated test of one version in the others, so that every branch gets the same file."""

import ast
from collections.abc import Iterable

from npubook.model.names import get_version_sort_key
from npubook.model.plan import GeneratedScript, Plan
from npubook.model.record import Record

_PLACEMENT_FIELDS = ("path", "file_text", "selection", "accepts_standalone_runs", "lint_violations", "removed_tests")


def find_donor(records: Iterable[Record], version: str, has_interpreter: bool) -> Record | None:
    """Return that of `records`, which are sorted by version, whose generated test `version` should use, or None.

    A version with an interpreter gets the oldest record, if that precedes it. One without gets the newest record whose
    test has run, which is the closest to the branches under development; a brief test only if there is no other.
    """
    donors = [record for record in records if record.version != version and _has_own_run(record)]
    if not has_interpreter:
        return min(reversed(donors), key=_has_brief_script, default=None)
    return donors[0] if donors and get_version_sort_key(donors[0].version) < get_version_sort_key(version) else None


def _has_brief_script(record: Record) -> bool:
    """Return whether the plan of `record` has a script that `is_brief`."""
    return bool(record.plan and record.plan.script and record.plan.script.is_brief)


def _has_own_run(record: Record) -> bool:
    """Return whether `record` is finished and has a test of the API's behaviour that its interpreter has run."""
    script = record.plan.script if record.finished and record.plan else None
    if not (script and script.strength == "behaviour"):
        return False
    return any(run.subject == script.name and run.basis == "observed" for run in record.runs)


def copy_script(donor: Record, authored_code: str) -> GeneratedScript | None:
    """Return the generated test of `donor`, without its place in a branch or the author's edits of the file.

    Return None if it does not have exactly the tests and helpers in `authored_code`, the code in the author's notes.
    """
    assert donor.plan and donor.plan.script
    script = donor.plan.script.unedited
    statements = [node for node in ast.parse(authored_code).body if not isinstance(node, ast.Import | ast.ImportFrom)]
    test_names = {name for node in statements if (name := getattr(node, "name", "")).startswith("test")}
    contained = {_dump_statement(node) for node in ast.walk(ast.parse(script.code)) if isinstance(node, ast.stmt)}
    if test_names != {case.name for case in script.cases if case.origin == "author"}:
        return None
    if test_names and not contained.issuperset(map(_dump_statement, statements)):
        return None
    defaults = {name: GeneratedScript.model_fields[name].default for name in _PLACEMENT_FIELDS}
    return script.copy_with(generated_for=script.generated_for or donor.version, **defaults)


def _dump_statement(node: ast.stmt) -> str:
    """Return a text that is equal for statements that differ only in white space, also that inside docstrings."""
    return "".join(ast.unparse(node).split())


def adopt_outcome(plan: Plan, donor: Record) -> Plan:
    """Return `plan` with the outcome of `donor`, if only a test tree is missing and both would have that outcome."""
    if not (donor.plan and plan.gaps == ("no_test_tree",) and plan.without_tests == donor.plan.outcome):
        return plan
    return Plan(outcome=donor.plan.outcome, label=donor.plan.label, decided_for=donor.version)
