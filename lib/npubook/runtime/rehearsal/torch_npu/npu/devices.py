"""Device selection and properties. The device count is the variable `NPUBOOK_REHEARSAL_CARDS`, by default 1."""

from __future__ import annotations

import os
import types
from typing import Any

import torch

from ..emulation import FAMILY
from ..kernels import library

__all__ = [
    "can_device_access_peer",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_sync_debug_mode",
    "set_device",
    "set_sync_debug_mode",
    "synchronize",
    "utilization",
]
_SOC_NAMES = {"A2": "Ascend910B3", "A3": "Ascend910_9391", "A5": "Ascend950DT"}
NAME = f"{_SOC_NAMES[FAMILY]} (rehearsal)" if FAMILY else "rehearsal"
"""Tests recognize a hardware family by the start of this name."""
TOTAL_MEMORY_BYTES = 2**32
_SYNC_DEBUG_MODES = ("default", "warn", "error")
_settings = {"sync_debug_mode": 0}


def device_count() -> int:
    """Return the number of devices."""
    return int(library.rehearsal_get_device_count())


def current_device() -> int:
    """Return the index of the calling thread's current device."""
    return int(library.rehearsal_get_device())


def get_device_index(value: Any) -> int:
    """Return the index of `value`: an integer, a device string, a `torch.device`, or None for the current device.

    Raises `ValueError` for a device of another type.
    """
    if isinstance(value, int):
        return value
    parsed_device = torch.device("npu" if value is None else value)
    if parsed_device.type != "npu":
        raise ValueError(f"Expected a npu device, but got: {parsed_device}")
    return current_device() if parsed_device.index is None else int(parsed_device.index)


def get_valid_index(value: Any, error_type: type[Exception] = AssertionError) -> int:
    """Return the index of the device `value`. Raises `error_type` if there is no such device."""
    index = get_device_index(value)
    if not 0 <= index < device_count():
        raise error_type(f"Invalid device id: the rehearsal device does not implement npu:{index}")
    return index


def set_device(device: Any) -> None:
    """Make `device` current, unless it is a negative index. Raises `RuntimeError` if there is no such device."""
    torch.ops.rehearsal.set_device(max(get_device_index(device), -1))


class device:
    """A context manager that switches the current device. A negative index keeps it."""

    def __init__(self, device: Any) -> None:
        """Store the index of `device`."""
        self.idx, self.prev_idx = get_device_index(device), -1

    def __enter__(self) -> None:
        """Switch to the device."""
        self.prev_idx = current_device() if self.idx >= 0 else -1
        set_device(self.idx)

    def __exit__(self, *exception_info: object) -> None:
        """Switch back to the previous device."""
        set_device(self.prev_idx)


class device_of(device):
    """A context manager that switches to the device of a tensor or storage."""

    def __init__(self, obj: Any) -> None:
        """Store the device index of `obj`, or -1 if it is not on an NPU."""
        super().__init__(obj.get_device() if obj.is_npu else -1)


def synchronize(device: Any = None) -> None:
    """Complete the pending work of all streams of `device`."""
    torch.ops.rehearsal.synchronize(get_device_index(device))


def get_device_properties(device_name: Any = None) -> Any:
    """Return the `name` and `total_memory` of the device `device_name`."""
    get_valid_index(device_name)
    return types.SimpleNamespace(name=NAME, total_memory=TOTAL_MEMORY_BYTES)


def get_device_name(device_name: Any = None) -> str:
    """Return the name of the device `device_name`."""
    return str(get_device_properties(device_name).name)


def get_device_capability(device: Any = None) -> tuple[int, ...] | None:
    """Return the version in `TORCH_NPU_DEVICE_CAPABILITY` as a tuple, or None if it is unset, as torch_npu does."""
    capability = os.environ.get("TORCH_NPU_DEVICE_CAPABILITY")
    return tuple(map(int, capability.split("."))) if capability else None


def can_device_access_peer(device_id: Any, peer_device_id: Any) -> bool:
    """Return whether `device_id` and `peer_device_id` are different devices."""
    return get_valid_index(device_id) != get_valid_index(peer_device_id)


def utilization(device: Any = None) -> int:
    """Return the utilization of `device` in percent, which is always 0."""
    get_valid_index(device)
    return 0


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """Store `debug_mode`, a name or its index, which has no effect. Raises `RuntimeError` for an unknown mode."""
    if debug_mode not in (*_SYNC_DEBUG_MODES, *range(len(_SYNC_DEBUG_MODES))):
        raise RuntimeError("invalid value of debug_mode, expected one of `default`, `warn`, `error`")
    _settings["sync_debug_mode"] = _SYNC_DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode


def get_sync_debug_mode() -> int:
    """Return the index of the mode that `set_sync_debug_mode` stored."""
    return _settings["sync_debug_mode"]
