"""Mutation testing of a file whose tests fork ranks or use a server. Forked ranks inherit the mutant."""

from __future__ import annotations

import copy
import functools
import multiprocessing.process
import os
import unittest
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..api_body import ApiBody
from ..executor import SnippetEnvironment
from ..feedback.coverage import Probe, count_branches, install_probes, select_branches
from ..feedback.source_mutants import SourceMutant, describe_mutant, generate_mutants, install_mutant
from ..live_api import LiveApi
from ..mutation import UNFINISHED_REASON, ApiMutant, load_test_module, run_test
from .harness import HELPER_NAMES
from .sandbox import Report, run_in_sandbox

MAX_MUTANT_COUNT = 20
"""Each mutant needs new ranks."""


class FileValidator:
    """Runs the tests of the file `code` on `api` and on its mutants."""

    def __init__(self, api: LiveApi, environment: SnippetEnvironment, code: str) -> None:
        """Store the arguments. The helpers of the harness are added to those that are never mutated."""
        self.api, self.code, self.environment = api, code, copy.copy(environment)
        self.environment.helper_sources = {**environment.helper_sources, **dict.fromkeys(HELPER_NAMES, "")}
        self._run_in_sandbox = functools.partial(run_in_sandbox, starts_program="connect_to_etcd" in code)

    def _run_tests(self, names: Sequence[str], report: Report, mutant: ApiMutant | None = None) -> None:
        """Report each of the tests `names` with its failure or None, then run the class cleanups."""
        module = load_test_module(self.environment, self.code, mutant)
        for name in names:
            entries = os.listdir()
            failure = run_test(module, name)
            report((name, f"fails: {failure}" if failure else "leaks" if entries != os.listdir() else None))
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, unittest.TestCase):
                value.doClassCleanups()

    def get_rejection_reasons(self, faults: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """Return the reason for each rejected test, as `mutation.get_rejection_reasons` does."""
        reasons: dict[str, str] = {}
        for names in (list(faults), list(faults)[::-1]):
            results = self._run_series([name for name in names if name not in reasons], None)
            reasons.update({name: problem for name, (problem, _) in results.items() if problem})
        for fault in dict.fromkeys(fault for test_faults in faults.values() for fault in test_faults):
            names = [name for name in faults if fault in faults[name] and name not in reasons]
            for name, (problem, states) in self._run_series(names, fault).items():
                is_inapplicable = any(count for count, _ in states) and not any(value for _, value in states)
                if not (problem or is_inapplicable):
                    reasons[name] = f"blind: {fault}"
        return reasons

    def _run_series(self, names: Sequence[str], fault: str | None) -> dict[str, tuple[str | None, list[Any]]]:
        """Return the problem of each of the tests `names` under `fault`, and the mutant's usage in its processes."""

        def run_tests(pending: Sequence[str], report: Report) -> None:
            """Run the `pending` tests, and report how each process used the mutant."""
            mutant = ApiMutant(self.api, fault) if fault else None

            def pop_usage() -> tuple[int, bool]:
                """Return and reset the mutant's call count, and whether the API returned a value."""
                if not mutant:
                    return 0, False
                usage, mutant.call_count, mutant.has_returned_value = (
                    (mutant.call_count, mutant.has_returned_value),
                    0,
                    False,
                )
                return usage

            self._run_tests(pending, _share_state(pop_usage, report), mutant)

        return self._collect_results(names, run_tests)

    def _collect_results(
        self, names: Sequence[str], run_tests: Callable[[Sequence[str], Report], None]
    ) -> dict[str, tuple[str | None, list[Any]]]:
        """Return the problem and the shared states of each test. After a deadlock, a new process runs the rest."""
        results: dict[str, tuple[str | None, list[Any]]] = {}
        while pending := [name for name in names if name not in results]:
            states: list[Any] = []
            for name, item in self._run_in_sandbox(functools.partial(run_tests, pending)):
                if name is None:
                    states.append(item)
                else:
                    results[name], states = (item, states), []
            for name in [name for name in pending if name not in results][:1]:
                results[name] = UNFINISHED_REASON, []
        return results

    def score_tests(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the `model.plan.BodyScore` fields of the tests `names`, for up to `MAX_MUTANT_COUNT` mutants."""
        body = ApiBody(self.api)
        mutants = generate_mutants(body)
        mutants = mutants[:: -(-len(mutants) // MAX_MUTANT_COUNT) or 1]

        def trace_tests(pending: Sequence[str], report: Report) -> None:
            """Run the `pending` tests, and report the probes that each process hits."""
            probes = install_probes(body)
            self._run_tests(pending, _share_state(lambda: [probes.pop() for _ in list(probes)], report))

        results = self._collect_results(names if mutants else (), trace_tests)
        probes_by_test = {name: set().union(*states) for name, (problem, states) in results.items() if not problem}

        def is_killed(mutant: SourceMutant) -> bool:
            """Return whether a test that reaches `mutant` fails or does not finish."""
            tests = [name for name, probes in probes_by_test.items() if Probe(mutant.statement_id) in probes]

            def run_until_failure(report: Report) -> None:
                """Install `mutant`, and report each of `tests` that passes, up to the first that does not."""
                install_mutant(body, mutant)
                self._run_tests(tests, lambda item: os._exit(0) if item[1] else report(item))

            return bool(tests) and len(self._run_in_sandbox(run_until_failure)) < len(tests)

        return {
            "branch_count": count_branches(body),
            "covered_branch_count": len(select_branches(set().union(*probes_by_test.values()))),
            "mutant_count": len(mutants),
            "survivors": [describe_mutant(body, mutant) for mutant in mutants if not is_killed(mutant)],
        }


def _share_state(pop_state: Callable[[], Any], report: Report) -> Report:
    """Report `(None, pop_state())` when a rank that this process forks ends.

    Return a version of `report` that does so too, before its item.
    """
    process_class: Any = multiprocessing.process.BaseProcess
    run = process_class.run

    def run_and_report(process: Any) -> None:
        """Run the target of `process`, and report its state."""
        try:
            run(process)
        finally:
            report((None, pop_state()))

    process_class.run = run_and_report
    return lambda item: (report((None, pop_state())), report(item))
