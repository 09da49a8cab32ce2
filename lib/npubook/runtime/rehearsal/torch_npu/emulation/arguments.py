"""Decodes the description of an operator's arguments that `emulation.cpp` writes."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from .evaluation import UNKNOWN, TensorValue

Arguments = Mapping[str, Any]
"""The values that rules are evaluated on, by parameter name."""
# In the order of the enumerations in c10.
_LAYOUTS = ("strided", "sparse_coo", "sparse_csr", "_mkldnn", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged")
_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "tensor": lambda fields: TensorValue(fields[0], tuple(fields[1]), *fields[2:]),
    "number": lambda dtype: TensorValue(dtype, (), "cpu", is_wrapped=True),  # of unknown value
    "float": float.fromhex,
    "complex": lambda parts: complex(*map(float.fromhex, parts)),
    "layout": _LAYOUTS.__getitem__,
    "memory_format": _MEMORY_FORMATS.__getitem__,
}


def _decode_object(pairs: list[tuple[str, Any]]) -> Any:
    """Return the value of a JSON object, whose only key names its type. An empty object is unknown."""
    return _DECODERS[pairs[0][0]](pairs[0][1]) if pairs else UNKNOWN


_JSON_DECODER = json.JSONDecoder(object_pairs_hook=_decode_object, strict=False)


def decode_arguments(description: bytes) -> Arguments:
    """Return the arguments in `description`, the elements of a JSON array of alternating names and values."""
    items = _JSON_DECODER.decode(f"[{description.decode(errors='replace')}]")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in zip(items[::2], items[1::2])}
