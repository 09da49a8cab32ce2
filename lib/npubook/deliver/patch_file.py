"""Choosing between a new patch and a pinned or edited one, and writing the delivered patch."""

from npubook.deliver.edited_files import write_delivered_file
from npubook.deliver.pins import find_pin
from npubook.model.names import TestId
from npubook.model.patch import NO_PATCH_NEEDED_STATES, UpstreamPatch, list_patch_paths
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory


def has_edited_patch(record: Record, outputs: OutputDirectory) -> bool:
    """Return whether the author has edited the patch file of `record`."""
    patch = record.patch
    return bool(patch and patch.original and patch.file and outputs.is_edited(outputs.root / patch.file))


def is_patch_kept(
    previous: Record | None, new_patch: UpstreamPatch | None, adapt: str | None, outputs: OutputDirectory
) -> bool:
    """Return whether the patch of the `previous` record, or its lack of one, takes precedence over `new_patch`.

    An edited patch does, as does a required patch file whose test is pinned. A pinned test that needed no patch is kept
    as it is against a different, required `new_patch`, unless it has failed on an accelerator or `adapt`, the `--adapt`
    value, is set.
    """
    if previous is None:
        return False
    patch, test = previous.patch, previous.required_test
    if has_edited_patch(previous, outputs):
        return True
    if not (test and find_pin(previous, test.id, outputs)):
        return False
    if patch and patch.file and patch.is_required:
        return True
    # The test is pinned without a new patch. It gets one only if the author requests it or the test fails without.
    runs = [*previous.runs, *([new_patch.before] if new_patch and new_patch.before else [])]
    has_failed = any(run.is_on_accelerator and run.has_failed and run.subject == test.id for run in runs)
    pinned_state = test.id, patch.diff if patch else ""
    is_unchanged = new_patch is None or not new_patch.is_required or (new_patch.test, new_patch.diff) == pinned_state
    needs_no_patch = patch is None or patch.state in NO_PATCH_NEEDED_STATES
    return needs_no_patch and not (has_failed or adapt or is_unchanged)


def deliver_patch(
    record: Record, patch: UpstreamPatch | None, new_patch: UpstreamPatch | None, outputs: OutputDirectory
) -> Record:
    """Return `record` with `patch` in place of its previous patch, and write or remove the patch file accordingly.

    The file is listed in the plan unless `patch` is optional. If `patch` is a kept one, `new_patch` is the current
    search result; if that differs, it is listed in `plan.newer` and its diff is written as `NAME.new.SUFFIX`.
    """
    assert record.plan
    directory = outputs.get_directory(record.api, record.version)
    generated = patch and (patch.original or patch)
    is_conclusive = new_patch is not None and new_patch.is_usable
    is_unchanged = new_patch and generated and (new_patch.test, new_patch.diff) == (generated.test, generated.diff)
    if is_unchanged or not is_conclusive:
        new_patch = None
    if patch and patch.state == "written":
        # torch_npu applies both .patch and .diff files, so an existing one keeps its name.
        target = patch.existing.path if patch.existing else list_patch_paths(TestId(patch.test).path)[0]
        path = directory / target
        patch = patch.copy_with(target=target, file=outputs.get_relative_path(path))
        if not patch.original:
            write_delivered_file(path, patch.diff, outputs)
        if alternative := (new_patch if new_patch and new_patch.state == "written" else patch.original):
            outputs.write_alternative(path, alternative.diff)
    for other_path in directory.glob("test_upstream/**/*.*"):
        is_patch_file = other_path.suffix in (".patch", ".diff") and ".new." not in other_path.name
        if is_patch_file and outputs.get_relative_path(other_path) != (patch and patch.file):
            outputs.remove_generated(other_path)
    files = list(record.plan.files)
    files += [patch.file] if patch and patch.file and not patch.optional else []
    outdated = [*record.plan.newer, *([(patch and patch.target) or new_patch.test] if new_patch else [])]
    return record.copy_with(patch=patch).replace_plan(files=tuple(files), newer=tuple(dict.fromkeys(outdated)))
