"""Lists the aclnn calls and the CPU paths in the steps of an implementation."""

import re
from collections.abc import Iterator, Mapping, Sequence

from npubook.forecast.cann import CannFunction, Parameter
from npubook.forecast.cann.facts import MAX_RANK
from npubook.forecast.linking import bind_arguments
from npubook.forecast.op_plugin.symbolic import find_parameter
from npubook.model.forecast import CallSupport, Citation, CpuPath, ParameterSupport
from npubook.runtime.operator_rules import Step
from npubook.runtime.operator_rules.dtypes import DTYPES


def _ends_function(steps: Sequence[Step]) -> bool:
    """Return whether the last of `steps` is a return."""
    return bool(steps) and steps[-1][0] == "return"


def _negate_condition(text: str) -> str:
    """Return the negation of the C++ condition `text`."""
    return text[1:] if re.fullmatch(r"![\w:.]+(\([^()]*\))?", text) else f"!({text})"


def _walk_steps(
    steps: Sequence[Step], conditions: tuple[str, ...] = (), warns: bool = False
) -> Iterator[tuple[Step, tuple[str, ...], bool]]:
    """Yield each simple step with the C++ conditions that lead to it, and whether its branch emits a warning."""
    warns = warns or any(step[0] == "warn" for step in steps)
    for step in steps:
        if step[0] == "block":
            yield from _walk_steps(step[1], conditions, warns)
        elif step[0] == "if":
            text = step[4] or "..."
            first, second = (*conditions, f"({text})" if "||" in text else text), (*conditions, _negate_condition(text))
            yield from _walk_steps(step[2], first, warns)
            yield from _walk_steps(step[3], second, warns)
            conditions = second if _ends_function(step[2]) else first if _ends_function(step[3]) else conditions
        else:
            yield step, conditions, warns


def list_cpu_paths(steps: Sequence[Step]) -> tuple[CpuPath, ...]:
    """Return the computations on the CPU in op-plugin's `steps`, one for each condition."""
    paths: dict[tuple[str, ...], CpuPath] = {}
    for step, conditions, warns in _walk_steps(steps):
        if step[0] == "compute" and step[1] == "cpu" and conditions not in paths:
            paths[conditions] = CpuPath(
                citation=Citation.from_source(step[2]), condition=" && ".join(conditions), warns=warns
            )
    return tuple(paths.values())


def _describe_parameter(name: str, parameter: Parameter) -> ParameterSupport:
    """Return the limits of CANN's `parameter`, which receives the aten parameter `name`."""
    dtypes, ranks, formats = parameter.dtypes, parameter.ranks, parameter.formats
    max_rank = max(map(int, ranks.accepted), default=MAX_RANK) if ranks else MAX_RANK
    return ParameterSupport(
        name=name,
        dtypes=tuple(dtype for dtype in DTYPES if dtype in dtypes.accepted) if dtypes else None,
        dtype_citation=dtypes.citation if dtypes else None,
        max_rank=max_rank if max_rank < MAX_RANK else None,
        formats=tuple(sorted(map(str, formats.accepted))) if formats else None,
        limit_citations=tuple(limit.citation for limit in (ranks if max_rank < MAX_RANK else None, formats) if limit),
    )


def list_calls(steps: Sequence[Step], functions: Mapping[str, CannFunction]) -> tuple[CallSupport, ...]:
    """Return the first call of each aclnn function in op-plugin's `steps`, with its limits from `functions`."""
    calls: dict[str, CallSupport] = {}
    for step, _, _ in _walk_steps(steps):
        if step[0] != "call" or step[1] in calls:
            continue
        _, name, arguments, source = step
        parameters: dict[str, ParameterSupport] = {}
        if bindings := bind_arguments(functions.get(name), arguments):
            for parameter in functions[name].parameters:
                aten_name = find_parameter(bindings[parameter.name])
                if aten_name and aten_name not in parameters and parameter.kind in ("tensor", "tensor_list", "scalar"):
                    parameters[aten_name] = _describe_parameter(aten_name, parameter)
        citation = Citation.from_source(source)
        calls[name] = CallSupport(function=name, citation=citation, parameters=tuple(parameters.values()))
    return tuple(calls.values())
