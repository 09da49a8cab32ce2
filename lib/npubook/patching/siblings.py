"""Extends the result of the patch search for one test to the other tests of the API in the same file."""

from collections.abc import Iterable
from dataclasses import replace

from npubook.model.community_test import CommunityTest
from npubook.model.names import ApiName, TestId, is_class_name
from npubook.model.patch import DATA_EDIT_KINDS, UpstreamPatch
from npubook.model.record import Record
from npubook.patching.existing_patch import PatchBase
from npubook.patching.search import SearchContext, TestAdapter, format_display_diff
from npubook.workspace.diffs import TemporaryRepository, apply_diff

MAX_SIBLING_COUNT = 2


def adapt_sibling_tests(
    context: SearchContext,
    patch: UpstreamPatch,
    candidates: Iterable[CommunityTest],
    repository: TemporaryRepository,
    base: PatchBase,
) -> UpstreamPatch:
    """Return `patch`, a result for `base` in `repository`, with up to `MAX_SIBLING_COUNT` more tests of its file.

    They are those of `candidates` for which trial runs give the same state. A patch that only moves data is extended
    by their edits. Without a new patch, they are added only for a class, since one test uses few of its methods.
    """
    is_class = is_class_name(ApiName(context.api).short_name)
    if not (_is_confirmed(patch) and (patch.state == "written" or is_class)):
        return patch
    path = TestId(patch.test).path
    others = (test for test in candidates if test.test_id.path == path and test.id != patch.test)
    siblings = list(filter(_checks_result_on_cpu, others))[:MAX_SIBLING_COUNT]
    edited_base = _apply_own_diff(patch, repository, base) if siblings and patch.edits else base
    for test in siblings:
        result = TestAdapter(context, test, repository, edited_base, None).adapt_test()
        if result.state != patch.state or result.edits_helpers or not _is_confirmed(result):
            continue
        patch = patch.copy_with(sibling_tests=(*patch.sibling_tests, test.id))
        if result.edits:
            edited_base = _apply_own_diff(result, repository, base)
            change = format_display_diff(path, base.text, edited_base.text)
            edits = tuple(dict.fromkeys(patch.edits + result.edits))
            patch = patch.copy_with(diff=result.diff, change=change, edits=edits)
    return patch


def list_sibling_tests(record: Record) -> list[CommunityTest]:
    """Return the tests that chapter 6 of `record` runs in addition to `record.required_test`."""
    test_ids = record.patch.sibling_tests if record.patch and record.patch.is_required else ()
    return [test for test_id in test_ids if (test := record.find_test(test_id))]


def _is_confirmed(patch: UpstreamPatch) -> bool:
    """Return whether trial runs showed that the test of `patch` works, at most with its data moved to the device."""
    return patch.is_usable and not (patch.obstacle or patch.refusal) and set(patch.edits) <= set(DATA_EDIT_KINDS)


def _checks_result_on_cpu(test: CommunityTest) -> bool:
    """Return whether `test` is conclusive and is not device-generic."""
    return test.is_conclusive and test.portability == "cpu_only"


def _apply_own_diff(patch: UpstreamPatch, repository: TemporaryRepository, base: PatchBase) -> PatchBase:
    """Return `base` with the file of `repository` after `patch`, ignoring the sections for other files."""
    diff = patch.diff.removesuffix(base.other_files_diff)
    return replace(base, text=apply_diff(repository.relative_path, repository.original_text, diff))
