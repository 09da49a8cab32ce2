"""Memory statistics and the caching allocator. Sizes are not rounded, and there is a single pool, `all`."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from ..kernels import Counter, library
from .devices import TOTAL_MEMORY_BYTES, device_count, get_valid_index

__all__ = [
    "caching_allocator_alloc",
    "caching_allocator_delete",
    "empty_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "host_empty_cache",
    "host_memory_stats",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_host_memory_stats",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]
_PINNED_INDEX = -1
_COUNTER_LABELS = {
    "allocation": "Allocations",
    "allocated_bytes": "Allocated memory",
    "reserved_bytes": "NPU reserved memory",
}
"""The name of each counter, in the order of `MemoryTracker::counters`, and its label in `memory_summary`."""
_fractions_by_index: dict[int, float] = {}
_blocks_by_address: dict[int, Any] = {}


def _get_counters(index: int) -> dict[str, Counter]:
    """Return the writable counters of the device `index`, or of the pinned memory for `_PINNED_INDEX`, by name."""
    counters = library.rehearsal_get_counters(index)
    return {name: counters[counter_index] for counter_index, name in enumerate(_COUNTER_LABELS)}


def _read_counters(index: int) -> dict[str, dict[str, int]]:
    """Return the fields of each counter of `_get_counters(index)`."""
    fields = [field[0] for field in Counter._fields_]
    return {name: {key: getattr(counter, key) for key in fields} for name, counter in _get_counters(index).items()}


def _reset_peaks(index: int) -> None:
    """Set the peak of each counter of `_get_counters(index)` to its current value."""
    for counter in _get_counters(index).values():
        counter.peak = counter.current


def _flatten_stats(stats: Mapping[str, Any]) -> dict[str, int]:
    """Return the leaves of the nested `stats` by their dotted keys, in sorted order."""
    items = []
    for key, value in stats.items():
        if isinstance(value, dict):
            items += [(f"{key}.{suffix}", leaf) for suffix, leaf in _flatten_stats(value).items()]
        else:
            items.append((key, value))
    return collections.OrderedDict(sorted(items))


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    """Return the statistics of `device` by counter, pool and field."""
    return {name: {"all": fields} for name, fields in _read_counters(get_valid_index(device, RuntimeError)).items()}


def memory_stats(device: Any = None) -> dict[str, int]:
    """Return the statistics of `device` by dotted key."""
    return _flatten_stats(memory_stats_as_nested_dict(device))


def host_memory_stats() -> dict[str, int]:
    """Return the statistics of the pinned memory by dotted key."""
    return _flatten_stats(_read_counters(_PINNED_INDEX))


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """Return a table of the statistics of `device`, which unless `abbreviated` has a row for the large pool too."""
    index = get_valid_index(device, RuntimeError)
    rows = [f"PyTorch NPU memory summary, device ID {index}"]
    for name, fields in _read_counters(index).items():
        labels = [_COUNTER_LABELS[name], *(() if abbreviated else ["      from large pool"])]
        rows += [" | ".join([label, *map(str, fields.values())]) for label in labels]
    return "".join(f"| {row} |\n" for row in rows)


def memory_allocated(device: Any = None) -> int:
    """Return the number of bytes currently allocated on `device`."""
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: Any = None) -> int:
    """Return the peak of `memory_allocated` since the last reset."""
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: Any = None) -> int:
    """Return the number of bytes allocated or cached on `device`."""
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: Any = None) -> int:
    """Return the peak of `memory_reserved` since the last reset."""
    return memory_stats(device)["reserved_bytes.all.peak"]


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """Return the free and the total bytes of `device`."""
    return max(TOTAL_MEMORY_BYTES - memory_reserved(get_valid_index(device)), 0), TOTAL_MEMORY_BYTES


def reset_peak_memory_stats(device: Any = None) -> None:
    """Reset each peak of `device` to the current value."""
    _reset_peaks(get_valid_index(device, RuntimeError))


def reset_peak_host_memory_stats() -> None:
    """Reset each peak of the pinned memory to the current value."""
    _reset_peaks(_PINNED_INDEX)


def reset_accumulated_memory_stats(device: Any = None) -> None:
    """Reset the `allocated` and `freed` totals of `device` to zero."""
    for counter in _get_counters(get_valid_index(device, RuntimeError)).values():
        counter.allocated = counter.freed = 0


def empty_cache() -> None:
    """Release the cached bytes of all devices."""
    for index in range(device_count()):
        library.rehearsal_empty_cache(index)


def host_empty_cache() -> None:
    """Release the cached bytes of the pinned memory."""
    library.rehearsal_empty_cache(_PINNED_INDEX)


def get_allocator_backend() -> str:
    """Return the name of the allocator."""
    return "native"


def caching_allocator_alloc(size: int, device: Any = None, stream: Any = None) -> int:
    """Allocate `size` bytes on `device`, and return their address. Raises `TypeError` for an invalid `stream`."""
    if not (stream is None or isinstance(stream, (int, torch.Stream))):
        raise TypeError("Invalid type for stream argument, must be `torch_npu.npu.Stream` or `int`")
    block = torch.empty(size, dtype=torch.uint8, device=f"npu:{get_valid_index(device, RuntimeError)}")
    _blocks_by_address[block.data_ptr()] = block
    return int(block.data_ptr())


def caching_allocator_delete(mem_ptr: int) -> None:
    """Free the block of `caching_allocator_alloc` at `mem_ptr`. Raises `RuntimeError` if there is none."""
    if _blocks_by_address.pop(mem_ptr, None) is None and mem_ptr:
        raise RuntimeError(f"invalid device pointer: {mem_ptr:#x}")


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    """Store `fraction` for `device`; it is not enforced. Raises `TypeError` or `ValueError` unless a float in 0..1."""
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if fraction < 0 or fraction > 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _fractions_by_index[get_valid_index(device, RuntimeError)] = fraction


def get_per_process_memory_fraction(device: Any = None) -> float:
    """Return the fraction that `set_per_process_memory_fraction` stored for `device`, or 1."""
    return _fractions_by_index.get(get_valid_index(device, RuntimeError), 1.0)


def _create_deprecated_alias(name: str, function: Any) -> Any:
    """Return the function `name`, which warns of its deprecation and calls `function`."""

    def call_replacement(device: Any = None) -> Any:
        """Emit a `DeprecationWarning`, and return the result of `function` for `device`."""
        warnings.warn(f"torch_npu.npu.{name} now calls {function.__name__}", DeprecationWarning, stacklevel=2)
        return function(device)

    return call_replacement


memory_cached = _create_deprecated_alias("memory_cached", memory_reserved)
max_memory_cached = _create_deprecated_alias("max_memory_cached", max_memory_reserved)
reset_max_memory_allocated = _create_deprecated_alias("reset_max_memory_allocated", reset_peak_memory_stats)
reset_max_memory_cached = _create_deprecated_alias("reset_max_memory_cached", reset_peak_memory_stats)
