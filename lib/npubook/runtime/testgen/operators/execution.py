"""Runs a call as its test file would, or in float64 as a reference, or while its operators are traced."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .calls import OperatorCall, format_call
from .harness import load_harness

Observation = dict[str, Any]
"""What `run_case` returns: `results`, `inputs`, `gradients` and `metadata`."""
MAX_OPERATOR_COUNT = 600
MAX_ELEMENT_COUNT = 400_000
FLOATS = ("float32", "float16", "bfloat16", "float64")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
COMPLEX = ("complex64", "complex128")
ALL_DTYPES = (*FLOATS, *INTEGERS, "bool", *COMPLEX)


def get_dtype_name(dtype: Any) -> str:
    """Return the name of `dtype` in the module `torch`."""
    return str(dtype).removeprefix("torch.")


def is_inexact(tensor: Any) -> bool:
    """Return whether `tensor` is a floating-point or complex tensor."""
    return isinstance(tensor, torch.Tensor) and (tensor.is_floating_point() or tensor.is_complex())


@functools.lru_cache(maxsize=64)
def compile_call(call: OperatorCall) -> Callable[[Any], Any]:
    """Return the function of the factory `make` that a table of cases has for `call`."""
    function: Callable[[Any], Any] = eval(f"lambda make: {format_call(call)}", load_harness())
    return function


def create_factory(dtype: str, device: str = "cpu", layout: str = "contiguous", backward: bool = False) -> Any:
    """Return the test file's `InputFactory` for the dtype named `dtype`."""
    return load_harness()["InputFactory"](device, getattr(torch, dtype), layout, backward)


def run_call(call: OperatorCall, make: Any) -> Observation:
    """Run `call` with inputs from the factory `make`."""
    observation: Observation = load_harness()["run_case"](compile_call(call), make)
    if any(result is NotImplemented for result in observation["results"]):
        raise TypeError(f"{call.function} does not support its operands")
    return observation


def _widen_dtype(dtype: Any) -> Any:
    """Return the widest dtype of the kind of `dtype`."""
    if dtype.is_complex or dtype.is_floating_point:
        return torch.complex128 if dtype.is_complex else torch.float64
    return dtype if dtype == torch.bool else torch.int64


class ReferenceFactory:
    """Creates the inputs of the factory `make`, converted to the widest dtype of their kind and then by `transform`."""

    def __init__(self, make: Any, transform: Callable[[Any], Any]) -> None:
        """Wrap `make`, whose `place` is replaced."""
        self._make, self._transform, self._place = make, transform, make.place
        self.dtype, make.place = _widen_dtype(make.dtype), self.place

    def __getattr__(self, name: str) -> Any:
        """Return the attribute `name` of the wrapped factory."""
        return getattr(self._make, name)

    def __call__(self, *shape: int, **options: Any) -> Any:
        """Return a widened tensor of the wrapped factory."""
        return self._make(*shape, **options)

    def place(self, values: Any, **options: Any) -> Any:
        """Return `values` as an input. Only integers that have another dtype than the one under test are unchanged."""
        if is_inexact(values) or values.dtype == self._make.dtype:
            values = self._transform(values.to(_widen_dtype(values.dtype)))
        return self._place(values, **options)

    def module(self, module: Any) -> Any:
        """Return `module` with the parameters that the wrapped factory gives it, widened."""
        input_count = len(self.inputs)
        for parameter in self._make.module(module).to(self.dtype).parameters():
            parameter.data = self._transform(parameter.data)
        self.inputs[input_count:] = module.state_dict().values()
        return module

    def lazy_module(self, module: Any) -> Any:
        """Return the lazy `module`, whose parameters are widened once they exist."""
        return type(self._make).lazy_module(self, module)


@functools.lru_cache(maxsize=16)
def _widen_dtype_arguments(call: OperatorCall) -> OperatorCall:
    """Return `call` with float64 instead of each argument that is a narrower floating-point dtype."""
    for argument in call.arguments:
        if argument.value in ("torch.float32", "torch.float16", "torch.bfloat16"):
            call = call.bind_argument(argument.name, "torch.float64")
    return call


def run_reference(call: OperatorCall, make: Any, transform: Callable[[Any], Any] | None = None) -> Observation:
    """Run `call` in float64 or int64 on the values that `make` creates, to which `transform` is applied.

    Uninitialized memory is filled with NaN, so that a result which depends on it differs from that of `run_call`.
    """
    torch.set_default_dtype(torch.float64)
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        return run_call(_widen_dtype_arguments(call), ReferenceFactory(make, transform or torch.clone))
    finally:
        torch._C._set_deterministic_algorithms(False)
        torch.set_default_dtype(torch.float32)


class WorkLimitError(Exception):
    """A traced call runs more than `MAX_OPERATOR_COUNT` operators, or has a tensor of over `MAX_ELEMENT_COUNT`."""


class CallTrace(TorchDispatchMode):  # type: ignore[misc]
    """The aten `operators` and the names of the torch `functions` that a call runs, apart from creating its inputs."""

    def __init__(self, call: OperatorCall, dtype: str, device: str = "cpu", is_limited: bool = False) -> None:
        """Run `call` on `device` with `dtype`. With `is_limited`, raise `WorkLimitError` if it is too expensive."""
        super().__init__()
        self.operators: list[Any] = []
        self.functions: list[str] = []
        self._is_limited, self._is_recording = is_limited, True
        make = create_factory(dtype, device)
        methods = {name: self._hide_calls(getattr(type(make), name)) for name in ("__call__", "module")}
        make.__class__ = type("TracedFactory", (type(make),), methods)
        with _FunctionRecorder(lambda name: self.functions.extend([name] * self._is_recording)), self:
            compile_call(call)(make)

    @property
    def is_pointwise(self) -> bool:
        """Whether the call computes something, and only with pointwise operators."""
        kernels = [operator for operator in self.operators if not operator.is_view]
        return bool(kernels) and all(torch.Tag.pointwise in operator.tags for operator in kernels)

    def _hide_calls(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Return the factory's `method`, wrapped so that nothing is recorded inside it."""

        def call_method(*args: Any, **kwargs: Any) -> Any:
            """Call `method`. Before a module is initialized, only its constructor has run, whose trace is discarded."""
            self._is_recording = False
            result = method(*args, **kwargs)
            if isinstance(result, torch.nn.Module):
                del self.operators[:], self.functions[:]
            self._is_recording = True
            return result

        return call_method

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Record and call `operator`."""
        self.operators += [operator] * self._is_recording
        result = operator(*args, **(kwargs or {}))
        sizes = [tensor.numel() for tensor in tree_leaves(result) if isinstance(tensor, torch.Tensor)]
        if self._is_limited and (len(self.operators) > MAX_OPERATOR_COUNT or max(sizes, default=0) > MAX_ELEMENT_COUNT):
            raise WorkLimitError
        return result


class _FunctionRecorder(TorchFunctionMode):  # type: ignore[misc]
    """Reports the name of each called torch function."""

    def __init__(self, record_name: Callable[[str], None]) -> None:
        """Store the callback `record_name`."""
        super().__init__()
        self._record_name = record_name

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Record and call `function`."""
        self._record_name(getattr(function, "__name__", ""))
        return function(*args, **(kwargs or {}))
