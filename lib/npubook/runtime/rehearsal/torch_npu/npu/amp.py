"""`torch.npu.amp`: torch's mixed precision with the device type `npu`."""

from __future__ import annotations

from typing import Any

import torch


class autocast(torch.amp.autocast):  # type: ignore[misc]
    """`torch.autocast` for the rehearsal device."""

    def __init__(self, enabled: bool = True, dtype: Any = torch.float16, cache_enabled: bool = True) -> None:
        """Pass the options to `torch.autocast`."""
        super().__init__("npu", enabled=enabled, dtype=dtype, cache_enabled=cache_enabled)


class GradScaler(torch.amp.GradScaler):  # type: ignore[misc]
    """`torch.amp.GradScaler` for the rehearsal device."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        """Pass the options to `torch.amp.GradScaler`. Raises `NotImplementedError` unless `dynamic`."""
        if not dynamic:
            raise NotImplementedError("the rehearsal device does not implement dynamic=False")
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)


def custom_fwd(fwd: Any = None, *, cast_inputs: Any = None) -> Any:
    """Decorate the `forward` of an autograd function, as `torch.amp.custom_fwd` does."""
    return torch.amp.custom_fwd(fwd, device_type="npu", cast_inputs=cast_inputs)


def custom_bwd(bwd: Any) -> Any:
    """Decorate the `backward` of an autograd function, as `torch.amp.custom_bwd` does."""
    return torch.amp.custom_bwd(bwd, device_type="npu")
