"""Chooses what a script compares, from the message of the failed test."""

from __future__ import annotations

import re

from .failures import TestFailure
from .script import Check, RecordedCall

DEFAULT_TOLERANCES = 0.05, 0.05
"""For a message that states none. They are loose, so that a rounding error is not taken for the failure."""
_KINDS_BY_PART = {"results": "value", "inputs": "input", "gradients": "gradient"}
_VALUE_MISMATCH = re.compile(r"Mismatched elements|Scalars are not close")


def parse_tolerances(message: str) -> tuple[float, float]:
    """Return the `rtol` and `atol` that the `message` of a failed comparison states."""
    matches = [
        re.search(rf"(?i){kind} difference: .*\(up to (\d[\d.e+-]*) allowed\)", message)
        for kind in ("relative", "absolute")
    ]
    if matches[0] and matches[1]:
        return float(matches[0][1]), float(matches[1][1])
    return (0, 0) if message.startswith("AssertionError: Tensor-likes are not equal") else DEFAULT_TOLERANCES


def _list_gradients(call: RecordedCall) -> list[str]:
    """Return the expressions of the gradients that a backward pass of `call` gives; none if no operand requires one."""
    gradients = [f"{name}.grad" for operand, name in call.variable_names.items() if operand.requires_grad]
    return gradients + ["[parameter.grad for parameter in module.parameters()]"] * bool(call.module_dtype)


def list_checks(call: RecordedCall, failure: TestFailure) -> list[Check]:
    """Return the checks of `call` that could fail with the message of `failure`, the most direct one first."""
    results, gradients = [f"result{path}" for path in call.result_paths], _list_gradients(call)
    names, tolerances = list(call.variable_names.values()), parse_tolerances(failure.message)
    if not failure.is_assertion:
        return [Check("error", expression, DEFAULT_TOLERANCES) for expression in ("result", *gradients[:1])]
    if "not raised" in failure.message:
        return [Check("missing_error", '"no error"')]
    if _VALUE_MISMATCH.search(failure.message):
        groups = {"value": results, "input": names, "gradient": gradients}
        named_kinds = [
            kind for kind in groups if kind == _KINDS_BY_PART.get(failure.compared_part or "") and groups[kind]
        ]
        return [Check(kind, expression, tolerances) for kind in named_kinds or groups for expression in groups[kind]]
    return [
        *(Check(kind, f"{result}.{kind}") for kind in ("dtype", "shape") for result in results),
        *(Check("stride", f"{result}.stride()") for result in results),
        *(Check("device", f"{result}.device.type == device") for result in results),
        *(
            Check("alias", f"{results[0]}.untyped_storage().data_ptr() == {name}.untyped_storage().data_ptr()")
            for name in names
        ),
    ]


def build_combined_check(call: RecordedCall, failure: TestFailure) -> Check:
    """Return one check that covers all of `list_checks`, for a failure that cannot be repeated on this host."""
    checks = list_checks(call, failure)
    if checks[0].kind in ("error", "missing_error"):
        return checks[-1]
    if len(checks) == 1:
        return checks[0]._replace(kind="unknown")
    return Check("unknown", f"[{', '.join(check.expression for check in checks)}]", checks[0].tolerances)
