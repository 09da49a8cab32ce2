"""Searching for the smallest edit with which one upstream test passes on the device and reaches the API there."""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from npubook.model.community_test import CommunityTest
from npubook.model.names import ApiName, is_class_name
from npubook.model.patch import DATA_EDIT_KINDS, PatchState, TrialObstacle, UpstreamPatch
from npubook.model.run import Run
from npubook.patching import strategies
from npubook.patching.existing_patch import PatchBase
from npubook.patching.source_file import TextEdit, UpstreamTestFile
from npubook.patching.strategies import get_tested_dtypes, get_unsupported_dtypes
from npubook.patching.strategies.device_arguments import creates_input_tensor
from npubook.patching.strategies.dtypes import build_npu_dtypes_edit
from npubook.patching.test_source import (
    calls_device_module,
    forks_workers,
    is_device_free,
    may_leave_host,
    opens_unrestricted_socket,
)
from npubook.patching.trial_results import find_trial_obstacle
from npubook.search.shared_tests import is_shared_path
from npubook.util import lint
from npubook.util.files import compute_digest
from npubook.util.python_ast import PARSE_ERRORS, get_first_line, get_last_line
from npubook.workspace.diffs import TemporaryRepository

TORCH_NPU_USAGE = re.compile(r'(?m)^(import|from) torch_npu\b|\.npu\(|[=(]"npu\b')
"""Matches code that fails without torch_npu."""
_GUARD_KINDS = ("cuda_guard", "only_for")
TrialRunner = Callable[[CommunityTest, str | None], Run]
"""Runs a test in a file with the given text, or in the unpatched file if the text is None."""


@dataclass(frozen=True)
class SearchContext:
    """The API whose tests are adapted, and the means to run them."""

    api: str
    hardware_related: bool | None
    run_on_device: TrialRunner
    run_on_cpu: TrialRunner
    has_time_left: Callable[[], bool]
    device_problem: str | None
    """The reason why there is no device for trial runs; None if there is one."""


class TestAdapter:
    """Tries the edit strategies on one upstream test, and verifies each candidate by running it where that is possible.

    `repository` contains the unpatched test file, and `base` is the text to edit. `refusal` is a previous run in which
    a real NPU rejected some of the test's dtypes, or None.
    """

    __test__ = False

    def __init__(
        self,
        context: SearchContext,
        test: CommunityTest,
        repository: TemporaryRepository,
        base: PatchBase,
        refusal: Run | None,
    ) -> None:
        """Parse the text of `base`, and find the lines and whitespace errors of the existing patch."""
        self._context, self._test, self._repository, self._base, self._refusal = (
            context,
            test,
            repository,
            base,
            refusal,
        )
        self._file = _parse_test_file(base.text, test)
        self._base_diff = repository.create_diff(base.text)
        self._protected_lines = _find_added_lines(repository.original_text, base.text)
        self._base_whitespace_errors = repository.find_whitespace_errors(base.text)
        self._before: Run | None = None
        self._blocked_run: Run | None = None
        """A run with edits that timed out, although the test passed without them."""

    def adapt_test(self) -> UpstreamPatch:
        """Run the test with candidate edits, the smallest first, and return a patch for the first that works.

        An edit works if the test passes and reaches the API on the device and, where it can run on the CPU, passes or
        has unchanged results there. If no edit is needed or none works, the result's `state` says so. If runs cannot
        decide, the result comes from the source and has an `obstacle`.
        """
        context, test, file = self._context, self._test, self._file
        if not test.runnable:
            return self._adapt_multiprocess_test()
        if context.device_problem:
            return self._decide_from_source("no_device").copy_with(problem=context.device_problem)
        before, result = self._run_without_edits()
        if result and not (result.state == "unrelated" and before.reach == "cpu"):
            return self._try_single_precision(before) or result
        has_tried = False
        for edits, dtypes_run in self._generate_candidates(before):
            has_tried = True
            if patch := self._try_edits(edits, dtypes_run, before):
                return patch
        if result:  # the programme wants the tensors of a test on the NPU, but this API does not depend on that
            return result
        if self._blocked_run:
            return self._build_result("no_edit_works", refusal=self._refusal, after=self._blocked_run)
        if not context.has_time_left():
            return self._decide_from_source("timeout").copy_with(timed_out=True)
        has_no_data = before.status == "passed" and before.reach == "no_data" and not (has_tried or self._refusal)
        if has_no_data and file and (before.used_device or not context.hardware_related):
            return self._build_result("no_data")
        return self._explain_failure(before)

    def _try_single_precision(self, before: Run) -> UpstreamPatch | None:
        """Return a patch that runs a test with only double-precision dtypes in float32 on the NPU, or None.

        The pass in `before` shows nothing about those dtypes unless it is of a real NPU or under its operator rules.
        """
        is_conclusive = before.device == "npu" or (before.emulation and before.emulation.has_operator_rules)
        if is_conclusive or self._test.portability != "double_only" or self._context.hardware_related is False:
            return None
        edit = build_npu_dtypes_edit(self._file, ["float32"]) if self._file else None
        edits = self._validate_edits([edit]) if edit else []
        patch = self._try_edits(edits, None, before) if edits else None
        return patch if patch and patch.after and get_tested_dtypes(patch.after) == {"float32"} else None

    def _run_without_edits(self) -> tuple[Run, UpstreamPatch | None]:
        """Run the test with only the existing patch. Return the run, and the result if it shows that none is needed."""
        context = self._context
        self._before = before = context.run_on_device(self._test, self._base.text if self._base_diff else None)
        if before.status == "passed" and not self._refusal:
            if self._is_on_device(before):
                return before, self._build_result("existing_suffices" if self._base_diff else "on_device")
            # The tracker misses a call under Dynamo, which a detected fault proves.
            is_called = before.reach != "not_seen" or self._test.fault_detection == "detected"
            if context.hardware_related is False and is_called:
                return before, self._build_result("unrelated")
        return before, None

    def _run_edited_test(self, text: str) -> Run:
        """Run the test on the device with `text` as its file, and return the run; keep it if the edits block."""
        run = self._context.run_on_device(self._test, text)
        if run.has_timed_out and self._before and self._before.status == "passed":
            self._blocked_run = run
        return run

    def _adapt_multiprocess_test(self) -> UpstreamPatch:
        """Return the result for a test that may start processes or use the network.

        If it stays on loopback, it runs without edits and with the likeliest ones only, because each run starts several
        interpreters. If both pass and call the API without device data, or only the edited test times out, no edit
        works. Otherwise, unless one of them works, the result comes from the source.
        """
        context, file, path = self._context, self._file, self._test.test_id.path
        if not file or may_leave_host(path, file):
            return self._decide_from_source("network")
        if context.device_problem or self._refusal or opens_unrestricted_socket(path, file):
            return self._decide_from_source("multiprocess")
        before, result = self._run_without_edits()
        edits = [] if result else self._select_likeliest_edits()
        if edits and before.status not in ("host_error", "crashed") and context.has_time_left():
            result = self._try_edits(edits, None, before)
            after = context.run_on_device(self._test, file.apply_edits(edits))
            is_ineffective = all(run.status == "passed" and run.reach != "not_seen" for run in (before, after))
            if not result and (is_ineffective or self._blocked_run):
                result = self._build_result("no_edit_works", after=after)
        elif not (result or edits) and before.status == "passed" and before.reach == "no_data":
            result = self._build_result("no_data")
        return result or self._decide_from_source("multiprocess")

    def _is_on_device(self, run: Run) -> bool:
        """Return whether `run` gave the API device data or, for a table entry (not tracked), used the device."""
        return run.reach == "device" or bool(self._test.opinfo and run.used_device)

    def _try_edits(self, edits: list[TextEdit], dtypes_run: Run | None, before: Run) -> UpstreamPatch | None:
        """Run the test with `edits`, and return the patch if they work. `dtypes_run` is the basis of a dtype edit."""
        assert self._file
        context, test, text = self._context, self._test, self._file.apply_edits(edits)
        after = self._run_edited_test(text)
        if after.status != "passed" or not (
            self._is_on_device(after) or self._is_reached_without_data(after, before, edits)
        ):
            return None
        has_decorator = dtypes_run and any(edit.kind == "dtypes" for edit in edits)
        if dtypes_run and has_decorator and get_unsupported_dtypes(dtypes_run) & get_tested_dtypes(after):
            return None  # torch 2.7 ignores the decorator on the test of a class that it instantiates first
        on_cpu = None if TORCH_NPU_USAGE.search(text) else context.run_on_cpu(test, text)
        if on_cpu and on_cpu.status != "passed" and on_cpu.results != context.run_on_cpu(test, self._base.text).results:
            return None
        return self._build_patch(edits, refusal=dtypes_run, after=after, on_cpu=on_cpu)

    def _explain_failure(self, before: Run) -> UpstreamPatch:
        """Return the result after no edit has worked: from the source if the likeliest edit met an obstacle."""
        edits, after = self._select_likeliest_edits(), None
        if edits and self._file and before.status not in ("host_error", "crashed") and not before.missing_package:
            after = self._run_edited_test(self._file.apply_edits(edits))
        obstacle = find_trial_obstacle(after or before, bool(self._file and calls_device_module(self._file)))
        if obstacle and not self._blocked_run:
            return self._decide_from_source(obstacle).copy_with(after=after)
        return self._build_result("no_edit_works", refusal=self._refusal, after=after)

    def _decide_from_source(self, obstacle: TrialObstacle) -> UpstreamPatch:
        """Return the likeliest patch, or the finding that none is needed or known, marked with `obstacle`."""
        file, edits = self._file, self._select_likeliest_edits()
        if file and self._refusal:
            dtype_edits = strategies.build_dtype_edits(file, self._refusal, self._test.opinfo)
            if not (dtype_edits and (edits := self._validate_edits([*edits, *dtype_edits]))):
                return self._build_result("no_edit_works", refusal=self._refusal)
        if edits:
            return self._build_patch(edits, obstacle=obstacle, refusal=self._refusal)
        state: PatchState = "no_edit_works"
        if file and is_device_free(file, ignores_cpu_data=self._context.hardware_related is False):
            state = "device_free"
        elif file and self._is_edited_by_existing_patch(file):
            return self._build_result("existing_suffices", obstacle=obstacle, is_test_edited=True)
        elif self._test.portability == "generic":
            state = "device_generic"
        elif self._context.hardware_related is False and self._test.portability == "cpu_only":
            state = "device_free"
        elif file and self._is_adapted_by_existing_patch(file):
            return self._build_result("existing_suffices", obstacle=obstacle, is_test_edited=False)
        return self._build_result(state, obstacle=obstacle)

    def _is_adapted_by_existing_patch(self, file: UpstreamTestFile) -> bool:
        """Return whether the existing patch edits the test, or imports `transfer_to_npu` for a test that uses CUDA."""
        is_redirected = "transfer_to_npu" in self._base_diff and not is_device_free(file, ignores_cpu_data=True)
        return is_redirected or self._is_edited_by_existing_patch(file)

    def _is_edited_by_existing_patch(self, file: UpstreamTestFile) -> bool:
        """Return whether the existing patch changes a line of the test or of its decorators."""
        assert file.function_node
        test_lines = range(get_first_line(file.function_node), get_last_line(file.function_node) + 1)
        return not self._protected_lines.isdisjoint(test_lines)

    def _select_likeliest_edits(self) -> list[TextEdit]:
        """Return the valid edits that the source suggests. Data moves unless the API or the test does not need it."""
        if not self._file:
            return []
        is_device_given = self._test.portability in ("generic", "double_only") or self._test.opinfo
        moves_data = self._context.hardware_related is not False and not is_device_given
        edit_sets = strategies.EditSets(self._file, self._test.through or self._context.api)
        moves_data = moves_data and not self._is_adapted_by_existing_patch(self._file)
        # The file that instantiates a shared test chooses its backend, and knows only those of upstream.
        edits = edit_sets.select_without_runs(moves_data, keeps_cuda=is_shared_path(self._test.test_id.path))
        # The CUDA branches of a device-generic test are special cases, and no obstacle for another device.
        return [] if self._test.portability == "generic" else self._validate_edits(edits)

    def _validate_edits(self, edit_set: list[TextEdit]) -> list[TextEdit]:
        """Return the edits outside the lines of an existing patch; none if they add a syntax, space or lint error.

        There are also none if they only move a module that gets no input, unless the API is known to use the device, or
        if they move data in a test that forks workers.
        """
        assert self._file
        if any(edit.kind in DATA_EDIT_KINDS for edit in edit_set) and forks_workers(self._file):
            return []
        moves_data_only = all(edit.kind in DATA_EDIT_KINDS for edit in edit_set)
        if moves_data_only and not (self._context.hardware_related or creates_input_tensor(self._file)):
            return []
        edits = [edit for edit in edit_set if edit.start[0] not in self._protected_lines or not edit.text]
        if not edits or not _parse_test_file(text := self._file.apply_edits(edits), self._test):
            return []
        has_whitespace_errors = self._repository.find_whitespace_errors(text) - self._base_whitespace_errors
        return [] if has_whitespace_errors or lint.find_new_violations(text, self._file.text) else edits

    def _is_reached_without_data(self, after: Run, before: Run, edits: list[TextEdit]) -> bool:
        """Return whether the run `after` moved the test to the device although its API call involves no tensor data.

        The test must call the API directly, and `before` must have neither passed on the device nor reached the API on
        the CPU. Each of `edits` must be inside the test or a guard, and the API's name must not be capitalized like a
        class. If `before` did not pass, edits that only redirect CUDA suffice, and any do if hardware is irrelevant.
        """
        assert self._file
        if self._test.through or after.reach == "not_seen":
            return False
        if self._context.hardware_related is False:
            return before.status != "passed"
        had_passed_on_device = before.used_device and before.status == "passed"
        is_newly_on_device = after.used_device and before.reach != "cpu" and not had_passed_on_device
        is_local = all(self._file.is_inside_test(edit) or edit.kind in _GUARD_KINDS for edit in edits)
        is_class = is_class_name(ApiName(self._context.api).short_name)
        # A distributed test that counts CUDA devices passes with no rank at all.
        had_run = before.status == "passed" and (self._test.runnable or before.reach != "not_seen")
        is_enabled = not had_run and all(edit.kind not in DATA_EDIT_KINDS for edit in edits)
        return after.reach == "no_data" and (is_enabled or (is_newly_on_device and is_local and not is_class))

    def _generate_candidates(self, before: Run) -> Iterator[tuple[list[TextEdit], Run | None]]:
        """Yield valid edit sets, the smallest first, each with the run that its dtype edits are based on, or None.

        Without a `refusal` run, each set is run on the device to find rejected dtypes. Sets that repeat a previous text
        are omitted, and so are those that differ only in data edits from one with which the test is skipped. Stops at
        the time limit. Yields nothing after a crash, host error or missing package in `before`.
        """
        file, context, test = self._file, self._context, self._test
        if not file or before.status in ("host_error", "crashed") or before.missing_package:
            return
        seen_texts, skipped_texts = set(), set()
        for edit_set in ([], *strategies.EditSets(file, test.through or context.api).generate_candidates()):
            edits = self._validate_edits(edit_set)
            text_without_data_edits = file.apply_edits([edit for edit in edits if edit.kind not in DATA_EDIT_KINDS])
            if (text := file.apply_edits(edits)) in seen_texts or text_without_data_edits in skipped_texts:
                continue
            if self._blocked_run or not context.has_time_left():
                return
            seen_texts.add(text)
            dtypes_run = self._refusal or (self._run_edited_test(text) if edits else before)
            if dtypes_run.status == "skipped":
                skipped_texts.add(text_without_data_edits)
            if dtype_edits := strategies.build_dtype_edits(file, dtypes_run, test.opinfo):
                yield [*edits, *dtype_edits], dtypes_run
                if dtype_edits[0].kind == "dtypes" and (
                    skip := strategies.build_skip_decorator(file, dtypes_run, None)
                ):
                    yield [*edits, skip], dtypes_run  # for a test on which torch ignores `dtypesIfPRIVATEUSE1`
            elif edits and not (before.status == "passed" and self._is_on_device(before)):
                yield edits, None

    def _build_patch(self, edits: list[TextEdit], **fields: Any) -> UpstreamPatch:
        """Return the result whose diff applies `edits`, with the other `UpstreamPatch` `fields`."""
        assert self._file
        text, repository = self._file.apply_edits(edits), self._repository
        return self._build_result(
            "existing_broken" if self._base.is_broken else "written",
            diff=repository.create_verified_diff(text) + self._base.other_files_diff,
            change=format_display_diff(repository.relative_path, self._base.text, text),
            edits=tuple(dict.fromkeys(edit.kind for edit in sorted(edits))),
            edits_helpers=any(not edit.text or self._file.is_in_shared_code(edit) for edit in edits),
            **fields,
        )

    def _build_result(self, state: PatchState, **fields: Any) -> UpstreamPatch:
        """Return an `UpstreamPatch` of these arguments, plus the test, the run without edits and the patch base."""
        fields = {"diff": self._base_diff, "base_hash": compute_digest(self._base.text)[:16], **fields}
        existing_patch = self._base.existing_patch
        return UpstreamPatch(state=state, test=self._test.id, before=self._before, existing=existing_patch, **fields)


def _parse_test_file(text: str, test: CommunityTest) -> UpstreamTestFile | None:
    """Return `text` parsed as the file of `test`, or None if it has a syntax error or does not define the test."""
    try:
        file = UpstreamTestFile(text, test.test_id.qualified_name)
    except PARSE_ERRORS:
        return None
    return file if file.function_node else None


def _find_added_lines(original_text: str, patched_text: str) -> set[int]:
    """Return the 1-based numbers of the lines of `patched_text` whose text occurs nowhere in `original_text`."""
    original_lines = set(original_text.split("\n"))
    return {number for number, line in enumerate(patched_text.split("\n"), 1) if line not in original_lines}


def format_display_diff(path: str, old: str, new: str) -> str:
    """Return a unified diff of the file `path` for display, with one line of context."""
    lines = difflib.unified_diff(old.split("\n"), new.split("\n"), f"a/{path}", f"b/{path}", n=1, lineterm="")
    return "\n".join(lines)
