"""Describes the value of an input in words for a test's name."""

from __future__ import annotations

import enum
import inspect
import re
from collections.abc import Iterator
from typing import Any

import torch

from ...identifiers import to_snake_case
from ..assertions import SYMBOLIC_TYPES, is_mock
from ..executor import HELPER_MODULE_NAME, SNIPPET_MODULE_NAME
from ..naming import describe_string

_CLASS_WORDS = {
    "Add": "sum",
    "Mul": "product",
    "And": "conjunction",
    "Or": "disjunction",
    "Unequality": "inequality",
    "StrictLessThan": "less_than",
    "StrictGreaterThan": "greater_than",
    "LessThan": "less_equal",
    "GreaterThan": "greater_equal",
    "BooleanTrue": "true",
    "BooleanFalse": "false",
    "NoneType": "none",
}


class Rank(enum.IntEnum):
    """How much a feature says about a test, from most to least."""

    MODE = enum.auto()
    """A flag, an enum member, a string option or a global setting."""
    PRESENCE = enum.auto()
    """An optional argument or an assigned attribute."""
    KIND = enum.auto()
    """The class of an argument, or a boundary value."""
    STATE = enum.auto()
    """An earlier call, a constructor option, a dtype or the class of an item."""
    SIZE = enum.auto()
    """A rank, a number of items, an integer or the name of a function."""
    OMISSION = enum.auto()
    SOURCE = enum.auto()
    """Only the code that builds an input."""


def describe_class(value: Any) -> str:
    """Return words for the class of `value`. A class that the test file defines is named for its base class."""
    cls = type(value)
    if is_mock(value) or cls.__name__ == "SimpleNamespace":
        return "mock"
    if cls.__module__ in (HELPER_MODULE_NAME, SNIPPET_MODULE_NAME):
        return to_snake_case(f"{cls.__bases__[0].__name__}_subclass")
    if isinstance(value, SYMBOLIC_TYPES):
        return "constant" if value.node.expr.is_number else to_snake_case(cls.__name__)
    if hasattr(cls, "free_symbols") and value.is_number:
        return "constant"
    return _CLASS_WORDS.get(cls.__name__, to_snake_case(cls.__name__))


def _iter_container_features(name: str, value: Any) -> Iterator[tuple[Rank, str]]:
    """Yield the rank and the words of each feature of the builtin container `value` of the input `name`."""
    items = list(value.values() if isinstance(value, dict) else value)
    if not items:
        yield Rank.KIND, f"empty_{name}"
        return
    for item in items:
        words = f"nested_{name}" if type(item) is type(value) else f"{describe_class(item)}_in_{name}"
        yield Rank.KIND if item is None else Rank.STATE, words
    yield Rank.SIZE, f"{'several_items' if items[1:] else 'one_item'}_in_{name}"


def _iter_tensor_features(name: str, tensor: Any) -> Iterator[tuple[Rank, str]]:
    """Yield the rank and the words of each feature of `tensor`, the value of the input `name`."""
    flags = {"empty": 0 in tensor.shape, "meta": tensor.is_meta, "differentiable": tensor.requires_grad}
    yield from ((Rank.KIND, f"{word}_{name}") for word, is_set in flags.items() if is_set)
    yield Rank.STATE, f"{str(tensor.dtype).removeprefix('torch.')}_{name}"
    yield Rank.SIZE, f"{('scalar', 'vector', 'matrix', 'batched')[min(tensor.dim(), 3)]}_{name}"


def _list_functions(expression: Any) -> list[str]:
    """Return the names of the functions in the operands of the sympy `expression`."""
    names = [type(operand).__name__ for operand in expression.args if operand.is_Function]
    return names + [name for operand in expression.args for name in _list_functions(operand)]


def _iter_function_features(name: str, function: Any) -> Iterator[tuple[Rank, str]]:
    """Yield the rank and the words of each feature of the routine `function`, the value of the input `name`."""
    if function.__name__ != "<lambda>":
        package = str(getattr(function, "__module__", None) or "").partition(".")[0].strip("_")
        prefix = {"builtins": "builtin", HELPER_MODULE_NAME: "", SNIPPET_MODULE_NAME: ""}.get(package, package)
        yield Rank.SIZE, f"{prefix}_{function.__name__}"
        return
    code = function.__code__
    traits = {
        "variadic": code.co_flags & inspect.CO_VARARGS,
        "keyword_only": code.co_kwonlyargcount,
        "optional": function.__defaults__,
    }
    yield from ((Rank.STATE, f"{word}_parameter_in_{name}") for word, holds in traits.items() if holds)


def iter_value_features(name: str, value: Any) -> Iterator[tuple[Rank, str]]:
    """Yield the rank and the words, such as `empty_sizes`, of each feature of `value`, which the input `name` has."""
    if value is None or isinstance(value, (bool, torch.dtype, torch.layout, torch.memory_format)):
        yield Rank.MODE, f"{name}_{str(value).removeprefix('torch.')}"
        return
    if isinstance(value, enum.Enum):
        yield Rank.MODE, f"{name}_{value.name}"
        return
    if type(value) in (list, tuple, set, dict):
        yield from _iter_container_features(name, value)
    words = describe_class(value)
    is_named_for_class = re.search(rf"(^|_){name}(_|$)", words)
    yield Rank.KIND, f"{name}_object" if words == name else words if is_named_for_class else f"{words}_{name}"
    if type(value) is str and (words := describe_string(name, value)):
        yield Rank.MODE, words
    elif type(value) in (int, float) and value <= 0:
        yield Rank.KIND, f"{'negative' if value else 'zero'}_{name}"
    elif type(value) is int:
        yield Rank.SIZE, f"{name}_{value}"
    elif inspect.isroutine(value):
        yield from _iter_function_features(name, value)
    elif isinstance(value, torch.Tensor) and not (is_mock(value) or value.is_nested):
        yield from _iter_tensor_features(name, value)
    elif hasattr(type(value), "free_symbols"):
        yield from ((Rank.STATE, f"{function}_in_{name}") for function in _list_functions(value))
        yield from [(Rank.STATE, f"several_symbols_in_{name}")] * (len(value.free_symbols) > 1)
    elif type(value) is torch.fx.Node:
        yield from ((Rank.STATE, f"{value.op}_node"), (Rank.SIZE, f"{value.name}_node"))
