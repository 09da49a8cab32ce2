"""Traces a trial call of an API: its aten operators, its native and device calls, and the lines that it executes."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..protocol import GenerationResult, TrialSpec
from .call_spec import CallSpec
from .executor import HELPER_MODULE_NAME, SNIPPET_MODULE_NAME, SnippetEnvironment, SnippetExecutor

MAX_ITEM_COUNT = 8
"""The number of items that are taken from a generator that the API returns."""
_EXCLUDED_RANGE = "npubook::excluded"
_IGNORED_NATIVE_NAMES = re.compile("torch_function|log_api_usage|(gather|symbolize)_traceback")
_DEVICE_MODULE = re.compile(r"(torch\.(cuda|xpu|mps|mtia|accelerator)|torch_npu)(\.|$)")
_SITE_PREFIX = os.path.dirname(os.path.dirname(torch.__file__)) + os.sep


class _CallTracer:
    """The trace and profile hooks of one call.

    Imports, the trial's own functions and the callbacks that the spec names are excluded. Each runs inside a profiler
    range named `_EXCLUDED_RANGE`, so that its operators can be told from the API's.
    """

    def __init__(self, call: CallSpec, spec: TrialSpec) -> None:
        self.call, self.excludes_callees = call, spec["excludes_callees"]
        self.open_lines, self.callback_lines = set(spec["open_lines"]), set(spec["callback_lines"])
        self.watched_paths = {line.rpartition(":")[0] for line in self.open_lines | self.callback_lines}
        self.natives: dict[str, None] = {}
        self.device_calls: dict[str, None] = {}
        self.executed_lines: dict[str, None] = {}
        self.excluded_frame: types.FrameType | None = None
        self.excluded_range = contextlib.ExitStack()

    def _begin_exclusion(self, frame: types.FrameType) -> None:
        """Exclude everything that runs until `_end_exclusion` is called for `frame`."""
        self.excluded_frame = frame
        self.excluded_range.enter_context(torch._C._profiler._RecordFunctionFast(_EXCLUDED_RANGE))

    def _end_exclusion(self, frame: types.FrameType) -> None:
        """Close the excluded range if `frame` opened it."""
        if frame is self.excluded_frame:
            self.excluded_frame = None
            self.excluded_range.close()

    def trace_entry(self, frame: types.FrameType, event: str, argument: object) -> Any:
        """Handle the entry into `frame`, and return the local trace function that it needs, if any."""
        if self.excluded_frame:
            return None
        module_name, code = str(frame.f_globals.get("__name__")), frame.f_code
        is_trial_code = module_name in (HELPER_MODULE_NAME, SNIPPET_MODULE_NAME)
        if is_trial_code != (code.co_name == "<module>"):  # the snippet itself is both
            self._begin_exclusion(frame)
            return self._trace_excluded_frame
        if _get_caller_module(frame) == SNIPPET_MODULE_NAME:
            self.natives.update(dict.fromkeys(_iter_native_attribute_types(frame)))
        if _DEVICE_MODULE.match(module_name) and not _DEVICE_MODULE.match(_get_caller_module(frame)):
            self.device_calls[f"{module_name}.{code.co_name}"] = None
        return self._trace_watched_frame if _get_relative_path(frame) in self.watched_paths else None

    def _trace_excluded_frame(self, frame: types.FrameType, event: str, argument: object) -> Any:
        """End the exclusion when `frame` returns."""
        if event == "return":
            self._end_exclusion(frame)
        return self._trace_excluded_frame

    def _trace_watched_frame(self, frame: types.FrameType, event: str, argument: object) -> Any:
        """Record an open line that `frame` executes, and exclude a callback line while it runs."""
        self._end_exclusion(frame)
        location = f"{_get_relative_path(frame)}:{frame.f_lineno}"
        if event == "line" and location in self.open_lines:
            self.executed_lines[location] = None
        elif event == "line" and location in self.callback_lines:
            self._begin_exclusion(frame)
        elif event == "exception":  # a line that raised has not shown what it does
            self.executed_lines.pop(location, None)
        return self._trace_watched_frame

    def record_native_call(self, frame: types.FrameType, event: str, function: Any) -> None:
        """Add a called `torch._C` function to `natives`, unless it is ignored, an aten operator or a dynamo wrapper.

        With `excludes_callees`, a function that `frame` received as an argument is excluded while it runs.
        """
        if self.excludes_callees and not (event == "c_call" and self.excluded_frame) and _is_argument(frame, function):
            (self._begin_exclusion if event == "c_call" else self._end_exclusion)(frame)
        if event == "c_call" and not self.excluded_frame and not _IGNORED_NATIVE_NAMES.search(function.__name__):
            owner = next((cls for cls in type(function.__self__).__mro__ if function.__name__ in vars(cls)), None)
            scope = f"{owner.__module__}.{owner.__name__}" if owner else function.__module__ or ""
            is_wrapper = "eval_frame" in scope and "dynamo" not in self.call.expression  # once dynamo is imported
            if scope.startswith("torch._C") and not is_wrapper and not hasattr(torch.ops.aten, function.__name__):
                self.natives[f"{scope}.{function.__name__}"] = None


def _iter_native_attribute_types(frame: types.FrameType) -> Iterator[str]:
    """Yield the pybind11 class of each attribute of `self` that the code of `frame` names.

    The profile hook misses native code that runs when a property of such an object is read.
    """
    receiver = frame.f_locals.get("self")
    attributes = vars(receiver) if type(receiver).__dictoffset__ else {}
    for cls in (type(attributes[name]) for name in frame.f_code.co_names if name in attributes):
        if type(cls).__name__ == "pybind11_type" and vars(torch._C).get(cls.__name__) is cls:
            yield f"torch._C.{cls.__name__}"


def _is_argument(frame: types.FrameType, function: object) -> bool:
    """Return whether `function` is a native function, and the value of a positional parameter of `frame`."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return isinstance(function, types.BuiltinFunctionType) and any(
        frame.f_locals.get(name) is function for name in names
    )


def _get_relative_path(frame: types.FrameType) -> str:
    """Return the path of the file that `frame` runs, such as `torch/fx/node.py` for a file of torch."""
    return frame.f_code.co_filename.removeprefix(_SITE_PREFIX)


def _get_caller_module(frame: types.FrameType) -> str:
    """Return the name of the module whose code called `frame`."""
    return str(frame.f_back and frame.f_back.f_globals.get("__name__"))


def _consume_result(value: object) -> None:
    """Advance `value` if it is a generator, or enter and exit it if it is a context manager. Ignore any error."""
    with contextlib.suppress(Exception):
        if isinstance(value, types.GeneratorType):
            list(itertools.islice(value, MAX_ITEM_COUNT))
        elif isinstance(value, contextlib.AbstractContextManager):
            with value:
                pass


def _is_own_operator(event: Any) -> bool:
    """Return whether the profiler `event` is an aten operator outside any other operator and any excluded range."""
    parent = event.cpu_parent
    while parent is not None and parent.name != _EXCLUDED_RANGE and not parent.name.startswith("aten::"):
        parent = parent.cpu_parent
    return parent is None and event.name.startswith("aten::")


def _iter_decompositions(event: Any) -> Iterator[tuple[str, str]]:
    """Yield the name of the operator `event` with that of each operator that it calls, and so on for those."""
    for child in event.cpu_children:
        if child.name.startswith("aten::"):
            yield event.name, child.name
            yield from _iter_decompositions(child)


def trace_call(
    environment: SnippetEnvironment, call: CallSpec, spec: TrialSpec, device_type: str
) -> Iterator[GenerationResult]:
    """Run `call` with its tensors on `device_type` under the profiler, and yield its trace.

    If `spec` has open lines, a generator or context manager that the call returns is run as well.
    """
    tracer = _CallTracer(call, spec)
    with SnippetExecutor(environment, device_type) as executor:
        executor.run_lines(call.setup_lines)
        environment.load_globals(call.expression)
        with torch.autograd.profiler.profile() as profile:
            sys.settrace(tracer.trace_entry)
            sys.setprofile(tracer.record_native_call)
            try:
                value = executor.eval_expression(call.expression)
                if spec["open_lines"]:
                    _consume_result(value)
            finally:
                sys.setprofile(None)
                sys.settrace(None)
    events = [event for event in profile.function_events if _is_own_operator(event)]
    yield {
        "operators": list(dict.fromkeys(event.name for event in events)),
        "decompositions": list(dict.fromkeys(pair for event in events for pair in _iter_decompositions(event))),
        "natives": list(tracer.natives),
        "device_calls": list(tracer.device_calls),
        "executed_lines": list(tracer.executed_lines),
    }


def merge_traces(traces: Sequence[GenerationResult]) -> GenerationResult:
    """Return the union of `traces`, with their number as `call_count`."""
    return {
        "operators": list(dict.fromkeys(name for trace in traces for name in trace["operators"])),
        "decompositions": list(dict.fromkeys(pair for trace in traces for pair in trace["decompositions"])),
        "natives": list(dict.fromkeys(name for trace in traces for name in trace["natives"])),
        "device_calls": list(dict.fromkeys(name for trace in traces for name in trace["device_calls"])),
        "executed_lines": list(dict.fromkeys(line for trace in traces for line in trace["executed_lines"])),
        "call_count": len(traces),
    }
