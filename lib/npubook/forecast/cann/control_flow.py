"""The ways in which a sequence of statements exits, and the value that a function returns as a result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from npubook.forecast.cann.values import Unknown, Value, choose_value

_IRRELEVANT = Unknown()


@dataclass(slots=True)
class Returned:
    """The function returns `value`."""

    value: Value
    variables: dict[str, Value] | None = field(default_factory=dict)
    """The final variables; None after a failure, when callers ignore output parameters."""


@dataclass(slots=True)
class Jumped:
    """Execution continues after the innermost enclosing `Region`."""


@dataclass(slots=True)
class Branch:
    """The exits of the two alternatives of a condition."""

    test: Value
    if_true: list[Exit]
    if_false: list[Exit]


@dataclass(slots=True)
class Region:
    """The exits of a loop body or a `switch` statement."""

    exits: list[Exit]


Exit = Returned | Jumped | Branch | Region


def is_terminated(exits: list[Exit]) -> bool:
    """Return whether no path reaches the statement after `exits`."""
    if not exits:
        return False
    last = exits[-1]
    if type(last) is Branch:
        return is_terminated(last.if_true) and is_terminated(last.if_false)
    return type(last) is not Region


def contains_jump(exits: list[Exit]) -> bool:
    """Return whether a path through `exits` jumps out of the enclosing region."""
    return any(
        type(item) is Jumped or (type(item) is Branch and contains_jump(item.if_true + item.if_false)) for item in exits
    )


def fold_exits(exits: list[Exit], select: Callable[[Returned], Value], following: Value, after_jump: Value) -> Value:
    """Return the choice among the values that `select` takes from each return in `exits`.

    `following` is the value of falling through `exits`, and `after_jump` that of jumping out of them.
    """
    result = following
    for item in reversed(exits):
        if isinstance(item, Returned):
            result = select(item)
        elif isinstance(item, Branch):
            if_true = fold_exits(item.if_true, select, result, after_jump)
            if_false = fold_exits(item.if_false, select, result, after_jump)
            if if_true is _IRRELEVANT or if_false is _IRRELEVANT:
                result = if_false if if_true is _IRRELEVANT else if_true
            else:
                result = choose_value(item.test, if_true, if_false)
        elif isinstance(item, Region):
            result = fold_exits(item.exits, select, result, result)
        else:
            result = after_jump
    return result


def compute_result(exits: list[Exit]) -> Value:
    """Return the result of the function whose body has `exits`."""
    return fold_exits(exits, lambda item: item.value, None, None)


def compute_final_value(exits: list[Exit], name: str) -> Value:
    """Return the value of the variable `name` when the function whose body has `exits` succeeds."""
    value = fold_exits(
        exits, lambda item: _IRRELEVANT if item.variables is None else item.variables.get(name), None, None
    )
    return None if value is _IRRELEVANT else value
