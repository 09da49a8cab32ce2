"""Symbolic values of C++ expressions, and the operators on them.

An enumerator of a dtype or a format is a `str`, an initializer list is a `tuple`, and None is unknown.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from npubook.forecast.cann.domains import DOMAINS, Variable
from npubook.forecast.cann.facts import MAX_RANK, ParameterKind, SourceKind

_MAX_LEAF_COUNT = 48
_MAX_PAIRED_LEAF_COUNT = 6
_MAX_LARGE_CHOICE_DEPTH = 3
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_MIRRORED_COMPARISONS = {"==": "==", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_sequence_numbers = itertools.count(1)


class Location(NamedTuple):
    """The line of a test. Locations sort in the order of execution."""

    sequence_number: int
    path: str
    line: int
    source: SourceKind


def create_location(path: str, line: int, source: SourceKind = "check") -> Location:
    """Return a location that sorts after every earlier one."""
    return Location(next(_sequence_numbers), path, line, source)


NO_LOCATION = Location(0, "", 0, "check")


class Unknown:
    """An unknown value of a variable. Its identity links `if (status != 0)` with `return status`."""


@dataclass(frozen=True, slots=True)
class Argument:
    """The pointer that is passed for an aclnn parameter."""

    name: str
    kind: ParameterKind


@dataclass(frozen=True, slots=True)
class Property:
    """The `shape` or `element_count` of a tensor argument, or the `length` of a tensor list."""

    name: str
    parameter: str


@dataclass(frozen=True, slots=True)
class Symbol:
    """The value of `variable`."""

    variable: Variable


@dataclass(slots=True, eq=False)
class Structure:
    """An instance of a `struct`. An assignment to a field creates a new instance."""

    fields: dict[str, Value]


@dataclass(slots=True, eq=False)
class Test:
    """Whether `variable` is one of `values`."""

    __test__ = False  # pytest must not collect it

    variable: Variable
    values: frozenset[str | int]
    location: Location


@dataclass(slots=True, eq=False)
class Choice:
    """The value of `test ? if_true : if_false`."""

    test: Value
    if_true: Value
    if_false: Value
    leaf_count: int


Value: TypeAlias = (
    "int | str | tuple[Value, ...] | Unknown | Argument | Property | Symbol | Structure | Test | Choice | None"
)


def build_test(variable: Variable, values: Iterable[object], location: Location) -> Value:
    """Return the test whether `variable` is one of `values`, or a constant if its domain decides that."""
    domain = DOMAINS[variable.subject]
    matching = domain.intersection(values)
    return Test(variable, matching, location) if 0 < len(matching) < len(domain) else int(bool(matching))


def choose_value(test: Value, if_true: Value, if_false: Value) -> Value:
    """Return the value of `test ? if_true : if_false`, simplified where that is cheap."""
    while type(test) is Choice and (test.if_true, test.if_false) in ((1, 0), (0, 1)):
        if test.if_false:
            if_true, if_false = if_false, if_true
        test = test.test
    if isinstance(test, int):
        return if_true if test else if_false
    if if_true is if_false or (isinstance(if_true, (int, str, Symbol)) and if_true == if_false):
        return if_true
    if type(test) is Test and (merged := _merge_tests(test, if_true, if_false)) is not None:
        return merged
    leaf_count = if_true.leaf_count if type(if_true) is Choice else 1
    leaf_count += if_false.leaf_count if type(if_false) is Choice else 1
    return Choice(test, if_true, if_false, leaf_count)


def _merge_tests(test: Test, if_true: Value, if_false: Value) -> Value:
    """Return the choice as one test if both alternatives are 0, 1 or tests of its variable on its line."""
    domain = DOMAINS[test.variable.subject]
    sets = []
    for value in (if_true, if_false):
        if type(value) is Test and value.variable == test.variable and value.location[1:] == test.location[1:]:
            sets.append(value.values)
        elif isinstance(value, int) and value in (0, 1):
            sets.append(domain if value else frozenset())
        else:
            return None
    return build_test(test.variable, (sets[0] & test.values) | (sets[1] - test.values), test.location)


def convert_to_condition(value: Value, location: Location) -> Value:
    """Return `value` as a condition: a pointer holds if it is not null, and an integer if it is not 0."""
    if type(value) is Argument:
        return build_test(Variable("is_null", (value.name,)), (False,), location)
    if type(value) is Symbol or type(value) is Property:
        return negate_value(_compare_leaves("==", value, 0, location))
    if type(value) is Choice and value.leaf_count <= 4:
        if_true, if_false = (convert_to_condition(branch, location) for branch in (value.if_true, value.if_false))
        if if_true is not value.if_true or if_false is not value.if_false:
            return choose_value(value.test, if_true, if_false)
    return 1 if type(value) is tuple else value


def negate_value(condition: Value) -> Value:
    """Return `!condition`."""
    return None if condition is None else choose_value(condition, 0, 1)


def map_leaves(value: Value, function: Callable[[Value], Value], depth: int = 0) -> Value:
    """Apply `function` to each alternative of `value`; a large choice at too high a `depth` becomes unknown."""
    if type(value) is not Choice:
        return function(value)
    if value.leaf_count > _MAX_LEAF_COUNT and depth >= _MAX_LARGE_CHOICE_DEPTH:
        return None
    if_true, if_false = map_leaves(value.if_true, function, depth + 1), map_leaves(value.if_false, function, depth + 1)
    return choose_value(value.test, if_true, if_false)


def map_pairs(left: Value, right: Value, function: Callable[[Value, Value], Value]) -> Value:
    """Apply `function` to each pair of alternatives; the result is unknown if there are too many."""
    if type(right) is not Choice:
        return map_leaves(left, lambda leaf: function(leaf, right))
    if type(left) is Choice and min(left.leaf_count, right.leaf_count) > _MAX_PAIRED_LEAF_COUNT:
        return None
    return map_leaves(left, lambda first: map_leaves(right, lambda second: function(first, second)))


def apply_operator(name: str, left: Value, right: Value, location: Location) -> Value:
    """Return the result of the binary operator `name`, which is not `&&` or `||`."""
    if name == "!=":
        return negate_value(apply_operator("==", left, right, location))
    if name == "==" and 0 in (left, right):
        return negate_value(convert_to_condition(right if left == 0 else left, location))
    if left is None or right is None:
        return None
    if name in _COMPARISONS:
        return map_pairs(left, right, lambda first, second: _compare_leaves(name, first, second, location))
    if name in _ARITHMETIC and isinstance(left, int) and isinstance(right, int):
        result = _ARITHMETIC[name](left, right)
        return result if result.bit_length() < 64 else None
    return None


def _compare_leaves(name: str, left: Value, right: Value, location: Location) -> Value:
    """Return the result of the comparison `name` of two values that are not choices."""
    if isinstance(left, (int, str)):
        if isinstance(right, (int, str)):
            is_ordered = isinstance(left, int) and isinstance(right, int)
            is_comparable = is_ordered or (name == "==" and type(left) is type(right))
            return int(_COMPARISONS[name](left, right)) if is_comparable else None
        name, left, right = _MIRRORED_COMPARISONS[name], right, left
    if type(left) is Test:
        return choose_value(left, _compare_leaves(name, 1, right, location), _compare_leaves(name, 0, right, location))
    if type(left) is Property and isinstance(right, int):
        return _compare_count(name, left, right, location)
    if type(left) is not Symbol:
        return None
    if type(right) is Symbol:
        return _compare_symbols(left.variable, right.variable, location) if name == "==" else None
    if left.variable.subject in ("dtype", "format"):
        return build_test(left.variable, (right,), location) if name == "==" and isinstance(right, str) else None
    if not isinstance(right, int) or abs(right) >= (1 if left.variable.subject == "sign" else MAX_RANK):
        return None
    domain = DOMAINS[left.variable.subject]
    return build_test(left.variable, [value for value in domain if _COMPARISONS[name](value, right)], location)


def _compare_symbols(left: Variable, right: Variable, location: Location) -> Value:
    """Return whether the variables `left` and `right` are equal."""
    if left == right and left.subject != "sign":  # `x != x` tests for NaN
        return 1
    if left.subject == right.subject in ("dtype", "rank") and len(left.parameters) == len(right.parameters) == 1:
        parameters = tuple(sorted(left.parameters + right.parameters))
        return build_test(Variable(f"has_same_{left.subject}", parameters), (True,), location)
    return None


def _compare_count(name: str, count: Property, bound: int, location: Location) -> Value:
    """Return the comparison `name` of `count` with `bound` if it asks only for emptiness. A list is never empty."""
    compare = _COMPARISONS[name]
    if count.name == "shape" or len({compare(value, bound) for value in (1, max(bound, 1), abs(bound) + 1)}) > 1:
        return None
    is_empty = 0 if count.name == "length" else build_test(Variable("is_empty", (count.parameter,)), (True,), location)
    return choose_value(is_empty, int(compare(0, bound)), int(compare(1, bound)))


def check_membership(element: Value, collection: Value, location: Location) -> Value:
    """Return whether the initializer list `collection` contains `element`."""

    def check_leaves(leaf: Value, elements: Value) -> Value:
        """Return whether `elements` contains `leaf`."""
        if not isinstance(elements, tuple) or not all(isinstance(value, (int, str)) for value in elements):
            return None
        if type(leaf) is Symbol:
            return build_test(leaf.variable, elements, location)
        return int(leaf in elements) if isinstance(leaf, (int, str)) else None

    return map_pairs(element, collection, check_leaves)
