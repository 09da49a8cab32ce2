"""`torch.npu` for the rehearsal device. Names, signatures and errors mirror torch_npu."""

from __future__ import annotations

import types
from typing import Any

import torch

from . import amp, devices, graphs, memory, random, streams  # noqa: F401
from .devices import *  # noqa: F403
from .graphs import *  # noqa: F403
from .memory import *  # noqa: F403
from .random import *  # noqa: F403
from .streams import *  # noqa: F403

config, conv, matmul = (types.SimpleNamespace() for _ in range(3))
"""Upstream patches set CANN options on these namespaces; the options have no effect."""


def _create_stub(value: object) -> Any:
    """Return a function that accepts any arguments and returns `value`."""
    return lambda *args, **kwargs: value


is_available, is_initialized, is_bf16_supported = (_create_stub(True) for _ in range(3))
init, _lazy_init, ipc_collect, use_compatible_impl = (_create_stub(None) for _ in range(4))
_is_in_bad_fork = _create_stub(False)
get_amp_supported_dtype = _create_stub([torch.float16, torch.bfloat16])


def __getattr__(name: str) -> Any:
    """Return `default_generators`, one for each device. Raises `AttributeError` for any other `name`."""
    if name != "default_generators":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return tuple(map(torch.ops.rehearsal.get_default_generator, range(devices.device_count())))


__all__ = ["config", "conv", "default_generators", "get_amp_supported_dtype", "init", "ipc_collect", "matmul"]  # noqa: F405
__all__ += ["is_available", "is_bf16_supported", "is_initialized", "use_compatible_impl"]
__all__ += [name for module in (devices, graphs, memory, random, streams) for name in module.__all__]
