"""Formats values as short Python literals for use in generated tests."""

from __future__ import annotations

import cmath
import collections
import contextlib
import enum
import inspect
import json
import math
import os
import platform
import re
import types
from typing import Any

import torch

from .executor import HELPER_MODULE_NAME, SNIPPET_MODULE_NAME
from .live_api import get_public_name

MAX_LITERAL_LENGTH = 260
MAX_ELEMENT_COUNT = 18
TO_DEVICE, TO_META = ".to(device_type)", '.to("meta")'
_HOST_NAME = re.escape(platform.node().partition(".")[0] or "cpu")
_HOST_NAME_PATTERN = rf"\b{_HOST_NAME}\b" if len(_HOST_NAME) > 5 else f"^{_HOST_NAME}$"  # a short one may be a word
_UNPORTABLE_TEXT = re.compile(
    rf"(?i)cpu|(?<![\w)/])/\w|://|0x[0-9a-f]{{6}}|\d{{7}}|{HELPER_MODULE_NAME}|{SNIPPET_MODULE_NAME}"
    rf"|{_HOST_NAME_PATTERN}"
    r"|\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d|(file|report) a bug"
)
"""Text that a test must not expect: a device, path, address, timestamp, module or host name, or an internal error."""
_DOWNCAST_DTYPES = {torch.float64: torch.float32, torch.complex128: torch.complex64}  # an NPU lacks the wider ones
_DEFAULT_DTYPES = (torch.float32, torch.int64, torch.bool, torch.complex64)
_REPR_TYPES = (bool, torch.dtype, torch.layout, torch.memory_format, torch.qscheme)


def quote_string(text: str) -> str:
    """Return a string literal for `text`, in double quotes if it is ASCII and contains none."""
    return repr(text) if '"' in text else json.dumps(text) if text.isascii() else ascii(text)


def format_literal(value: Any) -> str | None:
    """Return source for `value`, or None if it is too long, depends on the host, or has no literal form."""
    text = _format_value(value, 5)
    return text if text and len(text) <= MAX_LITERAL_LENGTH else None


def _format_value(value: Any, digits: int) -> str | None:
    """Return source for `value`, with floats rounded to `digits` significant digits. The total length is not limited.

    Return None if it has no literal form or public name, or is a long string or container. Also return None for what
    may depend on the host: a process ID, a finite int or float of magnitude 1e6 or more, or text such as a path.
    """
    if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
        class_name = get_public_name(type(value))
        return class_name and f"{class_name}.{value.name}"
    if value is None or value is Ellipsis or value is NotImplemented or isinstance(value, _REPR_TYPES):
        return repr(value)
    if type(value) is int:
        is_process_id = value > 16 and value in (os.getpid(), os.getppid())
        return repr(value) if abs(value) < 1e6 and not is_process_id else None  # larger ones are addresses and times
    if type(value) is float:
        if not math.isfinite(value):
            return f'float("{value}")'
        return repr(float(f"{value:.{digits}g}") + 0.0) if abs(value) < 1e6 else None
    if type(value) is complex:
        real, imaginary = (_format_value(part, digits) for part in (value.real, abs(value.imag)))
        return f"{real} {'-' if value.imag < 0 else '+'} {imaginary}j" if cmath.isfinite(value) else None
    if type(value) in (str, bytes):
        if len(value) > 90 or _UNPORTABLE_TEXT.search(str(value)):
            return None
        if type(value) is str:
            return quote_string(value)
        return repr(value) if b'"' in value else f'b"{repr(value)[2:-1]}"'
    if type(value) is types.GenericAlias:
        origin, *arguments = (_format_value(item, digits) for item in (value.__origin__, *value.__args__))
        return f"{origin}[{', '.join(map(str, arguments))}]" if origin and arguments and all(arguments) else None
    if value is collections.namedtuple:
        return "collections.namedtuple"
    if inspect.isroutine(value) and getattr(torch.Tensor, name := getattr(value, "__name__", ""), None) is value:
        return f"torch.Tensor.{name}"
    if isinstance(value, type) or inspect.isroutine(value):
        is_builtin = value in (int, float, bool, str, bytes, list, dict, tuple, set, frozenset)
        return value.__name__ if is_builtin else "type(None)" if value is type(None) else get_public_name(value)
    return _format_container(value, digits)


def _format_container(value: Any, digits: int) -> str | None:
    """Return source for a list, tuple, set, dict or `torch.Size`, with floats rounded to `digits` significant digits.

    A list of 0 to N-1 with more than 10 items becomes `list(range(N))`. Otherwise return None for another type, for
    more than 40 items, or if an item has no literal.
    """
    if type(value) is list and len(value) > 10 and set(map(type, value)) == {int} and value == list(range(len(value))):
        return f"list(range({len(value)}))"
    if type(value) not in (list, tuple, torch.Size, set, frozenset, dict) or len(value) > 40:
        return None
    parts = [_format_value(item, digits) for item in value]
    if isinstance(value, dict):
        items = [_format_value(item, digits) for item in value.values()]
        parts = [key and item and f"{key}: {item}" for key, item in zip(parts, items)]
    if None in parts:
        return None
    content = ", ".join(sorted(map(str, parts)) if isinstance(value, (set, frozenset)) else map(str, parts))
    if isinstance(value, tuple):
        return f"({content}{',' * (len(parts) == 1)})"
    if isinstance(value, list):
        return f"[{content}]"
    return f"{{{content}}}" if value or isinstance(value, dict) else "set()"


def format_tensor(tensor: Any, digits: int = 5) -> str | None:
    """Return a `torch.tensor(...)` expression for a dense `tensor`, with `digits` significant digits.

    Rounding noise around zero is written as zero. Return None if `tensor` is empty, has more than `MAX_ELEMENT_COUNT`
    elements, or has an element without a literal, such as 1e6.
    """
    if not 0 < tensor.numel() <= MAX_ELEMENT_COUNT:
        return None
    tensor = tensor.detach()
    if tensor.dtype in (torch.float32, torch.float64) and tensor.nan_to_num(0, 0, 0).abs().max() > 1e-2:
        tensor = tensor.masked_fill(tensor.abs() < 1e-6, 0)
    values = _format_value(tensor.tolist(), digits)
    dtype_argument = "" if tensor.dtype in _DEFAULT_DTYPES else f", dtype={tensor.dtype}"
    return values and f"torch.tensor({values}{dtype_argument})"


def format_range_tensor(shape: Any, dtype: Any = torch.float32, low: float = -1.0, high: float = 1.0) -> str | None:
    """Return source for a tensor of `shape` on the device under test, or None if it would be too large.

    Floating-point values are evenly spaced from `low` to `high`. Integers cycle from 0 to `high`, or at least to 1.
    """
    count = math.prod(shape)
    dtype = _DOWNCAST_DTYPES.get(dtype, dtype)
    if count == 0:
        return f"torch.empty({tuple(shape)}, dtype={dtype}){TO_DEVICE}"
    if count > 2000:
        return None
    if dtype.is_floating_point or dtype.is_complex:
        text = f"torch.linspace({low:.2g}, {high:.2g}, {count}{'' if dtype == torch.float32 else f', dtype={dtype}'})"
    else:
        conversion = "" if dtype == torch.int64 else f".to({dtype})"
        text = f"torch.arange({count}).remainder({max(int(high), 1) + 1}){conversion}"
    return text + ("" if len(shape) == 1 else f".reshape({', '.join(map(str, shape)) or '()'})") + TO_DEVICE


def format_input(value: Any) -> str | None:
    """Return source for an argument that approximates `value`, with its tensors on the device under test, or None.

    A small tensor is rounded to two digits, a larger one becomes a range between its extremes, and a sparse, nested or
    quantized one gives None. float64 and complex128 are downcast, and the device `cpu` becomes `device_type`.
    """
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            return None
        with contextlib.suppress(RuntimeError):
            if text := format_tensor(value.to(_DOWNCAST_DTYPES.get(value.dtype, value.dtype)), 2):
                return text + TO_DEVICE
            bounds = (value.min().item(), value.max().item()) if value.numel() else ()
            return format_range_tensor(value.shape, value.dtype, *bounds)
        return None
    if type(value) in (list, tuple) and any(isinstance(item, torch.Tensor) for item in value):
        parts = [format_input(item) for item in value]
        content = ", ".join(map(str, parts))
        return None if None in parts else f"[{content}]" if type(value) is list else f"({content},)"
    if isinstance(value, torch.dtype):
        return str(_DOWNCAST_DTYPES.get(value, value))
    return "device_type" if str(value) == "cpu" else format_literal(value)
