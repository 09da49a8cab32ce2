"""Converts upstream's samples and the recipes' calls of an operator to calls with abstract tensors."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ..executor import SnippetExecutor
from ..inputs import samples as upstream_samples
from ..inputs.candidates import CallGenerator
from ..live_api import LiveApi, LiveParameter, Signature, find_signatures
from .calls import Argument, OperatorCall, TensorSpec, Value, format_number, iter_tensors
from .execution import get_dtype_name
from .traits import overwrites_indexed_elements

MAX_SAMPLE_COUNT = 150
_IGNORED_PARAMETERS = re.compile(r"requires_grad|layout|pin_memory|generator|names|cudnn_enabled|_.*")
_STRUCTURED_INTEGERS = re.compile(r"offset|length|pivot|sizes|section|repeats")
_SORTED_VALUES = re.compile(r"sorted_sequence|boundaries|bins")
_GENERIC_SHAPES = ((3, 5), (2, 4, 5), (2, 4, 6, 6), (2, 4, 3, 6, 6))


def is_module_api(api: LiveApi) -> bool:
    """Return whether `api` is a class of `torch.nn` that computes something itself, unlike a container."""
    is_module = api.is_constructor and not api.owner_class and issubclass(api.callee, torch.nn.Module)
    if not (is_module and getattr(torch.nn, api.short_name, None) is api.callee):
        return False
    return not re.search(r"container|parallel|module$", api.callee.__module__)


def find_op_infos(api: LiveApi, op_db: Sequence[Any]) -> list[Any]:
    """Return the OpInfos in `op_db` of the function, method or in-place form `api`."""
    name = re.sub(r"^torch\.(Tensor\.)?", "", api.name)
    names = {name, name if name.endswith("__") else name.removesuffix("_")}
    return [info for info in op_db if names.intersection([info.name, *(alias.name for alias in info.aliases)])]


class SampleConverter:
    """Builds calls of `api` from concrete arguments.

    Attributes:
        signatures: Those of the function, the method without its receiver, or the module's constructor.
        forward_parameters: Those of a module's forward pass.
    """

    def __init__(self, generator: CallGenerator) -> None:
        """Derive the form of the calls from the API of `generator`."""
        self.generator, self.api, self.signatures = generator, generator.api, generator.signatures
        self.form, self.function = "function", re.sub(r"^torch\.nn\.functional\.", "F.", self.api.name)
        self.forward_parameters: Signature = ()
        if self.api.is_constructor:
            self.form, self.function = "module", self.api.name.removeprefix("torch.")
            self.forward_parameters = find_signatures(self.api.callee.forward, "forward", is_method=True)[0]
        elif generator.has_receiver:
            self.form, self.function = "method" if self.api.is_callable else "property", self.api.short_name

    def build_call(self, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: Any) -> OperatorCall:
        """Return the call of a function or method with `args` and `kwargs`, whose operands have `dtype`.

        Raises `ValueError` if an argument has no source form.
        """
        receiver = [LiveParameter("input", "Tensor")] * (self.form != "function")
        signatures = [(*receiver, *signature) for signature in self.signatures or [()]]
        call = OperatorCall(self.function, self.form, self._convert_arguments(signatures, args, kwargs, dtype))
        if not call.tensors:
            call = call.bind_argument("dtype", "make.dtype").bind_argument("device", "make.device")
        return self._avoid_duplicate_indices(call)

    def build_module_call(self, constructor_input: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OperatorCall:
        """Return the call with `args` and `kwargs` of a module whose constructor gets `constructor_input`."""
        options = {name: value for name, value in constructor_input[1].items() if name not in ("device", "dtype")}
        converted = self._convert_arguments(self.signatures, constructor_input[0], options, torch.float32)
        arguments = tuple(Argument(item.name, item.value, item.by_keyword, True) for item in converted)
        arguments += self._convert_arguments([self.forward_parameters], args, kwargs, torch.float32)
        has_parameters = any(parameter.name == "device" for parameter in self.signatures[0])
        call = OperatorCall(self.function, self.form, arguments, has_parameters=has_parameters)
        return self._avoid_duplicate_indices(call)

    def _convert_arguments(
        self, signatures: Sequence[Signature], args: Sequence[Any], kwargs: Mapping[str, Any], dtype: Any
    ) -> tuple[Argument, ...]:
        """Return `args` and `kwargs` as arguments, named after the one of `signatures` that fits them best."""

        def count_mismatches(signature: Signature) -> int:
            """Return the number of arguments that `signature` lacks or has with another type."""
            names = [parameter.name for parameter in signature]
            pairs = ((item, value) for item, value in zip(signature, args) if item.annotation and value is not None)
            type_count = sum(("Tensor" in item.annotation) != _contains_tensor(value) for item, value in pairs)
            return (
                type_count
                + max(len(args) - sum(not item.is_keyword_only for item in signature), 0)
                + len(set(kwargs).difference(names[len(args) :]))
            )

        names = [item.name for item in min(signatures, key=count_mismatches) if not item.is_keyword_only]
        names = [name if name not in names[:index] else "other" for index, name in enumerate(names)]
        names += (f"arg{index}" for index in range(len(names), len(args)))
        arguments = [Argument(name, convert_value(name, value, dtype)) for name, value in zip(names, args)]
        for name, value in kwargs.items():
            if not _IGNORED_PARAMETERS.fullmatch(name):
                arguments.append(Argument(name, convert_value(name, value, dtype), by_keyword=True))
        return tuple(arguments)

    def _avoid_duplicate_indices(self, call: OperatorCall) -> OperatorCall:
        """Return `call` with distinct indices if it overwrites the indexed elements."""
        if not overwrites_indexed_elements(self.api.short_name):
            return call
        dim, spatial_rank = call.get_literal("dim"), re.search(r"(\d)d$", self.api.short_name)
        first_axis = f"-{spatial_rank[1]}" if spatial_rank else ""
        source = str(dim) if isinstance(dim, int) else f"lambda x: x.flatten({first_axis}).argsort().view_as(x)"

        def make_unique(_: int, spec: TensorSpec) -> TensorSpec:
            """Return `spec`, with distinct values if it is an index."""
            changes = {"bounds": (0, spec.bounds[1]), "unique_prepare": source, "hint": None}
            if len(spec.shape) == 1:
                changes["unique_prepare"] = "-1"
            return spec.copy_with(**changes) if spec.is_index else spec

        return call.map_tensors(make_unique)

    def iter_op_info_calls(self, infos: Sequence[Any]) -> Iterator[OperatorCall]:
        """Yield the calls of the first samples of `infos`, also with the first two arguments swapped for a wrapper."""
        for info in infos:
            with contextlib.suppress(Exception):
                cpu_dtypes = info.supported_dtypes("cpu")
                dtype = next(item for item in (torch.float32, torch.int64, torch.complex64) if item in cpu_dtypes)
                _reset_seeds()
                for sample in itertools.islice(info.sample_inputs("cpu", dtype), MAX_SAMPLE_COUNT):
                    args = [sample.input, *sample.args]
                    is_wrapped = getattr(info.op, "__name__", "") == "<lambda>" and self.form == "function"
                    for ordered_args in [args, *[[*args[1::-1], *args[2:]]] * is_wrapped]:
                        with contextlib.suppress(ValueError):
                            yield self.build_call(ordered_args, sample.kwargs, dtype)

    def iter_error_calls(self, infos: Sequence[Any]) -> Iterator[tuple[OperatorCall, str]]:
        """Yield the calls that upstream expects to raise, each with the pattern of its message."""
        for info in infos:
            with contextlib.suppress(Exception):
                _reset_seeds()
                for error_input in itertools.islice(info.error_inputs("cpu"), 30):
                    sample = error_input.sample_input
                    with contextlib.suppress(ValueError):
                        call = self.build_call([sample.input, *sample.args], sample.kwargs, torch.float32)
                        yield call, error_input.error_regex

    def iter_module_info_calls(self, module_db: Sequence[Any]) -> Iterator[OperatorCall]:
        """Yield the calls of the first samples of the API's ModuleInfo in `module_db`."""
        for info in (info for info in module_db if info.module_cls is self.api.callee):
            with contextlib.suppress(Exception):
                _reset_seeds()
                options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": True}
                for sample in info.module_inputs_func(info, **options)[:MAX_SAMPLE_COUNT]:
                    constructor, forward = sample.constructor_input, sample.forward_input
                    with contextlib.suppress(ValueError):
                        yield self.build_module_call(
                            (constructor.args, constructor.kwargs), forward.args, forward.kwargs
                        )

    def iter_recipe_calls(self, recorded_calls: list[upstream_samples.CallRecord]) -> Iterator[OperatorCall]:
        """Yield a unary and a binary call, and those from the docstring, `recorded_calls` and the recipes."""
        generator = self.generator
        specs = [
            *upstream_samples.build_docstring_calls(generator),
            *upstream_samples.build_recorded_calls(generator, [item for item in recorded_calls if not item["error"]]),
            *itertools.islice(generator.generate_calls(), 12 if self.form == "module" else MAX_SAMPLE_COUNT),
        ]
        if self.form != "module":
            operands = [torch.ones(3, 5)] * 2
            yield from (
                self.build_call(operands[:count], {}, torch.float32) for count in (1, 2)[: 1 + self.api.is_callable]
            )
        for spec in specs:
            with contextlib.suppress(Exception), SnippetExecutor(generator.environment) as executor:
                executor.run_lines(spec.setup_lines)
                pairs = list(zip(spec.arguments or (), map(executor.eval_expression, spec.argument_sources)))
                args = [executor.namespace[spec.receiver]] if spec.receiver else []
                args += (value for argument, value in pairs if not argument.by_keyword)
                kwargs = {argument.name: value for argument, value in pairs if argument.by_keyword}
                if self.form == "module":
                    yield from self._iter_forward_calls((args, kwargs))
                else:
                    dtypes = (value.dtype for value in args if isinstance(value, torch.Tensor))
                    yield self.build_call(args, kwargs, next(dtypes, torch.float32))

    def _iter_forward_calls(self, constructor_input: Any) -> Iterator[OperatorCall]:
        """Yield calls of the module with `constructor_input` whose required inputs have one of a few shapes."""
        names = [parameter.name for parameter in self.forward_parameters if parameter.default is None]
        sizes = [value for value in constructor_input[0][:1] if isinstance(value, int) and value < 64]
        shapes = [*_GENERIC_SHAPES, *((3, size, *tail) for size in sizes for tail in ((), (5,), (3, 5), (2, 3, 5)))]
        for shape, has_indices in itertools.product(shapes, (False, True)):
            args = [torch.linspace(-1, 1, math.prod(shape)).view(shape) for _ in names]
            yield self.build_module_call(
                constructor_input, [*args[:-1], args[-1].abs().long()] if has_indices else args, {}
            )


def _reset_seeds() -> None:
    """Seed the generators that upstream's samples use."""
    torch.default_generator.manual_seed(0)
    random.seed(0)


def _contains_tensor(value: Any) -> bool:
    """Return whether `value` is a tensor or a sequence with one."""
    return any(map(_contains_tensor, value)) if isinstance(value, (list, tuple)) else isinstance(value, torch.Tensor)


def convert_value(name: str, value: Any, dtype: Any) -> Value:
    """Return the abstract form of `value`, the argument `name` of a call whose operands have `dtype`.

    Raises `ValueError` if it has none.
    """
    if isinstance(value, torch.Tensor):
        return _convert_tensor(name, value.detach(), dtype)
    if isinstance(value, (list, tuple)):
        items = tuple(convert_value(name, item, dtype) for item in value)
        if len(items) > 12:
            raise ValueError(f"{name} has {len(items)} items")
        return items if any(iter_tensors(items)) else f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"
    if name == "device" or isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return "make.device"
    if isinstance(value, (torch.dtype, torch.memory_format)):
        return str(value)
    if type(value) is float:  # a multiple of 1/8 is exact in every dtype
        return format_number(round(value * 8) / 8 if len(repr(value)) > 8 and math.isfinite(value) else value)
    if value is None or value is Ellipsis or type(value) in (bool, int, str, slice):
        return repr(value).replace("'", '"')
    raise ValueError(f"{name} has the type {type(value).__name__}")


def _convert_tensor(name: str, tensor: Any, dtype: Any) -> TensorSpec:
    """Return the spec of `tensor`, the argument `name` of a call whose operands have `dtype`."""
    if tensor.is_sparse and tensor.dtype == dtype:  # with duplicate entries
        indices = f"make.index({tensor.dim()}, 8, high=3)"
        return TensorSpec((8,), template=f"torch.sparse_coo_tensor({indices}, {{}}, {(3,) * tensor.dim()})")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or name == "sorter":
        raise ValueError(f"{name} is not a plain tensor")
    spec = TensorSpec(tuple(tensor.shape), "" if tensor.dtype == dtype else get_dtype_name(tensor.dtype))
    if tensor.dtype == torch.bool or tensor.is_complex():
        return spec
    low, high = (tensor.min().item(), tensor.max().item()) if tensor.numel() else (0, 0)
    if spec.dtype and not tensor.is_floating_point():
        literal = TensorSpec(spec.shape, spec.dtype, data=str(tensor.tolist())) if 0 < tensor.numel() <= 12 else None
        if literal and _STRUCTURED_INTEGERS.search(name):
            return literal
        dtype_name = "" if spec.dtype == "int64" else spec.dtype
        return spec.copy_with(dtype=dtype_name, bounds=(min(low, 0), high + 1), is_index=True, hint=literal)
    if _SORTED_VALUES.fullmatch(name):
        return spec.copy_with(prepare="sort_rows")
    if name == "target" and low == -1 and (tensor.abs() == 1).all():
        return spec.copy_with(prepare="torch.sign", is_differentiable=False)
    if low >= 0 and tensor.numel():
        return spec.copy_with(hint=spec.copy_with(bounds=(0.1, 0.9) if high <= 1 else (1, 5)))
    return spec
