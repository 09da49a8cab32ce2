"""Derives test scenarios from an API's definition, and finds the community tests that exercise or cover each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from npubook.inference.models.torch_api import TENSOR_CLASS
from npubook.model.community_test import CommunityTest
from npubook.model.coverage import CoverageScenario
from npubook.model.search import ObservedCall, SearchResult
from npubook.model.source import SourceAnalysis
from npubook.source.device_data import has_device_data
from npubook.source.target import ApiTarget

_DTYPE_KEYWORDS = {"floating": "float", "integer": "int"}
_KINDS_WITHOUT_ASSERTION = ("dedicated", "branch", "raises", "error")
"""The kinds of scenario that a test covers without checking a result."""


def build_scenarios(
    target: ApiTarget, source: SourceAnalysis, tests: Sequence[CommunityTest], calls: Sequence[ObservedCall]
) -> Iterator[CoverageScenario]:
    """Yield each scenario that applies to `target`, with the `tests` that cover it and those that only exercise it.

    Inputs, executed branches and exception classes are known only from `calls`, which are a sample. No scenario but
    `dedicated` is `checked` here: `gaps.confirm_gaps` reads the call sites to establish that one is missing.
    """
    for kind, subject, test_ids in _list_exercising_tests(target, source, tests, calls):
        scenario = CoverageScenario.model_validate({"kind": kind, "subject": subject, "checked": kind == "dedicated"})
        yield _assign_tests(scenario, test_ids, tests)


def update_scenarios(search: SearchResult) -> SearchResult:
    """Return `search` with scenarios and coverage that agree with its tests' `dedicated` and `fault_detection`."""
    dedicated_ids = [test.id for test in search.tests if test.dedicated]
    scenarios = tuple(
        _assign_tests(item, dedicated_ids if item.kind == "dedicated" else item.tests + item.exercised_by, search.tests)
        for item in search.scenarios
    )
    coverage = "full" if all(scenario.tests for scenario in scenarios) else "partial"
    if search.coverage not in ("full", "partial"):
        coverage = search.coverage
    elif _has_only_unreached_tests(search):
        coverage = "unknown"
    return search.copy_with(scenarios=scenarios, coverage=coverage)


def _has_only_unreached_tests(search: SearchResult) -> bool:
    """Return whether `search` has no accepted site, and none of its table-driven tests was seen to call the API."""
    has_site = any(site.verdict == "accepted" for site in (*search.sites, *search.shared_sites))
    return not has_site and {test.fault_detection for test in search.tests} == {"not_reached"}


def _assign_tests(scenario: CoverageScenario, users: Iterable[str], tests: Sequence[CommunityTest]) -> CoverageScenario:
    """Return `scenario` with `users`, the test IDs or sites that exercise it, split into `tests` and `exercised_by`."""
    unreached_ids = {test.id for test in tests if test.fault_detection == "not_reached"}
    remaining = dict.fromkeys(user for user in users if user not in unreached_ids or scenario.kind == "dedicated")
    needs_assertion = scenario.kind not in _KINDS_WITHOUT_ASSERTION
    covering_ids = dict.fromkeys(
        test.id
        for test in tests
        if test.id in remaining and test.portability != "skipped" and (not needs_assertion or _checks_result(test))
    )
    other_users = tuple(user for user in remaining if user not in covering_ids)
    return scenario.copy_with(tests=tuple(covering_ids), exercised_by=other_users)


def _checks_result(test: CommunityTest) -> bool:
    """Return whether `test` checks the API's result. An observed `fault_detection` overrides the inferred `roles`."""
    if test.fault_detection in ("detected", "undetected"):
        return test.fault_detection == "detected"
    return "asserted" in test.roles


def _list_exercising_tests(
    target: ApiTarget, source: SourceAnalysis, tests: Sequence[CommunityTest], calls: Sequence[ObservedCall]
) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the kind and subject of each scenario of `target`, with the IDs of the tests that exercise it."""

    def find_tests_with_input(key: str, substring: str = "") -> list[str]:
        """Return the tests with a recorded input whose description has `key`, containing `substring`."""
        return [call.test for call in calls if any(_has_property(value, key, substring) for value in call.inputs)]

    yield "dedicated", "", [test.id for test in tests if test.dedicated]
    yield "result", "", [test.id for test in tests]
    for name in _list_optional_parameters(source):
        recorded_ids = [call.test for call in calls if name in call.keywords]
        yield "parameter", name, [test.id for test in tests if name in test.arguments] + recorded_ids
    if source.kind in ("function", "method", "class"):
        is_tensor_member = target.owner is not None and TENSOR_CLASS in target.owner.mro_names
        takes_tensors = is_tensor_member or any("Tensor" in (arg.annotation or "") for arg in source.parameters)
        for family, keyword in _DTYPE_KEYWORDS.items() if takes_tensors and source.operators else ():
            yield "dtype", family, find_tests_with_input("dtype", keyword)
        if takes_tensors or has_device_data(target.owner):
            yield "empty", "", find_tests_with_input("empty")
        if has_device_data(target.owner) and not is_tensor_member:
            yield "view", "", find_tests_with_input("view")
        for line in source.branches:
            yield "branch", f"{source.file}:{line}", [call.test for call in calls if line in call.executed]
        for error in source.raises:
            yield "raises", error, [call.test for call in calls if call.error == error]
        recorded_ids = [call.test for call in calls if call.error]
        yield "error", "", [test.id for test in tests if "raises" in test.roles] + recorded_ids
    if source.hardware_related is not False:
        yield "device", "", [test.id for test in tests if test.portability == "generic"]


def _list_optional_parameters(source: SourceAnalysis) -> list[str]:
    """Return the parameters that a call can omit: those with a default and, with overloads, all but the first."""
    named = [parameter for parameter in source.parameters if parameter.kind not in ("rest", "options")]
    return [item.name for index, item in enumerate(named) if item.default is not None or (index and source.overloads)]


def _has_property(value: dict[str, Any], key: str, substring: str) -> bool:
    """Return whether the description `value`, or that of one of its items, has `key` containing `substring`."""
    if key in value:
        return substring in str(value[key])
    return any(_has_property(item, key, substring) for item in value.get("items", ()))
