"""Derives from a symbolic status the conjunctions of tests under which it is certainly an error.

Dropping a conjunction only loses a rejection, so every limit here is safe.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from npubook.forecast.cann.domains import DOMAINS, FAMILY, Variable
from npubook.forecast.cann.values import NO_LOCATION, Choice, Location, Test, Value

_MAX_TEST_COUNT = 7
_MAX_PRODUCT_SIZE = 400
_MAX_CLAUSE_COUNT = 120


@dataclass(slots=True, eq=False)
class Clause:
    """A conjunction: each variable of `tests` has one of its values. `location` is that of the last test."""

    tests: dict[Variable, frozenset[str | int]]
    location: Location


_ALWAYS = [Clause({}, NO_LOCATION)]


def _intersect_clauses(first: Clause, second: Clause) -> Clause | None:
    """Return the conjunction of two clauses, or None if it is contradictory or too long."""
    tests = first.tests | second.tests
    if len(tests) < len(first.tests) + len(second.tests):
        for variable in first.tests.keys() & second.tests.keys():
            if not (values := first.tests[variable] & second.tests[variable]):
                return None
            tests[variable] = values
    return Clause(tests, max(first.location, second.location)) if len(tests) <= _MAX_TEST_COUNT else None


def _intersect_pairs(pairs: Iterable[tuple[Clause, Clause]]) -> list[Clause]:
    """Return the conjunctions of those `pairs` that have one."""
    return [clause for first, second in pairs if (clause := _intersect_clauses(first, second))]


def _multiply_clauses(left: list[Clause], right: list[Clause]) -> list[Clause]:
    """Return the conjunction of two disjunctions."""
    if left is _ALWAYS or not right:
        return right
    if right is _ALWAYS:
        return left
    pairs = ((first, second) for first in left[: _MAX_PRODUCT_SIZE // len(right) + 1] for second in right)
    return _intersect_pairs(pairs)


def _is_implied(weaker: Clause, stronger: Clause) -> bool:
    """Return whether `weaker` holds whenever `stronger` does."""
    tests = stronger.tests
    return weaker.tests.keys() <= tests.keys() and all(tests[key] <= values for key, values in weaker.tests.items())


def simplify_clauses(clauses: list[Clause]) -> list[Clause]:
    """Return an equivalent disjunction with fewer clauses, in the order of execution."""
    pending = sorted(clauses, key=lambda clause: (len(clause.tests), clause.location), reverse=True)
    kept: list[Clause] = []
    while pending:
        clause = pending.pop()
        for other in kept:
            if _is_implied(other, clause):
                break
            if other.tests.keys() == clause.tests.keys() and (joined := _join_clauses(other, clause)):
                kept.remove(other)
                kept = [remaining for remaining in kept if not _is_implied(joined, remaining)]
                pending.append(joined)
                break
        else:
            kept.append(clause)
    return sorted(kept, key=lambda clause: clause.location)


def _join_clauses(first: Clause, second: Clause) -> Clause | None:
    """Return two clauses that differ in one variable as one, if they cite one line or the variable disappears."""
    differing = [variable for variable, values in first.tests.items() if values != second.tests[variable]]
    if len(differing) != 1:
        return None
    variable = differing[0]
    tests = first.tests | {variable: first.tests[variable] | second.tests[variable]}
    if tests[variable] == DOMAINS[variable.subject]:
        del tests[variable]
    elif first.location[1:] != second.location[1:]:
        return None
    return Clause(tests, min(first.location, second.location))


class ClauseFinder:
    """Converts conditions to disjunctive normal form, sharing the work on common subexpressions."""

    def __init__(self, family: str) -> None:
        """Create an empty cache for the hardware `family`."""
        self._family = family
        self.equivalent_families = set(DOMAINS["family"])
        """The families for which each test so far has had the same result."""
        self._cache: dict[tuple[Value, bool], list[Clause]] = {}

    def find_clauses(self, value: Value, expected: bool) -> list[Clause]:
        """Return clauses, each of which implies that the truth value of `value` is `expected`."""
        if isinstance(value, int):
            return _ALWAYS if bool(value) == expected else []
        if not isinstance(value, (Test, Choice)):
            return []
        clauses = self._cache.get((value, expected))
        if clauses is None:
            if isinstance(value, Test) and value.variable == FAMILY:
                holds = self._family in value.values
                self.equivalent_families &= value.values if holds else DOMAINS["family"] - value.values
                clauses = _ALWAYS if holds == expected else []
            elif isinstance(value, Test):
                values = value.values if expected else DOMAINS[value.variable.subject] - value.values
                clauses = [Clause({value.variable: values}, value.location)]
            else:
                clauses = self._expand_choice(value, expected)
            self._cache[value, expected] = clauses
        return clauses

    def _expand_choice(self, choice: Choice, expected: bool) -> list[Clause]:
        """Return the clauses of `choice`: those of one alternative under its condition, and those of both."""
        test = choice.test
        is_named = test is not None
        if type(test) is Test and test.variable == FAMILY:
            return self.find_clauses(choice.if_true if self.find_clauses(test, True) else choice.if_false, expected)
        if_true = self.find_clauses(1 if is_named and choice.if_true is test else choice.if_true, expected)
        if_false = self.find_clauses(0 if is_named and choice.if_false is test else choice.if_false, expected)
        if if_true is if_false:
            return if_true
        if if_true is _ALWAYS or if_false is _ALWAYS:
            decided = self.find_clauses(test, if_true is _ALWAYS)
            remaining = if_false if if_true is _ALWAYS else if_true
            return _ALWAYS if decided is _ALWAYS else decided + remaining
        for outcome, selected in ((True, if_true), (False, if_false)):
            if self.find_clauses(test, outcome) is _ALWAYS:
                return selected
        shared = set(if_true).intersection(if_false)
        clauses = [clause for clause in if_true if clause in shared]
        only_true, only_false = ([clause for clause in side if clause not in shared] for side in (if_true, if_false))
        if only_true:
            clauses += _multiply_clauses(self.find_clauses(test, True), only_true)
        if only_false:
            clauses += _multiply_clauses(self.find_clauses(test, False), only_false)
        if only_true and only_false:
            clauses += _find_consensus(only_true, only_false)
        if len(clauses) > _MAX_CLAUSE_COUNT:
            clauses = sorted(clauses, key=lambda clause: len(clause.tests))[:_MAX_CLAUSE_COUNT]
        return clauses


def _find_consensus(left: list[Clause], right: list[Clause]) -> list[Clause]:
    """Return clauses that imply both disjunctions, from the pairs that test the same properties of the arguments."""
    right_by_variables: dict[frozenset[Variable], list[Clause]] = {}
    for clause in right:
        right_by_variables.setdefault(frozenset(clause.tests), []).append(clause)
    pairs = ((first, second) for first in left for second in right_by_variables.get(frozenset(first.tests), ()))
    return _intersect_pairs(pairs)
