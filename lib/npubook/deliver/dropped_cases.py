"""Applying the author's `drop` and `drop_dtype` notes to generated, shared, pinned and edited test files."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from npubook.deliver.pins import save_replaced_file
from npubook.generation.client import GenerationJob
from npubook.generation.pruning import remove_tests
from npubook.generation.test_parser import parse_tests
from npubook.model.notes import AppliedNote
from npubook.model.operator_table import OperatorTable
from npubook.model.plan import GeneratedScript
from npubook.model.record import Record
from npubook.model.support import has_dropped_failure
from npubook.storage.output_directory import OutputDirectory


class DropTarget(NamedTuple):
    """The `kind` and `subject` of a note that drops something."""

    kind: str
    name: str


def list_drop_targets(script: GeneratedScript) -> list[DropTarget]:
    """Return the generated tests, table cases and dtypes that `script` has, after the author's edits of its file."""
    generated_names = {case.name for case in script.unedited.cases if case.origin != "author"}
    targets = [DropTarget("drop", case.name) for case in script.cases if case.name in generated_names]
    if table := script.unedited.operator_table:
        code = re.sub(r"(?m)#.*", "", script.code)
        declarations = code.partition("\nCASES = ")[0]  # a helper or a tolerance may name a dtype that is not tested
        dtypes = (name for name in table.dtypes if re.search(rf"\btorch\.{name}\b(?!:)", declarations))
        targets += (DropTarget("drop", case.name) for case in table.cases if f'"{case.name}":' in code)
        targets += (DropTarget("drop_dtype", name) for name in dtypes)
    return targets


def list_applied_targets(record: Record | None) -> set[DropTarget]:
    """Return what the notes of `record` have removed from its generated file."""
    notes = (note for note in (record.notes if record else ()) if note.state in ("current", "pending"))
    return {DropTarget(note.kind, note.subject) for note in notes if note.kind in ("drop", "drop_dtype")}


def _remove_generated_tests(script: GeneratedScript, names: Collection[str]) -> GeneratedScript:
    """Return `script`, unscored, without its generated tests `names`; unchanged if no other test would remain.

    The test that runs an operator's table stays, since the table's dtypes count as measured once the file passes.
    """
    table = script.operator_table
    removable_cases = (case for case in script.cases if not (table and case.scenario == "matches_cpu"))
    removed_cases = [case for case in removable_cases if case.name in names and case.origin != "author"]
    cases = tuple(case for case in script.cases if case not in removed_cases)
    if not (removed_cases and cases):
        return script
    code = remove_tests(script.code, [case.name for case in removed_cases])
    table = table and _remove_scenarios(table, {case.scenario for case in removed_cases})
    on_device = script.on_device and "device" in code
    return script.copy_with(code=code, cases=cases, body_score=None, on_device=on_device, operator_table=table)


def _remove_scenarios(table: OperatorTable, scenarios: Collection[str]) -> OperatorTable:
    """Return `table` without the inputs and checks of the test methods for `scenarios`."""
    cases = [case for case in table.cases if not (case.error and "raises" in scenarios)]
    if "layouts" in scenarios:
        table, cases = table.copy_with(layouts=()), [case.copy_with(has_layouts=False) for case in cases]
    if "gradient" in scenarios:
        table = table.copy_with(gradient_dtypes=(), gradient_tolerances={})
        cases = [case.copy_with(gradient_dtypes=()) for case in cases]
    removed_checks = {"gradient": "gradient", "raises": "error"}
    checks = tuple(check for check in table.checks if check not in map(removed_checks.get, scenarios))
    return table.copy_with(cases=tuple(cases), checks=checks)


class CaseDropper:
    """The `drop` and `drop_dtype` notes of one version, and what they have matched while its plan is made."""

    def __init__(self, notes: Sequence[AppliedNote]) -> None:
        self._notes = {DropTarget(note.kind, note.subject): note for note in notes}
        self._removed_targets: set[DropTarget] = set()

    def _list_names(self, kind: str) -> tuple[str, ...]:
        """Return the subjects of the notes of `kind`."""
        return tuple(target.name for target in self._notes if target.kind == kind)

    def exclude_from_job(self, job: GenerationJob) -> GenerationJob:
        """Return `job` with the table cases and dtypes of the notes excluded."""
        return replace(job, excluded_cases=self._list_names("drop"), excluded_dtypes=self._list_names("drop_dtype"))

    def accepts_donor(self, donor: Record, can_generate: bool) -> bool:
        """Return whether the script of `donor`, the record of another version, may be used for this one.

        It must lack nothing that this version keeps and, if this version `can_generate` its own, have nothing to drop.
        """
        script = donor.plan.script if donor.plan else None
        has_target = script and not self._notes.keys().isdisjoint(list_drop_targets(script.unedited))
        return list_applied_targets(donor) <= self._notes.keys() and not (can_generate and has_target)

    def drop_tests(self, script: GeneratedScript | None, donor: Record | None) -> GeneratedScript | None:
        """Return `script` without the test methods that the notes name, or unchanged if no test would remain.

        `donor` is the record from which `script` was copied, or None if it was generated.
        """
        if not (script and self._notes):
            return script
        reduced_script = _remove_generated_tests(script, self._list_names("drop"))
        self._removed_targets |= set(list_drop_targets(script)) - set(list_drop_targets(reduced_script))
        self._removed_targets |= list_applied_targets(donor)
        if table := script.operator_table:
            self._removed_targets |= {DropTarget("drop", name) for name in table.excluded_cases}
            self._removed_targets |= {DropTarget("drop_dtype", name) for name in table.excluded_dtypes}
        return reduced_script

    def release_script(
        self,
        kept: GeneratedScript | None,
        generated: GeneratedScript | None,
        previous: Record | None,
        outputs: OutputDirectory,
    ) -> GeneratedScript | None:
        """Return `kept`, the pinned or edited script of `previous`, or None if `generated` is to replace it.

        `generated` replaces a pinned script if that drops the target of a note, after a copy is saved in `replaced/`.
        The runs of the pinned script become stale with its hash. An edited script is never replaced.
        """
        if not (kept and previous and self._notes):
            return kept
        targets = self._notes.keys() & list_drop_targets(kept)
        is_replaceable = generated and generated.strength == "behaviour" and not kept.original
        if not (generated and is_replaceable and targets.difference(list_drop_targets(generated))):
            self._removed_targets |= list_applied_targets(previous)
            return kept
        self._removed_targets |= targets
        directory = outputs.get_directory(previous.api, previous.version)
        save_replaced_file(directory, PurePosixPath(kept.path or kept.name).name, kept.delivered_text.encode())
        return None

    def add_note_states(self, record: Record, generated: GeneratedScript | None) -> Record:
        """Return the planned `record` with the notes, and with the author's tests that only `generated` has."""
        script = record.plan.script if record.plan else None
        remaining_targets = list_drop_targets(script) if script else []
        notes = list(record.notes)
        for target, note in self._notes.items():
            is_removed = target in self._removed_targets
            if script and target in remaining_targets:
                state = "pending" if is_removed and script.original else "contradicted"
            else:
                state = "current" if is_removed else "unmatched"
            notes.append(note.copy_with(state=state, failed_on_npu=_has_failed_on_npu(note, record)))
        is_comparable = script and generated and generated.strength == "behaviour" and record.plan and record.plan.newer
        undelivered_tests = _list_undelivered_tests(script, generated) if script and generated and is_comparable else ()
        return record.copy_with(notes=tuple(notes), undelivered_tests=undelivered_tests)


def _has_failed_on_npu(note: AppliedNote, record: Record) -> bool:
    """Return whether what `note` drops has failed in an NPU run of `record`, other than by a refused dtype."""
    record = record.copy_with(notes=(note.copy_with(state="current"),))
    # A run of an earlier release has `results`, but no `failed_cases`.
    results = (result for run in record.runs if run.device == "npu" for result in run.results.items())
    failed_tests = {test.rpartition(".")[2] for test, outcome in results if outcome in ("failed", "error")}
    return note.subject in failed_tests or any(has_dropped_failure(record, run) for run in record.runs)


def _list_undelivered_tests(kept: GeneratedScript, generated: GeneratedScript) -> tuple[str, ...]:
    """Return the tests that the notes have added, changed or removed in `generated`, but not in the file of `kept`."""
    scripts = generated, kept, kept.unedited
    names = dict.fromkeys(case.name for item in scripts[::2] for case in item.cases if case.origin == "author")
    new_tests, *old_tests = (
        {name.rpartition(".")[2]: dump for name, dump in parse_tests(item.code)[0].items()} for item in scripts
    )
    return tuple(name for name in names if all(new_tests.get(name) != tests.get(name) for tests in old_tests))
