"""The tensor arguments of a recorded call: their copies on the CPU, their slices, and their source code."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

MAX_LITERAL_ELEMENT_COUNT = 120


@dataclass(frozen=True, eq=False)
class Operand:
    """A dense tensor argument."""

    tensor: Any
    """A CPU tensor with the argument's values, strides and storage offset, without its conjugate or negative bit."""
    is_on_device: bool = True
    requires_grad: bool = False
    view_suffix: str = ""
    """The method call that sets the argument's conjugate or negative bit."""

    @classmethod
    def from_tensor(cls, tensor: Any) -> Operand:
        """Copy `tensor`. Raises `TypeError` if it is not a plain dense tensor."""
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
            raise TypeError(f"a tensor with the layout {tensor.layout} cannot be written as source")
        suffix = ".conj()" if tensor.is_conj() else "._neg_view()" if tensor.is_neg() else ""
        values = tensor.detach().cpu()
        values = values.resolve_conj().conj_physical() if tensor.is_conj() else -values if tensor.is_neg() else values
        copy = _create_strided_copy(values, tensor.stride(), tensor.storage_offset())
        return cls(copy, not tensor.is_cpu, tensor.requires_grad, suffix)

    @property
    def is_plain(self) -> bool:
        """Whether the tensor is contiguous and starts its storage."""
        return self.tensor.is_contiguous() and not self.tensor.storage_offset()

    @property
    def has_literal_values(self) -> bool:
        """Whether `format_source` gives the tensor's own values, and not random ones of the same range."""
        return len(self._get_storage()) <= MAX_LITERAL_ELEMENT_COUNT

    def replace_values(self, values: Any) -> Operand:
        """Return an operand with `values`, of the same rank, and with the same order of dimensions, gaps and offset."""
        old, strides, old_extent, extent = self.tensor, [0] * values.dim(), 1, 1
        for dim in sorted(range(old.dim()), key=lambda dim: (old.stride(dim), -dim)):
            if old.stride(dim):
                strides[dim] = extent * (2 if old.stride(dim) > old_extent and old.size(dim) > 1 else 1)
                old_extent, extent = old.stride(dim) * max(old.size(dim), 1), strides[dim] * max(values.size(dim), 1)
        return replace(self, tensor=_create_strided_copy(values, strides, min(old.storage_offset(), 1)))

    def make_contiguous(self) -> Operand:
        """Return an operand with the same values in a plain tensor."""
        return replace(self, tensor=self.tensor.clone(memory_format=torch.contiguous_format))

    def _get_storage(self) -> Any:
        """Return the whole storage of the tensor as a 1-D tensor."""
        return torch.empty(0, dtype=self.tensor.dtype).set_(self.tensor.untyped_storage())

    def format_source(self) -> str:
        """Return the expression of the argument, which reads the variable `device`."""
        tensor, layout = self.tensor, ""
        order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
        if self.is_plain:
            values = tensor
        elif tensor.permute(order).is_contiguous() and not tensor.storage_offset():
            values, layout = (
                tensor.permute(order),
                f".permute({', '.join(str(order.index(dim)) for dim in sorted(order))})",
            )
        else:
            values, layout = (
                self._get_storage(),
                f".as_strided({tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()})",
            )
        source = _format_literal(values) if self.has_literal_values else _format_random_values(values)
        return (
            source
            + ".to(device)" * self.is_on_device
            + layout
            + self.view_suffix
            + ".requires_grad_()" * self.requires_grad
        )


def _create_strided_copy(values: Any, strides: Any, offset: int) -> Any:
    """Return a CPU tensor with `values`, `strides` and the storage `offset`. Its storage is zero elsewhere."""
    extent = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, strides)) if values.numel() else 0
    copy = torch.zeros(offset + extent, dtype=values.dtype).as_strided(values.shape, tuple(strides), offset)
    distinct_elements = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[distinct_elements] = values[distinct_elements]
    return copy


def format_number(number: Any, dtype: Any = None) -> str:
    """Return the shortest source of the Python `number` that gives the same value in the floating-point `dtype`."""
    if isinstance(number, complex):
        return f"complex({format_number(number.real, dtype)}, {format_number(number.imag, dtype)})"
    if not isinstance(number, float):
        return repr(number)
    if not math.isfinite(number):
        return f'float("{number}")'
    candidates = (float(f"{number:.{digit_count}g}") for digit_count in range(1, 10) if dtype)
    return repr(next((item for item in candidates if torch.tensor(item, dtype=dtype).item() == number), number))


def _format_literal(tensor: Any) -> str:
    """Return the expression of a contiguous CPU tensor that equals `tensor`."""

    def format_nested(value: Any) -> str:
        """Return the source of the number or nested list `value`."""
        return (
            f"[{', '.join(map(format_nested, value))}]"
            if isinstance(value, list)
            else format_number(value, tensor.dtype)
        )

    if not tensor.numel():
        return f"torch.empty({tuple(tensor.shape)}, dtype={tensor.dtype})"
    return f"torch.tensor({format_nested(tensor.tolist())}, dtype={tensor.dtype})"


def _format_random_values(tensor: Any) -> str:
    """Return the expression of a random CPU tensor with the shape, dtype and finite range of `tensor`."""
    shape, dtype = tuple(tensor.shape), tensor.dtype
    if tensor.is_complex():
        return f"torch.randn({shape}, dtype={dtype})"
    if not tensor.is_floating_point():
        return f"torch.randint({int(tensor.min())}, {min(int(tensor.max()) + 1, 2**63 - 1)}, {shape}).to({dtype})"
    finite = tensor.float().nan_to_num(0, 0, 0)
    return f"torch.empty({shape}).uniform_({finite.min():.3g}, {finite.max():.3g}).to({dtype})"
