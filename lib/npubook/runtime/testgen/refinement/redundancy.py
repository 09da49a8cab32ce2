"""Removes the cases that a reviewer would question, unless they kill a mutant that no other case kills."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..api_body import ApiBody
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, run_in_isolation
from ..feedback.selection import KillMatrix
from ..feedback.source_mutants import MAX_MUTANT_COUNT, is_diagnostic_call
from ..live_api import LiveApi
from ..scenarios import ScenarioGenerator
from .tracing import BodyTracer, split_setup


def _uses_stub(case: CandidateCase) -> bool:
    """Return whether `case` replaces a collaborator of the API to reach a branch."""
    return any("enter_context(self, mock.patch.object" in line for line in case.body)


def _spies_on_internals(api: LiveApi, case: CandidateCase) -> bool:
    """Return whether `case` checks a call that only records diagnostics, or a private one of a public `api`."""
    is_private = case.outcome.startswith("calls__") and not api.short_name.startswith("_")
    return case.scenario == "delegation" and (is_private or is_diagnostic_call(case.outcome))


def _is_questionable(api: LiveApi, case: CandidateCase, earlier_cases: Sequence[CandidateCase]) -> bool:
    """Return whether `case` uses a stub, adds no outcome to `earlier_cases`, or does not suit `api`."""
    if _uses_stub(case) or case.label == "creates_instance":
        return True
    if case.outcome == "propagates_exception_from_block":
        return any("exception" in other.outcome for other in earlier_cases)
    if case.scenario == "other_inputs" and case.outcome in ("stores_arguments", "initializes_state"):
        return True
    if case.outcome == "rejects_out_of_range_dim" and not api.is_operator:
        return not re.search(r"\b9[,)]", case.body[-1])  # another argument causes the error by accident
    if case.scenario == "raises":
        return case.is_optional and any(other.name == case.name and not _uses_stub(other) for other in earlier_cases)
    if case.scenario in ("gradient", "matches_cpu"):  # they show nothing about a function that returns an input
        return not api.is_operator and earlier_cases[0].outcome.startswith("returns_same")
    if case.outcome == "stores_arguments" and "__init__" not in vars(api.callee) and ApiBody(api).members:
        return True  # it tests the base class
    if case.scenario == "other_overload":
        return isinstance(api.parent, dict)
    is_repeated = any(case.assertion_lines == other.assertion_lines for other in earlier_cases)
    is_predicate = case.outcome in ("returns_True", "returns_False")
    return case.scenario == "branch" and bool(case.assertion_lines) and is_repeated and not is_predicate


def _is_contained(case: CandidateCase, other: CandidateCase) -> bool:
    """Return whether the longer test `other` starts with the statements of `case`, and has its assertions too."""
    lines, other_lines = ([line for line in item.body if line] for item in (case, other))
    statements = [line for line in lines if not line.startswith("self.assert")]
    end_index = next((index for index, line in enumerate(other_lines) if line not in lines), len(other_lines))
    prefix = [line for line in other_lines[:end_index] if not line.startswith("self.assert")]
    is_complete = prefix == statements and set(lines) <= set(other_lines[:end_index])
    return len(other_lines) > len(lines) and is_complete and case.scenario != "raises"


def _iter_cases_with_idle_option(
    body: ApiBody, environment: SnippetEnvironment, cases: Sequence[CandidateCase]
) -> Iterator[CandidateCase]:
    """Yield those of `cases` that are named for a flag of their call, but also pass without it."""
    tracer = BodyTracer(body, environment)
    for case in cases:
        setup, rest = split_setup(case.body)
        for option, name in re.findall(r"((?:, )?(\w+)=(?:True|False))", "\n".join(rest[:2])):
            lines = (line.replace(option, "") for line in rest)
            if name in case.label:
                with contextlib.suppress(Exception), tracer.run_body((*setup, *lines)):
                    yield case


def drop_redundant_cases(
    generator: ScenarioGenerator, body: ApiBody, cases: Sequence[CandidateCase]
) -> list[CandidateCase]:
    """Return `cases`, from `generator`, without the questionable ones that kill no further mutant of `body`.

    A case that another contains is always dropped. A spy on internals is kept only if no other case
    checks a value or an effect.
    """
    api, environment = generator.api, generator.environment
    if any({"value", "effect"} & set(case.checks) for case in cases if case.scenario != "delegation"):
        cases = [case for case in cases if not _spies_on_internals(api, case)]
    cases = [case for case in cases if not any(_is_contained(case, other) for other in cases)]
    if any(case.label == "creates_class" for case in cases):  # it checks the name too
        cases = [case for case in cases if {".__name__" in line for line in case.assertion_lines} != {True}]
    flag_cases = [case for case in cases[1:] if re.search(r"_(True|False|is_set)$", case.label) and not api.is_operator]
    idle_cases = run_in_isolation(_iter_cases_with_idle_option, body, environment, flag_cases) if flag_cases else []
    questionable = [case for index, case in enumerate(cases) if index and _is_questionable(api, case, cases[:index])]
    if any(case.label.endswith("only_while_tracing") for case in cases):
        questionable += filter(_uses_stub, cases[:1])
    if any("value" in case.checks and not case.uses_test_double for case in cases):
        questionable += (case for case in cases if case.outcome.startswith("delegates_") and case not in questionable)
    questionable += [case for case in idle_cases if case not in questionable]
    if not questionable:
        return list(cases)
    matrix, kept = KillMatrix(body, environment), [case for case in cases if case not in questionable]
    if len(matrix.mutants) >= MAX_MUTANT_COUNT:  # a case may kill a mutant that is not in the sample
        return list(cases)
    matrix.add_cases([replace(case, scenario="basic", spare_assertions=()) for case in kept])
    for case in sorted(questionable, key=_uses_stub):
        survivor_count = len(matrix.list_survivors())
        matrix.add_cases([replace(case, spare_assertions=())] * bool(survivor_count))
        kept += [case] * (len(matrix.list_survivors()) < survivor_count)
    return [case for case in cases if case in kept]
