"""Measures the branch coverage and the mutation score of a test file against the body of its API."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ...watchdog import MAX_SLEEP_SECONDS
from ..api_body import ApiBody
from ..executor import IDLE_TIMEOUT_SECONDS, SnippetEnvironment, exit_when_blocked, run_in_isolation
from ..mutation import load_test_module, run_test
from .coverage import Probe, count_branches, install_probes, select_branches
from .mutant_runner import run_mutants
from .source_mutants import SourceMutant, describe_mutant, generate_mutants


def score_test_file(body: ApiBody, environment: SnippetEnvironment, code: str, names: Sequence[str]) -> dict[str, Any]:
    """Run the tests `names` of the file `code` on `body` and on its mutants, and return `model.plan.BodyScore` fields.

    A test that fails on the unchanged body is ignored. A mutant is killed if a test that reaches it does not pass.
    """
    load_module = functools.cache(lambda: load_test_module(environment, code))  # called only in forked processes

    def trace_tests(idle_timeout_seconds: float) -> Iterator[frozenset[Probe] | None]:
        """Yield for each test the probes that it hits, or None if it does not pass."""
        exit_when_blocked(idle_timeout_seconds)
        module, probes = load_module(), install_probes(body)
        for name in names:
            probes.clear()
            yield None if run_test(module, name) else frozenset(probes)

    def list_reaching_tests(mutant: SourceMutant) -> list[str]:
        """Return the passing tests that run the statement of `mutant`."""
        return [name for name, probes in probes_by_test.items() if Probe(mutant.statement_id) in probes]

    def find_failing_test(mutant: SourceMutant) -> str:
        """Return a test that reaches `mutant` and does not pass, or `""`. The last one to fail is tried first."""
        tests = sorted(list_reaching_tests(mutant), key=lambda name: name not in failed_tests[-1:])
        failed_tests.append(next(filter(fails_test, tests), ""))
        return failed_tests[-1]

    def fails_test(name: str) -> bool:
        """Return whether the test `name` does not pass."""
        return bool(run_test(load_module(), name))

    failed_tests: list[str] = []
    mutants = generate_mutants(body)
    for idle_timeout_seconds in (IDLE_TIMEOUT_SECONDS, MAX_SLEEP_SECONDS):  # the tests may wait on the original code
        traces = run_in_isolation(trace_tests, idle_timeout_seconds) if mutants else []
        if not mutants or len(traces) == len(names):
            break
    probes_by_test = {name: probes for name, probes in zip(names, traces) if probes is not None}
    reached_mutants = list(filter(list_reaching_tests, mutants))
    results = run_mutants(body, reached_mutants, find_failing_test, fails_test, idle_timeout_seconds)
    survivors = [describe_mutant(body, mutant) for mutant in mutants if results.get(mutant, "") == ""]
    return {
        "branch_count": count_branches(body),
        "covered_branch_count": len(select_branches(probe for probes in probes_by_test.values() for probe in probes)),
        "mutant_count": len(mutants),
        "survivors": survivors,
    }
