"""Runs the best community tests with the API corrupted, to find those that fail when it is wrong."""

from collections.abc import Container, Sequence
from typing import cast

from npubook.inference.test_suite import TestSuite
from npubook.model.community_test import CommunityTest, FaultDetection
from npubook.model.coverage import IndirectUsage
from npubook.model.names import TestId
from npubook.model.search import SearchResult
from npubook.runtime.protocol import INJECT_FAULTS, InjectFaultsReply, InjectFaultsRequest
from npubook.search.named_tests import find_module_tests, is_module_test_file, is_named_after_api
from npubook.search.observation_index import ObservationIndex, RunKey, RunResult
from npubook.source.target import ApiTarget

MAX_TEST_COUNT = 8
MAX_STEP_LIMIT_COUNT = 2
"""The number of tests that may exceed the step limit before no further file is tried."""
MAX_INDIRECT_FILE_COUNT = 2
_TASK_TIMEOUT_SECONDS = 900


def detect_faults(
    index: ObservationIndex, api: str, tests: Sequence[CommunityTest], skipped_ids: Container[str]
) -> tuple[dict[str, FaultDetection], bool]:
    """Return the result of `_run_best_tests` for the ranked `tests`, which use `api` directly.

    Tests with the focus `asserting` run only if no other test has detected the fault or is conclusive without a run.
    """
    candidates = [test for test in tests if test.focus != "asserting"]
    detections, is_complete = _run_best_tests(index, api, candidates, skipped_ids)
    if "detected" in detections.values() or any(test.is_conclusive and not test.is_injectable for test in candidates):
        return detections, is_complete
    candidates = [test for test in tests if test.focus == "asserting"]
    other_detections, is_other_complete = _run_best_tests(index, api, candidates, skipped_ids)
    return detections | other_detections, is_complete and is_other_complete


def _run_best_tests(
    index: ObservationIndex, api: str, tests: Sequence[CommunityTest], skipped_ids: Container[str] = ()
) -> tuple[dict[str, FaultDetection], bool]:
    """Return, by ID, what the best of the ranked `tests` do when `api` is corrupted, and whether no run timed out.

    At most `MAX_TEST_COUNT` tests are tried, until the best that remains has detected the fault. Those in `skipped_ids`
    are known not to run on the CPU. A test that exceeds the step limit has no result. An indirect test must fail an
    assertion: an error shows only that the API is used.
    """
    selected = [test for test in tests if test.is_injectable and test.test_id.path.startswith("test/")][:MAX_TEST_COUNT]
    results: dict[str, str] = {}
    tried_paths, is_complete = set[str](), True
    for test in selected:
        if test.id in skipped_ids:
            results[test.id] = "not_runnable"
        elif (path := test.test_id.path) not in tried_paths:
            tried_paths.add(path)
            file_tests = [other for other in selected if other.test_id.path == path and other.id not in skipped_ids]
            result = _inject_faults(index, api, file_tests)
            detections = result.value.get("detections", {})
            results |= {TestId.from_parts(path, name): value for name, value in detections.items()}
            is_complete &= result.is_complete
        step_limit_count = list(results.values()).count("step_limit")
        if results.get(test.id) in ("detected", None) or step_limit_count >= MAX_STEP_LIMIT_COUNT:
            break
    return {key: cast(FaultDetection, value) for key, value in results.items() if value != "step_limit"}, is_complete


def _inject_faults(index: ObservationIndex, api: str, tests: Sequence[CommunityTest]) -> RunResult[InjectFaultsReply]:
    """Return the stored or new reply of the `INJECT_FAULTS` task for `api` and `tests`, which are of one file."""
    path, requires_assertion = tests[0].test_id.path, any(test.through for test in tests)
    opinfo_by_name = {test.test_id.qualified_name: test.opinfo for test in tests}

    def run_task() -> RunResult[InjectFaultsReply]:
        """Run the task, and return its reply."""
        request = InjectFaultsRequest(
            root=index.root,
            path=path,
            api=api,
            tests=opinfo_by_name,
            requires_assertion=requires_assertion,
        )
        reply = index.interpreter.run_task(INJECT_FAULTS, request, _TASK_TIMEOUT_SECONDS)
        has_unrunnable_test = "not_runnable" in reply.data.get("detections", {}).values()  # a file may be missing
        read_paths = None if has_unrunnable_test else reply.data.get("read_paths")
        return RunResult(reply.data, not (reply.problem or reply.data.get("timed_out")), read_paths)

    return index.collect_result(RunKey(path, repr((api, opinfo_by_name, requires_assertion))), run_task)


def check_indirect_tests(
    index: ObservationIndex, test_suite: TestSuite, target: ApiTarget, search: SearchResult, relies_on_any: bool
) -> SearchResult:
    """Return `search` with what its indirect tests, and the related ones of `test_suite`, do with `target` corrupted.

    A test that fails an assertion is dedicated to `target` if it is named after it, if its file is named after the
    module of `target`, or if `relies_on_any`: use that for a class that tests get only from a factory or through a
    subclass. A test that no call chain leads to is added only if it fails.
    """

    def is_specific(test: CommunityTest) -> bool:
        """Return whether the name of `test` or of its file refers to `target`."""
        return is_named_after_api(test.test_id.method_name, target) or is_module_test_file(test.test_id.path, target)

    caller_tests = [test for usage in search.indirect if "annotation" not in usage.links for test in usage.best]
    caller_tests.sort(key=lambda test: not is_specific(test))
    tests = {test.id: test for test in (*find_module_tests(test_suite, target), *caller_tests)}
    selected = [test for test in tests.values() if test.context == "plain" and test.is_usable and test.is_injectable]
    paths = list(dict.fromkeys(test.test_id.path for test in selected))[:MAX_INDIRECT_FILE_COUNT]
    if not (selected := [test for test in selected if test.test_id.path in paths]):
        return search
    with index.interpreter.start_fork_servers():
        detections, is_complete = _run_best_tests(index, target.api, selected)

    def update_test(test: CommunityTest) -> CommunityTest:
        """Return `test` with its detection, marked as dedicated if the rules above allow it."""
        test = test.copy_with(fault_detection=detections.get(test.id))
        is_dedicated = test.fault_detection == "detected" and (relies_on_any or is_specific(test))
        return test.copy_with(dedicated=True, focus="checked") if is_dedicated else test

    indirect = [usage.copy_with(best=tuple(map(update_test, usage.best))) for usage in search.indirect]
    for test in map(update_test, selected):
        if test.fault_detection == "detected" and not search.find_test(test.id):
            location = f"{test.test_id.path}:{test.line}"
            indirect.append(IndirectUsage(chain=(target.api,), place=location, tests=(test.id,), best=(test,)))
    return search.copy_with(indirect=tuple(indirect), is_injection_interrupted=not is_complete)
