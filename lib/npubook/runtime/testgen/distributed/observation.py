"""Runs a snippet on one rank, and describes its result and effects as expressions with their expected values."""

from __future__ import annotations

import ast
import contextlib
import inspect
import linecache
import re
import textwrap
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from ..executor import TORCH_DOTTED_NAME, import_module_prefix
from .calls import Snippet

_MAX_DEPTH = 3
_SYMBOLS = {"cpu": "device_type", "gloo": "BACKEND"}
_BACKEND_DEPENDENT_TEXT = re.compile(r"(?i)gloo|nccl|cuda|cpu|backend|/tmp|0x|^\d+$")
_MODULE_USE = "output = result(torch.tensor([[1.0, 2.0 + rank]], device=device_type))\noutput.sum().backward()"
_HOOK_USE = "gradient = reduce_gradient(rank, lambda state, bucket: result(state, bucket))"
_VIEWS_BY_CLASS = {
    "DTensor": ("{}.to_local()", "{}.placements", "{}.shape"),
    "DeviceMesh": ("{}.mesh.tolist()", "{}.mesh_dim_names", "{}.get_coordinate()", "{}.device_type"),
    "ProcessGroup": ("torch.distributed.get_process_group_ranks({})", "torch.distributed.get_rank({})"),
    "Metadata": ('{}.state_dict_metadata["weight"].size',),
    "P2POp": ("{}.op.__name__", "{}.peer", "{}.tensor"),
    "_DistWrapper": ("{}.rank", "{}.is_coordinator", "{}.get_world_size()"),
    "Store": ('{}.get("key")', "{}.timeout.total_seconds()"),
    "RendezvousBackend": ("{}.name",),
    "_BaseDataLoaderIter": ("list({})", "{}._shutdown"),
    "timedelta": ("{}.total_seconds()",),
}


@dataclass
class Observation:
    """What one rank saw."""

    follow_up: str = ""
    """The statements that completed or used the result."""
    is_context_manager: bool = False
    result_type: str = ""
    expected: dict[str, str] = field(default_factory=dict)
    """The source of the value of each expression."""
    changed: set[str] = field(default_factory=set)
    """Those expressions that are about the result, or that the call changed."""
    warning: str = ""
    """The pattern of the `UserWarning` that the call issued."""
    error: tuple[str, str] | None = None
    """The type and the message pattern of a deliberate exception that does not depend on the backend."""


def observe_snippet(snippet: Snippet, namespace: dict[str, Any], observation: Observation) -> None:
    """Run `snippet` in `namespace`, and fill `observation`. An exception is recorded there and propagates."""
    for name in TORCH_DOTTED_NAME.findall("\n".join([snippet.setup, snippet.expression, snippet.follow_up])):
        import_module_prefix(name)
    exec(snippet.setup, namespace)
    before = _describe_views(snippet.views, namespace)
    is_caller = snippet.caller_rank in (None, namespace["rank"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = eval(snippet.expression if is_caller else snippet.peer_expression or "None", namespace)
        except Exception as error:
            observation.error = _describe_error(error)
            raise
    observation.warning = next((_get_pattern(item.message) for item in caught if item.category is UserWarning), "")
    namespace["result"] = result if is_caller else None
    observation.is_context_manager = hasattr(type(result), "__enter__") and not hasattr(result, "mesh")
    with result if observation.is_context_manager else contextlib.nullcontext():
        observation.follow_up = _select_follow_up(namespace["result"])
        exec(f"{observation.follow_up}\n{snippet.follow_up}", namespace)
    # What a function that returns a tensor does to its input is unspecified.
    after = {} if isinstance(result, torch.Tensor) else _describe_views(snippet.views, namespace)
    observation.result_type = type(namespace["result"]).__name__
    results = dict(_describe_result(namespace)) if is_caller else {}
    observation.expected = {**results, **after}
    observation.changed = {*results, *(name for name in after if after[name] != before.get(name))}


def _select_follow_up(result: Any) -> str:
    """Return the statements that wait for an asynchronous `result`, or that run a module or a hook."""
    if isinstance(result, dist.Work):
        return "result.wait()"
    if isinstance(result, list) and result and isinstance(result[0], dist.Work):
        return "for work in result:\n    work.wait()"
    if isinstance(result, torch.Future):
        return "result.wait()"
    if type(result).__name__ == "Future":
        return "result = result.result()"
    if isinstance(result, torch.nn.Module):
        return _MODULE_USE
    return _HOOK_USE if inspect.isfunction(result) else ""


def _describe_result(namespace: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the expressions and values that describe the variable `result`, or what it has computed."""
    result = namespace["result"]
    if isinstance(result, torch.nn.Module):
        yield from _describe_value("output", namespace)
        for name, _ in result.named_parameters():
            yield from _describe_value(f"result.{name}.grad", namespace)
    elif inspect.isfunction(result):
        yield from _describe_value("gradient", namespace)
    elif result is not None:
        yield from _describe_value("result", namespace)
        if isinstance(result, torch.Tensor):
            yield "result.device.type", "device_type"


def _describe_views(views: tuple[str, ...], namespace: dict[str, Any]) -> dict[str, str]:
    """Return the descriptions of those `views` whose variables are defined."""
    descriptions: dict[str, str] = {}
    for view in views:
        with contextlib.suppress(NameError):
            condition, _, expression = view.rpartition(" and ")
            is_defined = not condition or eval(condition, namespace)
            descriptions.update(_describe_value(expression if is_defined else condition, namespace))
    return descriptions


def _describe_value(expression: str, namespace: dict[str, Any], depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield expressions for the parts of the value of `expression` that any backend agrees on, with their literals."""
    value = eval(expression, namespace)
    views = next((_VIEWS_BY_CLASS[cls.__name__] for cls in type(value).__mro__ if cls.__name__ in _VIEWS_BY_CLASS), ())
    parts = []
    if views:
        parts = [view.format(expression) for view in views]
    elif isinstance(value, torch.Tensor):
        # An `AsyncCollectiveTensor` has no `tolist` in some releases.
        parts = [f"{expression}{'' if type(value) is torch.Tensor else '.clone()'}.tolist()"]
    elif isinstance(value, (list, tuple)) and value and all(type(item) is torch.Tensor for item in value):
        parts = [f"[item.tolist() for item in {expression}]"]
    elif (literal := _format_literal(value, namespace)) is not None:
        yield expression, literal
    elif isinstance(value, (list, tuple, dict)):
        parts = [f"{expression}[{key!r}]" for key in (value if isinstance(value, dict) else range(len(value)))]
    for part in parts if depth <= _MAX_DEPTH else ():
        yield from _describe_value(part, namespace, depth + 1)


def _format_literal(value: Any, namespace: dict[str, Any]) -> str | None:
    """Return the source of `value`, or None if it has none or depends on the backend."""
    if isinstance(value, str):
        return _SYMBOLS.get(value) or (None if _BACKEND_DEPENDENT_TEXT.search(value) else repr(str(value)))
    if type(value) is int and value == namespace.get("port"):
        return "port"
    if type(value) is int and value == dist.GroupMember.NON_GROUP_MEMBER:
        return "torch.distributed.GroupMember.NON_GROUP_MEMBER"
    if isinstance(value, tuple) and value and all(hasattr(item, "is_shard") for item in value):
        items = (f"torch.distributed.tensor.{type(item).__name__}({getattr(item, 'dim', '')})" for item in value)
        return f"({', '.join(items)},)"
    text = repr(tuple(value) if isinstance(value, torch.Size) else value)
    with contextlib.suppress(ValueError, SyntaxError):
        ast.literal_eval(text)
        return text
    return None


def _describe_error(error: Exception) -> tuple[str, str] | None:
    """Return the type and the message pattern of `error` if a `raise` of torch or a store raised it, else None."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if type(error) is getattr(dist, "DistStoreError", None):
        return "torch.distributed.DistStoreError", ""
    is_deliberate = textwrap.dedent(linecache.getline(frame.filename, frame.lineno or 0)).startswith("raise ")
    if is_deliberate and type(error).__module__ == "builtins" and not _BACKEND_DEPENDENT_TEXT.search(str(error)):
        return type(error).__name__, _get_pattern(error)
    return None


def _get_pattern(message: object) -> str:
    """Return the longest run of plain words in `message`, up to twelve."""
    runs = re.findall(r"\b[A-Za-z_]+(?:[ '][A-Za-z_]+\b)*", str(message))
    return " ".join(max(runs, key=len, default="").split()[:12])
