"""Simplifies an operator's steps for all calls that share a summary of their arguments.

A summary has the dtypes, the ranks and the sizes that are zero, but no other sizes and no values of Scalars. It
decides most calls, whose sizes then never cause an evaluation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .arguments import Arguments
from .evaluation import Step, TensorValue, evaluate_condition, evaluate_expression


def specialize_steps(steps: Sequence[Step], summary: Arguments) -> list[Step]:
    """Return `steps` without the branches that `summary` excludes and the checks that cannot fail."""
    remaining: list[Step] = []
    for step in steps:
        if step[0] == "if":
            truth = _decide_condition(step[1], summary)
            if truth is not None:
                remaining += specialize_steps(step[2 if truth else 3], summary)
            elif any(sides := [specialize_steps(side, summary) for side in step[2:]]):
                remaining.append(["if", step[1], *sides])
        elif step[0] == "block":
            remaining.append(["block", specialize_steps(step[1], summary)])
        elif step[0] != "check" or _can_fail(step[1], summary):
            remaining.append(step)
        if remaining and remaining[-1][0] == "return":
            break
    return remaining


def _has_default(condition: Any) -> bool:
    """Return whether `condition` replaces an unknown value by a default, which the exact arguments may contradict."""
    return isinstance(condition, list) and (condition[0] == "first_known" or any(map(_has_default, condition[1:])))


def _decide_condition(condition: Any, summary: Arguments) -> bool | None:
    """Return the truth value that `condition` has for every call with `summary`, or None if that is unknown."""
    return None if _has_default(condition) else evaluate_condition(condition, summary)


def _can_fail(condition: Any, summary: Arguments) -> bool:
    """Return whether `condition` may be false for a call with `summary`."""
    truth = _decide_condition(condition, summary)
    if truth is None:
        return _has_default(condition) or _reads_omitted_value(condition, summary)
    return not truth


def _reads_omitted_value(expression: Any, summary: Arguments) -> bool:
    """Return whether the value of `expression` may depend on something that `summary` omits."""
    if not isinstance(expression, list) or isinstance(evaluate_expression(expression, summary), (int, float, str)):
        return False
    if expression[0] == "argument":
        value = summary.get(expression[1])
        return isinstance(value, tuple) or (isinstance(value, TensorValue) and value.is_wrapped)
    return expression[0] in ("shape", "nnz") or any(_reads_omitted_value(item, summary) for item in expression[1:])


def accepts_every_call(steps: Sequence[Step]) -> bool:
    """Return whether no path through `steps` can refuse a call, compute on the CPU or decompose."""
    for kind, *fields in steps:
        if kind == "check" or (kind == "compute" and fields[0] in ("cpu", "decomposition")):
            return False
        if kind in ("if", "block") and not all(map(accepts_every_call, fields[1:] if kind == "if" else fields)):
            return False
    return True
