"""Detects device operators that compute on the CPU without a warning.

Such a kernel copies its inputs to the host and its result back, both through the dispatcher. Only the two copy
operators are intercepted, on a dispatch key that PyTorch reserves for tests, so every other operator runs unchanged.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import itertools
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._dynamo

DISPATCH_KEY = "TESTING_ONLY_GenericMode"


class FallbackDetector:
    """Calls `on_fallback` with the operator's name, or None if it is unknown, for each CPU round trip in a kernel."""

    def __init__(self, device: str, on_fallback: Callable[[str | None], None]) -> None:
        """Prepare to detect kernels of the device type `device` that compute on the CPU; nothing is intercepted yet.

        `on_fallback` is called for each detection with the operator's name, or None if it is unknown.
        """
        self._device, self._on_fallback = device, on_fallback
        self._dispatch_key = torch._C._dispatch_key_parse(DISPATCH_KEY)
        self._call_site: object = None
        """The call whose kernel last copied device data to the host."""

    @property
    def is_intercepting(self) -> bool:
        """Whether the current thread is inside `intercept_copies` of any detector."""
        return bool(torch._C._dispatch_tls_is_dispatch_key_included(self._dispatch_key))

    @contextlib.contextmanager
    def intercept_copies(self) -> Iterator[None]:
        """Intercept the copies inside the block, on the current thread and on the autograd threads that work for it."""
        fallback_library, aten_library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
        fallback_library.fallback(torch.library.fallthrough_kernel, DISPATCH_KEY)
        for name in ("_to_copy", "copy_"):
            aten_library.impl(name, torch._dynamo.disable(functools.partial(self._handle_copy, name)), DISPATCH_KEY)
        # Operators such as `torch.cond` are dispatched in Python, where the library's fallthrough does not apply.
        torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(self._dispatch_key)
        for operator in torch._ops._higher_order_ops.values():
            operator.fallthrough(self._dispatch_key)
        with torch._C._IncludeDispatchKeyGuard(self._dispatch_key):
            yield

    def _handle_copy(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        """Run the aten copy operator `name` and return its result. Record the transfer if a kernel makes it.

        A copy outside a kernel clears the recorded call site. Kernel copies from tensor subclasses other than
        `Parameter` are ignored.
        """
        # The autograd kernel of the enclosing operator has excluded autograd; a copy made by the test has none.
        is_in_kernel = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality)
        key_set = torch._C.DispatchKeySet(self._dispatch_key)
        with torch._C._ExcludeDispatchKeyGuard(key_set), torch._C.DisableTorchFunction():
            result = getattr(torch.ops.aten, name).default(*arguments, **keywords)
            source = arguments[name == "copy_"]
            if not is_in_kernel:
                self._call_site = None
            elif type(source) in (torch.Tensor, torch.nn.Parameter):
                # torch_npu uploads a scalar operand with a non-blocking copy.
                is_blocking = not (keywords.get("non_blocking") or arguments[2:] == (True,))
                self._record_transfer(source.device.type, result.device.type, is_blocking)
        return result

    def _record_transfer(self, source: str, destination: str, is_blocking: bool) -> None:
        """Track a copy from the device type `source` to `destination`, if it is between the CPU and the device.

        A download stores the current call site. An upload from that call site that `is_blocking` clears it and calls
        `on_fallback`.
        """
        if {source, destination} != {"cpu", self._device}:
            return
        node, frame = torch._C._current_autograd_node(), _find_calling_frame()
        call_site = (node and (node.name(), node._sequence_nr()), frame and (id(frame), frame.f_code, frame.f_lasti))
        if destination == "cpu":
            self._call_site = call_site
        elif is_blocking and call_site == self._call_site:
            self._call_site = None
            self._on_fallback(node.name() if node else frame and _get_callee_name(frame))


def _find_calling_frame() -> types.FrameType | None:
    """Return the Python frame that called the operator, or None on an autograd thread."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "torch._dynamo.eval_frame"):
        frame = frame.f_back
    return frame


def _get_callee_name(frame: types.FrameType) -> str | None:
    """Return the attribute name that `frame` is calling, such as `add` for `torch.add(x, y)`, from its source code.

    Return None for a call of a plain name, or if the source does not parse. Before Python 3.11, the whole line is
    parsed and must contain exactly one call.
    """
    positions = getattr(inspect.getframeinfo(frame, 0), "positions", None)
    if positions and positions.col_offset is not None:
        numbers = range(positions.lineno, positions.end_lineno + 1)
        lines = [linecache.getline(frame.f_code.co_filename, number).encode() for number in numbers]
        lines[-1] = lines[-1][: positions.end_col_offset]
        code = b"".join(lines)[positions.col_offset :].decode(errors="replace")
    else:
        code = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    try:
        calls = (node.func for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call))
    except SyntaxError:
        return None
    callees = list(itertools.islice(calls, 1 if positions else 2))
    return getattr(callees[0], "attr", None) if len(callees) == 1 else None
