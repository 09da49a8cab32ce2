"""Finds which cases and spare assertions kill which mutants, and selects the smallest set that kills the most."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..api_body import ApiBody
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, map_in_isolation
from .coverage import Probe, compile_probes, install_probes, select_branches
from .mutant_runner import run_mutants
from .source_mutants import SourceMutant, generate_mutants, is_major_mutant

MAX_KILLER_COUNT = 4
"""The number of killing cases after which no more are run on a mutant."""
MAX_ADDED_ASSERTION_COUNT = 14
MAX_SIZE_FOR_MINOR_KILLS = 10
"""The number of selected cases from which only a major mutant or a branch of the API justifies another."""
_INTERNAL_STATE = re.compile(r"\._(?!_)|len\(\w+\.|\]\.\w+\[|\.grad\)$")
"""An assertion on a private attribute, a size or a remote member, which only a major mutant justifies."""
_CONTRIVED_STATEMENT = r".*(mock\.patch\.object|patch_with_mock)|[\w(]+\.[^ ]+ = |torch\.[\w.]*set_\w+\("
_INCIDENTAL_LABEL = re.compile(r"with_other_|after_|on_second_call|$")
"""Matches the labels that name no argument value and no branch."""


@dataclass
class _CaseResult:
    """What `case` covers and kills."""

    case: CandidateCase
    probes: frozenset[Probe]
    spare_assertions: tuple[str, ...]
    """Those of the case's spare assertions that hold at the end of its body."""
    kills: dict[SourceMutant, tuple[str, ...]] = field(default_factory=dict)
    """For each killed mutant, the spare assertions that fail; empty if the body itself fails."""


def _run_case(environment: SnippetEnvironment, body: Sequence[str], assertions: Sequence[str]) -> list[str] | None:
    """Run the test `body` and then each of `assertions`. Return those that fail, or None if `body` fails."""
    from torch.testing._internal.common_utils import TestCase

    failed_assertions = list(assertions)
    with contextlib.suppress(BaseException), SnippetExecutor(environment) as executor:
        executor.namespace["self"] = test_case = TestCase()
        executor.callback(test_case.doCleanups)
        executor.run_lines(body)
        for line in assertions:
            with contextlib.suppress(Exception):
                executor.run_lines([line])
                failed_assertions.remove(line)
        return failed_assertions
    return None


def _is_contrived(case: CandidateCase) -> bool:
    """Return whether `case` stubs, assigns or inspects internals, or changes a global setting, to reach its path."""
    if case.assertion_lines and all("._" in line for line in case.assertion_lines):
        return True
    return any(re.match(_CONTRIVED_STATEMENT, line) for line in case.body)


class KillMatrix:
    """Records which of the added cases kill which `mutants` of `body`."""

    def __init__(self, body: ApiBody, environment: SnippetEnvironment) -> None:
        """Generate the mutants of `body`, and start with no cases."""
        self.body, self.environment, self.mutants = body, environment, generate_mutants(body)
        with contextlib.suppress(Exception):  # here, so that all later processes inherit the code
            compile_probes(body)
        self._results: list[_CaseResult] = []
        self._aborted_mutants: set[SourceMutant] = set()  # each further run of these would crash or time out again

    def list_survivors(self) -> list[SourceMutant]:
        """Return the mutants that no case kills, and on which no case crashes or times out."""
        killed = self._aborted_mutants.union(*(result.kills for result in self._results))
        return [mutant for mutant in self.mutants if mutant not in killed]

    def find_first_killers(self) -> dict[SourceMutant, CandidateCase]:
        """Return for each killed mutant the first of the added cases that kills it."""
        return {mutant: result.case for result in reversed(self._results) for mutant in result.kills}

    def is_reached(self, mutant: SourceMutant) -> bool:
        """Return whether one of the added cases runs the statement of `mutant`."""
        return any(Probe(mutant.statement_id) in result.probes for result in self._results)

    def add_cases(self, cases: list[CandidateCase]) -> None:
        """Trace `cases`, and run them on the surviving mutants that they reach."""
        survivors = [mutant for mutant in self.list_survivors() if mutant not in self.body.settled_survivors]
        results = self._trace_cases(cases) if self.mutants else []
        probes = frozenset().union(*(result.probes for result in results))
        mutants = [mutant for mutant in survivors if Probe(mutant.statement_id) in probes]
        secondary_mutants = {mutant for mutant in mutants if not is_major_mutant(self.body, mutant)}
        mutants.sort(key=secondary_mutants.__contains__)
        find_kills = functools.partial(self._find_kills, results)

        def repeats_failure(kills: dict[int, tuple[str, ...]]) -> bool:
            """Return whether the first case of `kills` or one of its failed assertions fails again."""
            index, failures = next(iter(kills.items()))
            return _run_case(self.environment, results[index].case.body, failures) != []

        outcomes = run_mutants(self.body, mutants, find_kills, repeats_failure, secondary_mutants=secondary_mutants)
        for mutant, kills in outcomes.items():
            if kills is None:
                self._aborted_mutants.add(mutant)
            for index, failures in (kills or {}).items():
                results[index].kills[mutant] = failures
        self._results += results

    def _trace_cases(self, cases: list[CandidateCase]) -> list[_CaseResult]:
        """Run `cases` on the body with probes, in a forked process, and return a result for each one that passes."""
        probes: set[Probe] | None = None

        def trace_case(case: CandidateCase) -> _CaseResult | None:
            """Return the result of `case`, without kills, or None if it fails."""
            nonlocal probes
            probes = install_probes(self.body) if probes is None else probes
            probes.clear()
            lines = case.spare_assertions
            if (failures := _run_case(self.environment, case.body, lines)) is None:
                return None
            return _CaseResult(case, frozenset(probes), tuple(line for line in lines if line not in failures))

        return list(filter(None, map_in_isolation(trace_case, cases, bool, len(cases))))

    def _find_kills(self, results: list[_CaseResult], mutant: SourceMutant) -> dict[int, tuple[str, ...]]:
        """Run the cases of `results` that reach `mutant` until enough fail, and return their failures by index."""
        kills, is_major = {}, is_major_mutant(self.body, mutant)
        for index, result in enumerate(results):
            if Probe(mutant.statement_id) in result.probes:
                lines = [line for line in result.spare_assertions if is_major or not _INTERNAL_STATE.search(line)]
                failures = _run_case(self.environment, result.case.body, lines)
                if failures != []:
                    kills[index] = tuple(failures or ())
                if len(kills) == MAX_KILLER_COUNT or (failures is None and result.case.scenario == "basic"):
                    break
        return kills

    def _count_gains(self, result: _CaseResult, selected: Sequence[_CaseResult]) -> tuple[int, ...]:
        """Return a key for what `result` adds to `selected`, which has no nonzero item if its case is not worth adding.

        It counts the major mutants if the case has real inputs, the major mutants, all mutants, and the API's branches.
        """
        case, mutants = result.case, set(result.kills).difference(*(other.kills for other in selected))
        major_count = sum(is_major_mutant(self.body, mutant) for mutant in mutants)
        if _is_contrived(case):
            real_count = sum(bool(item.case.assertion_lines) and not _is_contrived(item.case) for item in selected)
            return () if real_count > 1 and "patch_with_mock(" in "".join(case.body) else (0, major_count, 0, 0)
        own_count = sum(mutant.node_id.function_index < self.body.own_count for mutant in mutants)
        if case.scenario == "branch" and case.faults in ((), ("noop",)):
            return major_count, major_count, own_count, 0  # it passes with a wrong result, so only kills justify it
        # A branch that only an error case takes still needs a case for its result.
        others = (other for other in selected if case.scenario == "raises" or other.case.scenario != "raises")
        branches = select_branches(result.probes).difference(*(other.probes for other in others))
        branch_count = sum(item.node_id.function_index < self.body.own_count for item in branches)
        branch_count *= case.checks != ("none",)
        is_incidental = case.scenario in ("branch", "method", "other_inputs") and _INCIDENTAL_LABEL.match(case.label)
        if len(mutants) > 1 and not case.label.startswith("after_"):  # as for an API that only calls a helper
            is_incidental = False
        if not (major_count or branch_count) and (is_incidental or len(selected) >= MAX_SIZE_FOR_MINOR_KILLS):
            return ()
        return major_count, major_count, len(mutants), branch_count

    def select_cases(self, required: Sequence[CandidateCase], max_count: int) -> dict[CandidateCase, CandidateCase]:
        """Return the traced cases of `required`, and greedily those that kill more mutants or cover more branches.

        Each of the up to `max_count` selected cases maps to its copy with the spare assertions that its kills need.
        """
        selected = [result for result in self._results if result.case in required]

        while self._results and len(selected) < max_count:
            best = max(self._results, key=lambda item: (self._count_gains(item, selected), item.case.score))
            if not any(self._count_gains(best, selected)):
                break
            selected.append(best)
        killed = {mutant for result in selected for mutant, lines in result.kills.items() if not lines}
        return {result.case: _add_killing_assertions(result, killed) for result in selected}


def _add_killing_assertions(result: _CaseResult, killed: set[SourceMutant]) -> CandidateCase:
    """Return the case of `result` with spare assertions that kill mutants outside `killed`, and add those to it."""
    lines: list[str] = []
    for mutant, failures in sorted(result.kills.items(), key=lambda item: len(item[1])):
        if mutant not in killed and len(lines) < MAX_ADDED_ASSERTION_COUNT:
            lines.append(failures[0])
            killed.update(other for other, other_failures in result.kills.items() if failures[0] in other_failures)
    body = (*result.case.body, *sorted(lines, key=result.spare_assertions.index))
    return replace(result.case, body=body)
