"""Task: record which aten operators each operator, function and module calls on its first samples on the CPU."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from .. import audit_hook
from ..protocol import TRACE_COMPOSITES, CalleesByOperator, EmptyMessage, TaskContext

SAMPLE_COUNTS = {"float32": 4, "int64": 1, "complex64": 1}
_Call = tuple[str, Any, tuple[Any, ...], dict[str, Any]]
"""The name of an API, a function that stands for it, and its arguments."""


def _iter_function_calls(opinfo: Any, dtype: Any, sample_count: int) -> Iterator[_Call]:
    """Yield the calls of `opinfo` on up to `sample_count` samples; its aliases and in-place forms get one.

    Scalars and empty inputs are left out, because they take shortcuts.
    """
    samples = itertools.islice(opinfo.sample_inputs("cpu", dtype), 12) if opinfo.supports_dtype(dtype, "cpu") else ()
    regular_samples = (sample for sample in samples if not hasattr(sample.input, "numel") or sample.input.numel() > 1)
    forms = [getattr(form, name) for name in ("op", "inplace_variant") for form in (opinfo, *opinfo.aliases)]
    for index, sample in enumerate(itertools.islice(regular_samples, sample_count)):
        for function in filter(None, forms[: 1 if index else None]):
            yield f"torch.{opinfo.name}", function, (sample.input, *sample.args), sample.kwargs


def _iter_module_calls(module_info: Any, dtype: Any, sample_count: int) -> Iterator[_Call]:
    """Yield the forward calls of the module of `module_info` on up to `sample_count` samples of a floating `dtype`."""
    options = {"device": "cpu", "dtype": dtype, "requires_grad": False, "training": False}
    samples = module_info.module_inputs_func(module_info, **options) if dtype.is_floating_point else ()
    for sample in itertools.islice(samples, sample_count):
        module = module_info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
        yield f"torch.{module_info.name}", module, sample.forward_input.args, sample.forward_input.kwargs


def _get_input_dtypes(event: Any) -> set[Any]:
    """Return the dtypes of the tensor inputs of the operator `event`, including those in lists."""
    values = (item for value in event.extra_fields.inputs for item in (value if isinstance(value, list) else [value]))
    return {value.dtype for value in values if hasattr(value, "dtype")}


def _iter_callees(events: list[Any], dtype: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each API, and each operator that got a `dtype` tensor, in the trees `events` with its callees that did."""
    for event in events:
        if event.name.startswith("torch.") or (event.name.startswith("aten::") and dtype in _get_input_dtypes(event)):
            callees = (child for child in event.children if child.name.startswith("aten::"))
            names = (callee.name.removeprefix("aten::") for callee in callees if dtype in _get_input_dtypes(callee))
            yield event.name.removeprefix("aten::"), tuple(dict.fromkeys(names))
        yield from _iter_callees(event.children, dtype)


def _trace_dtype(dtype_name: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Run all OpInfos and ModuleInfos on samples of `dtype_name`, and return an iterator over callers and callees."""
    import torch
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    dtype, calls = getattr(torch, dtype_name), list[_Call]()
    torch.manual_seed(0)
    for table, iter_calls in ((op_db, _iter_function_calls), (module_db, _iter_module_calls)):
        for entry in table:
            with contextlib.suppress(Exception):
                calls += iter_calls(entry, dtype, SAMPLE_COUNTS[dtype_name])
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profile:
        for name, function, args, kwargs in calls:
            with contextlib.suppress(Exception), torch.autograd.profiler.record_function(name):
                function(*args, **kwargs)
    return _iter_callees(profile.kineto_results.experimental_event_tree(), dtype)


@TRACE_COMPOSITES.check_handler
def main(request: EmptyMessage, context: TaskContext[CalleesByOperator]) -> None:
    """Report the distinct lists of callees of each API and operator that the samples reach, by dtype."""
    audit_hook.install_hook()
    warnings.simplefilter("ignore")
    callees: CalleesByOperator = {}
    for dtype_name in SAMPLE_COUNTS:
        for name, names in dict.fromkeys(_trace_dtype(dtype_name)):
            callees.setdefault(name, {}).setdefault(dtype_name, []).append(list(names))
    context.report(callees)
