"""Graph capture: a dispatch mode records the calling thread's operators, and a replay repeats them on their tensors."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

from . import streams

__all__ = ["NPUGraph", "graph", "graph_pool_handle", "is_current_stream_capturing", "make_graphed_callables"]
_pool_ids = itertools.count(1)


class _CaptureMode(TorchDispatchMode):  # type: ignore[misc]
    """Records each operator that is not a view in `calls`, as its overload, arguments and result."""

    def __init__(self) -> None:
        """Start with no calls, on the current stream."""
        super().__init__()
        self.stream = streams.current_stream()
        self.calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Record `operator` and return its result. As in a real capture, an in-place operator is not executed."""
        kwargs = kwargs or {}
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        is_in_place = operator._schema.name.endswith("_") and isinstance(args[0], torch.Tensor)
        result = args[0] if is_in_place else operator(*args, **kwargs)
        self.calls.append((operator, args, kwargs, result))
        return result


def graph_pool_handle() -> tuple[int, int]:
    """Return the ID of a new memory pool."""
    return 0, next(_pool_ids)


def is_current_stream_capturing() -> bool:
    """Return whether the calling thread is capturing a graph on its current stream."""
    modes = (mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, _CaptureMode))
    return any(mode.stream == streams.current_stream() for mode in modes)


def make_graphed_callables(
    callables: Any, sample_args: Any, num_warmup_iters: int = 3, allow_unused_input: bool = False, pool: Any = None
) -> Any:
    """Return `callables`, one callable or a tuple of them, without capturing: their results are the same."""
    return callables


class NPUGraph:
    """A sequence of captured operators."""

    def __init__(self) -> None:
        """Start without a capture."""
        self._mode: Any = None
        self._pool: Any = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        """Start capturing, with the memory `pool` or a new one. Raises `RuntimeError` on the default stream."""
        if streams.current_stream() == streams.default_stream():
            raise RuntimeError("NPU graphs must be captured on a non-default stream.")
        self._mode, self._pool = _CaptureMode(), pool or graph_pool_handle()
        self._mode.__enter__()

    def capture_end(self) -> None:
        """Stop capturing."""
        self._mode.__exit__(None, None, None)

    def _check_captured(self, method_name: str) -> None:
        """Raise `RuntimeError`, naming `method_name`, if there is no finished capture."""
        if self._mode is None or self._mode in _get_current_dispatch_mode_stack():
            raise RuntimeError(f"Called NPUGraph::{method_name} without a preceding successful capture.")

    def replay(self) -> None:
        """Execute the captured operators, and write their results into the captured tensors."""
        self._check_captured("replay")
        with torch.no_grad():
            for operator, args, kwargs, result in self._mode.calls:
                for target, value in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs))):
                    if isinstance(target, torch.Tensor) and target is not value:
                        target.copy_(value)

    def reset(self) -> None:
        """Discard the capture."""
        self._mode = None

    def pool(self) -> Any:
        """Return the ID of the capture's memory pool."""
        self._check_captured("pool")
        return self._pool


class graph:
    """A context manager that captures a graph."""

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: Any = None,
        stream: Any = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        """Prepare to capture into `npu_graph` with the memory `pool`, on `stream` or a new stream."""
        self.npu_graph, self.pool = npu_graph, pool
        self.stream_ctx = streams.stream(stream or streams.Stream())

    def __enter__(self) -> None:
        """Switch to the stream, and start capturing."""
        self.stream_ctx.__enter__()
        self.npu_graph.capture_begin(self.pool)

    def __exit__(self, *exception_info: object) -> None:
        """Stop capturing, and switch back to the previous stream."""
        self.npu_graph.capture_end()
        self.stream_ctx.__exit__(*exception_info)
