"""Converts clauses to the rejections of one hardware family, and summarizes these per parameter."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from npubook.forecast.cann.clauses import Clause, simplify_clauses
from npubook.forecast.cann.domains import BASE_FORMATS, DOMAINS
from npubook.forecast.cann.facts import Condition, Limit, Parameter, Rejection, Subject
from npubook.model.forecast import Citation

_LIMITED_SUBJECTS = ("dtype", "rank", "format")
_NOT_SET = frozenset((False,))


def _requires_null(clause: Clause) -> bool:
    """Return whether `clause` holds only if an argument is null."""
    return any(variable.subject == "is_null" and True in values for variable, values in clause.tests.items())


def build_rejections(clauses: Sequence[Clause], cite_line: Callable[[str, int], Citation]) -> tuple[Rejection, ...]:
    """Return the rejections for the `clauses` of one family."""
    rejections = []
    for clause in simplify_clauses([_remove_implied_tests(one) for one in clauses if not _requires_null(one)]):
        conditions = tuple(
            Condition(cast(Subject, subject), parameters, values, index)
            for (subject, parameters, index), values in clause.tests.items()
        )
        location = clause.location
        rejections.append(Rejection(conditions, cite_line(location.path, location.line), location.source))
    return tuple(rejections)


def _remove_implied_tests(clause: Clause) -> Clause:
    """Return `clause` without the tests for null that its other tests imply."""
    inspected = {name for variable in clause.tests if variable.subject != "is_null" for name in variable.parameters}
    tests = {
        variable: values
        for variable, values in clause.tests.items()
        if not (variable.subject == "is_null" and values == _NOT_SET and variable.parameters[0] in inspected)
    }
    return Clause(tests, clause.location)


def _is_usual(condition: Condition) -> bool:
    """Return whether `condition` holds for non-null, non-empty tensors in a base format."""
    if condition.subject == "format":
        return condition.values >= BASE_FORMATS
    return condition.subject in ("is_null", "is_empty") and condition.values == _NOT_SET


def _intersect_limits(limits: list[Limit]) -> Limit | None:
    """Return the limit that `limits` impose together, preferring those on the parameter's own dtype."""
    limits = [limit for limit in limits if not limit.promoted_with] or limits
    if len(limits) <= 1:
        return limits[0] if limits else None
    narrowest = min(limits, key=lambda limit: len(limit.accepted))
    accepted = narrowest.accepted.intersection(*(limit.accepted for limit in limits))
    return replace(narrowest, accepted=accepted, has_exemptions=any(limit.has_exemptions for limit in limits))


def summarize_parameters(parameters: list[Parameter], rejections: Sequence[Rejection]) -> tuple[Parameter, ...]:
    """Return `parameters` with the limits that follow from those `rejections` that depend on nothing unusual."""
    limits: dict[tuple[str, str], list[Limit]] = defaultdict(list)
    equal_pairs = []
    for rejection in rejections:
        conditions = [other for other in rejection.conditions if not _is_usual(other)]
        if len(conditions) != 1:
            continue
        subject, names, values = conditions[0].subject, conditions[0].parameters, conditions[0].values
        if subject == "has_same_dtype" and values == _NOT_SET:
            equal_pairs += [names, names[::-1]]
        elif subject in _LIMITED_SUBJECTS:
            has_exemptions = len(rejection.conditions) > 1
            for name in names:
                others = tuple(other for other in names if other != name)
                limit = Limit(DOMAINS[subject] - values, rejection.citation, rejection.source, others, has_exemptions)
                limits[name, subject].append(limit)
    for name, other in equal_pairs * 2:
        limits[name, "dtype"] = limits[name, "dtype"] or [
            one for one in limits[other, "dtype"] if not one.promoted_with
        ]
    return tuple(
        Parameter(one.name, one.kind, *(_intersect_limits(limits[one.name, subject]) for subject in _LIMITED_SUBJECTS))
        for one in parameters
    )
