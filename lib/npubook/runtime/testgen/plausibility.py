"""Recognizes calls that succeed although their inputs are invalid, and so must not be presented as normal use."""

from __future__ import annotations

import ast
import collections.abc
import contextlib
import dataclasses
import functools
import inspect
import re
import types
import typing
from collections.abc import Iterator
from typing import Any

import torch

from ..introspection import unwrap_implementation
from .assertions import is_mock
from .call_spec import CallSpec
from .executor import SnippetExecutor
from .live_api import LiveApi, parse_function

_NUMBER_TYPES = (bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)
_UNION_ORIGINS = (typing.Union, getattr(types, "UnionType", typing.Union))
_CONVENTIONAL_TYPES: dict[str, Any] = {
    r"(\w+_)?tensor": typing.Optional[torch.Tensor],
    r"(\w+_)?(weight|bias|grad)": typing.Union[torch.Tensor, float, None],
    r"(\w+_)?(fn|func|function|hook|callback)": typing.Optional[collections.abc.Callable],
    r"(\w+_)?state_dict": typing.Optional[collections.abc.Mapping],
}
"""The type of an unannotated parameter whose name matches the pattern."""
_EDITED_VALUE = re.compile(r'[\[(]?"(name|invalid)"\W*')
"""A string that a search inserts, alone or in a sequence."""


def matches_annotation(value: Any, annotation: Any) -> bool:
    """Return whether `value`, and the items of a list, may be of the type `annotation`.

    As in torch's own calls, numbers are interchangeable, and so are lists and tuples. An unknown type matches.
    """
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNION_ORIGINS:
        return any(matches_annotation(value, argument) for argument in arguments)
    cls = origin or annotation
    if cls is Any or not isinstance(cls, type) or getattr(cls, "_is_protocol", False) or cls.__module__ == "typing":
        return True
    if is_mock(value) or isinstance(value, types.SimpleNamespace):
        return True
    if isinstance(value, (list, tuple)) and (cls in (list, tuple, set, torch.Size) or isinstance(value, cls)):
        has_item_type = cls in (list, collections.abc.Sequence, collections.abc.Iterable) and arguments
        return not has_item_type or all(matches_annotation(item, arguments[0]) for item in value)
    is_numeric_class = issubclass(cls, _NUMBER_TYPES) or cls.__module__.startswith("sympy")
    is_number = isinstance(value, _NUMBER_TYPES) or hasattr(type(value), "free_symbols")
    return isinstance(value, cls) or (is_numeric_class and is_number)


@functools.cache
def _infer_conventional_types(function: Any) -> dict[str, Any]:
    """Return the types of `_CONVENTIONAL_TYPES` for the parameters of `function` that are not named like flags."""
    return {
        name: annotation
        for name in inspect.signature(function).parameters
        for pattern, annotation in _CONVENTIONAL_TYPES.items()
        if re.fullmatch(pattern, name) and not re.match("(is|has|use|with|requires|no|keep|allow)_", name)
    }


@functools.cache
def _resolve_annotations(function: Any) -> dict[str, Any]:
    """Return the resolvable or conventional types of the parameters of `function`, with those that its body tests."""
    tree = parse_function(function)
    tests = (node for node in ast.walk(tree) if isinstance(node, (ast.Call, ast.Compare))) if tree else ()
    sources = [ast.unparse(node) for node in tests]
    annotations = {}
    for name, annotation in (_infer_conventional_types(function) | function.__annotations__).items():
        with contextlib.suppress(Exception):
            annotation = eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation
            is_nullable = inspect.signature(function).parameters[name].default is None
            if is_nullable or f"{name} is None" in sources or f"{name} is not None" in sources:
                annotation = typing.Optional[annotation]
            for source in (item for item in sources if item.startswith(f"isinstance({name}, ")):
                tested = eval(source.partition(", ")[2][:-1], function.__globals__)
                annotation = typing.Union[(annotation, *(tested if isinstance(tested, tuple) else [tested]))]
            annotations[name] = annotation
    return annotations


def _find_reassigned_field(call: CallSpec, executor: SnippetExecutor) -> str:
    """Return an attribute to which the setup of `call` assigns a string, though a constructor requires it, or `""`.

    Such a field says what kind of object it is, and the other fields depend on it. A name may change.
    """
    for owner, name in re.findall(r'(?m)^(\S+)\.(?!name\b)(\w+) = "\w*"$', "\n".join(call.setup_lines)):
        value = executor.eval_expression(owner)
        if type(value).__module__.startswith("torch") and not dataclasses.is_dataclass(value):
            parameter = inspect.signature(type(value).__init__).parameters.get(name)
            if parameter and parameter.default is parameter.empty:
                return str(name)
    return ""


def _iter_symbol_owners(value: Any) -> Iterator[Any]:
    """Yield the `ShapeEnv` of each symbolic integer that `value` is, or has among its items or its sizes."""
    if isinstance(value, torch.SymInt) and getattr(value.node, "shape_env", None):
        yield value.node.shape_env
    is_tensor = isinstance(value, torch.Tensor) and not (is_mock(value) or value.is_nested)
    for item in value.shape if is_tensor else value if type(value) in (list, tuple) else ():
        yield from _iter_symbol_owners(item)


def _returns_other_type(source: str, annotation: Any) -> bool:
    """Return whether `source` is a placeholder callback whose result contradicts the callable type `annotation`.

    One that only records its calls returns None, and the identity function is no predicate.
    """
    is_union = typing.get_origin(annotation) in _UNION_ORIGINS
    options = typing.get_args(annotation) if is_union else [annotation]
    callables = (item for item in options if typing.get_origin(item) is collections.abc.Callable)
    return_types = [item for option in callables for item in typing.get_args(option)[-1:]]
    if re.search(r"lambda \*args: calls\.append", source):
        return bool(return_types) and not any(item is None or matches_annotation(None, item) for item in return_types)
    return return_types == [bool] and source == "lambda x: x"


def find_input_fault(api: LiveApi, call: CallSpec, executor: SnippetExecutor) -> str:
    """Return why an argument of `call`, whose setup `executor` has run, is invalid for `api`, or `""`.

    It contradicts its annotation, is the receiver itself, is a dimension that no tensor argument has, or has a
    reassigned field or the symbols of another receiver. Operators validate their own inputs. torch does not follow
    all its annotations, so of a captured call only the inserted strings and the conventional types are checked.
    """
    if api.is_operator:
        return ""
    if call.origin != "captured" and (name := _find_reassigned_field(call, executor)):
        return f"{name} is reassigned"
    values = dict(zip(call.argument_names, map(executor.eval_expression, call.argument_sources)))
    receiver = executor.eval_expression(call.receiver) if call.receiver else None
    if any(
        type(owner) is type(receiver) and owner is not receiver for owner in _iter_symbol_owners(list(values.values()))
    ):
        return "a symbolic size belongs to another receiver"
    function = unwrap_implementation(api.callee.__init__ if api.is_constructor else api.raw_object)
    annotations = _resolve_annotations(function) if inspect.isfunction(function) else {}
    for name, source in zip(call.argument_names, call.argument_sources):
        if _returns_other_type(source, annotations.get(name)):
            return f"{name} does not return its annotated type"
    if call.origin == "captured":
        edited_names = [item.name for item in call.arguments or () if _EDITED_VALUE.fullmatch(item.value)]
        values = {
            name: values[name] for name in (*_infer_conventional_types(function), *edited_names) if name in values
        }
    ranks = [value.dim() for value in values.values() if type(value) is torch.Tensor]
    for name, value in values.items():
        if name in annotations and not matches_annotation(value, annotations[name]):
            return f"{name} does not have its annotated type"
        if getattr(type(value), "is_Relational", False) is True and any(item.is_Relational for item in value.args):
            return f"{name} compares relations"
        if value is receiver and hasattr(value, "__dict__"):
            return f"{name} is the receiver"
        if name.endswith("_dim") and type(value) is int and ranks and value >= max(*ranks, 1) and not api.code_object:
            return f"{name} is out of range"
    return ""
