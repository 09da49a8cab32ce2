"""Builds the cases for what an API owes to a protocol: `__torch_function__`, `with`, and `cpu()`."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator

import torch

from ...syntax import is_override_dispatch
from ..api_body import ApiBody, list_plain_phrases
from ..assertions import build_leaf_assertions, build_type_assertions
from ..call_spec import CallSpec
from ..cases import CandidateCase
from ..collector import AssertionCollector
from ..executor import SnippetEnvironment, SnippetExecutor
from ..literals import TO_DEVICE, quote_string

MAX_FLAG_COUNT, MAX_MOVED_TENSOR_COUNT = 4, 4
_MODE_NAME = "FunctionNameMode"
_MODE_SOURCE = f"""\
class {_MODE_NAME}(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func.__name__"""


def build_override_case(body: ApiBody, environment: SnippetEnvironment, call: CallSpec) -> CandidateCase | None:
    """Build the case that `call` returns the result of a `__torch_function__` override, if `body` dispatches to one."""
    if body.members or call.arguments is None or not any(map(is_override_dispatch, body.iter_nodes(ast.If))):
        return None
    environment.helper_sources[_MODE_NAME] = _MODE_SOURCE
    lines = [*call.setup_lines, "", f"with {_MODE_NAME}():", f"    result = {call.expression}", ""]
    lines.append(f'self.assertEqual(result, "{body.functions[0].function.__name__}")')
    label = "dispatches_to_torch_function_override"
    return CandidateCase("override", tuple(lines), ("value",), ("noop",), call.origin, label=label)


def generate_context_cases(environment: SnippetEnvironment, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield cases for the context manager of `call`: its public flags, its block and target, and reentry."""
    lines = [*call.setup_lines, f"context = {call.expression}", ""]
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        context = executor.namespace["context"]
        if before := _list_flag_assertions(context):
            yield CandidateCase("branch", (*lines, *before), ("value",), ("noop",), call.origin, label="stores_flags")
        with context as target:
            leaves = [] if target is None else build_leaf_assertions("target", target, executor.device) or []
            leaves = leaves or [item for item in build_type_assertions("target", target) if item.kind == "type"]
            checks = ["self.assertIs(target, context)"] if target is context else [item.line for item in leaves]
            inside = _list_flag_assertions(context)
        header = "with context as target:" if checks else "with context:"
        checks += (line for line in inside if line not in before)
        after = [line for line in _list_flag_assertions(context) if line not in inside]
        if checks:
            body = (*lines, header, *(f"    {line}" for line in checks), *after)
            outcome = "binds_itself" if target is context else "sets_flags" if target is None else "binds_target"
            yield CandidateCase("branch", body, ("value",), ("noop",), call.origin, outcome=f"{outcome}_in_block")
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        executor.run_lines(lines)
        with executor.namespace["context"]:
            try:
                executor.run_lines(["with context:", "    pass"])
            except RuntimeError as error:
                for phrase in list_plain_phrases(str(error))[:1] if "reentran" in str(error) else ():
                    header = f"with context, self.assertRaisesRegex(RuntimeError, {quote_string(phrase)}):"
                    body = (*lines, header, "    context.__enter__()")
                    yield CandidateCase(
                        "raises", body, ("error",), ("noop",), subject="RuntimeError", outcome="rejects_reentry"
                    )


def _list_flag_assertions(context: object) -> list[str]:
    """Return an assertion on each of the first public boolean attributes of `context`."""
    attributes = getattr(context, "__dict__", {}).items()
    flags = [
        (name, value) for name, value in attributes if isinstance(value, bool) and not name.startswith(("_", "prev"))
    ]
    return [f"self.assertIs(context.{name}, {value})" for name, value in flags[:MAX_FLAG_COUNT]]


def generate_transfer_cases(environment: SnippetEnvironment, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield the cases of a method that moves its receiver to the CPU, an effect that a run on the CPU does not show.

    The tensors of the result are on the CPU, and a module is changed in place. Another receiver that is there already
    may be returned as it is.
    """
    statements, identity = ("", f"result = {call.expression}", ""), f"self.assertIs(result, {call.receiver})"
    setup_lines = [line.replace(TO_DEVICE, "") for line in call.setup_lines]
    with SnippetExecutor(environment) as executor:
        executor.run_lines([*setup_lines, *statements])
        collector = AssertionCollector("cpu")
        collector.add_value("result", result := executor.namespace["result"], 2)
        values = [item for item in collector.assertions if item.has_tensor_literal and not item.is_private]
        lines = [
            line
            for item in values[:MAX_MOVED_TENSOR_COUNT]
            for line in (f'self.assertEqual({item.tensor_expression}.device.type, "cpu")', item.line)
        ]
        if isinstance(result, torch.nn.Module):
            body = (*call.setup_lines, *statements, identity, *lines)
            yield CandidateCase("basic", body, ("identity", "device"), ("noop",), label="moves_tensors_in_place")
            return
        if lines and call.uses_device and not isinstance(result, torch.Tensor):  # a tensor's basic case has them
            body = (*call.setup_lines, *statements, *lines)
            yield CandidateCase("basic", body, ("value", "device"), ("noop",), label="moves_tensors")
        if result is executor.eval_expression(str(call.receiver)) and "device_type" not in "".join(setup_lines):
            body = (*setup_lines, *statements, identity)
            yield CandidateCase("protocol", body, ("identity",), ("noop",), label="returns_self_if_already_on_cpu")
