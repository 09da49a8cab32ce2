"""Replaces the aclnn calls in op-plugin's steps with CANN's checks of their arguments."""

from collections.abc import Iterator, Mapping, Sequence

from npubook.forecast.cann import CannFunction, Condition, Rejection
from npubook.forecast.cann.facts import MAX_RANK
from npubook.forecast.op_plugin.pruning import prune_steps
from npubook.forecast.op_plugin.symbolic import (
    UNKNOWN,
    build_element,
    build_field,
    build_junction,
    build_negation,
    build_operation,
    find_parameter,
    get_kind,
    is_unknown,
)
from npubook.runtime.operator_rules import Step
from npubook.runtime.operator_rules.dtypes import DTYPES
from npubook.runtime.operator_rules.expressions import Expression

_BASE_FORMATS = {3: "NCL", 4: "NCHW", 5: "NCDHW"}
"""The format in which op-plugin passes a tensor, by rank. It is `ND` for any other rank."""


def bind_arguments(function: CannFunction | None, arguments: Sequence[Expression]) -> dict[str, Expression]:
    """Return `arguments` by the parameter names of `function`; empty if it is unknown or has another signature."""
    if function is None or len(function.parameters) != len(arguments):
        return {}
    return {parameter.name: argument for parameter, argument in zip(function.parameters, arguments, strict=True)}


def _build_subject(condition: Condition, bindings: Mapping[str, Expression]) -> Expression:
    """Return the value that `condition` tests, given the arguments `bindings` by CANN's parameter name."""
    arguments = [bindings.get(name, UNKNOWN) for name in condition.parameters]
    if condition.subject == "is_null":
        return build_operation("is_none", arguments[0])
    if condition.subject == "sign":
        return build_operation("sign", arguments[0])
    if condition.subject in ("value", "length", "element"):
        value = build_element(arguments[0], condition.index) if condition.subject == "element" else arguments[0]
        value = build_operation("length", value) if condition.subject == "length" else value
        return build_operation("max", -MAX_RANK, build_operation("min", MAX_RANK, value))
    tensors = [build_element(value, 0) if get_kind(value) == "tensor_list" else value for value in arguments]
    if condition.subject in ("dtype", "has_same_dtype"):
        dtypes = [value if get_kind(value) == "dtype" else build_field("dtype", value) for value in tensors]
        operation = "promote" if condition.subject == "dtype" else "=="
        return build_operation(operation, *dtypes) if len(dtypes) > 1 else dtypes[0]
    shapes = [build_field("shape", tensor) for tensor in tensors]
    ranks = [build_operation("length", shape) for shape in shapes]
    if condition.subject == "is_empty":
        return build_operation("==", build_operation("numel", shapes[0]), 0)
    if condition.subject == "has_same_rank":
        return build_operation("==", *ranks)
    return build_operation("min", MAX_RANK, ranks[0]) if condition.subject in ("rank", "format") else UNKNOWN


def _build_condition(condition: Condition, bindings: Mapping[str, Expression]) -> Expression:
    """Return whether `condition` holds for the arguments `bindings`."""
    values = sorted(condition.values, key=str)
    if condition.subject == "format":
        values = [rank for rank in range(MAX_RANK + 1) if _BASE_FORMATS.get(rank, "ND") in condition.values]
    return bool(values) and build_operation("in", _build_subject(condition, bindings), ("list", *values))


def _describe_condition(condition: Condition, bindings: Mapping[str, Expression]) -> list[Expression]:
    """Return the parts of the error message for the violated `condition`."""
    names, subject = " and ".join(condition.parameters), _build_subject(condition, bindings)
    if condition.subject == "dtype":
        accepted = "".join(f"{info.cann_name}," for name, info in DTYPES.items() if name not in condition.values)
        dtype = build_operation("cann_name", subject)
        return [f"Tensor {names} not implemented for ", dtype, f", should be in dtype support list [{accepted}]."]
    if condition.subject == "rank":
        return [f"Tensor {names} cannot have ", subject, " dimensions."]
    if condition.subject == "value":
        return [f"Parameter {names} cannot be ", subject, "."]
    if condition.subject == "sign":
        return [f"Parameter {names} cannot be ", bindings[condition.parameters[0]], "."]
    if condition.subject == "length":
        return [f"Parameter {names} cannot have ", subject, " elements."]
    if condition.subject == "element":
        return [f"Parameter {names}[{condition.index}] cannot be ", subject, "."]
    holds = True in condition.values
    descriptions = {
        "format": "has an unsupported format",
        "is_empty": "cannot be empty" if holds else "must be empty",
        "is_null": "cannot be null" if holds else "must be null",
        "has_same_dtype": "cannot have the same dtype" if holds else "must have the same dtype",
        "has_same_rank": "cannot have the same rank" if holds else "must have the same rank",
    }
    return [f"Tensor {names} {descriptions.get(condition.subject, 'is not supported')}."]


def _build_check(function: str, rejection: Rejection, bindings: Mapping[str, Expression]) -> Step | None:
    """Return the step that makes `rejection` of `function`; None if it can never be shown to apply to `bindings`."""
    conditions = []
    for condition in rejection.conditions:
        conditions.append(_build_condition(condition, bindings))
        if conditions[-1] is False or is_unknown(conditions[-1]):
            return None
    violated = rejection.conditions[-1] if rejection.conditions else None
    message = _describe_condition(violated, bindings) if violated else ["The hardware is not supported."]
    parameter = find_parameter(bindings.get(violated.parameters[0], UNKNOWN)) if violated else ""
    requirement = build_negation(build_junction("and", *conditions))
    return ("check", requirement, message, rejection.citation.source, function, parameter)


class Linker:
    """Links steps with the aclnn functions of one hardware family."""

    def __init__(self, functions: Mapping[str, CannFunction]) -> None:
        """Create a linker for `functions`, which holds the aclnn functions by name."""
        self._functions = functions
        self._checks: dict[tuple[str, tuple[Expression, ...]], tuple[list[Step], str]] = {}

    def link_steps(self, steps: Sequence[Step]) -> list[Step]:
        """Return op-plugin's `steps` as steps of `runtime.operator_rules`."""
        return prune_steps(list(self._generate_steps(steps)))

    def _generate_steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Yield the linked `steps`."""
        for step in steps:
            if step[0] == "if":
                yield ("if", step[1], list(self._generate_steps(step[2])), list(self._generate_steps(step[3])))
            elif step[0] == "block":
                yield ("block", self.link_steps(step[1]))
            elif step[0] == "call":
                _, name, arguments, source = step
                if (name, arguments) not in self._checks:
                    self._checks[name, arguments] = self._link_call(name, arguments)
                checks, route = self._checks[name, arguments]
                yield from checks
                yield ("compute", route, source, name)
            else:
                yield step

    def _link_call(self, name: str, arguments: tuple[Expression, ...]) -> tuple[list[Step], str]:
        """Return the checks of the aclnn function `name` on `arguments`, and the route of a call that passes them.

        The route is `device` only if the dtype of an argument is known and CANN's sources say that it is checked.
        """
        function = self._functions.get(name)
        if function is None or not (bindings := bind_arguments(function, arguments)):
            return [], "unknown"
        checks = [_build_check(name, rejection, bindings) for rejection in function.rejections]
        subjects = (Condition("dtype", (item.name,), frozenset()) for item in function.parameters if item.dtypes)
        is_checked = any(not is_unknown(_build_subject(subject, bindings)) for subject in subjects)
        return [check for check in checks if check], "device" if is_checked else "unknown"
