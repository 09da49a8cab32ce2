"""Settles a provisional plan (chapter 3): searches for the upstream patch that it needs, and delivers the files."""

from collections.abc import Callable
from dataclasses import dataclass

from npubook.deliver.branches import has_file_changed
from npubook.deliver.edited_files import read_edits
from npubook.deliver.patch_file import deliver_patch, is_patch_kept
from npubook.deliver.pins import find_pin
from npubook.deliver.test_file import deliver_script, keep_decision
from npubook.execution.runner import TestTarget, build_upstream_target
from npubook.model.patch import UpstreamPatch
from npubook.model.plan import GeneratedScript, Plan
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.patching.selection import find_patch, is_patch_optional, select_candidate_tests
from npubook.plan.fallback import revise_plan
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.storage.output_directory import OutputDirectory
from npubook.verify.reconciliation import reconcile_plan
from npubook.verify.requested_test import resolve_requested_test
from npubook.verify.run_history import mark_stale_runs
from npubook.verify.test_runner import MemoizedTestRunner
from npubook.verify.test_targets import list_run_requirements
from npubook.workspace.settings import WorkspaceSettings
from npubook.workspace.trees import GitTree
from npubook.workspace.versions import Version


@dataclass(frozen=True)
class PlanFinalizer:
    """Turns the provisional plan of one API in `version` into the final one, and writes its files to `outputs`."""

    settings: WorkspaceSettings
    version: Version
    outputs: OutputDirectory
    runner: MemoizedTestRunner | None
    """None if the version has no interpreter."""
    previous: Record | None
    """The stored record of the same API and version, whose pinned and edited files are kept."""

    def finalize_plan(
        self, record: Record, get_script: Callable[[Plan], GeneratedScript | None], kept: GeneratedScript | None
    ) -> Record:
        """Search for the patch that `record` needs, make its plan agree, write the files, and return the record.

        `get_script` returns the new script for a plan, and `kept` is a pinned or edited one. The result has the runs of
        `previous`, marked stale where the files have changed. Raises `NpubookError` if `record.adapt` names a test that
        is refused.
        """
        assert record.plan and record.source
        previous, version, outputs = self.previous, self.version, self.outputs
        plan = revise_plan(record, lambda plan: kept or get_script(plan), self.settings.labels)
        plan = plan.copy_with(target=version.target_branch.name)
        record = record.copy_with(plan=keep_decision(plan, previous, kept, outputs))
        if previous:
            record = record.copy_with(patch=previous.patch, runs=previous.runs, withdrawn=previous.withdrawn)
        if version.tests and record.search:
            record = record.replace_plan(requested_test=resolve_requested_test(record, version.tests, self.runner))
        patch = new_patch = self._find_patch(record)
        if keeps_patch := is_patch_kept(previous, new_patch, record.adapt, outputs):
            patch = record.patch and self._set_patch_context(record.patch, record)
        assert record.plan and record.source
        if not patch and record.plan.provisional_outcome and record.patch and not record.patch.is_usable:
            patch = record.patch  # a pinned test file keeps the failed search that led to it
        plan = reconcile_plan(record.plan, patch, record.source, self.settings.labels)
        record = deliver_script(record.copy_with(plan=plan), get_script(plan), kept, version, outputs)
        record = deliver_patch(record, patch, new_patch if keeps_patch else None, outputs)
        record = read_edits(record, outputs, lambda: version.tests)
        script = record.plan and record.plan.script
        keeps_script = script and previous and (script.original or find_pin(previous, script.name, outputs))
        kept_paths = {script.path if script and keeps_script else None, patch.target if patch and keeps_patch else None}
        record = _set_plan_base(record, previous, kept_paths, version)
        if (test := record.required_test) and version.tests and version.tests.has_path(test.test_id.path):
            record = record.replace_plan(upstream_command=build_upstream_target(version.tests, test).command)
        return mark_stale_runs(record.copy_with(checks=list_run_requirements(record, version.tests)))

    def _find_patch(self, record: Record) -> UpstreamPatch | None:
        """Search for a patch that makes an upstream test of `record` pass on the NPU or the rehearsal device.

        Return the result of the search, or None if there is no test to adapt or `patch_seconds` is 0.
        """
        runner, version, timeout_seconds = self.runner, self.version, self.settings.patch_seconds
        if not (version.tests and record.search and timeout_seconds):
            return None
        has_device = runner and (runner.selection.device in ("npu", "rehearsal") or self.settings.emulated_family)
        if not (groups := select_candidate_tests(record, bool(has_device))):
            return None
        npu_passes = [run for run in record.runs if run.device == "npu" and run.status == "passed"]
        trial_runs: list[Run] = []

        def run_trial(selection: DeviceSelection, target: TestTarget, max_seconds: float) -> Run:
            """Return the cached or new run of `target` on `selection`, limited to `max_seconds`.

            A file that has passed on a real NPU runs without emulation, since that overrules the forecast.
            """
            assert runner
            if selection.emulated_family and any(run.has_same_file(target.requirement) for run in npu_passes):
                selection = runner.select_without_emulation()
            trial_runs.append(runner.run_cached(selection, target, max_seconds)[0])
            return trial_runs[-1]

        no_interpreter = DeviceSelection("rehearsal", problem="the version has no interpreter")
        device = runner.select_npu_or_rehearsal() if runner else no_interpreter
        patch = find_patch(record, groups, (version.tests, version.npu_branch), device, run_trial, timeout_seconds)
        # Without the target branch, a new patch could overwrite one that torch_npu already has.
        state = "no_branch" if version.target_branch.is_missing and patch.state == "written" else patch.state
        timed_out = patch.timed_out or any(run.has_timed_out for run in trial_runs)
        return self._set_patch_context(patch.copy_with(state=state, timed_out=timed_out), record)

    def _set_patch_context(self, patch: UpstreamPatch, record: Record) -> UpstreamPatch:
        """Return `patch` with the fields recomputed that depend on the current plan and torch_npu clone.

        These are `optional`, and `existing_unknown`, which is true if torch_npu's patches cannot be listed.
        """
        branch = self.version.target_branch
        if isinstance(branch.tree, GitTree):
            existing_unknown = branch.is_missing
        else:
            existing_unknown = not (branch.tree and branch.tree.list_paths("test_upstream"))
        return patch.copy_with(optional=is_patch_optional(record, patch.test), existing_unknown=existing_unknown)


def _set_plan_base(record: Record, previous: Record | None, kept_paths: set[str | None], version: Version) -> Record:
    """Return `record` with `plan.base` set to the state of torch_npu's branch that its files were made for.

    `kept_paths` are the repository paths of the files kept from `previous`; None is ignored. If the branch has
    changed any of them since, the previous base stays and they become `plan.conflicts`, so that they cannot
    overwrite merged work.
    """
    assert record.plan
    branch = version.npu_branch
    if previous and previous.plan and isinstance(branch, GitTree):
        base, paths = previous.plan.base, sorted(record.plan.files_by_repository_path.keys() & kept_paths)
        if conflicts := tuple(path for path in paths if has_file_changed(branch.root, base, branch.commit, path)):
            return record.replace_plan(base=base, conflicts=conflicts)
    return record.replace_plan(base=branch.origin if branch and record.plan.files else None)
