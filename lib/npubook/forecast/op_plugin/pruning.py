"""Removes the steps that cannot affect the outcome of a call."""

from collections.abc import Sequence

from npubook.forecast.op_plugin.symbolic import UNKNOWN, is_unknown
from npubook.runtime.operator_rules import Step


def _contains_return(steps: Sequence[Step]) -> bool:
    """Return whether a path through `steps` returns from the enclosing function."""
    return any(
        step[0] == "return" or (step[0] == "if" and (_contains_return(step[2]) or _contains_return(step[3])))
        for step in steps
    )


def prune_steps(steps: Sequence[Step], is_tail: bool = True) -> list[Step]:
    """Return `steps` without empty branches, needless blocks and returns, and checks that cannot fail.

    `is_tail` tells whether the function ends after `steps`. The steps inside a block must be pruned already.
    """
    reversed_steps: list[Step] = []
    for step in reversed(steps):
        is_last = is_tail and not reversed_steps
        if step[0] == "if" and isinstance(step[1], int):
            reversed_steps += reversed(prune_steps(step[2 if step[1] else 3], is_last))
        elif step[0] == "if":
            first, second = prune_steps(step[2], is_last), prune_steps(step[3], is_last)
            if first == second:
                reversed_steps += reversed(first)
            else:
                reversed_steps.append(("if", UNKNOWN if is_unknown(step[1]) else step[1], first, second, *step[4:]))
        elif step[0] == "block" and not _contains_return(step[1]):
            reversed_steps += reversed(step[1])
        elif step[0] == "return":
            reversed_steps = [] if is_tail else [step]
        elif step[0] != "check" or not (step[1] is True or is_unknown(step[1])):
            reversed_steps += [] if reversed_steps[-1:] == [step] else [step]
    return reversed_steps[::-1]
