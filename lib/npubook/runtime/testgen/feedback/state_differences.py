"""Finds assertions on deeply nested state that differs between the original code and a surviving mutant."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from ..api_body import ApiBody
from ..assertions import Assertion
from ..call_spec import find_assigned_names
from ..cases import CandidateCase
from ..collector import AssertionCollector
from ..executor import SnippetEnvironment, SnippetExecutor
from .coverage import Probe, install_probes
from .source_mutants import SourceMutant, install_mutant

MAX_DEPTH, MAX_EXPRESSION_LENGTH, MAX_LINE_COUNT = 10, 60, 2
_STABLE_KINDS = ("value", "none", "length", "type", "shape", "dtype", "layout", "identity")


def _collect_assertions(
    body: ApiBody, environment: SnippetEnvironment, case: CandidateCase, seed: int
) -> set[Assertion]:
    """Run `case` with `seed`, and return assertions on all that its variables reach by at most one private name."""
    assertions: list[Assertion] = []
    with SnippetExecutor(environment, seed=seed) as executor:
        executor.run_test_body(case.body)
        for name in find_assigned_names("\n".join(case.body)):
            collector = AssertionCollector("cpu")
            collector.add_value(name, executor.namespace[name], MAX_DEPTH)
            assertions += [item for item in collector.assertions if not re.search(r"grad$", item.expression)]
    may_be_uninitialized = "misshapen" in case.faults or body.mentions("empty")
    return {
        item
        for item in assertions
        if item.kind in _STABLE_KINDS and len(item.expression) <= MAX_EXPRESSION_LENGTH and not item.is_diagnostic
        if item.expression.count("._") < 2 and not (may_be_uninitialized and item.has_tensor_literal)
    }


def list_differing_lines(
    body: ApiBody, environment: SnippetEnvironment, mutants: Sequence[SourceMutant], case: CandidateCase
) -> list[str]:
    """Return for each of `mutants` the shortest assertions that hold after `case`, and do not hold on that mutant.

    Public state is preferred. Run it in a forked process.
    """
    lines: list[str] = []
    with contextlib.suppress(Exception):
        probes = install_probes(body)
        with SnippetExecutor(environment) as executor:
            executor.run_test_body(case.body)
        body.restore_code()
        reached = [mutant for mutant in mutants if Probe(mutant.statement_id) in probes]
        expected = _collect_assertions(body, environment, case, 0) if reached else set()
        for mutant in reached:
            install_mutant(body, mutant)
            violated = expected - _collect_assertions(body, environment, case, 0)
            body.restore_code()
            violated &= _collect_assertions(body, environment, case, 1) if violated else set()
            ranked = sorted(violated, key=lambda item: (item.is_private, len(item.expression), item.line))
            lines += (item.line for item in ranked[:MAX_LINE_COUNT])
    body.restore_code()
    return lines
