"""Derives calls in which a tensor input has another size in one dimension, another rank, dtype or memory layout."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..api_body import ApiBody
from ..call_spec import CallSpec
from ..executor import SnippetEnvironment, SnippetExecutor
from ..inputs.combinations import interleave_groups
from ..literals import TO_DEVICE, format_range_tensor
from .values import iter_global_values

MAX_TENSOR_COUNT = 5
_PORTABLE_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8, torch.uint8)


def has_tensor_input(call: CallSpec) -> bool:
    """Return whether the source of `call` assigns a tensor from a factory function to an argument or the receiver."""
    names = "|".join(map(re.escape, [*call.argument_sources, *filter(None, [call.receiver])]))
    return bool(names and re.search(rf"(?m)^({names}) = torch\.(tensor|linspace|arange|empty)\(", call.source))


def list_named_dtypes(body: ApiBody) -> list[Any]:
    """Return the dtypes that `body` names and every device has, followed by a floating-point and an integer one."""
    named = (value for value in iter_global_values(body) if isinstance(value, torch.dtype))
    return [dtype for dtype in dict.fromkeys([*named, torch.float32, torch.int64]) if dtype in _PORTABLE_DTYPES]


def list_neighbour_shapes(shape: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the shapes that differ from `shape` by a larger dimension, by their rank, or by a dimension of 1 or 0."""

    def resize_dimension(index: int, size: int) -> tuple[int, ...]:
        """Return `shape` with `size` for the dimension `index`."""
        return (*shape[:index], size, *shape[index + 1 :])

    shapes = [resize_dimension(index, size + 1) for index, size in enumerate(shape)]
    shapes += [(), tuple(shape[1:]), (*shape, 2), (2, *shape)]
    shapes += [resize_dimension(index, size) for size in (1, 0) for index in range(len(shape))]
    return [item for item in dict.fromkeys(shapes) if item != tuple(shape)]


def _list_tensor_sources(shape: tuple[int, ...], dtype: Any, dtypes: Sequence[Any]) -> list[str]:
    """Return source for tensors that differ from one of `shape` and `dtype` in layout, shape, or by one of `dtypes`."""
    sources = [format_range_tensor(item, dtype) for item in list_neighbour_shapes(shape)]
    sources += (format_range_tensor(shape, item) for item in dtypes if item != dtype)
    if len(shape) > 1 and (source := format_range_tensor((*shape[:-2], shape[-1], shape[-2]), dtype)):
        sources.insert(0, source + (".t()" if len(shape) == 2 else ".transpose(-2, -1)"))
    elif len(shape) == 1 and (source := format_range_tensor((2 * shape[0],), dtype)):
        sources.insert(0, f"{source}[::2]")
    scalar = f"torch.tensor({'1.5' if dtype == torch.float32 else f'1, dtype={dtype}'}){TO_DEVICE}"
    return [scalar if ".reshape(())" in source else source for source in filter(None, sources)]


def _replace_tensor(call: CallSpec, name: str, source: str) -> CallSpec:
    """Return `call` with `source` for its argument or receiver `name`, in the setup if a variable holds it."""
    source = source if call.uses_device else source.replace(TO_DEVICE, "")
    variable = next((item.value for item in call.arguments or () if item.name == name), name)
    lines = [line for line in call.setup if re.search(rf"(?<![\w.]){re.escape(variable)}\b", line)]
    if len(lines) == 1 and lines[0].startswith(f"{variable} = "):
        return call.copy_with(setup=tuple(f"{variable} = {source}" if line in lines else line for line in call.setup))
    return call.bind_argument(name, source) if name in call.argument_names else call


def iter_tensor_edits(environment: SnippetEnvironment, call: CallSpec, dtypes: Sequence[Any]) -> Iterator[CallSpec]:
    """Yield copies of `call` with one dense tensor input replaced, and with all those of one shape and dtype replaced.

    The new tensor has a neighbouring shape, is not contiguous, or has one of `dtypes`. It runs the setup of `call`.
    """
    names_by_kind: dict[tuple[tuple[int, ...], Any], list[str]] = {}
    inputs = [*zip(call.argument_names, call.argument_sources), *[(call.receiver, call.receiver)] * bool(call.receiver)]
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        executor.run_lines(call.setup_lines)
        values = {str(name): executor.eval_expression(str(source)) for name, source in inputs}
        for name in [name for name, value in values.items() if type(value) is torch.Tensor][:MAX_TENSOR_COUNT]:
            if values[name].layout == torch.strided and values[name].dtype in (*_PORTABLE_DTYPES, torch.bool):
                names_by_kind.setdefault((tuple(values[name].shape), values[name].dtype), []).append(name)
    groups: list[list[CallSpec]] = []
    for kind, names in names_by_kind.items():
        sources = _list_tensor_sources(*kind, dtypes)
        groups += ([_replace_tensor(call, name, source) for source in sources] for name in names)
        if len(names) > 1:
            groups.append([call] * len(sources))
            for name in names:
                groups[-1] = [_replace_tensor(item, name, source) for item, source in zip(groups[-1], sources)]
    yield from (item for item in interleave_groups(groups) if item != call)
