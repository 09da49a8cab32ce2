"""Streams and events. `StreamTracker` in `runtime.cpp` decides when their work is complete."""

from __future__ import annotations

import time
from typing import Any

import torch

from . import devices

__all__ = ["Event", "Stream", "StreamContext", "current_stream", "default_stream", "set_stream", "stream"]


class Stream(torch.Stream):  # type: ignore[misc]
    """A stream of the rehearsal device."""

    def __new__(cls, device: Any = None, priority: int = 0, **kwargs: int) -> Any:
        """Create a stream on `device`, or wrap the one with the `stream_id`, `device_index` and `device_type`."""
        if kwargs:
            return super().__new__(cls, **kwargs)
        return super().__new__(cls, torch.device("npu", devices.device(device).idx), priority=priority)

    def record_event(self, event: Any = None) -> Any:
        """Record `event`, or a new one, on this stream, and return it."""
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        """Order the later work of this stream after `event`."""
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        """Order the later work of this stream after the submitted work of `stream`."""
        self.wait_event(stream.record_event())


class Event(torch.Event):  # type: ignore[misc]
    """An event of the rehearsal device."""

    _is_timed = False
    _record_seconds: float | None = None

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
        """Create a `torch.Event` on the `npu` device with the given options."""
        event = super().__new__(cls, "npu", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)
        event._is_timed = enable_timing
        return event

    def record(self, stream: Any = None) -> None:
        """Record the event on `stream`, by default the current one."""
        super().record(stream or current_stream())
        self._record_seconds = time.perf_counter() if self._is_timed else None

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds until `end_event`. Raises `RuntimeError` unless both were recorded with timing.

        The inherited method of recent torch versions rejects a subclass as its argument.
        """
        if self._record_seconds is None or end_event._record_seconds is None:
            raise RuntimeError(
                "Both events must be recorded, with enable_timing=True, before calculating elapsed time."
            )
        return (end_event._record_seconds - self._record_seconds) * 1000

    def wait(self, stream: Any = None) -> None:
        """Order the later work of `stream`, by default the current one, after the event."""
        super().wait(stream or current_stream())


def current_stream(device: Any = None) -> Any:
    """Return the calling thread's current stream on `device`."""
    current = torch.accelerator.current_stream(devices.get_device_index(device))
    return Stream(stream_id=current.stream_id, device_index=current.device_index, device_type=current.device_type)


def default_stream(device: Any = None) -> Any:
    """Return the stream with ID 0 on `device`."""
    current = current_stream(device)
    return Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


def set_stream(stream: Any) -> None:
    """Make `stream` and its device current for the calling thread; None keeps the current stream."""
    if stream is not None:
        torch.accelerator.set_stream(stream)


class StreamContext:
    """A context manager that switches the current stream."""

    def __init__(self, stream_ctx: Any) -> None:
        """Store the stream `stream_ctx`; None keeps the current stream."""
        self.stream = stream_ctx
        self._previous_streams: list[Any] = []

    def __enter__(self) -> None:
        """Switch to the stream."""
        self._previous_streams = [current_stream(self.stream.device), current_stream()] if self.stream else []
        set_stream(self.stream)

    def __exit__(self, *exception_info: object) -> None:
        """Restore the current stream of the stream's device, and then that of the previous device."""
        for previous_stream in self._previous_streams:
            set_stream(previous_stream)


def stream(stream: Any) -> StreamContext:
    """Return a context manager inside which `stream` is current; None keeps the current stream."""
    return StreamContext(stream)
