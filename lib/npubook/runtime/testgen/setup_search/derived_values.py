"""Finds arguments among the objects that a setup has built, which are consistent with the receiver by construction."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

import torch

from ...introspection import get_class_attribute
from ..call_spec import Setup, find_assigned_names
from ..executor import SnippetExecutor
from ..inputs.candidates import CallGenerator
from ..literals import format_literal
from ..live_api import LiveParameter, find_signatures, is_library_definition

MAX_VALUE_COUNT, MAX_DEPTH, MAX_ITEM_COUNT = 600, 4, 8
_KEY_PARAMETER = re.compile(r"^k$|key|name|fqn|symbol|node|target|id$")
_OPERAND_CLASSES = frozenset(("Tensor", "SymInt", "SymBool", "SymFloat"))
"""The classes of the variables that are offered to a parameter without a type."""
_SEQUENCE_ANNOTATION = re.compile(r"(?i)(Optional\[)?[\w.]*(list|sequence|iterable|collection)\[")


class DerivedValue(NamedTuple):
    """A value that `expression` reads from a variable of the setup."""

    expression: str
    name: str
    """The variable or attribute that holds it, `key` for a key of a mapping, or `""`."""
    class_names: frozenset[str]
    """The names of its class and the base classes, other than the built-in ones."""


class ReachableObject(NamedTuple):
    """The `value` that `expression` reads. `name` is that of `DerivedValue`."""

    expression: str
    name: str
    value: Any


def _iter_members(expression: str, value: Any) -> Iterator[ReachableObject]:
    """Yield the first items and the public attributes of `value`, whose source is `expression`."""
    cls = type(value)
    if isinstance(value, Mapping):
        for index, (key, item) in enumerate(itertools.islice(value.items(), MAX_ITEM_COUNT)):
            if (literal := format_literal(key)) or index == 0:
                yield ReachableObject(literal or f"next(iter({expression}))", "" if index else "key", key)
                path = f"{expression}[{literal}]" if literal else f"next(iter({expression}.values()))"
                yield ReachableObject(path, "", item)
    elif isinstance(value, (list, tuple)):
        items = enumerate(itertools.islice(value, MAX_ITEM_COUNT))
        yield from (ReachableObject(f"{expression}[{index}]", "", item) for index, item in items)
    elif isinstance(value, torch.Tensor):
        with contextlib.suppress(Exception):  # an uninitialized parameter has no shape
            if any(isinstance(size, torch.SymInt) for size in value.shape):
                yield ReachableObject(f"{expression}.shape", "", value.shape)
    elif is_library_definition(cls):
        properties = [name for name in dir(cls) if isinstance(get_class_attribute(cls, name), property)]
        for name in (name for name in [*getattr(value, "__dict__", ()), *properties] if name[0] != "_"):
            with contextlib.suppress(Exception):
                yield ReachableObject(f"{expression}.{name}", name, getattr(value, name))
        with contextlib.suppress(Exception):
            items = enumerate(itertools.islice(value, 3) if isinstance(value, Sized) else ())  # type: ignore[call-overload]
            yield from (ReachableObject(f"list({expression})[{index}]", "", item) for index, item in items)


def _iter_getter_results(generator: CallGenerator, variable: str, value: Any) -> Iterator[ReachableObject]:
    """Call the public methods of `value` that need no argument and return a class of torch, and yield the results."""
    cls = type(value)
    for name in dir(cls) if is_library_definition(cls) and not isinstance(value, torch.Tensor) else ():
        method = get_class_attribute(cls, name)
        if name[0] == "_" or name == generator.api.short_name or not inspect.isfunction(method):
            continue
        returns_object = re.search(r"\b(?!None|Self|Any)[A-Z]\w+\W*$", str(method.__annotations__.get("return")))
        needs_argument = any(parameter.default is None for parameter in find_signatures(method, name, True)[0])
        if returns_object and not needs_argument and generator.recipes.is_safe_for_setup(name, method):
            with contextlib.suppress(Exception):
                yield ReachableObject(f"{variable}.{name}()", "", getattr(value, name)())


def iter_reachable_objects(
    variables: Mapping[str, Any], generator: CallGenerator | None = None
) -> Iterator[ReachableObject]:
    """Yield `variables` and the objects that are reachable from them, breadth first.

    With `generator`, the results of the variables' getters other than its API are included.
    """
    queue = [(ReachableObject(name, name, value), 0) for name, value in variables.items()]
    visited_ids = set()
    for item, depth in itertools.islice(queue, MAX_VALUE_COUNT):  # the queue grows
        yield item
        if depth < MAX_DEPTH and id(item.value) not in visited_ids:
            visited_ids.add(id(item.value))
            members = list(_iter_members(item.expression, item.value))
            members += _iter_getter_results(generator, item.expression, item.value) if generator and not depth else ()
            queue += ((member, depth + 1) for member in members if member.value is not None)


def iter_derived_values(generator: CallGenerator, setup: Setup) -> Iterator[DerivedValue]:
    """Run `setup` in this process, and yield the values that are reachable from its variables, breadth first."""
    with SnippetExecutor(generator.environment) as executor:
        executor.run_lines(setup)
        roots = {name: executor.namespace[name] for name in find_assigned_names("\n".join(setup))}
        for expression, name, value in iter_reachable_objects(roots, generator):
            if value is not None and value is not roots.get(generator.receiver_name if generator.has_receiver else ""):
                class_names = (cls.__name__ for cls in type(value).__mro__ if cls.__module__ != "builtins")
                yield DerivedValue(expression, name, frozenset(class_names))


def select_derived_values(values: list[DerivedValue], parameter: LiveParameter) -> list[str]:
    """Return up to three of `values` that fit the name or the annotation of `parameter`, as source."""
    words = set(re.findall(r"\w+", re.sub(r"Callable\[.*", "Callable", parameter.annotation)))
    template = "[{}]" if _SEQUENCE_ANNOTATION.match(parameter.annotation) else "{}"
    sources = [value.expression for value in values if value.name == parameter.name]
    sources += (template.format(value.expression) for value in values if value.class_names & words)
    is_untyped = not words - {"typing", "Any", "object"}
    if "str" in words or (is_untyped and _KEY_PARAMETER.search(parameter.name)):
        sources += (template.format(value.expression) for value in values if value.name == "key")
    if is_untyped and parameter.default is None:
        sources += (
            value.expression
            for value in values
            if value.expression.isidentifier() and value.class_names & _OPERAND_CLASSES
        )
    return list(dict.fromkeys(sources))[:3]
