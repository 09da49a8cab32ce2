"""Selecting the upstream tests to adapt for a record, and the best result among them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from npubook.execution.runner import TestTarget, build_upstream_target
from npubook.model.community_test import CommunityTest
from npubook.model.names import MASTER_BRANCH
from npubook.model.patch import UpstreamPatch
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.patching.existing_patch import load_patch_base
from npubook.patching.search import SearchContext, TestAdapter
from npubook.patching.siblings import adapt_sibling_tests
from npubook.patching.strategies import get_unsupported_dtypes
from npubook.patching.trial_results import describe_failure
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.workspace.diffs import create_temporary_repository
from npubook.workspace.trees import Tree

MAX_TEST_COUNT = 5
MIN_TRIAL_TIMEOUT_SECONDS = 30
TRIAL_TIMEOUT_FACTOR = 10
"""The timeout of a trial run, as a multiple of the duration of the test's first run if that has passed."""
TargetRunner = Callable[[DeviceSelection, TestTarget, float], Run]


def select_candidate_tests(record: Record, has_device: bool) -> list[list[CommunityTest]]:
    """Return the upstream tests to try to adapt, in groups; a group is tried if the previous one fails.

    The tests that `record.adapt` selects come first. They are followed by the plan's test and, unless the author or
    pinned evidence chose that, the tests that can replace it. An `upstream_as_is` plan is checked only if `has_device`
    (a real, rehearsal or emulated NPU), if it was checked before, or if its test cannot run on a CPU.
    Master gets no patches.
    """
    plan, search = record.plan, record.search
    if not (plan and search and plan.target != MASTER_BRANCH):
        return []
    tests = {test.id: test for test in (*search.adaptable_tests, *plan.pinned_tests, plan.requested_test) if test}
    unskipped_tests = [test for test in tests.values() if test.portability != "skipped"]
    requested = [test for test in unskipped_tests if record.adapt in ("best", test.id)]
    planned, planned_test = [], tests.get(plan.upstream_test or "")
    if planned_test and plan.outcome in ("patch_upstream", "upstream_as_is"):
        runs_on_cpu = planned_test.runnable and planned_test.portability != "cuda_only"
        if plan.outcome == "patch_upstream" or has_device or record.patch or not runs_on_cpu:
            is_fixed = plan.reason or plan.current_outcome
            alternatives = [test for test in unskipped_tests if _can_replace(test, planned_test) and not is_fixed]
            planned = list(dict.fromkeys([planned_test, *alternatives]))
    if plan.reason and plan.outcome == "upstream_as_is":  # the author wants no patch
        planned = []
    return [group for group in (requested, [test for test in planned if test not in requested]) if group]


def _can_replace(test: CommunityTest, planned_test: CommunityTest) -> bool:
    """Return whether `test` is reliable, and is conclusive and checks the API if `planned_test` does."""
    is_as_conclusive = test.is_conclusive or not planned_test.is_conclusive
    return test.is_reliable and is_as_conclusive and (test.checks_api or not planned_test.checks_api)


def is_patch_optional(record: Record, test_id: str) -> bool:
    """Return whether a kept patch of `test_id` is not delivered: for master, or if nothing relies on the test now."""
    assert record.plan
    test, planned_id = record.find_test(test_id), record.plan.upstream_test
    is_relied_on = record.adapt or test_id == planned_id or (planned_id and test and test.dedicated)
    return record.plan.target == MASTER_BRANCH or not is_relied_on


def find_patch(
    record: Record,
    groups: Sequence[Sequence[CommunityTest]],
    trees: tuple[Tree, Tree | None],
    device: DeviceSelection,
    run_target: TargetRunner,
    timeout_seconds: float,
) -> UpstreamPatch:
    """Try to adapt up to `MAX_TEST_COUNT` tests of each of `groups`, and return the best result.

    Args:
        record: The record, with the previous patch and runs.
        groups: The candidates from `select_candidate_tests`; not empty.
        trees: The upstream test tree, and torch_npu's version branch if available.
        device: The device for the trial runs.
        run_target: Runs a test on a device with a timeout, and returns the same object for a repeated run.
        timeout_seconds: The limit on the total CPU time of the trial runs.
    """
    upstream, branch = trees
    context = _create_search_context(record, upstream, device, run_target, timeout_seconds)
    results: list[UpstreamPatch] = []
    for group in groups:
        for test in _prioritize_tests(record, group):
            with create_temporary_repository(test.test_id.path, upstream.read_text(test.test_id.path)) as repository:
                base, refusal = load_patch_base(repository, branch), _find_unsupported_dtype_run(record, test)
                result = _reject_faulty_base(TestAdapter(context, test, repository, base, refusal).adapt_test(), record)
                results.append(adapt_sibling_tests(context, result, group, repository, base))
            if _rank_result(results[-1], results) == 0 or not context.has_time_left():
                break
        best = min(results, key=lambda result: _rank_result(result, results))
        if best.is_usable or not context.has_time_left():
            break
    return best.copy_with(
        tried=tuple(result.test for result in results),
        failed_attempts=tuple(describe_failure(result) for result in results if not result.is_usable),
        timed_out=results[-1].timed_out,
    )


def _create_search_context(
    record: Record, upstream: Tree, device: DeviceSelection, run_target: TargetRunner, timeout_seconds: float
) -> SearchContext:
    """Return the context in which tests of `upstream` are tried for `record`; see `find_patch` for the arguments."""
    assert record.source
    trial_runs: dict[int, Run] = {}
    first_runs: dict[str, Run] = {}

    def run_trial(trial_device: DeviceSelection, test: CommunityTest, text: str | None) -> Run:
        """Run `test` on `trial_device`, with `text` as its file if given; add the run to `trial_runs` and return it."""
        target, first_run = build_upstream_target(upstream, test, record.api, text), first_runs.get(test.id)
        run = run_target(trial_device, target, min(timeout_seconds, _compute_trial_timeout(first_run)))
        first_runs.setdefault(test.id, run)
        return trial_runs.setdefault(id(run), run)  # a repeated trial counts once

    def has_time_left() -> bool:
        """Return whether the CPU time of the trial runs, or else their duration, is within `timeout_seconds`."""
        seconds = (run.duration_seconds if run.cpu_seconds is None else run.cpu_seconds for run in trial_runs.values())
        return sum(seconds) < timeout_seconds

    runners = partial(run_trial, device), partial(run_trial, DeviceSelection("cpu"))
    return SearchContext(record.api, record.source.hardware_related, *runners, has_time_left, device.problem)


def _compute_trial_timeout(first_run: Run | None) -> float:
    """Return the timeout in seconds for a test that has had `first_run`; infinite unless that has passed.

    A real NPU may compile kernels for the first data that it gets, so its first run predicts nothing.
    """
    if not (first_run and first_run.status == "passed") or first_run.device == "npu":
        return math.inf
    return max(MIN_TRIAL_TIMEOUT_SECONDS, TRIAL_TIMEOUT_FACTOR * first_run.duration_seconds)


def _reject_faulty_base(result: UpstreamPatch, record: Record) -> UpstreamPatch:
    """Return `result` as `existing_broken` if its new patch would contain the undefined names of torch_npu's patch.

    A test that the author of `record` chose, or that evidence pins, keeps its patch.
    """
    is_fixed = record.adapt or (record.plan and (record.plan.reason or record.plan.pinned_tests))
    is_faulty = result.state == "written" and result.existing and result.existing.undefined_names
    return result.copy_with(state="existing_broken") if is_faulty and not is_fixed else result


def _prioritize_tests(record: Record, tests: Sequence[CommunityTest]) -> list[CommunityTest]:
    """Return at most `MAX_TEST_COUNT` of `tests`, in the order in which to try them.

    The test that was adapted previously comes first, then the plan's test, and slow tests come last. After two tests of
    one file, tests of other files take precedence.
    """
    previous_id = record.patch.test if record.patch and record.patch.state == "written" else None
    planned_id, paths = record.plan and record.plan.upstream_test, [test.test_id.path for test in tests]

    def get_sort_key(index: int) -> tuple[object, ...]:
        """Return a key that sorts by previously adapted, planned and fast, then takes two tests per file in turn."""
        test, index_in_file = tests[index], paths[:index].count(paths[index])
        return test.id != previous_id, test.id != planned_id, test.sweeps, index_in_file // 2

    return [tests[index] for index in sorted(range(len(tests)), key=get_sort_key)[:MAX_TEST_COUNT]]


def _rank_result(result: UpstreamPatch, results: Sequence[UpstreamPatch]) -> int:
    """Return the rank of `result` among `results`; lower is better, and 0 ends the search.

    The order is: decided by runs or needing no edit; from the source and able to run on an NPU host; never run; not
    written to a file; failed. `no_data` from a test that did not use the device comes third, or last but one if
    another test gave the API CPU data.
    """
    if result.state == "no_data" and not (result.before and result.before.used_device):
        return 5 if any(other.before and other.before.reach == "cpu" for other in results) else 2
    if not result.is_usable:
        return 4 if result.state == "existing_broken" else 6
    if result.obstacle == "network":
        return 3
    return 1 if result.obstacle and result.state != "device_generic" else 0


def _find_unsupported_dtype_run(record: Record, test: CommunityTest) -> Run | None:
    """Return the first NPU run of `test` in `record` in which a dtype was rejected, or None."""
    patch_runs = [record.patch.after, record.patch.refusal] if record.patch else []
    npu_runs = (run for run in (*record.runs, *patch_runs) if run and run.device == "npu" and run.subject == test.id)
    return next(filter(get_unsupported_dtypes, npu_runs), None)
