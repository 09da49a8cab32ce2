"""Records the receivers, arguments and results at selected lines of a test file.

The lines are rewritten in memory, since a profiler would not see native getters.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from ..introspection import get_qualified_name
from ..protocol import ObservedReceiver
from .rewriting import get_identifier, wrap_in_hook
from .value_formatting import is_reproducible

HOOK_NAME = "__npubook__"
"""The global variable through which rewritten code reaches the `CallRecorder`."""
MAX_CALL_COUNT = 6
"""The number of distinct calls to keep for one site in one test. Unusual calls can double it."""
_MAX_INSPECTED_CALL_COUNT = 200
_MAX_CHECKED_LENGTH = 1000
CallRecords = tuple[list[ObservedReceiver], list[dict[str, Any]]]
"""The `receivers` and `calls` of an `ObservedTest`."""


def _wrap_value(method: str, value: ast.expr, site: Any) -> ast.expr:
    """Return a call of the recorder's `method` with `value` and the line and identifier of the node `site`."""
    return wrap_in_hook(f"{HOOK_NAME}.{method}", value, site.end_lineno, get_identifier(site))


class CallSiteRewriter(ast.NodeTransformer):
    """Routes the attribute accesses and calls of `name` on `lines`, and `getattr` on those lines, through the hook."""

    def __init__(self, name: str, lines: Collection[int]) -> None:
        self.name, self.lines = name, lines

    def visit(self, node: Any) -> Any:
        """Return `node` with its traced sites routed through the hook; a statement without a traced line is skipped."""
        if isinstance(node, ast.stmt):
            first_line = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
            if not any(first_line <= line <= (node.end_lineno or first_line) for line in self.lines):
                return node
        self.generic_visit(node)
        if isinstance(node, ast.Attribute) and self._is_site(node):
            node.value = _wrap_value("record_receiver", node.value, node)
        elif isinstance(node, ast.Call):
            if get_identifier(node.func) == "getattr" and node.lineno in self.lines:
                node.func = _wrap_value("wrap_getattr", node.func, node.func)
            elif self._is_site(node.func):
                node.func = _wrap_value("wrap_function", node.func, node.func)
        return node

    def _is_site(self, node: Any) -> bool:
        """Return whether `node` has the traced identifier and ends on a traced line."""
        return get_identifier(node) == self.name and node.end_lineno in self.lines


class ReceiverRewriter(ast.NodeTransformer):
    """Routes the receiver of every attribute access and `getattr` in the body of a function through the hook."""

    def __init__(self) -> None:
        self._is_in_function = False

    def visit(self, node: Any) -> Any:
        """Return `node` with its receivers routed through the hook."""
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)) and not self._is_in_function:
            self._is_in_function = True
            node.body = [*map(self.visit, node.body)] if isinstance(node.body, list) else self.visit(node.body)
            self._is_in_function = False
        elif not isinstance(node, (ast.arg, getattr(ast, "pattern", ast.arg))):
            self.generic_visit(node)  # an annotation may be read as text, and a pattern allows no call
        if self._is_in_function and isinstance(node, ast.Attribute):
            node.value = _wrap_value("record_receiver", node.value, node)
        elif self._is_in_function and isinstance(node, ast.Call) and getattr(node.func, "id", "") == "getattr":
            node.func = _wrap_value("wrap_getattr", node.func, node.func)
        return node


def describe_receiver(receiver: Any, line: int, name: str) -> ObservedReceiver:
    """Describe where the attribute `name` of `receiver`, which is accessed at `line`, is looked up."""
    if inspect.ismodule(receiver):
        return {"line": line, "name": name, "module": receiver.__name__, "classes": [], "owner": None}
    if isinstance(receiver, super):
        mro = receiver.__self_class__.__mro__  # type: ignore[attr-defined]
        classes = mro[mro.index(receiver.__thisclass__) + 1 :]  # type: ignore[attr-defined]
    else:
        classes = (receiver if isinstance(receiver, type) else type(receiver)).__mro__
    node_class = torch.autograd.graph.Node  # its implementations are generated, and do not inherit from it
    if classes[0].__module__ == "builtins" and name in vars(node_class) and issubclass(classes[0], node_class):
        classes = (node_class,)
    owner = next((get_qualified_name(cls) for cls in classes if name in vars(cls)), None)
    return {"line": line, "name": name, "module": None, "classes": [*map(get_qualified_name, classes)], "owner": owner}


def describe_value(value: Any, depth: int = 0) -> dict[str, Any]:
    """Return a JSON description from which a value similar to `value` can be built. `depth` is its nesting level.

    Tensors, storages, scalars, and the first four items of lists and tuples at a `depth` below 2 are described in
    detail. For other values, and for a scalar such as an address or a temporary path, only the type is named.
    """
    type_name = type(value).__name__
    if type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_nested:
        properties = {"dtype": str(value.dtype), "layout": str(value.layout), "device": value.device.type}
        flags = {"empty": True} if 0 in value.shape else {}
        return {"type": "Tensor", "shape": list(map(int, value.shape)), **properties, **flags}
    if isinstance(value, (torch.UntypedStorage, torch.TypedStorage)):
        storage = getattr(value, "_untyped_storage", value)
        flags = {"empty": storage.nbytes() == 0, "view": not storage.resizable()}
        true_flags = {name: True for name in flags if flags[name]}
        return {"type": type_name, "nbytes": storage.nbytes(), "device": storage.device.type, **true_flags}
    if type(value) in (list, tuple) and depth < 2:
        items = [describe_value(item, depth + 1) for item in value[:4]]
        return {"type": type_name, "length": len(value), "items": items}
    is_scalar = value is None or type(value) in (bool, int, float, str, torch.dtype, torch.device, torch.layout)
    if is_scalar and is_reproducible(repr(value)[:_MAX_CHECKED_LENGTH]):
        return {"type": type_name, "repr": repr(value)[:80]}
    return {"type": get_qualified_name(type(value))}


@contextlib.contextmanager
def trace_executed_lines(function: Any, line_numbers: list[int]) -> Iterator[None]:
    """Append to `line_numbers`, without duplicates, each line of `function` that runs inside the block.

    Nothing is traced if `function` is not a function or method with Python code. The previous trace function still
    gets every call.
    """
    code = getattr(inspect.unwrap(function), "__code__", None) if inspect.isroutine(function) else None
    previous_tracer = sys.gettrace()

    def trace_frame(frame: Any, event: str, argument: Any) -> Any:
        """Append each new line number of `code` to `line_numbers`; return None, which stops tracing, for other code."""
        if previous_tracer and event == "call":
            previous_tracer(frame, "call", argument)
        if frame.f_code is code and frame.f_lineno not in line_numbers:
            line_numbers.append(frame.f_lineno)
        return trace_frame if frame.f_code is code else None

    sys.settrace(trace_frame if code else previous_tracer)
    try:
        yield
    finally:
        sys.settrace(previous_tracer)


class CallRecorder:
    """The hook that rewritten code calls. It records nothing while Dynamo is compiling, or once `is_stopped()`."""

    def __init__(self, is_stopped: Callable[[], bool]) -> None:
        self._is_stopped = is_stopped
        self.receivers: dict[tuple[int, str, Any], ObservedReceiver] = {}
        self.calls: dict[tuple[int, str], dict[str, dict[str, Any]]] = {}
        self.call_counts: collections.Counter[tuple[int, str]] = collections.Counter()

    def record_receiver(self, receiver: Any, line: int, name: str) -> Any:
        """Record that the attribute `name` of `receiver` is accessed at `line`, and return `receiver`.

        Each module, class or receiver type is recorded once per site. Nothing is recorded for an FX proxy, or while
        Dynamo is compiling.
        """
        if torch.compiler.is_dynamo_compiling():
            return receiver
        cls = type(receiver)
        key = line, name, id(receiver) if issubclass(cls, (type, types.ModuleType)) else cls
        # A tracer's proxy says nothing about the object that the line gets at run time.
        if key not in self.receivers and not issubclass(cls, torch.fx.Proxy):
            description = describe_receiver(receiver, line, name)
            if not self._is_stopped():
                self.receivers[key] = description
        return receiver

    def wrap_getattr(self, function: Any, line: int, _name: str) -> Any:
        """Return a wrapper of `function`, the `getattr` at `line`, that records its receiver."""
        return lambda receiver, name, *default: function(self.record_receiver(receiver, line, name), name, *default)

    def wrap_function(self, function: Any, line: int, name: str) -> Any:
        """Count a call of `name` at `line`, and return a wrapper of `function` that records the call.

        Return `function` itself while Dynamo is compiling, or after `_MAX_INSPECTED_CALL_COUNT` calls at the site.
        """
        if torch.compiler.is_dynamo_compiling():
            return function
        self.call_counts[line, name] += 1
        if self.call_counts[line, name] > _MAX_INSPECTED_CALL_COUNT:
            return function
        return functools.partial(self._record_call, line, name, function)

    def _record_call(self, line: int, name: str, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Call `function` and return its result. Record the arguments, executed lines, and result or propagated error.

        A call that differs from a recorded one only in numbers is dropped. Once the site has `MAX_CALL_COUNT` calls,
        only those with an empty tensor or storage, an error or newly executed lines are added.
        """
        call: dict[str, Any] = {"line": line, "name": name}
        with contextlib.suppress(Exception), torch._C.DisableTorchFunction():
            receiver = getattr(function, "__self__", None)
            call["receiver"] = None if receiver is None or inspect.ismodule(receiver) else describe_value(receiver)
            call["arguments"] = [describe_value(argument) for argument in arguments[:8]]
            call["keywords"] = {keyword: describe_value(value) for keyword, value in keywords.items()}
        try:
            with trace_executed_lines(function, call.setdefault("executed", [])):
                result = function(*arguments, **keywords)
            with contextlib.suppress(Exception), torch._C.DisableTorchFunction():
                call["result"] = describe_value(result)
            return result
        except Exception as error:
            call["error"] = type(error).__name__
            raise
        finally:
            site_calls = self.calls.setdefault((line, name), {})
            # Calls that differ only in their numbers count as one, which leaves room for an empty input or an error.
            signature = re.sub(r"[\d.]+(?=[,\]'])", "", repr(call)) + str(call["executed"])
            new_lines = set(call["executed"]).difference(*(previous["executed"] for previous in site_calls.values()))
            is_kept = len(site_calls) < MAX_CALL_COUNT or "'empty'" in signature or "error" in call or new_lines
            if is_kept and not self._is_stopped():
                site_calls.setdefault(signature, call)

    def list_records(self) -> CallRecords:
        """Return the recorded receivers and calls. Another thread may still be running the test."""
        calls_by_site = [list(site_calls.values()) for site_calls in list(self.calls.values())]
        return list(self.receivers.values()), [call for calls in calls_by_site for call in calls[: 2 * MAX_CALL_COUNT]]

    def clear_records(self) -> None:
        """Discard the recorded receivers and calls, and the call counts."""
        for records in (self.receivers, self.calls, self.call_counts):
            records.clear()
