"""Visits live values and their members, and collects the assertions that hold for them."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..introspection import get_class_attribute
from .assertions import (
    SYMBOLIC_TYPES,
    TENSOR_LIKE_TYPES,
    Assertion,
    build_equality,
    build_identity,
    build_leaf_assertions,
    build_type_assertions,
    is_mock,
    is_pinned,
)
from .executor import HELPER_MODULE_NAME
from .literals import format_literal

MAX_COUNTED_ENTRY_COUNT = 32
"""The size above which a container is taken for a registry, to which loading a backend may add entries."""
MAX_SAMPLED_SET_SIZE = 1000


def _iter_members(expression: str, value: Any, include_properties: bool) -> Iterator[tuple[str, Any]]:
    """Yield the expression and value of the first items of a container, or of the attributes of another object.

    Dunder attributes, keys without a literal and integer keys above 3 are skipped. Public properties are included with
    `include_properties`, or if the object has no instance attributes.
    """
    if isinstance(value, Mapping):
        for key, item in itertools.islice(value.items(), 24):
            is_skipped = (type(key) is int and key > 3) or (type(key) is str and key.startswith("__"))
            is_namespace = inspect.ismodule(key) and key.__name__.partition(".")[0] == "torch"
            if (key_source := key.__name__ if is_namespace else format_literal(key)) and not is_skipped:
                yield f"{expression}[{key_source}]", item
        if _has_symbolic_keys(value):
            yield from ((f"list({expression}.values())[{index}]", item) for index, item in enumerate(value.values()))
    elif isinstance(value, (list, tuple, torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ParameterList)):
        fields = getattr(type(value), "_fields", None) or getattr(type(value), "__match_args__", None)
        for index, item in enumerate(itertools.islice(value, 6)):
            yield f"{expression}.{fields[index]}" if fields else f"{expression}[{index}]", item
    else:
        attributes = dict(getattr(value, "__dict__", {}))
        for group in ("_parameters", "_buffers", "_modules") if isinstance(value, torch.nn.Module) else ():
            attributes.pop(group, None)
            attributes = {**dict(getattr(value, group, {}).items()), **attributes}  # a ScriptModule delegates them
        for name in dir(type(value)) if include_properties or not attributes else ():
            descriptor = get_class_attribute(type(value), name)
            is_global = type(descriptor).__name__ == "pybind11_static_property" or name.isupper()
            if name[0] != "_" and inspect.isdatadescriptor(descriptor) and not is_global:
                with contextlib.suppress(Exception):
                    attributes.setdefault(name, getattr(value, name))
        for name, item in attributes.items():
            if re.fullmatch(r"_?[a-zA-Z]\w*", name):
                yield f"{expression}.{name}", item


def _has_symbolic_keys(value: Any) -> bool:
    """Return whether `value` is a small mapping or set whose keys are sympy expressions."""
    is_small = isinstance(value, (set, Mapping)) and 0 < len(value) <= 6
    return is_small and all(hasattr(type(key), "free_symbols") for key in value)


def _is_registry(value: Any) -> bool:
    """Return whether `value` is a large set, mapping or list of functions, which a backend may extend."""
    is_function_list = type(value) is list and any(map(inspect.isroutine, value[:MAX_COUNTED_ENTRY_COUNT]))
    return (is_function_list or isinstance(value, (set, frozenset, Mapping))) and len(value) > MAX_COUNTED_ENTRY_COUNT


def _build_size_assertions(expression: str, value: Any) -> list[Assertion]:
    """Build an assertion on the keys of a mapping, the distinct names of a list's items, or a container's length.

    A named tuple and a registry get none.
    """
    if isinstance(value, Mapping) and value and all(type(key) is str for key in value) and format_literal(list(value)):
        return [build_equality("value", f"list({expression})", str(format_literal(list(value))))]
    if _has_symbolic_keys(value) and (texts := format_literal(sorted(map(str, value)))):
        return [build_equality("value", f"sorted(map(str, {expression}))", texts)]
    names = [getattr(item, "name", None) for item in value[:40]] if isinstance(value, list) else []
    if (
        all(type(name) is str for name in names)
        and len(set(names)) == len(names) > 1
        and (texts := format_literal(names))
    ):
        return [build_equality("value", f"[item.name for item in {expression}]", texts)]
    is_named_tuple = hasattr(type(value), "_fields") or hasattr(type(value), "n_fields")
    if isinstance(value, (list, tuple, set, Mapping)) and not (is_named_tuple or _is_registry(value)):
        return [build_equality("length", f"len({expression})", str(len(value)))]
    return []


def _build_membership_assertions(expression: str, value: Any) -> list[Assertion]:
    """Build assertions that a set or a list which is a registry has its shortest literal members."""
    if not _is_registry(value) or isinstance(value, Mapping) or len(value) > MAX_SAMPLED_SET_SIZE:
        return []
    members = (item for item in value if not (item is None or isinstance(item, bool)))  # these say nothing of the set
    sources = sorted(set(filter(None, map(format_literal, members))), key=lambda source: (len(source), source))
    return [Assertion("value", expression, f"self.assertIn({source}, {expression})") for source in sources[:3]]


class AssertionCollector:
    """Collects `assertions` on values and their members, as observed on `device`.

    Attributes:
        known_paths: Expressions of existing objects, by `id`. Such an object gets only an identity assertion.
        is_result: The values are results, whose properties and types are checked. Otherwise they are inputs or
            state, and the gradients of tensors are checked.
        paths: A short public expression for the visited objects, by `id`.
    """

    def __init__(self, device: str, known_paths: Mapping[int, str] | None = None, is_result: bool = False) -> None:
        """Start with no assertions, for values observed on `device`.

        `known_paths` has the expressions of existing objects by `id`, which get only an identity assertion. With
        `is_result`, properties and types are checked, and otherwise the gradients of tensors.
        """
        self.device, self.known_paths, self.is_result = device, known_paths or {}, is_result
        self.assertions: list[Assertion] = []
        self.paths: dict[int, str] = {}
        self._keep_alive: list[Any] = []  # so that no `id` is reused

    def add_registry(self, expression: str, registry: Any, old_keys: set[Any], variables: Mapping[str, Any]) -> None:
        """Add assertions on the entries of the global container `registry`, whose source is `expression`.

        Its size and its list of keys depend on what else is imported, so only the keys outside `old_keys` are checked,
        if they have a literal or are among `variables`. So is the removal of an old key that is among `variables`.
        """
        start, names = len(self.assertions), {id(value): name for name, value in variables.items()}
        self.add_value(expression, registry, 1)
        whole = (expression, f"len({expression})", f"list({expression})")
        self.assertions[start:] = [item for item in self.assertions[start:] if item.expression not in whole]
        for key in [key for key in variables.values() if isinstance(key, (str, type)) and key in old_keys][:2]:
            if key not in registry:
                line = f"self.assertNotIn({names[id(key)]}, {expression})"
                self.assertions.append(Assertion("value", expression, line))
        for key in [key for key in registry if key not in old_keys][:4]:
            if source := format_literal(key) or names.get(id(key)):
                self.assertions.append(Assertion("value", expression, f"self.assertIn({source}, {expression})"))
                if isinstance(registry, Mapping):
                    self.add_value(f"{expression}[{source}]", registry[key], 2)

    def _compare_with_variable(self, expression: str, text: str) -> list[Assertion]:
        """Return an assertion that `expression` is the variable that holds `text`, such as a path, if there is one."""
        if expression.isidentifier() and not self.is_result:
            self.paths[id(text)] = expression
            return []
        name = self.known_paths.get(id(text)) or self.paths.get(id(text))
        return [build_equality("value", expression, name)] if name else []

    def _add_opaque_value(self, expression: str, value: Any) -> None:
        """Add an assertion on the identity of the mock or function `value`, or else on what it wraps or holds."""
        path = self.known_paths.get(id(value)) or self.paths.get(id(value))
        name = getattr(value, "__name__", "")
        if getattr(sys.modules[HELPER_MODULE_NAME], name, None) is value:
            path = name
        elif not (path or is_mock(value)) and hasattr(value, "__wrapped__"):
            self._add_opaque_value(f"{expression}.__wrapped__", value.__wrapped__)
        if path and path != expression:
            self.assertions.append(build_identity("identity", expression, path))
            return
        self.paths[id(value)] = expression
        self._keep_alive.append(value)
        for name, item in list(vars(value).items()) if is_mock(value) and expression.isidentifier() else ():
            if not re.match("_mock_|_spec_|__|method_calls$", name):
                self.add_value(f"{expression}.{name}", item, 2)

    def add_value(self, expression: str, value: Any, depth: int) -> None:
        """Add to `assertions` those on `value`, whose source is `expression`, and on its members, and update `paths`.

        Up to 400 values are visited breadth first. An item uses one level of `depth`, and an attribute two. An object
        in `known_paths` gets only an identity assertion, and one already in `paths` is skipped.
        """
        queue = [(expression, value, depth)]
        for expression, value, depth in itertools.islice(queue, 400):  # breadth first: the queue grows
            if is_mock(value) or (inspect.isfunction(value) and not format_literal(value)):
                self._add_opaque_value(expression, value)
                continue
            leaf_assertions = build_leaf_assertions(expression, value, self.device)
            if isinstance(value, str) and not format_literal(value):
                leaf_assertions = self._compare_with_variable(expression, value) or leaf_assertions
            if leaf_assertions is None or isinstance(value, TENSOR_LIKE_TYPES):
                if path := self.known_paths.get(id(value)):
                    self.assertions.append(build_identity("identity", expression, path))
                    self.assertions += (leaf_assertions or []) * is_pinned(value)  # a buffer that the API fills
                    continue
                if path := self.paths.get(id(value)):
                    if path.isidentifier() and path != expression and not self.is_result:
                        self.assertions.append(build_identity("identity", expression, path))
                    continue
                self._keep_alive.append(value)
                if "._" not in expression and expression.count(".") < 2:
                    self.paths.setdefault(id(value), expression)
            self.assertions += _build_size_assertions(expression, value) if leaf_assertions is None else leaf_assertions
            if self.is_result and (expression.isidentifier() or type(value) is list) and not leaf_assertions:
                self.assertions += _build_membership_assertions(expression, value)
            is_opaque_tensor = isinstance(value, torch.Tensor) and not leaf_assertions
            if self.is_result and (is_opaque_tensor or isinstance(value, SYMBOLIC_TYPES)):
                self.assertions += build_type_assertions(expression, value)[:1]
            if isinstance(value, torch.Tensor) and depth > 0:
                flags = ((name, item) for name, item in vars(value).items() if isinstance(item, bool))
                queue += ((f"{expression}.{name}", item, -1) for name, item in flags)
            if isinstance(value, torch.Tensor) and not self.is_result:
                requires_grad = str(value.requires_grad)
                self.assertions.append(build_identity("value", f"{expression}.requires_grad", requires_grad))
                if value.is_leaf and depth >= 0:
                    queue.append((f"{expression}.grad", value.grad, -1))
            elif leaf_assertions is None and depth > 0:
                is_container = isinstance(value, (list, tuple, Mapping))
                if (is_container or depth >= 2) and not (type(value) is list and _is_registry(value)):
                    members = _iter_members(expression, value, self.is_result and len(queue) == 1)
                    queue += ((path, member, depth - (1 if is_container else 2)) for path, member in members)
                if self.is_result and not is_container:
                    self.assertions += build_type_assertions(expression, value)
