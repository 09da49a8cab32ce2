"""A call of an operator with abstract tensor arguments, and its source in a table of cases."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Union

Bounds = tuple[float, float]
Shape = tuple[int, ...]
DEFAULT_BOUNDS: Bounds = (-4, 5)


@dataclass(frozen=True)
class TensorSpec:
    """A tensor that the test file's `InputFactory` creates."""

    shape: Shape
    dtype: str = ""
    """The name of a fixed dtype; empty if the tensor has the dtype under test."""
    bounds: Bounds = DEFAULT_BOUNDS
    scale: float = 1
    special: str = ""
    """The source of the list of values that replace every third element."""
    prepare: str = ""
    """The source of a function that is applied to the values, for example to sort them."""
    is_index: bool = False
    unique_prepare: str = ""
    """How duplicate indices are avoided if `bounds` has too few values: a `prepare`, or the axis of a permutation."""
    data: str = ""
    """The source of literal values, which replace the generated ones."""
    layout: str = ""
    is_on_cpu: bool = False
    is_differentiable: bool = True
    expanded_axis: int | None = None
    """The axis along which the tensor has stride 0."""
    template: str = "{}"
    """The expression around the tensor, such as `{}.conj()`."""
    hint: TensorSpec | None = field(default=None, compare=False)
    """A spec whose values are closer to those of the sample from which this one was derived."""

    def copy_with(self, **changes: Any) -> TensorSpec:
        """Return a copy with the fields in `changes` replaced."""
        return replace(self, **changes)

    @property
    def element_count(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def is_operand(self) -> bool:
        """Whether the tensor has generated values of the dtype under test."""
        return not (self.dtype or self.data or self.is_index)


Value = Union[TensorSpec, str, tuple["Value", ...]]
"""A tensor, the source of any other value, or a sequence that contains tensors."""


@dataclass(frozen=True)
class Argument:
    """One argument, with the `name` of its parameter."""

    name: str
    value: Value
    by_keyword: bool = False
    is_for_constructor: bool = False
    """Whether a module's constructor gets the argument, and not its forward pass."""

    @property
    def literal(self) -> Any:
        """The Python value of a literal argument, or `NotImplemented` for any other."""
        try:
            return ast.literal_eval(self.value) if isinstance(self.value, str) else NotImplemented
        except (ValueError, SyntaxError):
            return NotImplemented


@dataclass(frozen=True)
class OperatorCall:
    """A call. `form` is `function` or `module`, or else `method` or `property` of the first argument."""

    function: str
    form: str
    arguments: tuple[Argument, ...]
    wrapper: str = "{}"
    """The expression around the call, which removes the unspecified part of its result."""
    is_eval: bool = False
    """Whether a module is in evaluation mode."""
    has_parameters: bool = False
    """Whether a module can have parameters or buffers, which the factory must initialize and move."""

    def copy_with(self, **changes: Any) -> OperatorCall:
        """Return a copy with the fields in `changes` replaced."""
        return replace(self, **changes)

    @property
    def named_tensors(self) -> list[tuple[str, TensorSpec]]:
        """Each tensor with the name of its parameter, in order."""
        return [(argument.name, spec) for argument in self.arguments for spec in iter_tensors(argument.value)]

    @property
    def tensors(self) -> list[TensorSpec]:
        """The tensors, in order."""
        return [spec for _, spec in self.named_tensors]

    @property
    def operand_indices(self) -> list[int]:
        """The indices in `tensors` of the operands, except `out` and those of a module's constructor."""
        skipped_names = {"out", *(argument.name for argument in self.arguments if argument.is_for_constructor)}
        pairs = enumerate(self.named_tensors)
        return [index for index, (name, spec) in pairs if spec.is_operand and name not in skipped_names]

    @property
    def primary(self) -> TensorSpec | None:
        """The first operand, or else the first tensor, or None if there is none."""
        tensors = self.tensors
        return tensors[next(iter(self.operand_indices), 0)] if tensors else None

    def get_argument(self, name: str) -> Argument | None:
        """Return the argument of the parameter `name`, or None."""
        return next((argument for argument in self.arguments if argument.name == name), None)

    def get_literal(self, name: str) -> Any:
        """Return the literal value of the argument `name`, or `NotImplemented`."""
        argument = self.get_argument(name)
        return argument.literal if argument else NotImplemented

    def bind_argument(self, name: str, value: Value, is_for_constructor: bool = False) -> OperatorCall:
        """Return a copy in which the argument `name` is `value`. A new argument is passed by keyword."""
        if self.get_argument(name) is None:
            return self.copy_with(arguments=(*self.arguments, Argument(name, value, True, is_for_constructor)))
        arguments = (replace(item, value=value) if item.name == name else item for item in self.arguments)
        call = self.copy_with(arguments=tuple(arguments))
        if name == "dim" and isinstance(value, str):
            indices = [index for index, spec in enumerate(call.tensors) if spec.unique_prepare and len(spec.shape) > 1]
            return call.update_tensors(indices, unique_prepare=value)
        return call

    def map_tensors(self, transform: Callable[[int, TensorSpec], Value]) -> OperatorCall:
        """Return a copy with each tensor replaced by `transform(index, tensor)`, where `index` is that in `tensors`."""
        indices = iter(range(len(self.tensors)))

        def map_value(value: Value) -> Value:
            """Return `value` with its tensors transformed."""
            if isinstance(value, tuple):
                return tuple(map(map_value, value))
            return value if isinstance(value, str) else transform(next(indices), value)

        return self.copy_with(arguments=tuple(replace(item, value=map_value(item.value)) for item in self.arguments))

    def update_tensors(self, indices: list[int], **changes: Any) -> OperatorCall:
        """Return a copy in which the tensors at `indices` have the fields in `changes`."""
        return self.map_tensors(lambda index, spec: spec.copy_with(**changes) if index in indices else spec)

    def replace_tensor(self, index: int, value: Value) -> OperatorCall:
        """Return a copy with `value` instead of the tensor at `index`."""
        return self.map_tensors(lambda other_index, spec: value if other_index == index else spec)


def iter_tensors(value: Value) -> Iterator[TensorSpec]:
    """Yield the tensors in `value`."""
    if isinstance(value, TensorSpec):
        yield value
    for item in value if isinstance(value, tuple) else ():
        yield from iter_tensors(item)


def format_number(number: float) -> str:
    """Return short source for `number`, with a large power of two written as one."""
    if isinstance(number, int) and number > 1 << 16 and math.log2(number).is_integer():
        return f"2**{int(math.log2(number))}"
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", f"{number:.0e}" if abs(number) in (1e4, 1e6, 1e15) else repr(number))


def format_tensor(spec: TensorSpec, default_bounds: Bounds) -> str:
    """Return the source that creates `spec` with the factory `make`, whose default range is `default_bounds`."""
    sizes = [1 if axis == spec.expanded_axis else size for axis, size in enumerate(spec.shape)]
    function, fields = "make.index" if spec.is_index else "make", list(map(str, sizes))
    if spec.data:
        dtype_option = f", dtype=torch.{spec.dtype}" * (spec.dtype not in ("", "int64"))
        function, fields = "make.place", [f"torch.tensor({spec.data}{dtype_option})"]
    elif spec.unique_prepare.lstrip("-").isdigit() and spec.element_count > spec.bounds[1]:
        function, fields = "make.permutation", [*fields, f"dim={spec.unique_prepare}"]
    elif spec.unique_prepare and spec.element_count > spec.bounds[1]:
        fields.append(f"prepare={spec.unique_prepare}")
    elif spec.dtype == "bool":
        function = "make.mask"
    else:
        limits = zip(("low", "high"), spec.bounds, (0, None) if spec.is_index else default_bounds)
        fields += (f"{name}={format_number(bound)}" for name, bound, default in limits if bound != default)
    options = {
        "dtype": spec.dtype not in ("", "bool") and not spec.data and f"torch.{spec.dtype}",
        "scale": spec.scale != 1 and format_number(spec.scale),
        "special": spec.special,
        "prepare": spec.prepare,
        "layout": spec.layout and f'"{spec.layout}"',
        "device": spec.is_on_cpu and '"cpu"',
        "grad": not spec.is_differentiable and "False",
    }
    fields += (f"{name}={source}" for name, source in options.items() if source)
    expansion = "" if spec.expanded_axis is None else f".expand({', '.join(map(str, spec.shape))})"
    return spec.template.replace("{}", f"{function}({', '.join(fields)}){expansion}")


def format_value(value: Value, default_bounds: Bounds = DEFAULT_BOUNDS) -> str:
    """Return the source of `value`."""
    if isinstance(value, tuple):
        return f"({', '.join(format_value(item, default_bounds) for item in value)}{',' * (len(value) == 1)})"
    return value if isinstance(value, str) else format_tensor(value, default_bounds)


def _join_arguments(arguments: Iterable[Argument], default_bounds: Bounds) -> str:
    """Return the source of `arguments`, separated by commas."""
    return ", ".join(f"{item.name}=" * item.by_keyword + format_value(item.value, default_bounds) for item in arguments)


def format_constructor(call: OperatorCall, default_bounds: Bounds = DEFAULT_BOUNDS) -> str:
    """Return the source that constructs the module of `call`."""
    arguments = _join_arguments((item for item in call.arguments if item.is_for_constructor), default_bounds)
    return f"{call.function}({arguments}){'.eval()' * call.is_eval}"


def format_call(call: OperatorCall, default_bounds: Bounds = DEFAULT_BOUNDS) -> str:
    """Return the source of `call`, in which `make` is a factory whose default range is `default_bounds`."""
    source, arguments = call.function, [item for item in call.arguments if not item.is_for_constructor]
    if call.form == "module":
        source = format_constructor(call, default_bounds)
        source = f"make.{'lazy_' * ('.Lazy' in call.function)}module({source})" if call.has_parameters else source
    elif call.form != "function":
        receiver = format_value(arguments.pop(0).value, default_bounds)
        source = f"({receiver}).{source}" if ":=" in receiver else f"{receiver}.{source}"
    if call.form != "property":
        source += f"({_join_arguments(arguments, default_bounds)})"
    return call.wrapper.replace("{}", source)
