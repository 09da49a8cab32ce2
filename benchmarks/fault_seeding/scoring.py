"""Finds which faults a test file detects.

A case is a test method or a subtest. One run of the file records the faults that each case triggers. Each later run
activates one fault in each case, and abandons the cases that have none, until every fault has failed a case or has
been tried in all that trigger it.
"""

import contextlib
import time
import unittest
from collections import defaultdict

from .injection import Injector
from .run_files import load_tests


class _CaseAbandoned(BaseException):
    """Ends a subtest in which no fault is active."""


def _is_inside(case, outer_case):
    """Return whether `case` is `outer_case` or one of its subtests. A case is a test's index and subtest indices."""
    return case[: len(outer_case)] == outer_case


class _CaseRunner:
    """Runs the tests of one file, with a fault for each case."""

    def __init__(self, path, injector):
        """Load the file at `path`, and replace `TestCase.subTest` for the rest of the process."""
        self.injector, self.tests = injector, load_tests(path)
        self.triggered_names = defaultdict(set)
        """The names of the watched faults that each case triggers."""
        self._faults_by_case, self._failed_cases, self._case = {}, set(), ()
        self._subtest_counts, self._is_needed = defaultdict(int), True
        injector.on_call = self._abandon_unneeded_case
        unittest.TestCase.subTest = lambda test, *args, **kwargs: self._run_subtest()

    def run_cases(self, faults_by_case):
        """Run the cases with their `faults_by_case`, or all cases if it is empty. Return the cases that failed."""
        self._faults_by_case, self._failed_cases = faults_by_case, set()
        self._subtest_counts.clear()
        for index in sorted({case[0] for case in faults_by_case}) or range(len(self.tests)):
            self._enter_case((index,))
            result, test = unittest.TestResult(), self.tests[index]
            unittest.TestSuite([type(test)(test._testMethodName)]).run(result)
            if not result.wasSuccessful():
                self._failed_cases.add((index,))
        return self._failed_cases

    def _enter_case(self, case):
        """Make `case` the current one, and activate its fault or that of an enclosing case."""
        self._case, injector = case, self.injector
        injector.fault = next((item for key, item in self._faults_by_case.items() if _is_inside(case, key)), None)
        injector.triggered_names, injector.last_call = self.triggered_names[case], None
        has_inner_fault = any(_is_inside(key, case) for key in self._faults_by_case)
        self._is_needed = not self._faults_by_case or bool(injector.fault) or has_inner_fault

    def _abandon_unneeded_case(self):
        """Raise `_CaseAbandoned` if the current case has no fault."""
        if not self._is_needed:
            raise _CaseAbandoned

    @contextlib.contextmanager
    def _run_subtest(self):
        """Run the block as a case inside the current one, and record whether it fails."""
        outer_case = self._case
        self._subtest_counts[outer_case] += 1
        self._enter_case(case := (*outer_case, self._subtest_counts[outer_case]))
        try:
            yield
        except (_CaseAbandoned, unittest.SkipTest):
            pass
        except Exception:
            self._failed_cases.add(case)
        finally:
            self._enter_case(outer_case)


def _assign_faults(untried_cases, max_case_count):
    """Remove up to `max_case_count` cases of each fault from `untried_cases`, and return their faults by case."""
    faults_by_case, enclosing_cases = {}, set()
    for fault, cases in sorted(untried_cases.items(), key=lambda item: len(item[1])):
        remaining_count = max_case_count
        for case in list(cases):
            prefixes = {case[:length] for length in range(1, len(case) + 1)}
            if remaining_count and case not in enclosing_cases and not prefixes & faults_by_case.keys():
                faults_by_case[case] = fault
                enclosing_cases |= prefixes
                cases.remove(case)
                remaining_count -= 1
    return faults_by_case


def score_file(api, path, faults, is_random):
    """Return the outcome of each of `faults` by name: `detected`, `not triggered` or `not asserted`.

    A case that fails without a fault detects nothing. This replaces `api`, so it needs its own process.
    """
    start_time = time.process_time()
    runner = _CaseRunner(path, injector := Injector(api, is_random))
    injector.watched_faults = faults
    broken_cases = runner.run_cases({})
    injector.watched_faults = []
    sound_cases = [case for case in runner.triggered_names if not any(_is_inside(item, case) for item in broken_cases)]
    untried_cases = {
        fault: [case for case in sound_cases if fault.name in runner.triggered_names[case]] for fault in faults
    }
    outcomes = {fault.name: "not asserted" if cases else "not triggered" for fault, cases in untried_cases.items()}
    max_case_count = 1
    while faults_by_case := _assign_faults(untried_cases, max_case_count):
        failed_cases = runner.run_cases(faults_by_case)
        for case, fault in faults_by_case.items():
            if any(_is_inside(failed_case, case) for failed_case in failed_cases):
                outcomes[fault.name] = "detected"
                untried_cases.pop(fault, None)
        max_case_count *= 4
    return {"outcomes": outcomes, "cpu_seconds": time.process_time() - start_time}
