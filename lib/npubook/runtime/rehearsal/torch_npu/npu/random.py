"""The seeds and states of the default generators, of which each device has one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .devices import device_count, get_valid_index

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _get_generator(device: Any = None) -> Any:
    """Return the default generator of `device`. Raises `IndexError` if there is no such device."""
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return torch.ops.rehearsal.get_default_generator(get_valid_index(index, IndexError))


def manual_seed(seed: int) -> None:
    """Seed the current device's generator with `seed`."""
    _get_generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seed the generators of all devices with `seed`."""
    for index in range(device_count()):
        _get_generator(index).manual_seed(int(seed))


def seed() -> None:
    """Seed the current device's generator with a random value."""
    _get_generator().seed()


def seed_all() -> None:
    """Seed the generators of all devices with the same random value."""
    manual_seed_all(_get_generator(0).seed())


def initial_seed() -> Any:
    """Return the seed of the current device's generator."""
    return _get_generator().initial_seed()


def get_rng_state(device: Any = "npu") -> Any:
    """Return the state of the generator of `device` as a byte tensor."""
    return _get_generator(device).get_state()


def set_rng_state(new_state: Any, device: Any = "npu") -> None:
    """Set the state of the generator of `device` to `new_state`."""
    _get_generator(device).set_state(new_state)


def get_rng_state_all() -> list[Any]:
    """Return the generator state of each device."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Any]) -> None:
    """Set the generator state of each device from `new_states`."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
