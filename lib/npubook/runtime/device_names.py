"""The names of the devices that tests can run on. This module is cheap to import."""

from typing import Literal, get_args

Device = Literal["cpu", "rehearsal", "npu", "cuda"]
DEVICE_CHOICES: tuple[str, ...] = ("auto", *get_args(Device))
"""The values of `--device`. `auto` selects an NPU if one works, otherwise the CPU."""
REHEARSAL_NOTICE = "[npubook] This is the rehearsal device, not an NPU."
"""Printed by each run on the rehearsal device, so that its log cannot be imported as that of an NPU."""
EmulationChoice = Literal["A2", "A3", "A5", "none"]
EMULATION_CHOICES = get_args(EmulationChoice)


def get_backend_name(device: str) -> str:
    """Return torch's device type for `device`. The rehearsal device registers itself as `npu`."""
    return "npu" if device == "rehearsal" else device
