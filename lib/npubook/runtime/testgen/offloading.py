"""Finds the tensors that a call copies from the device to the CPU, which a run on the CPU cannot show."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .assertions import Assertion, build_equality
from .call_spec import CallSpec
from .executor import SnippetEnvironment, SnippetExecutor, get_other_device


class _CopyFromMetaMode(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Lets a meta tensor be copied to the CPU, without elements. `has_copied` says whether one was."""

    has_copied = False

    def __torch_dispatch__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Return the result of the operator `function`, or the destination of such a copy."""
        kwargs, aten = kwargs or {}, torch.ops.aten
        if function is aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            self.has_copied = True
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if function is aten.copy_.default and args[1].is_meta and not args[0].is_meta:
            self.has_copied = True
            return args[0]
        return function(*args, **kwargs)


def iter_offload_assertions(
    environment: SnippetEnvironment, call: CallSpec, assertions: Iterable[Assertion]
) -> Iterator[Assertion]:
    """Yield that the first tensor of `assertions` is on the CPU, if `call` copies it there from another device."""
    expressions = [item.tensor_expression for item in assertions if item.tensor_expression and not item.is_private]
    with contextlib.suppress(Exception), SnippetExecutor(environment, get_other_device()) as executor:
        executor.run_lines(call.setup_lines)
        with _CopyFromMetaMode() as mode:
            executor.run_lines([f"{call.result_name} = {call.wrapped_expression}"])
        is_on_cpu = executor.eval_expression(f"{expressions[0]}.device.type") == "cpu"
        if is_on_cpu and (mode.has_copied or executor.device != "meta"):
            yield build_equality("value", f"{expressions[0]}.device.type", '"cpu"')
