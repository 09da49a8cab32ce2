"""Loads stored records and brings them up to date: upgraded from npubook 0.1, and with the author's file edits."""

from functools import partial

from npubook.deliver.edited_files import read_edits
from npubook.execution.runner import select_requested_device
from npubook.forecast.emulation import get_rehearsal_options
from npubook.generation.mutation_check import run_mutation_tests
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory
from npubook.verify.reproducers import add_missing_reproducers
from npubook.verify.run_history import mark_stale_runs
from npubook.verify.test_targets import list_run_requirements
from npubook.verify.upgrade import upgrade_record
from npubook.workspace.trees import Tree
from npubook.workspace.versions import Workspace


def refresh_record(stored: Record, workspace: Workspace, outputs: OutputDirectory) -> Record:
    """Return `stored` upgraded and updated from the edited test file and patch in `outputs`; save it if it changed.

    After an edit, the run requirements are recomputed and the runs of other file contents are marked stale. An edited
    script is also mutation-tested, if its version has an interpreter, and an imported NPU failure gets its reproducers.
    """

    def get_tests() -> Tree | None:
        """Return the upstream test tree of the record's version, or None if it has none."""
        return workspace.get_version(stored.version).tests

    upgraded = upgrade_record(stored, workspace, outputs)
    record = read_edits(upgraded, outputs, get_tests)
    if record != upgraded and record.checks:
        if record.patch == upgraded.patch:  # keep the upstream requirements, so that no test tree is needed
            upstream_requirements = (requirement for requirement in record.checks if requirement.is_upstream)
            record = record.copy_with(checks=(*list_run_requirements(record, None), *upstream_requirements))
        else:
            record = record.copy_with(checks=list_run_requirements(record, get_tests()))
        record = _validate_edited_script(mark_stale_runs(record), upgraded, workspace)
    record = add_missing_reproducers(record, workspace, outputs)
    if record != stored:
        outputs.save_record(record)
    return record


def _validate_edited_script(record: Record, unedited: Record, workspace: Workspace) -> Record:
    """Return `record` with mutation-test results for its script, if an edit made it differ from that of `unedited`.

    An edit may have removed the calls of the API, and then a passing run is no evidence. `record` is returned
    unchanged if its version has no interpreter.
    """
    script = record.plan and record.plan.script
    if not (script and script.original and unedited.plan and script != unedited.plan.script):
        return record
    version = workspace.versions.get(record.version)
    if not (version and (interpreter := version.interpreter)):
        return record
    select_device = partial(select_requested_device, interpreter, "rehearsal", get_rehearsal_options(version))
    return record.replace_plan(script=run_mutation_tests(interpreter, record.api, script, select_device))


def load_current_record(api: str, version: str, workspace: Workspace, outputs: OutputDirectory) -> Record | None:
    """Load the record of `api` in `version` and return it refreshed, or None if `outputs` has none.

    `refresh_record` upgrades it, applies the author's file edits, and saves it if it changed.
    """
    stored = outputs.load_record(api, version)
    return stored and refresh_record(stored, workspace, outputs)


def load_current_records(api: str, workspace: Workspace, outputs: OutputDirectory) -> list[Record]:
    """Return the refreshed record of `api` in each version that `outputs` holds.

    `refresh_record` upgrades each, applies the author's file edits, and saves it if it changed.
    """
    return [refresh_record(stored, workspace, outputs) for stored in outputs.load_records(api)]
