"""Writes a recorded call as a standalone script that compares one of its properties between the NPU and the CPU."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from .operands import MAX_LITERAL_ELEMENT_COUNT, Operand, format_number

_VARIABLE_NAMES = ("x", "y", "z")
_SCRIPT_TEMPLATE = """\
import torch
import torch_npu{imports}


def compute(device):
{body}


expected = compute("cpu")
print("expected (CPU):", expected)
actual = compute("npu")
print("actual (NPU):  ", actual)
{comparison}
"""


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with `function` applied to each item of its nested plain tuples, lists and dictionaries."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    return (
        type(value)(map_leaves(function, item) for item in value) if type(value) in (tuple, list) else function(value)
    )


@dataclass(frozen=True)
class RecordedCall:
    """A call of `api`, whose tensors are `Operand`s."""

    api: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    constructor: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    """The `args` and `kwargs` of the constructor, if `api` is a module class and the call is its forward pass."""
    module_dtype: Any = None
    """The dtype of the module's parameters and buffers; None if it has no floating-point ones."""
    is_training: bool = True
    result_paths: tuple[str, ...] = field(default=("",))
    """The subscripts that select each tensor of the result, such as `[1]`."""

    @property
    def operands(self) -> list[Operand]:
        """The distinct tensor arguments, in order."""
        leaves: list[Any] = []
        map_leaves(leaves.append, (self.args, self.kwargs, self.constructor))
        return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Operand)))

    @property
    def variable_names(self) -> dict[Operand, str]:
        """The name of each of `operands` in the script."""
        out = self.kwargs.get("out")
        inputs = [operand for operand in self.operands if operand is not out]
        names = (
            _VARIABLE_NAMES if len(inputs) <= len(_VARIABLE_NAMES) else [f"x{index}" for index in range(len(inputs))]
        )
        return {**dict(zip(inputs, names)), **({out: "out"} if isinstance(out, Operand) else {})}

    def map_operands(self, function: Callable[[Operand], Operand]) -> RecordedCall:
        """Return the call with each operand replaced by `function(operand)`."""
        replacements = {operand: function(operand) for operand in self.operands}
        arguments = self.args, self.kwargs, self.constructor
        args, kwargs, constructor = map_leaves(
            lambda leaf: replacements[leaf] if isinstance(leaf, Operand) else leaf, arguments
        )
        return replace(self, args=args, kwargs=kwargs, constructor=constructor)


class Check(NamedTuple):
    """What a script compares."""

    kind: str
    """A value of `model.run.Symptom`."""
    expression: str
    """The expression that `compute` returns, which reads `result` and the operands' variables."""
    tolerances: tuple[float, float] | None = None
    """`rtol` and `atol` if `expression` is numeric; None if it is compared for equality."""


def _format_value(value: Any, names: dict[Operand, str]) -> str:
    """Return the source of the argument `value`. Raises `TypeError` if it has none."""
    if isinstance(value, Operand):
        return names[value]
    if isinstance(value, (tuple, list)) and type(value) in (tuple, list, torch.Size):
        items = ", ".join(_format_value(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, (str, torch.device)):
        return "device" if re.fullmatch(r"npu(:\d+)?", str(value)) else repr(str(value))
    if value is None or value is ... or isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return str(value)
    if type(value) in (bool, int, float, complex):
        return format_number(value)
    raise TypeError(f"an argument of the type {type(value).__name__} cannot be written as source")


def _format_arguments(args: Any, kwargs: dict[str, Any], names: dict[Operand, str]) -> str:
    """Return the argument list with `args` and `kwargs`, without its parentheses."""
    keywords = (f"{name}={_format_value(value, names)}" for name, value in kwargs.items())
    return ", ".join([*(_format_value(value, names) for value in args), *keywords])


def _format_call_lines(call: RecordedCall) -> list[str]:
    """Return the statements that build the arguments of `call` and assign its `result`."""
    names = call.variable_names
    lines = [f"{name} = {operand.format_source()}" for operand, name in names.items()]
    first = call.args[0] if call.args else None
    is_in_place = bool(re.search(r"[^_]_$", call.api)) or "inplace" in str((call.kwargs, call.constructor))
    if is_in_place and isinstance(first, Operand) and first.requires_grad:  # a leaf cannot be modified
        names = {**names, first: f"{names[first]}.clone()"}
    if call.constructor:
        placement = ", ".join(filter(None, ["device", call.module_dtype and str(call.module_dtype)]))
        module = f"{call.api}({_format_arguments(*call.constructor, names)}).to({placement})"
        lines.append(f"module = {module}{'.eval()' * (not call.is_training)}")
        expression = f"module({_format_arguments(call.args, call.kwargs, names)})"
    elif call.api.startswith("torch.Tensor."):
        arguments = _format_arguments(call.args[1:], call.kwargs, names)
        expression = f"{_format_value(first, names)}.{call.api.rpartition('.')[2]}({arguments})"
    else:
        expression = f"{call.api}({_format_arguments(call.args, call.kwargs, names)})"
    is_seeded = call.module_dtype or not all(operand.has_literal_values for operand in call.operands)
    return ["torch.manual_seed(0)"] * bool(is_seeded) + [*lines, f"result = {expression}"]


def _format_backward_lines(call: RecordedCall) -> list[str]:
    """Return the statements that run the backward pass of `call`, with a distinct weight for each element."""
    weights = "torch.linspace(1, 2, {0}.numel()).reshape({0}.shape).to(device, {0}.dtype)"
    if call.result_paths == ("",):
        return [f"result.backward({weights.format('result')})"]
    outputs = ", ".join(f"result{path}" for path in call.result_paths)
    return [
        f"outputs = [output for output in [{outputs}] if output.requires_grad]",
        f"torch.autograd.backward(outputs, [{weights.format('output')} for output in outputs])",
    ]


def _format_comparison(call: RecordedCall, check: Check) -> str:
    """Return the statements that raise if `actual` differs from `expected`."""
    if not check.tolerances:
        return "assert actual == expected"
    options = "rtol={:g}, atol={:g}, equal_nan=True".format(*check.tolerances)
    assertion = f"torch.testing.assert_close(actual, expected, {options}, check_device=False)"
    is_summarized = any(operand.tensor.numel() > MAX_LITERAL_ELEMENT_COUNT for operand in call.operands)
    if not is_summarized or check.expression.startswith("["):
        return assertion
    return (
        f"differs = ~torch.isclose(actual.cpu(), expected, {options})\n"
        'print("where they differ: expected", expected[differs], "actual", actual.cpu()[differs])\n' + assertion
    )


def format_script(call: RecordedCall, check: Check) -> str:
    """Return the script that runs `call` on both devices and applies `check`. `_format_value` may raise."""
    lines = _format_call_lines(call)
    if check.kind == "missing_error":
        statement = lines.pop().removeprefix("result = ")
        lines += ["try:", f"    {statement}", "except Exception as error:", "    return type(error).__name__"]
    elif ".grad" in check.expression:
        lines += _format_backward_lines(call)
    if check.expression == "result":
        lines[-1] = lines[-1].replace("result = ", "return ", 1)
    else:
        lines.append(f"return {check.expression}")
    module_name = call.api.rpartition(".")[0]
    is_imported = re.fullmatch(r"torch(\.(Tensor|nn|nn\.functional|linalg|fft|special))?", module_name)
    return _SCRIPT_TEMPLATE.format(
        imports="" if is_imported else f"\nimport {module_name}",
        body="\n".join(f"    {line}" for line in lines),
        comparison=_format_comparison(call, check),
    )
