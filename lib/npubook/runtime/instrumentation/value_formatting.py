"""Formats observed values and calls as text that is the same in every run and on every host."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping

import torch

SCRIPT_MODULE_NAME = "observed_script"
SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
MAX_LITERAL_LENGTH = 40
MAX_ELEMENT_COUNT = 16


def is_reproducible(text: str) -> bool:
    """Return whether `text` is free of memory addresses, object IDs, timestamps and paths of this host."""
    directories = (os.getcwd(), tempfile.gettempdir() + os.sep, os.path.dirname(os.path.dirname(torch.__file__)))
    return not (re.search(r"0x[0-9a-f]{6}|(?<![\d.])\d{10}", text) or any(path in text for path in directories))


def get_type_name(value: object) -> str:
    """Return the name of the class of `value`, `None` for None, and the empty string for an object of the test."""
    if type(value).__module__ in (SCRIPT_MODULE_NAME, "unittest.mock"):
        return ""
    return "None" if value is None else type(value).__name__


def _format_tensor(tensor: torch.Tensor, is_literal: bool) -> str:
    """Return a placeholder with the dtype, layout and shape of `tensor`; with `is_literal`, a small one's literal."""
    is_dense = tensor.layout == torch.strided and tensor.device.type == "cpu" and not tensor.is_quantized
    if not (is_literal and is_dense and 0 < tensor.numel() <= MAX_ELEMENT_COUNT):
        traits = (tensor.dtype,) if tensor.layout == torch.strided else (tensor.dtype, tensor.layout)
        return f"<{' '.join(str(trait).removeprefix('torch.') for trait in traits)} Tensor {list(tensor.shape)}>"
    values = re.sub(r"(\.\d{2})\d+", r"\1", repr(tensor.tolist()))
    is_inferred = tensor.dtype in (torch.float32, torch.int64, torch.bool)
    return f"torch.tensor({values})" if is_inferred else f"torch.tensor({values}, dtype={tensor.dtype})"


def format_value(value: object, has_tensor_literals: bool = False) -> str:
    """Return the literal of a short plain `value`, or else a placeholder such as `<Node>`."""
    if isinstance(value, torch.Tensor) and type(value) is torch.Tensor and not value.is_nested:
        return _format_tensor(value, has_tensor_literals)
    if isinstance(value, (list, tuple)) and len(value) < 8:
        items = ", ".join(format_value(item, has_tensor_literals) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    text = repr(value) if isinstance(value, SCALAR_TYPES) else ""
    text = f"torch.{text}" if isinstance(value, torch.device) else text
    is_usable = 0 < len(text) <= MAX_LITERAL_LENGTH and is_reproducible(text)
    return text if is_usable else f"<{get_type_name(value) or 'object'}>"


def format_program(api: str, receiver: object, arguments: Mapping[int | str, object], kind: str) -> str:
    """Return a program that calls `api`, or reads it if `kind` is `property`; empty unless all values have literals.

    `receiver` is None unless `api` is a member of its class. `arguments` are by position or keyword.
    """
    texts = (f"{key}=" * isinstance(key, str) + format_value(value, True) for key, value in arguments.items())
    callee = api if receiver is None else f"{format_value(receiver, True)}.{api.rpartition('.')[2]}"
    expression = callee if kind == "property" else f"{callee}({', '.join(texts)})"
    return "" if "<" in expression or kind in ("attribute", "class") else f"import torch\n{expression}"
