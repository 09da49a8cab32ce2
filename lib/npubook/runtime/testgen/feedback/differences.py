"""Finds the calls on which a surviving mutant behaves differently from the original code."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence

from ...watchdog import start_step
from ..api_body import ApiBody
from ..call_spec import CallSpec
from ..executor import exit_when_blocked, map_in_isolation
from ..observer import BehaviorObserver
from ..skipped_sleep import SleepLimitError
from .source_mutants import SourceMutant, install_mutant


def find_distinguishing_calls(
    observer: BehaviorObserver, body: ApiBody, comparisons: Mapping[SourceMutant, Sequence[CallSpec]]
) -> list[CallSpec]:
    """Return for each mutant in `comparisons` the first of its calls on which it raises or violates an assertion.

    The reproducible assertions of a call on the original `body` are collected once in each process. A call that
    distinguishes one mutant is tried first on the next. A mutant that crashes the process has no call.
    """
    found_calls: list[CallSpec] = []
    create_collector = functools.cache(observer.create_line_collector)

    @functools.cache
    def collect_expected_lines(call: CallSpec, _run_index: int) -> frozenset[str] | None:
        """Return the assertions of one run of `call` on the original code, or None if it raises."""
        body.restore_code()
        with contextlib.suppress(Exception, SleepLimitError):
            return create_collector(call)()
        return None

    def differs(mutant: SourceMutant, call: CallSpec) -> bool:
        """Return whether `call` on `mutant` raises, or violates an assertion of two runs on the original code."""
        start_step()
        if (expected_lines := collect_expected_lines(call, 0)) is None:
            return False
        body.restore_code()
        install_mutant(body, mutant)
        with contextlib.suppress(Exception, SleepLimitError):
            violated_lines = expected_lines - create_collector(call)()
            return bool(violated_lines and violated_lines & (collect_expected_lines(call, 1) or frozenset()))
        return collect_expected_lines(call, 1) is not None

    def find_call(mutant: SourceMutant) -> CallSpec | None:
        """Return the first call of `mutant` on which it differs, and add it to this process's `found_calls`."""
        exit_when_blocked()
        for call in sorted(comparisons[mutant], key=lambda call: call not in found_calls):
            if differs(mutant, call):
                found_calls.append(call)
                return call
        return None

    mutants = list(comparisons)
    return list(dict.fromkeys(filter(None, map_in_isolation(find_call, mutants, bool, len(mutants)))))
